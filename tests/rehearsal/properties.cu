// Prints the GPU's properties. It has no kernel, so a C compiler builds it for any CUDA's headers.
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void)
{
    struct {
        struct cudaDeviceProp gpu;
        int after;
    } it = { .after = 7 };
    int runtime, driver;
    cudaError_t error = cudaGetDeviceProperties(&it.gpu, 0);
    if (error)
        return puts(cudaGetErrorString(error)) > 0;
    cudaRuntimeGetVersion(&runtime);
    cudaDriverGetVersion(&driver);
    printf("%s, sm_%d%d, %zu GiB, %d of %d threads and %zu KiB, CUDA %d on %d\n", it.gpu.name,
           it.gpu.major, it.gpu.minor, it.gpu.totalGlobalMem >> 30, it.gpu.multiProcessorCount,
           it.gpu.maxThreadsPerMultiProcessor, it.gpu.sharedMemPerBlockOptin >> 10, runtime, driver);
    return it.after != 7;
}
