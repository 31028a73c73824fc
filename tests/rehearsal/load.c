/* load FILE: launches the kernel k of a module, finding the driver's functions as Python does. */
#include <dlfcn.h>
#include <stdio.h>

#include "builder/smoke/probe/old_glibc.h"

int main(int argc, char **argv)
{
    static char code[1 << 16], version[80];
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!file || !fread(code, 1, sizeof code - 1, file) || !cuda || !nvml)
        return 2;
    int (*get_version)(char *, unsigned) = dlsym(nvml, "nvmlSystemGetDriverVersion");
    int (*load)(void **, const char *) = dlsym(cuda, "cuModuleLoadData");
    int (*find)(void **, void *, const char *) = dlsym(cuda, "cuModuleGetFunction");
    int (*launch)(void *, int, int, int, int, int, int, int) = dlsym(cuda, "cuLaunchKernel");
    int (*get_name)(int, const char **) = dlsym(cuda, "cuGetErrorName");

    void *module, *kernel;
    const char *name;
    get_version(version, sizeof version);
    int error = load(&module, code) ?: find(&kernel, module, "k") ?: launch(kernel, 1, 1, 1, 32, 1, 1, 0);
    get_name(error, &name);
    printf("driver %s\n%s\n", version, name);
    return error != 0;
}
