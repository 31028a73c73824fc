#include "builder/sandbox/emulation.h"

#include <elf.h>

#include "builder/sandbox/sandbox.h"
#include "support/file.h"
#include "support/text.h"

#define TRIAL SANDBOX_MOUNT_DIR "/trial"
#define HOST_REMEDY                                                                                \
    "have root install qemu-user-static and binfmt-support, or run Docker's setup-qemu-action"

const Cpu *emulation_get_cpu(void)
{
    return cpu_find(cpu_of_host()->machine == EM_AARCH64 ? "amd64" : "arm64");
}

/* A program that exits with 0. */
static bool write_trial(const char *path, const Cpu *cpu, GError **error)
{
    enum {
        ADDRESS = 0x400000
    };
    static const char x86_64[12] = "\x31\xff\xb8\x3c\0\0\0\x0f\x05";
    static const uint32_t aarch64[3] = { 0xd2800000, 0xd2800ba8, 0xd4000001 };
    struct Trial {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
        char code[sizeof aarch64];
    } file = {
        { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
          ET_EXEC,
          (Elf64_Half)cpu->machine,
          EV_CURRENT,
          ADDRESS + offsetof(struct Trial, code),
          sizeof file.header,
          .e_ehsize = sizeof file.header,
          sizeof file.segment,
          1 },
        { PT_LOAD, PF_R | PF_X, 0, ADDRESS, ADDRESS, sizeof file, sizeof file, 0x10000 },
    };
    memcpy(file.code, cpu->machine == EM_X86_64 ? (const void *)x86_64 : aarch64, sizeof file.code);
    return file_write(AT_FDCWD, path, &file, sizeof file, 0755, error);
}

/* In an empty image, since a handler is of no use if it needs the host's files. */
static bool run_trial(SandboxRuntime *runtime, const Store *store, bool *has_run, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(store), error);
    g_autofree char *path = folder ? g_build_filename(folder, "trial", NULL) : NULL;
    g_autoptr(Rootfs) empty = rootfs_new();
    Command command = { STRINGS(TRIAL), .mounts = (const Mount[]){ { path, TRIAL }, { 0 } },
                        .output = OUTPUT_QUIET };
    g_auto(Outcome) outcome = { 0 };
    if (!path || !write_trial(path, emulation_get_cpu(), error) ||
        !sandbox_try(&(Sandbox){ runtime, store, empty }, &command, &outcome, error))
        return false;
    *has_run = outcome.status == 0;
    return true;
}

static bool use_own_handler(SandboxRuntime *runtime, const Store *store, GError **error)
{
    g_autofree char *name = g_strconcat("qemu-", emulation_get_cpu()->name, NULL);
    g_autofree char *static_name = g_strconcat(name, "-static", NULL);
    g_autofree char *qemu = g_find_program_in_path(static_name) ?: g_find_program_in_path(name);
    SandboxMode mode;
    if (!sandbox_runtime_settle(runtime, store, &mode, error))
        return false;
    if (mode.isolation != ISOLATION_USERNS) {
        error_set(error, ERROR_USAGE, "its binfmt_misc has no QEMU, and a chroot has no other");
        return error_hint(error, HOST_REMEDY);
    }
    if (!qemu) {
        error_set(error, ERROR_USAGE, "its binfmt_misc has no QEMU, and %s is not on PATH",
                  static_name);
        return error_hint(error,
                          "install qemu-user-static; without root, unpack that package with "
                          "'dpkg -x' and put %s on PATH",
                          static_name);
    }
    sandbox_runtime_set_emulator(runtime, qemu);
    bool has_run = false;
    if (run_trial(runtime, store, &has_run, error) && has_run)
        return true;
    sandbox_runtime_set_emulator(runtime, NULL);
    if (!*error)
        error_set(error, ERROR_USAGE, "'%s' does not start in an image, as only a static one can",
                  qemu);
    return error_hint(error, HOST_REMEDY);
}

static bool find_handler(SandboxRuntime *runtime, const Store *store, GError **error)
{
    bool has_run = sandbox_runtime_get_emulator(runtime);
    if (has_run || !run_trial(runtime, store, &has_run, error))
        return has_run;
    if (has_run)
        sandbox_runtime_set_emulator(runtime, "");
    return has_run || use_own_handler(runtime, store, error);
}

bool emulation_prepare(SandboxRuntime *runtime, const Store *store, const json_t *config,
                       GError **error)
{
    Platform image = platform_from_json(config), host = platform_of_host();
    if (g_str_equal(image.architecture, host.architecture))
        return true;
    g_autoptr(GError) obstacle = NULL;
    if (!g_str_equal(image.architecture, emulation_get_cpu()->architecture)) {
        error_set(&obstacle, ERROR_USAGE, "cukiln emulates only amd64 and arm64");
        error_hint(&obstacle, "leave it out of --platform, or build it on a host of that kind and "
                              "use 'cukiln join'; copy steps and settings work anywhere");
    } else if (find_handler(runtime, store, &obstacle)) {
        return true;
    }
    error_take(error, &obstacle);
    error_recode(error, ERROR_USAGE);
    return error_wrap(error, "the image is for %s, whose programs this %s host cannot run",
                      image.architecture, host.architecture);
}
