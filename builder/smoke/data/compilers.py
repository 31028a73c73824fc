"""Runs an image's own compilers: compilers.py REQUEST, where REQUEST is JSON.

Each is found as its user would find it, and compiles next to nothing for the target's GPUs. Reports
as builder/smoke/probe_output.h describes. Runs on Python 3.6 and later.
"""

import glob
import importlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from typing import Any, Dict, List, Optional

from frameworks import Problem, lacks_driver, prepare_environment, report, report_dependencies

TIME_LIMIT_S = 120


class AbsentError(Exception):
    """The check has said so already."""


def run(program: Optional[str], name: str, source: str, *flags: str) -> None:
    if not program:
        raise AbsentError
    report("watch", program)
    with open(name, "w") as file:
        file.write(source)
    try:
        done = subprocess.run(
            [program, name, "-o", "output", *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT_S,
        )
    except OSError as error:
        raise Problem(f"{program}: {error.strerror}") from error
    report("watch", os.path.dirname(os.path.dirname(os.path.realpath(program))) + "/lib/gcc")
    lines = done.stdout.decode(errors="replace").splitlines()
    if done.returncode:
        causes = [line for line in lines if "error" in line or "fatal" in line]
        raise Problem(" ".join((causes or lines or ["it fails"])[0].split()))


def find_first(*places: Optional[str]) -> Optional[str]:
    for place in filter(None, places):
        report("watch", place)
        if os.path.isfile(place):
            return place
    return None


def in_site(pattern: str) -> List[str]:
    return [path for folder in sys.path for path in glob.glob(f"{glob.escape(folder)}/{pattern}")]


def try_cc(_: List[int]) -> None:
    """As Triton builds a launcher."""
    # Debian's own scheme names a folder under /usr/local that has no headers.
    headers = sysconfig.get_paths(scheme="posix_prefix")["include"]
    report("watch", headers)
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    run(compiler, "a.c", "#include <Python.h>\n", "-shared", "-fPIC", "-I" + headers)


def try_nvcc(capabilities: List[int]) -> None:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [home + "/bin/nvcc"] if home else [shutil.which("nvcc"), "/usr/local/cuda/bin/nvcc"]
    flags = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in capabilities]
    run(find_first(*places), "a.cu", "__global__ void nothing() {}\n", "-c", *flags)


def try_xla(capabilities: List[int]) -> None:
    places = [*in_site("nvidia/cuda_nvcc/bin/ptxas"), *in_site("nvidia/cu1?/bin/ptxas")]
    ptxas = find_first(*places, shutil.which("ptxas"), "/usr/local/cuda/bin/ptxas")
    for capability in capabilities:
        source = ".version 7.0\n.target sm_35\n.address_size 64\n"
        run(ptxas, "a.ptx", source, f"--gpu-name=sm_{capability}")


def try_nvvm(capabilities: List[int]) -> None:
    try:
        cuda = importlib.import_module("numba.cuda")
        for capability in capabilities:
            cuda.compile_ptx(lambda: None, (), cc=divmod(capability, 10))
    except Exception as error:
        if lacks_driver(error):
            raise AbsentError from error
        lines = str(error).strip().splitlines()
        raise Problem(": ".join([type(error).__name__, *lines[:1]])) from error


TRIALS = {"cc": try_cc, "nvcc": try_nvcc, "xla": try_xla, "nvvm": try_nvvm}


def main(request: Dict[str, Any]) -> None:
    sys.path = [path for path in sys.path if path != os.path.dirname(__file__)]
    prepare_environment(False)
    for folder in [*os.environ["PATH"].split(os.pathsep), "/usr/include", "/usr/local/cuda"]:
        report("watch", folder)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in request["compilers"]:
            try:
                TRIALS[name](request["capabilities"])
                report(name, "done it compiles")
            except AbsentError:
                pass
            except Problem as problem:
                report(name, f"unfit {problem}")
    os.chdir("/")
    report_dependencies()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
