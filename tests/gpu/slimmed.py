"""A library from nvcc, whole and as cukiln slims it for each GPU, for tests/gpu/run to launch."""

import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import smoke_parts as parts
from harness import PROJECT, Cukiln, cached
from images import layers_of

LIBRARY = "libkernels.so"
GPUS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"]
SASS = "-gencode=arch=compute_75,code=[sm_75,sm_80,sm_86,sm_90,sm_100,sm_120]"
PTX = "-gencode=arch=compute_75,code=compute_75"
COMPRESS = "-Xfatbin=-compress-all"
# Each becomes a fatbin container, and a function that launches its kernel.
VARIANTS = {
    "uncompressed": [SASS, "--compress-mode=none"],
    "lz4": [SASS, PTX, COMPRESS, "--compress-mode=speed"],
    "zstd": [SASS, PTX, COMPRESS, "--compress-mode=size"],
    "relocatable": [SASS, "-rdc=true"],
    # The H100 and the B200 have code of their own here, and other GPUs compile the PTX.
    "specific": [
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_100f,code=sm_100f",
        PTX,
    ],
}


def whole_library():
    source = PROJECT / "tests/gpu/kernels.cu"
    host = "-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics"

    def make(folder):
        def run(*command):
            subprocess.run(command, cwd=folder, check=True)

        for name, flags in VARIANTS.items():
            run("nvcc", "-c", host, *flags, f"-DNAME={name}", "-o", f"{name}.o", source)
        run("nvcc", "-dlink", host, SASS, "-o", "linked.o", "relocatable.o")
        (runtime,) = (parts.wheels() / "13").rglob("libcudart.so.*")
        objects = [f"{name}.o" for name in (*VARIANTS, "linked")]
        run("cc", "-shared", "-s", "-o", LIBRARY, *objects, runtime, "-Wl,-rpath,$ORIGIN/..")

    return cached("slim-nvcc", make, source.read_text(), VARIANTS) / LIBRARY


def write_files(folder):
    """Writes `launch`, the names of its `functions`, and a folder for each copy of the library."""
    (folder / "whole").mkdir(parents=True)
    shutil.copy(whole_library(), folder / "whole")
    (folder / "libcudart.so.13").write_bytes(*parts.real_runtime(13).values())
    (folder / "functions").write_text(" ".join(VARIANTS) + "\n")
    old_glibc = "-Wl,--wrap=__libc_start_main,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0"
    start = str(PROJECT / "builder/smoke/probe/old_start.c")
    (folder / "launch").write_bytes(parts.compile_c("tests/gpu/launch.c", old_glibc, start))
    (folder / "launch").chmod(0o755)

    with tempfile.TemporaryDirectory() as scratch:
        cukiln = Cukiln(Path(scratch), Path(scratch, "store"))
        shutil.copy(whole_library(), scratch)
        recipe = {"base": "scratch", "steps": [{"copy": {"from": LIBRARY, "to": "/"}}]}
        for gpu in GPUS:
            flags = ["--slim", "--gpu", gpu, "--no-check", "--smoke", "off", "-o", f"oci:{gpu}"]
            assert cukiln.build(json.dumps(recipe), *flags)["slim"]["files"] == 1
            (folder / gpu).mkdir()
            with tarfile.open(*layers_of(Path(scratch, gpu))) as layer:
                (folder / gpu / LIBRARY).write_bytes(layer.extractfile(LIBRARY).read())
