"""Compiles packages' sources, to the same bytes on any number of cores. Needs Python 3.6 or later.

Usage: bytecode.py FILE JOBS, where FILE holds a JSON list of paths for each package.

The bytes of a .pyc file can depend on what the process compiled before. So each batch, which is
cut from one package alone, gets a process of its own.
"""

import json
import os
import py_compile
import sys
import time
import warnings
from typing import Dict, List, Set

BATCH_SIZE = 50
SECONDS_BETWEEN_REPORTS = 5


def compile_and_exit(paths: List[str]) -> None:
    warnings.simplefilter("ignore")
    for path in paths:
        try:
            py_compile.compile(path, doraise=True)
        except py_compile.PyCompileError:
            pass  # As pip does: packages ship templates, and code for other Pythons.
    os._exit(0)


def wait_for_batch(running: Dict[int, Set[str]]) -> None:
    process, status = os.wait()
    if status:
        sys.exit("cannot compile the packages' Python files")
    del running[process]


def compile_packages(packages: List[List[str]], jobs: int) -> None:
    running: Dict[int, Set[str]] = {}
    total, begun, reported = sum(map(len, packages)), 0, time.monotonic()
    for paths in packages:
        for start in range(0, len(paths), BATCH_SIZE):
            batch = paths[start : start + BATCH_SIZE]
            # Packages share files, such as nvidia/__init__.py. Forked processes that compile one
            # at the same moment pick the same temporary name, so their batches take turns.
            while len(running) == jobs or any(busy & set(batch) for busy in running.values()):
                wait_for_batch(running)
            process = os.fork()
            if process == 0:
                compile_and_exit(batch)
            running[process] = set(batch)
            begun += len(batch)
            if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                print(f"compiling {begun} of {total} Python files", file=sys.stderr, flush=True)
                reported = time.monotonic()
    while running:
        wait_for_batch(running)


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as listing:
        compile_packages(json.load(listing), int(sys.argv[2]))
