"""With real packages: pastes each fix into the file, builds again, and tries the image itself."""

import json
import shlex
from dataclasses import dataclass

import pytest

IMAGE = "localhost/advice"
SITE = "/opt/venv/lib/python3.11/site-packages"
TORCH = "torch==2.5.1 numpy==1.26.4"
CUDA_12 = "nvidia-cublas-cu12==12.4.5.8 nvidia-cudnn-cu12==9.1.0.70"


@dataclass
class Case:
    steps: list  # the packages of each pip step
    confirm: str  # Python that fails until the image is cured
    node: str = "A100@550.127.05"


def loads(*libraries):
    return "import ctypes, glob\n" + "".join(f"ctypes.CDLL({name})\n" for name in libraries)


def ort_provider():
    """Its provider aborts unless the module has started, so only the loader is asked."""
    ldd = f"ldd {SITE}/onnxruntime/capi/libonnxruntime_providers_cuda.so | grep -v libcuda.so"
    return f"import subprocess\nassert 'not found' not in subprocess.getoutput('{ldd}')"


CASES = {
    "a library of the system": Case(["opencv-python==4.11.0.86"], "import cv2"),
    "a library of the system, through plain Python": Case(["cvzone==1.6.1"], "import cvzone"),
    "built for NumPy 1": Case(["opencv-python-headless==4.9.0.80 numpy==2.1.3"], "import cv2"),
    "CuPy without headers": Case(
        ["cupy-cuda12x==13.6.0 nvidia-cuda-nvrtc-cu12==12.4.127"],
        "from cupy._core import core\nfrom cupy_backends.cuda.libs import nvrtc\n"
        "program = nvrtc.createProgram('#include <cupy/carray.cuh>', 'a.cu', [], [])\n"
        "from cupy.cuda.compiler import _get_extra_include_dir_opts as more\n"
        "nvrtc.compileProgram(program, [*core.assemble_cupy_compiler_options(()), *more()])",
    ),
    "CTranslate2 without cuBLAS": Case(["ctranslate2==4.6.3"], loads("'libcublas.so.12'")),
    "CTranslate2 off the search path": Case(
        [f"ctranslate2==4.5.0 setuptools<80 {CUDA_12}"],
        loads("'libcublas.so.12'", "'libcudnn_ops.so.9'"),
    ),
    "ONNX Runtime without its libraries": Case(["onnxruntime-gpu==1.20.2"], ort_provider()),
    "ONNX Runtime for CUDA 13 off the search path": Case(
        ["onnxruntime-gpu[cuda,cudnn]==1.28.0"], ort_provider(), "A100@580.65.06"
    ),
    "ONNX Runtime's CPU wheel over the other": Case(
        ["onnxruntime-gpu==1.20.2", "onnxruntime==1.20.1"],
        "import onnxruntime as o\nassert 'CUDAExecutionProvider' in o.get_available_providers()",
    ),
    "XGBoost for CUDA 13": Case(
        ["xgboost-cu13==3.2.0"],
        "import xgboost\nassert xgboost.build_info()['CUDA_VERSION'][0] == 12",
        "T4@535.183.01",
    ),
    "Faiss's CPU wheel over the other": Case(
        ["faiss-gpu-cu12==1.11.0", "faiss-cpu==1.11.0"], "from faiss import StandardGpuResources"
    ),
    "no video capability": Case(
        ["pynvvideocodec==2.0.1"],
        "import os\nassert 'video' in os.environ['NVIDIA_DRIVER_CAPABILITIES']",
    ),
    "torchvision for another PyTorch": Case(
        [TORCH, "--no-deps torchvision==0.22.0 pillow"], "import torchvision"
    ),
    "bitsandbytes for an earlier CUDA": Case(
        [TORCH, "bitsandbytes==0.43.0"],
        f"open('{SITE}/bitsandbytes/libbitsandbytes_cuda124.so')",
    ),
    "Triton without a compiler": Case(
        [TORCH, "liger-kernel==0.5.2 setuptools"],
        "import subprocess\nopen('/tmp/a.c', 'w').write('#include <Python.h>')\n"
        "subprocess.run('gcc -shared -I/usr/include/python3.11 /tmp/a.c'.split(), check=True)",
    ),
}


@pytest.fixture(scope="module")
def base(built_base, debian):
    return built_base(
        "debian-venv",
        f"""
        base: {debian}
        steps:
          - apt: [ca-certificates, python3-venv]
          - run: python3 -m venv /opt/venv
        env: {{PATH: "/opt/venv/bin:$PATH", VIRTUAL_ENV: /opt/venv, PIP_NO_CACHE_DIR: "1"}}
        """,
    )


@pytest.fixture(autouse=True)
def small_store(cukiln):
    yield
    cukiln("gc", "--max-size", "8GB")


def write_recipe(cukiln, base, steps, pasted):
    lines = [f"base: {base}", "steps:", *(f"- pip: {json.dumps(step.split())}" for step in steps)]
    lines += [line for line in pasted if line.startswith("- ")]
    # Each holds the value before it.
    lines += [line for line in pasted if line.startswith("env: ")][-1:]
    return ["-f", cukiln.write("cukiln.yaml", "\n".join(lines))]


def write_dockerfile(cukiln, base, steps, pasted):
    lines = [f"FROM {base}", *(f"RUN pip install {shlex.join(step.split())}" for step in steps)]
    path = cukiln.write("Dockerfile", "\n".join(lines + pasted))
    return ["-f", path]


def list_fixes(result):
    findings = [each for each in result["check"]["findings"] if each["level"] != "note"]
    probes = [each for each in result["test"]["probes"] if each["status"] in ("failed", "warned")]
    return [each["fix"] for each in findings if each["rule"] != "no-cuda"] + [
        each["hint"] for each in probes
    ]


def test_a_healthy_cupy_needs_no_fix(cukiln, base):
    flags = [
        *write_recipe(cukiln, base, ["cupy-cuda12x[ctk]==14.3.0"], []),
        "--node",
        "T4@535.183.01",
    ]
    assert not list_fixes(cukiln.json("build", "-t", IMAGE, "--smoke", "off", *flags))


@pytest.mark.parametrize("write", [write_recipe, write_dockerfile], ids=["recipe", "Dockerfile"])
@pytest.mark.parametrize("name", CASES)
def test_the_pasted_fix_cures_the_image(cukiln, base, name, write):
    case, pasted = CASES[name], []

    def build(*flags, status):
        flags = [*write(cukiln, base, case.steps, pasted), "--node", case.node, *flags]
        return cukiln.json("build", "-t", IMAGE, "--smoke", "off", *flags, status=status)

    def confirm():
        return cukiln("run", IMAGE, "--", "python", "-c", case.confirm, status=None)

    build("--no-check", status=0)
    assert confirm().returncode == 1

    # One fault can hide the next, as a missing library hides the headers.
    for _ in range(4):
        fixes = list_fixes(build(status=None))
        if not fixes:
            break
        assert "\n" in fixes[0], fixes
        pasted += fixes[0].splitlines()[1:]
    assert pasted and not fixes, pasted
    build(status=0)
    cured = confirm()
    assert cured.returncode == 0, f"{pasted}\n{cured.stderr}"
