"""Every rule, with images that break it and images that differ from those only in being healthy."""

import json
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from xml.etree import ElementTree

import check_parts as parts
import pytest
from check_parts import SITE, TORCH_CUDA, image_of, library, runtime, torch
from harness import PROJECT
from images import Link
from smoke_parts import LIBRARY_DIR, real_stub

T4 = "--node T4@575.57.08"
STUBS = "usr/local/cuda/lib64/stubs"
COMPAT = "usr/local/cuda/compat"
GKE = "/usr/local/nvidia/lib64"
GATE = "cuda>=12.8 brand=tesla,driver>=550,driver<551 brand=nvidia,driver>=550,driver<551"
SLIMMED_FOR_T4 = '{"format": 1, "capabilities": ["7.5"], "removed": ["sm_80"]}'
SCRIPT = '#!/bin/sh\nsource /etc/profile\nexec "$@"\n'
ANYONE = {"USER": "user", "HOME": "/tmp"}


@dataclass
class Setup:
    """An image, and the flags that it is checked with. Its layers are made only when needed."""

    layers: Callable[[], list] = lambda: [runtime(12)]
    flags: str = T4
    env: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)

    def check(self, cukiln):
        image = image_of(cukiln.folder / "image", *self.layers(), env=self.env, **self.settings)
        flags = [flag.replace("~", " ") for flag in self.flags.split()]
        result = cukiln("check", "--json", image, *flags, status=None)
        report = json.loads(result.stdout)
        assert result.returncode == (1 if report["verdict"] == "fail" else 0)
        return report


@dataclass
class Case:
    name: str
    finding: str  # the level and the rule
    broken: Setup
    cure: dict  # the fields of `broken` to replace
    says: list  # parts of the finding's path, message, nodes and fix


def stubs():
    return {f"{STUBS}/libcuda.so": real_stub(), f"{STUBS}/libcuda.so.1": Link("libcuda.so")}


def compat(folder=COMPAT):
    return parts.driver(folder, "575.57.08", branches=[535, 550, 570])


def folder_of_mode(path, mode):
    entry = tarfile.TarInfo(path)
    entry.type, entry.mode = tarfile.DIRTYPE, mode
    buffer = BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(entry)
    return buffer.getvalue()


def temporary():
    return folder_of_mode("tmp", 0o1777)


def started_by(*entrypoint):
    scripts = dict.fromkeys(["app/start.sh", "opt/nvidia/nvidia_entrypoint.sh"], SCRIPT)
    settings = {"Entrypoint": entrypoint, "WorkingDir": "/app"}
    return Setup(lambda: [*torch_with_two_folders(), scripts], settings=settings)


def needs_glibcxx(available):
    wanted = parts.with_version("libstdc++.so.6", "GLIBCXX_3.4.32")
    found = parts.system_library("libstdc++.so.6", parts.with_version("libstdc++.so.6", available))
    return [torch(), parts.extension(needs=[wanted], source=parts.CALLS_F), found]


def cudnn_needing_cublas():
    cudnn = library("libcudnn.so.8", needs=[library("libcublas.so.11")])
    return {**runtime(11), **parts.system_library("libcudnn.so.8", cudnn)}


def triton(*files):
    return [torch(), {f"{SITE}/triton/__init__.py": "", **dict.fromkeys(files, "")}]


def nvcc(version):
    files = {f"usr/local/cuda-{version}/bin/nvcc": "", "usr/local/cuda": Link(f"cuda-{version}")}
    return [torch(), files]


def tool_for_new_glibc():
    newer = parts.with_version("libc.so.6", "GLIBC_2.99")
    return {"usr/bin/tool": library("tool", parts.CALLS_F, needs=[newer])}


def cudnn_for_hopper():
    operations = library("libcudnn_ops_infer.so.8", objects=[parts.kernels("sm_90")])
    files = {f"{SITE}/nvidia/extra/lib/libcudnn_ops_infer.so.8": operations}
    built = torch(needs=[library("libcudnn.so.8"), operations], cudnn="8.5.0.96")
    return [built, parts.cudnn(f"{SITE}/nvidia/extra/lib", "8.9.7"), files]


def torch_with_foo(name):
    foo = library("libfoo.so.1")
    return [torch(needs=[foo]), parts.system_library(name, foo)]


def nccl_twice():
    files = {f"{SITE}/nvidia/nccl/lib/libnccl.so.2": library("libnccl.so.2")}
    return [runtime(12), parts.nccl_wheel(12), parts.package("bundle", "1.0", files)]


def torch_with_two_folders():
    foo, bar = library("libfoo.so.1"), library("libbar.so.1")
    return [torch(needs=[foo, bar]), {"opt/foo/libfoo.so.1": foo, "opt/bar/libbar.so.1": bar}]


def cupy(without=()):
    nccl = library("nccl.so", needs=[library("libnccl.so.2")])
    files = {f"{SITE}/cupy/_version.py": "", f"{SITE}/cupy_backends/nccl.abi3.so": nccl}
    opened = (
        "nvrtc.so.12",
        "cublas.so.12",
        "cufft.so.11",
        "curand.so.10",
        "cusolver.so.11",
        "cusparse.so.12",
    )
    for name in opened:
        if name not in without:
            files |= parts.system_library(f"lib{name}", library(f"lib{name}"))
    return parts.package("cupy-cuda12x", "14.3.0", files)


def truncated_torch():
    files = torch()
    return [{**files, TORCH_CUDA: files[TORCH_CUDA][:3000]}]


def broken_fatbin():
    files = parts.extension()
    (path,) = [path for path in files if path.endswith(".so")]
    header = bytes.fromhex("50ed55ba01001000")
    start = files[path].index(header) + len(header)
    files[path] = files[path][:start] + b"\xff" * 8 + files[path][start + 8 :]
    return [torch(), files]


def foreign_torch():
    files = torch()
    elf = files[TORCH_CUDA]
    return [{**files, TORCH_CUDA: elf[:18] + (183).to_bytes(2, "little") + elf[20:]}]


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 352824413\n"
CASES = [
    Case(
        "amd64 for GH200",
        "fail wrong-platform",
        Setup(lambda: [{}], "--node GH200@580 --ignore no-cuda"),
        {"settings": {"architecture": "arm64"}},
        ["amd64", "--platform linux/arm64"],
    ),
    Case(
        "arm64 wheel",
        "fail wrong-platform",
        Setup(foreign_torch),
        {"layers": lambda: [torch()]},
        ["libtorch_cuda.so", "another CPU"],
    ),
    Case("plain image", "warn no-cuda", Setup(lambda: [{}]), {"flags": ""}, ["has a target"]),
    Case(
        "CPU torch",
        "fail cpu-build",
        Setup(lambda: [parts.cpu_torch()]),
        {"layers": lambda: [torch()]},
        ["torch/version.py", "--torch-backend=cu129 'torch==2.8.*'"],
    ),
    Case(
        "CPU torch beside TensorFlow",
        "warn cpu-build",
        Setup(lambda: [parts.cpu_torch(), parts.tensorflow()]),
        {"layers": lambda: [parts.tensorflow()]},
        ["PyTorch 2.8.0+cpu"],
    ),
    Case(
        "JAX without its plug-in",
        "fail cpu-build",
        Setup(lambda: [{f"{SITE}/jaxlib/version.py": "_version = '0.99.1'"}]),
        {"layers": lambda: [runtime(12)]},
        ["'jax[cuda12]==0.99.1.*'"],
    ),
    Case(
        "R torch for the CPU",
        "fail cpu-build",
        Setup(lambda: [parts.r_torch("liblantern.so")]),
        {"layers": lambda: [parts.r_torch("liblantern.so", "libtorch_cuda.so")]},
        ["CUDA=12.8 Rscript"],
    ),
    Case(
        "R torch without LibTorch",
        "fail cpu-build",
        Setup(lambda: [parts.r_torch()], ""),
        {"layers": lambda: [parts.r_torch("liblantern.so", "libtorch_cuda.so")]},
        ["lacks its native libraries"],
    ),
    Case(
        "CUDA 13 on 570",
        "fail driver-too-old",
        Setup(lambda: [runtime(13)], "--node T4@570"),
        {"flags": "--node T4@580"},
        ["libcudart.so.13", "T4 on driver 570", "pip install 'nvidia-cuda-runtime-cu12==12.9.*'"],
    ),
    Case(
        "CUDA 12 on 470",
        "fail driver-too-old",
        Setup(lambda: [torch()], "--driver 470"),
        {"flags": "--driver 535"},
        ["PyTorch 2.8.0+cu129 uses CUDA 12.9", "525.60.13", "cu118"],
    ),
    Case(
        "a wheel named after its CUDA",
        "fail driver-too-old",
        Setup(lambda: [cupy()], "--driver 470"),
        {"flags": "--driver 535"},
        ["RUN pip uninstall -y cupy-cuda12x && pip install 'cupy-cuda11x[ctk]'"],
    ),
    Case(
        "for another GPU",
        "fail slimmed",
        Setup(flags="--node A100@575", settings={"Labels": {"io.cukiln.slim": SLIMMED_FOR_T4}}),
        {"flags": T4},
        ["7.5", "sm_80", "--slim=false"],
    ),
    Case(
        "native only",
        "fail driver-too-old",
        Setup(flags="--driver 535 --compat native"),
        {"flags": "--driver 575.57.08 --compat native"},
        ["--compat minor"],
    ),
    Case(
        "forward without its library",
        "fail driver-too-old",
        Setup(lambda: [runtime(13)], "--node T4@535 --compat forward"),
        {"layers": lambda: [runtime(13), parts.driver(COMPAT, "580.65.06", [535])]},
        ["cuda-compat-13-0"],
    ),
    Case(
        "declared only",
        "fail driver-too-old",
        Setup(lambda: [{}], "--driver 470", {"CUDA_VERSION": "12.4.1"}),
        {"flags": "--driver 550"},
        ["CUDA_VERSION", "cukiln resolve nvidia/cuda --driver 470"],
    ),
    Case(
        "cuBLAS alone",
        "fail driver-too-old",
        Setup(lambda: [parts.system_library("libcublas.so.13", library("libcublas.so.13"))]),
        {"flags": "--node T4@580"},
        ["libcublas.so.13", "CUDA 13 needs"],
    ),
    Case(
        "static runtime",
        "fail driver-too-old",
        Setup(lambda: [parts.application("sm_75", "compute_75")], "--node T4@570"),
        {"flags": "--node T4@580"},
        ["/app/train", "CUDA 13.0"],
    ),
    Case(
        "GeForce on 550",
        "warn nvidia-require",
        Setup(flags="--node RTX~4090@550", env={"NVIDIA_REQUIRE_CUDA": GATE}),
        {"flags": "--node L4@550"},
        ["NVIDIA_REQUIRE_CUDA", "CDI", "NVIDIA_DISABLE_REQUIRE"],
    ),
    Case(
        "implied gate",
        "warn nvidia-require",
        Setup(flags="--node T4@550", env={"CUDA_VERSION": "12.9.1"}),
        {"flags": T4},
        ["CUDA_VERSION"],
    ),
    Case(
        "new GPU",
        "fail no-gpu-code",
        Setup(lambda: [torch()], "--node RTX~5090@580"),
        {"flags": "--node H100@580"},
        ["sm_120", "sm_75, sm_80, sm_90", "RTX 5090"],
    ),
    Case(
        "old GPU",
        "fail no-gpu-code",
        Setup(lambda: [torch()], "--node GTX~1070@575"),
        {"flags": T4},
        ["sm_61", "--torch-backend=cu126"],
    ),
    Case(
        "nodes too far apart",
        "fail no-gpu-code",
        Setup(lambda: [torch("sm_120")], "--gpu P100 --gpu RTX~5090"),
        {"flags": "--gpu RTX~5090"},
        ["suits P100, in an image of its own", "--torch-backend=cu126"],
    ),
    Case(
        "dropped GPU",
        "fail no-gpu-code",
        Setup(lambda: [runtime(13)], "--node V100@580"),
        {"layers": lambda: [runtime(12)]},
        ["dropped sm_70"],
    ),
    Case(
        "one generation only",
        "fail no-gpu-code",
        Setup(lambda: [torch("sm_90a")], "--gpu B200"),
        {"flags": "--gpu H100"},
        ["sm_90a"],
    ),
    Case(
        "PTX in a few containers",
        "fail no-gpu-code",
        Setup(
            lambda: [
                torch(
                    objects=[parts.kernels("sm_90", name=name) for name in "abcd"]
                    + [parts.kernels("compute_75")]
                )
            ],
            "--gpu B200",
        ),
        {"flags": "--gpu H100"},
        ["sm_100"],
    ),
    Case(
        "own program",
        "fail no-gpu-code",
        Setup(lambda: [parts.application("sm_90")], "--node T4@580"),
        {"layers": lambda: [parts.application(*parts.EVERY_GPU)]},
        ["/app/train", "-gencode arch=compute_75,code=sm_75"],
    ),
    Case(
        "own program, with nvcc 13's runtime linked in",
        "fail driver-too-old",
        Setup(lambda: [runtime(12), parts.application("sm_75")]),
        {"flags": "--node T4@580"},
        ["train uses CUDA 13,"],
    ),
    Case(
        "small extension",
        "warn no-gpu-code",
        Setup(lambda: [torch(), parts.extension("sm_90")]),
        {"flags": "--node H100@575"},
        ["flash-attn 2.7.4", "ENV TORCH_CUDA_ARCH_LIST=7.5"],
    ),
    Case(
        "cuDNN has dropped the GPU",
        "warn no-gpu-code",
        Setup(cudnn_for_hopper),
        {"flags": "--gpu H100"},
        ["libcudnn_ops_infer.so.8", "'nvidia-cudnn-cu12>=8.5,<8.6'"],
    ),
    Case(
        "new PTX",
        "fail ptx-too-new",
        Setup(lambda: [torch("compute_75")]),
        {"layers": lambda: [torch("sm_75", "compute_75")]},
        ["PTX 9.0", "222", "driver to 580"],
    ),
    Case(
        "usable PTX",
        "warn ptx-only",
        Setup(lambda: [torch("sm_75", "compute_75")], "--node A100@580"),
        {"flags": "--node T4@580"},
        ["libtorch_cuda.so", "A100"],
    ),
    Case(
        "stub on the path",
        "fail stub-driver",
        Setup(lambda: [runtime(12), stubs()], env={"LD_LIBRARY_PATH": f"/opt:/{STUBS}"}),
        {"env": {"LIBRARY_PATH": f"/{STUBS}"}},
        ["34", "ENV LD_LIBRARY_PATH=/opt"],
    ),
    Case(
        "stub early in ld.so.conf",
        "warn stub-driver",
        Setup(lambda: [runtime(12), stubs(), {"etc/ld.so.conf.d/0.conf": f"/{STUBS}"}]),
        {
            "layers": lambda: [
                runtime(12),
                stubs(),
                {"etc/ld.so.conf.d/z-cuda-stubs.conf": f"/{STUBS}"},
            ]
        },
        ["/etc/ld.so.conf.d/0.conf", "ldconfig"],
    ),
    Case(
        "newer driver in the system",
        "fail baked-driver",
        Setup(lambda: [runtime(12), parts.driver(LIBRARY_DIR, "580.65.06")]),
        {"layers": lambda: [runtime(12), parts.driver("opt/unused", "580.65.06")]},
        ["580.65.06", "803", "rm /usr/lib"],
    ),
    Case(
        "older driver in the system",
        "warn baked-driver",
        Setup(lambda: [runtime(12), parts.driver(LIBRARY_DIR, "535.54.03")]),
        {"layers": lambda: [runtime(12)]},
        ["535.54.03"],
    ),
    Case(
        "older driver on the path",
        "fail baked-driver",
        Setup(
            lambda: [runtime(12), parts.driver("opt/driver", "535.54.03")],
            env={"LD_LIBRARY_PATH": "/opt/driver"},
        ),
        {"env": {}},
        ["/opt/driver/libcuda.so.535.54.03"],
    ),
    Case(
        "compat in ld.so.conf",
        "fail compat-too-old",
        Setup(
            lambda: [runtime(12), compat(), {"etc/ld.so.conf.d/compat.conf": f"/{COMPAT}"}],
            "--node T4@580",
        ),
        {"layers": lambda: [runtime(12), compat()]},
        ["803", "/etc/ld.so.conf.d/compat.conf"],
    ),
    Case(
        "compat on a GeForce",
        "fail compat-unsupported",
        Setup(lambda: [runtime(12), parts.real_compat_driver(COMPAT)], "--node RTX~3090@550"),
        {"flags": "--node A10@550 --node RTX~A6000@550 --node RTX~3090@580"},
        ["804", f"rm -r /{COMPAT}"],
    ),
    Case(
        "compat on an unlisted branch",
        "fail compat-unsupported",
        Setup(lambda: [runtime(12), compat()], "--node T4@545", {"LD_LIBRARY_PATH": f"/{COMPAT}"}),
        {"flags": "--node T4@550"},
        ["branch 545"],
    ),
    Case(
        "cuDNN on a base image",
        "fail missing-library",
        Setup(lambda: [cudnn_needing_cublas()]),
        {
            "layers": lambda: [
                cudnn_needing_cublas(),
                parts.system_library("libcublas.so.11", library("libcublas.so.11")),
            ]
        },
        ["libcublas.so.11", "use a base image that has it"],
    ),
    Case(
        "opened at run time",
        "fail missing-library",
        Setup(lambda: [parts.tensorflow(without=["libcudnn.so.9"])]),
        {"layers": lambda: [parts.tensorflow()]},
        ["libcudnn.so.9 at run time", "pip install 'nvidia-cudnn-cu12>=9,<10'"],
    ),
    Case(
        "off the search path",
        "fail missing-library",
        Setup(
            lambda: [
                torch(needs=[library("libfoo.so.1")]),
                {"opt/lib/libfoo.so.1": library("libfoo.so.1")},
            ]
        ),
        {"env": {"LD_LIBRARY_PATH": "/opt/lib"}},
        ["ENV LD_LIBRARY_PATH=/opt/lib"],
    ),
    Case(
        "several at once",
        "note missing-library",
        Setup(lambda: [cupy(without=["cufft.so.11", "curand.so.10"])]),
        {"layers": lambda: [cupy()]},
        ["pip install 'nvidia-cufft-cu12>=11,<12' 'nvidia-curand-cu12>=10,<11'"],
    ),
    Case(
        "two folders off the search path",
        "fail missing-library",
        Setup(torch_with_two_folders),
        {"env": {"LD_LIBRARY_PATH": "/opt/bar:/opt/foo"}},
        ["ENV LD_LIBRARY_PATH=/opt/foo:/opt/bar"],
    ),
    Case(
        "off the search path, behind an entrypoint that may mend that",
        "warn missing-library",
        started_by("/sbin/tini", "--", "./start.sh"),
        {"env": {"LD_LIBRARY_PATH": "/opt/bar:/opt/foo"}},
        ["unless the entrypoint or the command sets", "ENV LD_LIBRARY_PATH=/opt/foo:/opt/bar"],
    ),
    Case(
        "off the search path, behind NVIDIA's entrypoint",
        "fail missing-library",
        started_by("/opt/nvidia/nvidia_entrypoint.sh"),
        {"env": {"LD_LIBRARY_PATH": "/opt/bar:/opt/foo"}},
        ["ENV LD_LIBRARY_PATH=/opt/foo:/opt/bar"],
    ),
    Case(
        "link missing",
        "fail missing-library",
        Setup(lambda: torch_with_foo("libfoo.so.1.2")),
        {"layers": lambda: torch_with_foo("libfoo.so.1")},
        [f"RUN ln -s libfoo.so.1.2 /{LIBRARY_DIR}/libfoo.so.1"],
    ),
    Case(
        "extension for another CUDA",
        "fail missing-library",
        Setup(lambda: [torch(), parts.extension(cuda=11)]),
        {"layers": lambda: [torch(), parts.extension()]},
        ["flash-attn", "libcudart.so.11.0"],
    ),
    Case(
        "the base's nvJitLink",
        "fail shadowed-library",
        Setup(
            lambda: [
                {"opt/cuda/libnvJitLink.so.12": parts.jit_link(1)},
                parts.torch_needing_jit_link(4),
            ],
            env={"LD_LIBRARY_PATH": "/opt/cuda"},
        ),
        {"env": {}},
        ["/opt/cuda/libnvJitLink.so.12", "__nvJitLinkAddData_12_4"],
    ),
    Case(
        "the base's cuDNN",
        "fail shadowed-library",
        Setup(
            lambda: [parts.cudnn("opt/cuda", "8.4.1"), parts.torch_with_cudnn("8.5.0")],
            env={"LD_LIBRARY_PATH": "/opt/cuda"},
        ),
        {"env": {}},
        ["8.4", "8.5"],
    ),
    Case(
        "old cuDNN",
        "fail cudnn-too-old",
        Setup(lambda: [parts.torch_with_cudnn("8.4.1")]),
        {"layers": lambda: [parts.torch_with_cudnn("8.9.7")]},
        ["'nvidia-cudnn-cu12>=8.5,<9'"],
    ),
    Case(
        "two NCCL wheels",
        "fail mixed-cuda-wheels",
        Setup(lambda: [runtime(12), parts.nccl_wheel(12), parts.nccl_wheel(11)]),
        {"layers": lambda: [runtime(12), runtime(11), parts.nccl_wheel(12)]},
        ["libnccl.so.2", "pip install nvidia-nccl-cu12"],
    ),
    Case(
        "a rival of unknown CUDA",
        "warn mixed-cuda-wheels",
        Setup(nccl_twice),
        {"layers": lambda: [runtime(12), parts.nccl_wheel(12)]},
        ["libnccl.so.2", "one package's have replaced"],
    ),
    Case(
        "old libstdc++",
        "fail library-too-old",
        Setup(lambda: needs_glibcxx("GLIBCXX_3.4.30")),
        {"layers": lambda: needs_glibcxx("GLIBCXX_3.4.32")},
        ["flash-attn", "GLIBCXX_3.4.32"],
    ),
    Case(
        "old glibc",
        "fail library-too-old",
        Setup(
            lambda: [
                torch(needs=[parts.with_version("libc.so.6", "GLIBC_2.99")], source=parts.CALLS_F)
            ]
        ),
        {"layers": lambda: [torch()]},
        ["GLIBC_2.99", "libc.so.6"],
    ),
    Case(
        "tool for a newer system",
        "warn library-too-old",
        Setup(lambda: [tool_for_new_glibc()], ""),
        {"layers": lambda: [{}]},
        ["/usr/bin/tool", "readelf -V"],
    ),
    Case(
        "entrypoint for a newer system",
        "fail library-too-old",
        Setup(lambda: [tool_for_new_glibc()], "", settings={"Cmd": ["tool"]}),
        {"layers": lambda: [{"usr/bin/tool": library("tool", program=True)}]},
        ["GLIBC_2.99"],
    ),
    Case(
        "old nvJitLink",
        "fail library-too-old",
        Setup(lambda: [parts.torch_needing_jit_link(1)]),
        {"layers": lambda: [parts.torch_needing_jit_link(4)]},
        ["nvidia-nvjitlink-cu12"],
    ),
    Case(
        "truncated framework",
        "fail malformed-binary",
        Setup(truncated_torch),
        {"layers": lambda: [torch()]},
        ["libtorch_cuda.so", "--force-reinstall torch==2.8.0"],
    ),
    Case(
        "broken fatbin",
        "warn malformed-binary",
        Setup(broken_fatbin),
        {"layers": lambda: [torch(), parts.extension()]},
        ["flash_attn_2_cuda"],
    ),
    Case(
        "Triton without gcc",
        "note missing-compiler",
        Setup(triton),
        {"layers": lambda: triton("usr/bin/gcc", "usr/include/python3.12/Python.h")},
        ["no C compiler and no Python.h", "install gcc and Python's headers"],
    ),
    Case(
        "XLA without ptxas",
        "warn missing-compiler",
        Setup(lambda: [parts.tensorflow(without=["ptxas"])]),
        {"layers": lambda: [parts.tensorflow()]},
        ["ptxas", "nvidia-cuda-nvcc-cu12"],
    ),
    Case(
        "nvcc 11",
        "warn nvcc-mismatch",
        Setup(lambda: nvcc("11.8")),
        {"layers": lambda: nvcc("12.4")},
        ["/usr/local/cuda-11.8/bin/nvcc", "12.9"],
    ),
    Case(
        "no variables",
        "note nvidia-variables",
        Setup(env={"NVIDIA_VISIBLE_DEVICES": None}),
        {"env": {}},
        ["ENV NVIDIA_VISIBLE_DEVICES=all"],
    ),
    Case(
        "no compute",
        "fail nvidia-variables",
        Setup(env={"NVIDIA_DRIVER_CAPABILITIES": "utility"}),
        {"env": {"NVIDIA_DRIVER_CAPABILITIES": "all"}},
        ["=compute,utility"],
    ),
    Case(
        "Google target",
        "warn gke-driver-path",
        Setup(flags="--node g2-standard-4@575"),
        {"flags": "--node g5.xlarge@575"},
        [f"ENV LD_LIBRARY_PATH={GKE}"],
    ),
    Case(
        "no user name",
        "fail any-uid",
        Setup(lambda: [runtime(12), temporary()], "--any-uid", {"HOME": "/tmp"}),
        {"env": ANYONE},
        ["USER", "import torch"],
    ),
    Case(
        "closed home",
        "fail any-uid",
        Setup(lambda: [runtime(12), temporary()], "--any-uid", {**ANYONE, "HOME": "/etc"}),
        {"flags": ""},
        ["HOME"],
    ),
    Case(
        "closed prefix",
        "fail any-uid",
        Setup(
            lambda: [torch(), temporary(), folder_of_mode("usr/local", 0o700)], "--any-uid", ANYONE
        ),
        {"layers": lambda: [torch(), temporary()]},
        ["chmod a+rx /usr/local"],
    ),
    Case(
        "other CUDA",
        "fail cuda-range",
        Setup(flags="--cuda >=11.8,<12"),
        {"layers": lambda: [runtime(11)]},
        ["CUDA 12.9", ">=11.8,<12"],
    ),
    Case(
        "large image",
        "fail max-size",
        Setup(flags="--max-size 1MB"),
        {"flags": "--max-size 10MB"},
        ["over the limit of 1.00 MB"],
    ),
    Case(
        "large layer",
        "fail max-layer-size",
        Setup(flags="--max-layer-size 1MB"),
        {"flags": "--max-layer-size 5MB"},
        ["layer 1 of 2", "sha256:"],
    ),
    Case(
        "grown image",
        "fail max-growth",
        Setup(flags="--baseline oci:old:image --max-growth 1%"),
        {"flags": "--baseline oci:old:image --max-growth 1MB"},
        ["outgrown its baseline"],
    ),
    Case(
        "a 30 GiB model on a T4",
        "warn weights-too-large",
        Setup(
            settings={
                "Labels": {
                    "io.cukiln.models": json.dumps(
                        [{"name": "m", "path": "/m", "weights": 30 << 30}]
                    )
                }
            }
        ),
        {"flags": "--node H100@535"},
        ["one T4 has 16.0 GiB"],
    ),
    Case(
        "a clone made without Git LFS",
        "fail lfs-pointer",
        Setup(lambda: [runtime(12), {"m/model.safetensors": LFS_POINTER}]),
        {"layers": lambda: [runtime(12), {"m/model.safetensors": bytes(200)}]},
        ["/m/model.safetensors"],
    ),
]

HEALTHY = {
    "CUDA 11 on 450.80.02": Setup(lambda: [runtime(11)], "--node T4@450.80.02"),
    "CUDA 12 on 535, with SASS": Setup(lambda: [torch("sm_75", "compute_75")], "--node T4@535"),
    "sm_80 on 8.6 and 8.9": Setup(lambda: [torch("sm_80")], "--gpu A10 --gpu L4"),
    "a base toolkit that is not loaded": Setup(
        lambda: [parts.toolkit_runtime(13, "13.0.96"), torch()],
        "--node T4@535",
        {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"},
    ),
    "the host's libraries": Setup(
        lambda: [torch(needs=[real_stub(), library("libnvidia-ml.so.1")])]
    ),
    "stubs on the path, without the link": Setup(
        lambda: [torch(), {f"{STUBS}/libcuda.so": real_stub()}],
        env={"LD_LIBRARY_PATH": f"/{STUBS}"},
    ),
    "stubs on the path, after the host's folder": Setup(
        lambda: [torch(), stubs()], env={"LD_LIBRARY_PATH": f"/{LIBRARY_DIR}:/{STUBS}"}
    ),
    "compat where nothing looks": Setup(
        lambda: [torch(), compat("opt/conda/cuda-compat")], "--node RTX~3090@550 --node T4@580"
    ),
    "cuFFT's one architecture": Setup(
        lambda: [
            torch(needs=[library("libcufft.so.11")]),
            parts.system_library(
                "libcufft.so.11", library("libcufft.so.11", objects=[parts.kernels("sm_90")])
            ),
        ]
    ),
    "host code that nvcc compiled": Setup(
        lambda: [
            torch(),
            parts.system_library(
                "libhost.so", library("libhost.so", objects=[parts.kernels("sm_90", name=None)])
            ),
        ]
    ),
    "containers that differ": Setup(
        lambda: [torch(objects=[parts.kernels(*parts.EVERY_GPU), parts.kernels("sm_90", name="a")])]
    ),
    "optional plug-ins": Setup(
        lambda: [
            torch(),
            parts.extension(
                needs=[
                    library(name)
                    for name in (
                        "libnvinfer.so.10",
                        "libmpi.so.40",
                        "libibverbs.so.1",
                        "libcufile.so.0",
                        "libavcodec.so.60",
                    )
                ]
            ),
        ]
    ),
    "libraries that the framework loads first": Setup(lambda: [torch(), parts.extension()]),
    "a framework's optional back ends": Setup(lambda: [cupy()]),
    "a build for each CUDA version": Setup(
        lambda: [
            torch(),
            {
                f"{SITE}/bitsandbytes/libbitsandbytes_cuda118.so": library(
                    "libbnb.so", needs=[parts.runtime_bytes(11)]
                )
            },
        ]
    ),
    "a choice of programs": Setup(
        lambda: [
            parts.application("sm_90"),
            {"app/turing": parts.application("sm_75")["app/train"]},
        ],
        "--gpu T4 --ignore no-gpu-code:/app/train",
    ),
}


def counted(report):
    return [finding for finding in report["findings"] if not finding["waived"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.finding}: {case.name}")
def test_rule_finds_the_fault_and_nothing_once_it_is_cured(cukiln, case):
    image_of(cukiln.folder / "old")
    level, rule = case.finding.split()
    report = case.broken.check(cukiln)
    assert [f"{each['level']} {each['rule']}" for each in counted(report)] == [case.finding]
    assert report["verdict"] == ("pass" if level == "note" else level)
    (finding,) = counted(report)
    told = "\n".join([finding["message"], finding["fix"], *finding["paths"], *finding["nodes"]])
    assert [part for part in case.says if part not in told] == [], told

    assert counted(Setup(**{**vars(case.broken), **case.cure}).check(cukiln)) == []

    if pasted := re.fullmatch(r".*\nENV (?!TORCH)(\w+)=(.*)", finding["fix"]):
        name, value = pasted.groups()
        env = {**case.broken.env, name: json.loads(value) if value[0] == '"' else value}
        assert counted(Setup(**{**vars(case.broken), "env": env}).check(cukiln)) == []


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_image_passes(cukiln, name):
    report = HEALTHY[name].check(cukiln)
    assert (report["verdict"], counted(report)) == ("pass", [])
    assert all(node["runs"] for node in report["nodes"])


def test_every_rule_is_tested_and_documented(cukiln):
    junit = cukiln("check", image_of(cukiln.folder / "image"), "--format", "junit").stdout
    rules = [case.get("name") for case in ElementTree.fromstring(junit)]
    assert set(rules) == {case.finding.split()[1] for case in CASES}
    page = (PROJECT / "docs/rules.md").read_text()
    assert re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE) == [
        *rules,
        "credential",
        "broken-import",
        "rehearsal",
    ]
