#!/usr/bin/env python3
"""Builds real PyTorch for each CUDA, and rehearses programs.py on nodes that it may not suit.

    tests/rehearsal/verdicts.py [--cukiln PROGRAM] [--model FOLDER] [STACK...]

Each STACK is a recipe beside this file. Needs nvcc 13, and downloads distilgpt2 unless FOLDER has
it. Exits with 1 if any outcome is not the expected one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
STACKS = ["cuda11", "cuda12", "cuda13"]
A100, H100, T4 = "A100@580.65.06", "H100@580.65.06", "T4@580.65.06"
# A node that each stack has no code for, and one whose driver is too old for it.
LACKING = {"cuda11": "sm_30@470.256.02", "cuda12": "P100@535.183.01", "cuda13": "V100@580.65.06"}
TOO_OLD = {"cuda11": "T4@418.165.02", "cuda12": "T4@470.256.02", "cuda13": "T4@535.183.01"}
# A driver that runs it, but cannot compile the PTX of nvcc 13.0.
OLDER_PTX = {"cuda11": "A100@535.183.01", "cuda12": "A100@570.86.15"}
# The first asserts on its values, and the second calls cuSOLVER.
INCONCLUSIVE = ["policy_gradient", "principal_components"]
FIRST_FAULTY = "flash_attention_in_bfloat16"


def list_cases(stack, healthy):
    """Programs, a node, the status, and words of the reason."""
    yield [name for name in healthy if name not in INCONCLUSIVE], A100, "clear", ""
    for name in INCONCLUSIVE:
        yield [name], A100, "inconclusive", ""
    yield ["resnet", "attention", "extension_left_alone"], H100, "clear", ""
    yield ["resnet", "attention", "extension_as_ptx", "triton_kernel"], T4, "clear", ""
    yield [FIRST_FAULTY, "extension_for_sm_80", "model_of_40_gb"], A100, "clear", "37."
    yield ["linear_regression"], LACKING[stack], "failed", "no kernel image"
    yield ["linear_regression"], TOO_OLD[stack], "failed", "too old"
    if stack in OLDER_PTX:
        yield ["extension_as_ptx"], OLDER_PTX[stack], "failed", "unsupported toolchain"
    yield [FIRST_FAULTY], T4, "failed", "No available kernel"
    yield ["extension_for_sm_80"], H100, "failed", "no kernel image"
    yield ["model_of_40_gb"], T4, "failed", "out of memory"
    yield ["compiled_without_a_compiler"], A100, "failed", "C compiler"
    yield ["asserted_value"], A100, "inconclusive", "AssertionError"


def compile_extensions(folder):
    """They name no runtime, so that each stack's own serves them, as it does a real extension."""
    for code in "sm_80", "compute_75":
        flags = ["--cudart=none", "-shared", "-Xcompiler=-fPIC"]
        target = f"-gencode=arch=compute_{code.split('_')[1]},code={code}"
        output = f"{folder}/lib{code}.so"
        subprocess.run(["nvcc", *flags, target, HERE / "extension.cu", "-o", output], check=True)


def judge(cukiln, stack, flags):
    image = f"localhost/stack/{stack}"
    command = ["--", "python", "/tests/programs.py"]
    names = subprocess.check_output(
        [cukiln, "run", "-q", *flags, image, *command], text=True
    ).split()
    for programs, node, status, words in list_cases(stack, names[: names.index(FIRST_FAULTY)]):
        rehearse = [cukiln, "rehearse", "--json", "-q", "--node", node, *flags, image]
        output = subprocess.run([*rehearse, *command, *programs], capture_output=True).stdout
        (probe,) = json.loads(output)["probes"]
        is_right = probe["status"] == status and words in probe["reason"]
        title = " ".join(programs) if len(programs) < 5 else f"{len(programs)} programs"
        print("right" if is_right else "WRONG", f"{stack} {node} {title}:", end=" ")
        print(probe["status"], probe["reason"][:200], flush=True)
        yield is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cukiln", default="build/cukiln")
    parser.add_argument("--model")
    parser.add_argument("--built", action="store_true", help="the store has the images")
    parser.add_argument("stacks", nargs="*", default=STACKS)
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as extensions:
        compile_extensions(extensions)
        flags = ["-v", f"{HERE}:/tests", "-v", f"{extensions}:/built", "-e", "EXTENSIONS=/built"]
        flags += [f"--env={name}" for name in os.environ if name.startswith("HF_")]
        if options.model:
            flags += ["-v", f"{options.model}:/model", "-e", "MODEL=/model"]
        for stack in options.stacks:
            build = ["build", "-f", HERE / f"{stack}.yaml", "-t", f"localhost/stack/{stack}"]
            if not options.built:
                subprocess.run([options.cukiln, *build], check=True)
            results += judge(options.cukiln, stack, flags)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
