"""The frameworks' probes and the recipe's tests, on a real Python 3.6 and a simulated PyTorch."""

import functools
import json
import os

import pytest
import smoke_parts as parts
from harness import PROJECT
from images import tar_of, write_layout

SITE = "opt/conda/lib/python3.6/site-packages"
TARGET = 'target: {driver: "580.65.06", gpus: [A100]}'


@functools.cache
def python():
    prefix = parts.old_software()
    library = prefix / "lib/python3.6"
    patterns = ["*.py", "encodings/*.py", "importlib/*.py", "collections/*.py"]
    patterns += [f"lib-dynload/{name}.*" for name in ("_heapq", "math")]
    files = [prefix / "bin/python3.6", *(path for each in patterns for path in library.glob(each))]
    contents = {f"opt/conda/{path.relative_to(prefix)}": path.read_bytes() for path in files}
    return tar_of({**parts.debian_glibc(), **contents})


def torch(cuda="12.4", prelude=""):
    return {
        f"{SITE}/torch/version.py": f"__version__ = '2.5.1'\ncuda = {cuda!r}\n",
        f"{SITE}/torch/__init__.py": f"{prelude}\n"
        + (PROJECT / "tests/simulated/torch.py").read_text(),
    }


@pytest.fixture
def build(cukiln):
    """Without the check, which has its own view of these images. A `test` keeps the imports."""

    def run(*layers, recipe="", test=(":",), flags=(), status=0):
        base = write_layout(cukiln.folder / "base", python(), *layers, User="app")
        recipe = f"base: {base}\ntest: {json.dumps(test)}\n{recipe}"
        smoke = [] if "--smoke" in flags else ["--smoke", "off"]
        return cukiln.build(recipe, "--no-check", *smoke, *flags, status=status)

    return run


def the_import(result):
    probe, _ = result["test"]["probes"]
    return probe


def test_import_is_offline_and_by_the_images_user(build):
    network = os.readlink("/proc/self/ns/net")
    checks = "import os; assert os.getuid() == 1000\n"
    checks += f"assert os.readlink('/proc/self/ns/net') != {network!r}"
    probe = the_import(build(torch(prelude=checks)))
    assert (probe["name"], probe["status"]) == ("PyTorch 2.5.1", "passed")


def test_a_failed_import_stops_the_build_with_its_traceback(cukiln, build):
    broken = torch(prelude="raise OSError('libcudnn.so.9: cannot open shared object file')")
    result = build(broken, flags=["-o", "oci:out"], status=1)
    assert "PyTorch 2.5.1: OSError: libcudnn.so.9" in result["error"]["message"]
    assert "torch/__init__.py" in result["error"]["message"]
    assert not (cukiln.folder / "out/index.json").exists()


def test_an_import_that_needs_the_driver_is_no_alarm(build):
    needy = torch(prelude="raise ImportError('libcuda.so.1: cannot open shared object file')")
    probe = the_import(build(needy, recipe=TARGET))
    assert (probe["status"], probe["reason"]) == (
        "skipped",
        "it cannot be imported without a driver",
    )


@pytest.mark.parametrize(
    ("recipe", "status"),
    [("", "warned"), (TARGET, "failed"), (TARGET + "\ncheck: {ignore: [cpu-build]}", "warned")],
)
def test_a_cpu_build_fails_only_with_a_target(build, recipe, status):
    probe = the_import(build(torch(cuda=None), recipe=recipe, status=int(status == "failed")))
    assert (probe["status"], probe["reason"]) == (status, "it imports, but is not a CUDA build")


def test_an_import_is_cached_until_what_it_used_changes(cukiln, build):
    def cached(recipe, *flags):
        return the_import(build(torch("12.1"), recipe=recipe, flags=flags))["cached"]

    def copy_to(folder, name="file"):
        return f"steps: [copy: {{from: file, to: /{folder}/{name}}}]"

    cukiln.write("file", "# text")
    assert not cached("")
    assert cached("")
    assert cached(copy_to("app"))
    assert not cached("", "--no-cache")
    assert not cached("env: {A: b}")
    assert not cached("user: root")
    assert cached(copy_to(SITE))
    assert not cached(copy_to(f"{SITE}/torch"))
    assert cached(copy_to(f"{SITE}/torch"))
    assert not cached(copy_to(SITE, "paths.pth"))
    assert not cached(copy_to(parts.LIBRARY_DIR, "libnew.so.1"))


def test_recipe_tests_run_in_the_result_and_leave_it_alone(build):
    plain = build()
    tested = build(recipe="user: root", test=["echo > /litter", "test ! -e /litter"])
    assert [probe["status"] for probe in tested["test"]["probes"]] == ["passed", "passed"]
    assert tested["layers"] == plain["layers"]
    failed = build(test=["echo the cause; exit 9"], status=1)
    assert "exited with status 9\nthe cause" in failed["error"]["message"]


def test_the_image_remembers_its_smoke_commands(cukiln, build):
    parts.use_simulated_driver(cukiln)
    flags = ["--smoke", "require", "-t", "remembers"]
    built = build(recipe="smoke: [nvidia-smi -L]", flags=flags)["smoke"]
    assert built == cukiln.json("smoke", "remembers")
    assert [probe["name"] for probe in built["probes"]] == ["driver API", "nvidia-smi -L"]


def test_without_a_gpu_build_says_why_and_require_publishes_nothing(cukiln, build):
    parts.use_simulated_driver(cukiln)
    cukiln.env["CUDA_VISIBLE_DEVICES"] = ""
    assert "smoke   skipped: this host has no usable GPU" in build(flags=["--smoke", "auto"])["log"]
    required = build(flags=["--smoke", "require", "-o", "oci:out"], status=4)
    assert required["smoke"]["status"] == "skipped"
    assert not (cukiln.folder / "out/index.json").exists()


@pytest.fixture
def smoke(cukiln):
    def run(*layers, status=0, flags=(), cuda=13000, **settings):
        parts.use_simulated_driver(cukiln, cuda=cuda)
        image = write_layout(cukiln.folder / "image", python(), *layers, **settings)
        return json.loads(cukiln("smoke", "--json", *flags, image, status=status).stdout)["probes"]

    return run


def test_a_framework_computes_on_each_gpu(smoke):
    _, framework = smoke(torch())
    assert (framework["status"], framework["devices"]) == ("passed", ["cuda 0", "cuda 1"])


@pytest.mark.parametrize(
    ("fault", "words", "code"),
    [
        ("product", "the matrix product is wrong: element 0 is nan", None),
        ("convolution", "the convolution is wrong: element 0 is nan", None),
        ("kernel", "there is no code for this GPU (CUDA error 209)", 209),
    ],
)
def test_a_frameworks_wrong_result_fails(smoke, fault, words, code):
    _, framework = smoke(torch(), env={"TORCH_FAULT": fault}, status=1)
    assert (framework["status"], framework["cuda_error"]) == ("failed", code)
    assert framework["reason"].startswith(words)


@pytest.mark.parametrize(("flags", "status"), [([], "failed"), (["--ignore=cpu-build"], "warned")])
def test_a_required_smoke_test_refuses_a_cpu_build(smoke, flags, status):
    flags = ["--smoke", "require", *flags]
    assert smoke(torch(None), flags=flags, status=int(status == "failed"))[1]["status"] == status


def test_a_newer_runtime_that_no_framework_uses_only_warns(smoke):
    probes = smoke(torch(), parts.real_runtime(13), cuda=12040)
    assert [probe["status"] for probe in probes] == ["warned", "passed"]


def test_a_cpu_build_beside_a_cuda_one_only_warns(smoke):
    other = {
        f"{SITE}/tensorflow/python/platform/build_info.py": "is_cuda_build = False",
        f"{SITE}/tensorflow/__init__.py": "class test: is_built_with_cuda = bool",
    }
    probes = smoke(torch(), other, flags=["--smoke", "require"])
    assert [probe["status"] for probe in probes] == ["passed", "warned", "passed"]


def onnxruntime(*providers, prelude=""):
    modules = ["onnxruntime_pybind11_state.so", *providers]
    files = {f"{SITE}/onnxruntime/capi/{name}": parts.library(name) for name in modules}
    return {**files, f"{SITE}/onnxruntime/__init__.py": prelude}


def test_an_optional_package_stops_the_build_only_if_it_is_the_one_for_the_gpu(build):
    def statuses(*layers, status=0):
        probes = build(*layers, status=status)["test"]["probes"]
        return [probe["status"] for probe in probes if probe["name"] == "ONNX Runtime"]

    cuda, broken = "libonnxruntime_providers_cuda.so", "raise OSError('broken')"
    assert statuses(onnxruntime(cuda)) == ["passed"]
    assert statuses(onnxruntime(cuda, prelude=broken), status=1) == ["failed"]
    assert statuses(onnxruntime(cuda, prelude=broken), torch()) == ["warned"]
    assert statuses(onnxruntime(prelude=broken)) == []
