"""Entries that only newer toolkits write, from the real nvcc and against the real cuobjdump."""

import json
import re
import subprocess
import sys

import check_parts as parts
import pytest
from harness import cached
from images import umoci_unpack

TOOLKIT = [
    *("nvidia-cuda-nvcc==13.5.37", "nvidia-cuda-cuobjdump==13.5.37", "nvidia-nvvm==13.5.79"),
    *("nvidia-cuda-crt==13.5.79", "nvidia-cuda-runtime==13.5.76", "nvidia-cuda-cccl==13.3.5.0.6"),
]
KERNEL = "__global__ void k(int *x) { *x += 1; }"
TILE_KERNEL = "#include <cuda_tile.h>\n__tile_global__ void k(int *x) { *x += 1; }"


def tool(name):
    def make(folder):
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*install, *TOOLKIT], check=True)

    return cached("cuda-13.5", make, TOOLKIT) / "nvidia/cu13/bin" / name


def program(codes, *flags, source=KERNEL):
    """A program whose only fatbin is the one that nvcc writes with these flags."""

    def make(folder):
        (folder / "k.cu").write_text(source)
        targets = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
        command = [tool("nvcc"), *flags, *targets, "-o", "fatbin", "k.cu"]
        subprocess.run(command, cwd=folder, check=True)

    fatbin = cached("fatbin-13.5", make, codes, flags, source, TOOLKIT) / "fatbin"
    content = ",".join(map(str, fatbin.read_bytes()))
    section = f'__attribute__((section(".nv_fatbin"), aligned(8))) const char f[] = {{{content}}};'
    return parts.library("train", section, program=True)


def concatenated(codes, *flags):
    return program(codes.split(), "-fatbin", "--concat", *flags)


def listed_by_cuobjdump(path):
    listing = subprocess.check_output([tool("cuobjdump"), path], text=True)
    entries = re.findall(r"Fatbin (elf|ptx) code:\s+=+\s+arch = sm_(\w+)", listing)
    return {f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in entries}


def check(cukiln, content, *flags, status=0):
    image = parts.image_of(cukiln.folder / "image", {"train": content}, Cmd=["/train"])
    return json.loads(cukiln("check", "--json", image, *flags, status=status).stdout)


@pytest.mark.parametrize(
    ("codes", "flags"),
    [
        ("sm_75 sm_80 sm_90a sm_120f compute_90", []),
        ("sm_100f sm_103 sm_120 sm_120a compute_75 compute_90a", ["--compress-mode=speed"]),
        ("sm_75 sm_80 sm_100 sm_120 compute_75 compute_80", ["-lineinfo", "-Xptxas=-O2"]),
    ],
)
def test_concatenated_code_is_what_cuobjdump_lists(cukiln, codes, flags):
    path = cukiln.folder / "train"
    path.write_bytes(concatenated(codes, *flags))
    assert b"concatenated" in subprocess.check_output([tool("cuobjdump"), path])
    image = parts.image_of(cukiln.folder / "image", {"train": path.read_bytes()})
    binaries = cukiln.json("check", image, "--binaries")["inventory"]["binaries"]
    ((fatbin,),) = [binary["fatbins"] for binary in binaries if binary["path"] == "/train"]
    assert set(fatbin["code"]) == listed_by_cuobjdump(path) == set(codes.split())


def test_concatenated_code_decides_the_verdict_both_ways(cukiln):
    check(cukiln, concatenated("sm_75 sm_80 sm_120"), "--node", "T4@620")
    report = check(cukiln, concatenated("sm_75 sm_80"), "--node", "H100@620", status=1)
    assert "only for sm_75, sm_80" in report["findings"][0]["message"]


def test_an_entry_of_an_unknown_kind_fails_no_gpu(cukiln):
    flags = "-std=c++20", "--enable-tile", "--tilefatbin"
    tile = program(["compute_100"], *flags, source=TILE_KERNEL)
    report = check(cukiln, tile, "--node", "B200@620", "--binaries")
    assert report["findings"] == []
    assert {gpu["support"] for gpu in report["serves"]["gpus"]} == {"unknown"}
    assert "sm_0" not in json.dumps(report)


@pytest.mark.parametrize(
    ("gpu", "left"), [("T4", "sm_75 sm_80"), ("RTX 5090", "sm_75 sm_80 sm_120 compute_90")]
)
def test_slimming_keeps_a_concatenation_whole(cukiln, busybox, gpu, left):
    (cukiln.folder / "libk.so").write_bytes(concatenated("sm_75 sm_80 sm_120 compute_90"))
    steps = [{"copy": {"from": "libk.so", "to": "/"}}]
    recipe = json.dumps({"base": busybox, "target": {"gpus": [gpu]}, "steps": steps})
    cukiln.build(recipe, "--slim", "--no-check", "--smoke=off", "-o", "oci:out:image")
    root = umoci_unpack(f"oci:{cukiln.folder}/out:image", cukiln.folder / "unpacked")
    assert listed_by_cuobjdump(root / "libk.so") == set(left.split())
