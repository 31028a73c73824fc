#include "image/cpu.h"

#include <elf.h>

static const Cpu cpus[] = {
    { "amd64", "x86_64", EM_X86_64, "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2", "linux-64" },
    { "arm64", "aarch64", EM_AARCH64, "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1",
      "linux-aarch64" },
    { "ppc64le", "ppc64le", EM_PPC64, "powerpc64le-linux-gnu", "/lib64/ld64.so.2",
      "linux-ppc64le" },
    { "riscv64", "riscv64", EM_RISCV, "riscv64-linux-gnu", "/lib/ld-linux-riscv64-lp64d.so.1",
      "linux-riscv64" },
};

const Cpu *cpu_find(const char *architecture)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cpus); i++) {
        if (g_str_equal(cpus[i].architecture, architecture))
            return &cpus[i];
    }
    return NULL;
}

const Cpu *cpu_of_platform(Platform platform)
{
    return cpu_find(platform.architecture) ?: cpus;
}

const Cpu *cpu_of_config(const json_t *config)
{
    return cpu_of_platform(platform_from_json(config));
}

const Cpu *cpu_of_host(void)
{
    return cpu_of_platform(platform_of_host());
}
