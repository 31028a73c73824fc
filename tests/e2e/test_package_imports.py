"""A build imports the packages that it was asked for, if they have or need native code."""

import pytest
from check_parts import library, toolkit_folder
from pip_project import IMAGE, PipProject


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


def test_plain_python_is_imported_if_it_needs_native_code(project):
    add(project, "vision", "raise ImportError('libGL.so.1: cannot open shared object file')")
    add(project, "lazy", requires=["vision"], native=False)
    add(project, "needy", "import absent", requires=["vision"], native=False)
    add(project, "eager", "import vision", requires=["vision"], native=False)
    result = project.build({"pip": ["lazy", "needy", "eager"]}, status=1)
    assert outcomes(result) == {"lazy": "passed", "needy": "warned", "eager": "failed"}


def test_a_package_that_a_step_names_is_asked_for_though_another_needs_it(project):
    add(project, "along")
    add(project, "fine", requires=["along"])
    assert set(outcomes(project.build({"pip": ["fine", "along"]}))) == {"fine", "along"}


def test_check_imports_only_if_told_to_run(project):
    add(project, "vision", "raise ImportError('numpy.core.multiarray failed to import')")
    project.build({"pip": ["vision"]}, flags=["--ignore", "broken-import"])
    assert project.cukiln.json("check", IMAGE)["findings"] == []
    report = project.cukiln.json("check", "--run", IMAGE, status=1)
    (finding,) = report["findings"]
    assert (report["verdict"], finding["rule"]) == ("fail", "broken-import")
    assert finding["fix"].endswith('\n- pip: ["numpy<2"]')
    junit = project.cukiln("check", "--run", IMAGE, "--format", "junit", status=1).stdout
    assert 'name="broken-import"><failure' in junit

    waived = ["check", "--run", IMAGE, "--ignore", "broken-import:vision"]
    project.cukiln(*waived)
    assert [probe["cached"] for probe in project.cukiln.json(*waived)["test"]["probes"]] == [True]
    assert "exclude" in project.cukiln("check", "--run", "--quick", IMAGE, status=2).stderr


@pytest.mark.parametrize(("defined", "status"), [("_ZN3c103newEv", 0), ("_ZN3c103oldEv", 1)])
def test_an_extension_that_the_import_does_not_load_must_suit_torch(project, defined, status):
    def c10(symbol):
        return library("libc10.so", f"void {symbol}() {{}}")

    source = "void _ZN3c103newEv(); void f() { _ZN3c103newEv(); }"
    extension = library("_C.abi3.so", source, needs=[c10("_ZN3c103newEv")])
    add(project, "torch", native=False, files={"torch/lib/libc10.so": c10(defined)})
    add(project, "server", requires=["torch"], files={"server/_C.abi3.so": extension})
    result = project.build({"pip": ["server"]}, status=status)
    assert outcomes(result) == {"server": ["passed", "failed"][status]}
    assert ("built for another PyTorch" in result["log"]) == bool(status)


@pytest.mark.parametrize(
    ("package", "variable", "outcome"),
    [("vllm", "CC", "failed"), ("triton", "CC", "warned"), ("deepspeed", "CUDA_HOME", "warned")],
)
def test_a_compiler_that_is_there_must_work(project, package, variable, outcome):
    add(project, package, native=False)
    project.settings["env"] = {variable: "/tools" if variable == "CUDA_HOME" else "/tools/bin/nvcc"}
    copy = {"copy": {"from": "nvcc", "to": "/tools/bin/", "chmod": "755"}}

    def build(script, status=0):
        project.cukiln.write("nvcc", f"#!/bin/sh\n{script}\n")
        result = project.build({"pip": [package]}, copy, flags=["--gpu", "T4"], status=status)
        (probe,) = [each for each in result["test"]["probes"] if each["kind"] == "compiler"]
        return probe

    assert build(":")["status"] == "passed"
    broken = build('echo "fatal error: $*"; exit 1', status=int(outcome == "failed"))
    assert broken["status"] == outcome
    if variable == "CUDA_HOME":
        assert build("echo fatal error: cuda_runtime.h; exit 1")["status"] == "skipped"
    assert ("code=sm_75" if variable == "CUDA_HOME" else "-shared") in broken["reason"]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("ImportError('libGL.so.1: cannot open shared object file')", "- apt: [libgl1]"),
        ("ImportError('numpy.core.multiarray failed to import')", '- pip: ["numpy<2"]'),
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
    ptxas = toolkit_folder() / "bin/ptxas"
    (project.cukiln.folder / "ptxas").write_bytes(ptxas.read_bytes())
    project.settings["env"] = {"TRITON_PTXAS_PATH": "/ptxas"}
    copy = {"copy": {"from": "ptxas", "to": "/", "chmod": "755"}}
    result = project.build({"pip": ["triton"]}, copy, flags=["--gpu", gpu], status=status)
    assert outcomes(result) == {"triton": ["passed", "failed"][status]}


def test_a_machine_that_has_only_the_cache_tries_the_packages_too(project):
    add(project, "vision", "raise ImportError('libGL.so.1: cannot open shared object file')")
    del project.settings["test"]
    steps, flags = [{"pip": ["vision"]}], ["-t", IMAGE, "--smoke", "off", "--ignore", "no-cuda"]
    waived = [*flags, "--ignore", "broken-import", "--cache-to", "oci:cache"]
    assert outcomes(project.run("build", steps, waived)) == {"vision": "warned"}
    fresh = [*flags, "--store", "fresh-store", "--cache-from", "oci:cache"]
    assert outcomes(project.run("build", steps, fresh, status=1)) == {"vision": "failed"}


def test_a_verdict_is_remembered_only_for_the_same_image_target_and_policy(project):
    add(project, "vision")
    del project.settings["test"]
    steps = [{"pip": ["vision"]}]

    def build(*flags, status=0):
        return project.run("build", steps, ["-t", IMAGE, "--smoke", "off", *flags], status=status)

    waived = ["--gpu", "A100 80GB", "--ignore", "no-cuda"]
    first, second = build(*waived), build(*waived)
    assert "waived no-cuda" in second["log"]
    assert "checked in" in first["log"] and "checked in" not in second["log"]
    assert str(second["check"]) == str(first["check"]) and outcomes(second) == {"vision": "passed"}

    assert build("--gpu", "A100 80GB")["check"]["verdict"] == "warn"
    build("--gpu", "A100 80GB", "--fail-on", "warn", status=1)
    build(*waived, "--max-size", "1MB", status=1)
    for flags in (["--gpu", "A100 40GB", "--ignore", "no-cuda"], [*waived, "--no-cache"]):
        assert "checked in" in build(*flags)["log"]
    assert "checked in" in build(*waived, "--label", "edition=2")["log"]
    project.cukiln.write(".config/cukiln/tables/toolkits.txt", "13.9  640.10  580  -  -")
    assert "pip vision\n    cached" not in build(*waived)["log"]
    steps.clear()
    build(*waived)
    project.cukiln.write(".config/cukiln/tables/toolkits.txt", "13.9  650.10  580  -  -")
    assert "checked in" in build(*waived)["log"]
    steps.append({"pip": ["vision"]})
    build(*waived)
    steps.append(
        {"run": "cd /usr/local/lib/*/dist-packages && echo import absent > vision/__init__.py"}
    )
    build(*waived, status=1)


def test_the_loader_s_error_counts_behind_a_package_s_own_advice(project):
    cause = "ImportError('libblas.so: undefined symbol: zdotu')"
    add(project, "arrays", f"raise ImportError('do not import from the source') from {cause}")
    assert "undefined symbol: zdotu" in project.fail({"pip": ["arrays"]}, status=1)
