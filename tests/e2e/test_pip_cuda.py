"""The target's say in pip steps. Tiny wheels on loopback stand in for the frameworks."""

import platform

import pytest
from channel import FileServer
from pip_project import PipProject


@pytest.fixture
def project(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        builds = {
            "simple": ["2.0.1", "2.7.1", "2.10.0", "2.14.0", "2.14.1"],
            "whl/cu118": ["2.7.1+cu118"],
            "whl/cu126": ["2.10.0+cu126", "2.14.0+cu126"],
            "whl/cpu": ["2.14.1+cpu"],
        }
        for path, versions in builds.items():
            for version in versions:
                index, release = project.subindex(path), version.partition("+")[0]
                index.add("torch", version)
                index.add("torchvision", version.replace("2.", "0.", 1), [f"torch=={release}"])
        project.index.add("timm", requires=["torchvision"])
        project.settings["mirrors"]["torch"] = f"{project.server.url}/whl"
        yield project


def lock_for(project, driver, *packages, gpus=("T4",)):
    project.settings["target"] = {"driver": driver, "gpus": gpus}
    project.lock_file.unlink(missing_ok=True)
    return project.lock({"pip": packages})


@pytest.mark.parametrize(
    ("driver", "gpu", "with_index", "without"),
    [
        ("580", "T4", "2.14.1", "2.14.1"),
        ("535", "T4", "2.14.0+cu126", "2.10.0"),
        ("580", "V100", "2.14.0+cu126", "2.10.0"),
        ("470", "T4", "2.7.1+cu118", "2.0.1"),
    ],
)
def test_torch_suits_the_target(project, driver, gpu, with_index, without):
    assert lock_for(project, driver, "torch", gpus=[gpu])["moved"] == {"torch": with_index}
    del project.settings["mirrors"]["torch"]
    assert lock_for(project, driver, "torch", gpus=[gpu])["moved"] == {"torch": without}


def test_an_indirect_torch_is_chosen_locked_and_installed(project):
    assert "chose torch 2.14.0+cu126" in lock_for(project, "535", "timm")["log"]
    project.subindex("whl/cu126").add("torch", "2.14.1+cu126")
    assert project.lock({"pip": ["timm", "torch"]})["moved"] == {}
    project.build({"pip": ["timm", "torch"]}, flags=["--locked"])
    assert project.installed() == "timm-1.0 torch-2.14.0+cu126 torchvision-0.14.0+cu126"

    project.settings["target"]["driver"] = "580"
    assert project.lock({"pip": ["timm", "torch"]})["moved"]["torch"] == "2.14.1"


def test_an_unreachable_torch_index_means_an_older_release(project):
    with FileServer(project.cukiln.folder / "gone") as gone:
        project.settings["mirrors"]["torch"] = gone.url
    result = lock_for(project, "535", "torch", "--retries=0")
    assert result["moved"] == {"torch": "2.10.0"}
    assert result["log"].count("cannot use PyTorch's index") == 1
    assert "newest release whose default build suits" in result["log"]


def test_a_torch_newer_than_the_tables_is_judged_by_its_runtime(project):
    project.index.add("torch", "9.0.0", ["nvidia-cuda-runtime"])
    project.index.add("nvidia-cuda-runtime", "13.0.96")
    assert lock_for(project, "580", "torch")["moved"]["torch"] == "9.0.0"
    assert lock_for(project, "535", "torch")["moved"] == {"torch": "2.14.0+cu126"}


def test_an_explicit_torch_is_kept_and_judged(project):
    own_index = f"--extra-index-url={project.server.url}/whl/cpu"
    for packages, version, suits in [
        (["torch==2.14.1"], "2.14.1", False),
        (["torch==2.14.0"], "2.14.0+cu126", True),
        (["torch==2.7.1+cu118"], "2.7.1+cu118", True),
        (["torch", own_index], "2.14.1+cpu", False),
    ]:
        result = lock_for(project, "535", *packages)
        assert result["moved"] == {"torch": version}
        assert (f"keeping torch {version} as asked" in result["log"]) != suits


def test_torchaudio_is_never_newer_than_torch(project):
    project.index.add("torchaudio", "2.7.1", ["torch==2.7.1"])
    project.index.add("torchaudio", "2.11.0")
    assert lock_for(project, "580", "torch==2.7.1", "torchaudio")["moved"]["torchaudio"] == "2.7.1"


def test_torch_takes_the_cuda_of_tensorflow(project):
    project.index.add("torch", "2.14.1", ["nvidia-cuda-runtime"])
    project.index.add("nvidia-cuda-runtime", "13.0.96")
    project.index.add("tensorflow", "2.20.0", ["nvidia-cudnn-cu12; extra == 'and-cuda'"])
    project.index.add("nvidia-cudnn-cu12")
    moved = lock_for(project, "580", "torch", "tensorflow")["moved"]
    assert moved == {"torch": "2.14.0+cu126", "tensorflow": "2.20.0", "nvidia-cudnn-cu12": "1.0"}


COMPILED = f"cp39-abi3-manylinux_2_28_{platform.machine()}"


def test_what_is_compiled_for_one_torch_keeps_that_torch_s_cuda(project):
    project.index.add("server", "1.0", ["torch==2.10.0"], tag=COMPILED)
    project.index.add("server", "2.0", ["torch==2.14.0"], tag=COMPILED)
    project.index.add("tokens", "1.0", ["torch"], tag=COMPILED)
    assert lock_for(project, "580", "server")["moved"] == {"server": "2.0", "torch": "2.14.0"}
    result = lock_for(project, "535", "server")
    assert result["moved"] == {"server": "1.0", "torch": "2.10.0"}
    assert "held back server at 1.0, not 2.0, for CUDA 12 and torch 2.10.0 on T4" in result["log"]
    assert lock_for(project, "535", "tokens")["moved"]["torch"] == "2.14.0+cu126"
    assert "no build of torch suits" in project.fail({"pip": ["server==2.0"]}, status=1)


@pytest.fixture
def boost(project):
    """A package that no table knows, and that shows its CUDA by the NCCL that it needs."""
    for version, needs in [("1.0", None), ("2.0", 12), ("3.0", 13), ("3.1", 13)]:
        project.index.add("boost", version, [f"nvidia-nccl-cu{needs}"] if needs else [])
    for major in (12, 13):
        project.index.add(f"nvidia-nccl-cu{major}", "2.0")
    return project


def test_any_package_is_held_back_for_the_driver(boost):
    assert lock_for(boost, "580", "boost")["moved"]["boost"] == "3.1"
    for driver, gpu in [("535", "T4"), ("580", "V100")]:
        result = lock_for(boost, driver, "boost", gpus=[gpu])
        assert result["moved"] == {"boost": "2.0", "nvidia-nccl-cu12": "2.0"}
        assert f"held back boost at 2.0, not 3.1, for CUDA 12 on {gpu}" in result["log"]
    boost.index.add("app", requires=["boost"])
    assert "held back boost at 2.0" in lock_for(boost, "535", "app")["log"]


def test_a_package_is_not_held_back_past_its_pin_or_to_a_release_without_cuda(boost):
    for driver, wanted in [("535", "boost>=3"), ("470", "boost")]:
        result = lock_for(boost, driver, wanted)
        assert result["moved"]["boost"] == "3.1"
        assert "so nvidia-nccl-cu13 stays" in result["log"]


def test_two_major_versions_are_not_mixed(boost):
    boost.index.add("index-cu12")
    boost.index.add("torch", "2.14.1", ["nvidia-cuda-runtime"])
    boost.index.add("nvidia-cuda-runtime", "13.0.96")
    assert lock_for(boost, "580", "boost", "index-cu12")["moved"]["boost"] == "2.0"
    assert lock_for(boost, "580", "boost<3", "torch")["moved"]["torch"] == "2.14.0+cu126"
    steps = [{"pip": ["nvidia-nccl-cu12"]}, {"pip": ["boost"]}]
    del boost.settings["target"]
    boost.lock_file.unlink()
    assert boost.lock(*steps)["moved"]["boost"] == "2.0"


def test_a_package_that_needs_no_wheel_of_nvidia_s_is_held_back_by_its_rows(project):
    for version in ("1.26.0", "1.28.0", "1.32.0"):
        project.index.add("onnxruntime-gpu", version)
    for driver, gpu, version in [("580", "T4", "32"), ("535", "T4", "26"), ("580", "B200", "28")]:
        moved = lock_for(project, driver, "onnxruntime-gpu", gpus=[gpu])["moved"]
        assert moved == {"onnxruntime-gpu": f"1.{version}.0"}


def test_no_suitable_torch_is_a_verdict(project):
    project.settings["target"] = {"driver": "418.165.02"}
    assert "no build of torch suits" in project.fail({"pip": ["torch"]}, status=1)


def test_the_torch_of_the_image_stays_and_gets_its_own_torchvision(project):
    first = {"pip": ["torch==2.7.1+cu118"]}
    log = project.build(first, {"pip": ["timm", "torchvision"]})["log"]
    assert "not 0.14.1, so as to keep the image's torch 2.7.1+cu118" in log
    assert project.installed() == "timm-1.0 torch-2.7.1+cu118 torchvision-0.7.1+cu118"
    log = project.build(first, {"pip": ["torch>=2.10"]})["log"]
    assert "the image's torch 2.7.1+cu118 is replaced" in log


def test_the_torchvision_of_the_image_moves_with_its_torch(project):
    first = {"pip": ["torch==2.7.1", "torchvision"]}
    project.build(first, {"pip": ["torch==2.10.0"]})
    assert project.installed() == "torch-2.10.0 torchvision-0.10.0"
    project.index.add("torch", "2.15.0")
    said = project.fail(first, {"pip": ["torch==2.15.0"]})
    assert "torch==2.15.0 would break the image's torchvision 0.7.1" in said


def test_cupy_follows_the_image_and_else_the_target(project):
    for major in (12, 13):
        project.index.add(f"cupy-cuda{major}x", "14.0", ["cuda-toolkit; extra == 'ctk'"])
    project.index.add("cuda-toolkit")
    project.index.add("nvidia-cuda-runtime-cu12", "12.4.127")
    assert set(lock_for(project, "535", "cupy")["moved"]) == {"cupy-cuda12x", "cuda-toolkit"}
    assert "cupy-cuda13x" in lock_for(project, "580", "cupy>=14")["moved"]
    moved = lock_for(project, "580", "cupy", "nvidia-cuda-runtime-cu12")["moved"]
    assert set(moved) == {"cupy-cuda12x", "nvidia-cuda-runtime-cu12"}
    assert "keeping cupy-cuda13x as asked" in lock_for(project, "535", "cupy-cuda13x")["log"]


def test_jax_gets_the_plugin_for_the_target(project):
    plugins = [f"jax-cuda{major}-plugin; extra == 'cuda{major}'" for major in (12, 13)]
    project.index.add("jax", "0.8.0", ["jaxlib", *plugins])
    for name in ("jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin"):
        project.index.add(name, "0.8.0")
    project.index.add("flax", requires=["jax"])
    assert "jax-cuda12-plugin" in lock_for(project, "535", "flax")["moved"]
    assert "jax-cuda13-plugin" in lock_for(project, "580", "jax")["moved"]
    assert "will not use the GPU" in lock_for(project, "470", "jax")["log"]
    assert "keeping jax-cuda13-plugin as asked" in lock_for(project, "535", "jax[cuda13]")["log"]
    assert set(lock_for(project, "535", "jax[cpu]")["moved"]) == {"jax", "jaxlib"}


def test_tensorflow_brings_cuda_unless_the_image_has_it(project):
    for version, major in (("2.14.1", 11), ("2.20.0", 12)):
        project.index.add("tensorflow", version, [f"nvidia-cudnn-cu{major}; extra == 'and-cuda'"])
        project.index.add(f"nvidia-cudnn-cu{major}")
    moved = lock_for(project, "470", "tensorflow")["moved"]
    assert moved == {"tensorflow": "2.14.1", "nvidia-cudnn-cu11": "1.0"}
    assert "nvidia-cudnn-cu12" in lock_for(project, "560", "tensorflow")["moved"]

    project.lock_file.unlink()
    libraries = "cd /usr/lib/*-linux-gnu && touch libcudart.so.12 libcudnn.so.9"
    project.build({"run": libraries}, {"pip": ["tensorflow"]})
    assert project.installed() == "tensorflow-2.20.0"
