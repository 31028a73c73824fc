"""What the benchmark builds: packages on loopback, and the same steps as recipe and Dockerfile."""

import contextlib
import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml
from channel import Channel
from harness import CACHE, PROJECT, Cukiln, cached
from wheels import pinned_uv

TORCH = "pytorch=2.3.1=cuda118*"
SMALL, OTHER_SMALL = "toolz", "cloudpickle"
PYPI_TORCH = "torch==2.7.1"
# A build backend of its own, so that installing the project needs no index.
BACKEND = """import pathlib, zipfile
def build_wheel(folder, *_, **__):
    name, info = "trainer-1-py3-none-any.whl", "trainer-1.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for path, text in {
            "train.py": pathlib.Path("train.py").read_text(),
            f"{info}/METADATA": "Metadata-Version: 2.1\\nName: trainer\\nVersion: 1\\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
            f"{info}/RECORD": "train.py,,\\n",
        }.items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    return name
"""
PYPROJECT = """[project]
name = "trainer"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
INDEX_FIELDS = "name version build build_number depends constrains noarch sha256 md5 size subdir"


def fill_channel(folder):
    """Downloads the packages that conda-forge solves the workload to, and indexes them."""
    solve = ["micromamba", "create", "-y", "--dry-run", "--json", "-c", "conda-forge"]
    solve += ["-r", CACHE / "micromamba", "-p", folder / "unused", TORCH, SMALL, OTHER_SMALL]
    env = {**os.environ, "CONDA_OVERRIDE_CUDA": "11.8"}
    packages = json.loads(subprocess.check_output(solve, env=env))["actions"]["LINK"]

    for subdir in ("linux-64", "noarch"):
        index = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
        for package in packages:
            if package["subdir"] == subdir:
                section = "packages.conda" if package["fn"].endswith(".conda") else "packages"
                fields = {key: package[key] for key in INDEX_FIELDS.split() if key in package}
                index[section][package["fn"]] = fields
        (folder / subdir).mkdir()
        (folder / subdir / "repodata.json").write_text(json.dumps(index))

    def download(package):
        urllib.request.urlretrieve(package["url"], folder / package["subdir"] / package["fn"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, packages))


def fill_index(folder):
    """PyPI's torch and cukiln's uv as a simple index, with metadata beside each wheel."""
    header = (PROJECT / "builder/install/pip/uv.h").read_text()
    uv = "uv==" + re.search(r'PIP_UV_VERSION "(.*)"', header)[1]
    download = ["python3", "-m", "pip", "download", "-q", "--no-cache-dir", "-d", folder]
    download += ["--only-binary=:all:", "--python-version=3.11"]
    subprocess.run([*download, PYPI_TORCH], check=True)
    subprocess.run([*download, "--platform=musllinux_1_1_x86_64", uv], check=True)

    for wheel in list(folder.glob("*.whl")):
        project = folder / wheel.name.split("-")[0].lower().replace("_", "-")
        project.mkdir()
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                if re.fullmatch(r"[^/]*\.dist-info/METADATA", name):
                    (project / f"{wheel.name}.metadata").write_bytes(archive.read(name))
                if name.endswith("scripts/uv"):
                    (folder / "uv.program").write_bytes(archive.read(name))
                    (folder / "uv.program").chmod(0o755)
        digest = subprocess.check_output(["sha256sum", wheel], text=True).split()[0]
        link = f'<a href="{wheel.name}#sha256={digest}" data-core-metadata="true">{wheel.name}</a>'
        (project / "index.html").write_text(link)
        wheel.rename(project / wheel.name)


def fill_crowded_channel(folder):
    """100 packages of 3,000 files each."""
    channel = Channel(folder)
    for p in range(100):
        files = {f"share/p{p}/{n // 20}/{n}": f"{p} {n}\n" * 20 for n in range(3000)}
        channel.add(f"p{p}", files=files)


class CheapFiles(http.server.SimpleHTTPRequestHandler):
    """Shares the cores with what is being timed, so it leaves the copying to the kernel."""

    def copyfile(self, source, _):
        self.connection.sendfile(source)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(folder):
    handler = functools.partial(CheapFiles, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def base_layout(scratch, *packages):
    steps = [{"apt": list(packages)}] if packages else []
    recipe = json.dumps({"base": "bootstrap:debian/bookworm", "steps": steps})

    def make(layout):
        Cukiln(scratch, scratch / "bootstrap").build(recipe, "-o", f"oci:{layout}:base")

    return f"oci:{cached('bench-base', make, recipe)}:base"


@dataclass
class Workload:
    kind: str  # the step: conda or pip
    url: str
    solver: Path
    base: str  # a layout, which each run pushes to its registry
    packages: list
    installs_project: bool = False

    def install_command(self):
        """The peers get cukiln's solver, and a cache mount for its downloads."""
        solver = "/micromamba" if self.kind == "conda" else "/uv"
        mounts = f"--mount=type=bind,source=solver,target={solver} --mount=type=cache,target=/cache"
        packages = " ".join(f"'{package}'" for package in self.packages)
        if self.kind == "conda":
            command = f"CONDA_OVERRIDE_CUDA=11.8 {solver} create -qy -r /cache -p /opt/conda"
            return f"{mounts} {command} --override-channels -c {self.url} {packages}"
        command = f"{solver} pip install -q --system --break-system-packages --compile-bytecode"
        return f"{mounts} {command} --cache-dir /cache --index-url {self.url} {packages}"

    def write(self, context, base):
        (context / "src").mkdir(parents=True, exist_ok=True)
        if not (context / "solver").exists():
            shutil.copy(self.solver, context / "solver")
            (context / "src/train.py").write_text("import torch\n")
        dockerfile = f"FROM {base}\nRUN {self.install_command()}\n"
        dockerfile += "ENV PATH=/opt/conda/bin:$PATH\nCOPY src /app\n"
        conda = {"channels": [self.url], "packages": self.packages}
        step = {"conda": conda} if self.kind == "conda" else {"pip": self.packages}
        recipe = {"base": base, "steps": [step, {"copy": {"from": "src", "to": "/app"}}]}
        if self.kind == "pip":
            recipe["mirrors"] = {"pip": self.url}
        if self.installs_project:
            (context / "src/backend.py").write_text(BACKEND)
            (context / "src/pyproject.toml").write_text(PYPROJECT)
            shutil.copy(pinned_uv(), context / "uv")
            dockerfile += "RUN --mount=type=bind,source=uv,target=/uv "
            dockerfile += "/uv pip install -q --system --no-cache --compile-bytecode /app\n"
            recipe["steps"].append({"pip": ["./src"]})
        (context / "Dockerfile").write_text(dockerfile)
        (context / "cukiln.yaml").write_text(json.dumps(recipe))


@dataclass
class Stack:
    """A recipe of tests/stacks, from the real index. `packages` join its last step."""

    name: str
    base: str
    packages: list

    def write(self, context, base):
        recipe = yaml.safe_load((PROJECT / f"tests/stacks/{self.name}.yaml").read_text())
        recipe["steps"][-1]["pip"] += self.packages
        context.mkdir(exist_ok=True)
        (context / "cukiln.yaml").write_text(json.dumps({**recipe, "base": base}))


@contextlib.contextmanager
def open_workload(name, scratch):
    if name == "vllm":
        yield Stack(name, base_layout(scratch, "ca-certificates"), [])
        return
    if name == "pip":
        index = cached("bench-index", fill_index, PYPI_TORCH)
        with serve(index) as url:
            base = base_layout(scratch, "python3")
            yield Workload("pip", url, index / "uv.program", base, [PYPI_TORCH])
        return
    if name == "crowded":
        channel = cached("bench-crowded", fill_crowded_channel)
    else:
        channel = cached("bench-channel", fill_channel, TORCH, SMALL, OTHER_SMALL)
    with serve(channel) as url:
        yield Workload("conda", url, shutil.which("micromamba"), base_layout(scratch), [TORCH])
