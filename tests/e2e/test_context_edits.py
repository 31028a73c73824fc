"""Files that change while a build reads them are never cached under their old content."""

import mmap
import os
import time

import pytest
from images import skopeo_copy, write_layout


@pytest.fixture
def slow_base(client, gateway, registry, path, busybox):
    """slow_base(action) names a base whose download, between a key and its step, does that."""
    client.build(f"base: {busybox}", "--store", "other", "--no-check", "-o", "oci:base:1")
    skopeo_copy(f"oci:{client.folder}/base:1", f"docker://{registry.host}/{path}:1")
    (client.folder / "cukiln.yaml").unlink()
    layer = client.json("inspect", "--store", "other", "--quick", "oci:base:1")["layers"][0]

    def name(action):
        gateway.on(f"^GET .*{layer['digest']}", lambda _: action() and None, times=1)
        return f"{gateway.host}/{path}:1"

    return name


@pytest.mark.parametrize(
    "step",
    [
        "COPY src /out",
        "RUN --mount=src=src,dst=/src cp -r /src /out",
        "RUN --mount=type=cache,from=files,dst=/src cp -r /src /out",
    ],
)
def test_an_edit_after_the_key_is_made_is_not_cached(client, slow_base, step):
    file = client.write("src/rate", "0.1")
    client.write("Dockerfile", f"FROM {slow_base(lambda: file.write_text('9.9'))}\n{step}\n")
    build = ["build", "--no-check", "--build-context", "files=src", "-t", "localhost/app", "."]
    assert "rate' changed during the build" in client(*build).stderr
    assert client.shell("localhost/app", "cat /out/rate") == "9.9"

    file.write_text("0.1")
    client(*build)
    assert client.shell("localhost/app", "cat /out/rate") == "0.1"
    assert "cached" in client(*build).stderr


def test_an_ignored_file_may_change(client, slow_base):
    client.write("src/rate", "0.1")
    client.write(".dockerignore", "src/*.log")
    base = slow_base(lambda: client.write("src/build.log", "new"))
    client.write("Dockerfile", f"FROM {base}\nCOPY src /out\n")
    assert "changed during" not in client("build", "--no-check", ".").stderr
    assert "cached" in client("build", "--no-check", ".").stderr


def test_a_remembered_digest_does_not_hide_an_edit(fresh):
    base = write_layout(fresh.folder / "base", {"a": "a"})
    weights = fresh.folder / "weights"
    weights.write_bytes(bytes(5 << 20))

    def build():
        recipe = f"base: {base}\nsteps: [copy: {{from: weights, to: /}}]"
        return fresh.build(recipe, "--no-check")["digest"]

    with weights.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 1
        time.sleep(3.1)  # the digest of a younger file is not remembered
        first = build()
        assert list(fresh.store.glob("records/files/*"))
        before = weights.stat()
        memory[0] = 2
        second = build()
    assert second != first

    with weights.open("r+b") as file:
        file.write(b"\3")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build() not in (first, second)
