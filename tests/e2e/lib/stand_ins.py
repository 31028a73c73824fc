"""Imitations of publishers' bases and of the packages that the recipes in recipes/ ask for.

The users, paths, variables and libraries come from the Dockerfiles of nvidia/container-images/cuda
on gitlab.com, and of rapidsai/docker, pangeo-data/pangeo-docker-images, pytorch/pytorch,
tensorflow/build and rocker-org/rocker-versioned2 on github.com. NVIDIA publishes none for its
PyTorch image: those are as its users report them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import check_parts as parts
from cran import TORCH
from images import Link
from smoke_parts import LIBRARY_DIR, MACHINE, real_stub

CONDA_SITE = "lib/python3.12/site-packages"
SYSTEM_SITE = "/usr/local/lib/python3.11/dist-packages"
GKE_LIBRARIES = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
NVIDIA_ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"
PASS_THROUGH = '#!/bin/bash\nexec "$@"\n'
TARGET = f"targets/{MACHINE}-linux"
# Those that NVIDIA_REQUIRE_CUDA lets in on an older branch. Up to CUDA 12.4, it lets in all.
BRANDS = ["unknown", "tesla", "nvidia", "quadro", "quadrortx", "nvidiartx"]
ALL_BRANDS = [*BRANDS, "geforce", "geforcertx", "titan", "titanrtx"]


def torch_files(site, version, cuda):
    return {
        f"{site}/torch/__init__.py": "from . import version\n",
        f"{site}/torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
    }


def nvidia_env(cuda, branches, brands=BRANDS, path="{}", **more):
    """What nvidia/cuda sets. `path` puts an image's own folders around that PATH."""
    hosts = [f"brand={brand},driver>={n},driver<{n + 1}" for n in branches for brand in brands]
    return {
        "CUDA_VERSION": cuda,
        "NVARCH": MACHINE,
        "NVIDIA_REQUIRE_CUDA": " ".join(["cuda>=" + ".".join(cuda.split(".")[:2]), *hosts]),
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "PATH": path.format("/usr/local/nvidia/bin:/usr/local/cuda/bin:$PATH"),
        "LD_LIBRARY_PATH": GKE_LIBRARIES,
        **more,
    }


def nvidia_files(runtime, driver, branches=None, compat="compat", libraries=(), stub=False):
    """nvidia/cuda's base flavour: the runtime and the compat library, with others if named."""
    major, minor, _ = runtime.split(".")
    home = f"usr/local/cuda-{major}.{minor}"
    lib = f"{home}/{TARGET}/lib"
    soname = "libcudart.so.11.0" if major == "11" else f"libcudart.so.{major}"
    return {
        "usr/local/cuda": Link("/etc/alternatives/cuda"),
        "etc/alternatives/cuda": Link(f"/{home}"),
        f"{home}/lib64": Link(f"{TARGET}/lib"),
        f"{lib}/libcudart.so.{runtime}": parts.runtime_bytes(int(major)),
        f"{lib}/{soname}": Link(f"libcudart.so.{runtime}"),
        **{f"{lib}/{name}": parts.library(name) for name in libraries},
        **({f"{lib}/stubs/libcuda.so": real_stub()} if stub else {}),
        **parts.driver(f"{home}/{compat}", driver, branches),
        f"{home}/{compat}/libcuda.so": Link("libcuda.so.1"),
        "etc/ld.so.conf.d/000_cuda.conf": f"/usr/local/cuda/{TARGET}/lib\n",
        "etc/ld.so.conf.d/nvidia.conf": GKE_LIBRARIES.replace(":", "\n") + "\n",
    }


@dataclass
class StandIn:
    tags: list  # the first should be chosen
    settings: dict  # keys of a recipe
    system: Callable = None  # gives root's files, as images.tar_of() takes them, which go in first
    script: str = "true"  # runs next
    prefix: str = None  # where the conda environment goes
    files: dict = field(default_factory=dict)
    owner: str = "0:0"  # of the environment and the files
    last_script: str = "true"


RAPIDS_BRANCHES = [535, 550, 560, 565, 570]
RAPIDS = StandIn(
    tags=["25.12-cuda12-py3.12", "25.12-cuda13-py3.12", "25.10-cuda12-py3.12"],
    settings={
        "env": nvidia_env(
            "12.9.1",
            RAPIDS_BRANCHES,
            path="/opt/conda/bin:{}",
            CONDA_PREFIX="/opt/conda",
            PYTHON_VERSION="3.12",
        ),
        "user": "rapids",
        "workdir": "/home/rapids",
        "entrypoint": ["/home/rapids/entrypoint.sh"],
        "cmd": ["ipython"],
    },
    system=lambda: nvidia_files("12.9.79", "575.57.08", RAPIDS_BRANCHES),
    script="groupadd -g 1000 conda && useradd -m -g conda -u 1001 rapids",
    owner="0:1000",
    last_script="find /opt/conda -type d -exec chmod g+w {} + && chmod 2770 /opt/conda",
    prefix="/opt/conda",
    files={
        "/home/rapids/entrypoint.sh": PASS_THROUGH,
        "/opt/conda/.condarc": "auto_update_conda: False\nchannels: [rapidsai, conda-forge]\n",
        "/opt/conda/conda-meta/cuda-version-12.9-0.json": json.dumps(
            {"name": "cuda-version", "version": "12.9", "build": "0", "build_number": 0}
            | {"subdir": "linux-64", "depends": [], "files": []}
        ),
        f"/opt/conda/{CONDA_SITE}/dask_cuda.py": "",
    },
)

NOTEBOOK = "/srv/conda/envs/notebook"
PANGEO = StandIn(
    tags=["2026.01.30", "2026.06.04", "2024.01.03", "master"],
    settings={
        "env": {
            "CONDA_ENV": "notebook",
            "CONDA_DIR": "/srv/conda",
            "NB_USER": "jovyan",
            "NB_UID": "1000",
            "NB_PYTHON_PREFIX": NOTEBOOK,
            "HOME": "/home/jovyan",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "DASK_ROOT_CONFIG": "/srv/conda/etc",
            "PATH": f"{NOTEBOOK}/bin:/srv/conda/bin:$PATH:/usr/local/nvidia/bin",
            # Its Dockerfile appends to a variable that is not set.
            "LD_LIBRARY_PATH": ":/usr/local/nvidia/lib64",
        },
        "user": "jovyan",
        "workdir": "/home/jovyan",
        "expose": [8888],
        "entrypoint": ["/srv/start"],
    },
    script="useradd -m -u 1000 jovyan && mkdir -p /srv/conda/conda-meta && chown -R jovyan: /srv",
    owner="1000:1000",
    prefix=NOTEBOOK,
    files={
        "/srv/start": PASS_THROUGH,
        f"{NOTEBOOK}/bin/jupyterhub-singleuser": "#!/bin/sh\n",
        **torch_files(f"{NOTEBOOK}/{CONDA_SITE}", "2.10.0", "12.9"),
    },
)


def ngc_files():
    """Its compat library is out of the hook's sight, and only the start-up script links to it."""
    branches = [470, 535, 550, 560, 565]
    return {
        **nvidia_files("12.8.90", "570.124.06", branches, "compat/lib.real", stub=True),
        "etc/ld.so.conf.d/00-cuda-compat.conf": "/usr/local/cuda/compat/lib\n",
        "etc/shinit_v2": "",
        "etc/pip/constraint.txt": "torch==2.7.0a0\n",
    }


NGC = StandIn(
    tags=["25.03-py3", "25.06-py3", "24.11-py3"],
    settings={
        "env": nvidia_env(
            "12.8.1.012",
            [],
            NVIDIA_REQUIRE_CUDA="cuda>=9.0",
            NVIDIA_REQUIRE_JETPACK_HOST_MOUNTS="",
            NVIDIA_DRIVER_CAPABILITIES="compute,utility,video",
            CUDA_DRIVER_VERSION="570.124.06",
            _CUDA_COMPAT_PATH="/usr/local/cuda/compat",
            ENV="/etc/shinit_v2",
            BASH_ENV="/etc/bash.bashrc",
            LD_LIBRARY_PATH=f"{SYSTEM_SITE}/torch/lib:/usr/local/cuda/compat/lib:{GKE_LIBRARIES}",
            LIBRARY_PATH="/usr/local/cuda/lib64/stubs:",
            PIP_BREAK_SYSTEM_PACKAGES="1",
            PIP_CONSTRAINT="/etc/pip/constraint.txt",
        ),
        "workdir": "/workspace",
        "entrypoint": [NVIDIA_ENTRYPOINT],
    },
    system=ngc_files,
    script="ln -s python3 /usr/bin/python",
    files={NVIDIA_ENTRYPOINT: PASS_THROUGH, **torch_files(SYSTEM_SITE, "2.7.0a0", "12.8")},
)

PYTORCH = StandIn(
    tags=[
        "1.6.0-cuda10.1-cudnn7-runtime",
        "1.6.0-cuda10.1-cudnn7-devel",
        "1.7.1-cuda11.0-cudnn8-runtime",
    ],
    settings={
        "env": {
            "PATH": "/opt/conda/bin:$PATH",
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            "LD_LIBRARY_PATH": GKE_LIBRARIES,
        },
        "workdir": "/workspace",
    },
    prefix="/opt/conda",
    files=torch_files(f"/opt/conda/{CONDA_SITE}", "1.6.0", "10.1"),
)


def tensorflow_files():
    """It has cuDNN 8, which its TensorFlow cannot use, and puts the stub last in the cache."""
    maths = [name for name in parts.TENSORFLOW_OPENS if "cudnn" not in name]
    home, package = "usr/local/cuda-12.3", f"{SYSTEM_SITE[1:]}/tensorflow"
    core = parts.library("libtensorflow_framework.so.2", runpath="$ORIGIN/../nvidia/cudnn/lib")
    return {
        **nvidia_files("12.3.52", "545.23.06", libraries=maths, stub=True),
        **parts.cudnn(LIBRARY_DIR, "8.9.6"),
        f"{home}/{TARGET}/lib/stubs/libcuda.so.1": Link("/usr/local/cuda/lib64/stubs/libcuda.so"),
        "etc/ld.so.conf.d/z-cuda-stubs.conf": "/usr/local/cuda/lib64/stubs\n",
        f"{home}/bin/ptxas": "#!/bin/sh\n",
        f"{home}/nvvm/libdevice/libdevice.10.bc": "",
        f"{package}/libtensorflow_framework.so.2": core,
        f"{package}/__init__.py": "from . import test\n",
        f"{package}/test.py": "def is_built_with_cuda(): return True\n",
        f"{package}/python/platform/build_info.py": (
            "build_info = {'cuda_version': '12.5.1', 'cudnn_version': '9', 'is_cuda_build': True}\n"
        ),
    }


TENSORFLOW = StandIn(
    tags=["2.20.0-gpu", "2.20.0-gpu-jupyter", "2.21.0", "latest-gpu"],
    settings={"env": nvidia_env("12.3.0", [470, 525, 535], ALL_BRANDS, LANG="C.UTF-8")},
    system=tensorflow_files,
    script="ln -s python3 /usr/bin/python && rm /usr/lib/python3.11/EXTERNALLY-MANAGED",
)

# R_HOME is left out, since Debian's R is in /usr/lib/R. Its site library is where Rocker's is.
ROCKER = StandIn(
    tags=["4.4.1"],
    settings={
        "env": nvidia_env(
            "11.8.0",
            [470],
            ALL_BRANDS,
            # Its Dockerfile appends $CUDA_HOME/bin, and never sets that variable.
            path="/opt/venv/bin:{}:/bin",
            LIBRARY_PATH="/usr/local/cuda/lib64/stubs",
            R_VERSION="4.4.1",
            VIRTUAL_ENV="/opt/venv",
        ),
        "entrypoint": [NVIDIA_ENTRYPOINT],
        "cmd": ["R"],
    },
    system=lambda: {
        **nvidia_files("11.8.89", "520.61.05", stub=True),
        **parts.cudnn(LIBRARY_DIR, "8.9.6"),
    },
    files={NVIDIA_ENTRYPOINT: PASS_THROUGH},
)


def add_real_packages(channel, environment):
    for path in environment.glob("conda-meta/*.json"):
        record = json.loads(path.read_text())
        fields = ("name", "version", "build", "build_number", "depends", "noarch", "sha256", "size")
        channel.records[record["subdir"]][record["fn"]] = {
            name: record[name] for name in fields if name in record
        }
        archive = channel.folder / record["subdir"] / record["fn"]
        archive.symlink_to(Path(record["extracted_package_dir"]).with_name(record["fn"]))
    channel.write_index()


def fill_channel(channel, environment):
    """Adds the real packages of a conda environment too."""
    add_real_packages(channel, environment)
    # The newest PyTorch is for the CPU, and the next for a CUDA that no recipe's driver runs.
    channel.add("pytorch", "2.9.0", "cpu_0", torch_files(CONDA_SITE, "2.9.0", None))
    for version, cuda in [("2.8.0", "13.0"), ("2.7.1", "12.0")]:
        major = int(cuda.split(".")[0])
        channel.add("cuda-version", cuda, constrains=[f"__cuda >={major}"])
        channel.add(
            "pytorch",
            version,
            f"cuda{cuda.replace('.', '')}_0",
            torch_files(CONDA_SITE, version, cuda),
            depends=["__cuda", f"cuda-version >={cuda},<{major + 1}"],
        )
    channel.add("cuda-version", "12.9", constrains=["__cuda >=12"])
    channel.add("torchinfo", files={f"{CONDA_SITE}/torchinfo.py": "import torch\n"})
    channel.add("ripgrep", files={"bin/rg": "#!/bin/sh\necho ripgrep\n"})


def fill_index(index):
    for name in ("einops", "tabulate", "torchinfo", "tqdm"):
        index.add(name)
    cudnn = {"nvidia/cudnn/lib/libcudnn.so.9": parts.library("libcudnn.so.9")}
    index.add("nvidia-cudnn-cu12", "9.10.2.21", files=cudnn)


def fill_cran(cran):
    cran.add("torch", "0.13.0", TORCH)
    cran.add_libtorch("cu118")
