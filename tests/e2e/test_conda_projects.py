"""pixi.lock and conda-lock.yml. long_projects.py has conda-lock itself."""

import re

import pytest
import yaml
from channel import Channel
from harness import conda_prefix
from pip_project import IMAGE
from project_tools import LockedProject, list_distributions, run_tool

PIXI_LOCK = {"conda": {"file": "pixi.lock"}}


@pytest.fixture
def project(cukiln, debian):
    with LockedProject(cukiln, debian) as project:
        project.channel = Channel(cukiln.folder / "index/channel")
        project.channel_url = f"{project.server.url}/channel"
        yield project


def pixi(project, *arguments):
    return run_tool(project.root, conda_prefix("pixi", "pixi") / "bin/pixi", *arguments)


def conda_packages(project):
    return set(project.shell("cd /opt/conda/conda-meta; ls *.json").split())


@pytest.mark.long
def test_the_image_has_what_pixi_installs_and_activates(project):
    project.index.add("app", requires=["lib"])
    project.index.add("lib")
    project.declare(
        ["app"],
        f"""
[tool.pixi.workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = {{ conda-forge = "names.json" }}
[tool.pixi.pypi-options]
index-url = "{project.url}"
[tool.pixi.dependencies]
python = "3.12.*"
[tool.pixi.pypi-dependencies]
demo = {{ path = ".", editable = true }}
[tool.pixi.activation]
env = {{ MODELS = "$CONDA_PREFIX/models", GREETING = "it's `here`" }}
scripts = ["set up.sh"]
[tool.pixi.feature.extra.dependencies]
six = "*"
[tool.pixi.feature.extra.activation.env]
MODE = "extra"
[tool.pixi.environments]
extra = ["extra"]
""",
        is_package=True,
    )
    project.write("names.json", "{}")
    project.write("set up.sh", "export DATA=$PIXI_PROJECT_ROOT/data\nreturn 0\n")
    pixi(project, "install", "-e", "extra")
    project.index.add("lib", "2.0")
    step = {"conda": {"file": "pixi.lock", "environment": "extra"}}
    assert project.lock(step)["moved"] == {}
    project.build(step, flags=["--locked"])

    own = project.root / ".pixi/envs/extra"
    assert conda_packages(project) == {path.name for path in own.glob("conda-meta/*.json")}
    assert project.installed_in_image() == list_distributions(own / "bin/python")
    shown = project.shell('echo "$MODELS|$GREETING|$DATA|$MODE"; python -c "import demo, six"')
    assert shown == "/opt/conda/models|it's `here`|/app/data|extra\n"

    project.write("demo.py", "VALUE = 2\n")
    assert re.search(r"conda pixi.lock\s+cached", project.build(step)["log"])
    manifest = project.root / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace('six = "*"', 'six = "<1"'))
    assert "run 'pixi lock'" in project.fail(step, status=2)
    other = {"conda": {"file": "pixi.lock", "environment": "gpu"}}
    assert "only: default, extra" in project.fail(other, status=2)


def test_the_environment_that_suits_is_chosen_and_advised(project):
    for version in ("12.6", "13.0"):
        project.channel.add("cuda-version", version)
    project.channel.add("pytorch", build="cpu_0")
    manifest = f'[workspace]\nchannels = ["{project.channel_url}"]\nplatforms = ["linux-64"]\n'
    manifest += '[feature.cpu.dependencies]\npytorch = "*"\n'
    for name, version in (("old", "12.6"), ("new", "13.0")):
        manifest += f'[feature.{name}.dependencies]\ncuda-version = "=={version}"\n'
    project.write(
        "pixi.toml", manifest + '[environments]\ndefault=["cpu"]\nold=["old"]\nnew=["new"]'
    )
    pixi(project, "lock")
    for node, name in [("T4@535", "old"), ("H100@580", "new")]:
        recipe = project.cukiln("init", project.root, "--node", node, "-f", "-").stdout
        assert f"environment: {name}" in recipe

    project.settings["target"] = {"driver": "535", "gpus": ["T4"]}
    for name in ("default", "new"):
        project.server.requests.clear()
        step = {"conda": {"file": "pixi.lock", "environment": name}}
        error = project.run("build", [step], ["-t", IMAGE], status=1)["error"]
        assert "'environment: old'" in error["hint"] and not project.server.requests
    project.build({"conda": {"file": "pixi.lock", "environment": "old"}})
    assert project.shell("pwd; cat /opt/conda/share/cuda-version") == "/app\n12.6 0\n"


def write_conda_lock(project, **categories):
    def entry(name, category):
        record = project.channel.add(name)
        return {
            **{key: record[key] for key in ("name", "version")},
            "manager": "conda",
            "platform": "linux-64",
            "url": f"{project.channel_url}/linux-64/{name}-1.0-0.tar.bz2",
            "hash": {key: record[key] for key in ("md5", "sha256")},
            "category": category,
        }

    packages = [entry(*pair) for pair in categories.items()]
    packages.append({**packages[0], "platform": "osx-arm64", "url": "https://a.invalid/b"})
    lock = {"version": 1, "metadata": {"sources": ["environment.yml"]}, "package": packages}
    return project.write("conda-lock.yml", yaml.dump(lock))


def test_a_conda_lock_gives_its_categories_and_must_match_its_source(project):
    lock = write_conda_lock(project, tool="main", server="serve", linter="dev")
    project.write("environment.yml", "dependencies:\n- tool>=1\n- metal  # [osx]\n")
    step = {"conda": {"file": "conda-lock.yml", "groups": ["serve"]}}
    project.build(step)
    assert conda_packages(project) == {"tool-1.0-0.json", "server-1.0-0.json"}

    project.write("environment.yml", "dependencies: [tool>=2]")
    assert "asks for 'tool>=2'\nrun 'conda-lock lock'" in project.fail(step, status=2)
    project.write("environment.yml", "dependencies: [tool]")
    lock.write_text(re.sub(r"sha256: \w{4}", "sha256: aaaa", lock.read_text()))
    project.fail(step)
