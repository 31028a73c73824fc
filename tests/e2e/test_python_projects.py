"""pyproject.toml, uv.lock, pylock.toml and poetry.lock, each as its real tool writes it."""

import os
import re
import shlex

import pytest
from channel import FileServer
from pip_project import IMAGE
from project_tools import LockedProject, python_tool, run_tool
from wheels import Index, pinned_uv

UV_LOCK = {"pip": {"file": "uv.lock"}}
MANIFEST = {"pip": {"file": "pyproject.toml"}}
NEEDS = ["app", "secret-sauce", "windows-only; sys_platform == 'win32'"]
PARTS = """
[project.optional-dependencies]
plots = ["plotter"]
[dependency-groups]
dev = ["linter"]
serve = ["server"]
[tool.uv]
override-dependencies = ["lib>=2"]
constraint-dependencies = ["plotter<2"]
[tool.uv.sources]
secret-sauce = {{ index = "ours" }}
[[tool.uv.index]]
name = "ours"
url = "{private}"
explicit = true
"""


@pytest.fixture
def project(cukiln, debian_python):
    cukiln.env["CUKILN_UV"] = pinned_uv()
    with LockedProject(cukiln, debian_python) as project:
        project.index.add("app", requires=["lib<2"])
        for name in ("lib", "plotter"):
            project.index.add(name, "1.0")
            project.index.add(name, "2.0")
        for name in ("linter", "server", "windows-only"):
            project.index.add(name)
        project.subindex("private").add("secret-sauce", files={"origin.py": "OURS = True"})
        project.subindex("private").add("lib", "9.0")
        # An impostor, both with the same version and with a later one.
        project.index.add("secret-sauce", "1.0")
        project.index.add("secret-sauce", "9.0")
        project.declare(NEEDS, PARTS.format(private=project.private))
        yield project


def step(file, **keys):
    return {"pip": {"file": file, **keys}}


def test_the_image_has_what_uv_installs_from_its_lock(project):
    project.uv("sync", "--no-default-groups", "--extra", "plots", "--group", "serve")
    project.index.add("lib", "3.0")
    project.build(step("uv.lock", extras=["plots"], groups=["serve"]))
    expected = {
        "app": "1.0",
        "lib": "2.0",
        "plotter": "1.0",
        "secret-sauce": "1.0",
        "server": "1.0",
    }
    assert project.installed_in_image() == project.installed_by_tool() == expected
    assert project.shell("pwd; python3 -c 'import origin, demo'") == "/app\n"

    project.build(MANIFEST)
    assert project.installed_in_image() == {"app": "1.0", "lib": "2.0", "secret-sauce": "1.0"}


@pytest.mark.parametrize("by_name", [False, True], ids=["file", "pip: [.]"])
def test_a_manifest_is_resolved_as_uv_would(project, by_name):
    project.declare(NEEDS, PARTS.format(private=project.private), is_package=True)
    asked = {"pip": ["."]} if by_name else MANIFEST
    project.lock(asked)
    project.uv("sync", "--no-default-groups")
    (project.root / "uv.lock").unlink()
    project.index.add("lib", "3.0")
    project.build(asked, flags=["--locked"])
    assert project.installed_in_image() == project.installed_by_tool()
    assert project.shell("pwd; python3 -c 'import origin, demo'") == "/\n"


def test_a_project_named_as_a_package_keeps_to_its_lock(project):
    project.declare(NEEDS, PARTS.format(private=project.private), is_package=True)
    project.uv("sync", "--no-default-groups")
    project.index.add("lib", "3.0")
    project.build({"pip": [".", "server"]})
    assert project.installed_in_image() == {**project.installed_by_tool(), "server": "1.0"}


@pytest.mark.parametrize("is_locked", [True, False], ids=["locked", "not locked"])
def test_a_workspace_comes_last_and_an_edit_installs_nothing_else(project, is_locked):
    workspace = '[tool.uv.workspace]\nmembers = ["parts/*"]\n'
    workspace += "[tool.uv.sources]\ncore = { workspace = true }\n"
    project.declare(["core"], workspace, is_package=True)
    project.declare(["app"], folder="parts/core", name="core", is_package=True)
    project.declare(["server"], folder="parts/other", name="other", is_package=True)
    project.uv("sync")
    if not is_locked:
        (project.root / "uv.lock").unlink()
    project.build(MANIFEST)
    assert project.installed_in_image() == project.installed_by_tool()

    project.write("parts/core/core.py", "VALUE = 2\n")
    project.server.requests.clear()
    log = project.build(MANIFEST)["log"]
    assert re.search(r"pip pyproject.toml\s+cached", log) and not project.server.requests
    assert project.shell("python3 -c 'import core; print(core.VALUE)'") == "2\n"

    project.build(step("parts/other/pyproject.toml"))
    assert project.installed_in_image() == {"other": "1.0", "server": "1.0"}
    project.build(step("pyproject.toml", project=False))
    assert set(project.installed_in_image()) == {"app", "core", "lib"}


def test_a_copied_project_leaves_this_machines_files_behind(project):
    project.uv("lock")
    for name in (".git/HEAD", "my env/pyvenv.cfg", "src/__pycache__/a.pyc", "src/a.py", "big.bin"):
        project.write(name, "")
    project.write(".dockerignore", "*.bin\ncukiln.yaml\n.dockerignore")
    project.build(step("uv.lock", project="/srv/code"))
    found = project.shell("pwd; find . -type f | sort").split()
    assert found == ["/srv/code", "./demo.py", "./pyproject.toml", "./src/a.py", "./uv.lock"]
    project.build(step("uv.lock", project=False))
    assert project.shell("pwd; ls /app || echo none") == "/\nnone\n"


def test_there_are_no_two_locks_to_keep_in_step(project):
    project.uv("lock")
    assert project.lock(UV_LOCK)["moved"] == {}
    project.index.add("lib", "3.0")
    project.uv("lock", "--upgrade")
    project.server.requests.clear()
    project.build(UV_LOCK, flags=["--locked"])
    assert project.installed_in_image()["lib"] == "3.0"

    # A later step was solved beside the project's packages.
    assert project.lock(UV_LOCK, {"pip": ["server"]})["moved"] == {"server": "1.0"}
    project.index.add("lib", "4.0")
    project.uv("lock", "--upgrade")
    assert "stale" in project.fail(UV_LOCK, {"pip": ["server"]}, flags=["--locked"], status=2)
    project.server.requests.clear()
    project.build(UV_LOCK, {"pip": ["server"]})
    assert {path.split("/")[2] for path in project.wheels_fetched()} <= {"lib", "server"}


def test_a_stale_lock_is_refused_with_the_command_that_renews_it(project):
    project.uv("lock")
    project.declare([*NEEDS, "server"], PARTS.format(private=project.private))
    assert "run 'uv lock'" in project.fail(UV_LOCK, status=2)
    project.uv("lock")
    project.build(UV_LOCK)


def test_a_file_that_is_not_the_locked_one_is_refused(project):
    project.uv("lock")
    project.index.add("lib", "2.0", files={"swapped.py": ""})
    assert "Hash mismatch" in project.fail(UV_LOCK)


def test_the_sites_mirrors_stand_in_for_the_public_indexes(project):
    project.subindex("whl/cu126").add("torch", "2.10.0+cu126")
    index = (
        f'[[tool.uv.index]]\nname = "t"\nurl = "{project.server.url}/whl/cu126"\nexplicit = true'
    )
    project.declare(["app", "torch"], index + '\n[tool.uv.sources]\ntorch = { index = "t" }')
    project.uv("lock")
    for name in ("pyproject.toml", "uv.lock"):
        text = (project.root / name).read_text()
        text = text.replace(f"{project.server.url}/whl", "https://download.pytorch.org/whl")
        text = text.replace(f"{project.url}/", "https://files.pythonhosted.org/")
        project.write(name, text.replace(project.url, "https://pypi.org/simple"))
    project.settings["mirrors"]["torch"] = f"{project.server.url}/whl"
    expected = {"app": "1.0", "lib": "1.0", "torch": "2.10.0+cu126"}
    project.build(UV_LOCK)
    assert project.installed_in_image() == expected
    project.index.add("app", requires=["lib<2"], files={"swapped.py": ""})
    assert "no file of app 1.0 with a hash" in project.fail(UV_LOCK, flags=["--no-cache"])

    (project.root / "uv.lock").unlink()
    project.lock(MANIFEST)
    assert project.server.host not in project.lock_file.read_text()
    project.build(MANIFEST, flags=["--locked"])
    assert project.installed_in_image() == expected


def test_a_private_index_takes_its_login_from_a_secret(project, cukiln):
    Index(cukiln.folder / "closed").add("secret-sauce", files={"origin.py": ""})
    with FileServer(cukiln.folder / "closed", token="tok-3f9a1c77e2") as closed:
        project.declare(NEEDS, PARTS.format(private=closed.url))
        netrc = cukiln.write(
            "tool-home/.netrc", "machine 127.0.0.1 login me password tok-3f9a1c77e2"
        )
        project.uv("lock")
        assert "401" in project.fail(UV_LOCK)
        project.flags = ["--secret", f"id=netrc,src={netrc}"]
        project.build({**UV_LOCK, "secrets": ["netrc"]})
    assert not [path for path, data in project.added_files().items() if b"tok-3f9a" in data]
    project.shell("python3 -c 'import origin'")


def test_what_uv_export_writes_is_accepted(project):
    project.declare(["app"], is_package=True)
    project.uv("sync")
    project.uv("export", "-o", "requirements.txt")
    project.uv("export", "-o", "pylock.toml")
    (project.root / "uv.lock").unlink()
    for file in ("requirements.txt", "pylock.toml"):
        project.build(step(file))
        assert project.installed_in_image() == project.installed_by_tool()


def test_the_image_has_what_pip_has_locked(project):
    pip = python_tool("pip")
    run_tool(project.root, pip, "lock", "--index-url", project.url, "app", "server")
    project.uv("venv", project.own_environment)
    project.uv("pip", "install", "-p", project.own_environment, "-r", "pylock.toml")
    project.index.add("server", "2.0")
    project.build(step("pylock.toml"))
    assert project.installed_in_image() == project.installed_by_tool() != {}
    assert project.shell("ls /app || echo none") == "none\n"


@pytest.mark.long
def test_the_image_has_what_poetry_installs_from_its_lock(project):
    manifest = f"""
[tool.poetry]
name = "demo"
version = "1.0"
package-mode = false
[tool.poetry.dependencies]
python = "^3.11"
app = "*"
secret-sauce = {{ version = "*", source = "ours" }}
plotter = {{ version = "<2", optional = true }}
windows-only = {{ version = "*", platform = "win32" }}
core = {{ path = "core" }}
[tool.poetry.extras]
plots = ["plotter"]
[tool.poetry.group.dev.dependencies]
linter = "*"
[tool.poetry.group.serve.dependencies]
server = "*"
[[tool.poetry.source]]
name = "site"
url = "{project.url}"
priority = "primary"
[[tool.poetry.source]]
name = "ours"
url = "{project.private}"
priority = "explicit"
"""
    project.write("pyproject.toml", manifest)
    project.declare([], folder="core", name="core", is_package=True)
    del project.settings["mirrors"]
    project.uv("venv", project.own_environment)
    run_tool(
        project.root,
        *[python_tool("poetry"), "install", "--only", "main,serve", "--extras", "plots"],
        VIRTUAL_ENV=str(project.own_environment),
        POETRY_KEYRING_ENABLED="false",
    )
    project.index.add("server", "2.0")
    asked = step("poetry.lock", extras=["plots"], groups=["serve"])
    project.build(asked)
    assert project.installed_in_image() == project.installed_by_tool()
    assert len(project.installed_by_tool()) == 6
    assert project.shell("pwd; python3 -c 'import origin'") == "/app\n"

    project.write("pyproject.toml", manifest.replace('app = "*"', 'app = "<5"'))
    assert "run 'poetry lock'" in project.fail(asked, status=2)
    (project.root / "poetry.lock").unlink()
    project.build(step("pyproject.toml", groups=["serve"]))
    assert project.installed_in_image()["server"] == "2.0"
    project.shell("python3 -c 'import origin'")


@pytest.fixture
def cuda_13(project):
    for version in ("2.10.0", "2.14.0"):
        project.index.add("torch", version)
    project.subindex("whl/cu126").add("torch", "2.14.0+cu126")
    project.subindex("whl/cpu").add("torch", "2.14.0+cpu")
    project.settings["target"] = {"driver": "535.183.01", "gpus": ["T4"]}
    return project


def refusal_of(project, asked):
    """Gives the error of a build with the check on, which must have fetched no wheel."""
    project.server.requests.clear()
    error = project.run("build", [asked], ["-t", IMAGE], status=1)["error"]
    assert not project.wheels_fetched()
    return error


def test_a_lock_for_a_newer_driver_is_refused_and_the_advice_cures_it(cuda_13):
    cuda_13.declare(["torch"])
    cuda_13.uv("lock")
    error = refusal_of(cuda_13, UV_LOCK)
    assert "torch 2.14.0, which does not suit T4 on driver 535" in error["message"]
    assert "/whl/cu12" in error["hint"]
    cuda_13.build(UV_LOCK)  # with --no-check
    cuda_13.uv(*shlex.split(re.search("run: uv ([^;]*)", error["hint"])[1]))
    cuda_13.lock(UV_LOCK)
    cuda_13.build(UV_LOCK)
    assert cuda_13.installed_in_image() == {"torch": "2.10.0"}


@pytest.mark.parametrize("is_locked", [True, False], ids=["locked", "not locked"])
def test_the_variant_that_suits_is_chosen_and_advised(cuda_13, is_locked):
    variants = f"""
[project.optional-dependencies]
cpu = ["torch==2.14.0"]
gpu = ["torch==2.14.0"]
cu130 = ["torch==2.14.0"]
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}, {{ extra = "cu130" }}]]
[tool.uv.sources]
torch = [{{ index = "a", extra = "cpu" }}, {{ index = "b", extra = "gpu" }}]
[[tool.uv.index]]
name = "a"
url = "{cuda_13.server.url}/whl/cpu"
explicit = true
[[tool.uv.index]]
name = "b"
url = "{cuda_13.server.url}/whl/cu126"
explicit = true
"""
    cuda_13.declare([], variants)
    if is_locked:
        cuda_13.uv("lock")
    for node, extra in [("T4@535", "gpu"), ("H100@580", "cu130"), ("V100@580", "gpu")]:
        recipe = cuda_13.cukiln("init", cuda_13.root, "--node", node, "-f", "-").stdout
        assert f"extras: [{extra}]" in recipe
    for extra in ("cu130", "cpu") if is_locked else ():
        assert "'extras: [gpu]'" in refusal_of(cuda_13, step("uv.lock", extras=[extra]))["hint"]
    cuda_13.build(step("pyproject.toml", extras=["gpu"]))
    assert cuda_13.installed_in_image() == {"torch": "2.14.0+cu126"}


def test_a_manifest_is_steered_to_the_target(cuda_13):
    cuda_13.declare(["torch"])
    assert cuda_13.lock(MANIFEST)["moved"] == {"torch": "2.10.0"}


def test_a_bump_pushes_only_that_packages_layer(project):
    for name in ("large", "larger"):
        project.index.add(name, files={f"{name}/data": os.urandom(33 << 20)})
    project.declare(["app", "large", "larger"], is_package=True)
    project.uv("lock")

    def push():
        project.build(UV_LOCK, flags=["-o", "oci:" + str(project.cukiln.folder / "out:x")])
        blobs = (project.cukiln.folder / "out/blobs/sha256").iterdir()
        return {blob.name: blob.stat().st_size for blob in blobs}

    def growth(before):
        return sorted(size for name, size in push().items() if name not in before)

    before = push()
    project.write("demo.py", "VALUE = 2\n")
    assert len(added := growth(before)) == 3 and sum(added) < 20_000
    before = push()
    project.index.add("large", "2.0", files={"large/data": os.urandom(33 << 20)})
    project.uv("lock", "--upgrade")
    # Besides the manifest and the config.
    assert len(added := growth(before)) == 3 and 33 << 20 < sum(added) < 34 << 20


@pytest.mark.parametrize("save", ["\r\n", "\ufeff"], ids=["CRLF", "BOM"])
def test_files_as_editors_save_them_give_the_same_packages(project, save):
    project.uv("sync", "--no-default-groups")
    for path in (project.root / "uv.lock", project.root / "pyproject.toml"):
        text = path.read_text()
        path.write_bytes((text.replace("\n", save) if "\n" in save else save + text).encode())
    project.build(UV_LOCK)
    assert project.installed_in_image() == project.installed_by_tool()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (step("uv.lock", extras=["nope"]), "nope"),
        (step("uv.lock", groups=["--all"]), "not a name"),
        (step("uv.lock", packages=["six"]), "a step of its own"),
        (step("uv.lock", project="app"), "project: /app"),
        (step("requirements.txt", extras=["a"]), "'extras' means nothing"),
        (step("Pipfile.lock"), "Pipenv"),
        ({"pip": ["uv.lock"]}, "pip: {file: uv.lock}"),
        ({"conda": {"file": "uv.lock"}}, "pip: {file: uv.lock}"),
    ],
)
def test_a_mistake_in_the_step_is_named(project, asked, words):
    project.uv("lock")
    assert words in project.fail(asked, status=2)


def test_a_project_for_another_python_is_refused(project):
    manifest = project.root / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace(">=3.11", ">=3.13"))
    assert "needs Python >=3.13, and the image has 3.11" in project.fail(MANIFEST, status=2)


def test_a_recipe_cannot_take_the_projects_lock_for_its_own(project, cukiln):
    project.uv("lock")
    recipe = project.write("uv.yaml", "base: scratch")
    assert "another name" in cukiln("lock", "-f", recipe, status=2).stderr
