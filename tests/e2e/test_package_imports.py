"""A build imports the packages that it was asked for, if they have native code."""

import shutil
from pathlib import Path

import pytest
from check_parts import library
from pip_project import PipProject


@pytest.fixture
def project(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        # The test makes the build import, although it skips the check.
        project.settings["test"] = [":"]
        yield project


def add(project, name, code="", requires=(), native=True, files=None):
    files = {f"{name}/__init__.py": code, **(files or {})}
    if native:
        files[f"{name}/libnative.so"] = library("libnative.so")
    project.index.add(name, "1.0", requires, files)


def outcomes(result):
    probes = [probe for probe in result["test"]["probes"] if probe["kind"] == "package"]
    return {probe["name"].split()[0]: probe["status"] for probe in probes}


def test_only_what_was_asked_for_and_is_native_is_imported(project):
    broken = "raise ImportError('libGL.so.1: cannot open shared object file')"
    add(project, "along", broken)
    add(project, "pure", broken, native=False)
    add(project, "fine", requires=["along"])
    add(project, "driven", "raise OSError('libcuda.so.1: cannot open shared object file')")
    add(project, "moody", "raise RuntimeError('no device')")
    add(project, "crashes", "import os; os.abort()")
    step = {"pip": ["pure", "fine", "driven", "moody", "crashes"]}
    expected = {"fine": "passed", "driven": "skipped", "moody": "warned", "crashes": "warned"}
    assert outcomes(project.build(step)) == expected

    project.cukiln.write("code.py", "")
    again = project.build(step, {"copy": {"from": "code.py", "to": "/app/"}})
    assert outcomes(again) == expected
    assert all(probe["cached"] for probe in again["test"]["probes"][:-1])


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("ImportError('libGL.so.1: cannot open shared object file')", "libgl1"),
        ("ImportError('numpy.core.multiarray failed to import')", "'numpy<2'"),
        ("RuntimeError('operator vision::nms does not exist')", "built for the image's framework"),
    ],
)
def test_an_import_that_no_gpu_would_cure_stops_the_build(project, error, advice):
    add(project, "vision", f"raise {error}")
    message = project.fail({"pip": ["vision"]}, status=1)
    assert error.split("'")[1] in message and advice in message
    assert "--ignore broken-import:vision" in message
    waived = project.build({"pip": ["vision"]}, flags=["--ignore", "broken-import:vision"])
    assert outcomes(waived) == {"vision": "warned"}


def test_what_torch_loads_is_there_for_others(project):
    add(project, "torch", "import builtins; builtins.LOADED = True", native=False)
    needy = "import builtins\nif not hasattr(builtins, 'LOADED'):\n"
    needy += "    raise ImportError('libc10.so: cannot open shared object file')"
    add(project, "declared", needy, requires=["torch"])
    add(project, "silent", needy)
    built = project.build({"pip": ["declared", "silent"]})
    assert outcomes(built) == {"declared": "passed", "silent": "passed"}


@pytest.mark.parametrize(("built", "status"), [("124", 0), ("121", 1)])
def test_bitsandbytes_needs_a_library_for_torch_s_cuda(project, built, status):
    add(project, "torch", "class version:\n    cuda = '12.4'", native=False)
    files = {f"bitsandbytes/libbitsandbytes_cuda{built}.so": library("libnative.so")}
    add(project, "bitsandbytes", requires=["torch"], files=files)
    result = project.build({"pip": ["bitsandbytes"]}, status=status)
    assert outcomes(result) == {"bitsandbytes": ["passed", "failed"][status]}


@pytest.mark.parametrize(("gpu", "status"), [("A100", 0), ("sm_200", 1)])
def test_triton_s_own_ptxas_must_know_the_gpu(project, gpu, status):
    add(project, "triton")
    ptxas = Path(shutil.which("nvcc")).resolve().with_name("ptxas")
    (project.cukiln.folder / "ptxas").write_bytes(ptxas.read_bytes())
    project.settings["env"] = {"TRITON_PTXAS_PATH": "/ptxas"}
    copy = {"copy": {"from": "ptxas", "to": "/", "chmod": "755"}}
    result = project.build({"pip": ["triton"]}, copy, flags=["--gpu", gpu], status=status)
    assert outcomes(result) == {"triton": ["passed", "failed"][status]}
