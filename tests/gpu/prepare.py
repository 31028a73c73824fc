"""prepare.py FOLDER: makes the files that tests/gpu/run needs."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import rehearsal_parts
import slimmed
import smoke_parts as parts
from harness import BUILD, PROJECT
from images import write_layout

MOST_BYTES = 50_000_000


def pack_programs(archive):
    """A relocatable cukiln, which is too large uncompressed."""
    with (
        tarfile.open(archive, "w:gz", compresslevel=1) as tar,
        tempfile.TemporaryDirectory() as scratch,
    ):
        subprocess.run([PROJECT / "packaging/bundle", BUILD, scratch], check=True)
        parts.forbid_namespaces(Path(scratch))
        for path in Path(scratch).iterdir():
            tar.add(path, path.name)


def write_images(layout, runtime, cases=()):
    """Writes one layout, so that they share layers. runtime(major) gives a CUDA Runtime's files."""
    manifests = []

    def add(tag, *layers, **settings):
        write_layout(layout, *layers, **settings)
        (manifest,) = json.loads((layout / "index.json").read_text())["manifests"]
        manifests.append({**manifest, "annotations": {"org.opencontainers.image.ref.name": tag}})

    glibc = parts.debian_glibc()
    stub = {"stubs/libcuda.so.1": parts.real_stub()}
    add("driver-api", glibc)
    for major in (11, 12, 13):
        add(f"runtime-{major}", glibc, runtime(major), User="app")
    add("glibc-2.17", parts.centos_glibc(), runtime(11))
    add("stub", glibc, runtime(11), stub, env={"LD_LIBRARY_PATH": "/stubs"})
    if cases:
        add("cases", glibc, *cases)
    add("command", glibc, Labels={"io.cukiln.smoke": json.dumps(["nvidia-smi -L"])})
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))


def list_cases():
    """The layers of an image with tests/rehearsal/cases.cu in several forms."""
    forms = ["sm_75", "sm_90", "compute_75"]
    programs = {f"bin/cases-{form}": rehearsal_parts.cases(form) for form in forms}
    return rehearsal_parts.runtime(13, "13.0.96"), programs


def main(folder):
    shutil.rmtree(folder / "images", ignore_errors=True)
    write_images(
        folder / "images", parts.real_runtime, list_cases() if shutil.which("nvcc") else ()
    )
    pack_programs(folder / "programs.tar.gz")
    shutil.rmtree(folder / "slimmed", ignore_errors=True)
    if shutil.which("nvcc"):
        slimmed.write_files(folder / "slimmed")
    else:
        print("slimmed libraries and rehearsals are left out: they need nvcc, from CUDA 13.0")
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder}: {size / 1e6:.1f} MB")
    return "that is too much to carry" if size > MOST_BYTES else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
