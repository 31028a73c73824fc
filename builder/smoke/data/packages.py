"""Imports packages that have or need native code: packages.py REQUEST, where REQUEST is JSON.

Each import has a process of its own. Those that need PyTorch are forked after it is loaded, so that
it is loaded once. Reports as builder/smoke/probe_output.h describes. Runs on Python 3.6 and later.
"""

import glob
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from subprocess import PIPE, STDOUT
from typing import Any, Dict, List, Tuple

from frameworks import (
    Problem,
    lacks_driver,
    mapped_libraries,
    prepare_environment,
    report,
    report_dependencies,
)

Package = Dict[str, Any]  # as package_probe.c lists it
Outcome = Tuple[str, str]  # a key of the output, and the reason

TIME_LIMIT_S = 120
MOST_AT_ONCE = 4  # each may load a framework, and take a gigabyte
# Errors that no GPU would cure. Any other may come from its absence.
LASTING = re.compile(
    r"undefined symbol|cannot open shared object file|version `[^']+' not found|No module named"
    r"|_ARRAY_API not found|multiarray failed to import|numpy\.dtype size changed"
    r"|operator \S+ does not exist"
)
TORCH_SYMBOL = r"undefined symbol: (_ZNK?(?:2at|3c10|5torch)\w+|(?:aoti_)?torch_\w+)"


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
        is_old = max(int(version or 0) for version in built) < int(cuda.replace(".", ""))
        others = ("earlier ones: " if is_old else "") + ", ".join(built)
        raise Problem(f"it has no library for PyTorch's CUDA {cuda}, only for {others}")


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
            runs = [subprocess.run([a, *arguments], stderr=PIPE) for a in assemblers]
            if runs and all(run.returncode for run in runs):
                said = " ".join(runs[0].stderr.decode(errors="replace").split())
                raise Problem(f"its ptxas cannot compile for sm_{capability}: {said}")


CHECKS = {"bitsandbytes": check_bitsandbytes, "triton": check_triton}


def check_extension(path: str) -> None:
    """Many load it only once they see a GPU, or hide its error. This links it and runs nothing."""
    torch = importlib.util.find_spec("torch")
    if not torch or not torch.origin or not shutil.which("ldd") or path in mapped_libraries():
        return
    folders = [os.path.dirname(torch.origin) + "/lib", os.environ.get("LD_LIBRARY_PATH")]
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    done = subprocess.run(["ldd", "-r", path], env=env, stdout=PIPE, stderr=STDOUT)
    said = done.stdout.decode(errors="replace")
    lacking = re.search(TORCH_SYMBOL + re.escape(f"\t({path})"), said)
    if lacking and not re.search(r"lib(torch|c10)\S* => not found", said):
        name = os.path.basename(path)
        raise Problem(f"{name} was built for another PyTorch: undefined symbol: {lacking.group(1)}")


def explain(error: BaseException, is_native: bool) -> Outcome:
    if lacks_driver(error):
        return "skip", "it cannot be imported without a driver"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    lasting = [line for line in lines if LASTING.search(line)]
    # NumPy and others raise advice of their own from the loader's error.
    if not lasting and error.__cause__ and error.__cause__ is not error:
        outcome = explain(error.__cause__, is_native)
        if LASTING.search(outcome[1]):
            return outcome
    reason = ": ".join([type(error).__name__] + (lasting or lines)[:1])
    # Plain Python often leaves a requirement, or a setting, to whoever needs it.
    if not is_native and (not lasting or "No module named" in reason):
        return "doubt" if lasting else "skip", reason
    return "broken" if lasting else "doubt", reason


def import_here(package: Package, capabilities: List[int]) -> Outcome:
    outcome = "done", "it imports"
    try:
        try:
            for name in package["modules"]:
                module = importlib.import_module(name)
                if name in CHECKS:
                    CHECKS[name](module, capabilities)
        except Problem:
            raise
        except BaseException as error:
            outcome = explain(error, package["native"])
        for path in package["extensions"] if outcome[0] != "broken" else []:
            check_extension(path)
    except Problem as problem:
        outcome = "unfit", str(problem)
    report_dependencies()
    return outcome


def read_outcome(pipe: int, status: int) -> Outcome:
    # A process that the import started may still hold the pipe.
    os.set_blocking(pipe, False)
    try:
        key, reason = json.loads(os.read(pipe, 4096).decode())
        return key, reason
    except (OSError, ValueError):
        return "doubt", f"its import ended the process, or took too long (wait status {status})"
    finally:
        os.close(pipe)


def import_apart(packages: Dict[int, Package], capabilities: List[int]) -> Dict[int, Outcome]:
    waiting = list(packages)
    running: Dict[int, Tuple[int, int]] = {}
    outcomes = {}
    while waiting or running:
        if waiting and len(running) < min(len(os.sched_getaffinity(0)), MOST_AT_ONCE):
            number = waiting.pop(0)
            reading, writing = os.pipe()
            child = os.fork()
            if not child:
                signal.alarm(TIME_LIMIT_S)
                key, reason = import_here(packages[number], capabilities)
                os.write(writing, json.dumps([key, reason[:600]]).encode())
                os._exit(0)
            os.close(writing)
            running[child] = number, reading
        else:
            child, status = os.wait()
            if child in running:
                number, reading = running.pop(child)
                outcomes[number] = read_outcome(reading, status)
    return outcomes


def main(request: Dict[str, Any]) -> None:
    sys.dont_write_bytecode = True
    sys.path = [path for path in sys.path if path != os.path.dirname(__file__)]
    prepare_environment(False)
    folders = set(map(os.path.realpath, sys.path))
    packages = {
        number: package
        for number, package in enumerate(request["packages"])
        if os.path.realpath(package["folder"]) in folders
    }
    has_torch = importlib.util.find_spec("torch") is not None
    first = {n: each for n, each in packages.items() if not (has_torch and each["after_torch"])}
    outcomes = import_apart(first, request["capabilities"])
    # PyTorch loads libraries that others count on finding there.
    later = {
        number: package
        for number, package in packages.items()
        if number not in first or (has_torch and "shared object" in outcomes[number][1])
    }
    if later:
        import_here({"modules": ["torch"], "native": True, "extensions": []}, [])
    outcomes.update(import_apart(later, request["capabilities"]))
    for number, outcome in outcomes.items():
        report(f"package-{number}", " ".join(outcome))
    report_dependencies()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    os._exit(0)
