// A kernel for programs.py to call, as a package's extension has one.

// nvcc 13 launches through these, which earlier runtimes lack. So this launches by hand.
#pragma weak __cudaGetKernel
#pragma weak __cudaLaunchKernel

__global__ void twice_kernel(float *numbers)
{
    numbers[threadIdx.x] *= 2;
}

extern "C" void twice(float *numbers)
{
    void *arguments[] = { &numbers };
    cudaLaunchKernel((const void *)twice_kernel, 1, 32, arguments, 0, 0);
}
