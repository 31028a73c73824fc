"""A tree that has lost files, as to a cluster's purge, is never used."""

import os
import subprocess
import time

import pytest

IMAGE = "localhost/purged"


def purge(store, pattern):
    """As tmpwatch does it, which sets the folder's time back."""
    files = list(store.glob(f"trees/*/fs/{pattern}"))
    assert files
    for file in files:
        before = file.parent.stat()
        file.unlink()
        os.utime(file.parent, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def build(fresh, busybox):
    for name in ("a", "b"):
        fresh.write(f"src/deep/{name}", name)

    def build(*flags, steps="", **options):
        recipe = f"base: {busybox}\nsteps:\n- copy: {{from: src, to: /app}}\n{steps}"
        return fresh.build(recipe, "-t", IMAGE, *flags, **options)

    return build


def test_layers_are_not_packed_from_it(fresh, build):
    whole = build("--compression", "zstd", "--store", "other")["digest"]
    build()
    purge(fresh.store, "app/deep/b")
    again = build("--compression", "zstd")
    assert again["digest"] == whole and "files have been removed from" in again["log"]


def test_steps_and_run_do_not_see_it(fresh, build):
    build()
    for step in ("", "- run: cat /app/deep/b /etc/group > /seen"):
        purge(fresh.store, "app/deep/b")
        purge(fresh.store, "etc/group")
        build(steps=step)
        seen = fresh.shell(IMAGE, "cat /seen" if step else "cat /app/deep/b /etc/group")
        assert seen.startswith("broot:x:0:")


def test_it_is_not_scanned(fresh, build):
    build("--no-check")
    purge(fresh.store, "etc/passwd")
    assert "files have been removed from" in build()["log"]
    assert list(fresh.store.glob("trees/*/fs/etc/passwd"))


def test_a_step_with_no_layers_runs_again(fresh, build):
    build(steps="- run: exit 1", status=3)
    purge(fresh.store, "app/deep/a")
    assert "cached" not in build()["log"]
    assert fresh.shell(IMAGE, "cat /app/deep/*") == "ab"


def test_a_purge_during_a_step_stops_the_build_and_is_not_cached(fresh, busybox):
    wait = "touch /c/started; until [ -e /c/purged ]; do sleep 0.02; done"
    fresh.write(
        "Dockerfile", f"FROM {busybox}\nRUN --mount=type=cache,dst=/c {wait}; ls /etc > /seen\n"
    )
    command = ["build", "--no-check", "-t", IMAGE, "."]
    with subprocess.Popen(
        fresh.command + command, cwd=fresh.folder, env=fresh.env, stderr=subprocess.PIPE, text=True
    ) as running:
        while not (started := list(fresh.store.glob("cache/*/started"))):
            assert running.poll() is None
            time.sleep(0.02)
        purge(fresh.store, "etc/group")
        started[0].with_name("purged").touch()
        log = running.communicate()[1]
    assert running.returncode == 3 and "files have been removed from" in log and "--work-dir" in log
    fresh(*command)
    assert "group" in fresh.shell(IMAGE, "cat /seen")


def test_a_copy_of_the_store_keeps_its_trees(fresh, build):
    build()
    subprocess.run(["cp", "-a", fresh.store, fresh.folder / "copy"], check=True)
    assert "removed" not in build("--store", "copy", steps="- run: ls /app")["log"]
