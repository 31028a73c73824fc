"""Builds the recipes in recipes/ at a site where everything is on loopback."""

import json
import platform
import re
import shutil
import subprocess

import pytest
import stand_ins
from channel import Channel, FileServer
from cran import Cran
from harness import PROJECT, Registry, cached, conda_prefix
from images import tar_of
from stand_ins import CONDA_SITE, NOTEBOOK, SYSTEM_SITE
from wheels import Index


def real_python():
    return conda_prefix("python-pip", "python=3.12", "pip")


def real_uv():
    """A folder with the wheel that pip steps fetch, which a site's index has like any other."""
    header = (PROJECT / "builder/install/pip/uv.h").read_text()
    wanted = "uv==" + re.search(r'PIP_UV_VERSION "(.*)"', header)[1]
    download = ["python3", "-m", "pip", "download", "-q", "--only-binary=:all:", wanted]
    download += [f"--platform=musllinux_1_1_{platform.machine()}"]
    return cached(
        "uv", lambda folder: subprocess.run([*download, "-d", folder], check=True), wanted
    )


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """The folder of a server that has every package, with a registry beside it."""
    folder = tmp_path_factory.mktemp("mirror")
    stand_ins.fill_channel(Channel(folder / "conda/conda-forge"), real_python())
    Channel(folder / "conda/rapidsai")
    stand_ins.fill_index(Index(folder / "pypi/simple"))
    (folder / "pypi/simple/uv").symlink_to(real_uv())
    stand_ins.fill_cran(Cran(folder / "cran"))
    with FileServer(folder) as server, Registry(folder / "registry") as server.registry:
        server.folder = folder
        yield server


@pytest.fixture
def site(cukiln, mirror):
    """cukiln, with the site's settings pointing at the mirror."""
    mirrors = {
        "docker.io": mirror.registry.host,
        "nvcr.io": mirror.registry.host,
        "conda": f"{mirror.url}/conda",
        "pip": f"{mirror.url}/pypi/simple",
        "cran": f"{mirror.url}/cran",
        "torch": f"{mirror.url}/cran/whl",
    }
    cukiln.write(".config/cukiln/config.yaml", json.dumps({"mirrors": mirrors}))
    # Whatever HTTPS the mirrors miss goes to a proxy that refuses it.
    cukiln.env |= {"https_proxy": mirror.url, "no_proxy": "127.0.0.1"}
    return cukiln


def publish(site, mirror, repository, stand_in, base):
    if stand_in.system:
        (site.folder / "system.tar").write_bytes(tar_of(stand_in.system()))
        site.write("system.Dockerfile", f"FROM {base}\nADD system.tar /\nRUN ldconfig\n")
        base = "localhost/system:1"
        site("build", "-f", "system.Dockerfile", "--no-check", "--smoke=off", "-t", base)
    steps = [{"run": stand_in.script}]
    context = site.folder
    if stand_in.prefix:
        context = real_python()
        steps += [{"copy": {"from": ".", "to": stand_in.prefix, "chown": stand_in.owner}}]
    for path, text in stand_in.files.items():
        write = ["sh", "-c", 'printf %s "$1" | install -D /dev/stdin "$0"', path, text]
        steps += [{"run": write, "user": stand_in.owner}]
    steps += [{"run": stand_in.last_script}]
    recipe = site.write(
        "base.yaml", json.dumps({"base": base, "steps": steps, **stand_in.settings})
    )
    tags = [f"--tag={mirror.registry.host}/{repository}:{tag}" for tag in stand_in.tags]
    flags = ["--no-check", "--smoke=off", "--compression=zstd:1", "--push"]
    return site.json("build", context, "-f", recipe, *flags, *tags)["digest"]


def build(site, name, stand_in=None, *arguments):
    """Builds a recipe as it ships, with its checks and tests, and tags it "result"."""
    if not (site.folder / name).exists():
        shutil.copy(PROJECT / "recipes" / name, site.folder)
    # The imitated frameworks can be imported, but lack what the recipes' smoke commands call.
    result = site("build", "--json", "-f", name, "-t", "result", "--rehearse=off", *arguments)
    assert json.loads(result.stdout)["test"]["status"] == "passed", result.stderr
    if stand_in:
        assert f":{stand_in.tags[0]}" in result.stderr


def owner_of(site, *paths):
    return set(site.shell("result", f"stat -c %u:%g {' '.join(paths)}").split())


def torch_cuda(site):
    return site.shell("result", "python -c 'import torch; print(torch.version.cuda)'").strip()


def test_rapids_for_dask_workers(site, mirror, debian):
    publish(site, mirror, "rapidsai/base", stand_ins.RAPIDS, debian)
    build(site, "rapids-dask.yaml", stand_ins.RAPIDS)
    assert torch_cuda(site) == "12.0"
    assert owner_of(site, f"/opt/conda/{CONDA_SITE}/torch/version.py") == {"0:1000"}
    assert site.shell("result", f"find /opt/conda/{CONDA_SITE}/torch ! -writable") == ""
    assert site.shell("result", "id -un") == "rapids\n"


def test_pangeo_notebook(site, mirror, debian):
    publish(site, mirror, "pangeo/pytorch-notebook", stand_ins.PANGEO, debian)
    build(site, "pangeo-notebook.yaml", stand_ins.PANGEO)
    packages = f"{NOTEBOOK}/{CONDA_SITE}"
    assert owner_of(site, f"{packages}/torchinfo.py", f"{packages}/tabulate") == {"1000:1000"}


def test_ngc_pytorch(site, mirror, debian_python):
    publish(site, mirror, "nvidia/pytorch", stand_ins.NGC, debian_python)
    build(site, "ngc-pytorch.yaml", stand_ins.NGC)
    added = "/usr/include/libaio.h", f"{SYSTEM_SITE}/torchinfo", "/opt/conda/bin/rg"
    assert owner_of(site, *added) == {"0:0"}
    assert torch_cuda(site) == "12.8"
    site("check", "result", "--node", "H100@470.256.02", "--compat", "forward")


def test_pytorch_on_driver_418(site, mirror, debian):
    publish(site, mirror, "pytorch/pytorch", stand_ins.PYTORCH, debian)
    build(site, "pytorch-driver-418.yaml", stand_ins.PYTORCH)
    assert owner_of(site, f"/opt/conda/{CONDA_SITE}/tabulate") == {"0:0"}


def test_pytorch_with_no_public_registry(site, mirror, debian):
    """The base is the Debian that the tests have bootstrapped already."""
    site.write("netrc", "machine 127.0.0.1 login me password s3cret\n")
    with FileServer(mirror.folder, token="s3cret", tls=True) as private:
        recipe = (PROJECT / "recipes/pytorch-offline.yaml").read_text()
        recipe = recipe.replace("https://mirror.example.org", private.url)
        recipe = recipe.replace("bootstrap:debian/bookworm", debian)
        site.write("offline.yaml", recipe)
        build(
            site, "offline.yaml", None, "--secret=id=netrc,src=netrc", "--ca-file", private.ca_file
        )
    assert torch_cuda(site) == "12.0"
    assert {path.split("/")[1] for path in private.requests} == {"conda", "pypi"}


def test_tensorflow(site, mirror, debian_python):
    publish(site, mirror, "tensorflow/tensorflow", stand_ins.TENSORFLOW, debian_python)
    untouched = ["tensorflow/tensorflow:2.20.0-gpu", "--node", "L4@550"]
    assert "libcudnn.so.9" in site("check", *untouched, status=1).stdout
    build(site, "tensorflow.yaml", stand_ins.TENSORFLOW)
    assert owner_of(site, f"{SYSTEM_SITE}/tqdm") == {"0:0"}
    assert site.shell("result", "id -un; pwd") == "trainer\n/home/trainer\n"


def test_r_torch_pinned_by_digest(site, mirror, debian_r, debian):
    digest = publish(site, mirror, "rocker/cuda", stand_ins.ROCKER, debian_r)
    shutil.copy(PROJECT / "recipes/r-torch.yaml", site.folder)
    site("lock", "-f", "r-torch.yaml")
    assert digest in (site.folder / "r-torch.lock").read_text()

    assert publish(site, mirror, "rocker/cuda", stand_ins.ROCKER, debian) != digest
    build(site, "r-torch.yaml", None, "--locked")
    record = site.shell("result", "cat /usr/local/lib/R/site-library/torch/build-version")
    assert record.endswith("+cu118\n")
