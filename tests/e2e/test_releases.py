"""What a release wrote still opens, and what it may have got wrong is not reused."""

import json
import stat
import subprocess
import zlib
from pathlib import Path

import pytest
from channel import FileServer
from harness import Cukiln
from images import layers_of, skopeo_copy, skopeo_inspect, umoci_unpack
from release_data import ARCHIVES, PURGED, WHOLE, write_locked_recipe


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.gz")), ids=lambda path: path.name[:-7])
def old(request, client):
    """cukiln beside that release's files, with its store, as if on the boot that wrote it."""
    subprocess.run(["tar", "-xpf", request.param, "-C", client.folder], check=True)
    old = Cukiln(client.folder, client.folder / "store")
    for boot in old.store.glob("trees/*/boot"):
        boot.write_text(Path("/proc/sys/kernel/random/boot_id").read_text())
    old.digests = json.loads((old.folder / "digests.json").read_text())
    return old


def test_images_open_whole_and_outlast_gc(old, registry, path):
    for _ in range(2):
        for name, digest in old.digests.items():
            assert name in old("images").stdout
            assert old.json("inspect", name)["digest"] == digest
            old("check", name)
        old("gc", "--older-than", "0")

    for i, (name, digest) in enumerate(old.digests.items()):
        old("push", name, f"{registry.host}/{path}:{i}")
        assert skopeo_inspect(f"docker://{registry.host}/{path}:{i}")["Digest"] == digest
    root = umoci_unpack(f"docker://{registry.host}/{path}:0", old.folder / "unpacked")
    assert (root / "large").read_text() == (old.folder / "whole/files/large").read_text()


def test_the_store_is_closed_to_other_users(old):
    old("images")
    for name in (".", "blobs", "records", "tags", "trees"):
        assert stat.S_IMODE((old.store / name).stat().st_mode) == 0o700


def test_a_base_is_read_from_its_layers_and_not_from_a_purged_tree(old):
    old("push", WHOLE, "oci:copy:1")
    stored = old.json("inspect", WHOLE)
    assert stored == {**old.json("inspect", "oci:copy:1", "--store", "cold"), "image": WHOLE}
    old.write("Dockerfile", f"FROM scratch\nCOPY --from={WHOLE} /etc /etc\n")
    old("build", "-o", "oci:out:1", ".")
    root = umoci_unpack(f"oci:{old.folder}/out:1", old.folder / "unpacked")
    assert "Whole Linux" in (root / "etc/os-release").read_text()


def assert_purged_is_mended(old, *flags):
    built = old("build", "purged", "--json", "-o", "oci:out:1", *flags)
    assert json.loads(built.stdout)["digest"] != old.digests[PURGED]
    root = umoci_unpack(f"oci:{old.folder}/out:1", old.folder / "unpacked")
    assert sorted(path.name for path in root.glob("app/*")) == ["kept", "lost"]
    assert (root / "large").exists()
    return built.stderr


def test_a_step_that_lost_a_file_is_not_reused(old):
    assert_purged_is_mended(old)


def test_a_registry_cache_is_read_and_its_steps_are_not_reused(old, registry, path):
    cache = f"{registry.host}/{path}:cache"
    skopeo_copy(f"oci:{old.folder}/cache:1", f"docker://{cache}")
    for kind in ("steps", "layers", "parts", "scans"):
        for record in old.store.glob(f"records/{kind}/*"):
            record.unlink()
    log = assert_purged_is_mended(old, "--cache-from", cache, "--cache-to", cache)
    assert "it has 1 step" in log and "warning" not in log


def test_layers_of_many_gzip_members_are_not_reused(old):
    built = old.json("build", "whole", "--no-check", "-o", "oci:out:1")
    assert built["digest"] == old.json("build", "whole", "--no-check", "--store", "cold")["digest"]
    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
    member.decompress(layers_of(old.folder / "out")[0].read_bytes())
    assert member.eof and not member.unused_data


def test_a_lock_file_holds(old, debian_python):
    umoci_unpack(debian_python, old.folder / "unpacked").rename(old.folder / "locked/base")
    with FileServer(old.folder / "packages") as server:
        write_locked_recipe(old, server.url)
        old("build", "locked", "--locked", "--no-check", "-t", "localhost/locked")
    script = "cat /opt/conda/share/tool; cd /usr/local/lib/python3*/dist-packages; ls -d *-info"
    seen = old.shell("localhost/locked", script).split()
    assert seen == ["1.0", "0", "app-1.0.dist-info", "lib-1.0.dist-info"]
