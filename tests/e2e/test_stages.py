"""A recipe's `stages`: compile in one, ship in another."""

import json
import shutil

from channel import Channel, FileServer
from check_parts import toolkit_folder, toolkit_runtime
from images import write_layout

KERNEL = """
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" void run(float *x) { twice<<<1, 32>>>(x); }
"""


def test_a_kernel_is_compiled_for_the_target_and_checked_in_the_image(cukiln, built_base, debian):
    compilers = built_base("debian-g++", f"base: {debian}\nsteps: [apt: [g++]]")
    toolkit = toolkit_folder()
    for part in ("bin", "nvvm", "include"):
        shutil.copytree(toolkit / part, cukiln.folder / "toolkit" / part)
    (cukiln.folder / "toolkit/targets").symlink_to(".")
    cukiln.write("twice.cu", KERNEL)
    runtime = write_layout(
        cukiln.folder / "runtime", toolkit_runtime(13, "13.0.96"), env={"CUDA_VERSION": "13.0.1"}
    )
    compile_kernel = (
        "arch=${CUDAARCHS%%-*}; /cuda/bin/nvcc -I/cuda/include -I/cuda/include/cccl -shared "
        "-Xcompiler=-fPIC -cudart=none -cudadevrt=none -gencode=arch=compute_$arch,code=sm_$arch "
        "-o /libtwice.so /twice.cu"
    )
    steps = [
        {"copy": {"from": "toolkit", "to": "/cuda"}},
        {"copy": {"from": "twice.cu", "to": "/"}},
    ]
    recipe = {
        "target": {"driver": "580", "gpus": ["A100"]},
        "stages": {"devel": {"base": compilers, "steps": [*steps, {"run": compile_kernel}]}},
        "base": runtime,
        "steps": [{"copy": {"stage": "devel", "from": "/libtwice.so", "to": "/app/"}}],
    }
    built = cukiln.build(json.dumps(recipe), "-t", "twice")
    assert built["check"]["verdict"] != "fail"
    assert built["size"] < 2e6
    other = cukiln.json("check", "twice", "--gpu", "T4", status=1)
    assert [f["path"] for f in other["findings"] if f["level"] == "fail"] == ["/app/libtwice.so"]


def test_a_stage_gets_the_cuda_version_of_the_image(cukiln, registry, busybox):
    repository = f"{registry.host}/stages/nvidia/cuda"
    for version, flavour in [("12.4.1", "runtime"), ("12.4.1", "devel"), ("12.6.3", "devel")]:
        base = {"base": busybox, "env": {"CUDA_VERSION": version}}
        tag = f"{repository}:{version}-{flavour}-ubuntu22.04"
        cukiln.build(json.dumps(base), "--no-check", "--push", "-t", tag)
    recipe = f"""
        stages:
          devel: {{base: "{repository}:*-devel-*", steps: [run: echo $CUDA_VERSION > /version]}}
        base: "{repository}:*-runtime-*"
        steps: [copy: {{stage: devel, from: /version, to: /}}]
        """
    cukiln.build(recipe, "-t", "matched")
    assert cukiln.shell("matched", "cat /version") == "12.4.1\n"


def test_a_stages_packages_are_locked(cukiln, debian):
    channel = Channel(cukiln.folder / "channels/conda-forge")
    channel.add("tool", "1.0")
    with FileServer(cukiln.folder / "channels") as server:
        recipe = f"""
            mirrors: {{conda: "{server.url}"}}
            stages:
              tools: {{base: "{debian}", steps: [conda: [tool]]}}
            base: "{debian}"
            steps: [copy: {{stage: tools, from: /opt/conda/share/tool, to: /}}]
            """
        cukiln.write("cukiln.yaml", recipe)
        cukiln("lock")
        channel.add("tool", "2.0")
        cukiln.build(recipe, "--locked", "-t", "locked")
    assert cukiln.shell("locked", "cat /tool") == "1.0 0\n"


def test_a_stage_can_name_only_earlier_ones(cukiln):
    recipe = (
        "base: scratch\nstages:\n  a: {base: scratch, steps: [copy: {stage: a, from: x, to: y}]}"
    )
    error = cukiln.build(recipe, status=2)["error"]
    assert "cukiln.yaml:3:44: there is no stage 'a'" in error["message"]
