"""Has a released cukiln write the data that test_releases.py opens.

    PYTHONPATH=tests/e2e/lib python3 tests/e2e/release_data.py PROGRAM BASE

BASE is an OCI layout of Debian with python3, as oci:DIR:TAG. It is only solved for, and no file
of it is kept. The result is releases/VERSION.tar.gz.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from channel import Channel, FileServer
from harness import Cukiln
from images import umoci_unpack
from wheels import Index

ARCHIVES = Path(__file__).parent / "releases"
WHOLE, PURGED = "localhost/whole:1", "localhost/purged:1"


def write_store(cukiln):
    """Also leaves what a purge does: layers, scans and a cache that lack a file."""
    cukiln.write("whole/files/large", "over one MiB\n" * 100_000)
    cukiln.write("whole/files/etc/os-release", 'PRETTY_NAME="Whole Linux"\nID=whole\n')
    cukiln.write("whole/cukiln.yaml", "base: scratch\nsteps: [copy: {from: files, to: /}]\n")
    digests = {WHOLE: cukiln.json("build", "whole", "-t", WHOLE, "--no-check")["digest"]}

    for name in ("kept", "lost"):
        cukiln.write(f"purged/app/{name}", name)
    cukiln.write("purged/cukiln.yaml", f"base: {WHOLE}\nsteps: [copy: {{from: app, to: /app}}]\n")
    cukiln("build", "purged", "-t", PURGED, "--no-check", "--compression", "zstd")
    for pattern in ("app/lost", "etc/os-release"):
        for file in cukiln.store.glob(f"trees/*/fs/{pattern}"):
            file.unlink()
    built = cukiln.json("build", "purged", "-t", PURGED, "--cache-to", "oci:cache:1")
    cukiln.write("digests.json", json.dumps({**digests, PURGED: built["digest"]}))
    for boot in cukiln.store.glob("trees/*/boot"):
        boot.write_text("")


def write_locked_recipe(cukiln, mirror):
    recipe = {
        "base": "rootfs:base",
        "mirrors": {"conda": mirror, "pip": f"{mirror}/simple"},
        "steps": [{"pip": ["app", "-r requirements.txt"]}, {"conda": ["tool"]}],
    }
    cukiln.write("locked/cukiln.yaml", json.dumps(recipe))


def write_lock(cukiln, base):
    """Newer versions come out after the lock, so that a build that solves again shows."""
    packages = cukiln.folder / "packages"
    channel, index = Channel(packages / "conda-forge"), Index(packages / "simple")

    def release(version):
        channel.add("tool", version)
        index.add("app", version)
        index.add("lib", version)

    release("1.0")
    cukiln.write("locked/requirements.txt", "lib\n")
    with tempfile.TemporaryDirectory() as scratch, FileServer(packages) as server:
        umoci_unpack(base, Path(scratch)).rename(cukiln.folder / "locked/base")
        write_locked_recipe(cukiln, server.url)
        cukiln("lock", "locked", "--store", f"{scratch}/store")
    shutil.rmtree(cukiln.folder / "locked/base")
    (cukiln.folder / "locked/cukiln.yaml").unlink()
    release("2.0")


def main(program, base):
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    with tempfile.TemporaryDirectory() as folder:
        cukiln = Cukiln(Path(folder), Path(folder) / "store")
        cukiln.command = [Path(program).resolve()]
        write_store(cukiln)
        write_lock(cukiln, base)
        with tarfile.open(ARCHIVES / f"{version}.tar.gz", "w:gz") as archive:
            for path in sorted(cukiln.folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
