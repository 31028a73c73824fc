"""The real tools that lock projects, and a project whose index is on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import CACHE, cached
from pip_project import IMAGE, PipProject
from wheels import pinned_uv

LIST = (
    "import importlib.metadata as m, json\n"
    "names = {d.name.lower().replace('_', '-'): d.version for d in m.distributions()}\n"
    "print(json.dumps(names))"
)
# A backend of its own, so that no index needs one.
BACKEND = """
import pathlib, re, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    text = pathlib.Path("pyproject.toml").read_text()
    name = re.search(r'name = "(.*)"', text)[1]
    needs = re.search(r"(?m)^dependencies = .(.*).$", text)
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0"]
    lines += [f"Requires-Dist: {n}" for n in re.findall('"(.*?)"', needs[1] if needs else "")]
    info = f"{name}-1.0.dist-info"
    files = {f"{name}.py": pathlib.Path(f"{name}.py").read_text()}
    files[f"{info}/METADATA"] = "\\n".join(lines) + "\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return f"{name}-1.0-py3-none-any.whl"

build_editable = build_wheel
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def python_tool(name, *packages):
    def make(folder):
        uv = [pinned_uv(), "-q", "--no-cache"]
        subprocess.run([*uv, "venv", "-p", sys.executable, "--clear", folder], check=True)
        subprocess.run([*uv, "pip", "install", "-p", folder, name, *packages], check=True)

    return cached(name, make, packages) / "bin" / name


def run_tool(folder, *command, **env):
    """Runs it away from this machine's own settings and caches, and gives its output."""
    home = folder.parent / "tool-home"
    env = {**os.environ, "HOME": str(home), "XDG_CONFIG_HOME": str(home), **env}
    env |= {"UV_NO_CACHE": "1", "PIXI_CACHE_DIR": str(CACHE / "pixi-cache"), "PIP_FIND_LINKS": ""}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def list_distributions(python):
    return json.loads(subprocess.check_output([python, "-I", "-c", LIST]))


class LockedProject(PipProject):
    """Its folder is `root`, beside the indexes. `private` is the address of a second index."""

    def __init__(self, cukiln, base, **server_options):
        super().__init__(cukiln, base, **server_options)
        self.root = cukiln.folder / "project"
        self.root.mkdir()
        self.private = f"{self.server.url}/private"
        self.lock_file = self.root / "cukiln.lock"

    def run(self, command, steps, flags, **options):
        self.write("cukiln.yaml", json.dumps({**self.settings, "steps": steps}))
        result = self.cukiln(command, self.root, "--json", *self.flags, *flags, **options)
        return {**json.loads(result.stdout), "log": result.stderr}

    def write(self, name, text):
        return self.cukiln.write(f"project/{name}", text)

    def declare(self, needs, more="", folder=".", name="demo", is_package=False):
        manifest = f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
        manifest += f"dependencies = {json.dumps(needs)}\n{more}\n"
        self.write(f"{folder}/pyproject.toml", manifest + BUILD_SYSTEM * is_package)
        self.write(f"{folder}/{name}.py", "VALUE = 1\n")
        if is_package:
            self.write(f"{folder}/backend.py", BACKEND)

    def uv(self, *arguments, folder="."):
        """As an author whose own settings name the site's index."""
        settings = self.cukiln.write(
            "tool-home/uv/uv.toml", f'[[index]]\nurl = "{self.url}"\ndefault = true\n'
        )
        return run_tool(
            self.root / folder,
            *[pinned_uv(), *arguments],
            XDG_CONFIG_HOME=str(settings.parents[1]),
            UV_PYTHON=sys.executable,
            UV_PROJECT_ENVIRONMENT=str(self.own_environment),
        )

    @property
    def own_environment(self) -> Path:
        return self.cukiln.folder / "environment"

    def installed_by_tool(self):
        return list_distributions(self.own_environment / "bin/python")

    def installed_in_image(self):
        return json.loads(self.cukiln("run", IMAGE, "--", "python3", "-I", "-c", LIST).stdout)

    def wheels_fetched(self):
        return [path for path in self.server.requests if path.endswith(".whl")]
