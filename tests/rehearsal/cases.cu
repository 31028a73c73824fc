// cases STEP...: does each step on the GPU, and exits with 1 at the first that fails.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t free_at_first, least_free;

__global__ void count_up(int *number)
{
    ++*number;
}

static void check(cudaError_t error)
{
    if (error) {
        fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void expect(int *number, int wanted)
{
    int found;
    check(cudaMemcpy(&found, number, sizeof found, cudaMemcpyDeviceToHost));
    if (found != wanted) {
        fprintf(stderr, "AssertionError: %d is not %d\n", found, wanted);
        exit(1);
    }
}

static void *allocate(size_t size)
{
    void *memory;
    size_t total;
    check(cudaMalloc(&memory, size));
    check(cudaMemGetInfo(&least_free, &total));
    return memory;
}

static void take_step(const char *step, int *number)
{
    static int expected;
    if (strcmp(step, "launch") == 0) {
        count_up<<<1, 1>>>(number);
        check(cudaGetLastError());
        expected++;
    } else if (strcmp(step, "try-launch") == 0) {
        count_up<<<1, 1>>>(number);
        expected += cudaGetLastError() == cudaSuccess;
    } else if (strcmp(step, "store") == 0) {
        expected = 7;
        check(cudaMemcpy(number, &expected, sizeof expected, cudaMemcpyHostToDevice));
    } else if (strcmp(step, "verify") == 0) {
        expect(number, expected);
    } else if (strcmp(step, "wait") == 0) {
        check(cudaMemset(number, 1, sizeof *number));
        for (char flag = 0; !flag;)
            check(cudaMemcpy(&flag, number, 1, cudaMemcpyDeviceToHost));
    } else if (strcmp(step, "pinned") == 0) {
        int *pinned;
        check(cudaMallocHost(&pinned, sizeof *pinned));
        *pinned = 0;
        count_up<<<1, 1>>>(pinned);
        check(cudaDeviceSynchronize());
        if (*pinned != 1)
            exit(1);
    } else if (strcmp(step, "share") == 0) {
        cudaIpcMemHandle_t handle;
        check(cudaIpcGetMemHandle(&handle, number));
    } else if (strcmp(step, "second-gpu") == 0) {
        check(cudaSetDevice(1));
    } else if (strstr(step, "GiB")) {
        size_t gibibytes = 0;
        while (*step != 'G')
            gibibytes = gibibytes * 10 + *step++ - '0';
        allocate(gibibytes << 30);
    } else {
        fprintf(stderr, "ValueError: no step is called %s\n", step);
        exit(1);
    }
}

int main(int, char **argv)
{
    size_t total;
    check(cudaMemGetInfo(&free_at_first, &total));
    int *number = (int *)allocate(sizeof *number);
    check(cudaMemset(number, 0, sizeof *number));
    while (*++argv)
        take_step(*argv, number);
    printf("peak %zu\n", free_at_first - least_free);
}
