"""`cukiln init`."""

import os

import pytest
import yaml
from channel import Channel, FileServer

VALUES = """
    USER-SUPPLIED VALUES:
    scheduler:
      env:
        - {name: EXTRA_PIP_PACKAGES, value: s3fs}
    worker:
      image: {repository: rapidsai/base, tag: 24.10}
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
      env:
        - name: EXTRA_PIP_PACKAGES
          value: >
            s3fs "numpy>=1.26,<2"
            jax[cuda12] --upgrade
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: a, key: b}}}
        - {name: EXTRA_CONDA_PACKAGES, value: xarray -c conda-forge}
        - {name: EXTRA_APT_PACKAGES, value: git  curl}
    jupyter:
      env:
        - {name: EXTRA_CONDA_PACKAGES, value: ""}
        - {name: EXTRA_PIP_PACKAGES, value: ipympl}
    """


@pytest.fixture
def init(cukiln):
    """init(*arguments) gives the recipe, every scalar as text. The host has only bin/."""

    def run(*arguments, **options):
        env = {"PATH": str(cukiln.folder / "bin")}
        text = cukiln("init", "-f", "-", *arguments, env=env, **options).stdout
        return yaml.load(text, yaml.BaseLoader)

    return run


def test_a_charts_image_and_extra_packages_become_base_and_steps(cukiln, init):
    text = cukiln.write("values.yaml", VALUES).read_text()
    recipe = init("--from", "values.yaml")
    assert recipe["base"] == "rapidsai/base:24.10"
    assert recipe["target"] == [{"gpus": ["L4"]}]
    assert recipe["steps"] == [
        {"apt": ["git", "curl"]},
        {"conda": "xarray -c conda-forge"},
        {"pip": ["s3fs", "numpy>=1.26,<2", "jax[cuda12]", "--upgrade"]},
        {"pip": ["ipympl"]},
    ]
    assert init("--from", "-", stdin="\ufeff" + text.replace("\n", "\r\n")) == recipe
    nested = "dask:\n" + "".join(f"  {line}\n" for line in text.splitlines())
    assert init("--from", "-", stdin=nested) == recipe
    assert init("--from", "-", stdin="worker: {replicas: 2}")["base"] == "ghcr.io/dask/dask"


def extra(variable, value):
    return yaml.dump({"worker": {"env": [{"name": f"EXTRA_{variable}_PACKAGES", **value}]}})


def test_a_login_stays_out_of_the_recipe(cukiln):
    values = extra("PIP", {"value": "-i https://me:s3cret@example.org/simple inhouse"})
    result = cukiln("init", "--from", "-", "-f", "-", "--gpu=T4", stdin=values)
    assert "https://example.org/simple" in result.stdout
    assert "s3cret" not in result.stdout + result.stderr
    assert "a login in an address was left out" in result.stderr


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("v.yaml", "hub: {}", "v.yaml:1:1: this has no 'worker'"),
        ("v.yaml", "worker: {image: a/b}", "'repository' and 'tag' apart"),
        ("v.yaml", "worker: {image: {repository: 'a\"b'}}", "v.yaml:1:17: 'a\"b' is not an image"),
        ("v.yaml", extra("PIP", {"valueFrom": {"a": "b"}}), "kept in the cluster"),
        ("v.yaml", extra("PIP", {"value": "$(MINE)"}), "only the pod has"),
        ("v.yaml", extra("PIP", {"value": "--user six"}), "v.yaml:4:12: --user would install"),
        ("v.yaml", extra("CONDA", {"value": "a --chanel b"}), "did you mean '--channel'?"),
        ("e.yml", "dependencies: [pip: [-r absent.txt]]", "absent.txt"),
        ("-", "dependencies: [six]", "save it as environment.yml"),
        ("r.txt", "six\nnumpy=1.26", "r.txt:2: 'numpy=1.26' is not a requirement"),
    ],
)
def test_mistakes_are_placed_and_nothing_is_written(cukiln, name, text, words):
    cukiln.write(name, text)
    assert words in cukiln("init", "--from", name, stdin=text, status=2).stderr
    assert not (cukiln.folder / "cukiln.yaml").exists()


def test_files_at_hand(cukiln, init):
    assert init()["steps"] == [{"pip": ["torch"]}]
    cukiln.write("requirements.txt", "clip @ git+https://example.org/clip.git")
    cukiln.write(".python-version", "3.10.4\n")
    recipe = init()
    assert (recipe["base"], recipe["python"]) == ("debian:bookworm-slim", "3.10")
    assert recipe["steps"] == [
        {"apt": ["ca-certificates", "git"]},
        {"pip": {"file": "requirements.txt"}},
    ]

    cukiln.write("environment.yaml", "dependencies: [python=3.9, pip: [-r requirements.txt]]")
    recipe = init()
    assert "python" not in recipe
    assert recipe["steps"][1:] == [{"conda": {"file": "environment.yaml"}}]

    awkward = "a: 'b'\n# c.txt"
    cukiln.write(f"project/{awkward}", "six")
    assert init("project", "--from", f"project/{awkward}")["steps"] == [{"pip": {"file": awkward}}]
    assert (
        "could not read it" in cukiln("init", "project", "--from=requirements.txt", status=2).stderr
    )


def test_target_comes_from_flags_else_from_the_host(cukiln, init):
    assert "target" not in init()
    answer = "name, driver_version, compute_cap\nTesla T4, 535.10, 7.5\nNVIDIA Z9, 535.10, 8.9"
    cukiln.write("bin/nvidia-smi", f"#!/bin/sh\necho '{answer}'").chmod(0o755)
    assert init()["target"] == [{"driver": "535.10", "gpus": ["T4", "sm_89"]}]
    recipe = init("--node", "GH200@550.54.15", "--compat", "native", "-t", "lab/app:1")
    assert recipe["target"] == [{"driver": "550.54.15", "gpus": ["GH200"]}]
    assert (recipe["compat"], recipe["tags"]) == ("native", ["lab/app:1"])


@pytest.mark.parametrize("name", ["cukiln.yaml", "cukiln.yml"])
def test_a_recipe_is_replaced_only_when_asked(cukiln, name):
    mine = cukiln.write(name, "mine")
    assert "--force" in cukiln("init", "--gpu=T4", status=2).stderr
    assert mine.read_text() == "mine"
    assert cukiln.json("init", "--gpu=T4", "--force") == {"file": name, "text": mine.read_text()}
    assert os.listdir(cukiln.folder) == [name]


def test_what_it_writes_builds(cukiln, debian):
    channel = Channel(cukiln.folder / "channel")
    channel.add("tool")
    with FileServer(channel.folder) as server:
        cukiln.write("app/environment.yml", f"channels: ['{server.url}']\ndependencies: [tool]")
        cukiln("init", "app", "--base", debian, "--node", "T4@535", "-t", "started")
        cukiln("build", "app")
    assert cukiln.shell("started", "cat /opt/conda/share/tool") == "1.0 0\n"


MANIFEST = '[project]\nname = "a"\nversion = "1"\ndependencies = ["six"]\n'
EXPLICIT = "@EXPLICIT\nhttps://example.org/c/{}/a-1-0.conda\n"


@pytest.mark.parametrize(
    ("files", "steps"),
    [
        ({"pyproject.toml": MANIFEST}, [{"pip": {"file": "pyproject.toml"}}]),
        (
            {"pyproject.toml": MANIFEST, "uv.lock": "", "requirements.txt": "six"},
            [{"pip": {"file": "uv.lock"}}],
        ),
        ({"pyproject.toml": MANIFEST, "poetry.lock": ""}, [{"pip": {"file": "poetry.lock"}}]),
        ({"pylock.gpu.toml": ""}, [{"pip": {"file": "pylock.gpu.toml", "project": "/app"}}]),
        (
            {"pyproject.toml": "[tool.ruff]", "requirements.txt": "six", "train.py": ""},
            [{"pip": {"file": "requirements.txt", "project": "/app"}}],
        ),
        ({"pyproject.toml": "[tool.ruff]", "setup.py": ""}, [{"pip": ["."]}]),
        ({"conda.yaml": "dependencies: [six]"}, [{"conda": {"file": "conda.yaml"}}]),
        ({"pip-freeze.txt": "six==1.17.0"}, [{"pip": {"file": "pip-freeze.txt"}}]),
        (
            {"a.txt": EXPLICIT.format("osx-arm64"), "spec-file.txt": EXPLICIT.format("noarch")},
            [{"conda": {"file": "spec-file.txt"}}],
        ),
        (
            {"pyproject.toml": MANIFEST.replace("six", "opencv-python")},
            [{"apt": ["libgl1", "libglib2.0-0"]}, {"pip": {"file": "pyproject.toml"}}],
        ),
    ],
)
def test_a_projects_own_files_are_recognised(cukiln, init, files, steps):
    for name, text in files.items():
        cukiln.write(name, text)
    assert init()["steps"] == steps


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("Pipfile", "", "Pipenv's format"),
        ("pdm.lock", "", "pdm export"),
        ("pixi.toml", "", "run 'pixi lock'"),
        ("pyproject.toml", MANIFEST + "[tool.pixi.workspace]", "run 'pixi lock'"),
        ("pixi.lock", "version: 99\nenvironments: {a: b}", "versions 4 to 7 of pixi.lock"),
        ("uv.lock", "", "no pyproject.toml beside it"),
        ("renv.lock", "{", "cannot read 'renv.lock'"),
        ("requirements.txt", "six @ file:///croot/six_1/work", "pip list --format=freeze"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(cukiln, name, text, words):
    cukiln.write(name, text)
    assert words in cukiln("init", status=2).stderr


@pytest.mark.parametrize(
    ("said", "python"),
    [
        ('requires-python = ">=3.9"', "3.12"),
        ('requires-python = ">=3.10,<3.12"', "3.11"),
        ("requires-python = '~=3.13.1'", "3.13"),
        ('requires-python = "==3.10.12"', "3.10.12"),
        ('[tool.poetry.dependencies]\npython = "~3.10"', "3.10"),
        ('[tool.poetry.dependencies]\npython = "^3.13"', "3.13"),
    ],
)
def test_python_is_one_that_the_project_allows(cukiln, init, said, python):
    cukiln.write("pyproject.toml", MANIFEST + said)
    assert init()["python"] == python
