#!/usr/bin/env python3
"""Builds a workload of the benchmark whole and slimmed, and compares what cuobjdump extracts.

    PYTHONPATH=tests/e2e/lib:tests/bench tests/stacks/compare_slim.py reference|pip [GPU...]

Run it as root. Exits with 1 if anything differs. docs/performance.md has the results.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from harness import Cukiln, conda_prefix

DRIVER = "535.183.01"

# Prints a path, and then the hash and name of each cubin and PTX that matches, in order.
EXTRACT = """
while read -r file; do
    echo "$file"
    mkdir /tmp/code && cd /tmp/code
    /cuobjdump --all-fatbin --extract-elf "$1" --extract-ptx "$2" "$file" >/tmp/log 2>&1 </dev/null
    status=$?
    if [ $status != 0 ] && ! grep -q 'No .* file found to extract' /tmp/log; then
        cat /tmp/log >&2
        exit 1
    fi
    ls -v | xargs -r sha256sum
    cd / && rm -r /tmp/code
done
"""

# Runs in the slimmed image, with the rewritten paths on its input.
TRY = """
import base64, glob, hashlib, importlib.metadata, json, os, sys, torch
numbers = torch.arange(9.0).reshape(3, 3)
assert (numbers @ numbers).sum().item() == 486

unlisted, claims = set(sys.stdin.read().split()), []
for record in glob.glob(sys.prefix + "/conda-meta/*.json"):
    for file in json.load(open(record))["paths_data"]["paths"]:
        for key in {"sha256", "sha256_in_prefix"} & set(file):
            claims.append((sys.prefix + "/" + file["_path"], file[key]))
for wheel in importlib.metadata.distributions():
    for file in filter(lambda file: file.hash, wheel.files or []):
        claims.append((file.locate(), base64.urlsafe_b64decode(file.hash.value + "=").hex()))
hashes = {path: hashlib.file_digest(open(path, "rb"), "sha256").hexdigest() for path in unlisted}
for path, claim in claims:
    path = os.path.realpath(path)
    assert hashes.get(path, claim) == claim, path
    unlisted.discard(path)
assert not unlisted, unlisted
print(f"torch {torch.__version__} computes on the CPU, and its packages' hashes hold")
"""


def can_load(capability, name):
    """Stated anew, from NVIDIA's documentation. cuobjdump leaves the f out of a cubin's name."""
    number, suffix, kind = re.search(r"sm_(\d+)([af]?)\.(cubin|ptx)$", name).groups()
    number = int(number)
    if suffix == "a" and number >= 90:  # it also shows an a on some of cuBLAS 11's old cubins
        return number == capability
    same_family = number // 10 == capability // 10
    return number <= capability and (same_family or (kind == "ptx" and suffix != "f"))


def extract(cukiln, image, cuobjdump, paths, capabilities):
    """Path -> the (architecture and kind, hash) of the code that one of the GPUs might load."""
    wanted = [
        ",".join(
            f".sm_{number}"
            for number in range(30, 130)
            if any(can_load(capability, f"sm_{number}.{kind}") for capability in capabilities)
        )
        for kind in ("cubin", "ptx")
    ]
    run = ["run", "-i", "-v", f"{cuobjdump}:/cuobjdump:ro", "--entrypoint", "/bin/sh", image, "--"]
    output = cukiln(*run, "-c", EXTRACT, "sh", *wanted, stdin="\n".join([*paths, ""])).stdout
    code = {}
    for line in output.splitlines():
        if line.startswith("/"):
            found = code[line] = []
        else:
            found.append((re.search(r"sm_\w+\.\w+$", line)[0], line.split()[0]))
    # Cubins and PTX are numbered apart, so only the order within one architecture and kind holds.
    return {path: sorted(found, key=lambda item: item[0]) for path, found in code.items()}


def compare(cukiln, whole, slimmed, cuobjdump):
    """`slimmed` maps images to their builds' "slim". Yields each, a count and what differs."""
    capabilities = {
        image: int(slim["capabilities"][0].replace(".", "")) for image, slim in slimmed.items()
    }
    paths = {image: [file["path"] for file in slim["rewritten"]] for image, slim in slimmed.items()}
    every_path = sorted(set().union(*paths.values()))
    before = extract(cukiln, whole, cuobjdump, every_path, capabilities.values())
    for image, capability in capabilities.items():
        after = extract(cukiln, image, cuobjdump, paths[image], [capability])
        count, differing = 0, []
        for path in paths[image]:
            old, new = (
                [c for c in code[path] if can_load(capability, c[0])] for code in (before, after)
            )
            count += len(old)
            if old != new or not old:
                differing.append(path)
        yield image, count, differing


def main():
    from workload import open_workload

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["reference", "pip"])
    parser.add_argument("gpus", nargs="*", default=["T4", "A100", "H100"])
    parser.add_argument("--store", type=Path, help="keep the images there, for another run")
    options = parser.parse_args()
    # cuobjdump 13 refuses the sm_35 in CUDA 11's libraries.
    cuobjdump = conda_prefix("cuobjdump", "cuda-cuobjdump=12.9", no_deps=True) / "bin/cuobjdump"

    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
        open_workload(options.workload, Path(scratch)) as workload,
    ):
        cukiln = Cukiln(
            Path(scratch, "context"), (options.store or Path(scratch, "store")).resolve()
        )
        cukiln.timeout = None
        workload.write(cukiln.folder, workload.base)

        def build(name, gpu, *flags):
            return cukiln.json("build", "-t", name, "--node", f"{gpu}@{DRIVER}", *flags)

        size = build("whole", options.gpus[0])["size"]
        print(f"whole: {size / 1e9:.2f} GB", flush=True)
        slimmed = {}
        for gpu in options.gpus:
            result = build(gpu.lower(), gpu, "--slim")
            slim = slimmed[gpu.lower()] = result["slim"]
            print(
                f"{gpu}: {result['size'] / 1e9:.2f} GB, {result['size'] / size:.1%} of the whole;"
                f" {slim['size'] / 1e9:.2f} GB removed from {slim['files']} files",
                flush=True,
            )

        status = 0
        for image, count, differing in compare(cukiln, "whole", slimmed, cuobjdump):
            print(f"{image}: {count} cubins and PTX compared; files that differ: {differing}")
            paths = "\n".join(file["path"] for file in slimmed[image]["rewritten"])
            python = ["run", "-i", "--entrypoint", "python3", image, "--", "-c", TRY]
            print(f"{image}: {cukiln(*python, stdin=paths).stdout}", end="", flush=True)
            status |= bool(differing)
    return status


if __name__ == "__main__":
    sys.exit(main())
