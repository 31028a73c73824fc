"""The probe's kernel and declarations, held against NVIDIA's own tools and headers."""

import subprocess

import pytest
import smoke_parts as parts
from harness import PROJECT

KERNEL = PROJECT / "builder/smoke/probe/data/kernel.ptx"

KERNEL_IN_CUDA_C = """
extern "C" __global__ void multiply_add(float *values, unsigned count, float factor)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = values[i] * factor + (float)i;
}
"""

CONFORMANCE = """
#include <cuda.h>
#include <cuda_runtime_api.h>
#include "builder/smoke/probe/cuda_api.h"

#define SAME_TYPE(result, name, ...) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);
DRIVER_FUNCTIONS(SAME_TYPE)
RUNTIME_FUNCTIONS(SAME_TYPE)

/* The headers turn some names into others, such as cuMemAlloc into cuMemAlloc_v2. */
#define TEXT(name) #name
#define SAME_NAME(result, name, ...) same &= !__builtin_strcmp(#name, TEXT(name));

int main(void)
{
    int same = (int)ATTRIBUTE_CAPABILITY_MAJOR == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR &&
               (int)ATTRIBUTE_CAPABILITY_MINOR == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR &&
               (int)COPY_TO_DEVICE == cudaMemcpyHostToDevice &&
               (int)COPY_TO_HOST == cudaMemcpyDeviceToHost;
    DRIVER_FUNCTIONS(SAME_NAME)
    RUNTIME_FUNCTIONS(SAME_NAME)
    return !same;
}
"""


def machine_code(cubin):
    dump = ["readelf", "-x", ".text.multiply_add", cubin]
    code = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    assert "0x00000000" in code
    return code


@pytest.mark.parametrize("gpu", ["sm_75", "sm_86"])
def test_ptxas_assembles_the_kernel(tmp_path, gpu):
    subprocess.run(["ptxas", "-arch", gpu, KERNEL, "-o", tmp_path / "ptx.cubin"], check=True)
    assert machine_code(tmp_path / "ptx.cubin")


def test_kernel_is_the_machine_code_that_nvcc_makes_of_its_formula(tmp_path):
    (tmp_path / "kernel.cu").write_text(KERNEL_IN_CUDA_C)
    for source, cubin in [(tmp_path / "kernel.cu", "c.cubin"), (KERNEL, "ptx.cubin")]:
        subprocess.run(
            ["nvcc", "-cubin", "-arch=sm_80", source, "-o", tmp_path / cubin], check=True
        )
    assert machine_code(tmp_path / "ptx.cubin") == machine_code(tmp_path / "c.cubin")


def test_declarations_match_nvidias_headers(tmp_path):
    headers = parts.wheels() / "13/nvidia/cu13/include"
    command = ["cc", f"-I{PROJECT}", f"-I{headers}", "-xc", "-", "-o", tmp_path / "conformance"]
    subprocess.run(command, input=CONFORMANCE, text=True, check=True)
    subprocess.run([tmp_path / "conformance"], check=True)
