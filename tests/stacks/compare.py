#!/usr/bin/env python3
"""Compares the inventory of an image with what the real tools say inside it.

    tests/stacks/compare.py IMAGE [--cukiln PROGRAM] [--cuobjdump PROGRAM]

The image needs a shell and ldd. Exits with 1 if anything differs.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Each makes the framework load as many of its libraries as it will without a GPU.
IMPORTS = {
    "torch": "import torch; torch.backends.cudnn.version()",
    "tensorflow": "import tensorflow; tensorflow.config.list_physical_devices()",
    "jax": "import jax; jax.devices('cpu')",
    "cupy": "import cupy; from cupy_backends.cuda.libs import nvrtc, cublas; nvrtc.getVersion()",
}


class Image:
    def __init__(self, cukiln: Sequence[str], name: str) -> None:
        self.cukiln = cukiln
        self.name = name
        report = subprocess.run(
            [*cukiln, "check", "--json", "--binaries", name], stdout=subprocess.PIPE
        )
        self.inventory: Json = json.loads(report.stdout)["inventory"]

    def run(self, program: str, *arguments: str, flags: Sequence[str] = (), stdin: str = "") -> str:
        command = [*self.cukiln, "run", *flags, "--entrypoint", program, self.name, "--"]
        return subprocess.check_output([*command, *arguments], input=stdin, text=True)

    def for_each(self, paths: list[str], command: str, flags: Sequence[str] = ()) -> dict[str, str]:
        """What a shell command prints with $f set to each path."""
        script = f'while read -r f; do printf "\\0"; {command} </dev/null 2>&1; done; true'
        output = self.run("/bin/sh", "-c", script, flags=flags, stdin="\n".join([*paths, ""]))
        return dict(zip(paths, output.split("\0")[1:], strict=True))


def differences(what: str, ours: set[str], theirs: set[str]) -> Iterator[str]:
    if ours != theirs:
        yield f"{what}: only cukiln {sorted(ours - theirs)}, only the tool {sorted(theirs - ours)}"


def compare_with_cuobjdump(image: Image, cuobjdump: str) -> Iterator[str]:
    binaries = {binary["path"]: binary for binary in image.inventory["binaries"]}
    mount = ["-v", f"{cuobjdump}:/cuobjdump:ro"]
    listings = image.for_each(list(binaries), '/cuobjdump --list-elf --list-ptx "$f"', mount)
    for path, listing in listings.items():
        if "has been removed" in listing:
            yield f"{path}: this cuobjdump is too new: {re.findall('fatal.*', listing)[0]}"
            continue
        listed = re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE)
        theirs = {("sm_" if kind == "cubin" else "compute_") + name for name, kind in listed}
        # It also shows an a on some of cuBLAS 11's old cubins, though that suffix began with sm_90.
        theirs = {re.sub(r"^(sm_[1-8]\d)a", r"\1", code) for code in theirs}
        ours = {code for group in binaries[path]["fatbins"] for code in group["code"]}
        # --list-elf leaves the f out of a cubin's name.
        ours = {re.sub(r"^(sm_\d+)f", r"\1", code) for code in ours}
        yield from differences(f"{path}: architectures", ours, theirs)


def compare_with_ldd(image: Image) -> Iterator[str]:
    binaries = {item["path"]: item for item in image.inventory["binaries"] if "loads" in item}
    reports = image.for_each(list(binaries), 'ldd "$f"')
    found = {path: re.findall(r"\s(/\S+) \(0x", report) for path, report in reports.items()}
    real = image.for_each(sorted(set().union(*found.values())), 'readlink -f "$f"')
    for path, report in reports.items():
        loads = binaries[path]["loads"][1:]
        ours = {load["name"] for load in loads if load["path"] is None}
        yield from differences(f"{path}: missing", ours, set(re.findall(r"(\S+) => not f", report)))

        # ldd shows the loader itself, whether or not anything asks for it.
        ours = {load["path"] for load in loads if load["path"]}
        theirs = {real[library].strip() for library in found[path]}
        loaders = {library for library in ours | theirs if "/ld-" in library}
        yield from differences(f"{path}: found", ours - loaders, theirs - loaders)

        ours = {unmet["version"] for unmet in binaries[path]["unmet"] if "version" in unmet}
        theirs = set(re.findall(r"(?<!weak) version `(\S+)' not found", report))
        yield from differences(f"{path}: unmet versions", ours, theirs)


def compare_with_import(image: Image, framework: Json) -> Iterator[str]:
    """Where the process and the prediction have a library of one name, it must be one file."""
    code = IMPORTS[framework["name"]] + "; print(open('/proc/self/maps').read())"
    mapped = set(re.findall(r" (/\S+)$", image.run(framework["interpreter"], "-c", code), re.M))
    predicted = {load["path"] for load in framework["loads"] if load["path"]}
    names = {Path(path).name.split(".so")[0] for path in predicted if Path(path).match("lib*")}
    elsewhere = {path for path in mapped - predicted if Path(path).name.split(".so")[0] in names}
    print(
        f"{framework['name']}: {len(predicted & mapped)} of {len(predicted)} predicted files seen"
    )
    yield from differences(f"{framework['name']}: loaded from", set(), elsewhere)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--cukiln", default="build/cukiln")
    parser.add_argument("--cuobjdump", default=shutil.which("cuobjdump"))
    options = parser.parse_args()

    image = Image([options.cukiln], options.image)
    problems = list(compare_with_ldd(image))
    for framework in image.inventory["frameworks"]:
        if framework["name"] in IMPORTS:
            problems += compare_with_import(image, framework)
    if options.cuobjdump:
        problems += compare_with_cuobjdump(image, options.cuobjdump)
    else:
        print("architectures were not compared: there is no cuobjdump")

    binaries = image.inventory["binaries"]
    with_code = sum(bool(binary["fatbins"]) for binary in binaries)
    unresolved = sum(any(not load["path"] for load in item.get("loads", [])) for item in binaries)
    for problem in problems:
        print(problem)
    print(
        f"{len(binaries)} ELF files, {with_code} with GPU code, {unresolved} with unresolved"
        f" libraries; {len(problems)} differences"
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
