"""What a rehearsal is tried on: nvcc's output, linked with NVIDIA's real CUDA Runtimes."""

import subprocess

from harness import PROJECT, cached
from images import Link
from smoke_parts import compile_c, wheels

SOURCES = PROJECT / "tests/rehearsal"


def find_runtime(major):
    (library,) = (wheels() / str(major)).rglob("libcudart.so.*")
    return library


def runtime(major, version):
    """Where the loader finds it unasked."""
    library, name = find_runtime(major), f"libcudart.so.{version}"
    return {f"usr/lib/{name}": library.read_bytes(), f"usr/lib/{library.name}": Link(name)}


def cases(*codes, linked_in=False):
    """cases.cu for CUDA 13, with code for these GPUs."""

    def make(folder):
        flags = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
        host = "-Xcompiler=-fno-exceptions,-fno-threadsafe-statics"
        subprocess.run(["nvcc", "-c", host, *flags, source], cwd=folder, check=True)
        shared = find_runtime(13)
        library = shared.with_name("libcudart_static.a") if linked_in else shared
        subprocess.run(["cc", "-s", "cases.o", library, "-o", "cases"], cwd=folder, check=True)

    source = SOURCES / "cases.cu"
    folder = cached("rehearsal", make, source.read_text(), codes, linked_in)
    return (folder / "cases").read_bytes()


def properties(major):
    """properties.cu, with that version's own headers."""

    def make(folder):
        library = find_runtime(major)
        # Before CUDA 13, the headers of crt/ are the compiler's.
        headers = [f"-I{find_runtime(each).parents[1]}/include" for each in (major, 13)]
        command = ["cc", *headers, "-xc", source, "-xnone", library, "-o", folder / "properties"]
        subprocess.run(command, check=True)

    source = SOURCES / "properties.cu"
    return (cached("rehearsal", make, source.read_text(), major) / "properties").read_bytes()


def loader():
    """load.c, which starts on old glibc as the probe does."""
    start = PROJECT / "builder/smoke/probe/old_start.c"
    flags = ["-D_GNU_SOURCE", "-Wl,--wrap=__libc_start_main,--no-as-needed", "-l:libdl.so.2"]
    return compile_c("tests/rehearsal/load.c", str(start), *flags)
