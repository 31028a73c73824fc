"""Tries a framework inside an image: frameworks.py NAME import|compute|rehearse [FOLDER].

Reports as builder/smoke/probe_output.h describes. Runs on Python 3.6 and later. An import is on
the critical path of every build, so this loads little of its own.
"""

import contextlib
import importlib.util
import os
import sys
from typing import Any

# Small integers, so that results are exact even in the reduced precision of tensor cores.
SIZE = 64
MATRIX = [[float((row * 5 + column * 3) % 7 - 2) for column in range(SIZE)] for row in range(SIZE)]
FILTER = [[1.0, 0.0, -1.0], [2.0, 1.0, 0.0], [0.0, -2.0, 3.0]]
TOLERANCE = 0.25  # cuDNN may convolve by FFT, which rounds

SIGNS_OF_NO_DRIVER = (
    "libcuda.so",
    "libnvidia-",
    "libnvcuvid.so",
    "NVML Shared Library Not Found",
    "CUDA driver library cannot be found",
    "is an NVIDIA driver library",
    "driver version is insufficient",
    "driver is a stub library",
    "no CUDA-capable device",
)


class Problem(Exception):
    """A failure that needs no traceback."""


def report(key: str, value: object) -> None:
    line = " ".join(str(value).splitlines())
    os.write(1, f"\n@cukiln {key} {line}\n".encode("utf-8", "replace"))


def verify(work: str, found: Any, expected: "list[float]") -> None:
    if sys.argv[2:3] == ["rehearse"]:
        return  # nothing was computed
    if len(found) != len(expected):
        raise Problem(f"the {work} has {len(found)} elements, not {len(expected)}")
    for index, right in enumerate(expected):
        if not abs(found[index] - right) < TOLERANCE:
            raise Problem(f"the {work} is wrong: element {index} is {found[index]}, not {right}")


def verify_product(found: Any) -> None:
    """Of MATRIX with itself, row after row."""
    span = range(SIZE)
    expected = [sum(MATRIX[i][k] * MATRIX[k][j] for k in span) for i in span for j in span]
    verify("matrix product", found, expected)


def verify_convolution(found: Any) -> None:
    """Of MATRIX with FILTER, unflipped and without padding, as neural networks do it."""
    span = range(SIZE - len(FILTER) + 1)
    taps = [(y, x, weight) for y, row in enumerate(FILTER) for x, weight in enumerate(row)]
    expected = [sum(MATRIX[i + y][j + x] * w for y, x, w in taps) for i in span for j in span]
    verify("convolution", found, expected)


class Framework:
    work = "a matrix product and a convolution"

    def __init__(self, module: Any) -> None:
        self.module = module

    def is_cuda_build(self) -> bool:
        return True

    def try_without_gpu(self) -> None:
        """Reports or raises what would keep it from using a GPU, as far as that shows."""

    def gpus(self) -> "list[tuple[str, Any]]":
        """The name of each GPU, and what compute() takes for it."""
        raise NotImplementedError

    def compute(self, device: Any) -> None:
        raise NotImplementedError


class Torch(Framework):
    def is_cuda_build(self) -> bool:
        return bool(self.module.version.cuda)

    def gpus(self) -> "list[tuple[str, Any]]":
        cuda = self.module.cuda
        cuda.init()  # unlike is_available(), says what is wrong
        return [(cuda.get_device_name(i), f"cuda:{i}") for i in range(cuda.device_count())]

    def compute(self, device: Any) -> None:
        torch = self.module
        matrix = torch.tensor(MATRIX, device=device)
        weights = torch.tensor([[FILTER]], device=device)
        # The sum runs one of PyTorch's own kernels: cuBLAS may know a GPU that PyTorch does not.
        verify_product(((matrix @ (matrix + matrix)) / 2).flatten().tolist())
        convolved = torch.nn.functional.conv2d(matrix.reshape(1, 1, SIZE, SIZE), weights)
        verify_convolution(convolved.flatten().tolist())


class TensorFlow(Framework):
    def is_cuda_build(self) -> bool:
        return bool(self.module.test.is_built_with_cuda())

    def gpus(self) -> "list[tuple[str, Any]]":
        tf = self.module
        tf.compat.v1.enable_eager_execution()
        tf.config.set_soft_device_placement(False)  # or it falls back on the CPU in silence
        count = len(tf.config.experimental.list_physical_devices("GPU"))
        return [(f"GPU {i}", f"/GPU:{i}") for i in range(count)]

    def compute(self, device: Any) -> None:
        tf = self.module
        with tf.device(device):
            matrix = tf.constant(MATRIX)
            product = tf.matmul(matrix, matrix + matrix) / 2
            picture = tf.reshape(matrix, [1, SIZE, SIZE, 1])
            weights = tf.reshape(tf.constant(FILTER), [len(FILTER), len(FILTER), 1, 1])
            convolved = tf.nn.conv2d(picture, weights, [1, 1, 1, 1], "VALID")
        verify_product(product.numpy().ravel().tolist())
        verify_convolution(convolved.numpy().ravel().tolist())


class Jax(Framework):
    def is_cuda_build(self) -> bool:
        """Since 0.4.24 CUDA comes as a plug-in. Before, it was part of jaxlib."""
        import glob

        patterns = (
            "jax_plugins/xla_cuda*/*.so",
            "jaxlib/cuda/*.so",
            "jaxlib/*cublas*.so",
        )
        folders = [glob.escape(folder) for folder in sys.path]
        return any(glob.glob(f"{folder}/{pattern}") for folder in folders for pattern in patterns)

    def try_without_gpu(self) -> None:
        """A plug-in of another release than jaxlib's is passed over, or crashes it."""
        own = importlib.import_module("jaxlib.version").__version__
        site = os.path.dirname(os.path.dirname(self.module.__file__))
        for name in os.listdir(site):
            if name.startswith("jax_cuda") and name.endswith(".dist-info"):
                plugin, release = name[: -len(".dist-info")].split("-")[:2]
                if release.split("+")[0] != own.split("+")[0]:
                    raise Problem(f"{plugin} is {release}, and must be {own} as jaxlib is")

    def gpus(self) -> "list[tuple[str, Any]]":
        return [(device.device_kind, device) for device in self.module.devices("gpu")]

    def compute(self, device: Any) -> None:
        jax = self.module
        numpy = importlib.import_module("numpy")
        matrix = jax.device_put(numpy.array(MATRIX, "float32"), device)
        weights = jax.device_put(numpy.array([[FILTER]], "float32"), device)
        # At lower precision XLA may generate its own kernel and leave cuBLAS out.
        product = jax.lax.dot(matrix, matrix, precision=jax.lax.Precision.HIGHEST)
        convolved = jax.lax.conv(matrix.reshape(1, 1, SIZE, SIZE), weights, (1, 1), "VALID")
        verify_product(numpy.asarray(product).ravel().tolist())
        verify_convolution(numpy.asarray(convolved).ravel().tolist())


class CuPy(Framework):
    work = "a matrix product and a kernel compiled on the spot"

    def is_cuda_build(self) -> bool:
        return not getattr(self.module.cuda.runtime, "is_hip", False)

    def try_without_gpu(self) -> None:
        source = '#include <cupy/carray.cuh>\nextern "C" __global__ void nothing() {}'
        try:
            # Its own compile functions ask the driver for the GPU.
            nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
            report("nvrtc", ".".join(map(str, nvrtc.getVersion())))
            core = self.module._core.core
            options = core.assemble_cupy_compiler_options(())
            # From 14.3 on, the folders are added apart.
            for name in "add_runtime_include_dirs", "add_cupy_include_dirs":
                options = getattr(core, name, tuple)(options)
            # 13 adds those of NVIDIA's wheels at the last moment.
            options += getattr(self.module.cuda.compiler, "_get_extra_include_dir_opts", tuple)()
            program = nvrtc.createProgram(source, "nothing.cu", [], [])
            with contextlib.suppress(nvrtc.NVRTCError):
                nvrtc.compileProgram(program, list(options))
            log = nvrtc.getProgramLog(program)
        except Exception as error:
            # Any other error may come from the want of a GPU, or from another release's interface.
            log = str(error)
        for line in log.splitlines():
            # If its own header is not found, these were not the options that it uses.
            is_missing = "open source file" in line and '"cupy/' not in line
            if is_missing or "CUDA headers" in line or "CUDA root directory" in line:
                report("uncompiled", line[max(line.rfind("error"), 0) :])

    def gpus(self) -> "list[tuple[str, Any]]":
        cuda = self.module.cuda
        return [(f"GPU {i}", cuda.Device(i)) for i in range(cuda.runtime.getDeviceCount())]

    def compute(self, device: Any) -> None:
        with device:
            matrix = self.module.array(MATRIX, dtype="float32")
            verify_product((matrix.dot(matrix + matrix) / 2).ravel().tolist())


class CuDF(Framework):
    work = "a sum by group"

    def gpus(self) -> "list[tuple[str, Any]]":
        return [("GPU 0", None)]  # a process of cuDF's uses one

    def compute(self, device: Any) -> None:
        rows = [row for row in range(SIZE) for _ in range(SIZE)]
        values = [value for row in MATRIX for value in row]
        sums = self.module.DataFrame({"row": rows, "value": values}).groupby("row").sum()
        found = sums.sort_index().to_pandas()["value"].tolist()
        verify("sum by group", found, [sum(row) for row in MATRIX])


FRAMEWORKS = {"torch": Torch, "tensorflow": TensorFlow, "jax": Jax, "cupy": CuPy, "cudf": CuDF}


def prepare_environment(computing: bool) -> None:
    sys.meta_path.insert(0, Onlooker)
    if computing:
        # Others may be using the GPU, and by default these two take all of its memory.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    else:
        os.environ["RAPIDS_NO_INITIALIZE"] = "1"

    # A conda environment that is not on PATH is one that users, or the entrypoint, activate.
    programs = os.path.join(sys.prefix, "bin")
    search_path = os.environ["PATH"].split(os.pathsep)
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")) and programs not in search_path:
        os.environ["PATH"] = os.pathsep.join([programs] + search_path)
        os.environ["CONDA_PREFIX"] = sys.prefix


def mapped_libraries() -> "set[str]":
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line[line.index("/") : -1] for line in maps if "/" in line}
    return {path for path in paths if ".so" in os.path.basename(path)}


class Onlooker:
    """A finder that finds nothing, but sees each module and package that is looked for."""

    # Native code reads these without importing them.
    names = {"nvidia", "cuda", "triton", "jaxlib", "sitecustomize", "usercustomize"}

    @classmethod
    def find_spec(cls, name: str, *_: Any, **__: Any) -> None:
        cls.names.add(name)

    @classmethod
    def find_distributions(cls, context: Any = None) -> "list[Any]":
        cls.names.add(getattr(context, "name", None) or "")
        return []


def report_dependencies() -> None:
    import site

    folders = list(map(os.path.abspath, [*sys.path, site.getusersitepackages()]))
    names = {name.partition(".")[0] for name in [*Onlooker.names, *sys.modules]}
    paths = {sys.executable, sys.prefix + "/targets", "/usr/local/cuda"}
    for name in names & set(sys.modules):
        # An editable project may lie anywhere. Asking a lazy module would load it.
        place = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(place, str) and name not in ("__main__", __name__):
            place = os.path.dirname(place) if place.endswith("/__init__.py") else place
            if os.path.dirname(place) not in folders:
                paths.add(place)
    for key, values in [
        ("watch", paths),
        ("libraries", set(map(os.path.dirname, mapped_libraries()))),
        ("search", set(folders)),
    ]:
        for value in sorted(values):
            report(key, value)
    words = sorted({name.lower().replace("-", "_") for name in names})
    for start in range(0, len(words), 100):
        report("modules", " ".join(words[start : start + 100]))


def lacks_driver(error: "BaseException | None") -> bool:
    while error:
        if any(sign in str(error) for sign in SIGNS_OF_NO_DRIVER):
            return True
        error = error.__cause__ or error.__context__
    return False


def compute(framework: Framework) -> None:
    try:
        gpus = framework.gpus()
        if not gpus:
            raise Problem("it sees no GPU")
        for name, device in gpus:
            framework.compute(device)
            report("device", name)
    finally:
        for path in mapped_libraries():
            if os.path.basename(path).startswith("libcuda.so"):
                report("driver", path)
    report("done", f"{framework.work} gave the right results")


def finds_folder(folder: str) -> bool:
    spec = importlib.util.find_spec(os.path.basename(folder))
    places = spec.submodule_search_locations if spec else None
    return os.path.realpath(folder) in map(os.path.realpath, places or [])


def try_framework(name: str, computing: bool, folder: str) -> None:
    if not importlib.util.find_spec(name) or (folder and not finds_folder(folder)):
        report("skip", f"{sys.executable} does not have it on its path")
        report("unfound", folder)
        return
    try:
        framework = FRAMEWORKS.get(name, Framework)(importlib.import_module(name))
    except Exception as error:
        if computing or not lacks_driver(error):
            raise
        report("skip", "it cannot be imported without a driver")
        return
    if name not in FRAMEWORKS and computing:
        report("skip", "it imports, but cukiln has no computation for it")
    elif name not in FRAMEWORKS:
        report("done", "it imports")
    elif not framework.is_cuda_build():
        report("done", "it imports")
        report("build", "cpu")
    elif computing:
        compute(framework)
    else:
        framework.try_without_gpu()
        report("done", "it imports, and is a CUDA build")


def main(name: str, mode: str, folder: str = "") -> int:
    sys.dont_write_bytecode = True
    sys.path = [path for path in sys.path if path != os.path.dirname(__file__)]
    prepare_environment(mode != "import")
    status = 1
    try:
        try_framework(name, mode != "import", folder)
        status = 0
    except Problem as problem:
        report("problem", problem)
    except Exception as error:
        import traceback

        traceback.print_exc()
        lines = [line for line in str(error).splitlines() if any(c.isalpha() for c in line)]
        report("problem", ": ".join([type(error).__name__] + lines[:1]))
    report_dependencies()
    return status


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # unloading a framework takes a good part of the time that loading did
