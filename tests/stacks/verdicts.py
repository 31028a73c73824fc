#!/usr/bin/env python3
"""Builds the real stacks, checks them on nodes that they do and do not suit, and prints a table.

    tests/stacks/verdicts.py [--cukiln PROGRAM] [STACK...]

Each STACK is a recipe beside this file. Exits with 1 if a stack fails other rules than expected, or
has more than three warnings on the nodes that it suits.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

NODES = [
    *("T4@418.165.02", "K80@470.256.02", "T4@470.256.02", "P100@535.183.01", "T4@535.183.01"),
    *("A100@570.86.15", "V100@580.65.06", "H100@580.65.06", "RTX 5090@580.65.06"),
]
MOST_WARNINGS = 3

# The oldest driver branch and compute capability of each stack. By NVIDIA's tables, CUDA 11 starts
# at 450 and 3.5, CUDA 12 at 525 and 5.0, and CUDA 13 at 580 and 7.5. PyTorch builds its cu128
# wheels from 7.0. The GPUs of the last five are those that cuobjdump lists for their kernels.
FLOORS = {
    "conda-torch118": (450, 3.5),
    "conda-torch12": (525, 5.0),
    "pypi-torch": (525, 7.0),
    "tensorflow": (525, 5.0),
    "jax": (525, 5.0),
    "cupy": (525, 5.0),
    "pypi-torch13": (580, 7.5),
    "vllm": (580, 7.5),
    "xgboost": (580, 7.5),
    "sglang": (525, 8.0),
    "faster-whisper": (525, 5.3),
    "onnxruntime": (525, 5.0),
    "llama-cpp": (525, 8.0),
    "faiss": (525, 7.5),
}
# An A100 gets only PTX from CUDA 12.9, which needs driver 575.
NEWER_PTX = [("llama-cpp", "A100@570.86.15")]


def build(cukiln: str, stack: str) -> None:
    recipe = Path(__file__).with_name(f"{stack}.yaml")
    command = [cukiln, "build", "-f", str(recipe), "-t", f"localhost/stack/{stack}"]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"cannot build {recipe}")


def check(cukiln: str, stack: str, nodes: list[str]) -> Any:
    flags = [f"--node={node}" for node in nodes]
    command = [cukiln, "check", "--json", "--quiet", f"localhost/stack/{stack}", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode > 1:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def rules_at(report: Any, level: str) -> list[str]:
    return sorted({finding["rule"] for finding in report["findings"] if finding["level"] == level})


def expected_failures(stack: str, node: Any) -> list[str]:
    if (stack, f"{node['gpu']}@{node['driver']}") in NEWER_PTX:
        return ["ptx-too-new"]
    oldest_driver, oldest_gpu = FLOORS[stack]
    rules = ["driver-too-old"] if int(node["driver"].split(".")[0]) < oldest_driver else []
    return rules + (["no-gpu-code"] if float(node["capability"]) < oldest_gpu else [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cukiln", default="build/cukiln")
    parser.add_argument("stacks", nargs="*", default=list(FLOORS))
    options = parser.parse_args()
    for stack in options.stacks:
        if stack not in FLOORS:
            parser.error(f"'{stack}' is none of {', '.join(FLOORS)}")
    for stack in options.stacks:
        build(options.cukiln, stack)

    problems = []
    served: dict[str, list[str]] = {stack: [] for stack in options.stacks}
    print("| Node |", " | ".join(options.stacks), "|\n|---|" + "---|" * len(options.stacks))
    for name in NODES:
        cells = []
        for stack in options.stacks:
            report = check(options.cukiln, stack, [name])
            (node,) = report["nodes"]
            failures = rules_at(report, "fail")
            if failures != expected_failures(stack, node):
                problems.append(f"{stack} on {name} fails {failures}")
            served[stack] += [] if failures else [name]
            cells.append(", ".join(failures) or node["frameworks"][0]["support"])
        print(f"| {name} |", " | ".join(cells), "|")

    for stack in options.stacks:
        report = check(options.cukiln, stack, served[stack])
        warnings = [finding for finding in report["findings"] if finding["level"] == "warn"]
        print(f"\n{stack}: {report['nodes'][0]['frameworks'][0]['name']}, CUDA {report['cuda']}")
        for warning in warnings:
            print(f"- {warning['rule']}: {warning['message']} {warning['nodes']}")
        if len(warnings) > MOST_WARNINGS:
            problems.append(f"{stack} has {len(warnings)} warnings")

    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
