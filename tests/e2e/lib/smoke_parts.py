"""What the smoke test is tried on: real CUDA Runtimes, old glibc, and a simulated driver."""

import functools
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import PROJECT, cached, conda_prefix
from images import Link

MACHINE = platform.machine()
LOADER = {"x86_64": "lib64/ld-linux-x86-64.so.2", "aarch64": "lib/ld-linux-aarch64.so.1"}[MACHINE]
LIBRARY_DIR = f"usr/lib/{MACHINE}-linux-gnu"
GLIBC = ["libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libm.so.6", "libutil.so.1"]
SITE_PACKAGES = "usr/local/lib/python3.12/site-packages"
DRIVER_VERSION = "580.65.06"
WHEELS = [
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",  # headers that the runtime's own include
]


def wheels():
    """A folder with NVIDIA's wheels unpacked, each under its major version."""

    def make(folder):
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        subprocess.run(download + WHEELS, check=True)
        for wheel in folder.glob("*.whl"):
            major = wheel.name.split("-")[1].split(".")[0]
            zipfile.ZipFile(wheel).extractall(folder / major)
            wheel.unlink()

    return cached("cuda-runtimes", make, WHEELS)


def real_runtime(major):
    """NVIDIA's libcudart, where pip puts it."""
    (library,) = (wheels() / str(major)).rglob("libcudart.so.*")
    return {f"{SITE_PACKAGES}/{library.relative_to(wheels() / str(major))}": library.read_bytes()}


def old_software():
    """A prefix with glibc 2.17, Python 3.6 and NVIDIA's stub driver."""
    subdir = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[MACHINE]
    specs = [f"sysroot_{subdir}=2.17", "libgcc", "python=3.6", f"cuda-driver-dev_{subdir}=12"]
    return conda_prefix("smoke", *specs, no_deps=True)


def real_stub():
    return next(old_software().glob("targets/*/lib/stubs/libcuda.so")).read_bytes()


def shell_files():
    return {
        "bin/busybox": Path("/bin/busybox").read_bytes(),
        **{f"bin/{tool}": Link("busybox") for tool in ("sh", "id", "sleep", "cat", "ls")},
        "etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/:/bin/sh\n",
    }


def libgcc(folder):
    """glibc loads it when a thread exits, and a real driver has threads."""
    return {f"{folder}/libgcc_s.so.1": (old_software() / "lib/libgcc_s.so.1").read_bytes()}


def debian_glibc():
    """This host's glibc, laid out and configured as in Debian, but without ldconfig."""
    return {
        **shell_files(),
        **libgcc(LIBRARY_DIR),
        LOADER: Path("/", LOADER).read_bytes(),
        **{f"{LIBRARY_DIR}/{name}": Path("/", LIBRARY_DIR, name).read_bytes() for name in GLIBC},
        "etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
        f"etc/ld.so.conf.d/{MACHINE}-linux-gnu.conf": f"/{LIBRARY_DIR}\n",
    }


def centos_glibc():
    """CentOS 7's glibc 2.17, with its ldconfig."""
    (root,) = old_software().glob("*/sysroot")
    names = [LOADER, "sbin/ldconfig", *(f"lib64/{name}" for name in GLIBC)]
    return {
        **shell_files(),
        **libgcc("lib64"),
        **{name: (root / name).read_bytes() for name in names},
    }


@functools.cache
def compile_c(source, *flags):
    """The bytes of a program or library, from a file of the project or else from nothing."""
    path = PROJECT / source if source else Path("/dev/null")

    def make(folder):
        command = ["cc", "-O1", f"-I{PROJECT}", *flags, "-o", folder / "output", "-xc", path]
        subprocess.run(command, check=True)

    shared = [file.read_text() for file in sorted(PROJECT.glob("builder/smoke/probe/*.[ch]"))]
    return (cached("simulated", make, path.read_text(), shared, flags) / "output").read_bytes()


def library(soname, source=None, *flags):
    return compile_c(source, "-shared", "-fPIC", f"-Wl,-Bsymbolic,-soname,{soname}", *flags)


def simulated_driver(fault="", cuda=13000):
    """It has no symbol versions, so that it loads on any glibc."""
    flags = ["-nostdlib", f'-DFAULT="{fault}"', f"-DCUDA_VERSION={cuda}"]
    return library("libcuda.so.1", "tests/simulated/driver.c", *flags)


def simulated_runtime(major):
    flags = ["-nostdlib", f"-DCUDA_VERSION={major}000"]
    return library(f"libcudart.so.{major}", "tests/simulated/runtime.c", *flags)


def install_simulated_driver(folder, version=DRIVER_VERSION, cuda=13000):
    """Fills `folder`/lib and `folder`/bin as a driver's installer would, and gives the first."""
    compiler = "libnvidia-ptxjitcompiler.so"
    (folder / "lib").mkdir(parents=True)
    (folder / "bin").mkdir()
    for stem, content in [
        ("libcuda.so", simulated_driver(cuda=cuda)),
        (compiler, library(f"{compiler}.1", None, "-nostdlib")),
    ]:
        (folder / f"lib/{stem}.{version}").write_bytes(content)
        (folder / f"lib/{stem}.1").symlink_to(f"{stem}.{version}")
    (folder / "bin/nvidia-smi").write_text("#!/bin/sh\necho GPU 0: Simulated\n")
    (folder / "bin/nvidia-smi").chmod(0o755)
    return folder / "lib"


def use_simulated_driver(cukiln, **options):
    """Makes it the driver that cukiln finds, also on a host with a real one."""
    libraries = install_simulated_driver(cukiln.folder / "driver", **options)
    cukiln.env.update(LD_LIBRARY_PATH=str(libraries), CUKILN_CDI_DIRS="")
    cukiln.env.pop("CUDA_VISIBLE_DEVICES", None)
    return libraries


def forbid_namespaces(folder):
    program = folder / "forbid-namespaces"
    program.write_bytes(compile_c("tests/gpu/forbid_namespaces.c", "-static", "-s"))
    program.chmod(0o755)
    return program
