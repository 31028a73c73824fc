"""Imports packages that have native code: packages.py REQUEST, where REQUEST is JSON.

Each import has a process of its own. Those that need PyTorch are forked after it is loaded, so that
it is loaded once. Reports as builder/smoke/probe_output.h describes. Runs on Python 3.6 and later.
"""

import glob
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any, Dict, List, Tuple

from frameworks import Problem, lacks_driver, prepare_environment, report, report_dependencies

Package = Dict[str, Any]  # folder, modules, and whether it comes after torch
Outcome = Tuple[str, str]  # a key of the output, and the reason

TIME_LIMIT_S = 120
# Errors that no GPU would cure. Any other may come from its absence.
LASTING = re.compile(
    r"undefined symbol|cannot open shared object file|version `[^']+' not found|No module named"
    r"|_ARRAY_API not found|multiarray failed to import|numpy\.dtype size changed"
    r"|operator \S+ does not exist"
)


def check_bitsandbytes(module: Any, _: List[int]) -> None:
    """With a GPU it opens the library that is named after PyTorch's CUDA version."""
    cuda = importlib.import_module("torch").version.cuda
    pattern = glob.escape(os.path.dirname(module.__file__)) + "/libbitsandbytes_cuda*.so"
    built = sorted({re.findall(r"_cuda(\d*)", path)[-1] for path in glob.glob(pattern)})
    if not cuda or not built or os.environ.get("BNB_CUDA_VERSION"):
        return
    # Later releases take the nearest of the same major version.
    lenient = hasattr(sys.modules.get("bitsandbytes.cextension"), "_find_cuda_libs")
    wanted = cuda.split(".")[0] if lenient else cuda.replace(".", "")
    if not any(version.startswith(wanted) for version in built):
        raise Problem(f"it has no library for PyTorch's CUDA {cuda}, only for {', '.join(built)}")


def check_triton(module: Any, capabilities: List[int]) -> None:
    """It assembles every kernel with a ptxas of its own, whatever the image has."""
    folder = glob.escape(os.path.dirname(module.__file__))
    assemblers = glob.glob(folder + "/backends/nvidia/bin/ptxas*")
    assemblers += glob.glob(folder + "/third_party/cuda/bin/ptxas")
    assemblers += [v for k, v in os.environ.items() if re.match("TRITON_PTXAS.*_PATH", k) and v]
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
        source.write(".version 7.0\n.target sm_50\n.address_size 64\n")
        source.flush()
        for capability in capabilities:
            arguments = [f"--gpu-name=sm_{capability}", source.name, "-o", os.devnull]
            runs = [subprocess.run([a, *arguments], stderr=subprocess.PIPE) for a in assemblers]
            if runs and all(b"is not defined for option" in run.stderr for run in runs):
                raise Problem(f"its ptxas cannot compile for sm_{capability}")


CHECKS = {"bitsandbytes": check_bitsandbytes, "triton": check_triton}


def import_here(package: Package, capabilities: List[int]) -> Outcome:
    try:
        for name in package["modules"]:
            module = importlib.import_module(name)
            if name in CHECKS:
                CHECKS[name](module, capabilities)
    except Problem as problem:
        return "unfit", str(problem)
    except BaseException as error:
        if lacks_driver(error):
            return "skip", "it cannot be imported without a driver"
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        lasting = [line for line in lines if LASTING.search(line)]
        reason = ": ".join([type(error).__name__] + (lasting or lines)[:1])
        return "broken" if lasting else "doubt", reason
    finally:
        report_dependencies()
    return "done", "it imports"


def import_apart(package: Package, capabilities: List[int]) -> Outcome:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        signal.alarm(TIME_LIMIT_S)
        os.write(writing, json.dumps(import_here(package, capabilities))[:4000].encode())
        os._exit(0)
    os.close(writing)
    status = os.waitpid(child, 0)[1]
    # A process that the import started may still hold the pipe.
    os.set_blocking(reading, False)
    try:
        key, reason = json.loads(os.read(reading, 4096).decode())
        return key, reason
    except (OSError, ValueError):
        return "doubt", f"its import ended the process, or took too long (wait status {status})"
    finally:
        os.close(reading)


def main(request: Dict[str, Any]) -> None:
    sys.dont_write_bytecode = True
    sys.path = [path for path in sys.path if path != os.path.dirname(__file__)]
    prepare_environment(False)
    folders = set(map(os.path.realpath, sys.path))
    packages = [
        (number, package)
        for number, package in enumerate(request["packages"])
        if os.path.realpath(package["folder"]) in folders
    ]
    has_torch = importlib.util.find_spec("torch") is not None
    later = []
    for number, package in packages:
        waits = has_torch and package["after_torch"]
        key, reason = ("", "") if waits else import_apart(package, request["capabilities"])
        # PyTorch loads libraries that others count on finding there.
        if waits or (has_torch and key == "broken" and "shared object" in reason):
            later.append((number, package))
        else:
            report(f"package-{number}", f"{key} {reason}")
    if later:
        import_here({"modules": ["torch"]}, [])
    for number, package in later:
        report(f"package-{number}", " ".join(import_apart(package, request["capabilities"])))
    report_dependencies()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    os._exit(0)
