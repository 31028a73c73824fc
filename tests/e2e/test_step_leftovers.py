"""What a failed step wrote, and what earlier builds left in a cache mount."""

import pytest


@pytest.mark.parametrize("snapshotter", ["overlay", "copy"])
def test_keep_failed_has_the_failed_steps_files_and_caches_none(fresh, busybox, snapshotter):
    step = "test ! -e /config.log || exit 0; echo no nvcc > /config.log; rm /etc/group; exit 7"
    recipe = f"base: {busybox}\nsteps: [run: '{step}']"
    flags = ["--keep-failed", "localhost/wreck", "--snapshotter", snapshotter]
    for _ in range(2):
        assert "status 7" in fresh.build(recipe, *flags, status=3)["error"]["message"]
        assert fresh.shell("localhost/wreck", "cat /config.log; ls /etc/group || :") == "no nvcc\n"
    assert not list(fresh.store.glob("records/steps/*"))


def test_no_cache_empties_a_cache_mount_once(fresh, busybox):
    def build(word, *flags):
        step = f"RUN --mount=type=cache,dst=/c echo {word} >> /c/log; cp /c/log /seen\n"
        fresh.write("Dockerfile", f"FROM {busybox}\n{step}{step}")
        fresh("build", "-t", "localhost/app", *flags, ".")
        return "".join(fresh.shell("localhost/app", "cat /seen").split())

    assert build("a") == "aa"
    assert build("b", "--no-cache") == "bb"
    assert build("c") == "bbcc"
    assert len(list(fresh.store.glob("cache/mount-*"))) == 1
