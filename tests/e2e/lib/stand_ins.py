"""Imitations of publishers' bases and of the packages that the recipes in recipes/ ask for.

The users, paths and variables come from the Dockerfiles of rapidsai/docker,
pangeo-data/pangeo-docker-images, pytorch/pytorch, tensorflow/build and rocker-org/rocker-versioned2
on github.com. NVIDIA publishes none for its PyTorch image: those are as its users report them.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from cran import TORCH

CONDA_SITE = "lib/python3.12/site-packages"
SYSTEM_SITE = "/usr/local/lib/python3.11/dist-packages"
GKE_LIBRARIES = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
PASS_THROUGH = '#!/bin/sh\nexec "$@"\n'


def torch_files(site, version, cuda):
    return {
        f"{site}/torch/__init__.py": "from . import version\n",
        f"{site}/torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
    }


def nvidia_env(cuda, **more):
    """What nvidia/cuda sets, less the alternatives in its requirement."""
    return {
        "CUDA_VERSION": cuda,
        "NVIDIA_REQUIRE_CUDA": "cuda>=" + ".".join(cuda.split(".")[:2]),
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "LD_LIBRARY_PATH": GKE_LIBRARIES,
        **more,
    }


@dataclass
class StandIn:
    tags: list  # the first should be chosen
    settings: dict  # keys of a recipe
    prefix: str = None  # where the conda environment goes
    files: dict = field(default_factory=dict)
    script: str = "true"  # runs first
    owner: str = "0:0"  # of the environment and the files
    last_script: str = "true"


RAPIDS = StandIn(
    tags=["25.02-cuda12.0-py3.12", "25.10-cuda13-py3.12", "24.12-cuda12.0-py3.12"],
    settings={
        "env": nvidia_env("12.0.1", PATH="/opt/conda/bin:$PATH"),
        "user": "rapids",
        "workdir": "/home/rapids",
        "entrypoint": ["/home/rapids/entrypoint.sh"],
        "cmd": ["ipython"],
    },
    script="groupadd -g 1000 conda && useradd -m -g conda -u 1001 rapids",
    owner="0:1000",
    last_script="find /opt/conda -type d -exec chmod g+w {} + && chmod 770 /opt/conda",
    prefix="/opt/conda",
    files={"/home/rapids/entrypoint.sh": PASS_THROUGH, f"/opt/conda/{CONDA_SITE}/dask_cuda.py": ""},
)

NOTEBOOK = "/srv/conda/envs/notebook"
PANGEO = StandIn(
    tags=["2025.08.14", "2024.01.03", "master"],
    settings={
        "env": {
            "CONDA_ENV": "notebook",
            "CONDA_DIR": "/srv/conda",
            "NB_USER": "jovyan",
            "NB_UID": "1000",
            "NB_PYTHON_PREFIX": NOTEBOOK,
            "HOME": "/home/jovyan",
            "PATH": f"{NOTEBOOK}/bin:/srv/conda/bin:$PATH:/usr/local/nvidia/bin",
            "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
        },
        "user": "jovyan",
        "workdir": "/home/jovyan",
        "entrypoint": ["/srv/start"],
    },
    script="useradd -m -u 1000 jovyan && mkdir -p /srv/conda/conda-meta && chown -R jovyan: /srv",
    owner="1000:1000",
    prefix=NOTEBOOK,
    files={
        "/srv/start": PASS_THROUGH,
        f"{NOTEBOOK}/bin/jupyterhub-singleuser": "#!/bin/sh\n",
        **torch_files(f"{NOTEBOOK}/{CONDA_SITE}", "2.7.1", "12.6"),
    },
)

NGC = StandIn(
    tags=["25.02-py3", "24.11-py3"],
    settings={
        "env": nvidia_env("12.8.0.038", PIP_BREAK_SYSTEM_PACKAGES="1"),
        "workdir": "/workspace",
        "entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"],
    },
    script="ln -s python3 /usr/bin/python",
    files={
        "/opt/nvidia/nvidia_entrypoint.sh": PASS_THROUGH,
        **torch_files(SYSTEM_SITE, "2.7.0a0", "12.8"),
    },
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

TENSORFLOW = StandIn(
    tags=["2.17.0-gpu", "2.17.0-gpu-jupyter", "2.19.0", "latest-gpu"],
    settings={"env": nvidia_env("12.3.0", LANG="C.UTF-8")},
    script="ln -s python3 /usr/bin/python && rm /usr/lib/python3.11/EXTERNALLY-MANAGED",
    files={
        f"{SYSTEM_SITE}/tensorflow/__init__.py": "from . import test\n",
        f"{SYSTEM_SITE}/tensorflow/test.py": "def is_built_with_cuda(): return True\n",
        f"{SYSTEM_SITE}/tensorflow/python/platform/build_info.py": (
            "build_info = {'cuda_version': '12.3', 'is_cuda_build': True}\n"
        ),
    },
)

# R_HOME is left out, since Debian's R is in /usr/lib/R. Its site library is where Rocker's is.
ROCKER = StandIn(
    tags=["4.3.3"],
    settings={
        "env": nvidia_env("11.8.0", VIRTUAL_ENV="/opt/venv", PATH="/opt/venv/bin:$PATH"),
        "entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"],
        "cmd": ["R"],
    },
    files={"/opt/nvidia/nvidia_entrypoint.sh": PASS_THROUGH},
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
    channel.add("kornia", files={f"{CONDA_SITE}/kornia.py": "import torch\n"})
    channel.add("ripgrep", files={"bin/rg": "#!/bin/sh\necho ripgrep\n"})


def fill_index(index):
    for name in ("einops", "tabulate", "tqdm"):
        index.add(name)


def fill_cran(cran):
    cran.add("torch", "0.12.0", TORCH)
    cran.add_libtorch("cu118")
