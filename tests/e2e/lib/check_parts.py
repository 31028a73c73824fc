"""What `check` is tried on: real runtimes and drivers, nvcc's and gcc's output, and small stacks.

A stack here has a framework's real layout and version files around a few real kernels. Each part
is a dictionary of files, as images.write_layout() takes.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import cached, conda_prefix
from images import Link, write_layout
from smoke_parts import LIBRARY_DIR, SITE_PACKAGES, debian_glibc, wheels

SITE = SITE_PACKAGES
TORCH_CUDA = f"{SITE}/torch/lib/libtorch_cuda.so"
WHEEL_RUNPATH = "$ORIGIN:$ORIGIN/../../nvidia/cuda_runtime/lib:$ORIGIN/../../nvidia/extra/lib"
EVERY_GPU = ("sm_75", "sm_80", "sm_90")
NVIDIA_VARIABLES = {"NVIDIA_VISIBLE_DEVICES": "all"}


def library(soname, source="", needs=(), versions=None, runpath=None, objects=(), program=False):
    """gcc's output. `needs` holds libraries' bytes; `versions` is a version script."""

    def make(folder):
        command = ["gcc", "-fPIC", "-o", "out", "source.c", "-Wl,--no-as-needed"]
        command += ["-Wl,--allow-shlib-undefined"] if program else ["-shared", f"-Wl,-h,{soname}"]
        (folder / "source.c").write_text(source + ("\nint main(void) {}" if program else ""))
        inputs = [(".o", content) for content in objects] + [(".so", content) for content in needs]
        for i, (suffix, content) in enumerate(inputs):
            (folder / f"{i}{suffix}").write_bytes(content)
            command.append(f"./{i}{suffix}")
        if versions:
            (folder / "versions").write_text(versions)
            command.append("-Wl,--version-script=versions")
        if runpath:
            command.append(f"-Wl,--enable-new-dtags,-rpath,{runpath}")
        if program:
            command.append("-Wl,--unresolved-symbols=ignore-all")
        subprocess.run(command, cwd=folder, check=True)
        for i, (suffix, _) in enumerate(inputs):
            (folder / f"{i}{suffix}").unlink()

    inputs = soname, source, needs, versions, runpath, objects, program
    return (cached("check-gcc", make, inputs) / "out").read_bytes()


def toolkit_folder():
    """nvcc is asked, since the one on PATH may be a script that runs the real one."""
    command = ["nvcc", "--dryrun", "-E", "-x", "cu", "/dev/null"]
    settings = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    return Path(re.search(r"^#\$ _HERE_=(.*)", settings, re.MULTILINE)[1]).parent


def kernels(*codes, name="k"):
    """nvcc's object file with one fatbin container, which has these forms. No name, no kernel."""
    if not shutil.which("nvcc"):
        pytest.fail("nvcc is not on PATH; `make test` installs it")

    def make(folder):
        kernel = f"__global__ void {name}(int *x) {{ *x += 1; }}"
        (folder / f"{name}.cu").write_text(kernel if name else "")
        flags = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
        host = "-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics"
        subprocess.run(["nvcc", "-c", host, *flags, f"{name}.cu"], cwd=folder, check=True)

    return (cached("check-nvcc", make, codes, name) / f"{name}.o").read_bytes()


def package(name, version, files):
    """The files, with the record that pip would leave."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    record = "".join(f"{path.removeprefix(SITE + '/')},,\n" for path in files)
    return {
        **files,
        f"{SITE}/{info}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{SITE}/{info}/RECORD": record,
    }


def runtime_bytes(major):
    return next((wheels() / str(major)).rglob("libcudart.so.*")).read_bytes()


def runtime(major):
    """NVIDIA's wheel of CUDA Runtime 11.8, 12.9 or 13.0, without its headers."""
    root = wheels() / str(major)
    paths = [*root.rglob("libcudart.so.*"), *root.glob("nvidia_cuda_runtime*.dist-info/*")]
    return {
        f"{SITE}/{path.relative_to(root)}": path.read_bytes() for path in paths if path.is_file()
    }


def toolkit_runtime(major, version):
    """The same library, where NVIDIA's base images have it."""
    folder = f"usr/local/cuda-{version.rpartition('.')[0]}"
    return {
        f"{folder}/lib64/libcudart.so.{version}": runtime_bytes(major),
        f"{folder}/lib64/libcudart.so.{major}": Link(f"libcudart.so.{version}"),
        "usr/local/cuda": Link(f"/{folder}"),
    }


def torch(*codes, needs=(), source="", objects=None, cudnn=None):
    """PyTorch for CUDA 12, with the runtime's wheel."""
    objects = objects or [kernels(*(codes or EVERY_GPU))]
    cuda = library(
        "libtorch_cuda.so",
        source,
        needs=[runtime_bytes(12), *needs],
        runpath=WHEEL_RUNPATH,
        objects=objects,
    )
    version = "__version__ = '2.8.0+cu129'\ncuda: Optional[str] = '12.9'\n"
    files = package("torch", "2.8.0", {f"{SITE}/torch/version.py": version, TORCH_CUDA: cuda})
    if cudnn:
        files[f"{SITE}/torch-2.8.0.dist-info/METADATA"] += (
            f"Requires-Dist: nvidia-cudnn-cu12=={cudnn}\n"
        )
    return {**files, **runtime(12)}


def cpu_torch():
    version = "__version__ = '2.8.0+cpu'\ncuda: Optional[str] = None\n"
    return package("torch", "2.8.0+cpu", {f"{SITE}/torch/version.py": version})


def r_torch(*libraries):
    home = "usr/local/lib/R/site-library/torch"
    return {
        f"{home}/DESCRIPTION": "Package: torch\nVersion: 0.16.0\nBuilt: R 4.4.2; ; ; unix\n",
        **{f"{home}/lib/{name}": library(name) for name in libraries},
    }


TENSORFLOW_OPENS = [
    *("libcublas.so.12", "libcublasLt.so.12", "libcufft.so.11", "libcusolver.so.11"),
    *("libcusparse.so.12", "libcudnn.so.9"),
]


def tensorflow(without=()):
    """TensorFlow 2.18, with all that it opens at run time but the files of these names."""
    info = "build_info = {'cuda_version': '12.5.1', 'cudnn_version': '9', 'is_cuda_build': True}"
    core = library(
        "libtensorflow_framework.so.2",
        runpath="$ORIGIN/../nvidia/cuda_runtime/lib:$ORIGIN/../nvidia/extra/lib",
    )
    own = {
        f"{SITE}/tensorflow/python/platform/build_info.py": info,
        f"{SITE}/tensorflow/libtensorflow_framework.so.2": core,
    }
    files = {
        **package("tensorflow", "2.18.0", own),
        **runtime(12),
        **{f"{SITE}/nvidia/extra/lib/{name}": library(name) for name in TENSORFLOW_OPENS},
        f"{SITE}/nvidia/cuda_nvcc/bin/ptxas": "",
        f"{SITE}/nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "",
    }
    return {path: data for path, data in files.items() if path.split("/")[-1] not in without}


def extension(*codes, needs=(), source="", cuda=12):
    needs = [library("libtorch_cuda.so"), runtime_bytes(cuda), *needs]
    module = library("flash.so", source, needs=needs, objects=[kernels(*(codes or EVERY_GPU))])
    path = f"{SITE}/flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so"
    return package("flash-attn", "2.7.4", {path: module})


def application(*codes, needs=()):
    return {"app/train": library("train", needs=needs, objects=[kernels(*codes)], program=True)}


def with_version(soname, version):
    """A library whose one function, f, has this symbol version."""
    return library(soname, "void f(void) {}", versions=f"{version} {{ f; }};")


CALLS_F = "void f(void); void g(void) { f(); }"


def jit_link(minor):
    """As in nvJitLink, each release adds symbols under the same version."""
    source = "".join(f"void __nvJitLinkAddData_12_{i}(void) {{}}" for i in range(minor + 1))
    return library("libnvJitLink.so.12", source, versions="libnvJitLink.so.12 { global: *; };")


def torch_needing_jit_link(minor):
    source = "void __nvJitLinkAddData_12_4(void); void g(void) { __nvJitLinkAddData_12_4(); }"
    return {
        **torch(needs=[jit_link(4)], source=source),
        f"{SITE}/nvidia/extra/lib/libnvJitLink.so.12": jit_link(minor),
    }


def cudnn(folder, version):
    return {
        f"{folder}/libcudnn.so.{version}": library("libcudnn.so.8"),
        f"{folder}/libcudnn.so.8": Link(f"libcudnn.so.{version}"),
    }


def torch_with_cudnn(version):
    """It is built for cuDNN 8.5."""
    built = torch(needs=[library("libcudnn.so.8")], cudnn="8.5.0.96")
    return {**built, **cudnn(f"{SITE}/nvidia/extra/lib", version)}


def nccl_wheel(major):
    files = {f"{SITE}/nvidia/nccl/lib/libnccl.so.2": library("libnccl.so.2")}
    return package(f"nvidia-nccl-cu{major}", "2.21.5", files)


def driver(folder, version, branches=None):
    """An imitation of the driver's library. With `branches`, it has the compat library's note."""
    source = "#include <sys/ioctl.h>\nint cuInit(int flags) { return ioctl(flags, 0); }\n"
    if branches:
        note = json.dumps({"format": 1, "driver": branches}).ljust(63)
        source += (
            '__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used))'
            "static const struct { int name, size, type; char owner[20], text[64]; } note ="
            f'{{ 19, 64, 0, "NVIDIA Corporation", {json.dumps(note)} }};'
        )
    return {
        f"{folder}/libcuda.so.{version}": library("libcuda.so.1", source),
        f"{folder}/libcuda.so.1": Link(f"libcuda.so.{version}"),
    }


def real_compat_driver(folder):
    """NVIDIA's forward-compatibility library of CUDA 12.9: 92 MB."""
    prefix = conda_prefix("check-compat", "cuda-compat-impl=575.57.08", no_deps=True)
    name = "libcuda.so.575.57.08"
    return {f"{folder}/{name}": (prefix / "cuda-compat" / name).read_bytes()}


def system_library(name, content):
    return {f"{LIBRARY_DIR}/{name}": content}


def image_of(folder, *parts, env=None, **settings):
    """glibc in one layer, as the base, and each part in another. None removes a variable."""
    env = {**NVIDIA_VARIABLES, **(env or {})}
    env = {name: value for name, value in env.items() if value is not None}
    return write_layout(folder, debian_glibc(), *parts, env=env, **settings)
