"""Large packages go on to their layers and the registry while the others install."""

import time

import pytest
from harness import Registry
from lab import Lab
from pip_project import PipProject

LARGE = bytes(65 << 20)
# With one workspace, all of a step's packages are installed together.
TOGETHER = ["--no-cache", "--snapshotter", "copy"]


@pytest.fixture
def lab(fresh, debian):
    with Lab(fresh, debian) as lab:
        yield lab


@pytest.fixture
def own_registry(lab, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        lab.tag = f"{registry.host}/lab:1"
        yield registry


def add_large(lab, name, files=None, **fields):
    lab.add(name, files={f"lib/{name}": LARGE, **(files or {})}, padding=32 << 20, **fields)


def list_blobs(registry):
    return {f"sha256:{path.parent.name}" for path in registry.folder.glob("data/**/blobs/**/data")}


def test_a_layer_reaches_the_registry_before_the_last_package_is_downloaded(lab, own_registry):
    add_large(lab, "large")
    lab.add("small")
    early = set()

    def await_a_blob():
        for _ in range(1200):
            early.update(list_blobs(own_registry))
            if early:
                break
            time.sleep(0.1)

    lab.server.before["small-1.0-0.tar.bz2"] = await_a_blob
    lab.recipe({"conda": ["large", "small"]})
    built = lab.build("--push")
    assert early == {layer["digest"] for layer in built["layers"] if layer["packages"] == ["large"]}
    assert len(lab.downloads()) == 2
    assert built["pushed_bytes"] < built["size"] + 10_000


def test_scripts_and_overlaps_give_what_installing_together_gives(lab):
    script = 'echo edited >> "$PREFIX/share/edited"'
    add_large(lab, "edited", {"share/edited": "", "bin/.edited-post-link.sh": script})
    add_large(lab, "first", {"share/both": "first"})
    lab.add("second", depends=["first"], files={"share/both": "second"})
    lab.recipe({"conda": ["edited", "second"]})
    streamed = lab.build()
    assert "fetched first" in streamed["log"] and "packed edited" in streamed["log"]
    assert lab.shell("cd /opt/conda/share; cat edited both") == "edited\nsecond"
    together = lab.build(*TOGETHER)
    assert "fetched first" not in together["log"]
    assert together["digest"] == streamed["digest"]


def test_wheels_give_what_installing_together_gives(fresh, debian_python):
    with PipProject(fresh, debian_python) as project:
        files = {"nvidia/__init__.py": "", "nvidia/cublas/__init__.py": "", "nvidia/big": LARGE}
        project.index.add("nvidia-cublas-cu12", "12.1", files=files, script="blas")
        project.index.add("other", "7.1", files={"nvidia/__init__.py": ""})
        step = {"pip": ["nvidia-cublas-cu12", "other"]}
        streamed = project.build(step)
        assert streamed["log"].count("Installed 1 package") == 2
        together = project.build(step, flags=TOGETHER)
        assert "Installed 2 packages" in together["log"]
        assert together["digest"] == streamed["digest"]


@pytest.mark.parametrize("reason", ["credential", "stage"])
def test_what_must_not_be_published_is_not_sent_early(lab, own_registry, reason):
    token = "k7Qm2xVb9LpR4tWz8YcN"
    add_large(lab, "large", {"share/settings": f"token = {token}\n"})
    lab.add("small")
    lab.server.before["small-1.0-0.tar.bz2"] = lambda: time.sleep(2)
    step = {"conda": ["large", "small"]}
    if reason == "credential":
        lab.recipe({**step, "secrets": ["t"]})
    else:
        copy = {"copy": {"stage": "first", "from": "/opt/conda/share/small", "to": "/"}}
        lab.recipe(copy, {"run": "false"}, stages={"first": {"base": lab.base, "steps": [step]}})
    flags = ["--push", "--secret", "id=t,env=T"]
    built = lab.build(*flags, env={"T": token}, status=1 if reason == "credential" else 3)
    assert "packed large" not in built["log"] and not list_blobs(own_registry)


def test_a_failed_build_leaves_no_layer_in_a_layout(lab):
    add_large(lab, "large")
    lab.recipe({"conda": ["large"]}, {"run": "sleep 2; false"})
    assert "packed large" in lab.build("-o", "oci:out", status=3)["log"]
    assert not list(lab.cukiln.folder.glob("out/blobs/*/*"))


def test_a_noarch_package_in_a_platform_s_folder_follows_its_python(lab):
    """Packages for Python's stable ABI are published so, and their names need not say it."""
    add_large(lab, "abi", {"site-packages/abi.txt": ""}, noarch="python", subdir="linux-64")
    lab.add("pip", noarch="generic")
    for version in "3.4", "3.5":
        lab.add("python", version, files={f"lib/python{version}/site-packages/README": ""})
        lab.recipe({"conda": [f"python={version}", "abi"]})
        lab.build()
        found = lab.shell("find /opt/conda -name abi.txt")
        assert found == f"/opt/conda/lib/python{version}/site-packages/abi.txt\n"
