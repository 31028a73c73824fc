#include "builder/doctor.h"

#include <sys/statvfs.h>

#include "builder/install/conda/micromamba.h"
#include "builder/install/pip/uv.h"
#include "builder/sandbox/emulation.h"
#include "builder/sandbox/host_probe.h"
#include "builder/smoke/host_gpu.h"
#include "registry/credentials.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/size.h"
#include "support/spawn.h"
#include "support/text.h"

/* Downloads, files and layers of one PyTorch stack. */
#define USUAL_NEED UINT64_C(20000000000)

/* Each gives what it found, or else NULL and an error whose hint is the remedy. */
typedef char *(*Examiner)(const Store *store, GError **error);

static char *say_if(bool works, const char *text)
{
    return works ? g_strdup(text) : NULL;
}

static char *examine_apparmor(G_GNUC_UNUSED const Store *store, GError **error)
{
    return say_if(idmap_check_apparmor(error), "does not restrict your user namespaces");
}

static char *examine_namespaces(G_GNUC_UNUSED const Store *store, GError **error)
{
    return say_if(host_probe_namespaces(error), "steps get their own processes and mounts");
}

static char *examine_ids(G_GNUC_UNUSED const Store *store, GError **error)
{
    return say_if(idmap_check_ranges(error), "files can have their real owners");
}

static char *examine_seccomp(G_GNUC_UNUSED const Store *store, GError **error)
{
    return say_if(host_probe_interception(error), "owners and /proc can be emulated if need be");
}

static char *examine_overlay(const Store *store, GError **error)
{
    return say_if(host_probe_overlay(store, error), "trees can be stacked without copying");
}

static char *examine_owners(const Store *store, GError **error)
{
    return say_if(host_probe_owners(store, error), "the trees' disk keeps them");
}

static char *examine_disk(const char *folder, const char *flag, GError **error)
{
    struct statvfs disk;
    /* Some FUSE filesystems report no size at all. */
    if (statvfs(folder, &disk) < 0 || !disk.f_blocks)
        return g_strdup_printf("'%s' is on a disk that does not tell its size", folder);
    uint64_t free_size = (uint64_t)disk.f_bavail * disk.f_frsize;
    g_autofree char *fact =
        g_strdup_printf("'%s' has %s free", folder, size_format(free_size).text);
    if (free_size >= USUAL_NEED)
        return g_steal_pointer(&fact);
    error_set(error, ERROR_FAILED, "%s, and a CUDA stack can take %s", fact,
              size_format(USUAL_NEED).text);
    error_hint(error, "make room with 'cukiln gc', or choose a larger disk with %s", flag);
    return NULL;
}

static char *examine_store(const Store *store, GError **error)
{
    return store_require_writable(store, error)
               ? examine_disk(store_get_dir(store), "--store", error)
               : NULL;
}

static char *examine_work_dir(const Store *store, GError **error)
{
    return examine_disk(store_get_trees_dir(store), "--work-dir", error);
}

static bool has_download(const Store *store, const char *name)
{
    g_autofree char *folder = g_build_filename(store_get_dir(store), "cache", name, NULL);
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    return names && names->len;
}

static char *examine_micromamba(const Store *store, GError **error)
{
    g_autofree char *path = micromamba_find_on_host();
    if (!path && has_download(store, "micromamba"))
        return g_strdup("the store has one");
    g_auto(SpawnResult) version = { 0 };
    if (!path)
        error_set(error, ERROR_NOT_FOUND,
                  "not on PATH, so a conda step downloads it unless its base has one");
    else if (spawn_try(&(Spawn){ STRINGS(path, "--version") }, &version, error) &&
             micromamba_check_version(version.output, error))
        return g_strdup_printf("%s is version %s", path, g_strchomp(version.output));
    else
        error_wrap(error, "cannot use '%s'", path);
    error_hint(error, "without access to GitHub, put micromamba 2.9 or newer on PATH, or set "
                      "'mirrors.micromamba'");
    return NULL;
}

static char *examine_uv(const Store *store, GError **error)
{
    const char *chosen = g_getenv("CUKILN_UV");
    if (!chosen || !*chosen)
        return g_strdup(has_download(store, "uv") ? "the store has one"
                                                  : "the first pip step fetches " PIP_UV_VERSION
                                                    " from its index");
    if (access(chosen, X_OK) == 0)
        return g_strdup_printf("CUKILN_UV names %s", chosen);
    error_errno(error, "cannot run '%s', which CUKILN_UV names", chosen);
    error_hint(error, "unset CUKILN_UV");
    return NULL;
}

static char *examine_mmdebstrap(G_GNUC_UNUSED const Store *store, GError **error)
{
    char *path = g_find_program_in_path("mmdebstrap");
    if (!path) {
        error_set(error, ERROR_NOT_FOUND, "not on PATH, and 'bootstrap:' bases need it");
        error_hint(error, "sudo apt-get install mmdebstrap debian-archive-keyring");
    }
    return path;
}

static char *examine_driver(const Store *store, GError **error)
{
    g_autoptr(HostGpu) gpu = host_gpu_find(store, error);
    if (!gpu)
        error_wrap(error, "smoke tests are skipped");
    return gpu ? g_strdup_printf("%s starts, and sees a GPU", gpu->libcuda) : NULL;
}

static char *examine_login(const char *registry, GError **error)
{
    g_autoptr(Credentials) credentials = credentials_find(registry, error);
    if (credentials && !credentials_are_anonymous(credentials))
        return g_strdup_printf("%s has a login for %s", credentials->source, registry);
    if (credentials) {
        g_autofree char *quoted = g_shell_quote(registry);
        error_set(error, ERROR_NOT_FOUND, "no login for %s, so only public images can be pulled",
                  registry);
        error_hint(error, "cukiln login %s", quoted);
    }
    return NULL;
}

static void add_check(json_t *checks, const char *name, const char *finding, const GError *error,
                      bool is_vital)
{
    const char *status = !error ? "pass" : is_vital ? "fail" : "warn";
    json_array_append_new(checks,
                          json_pack("{s:s, s:s, s:o, s:o}", "name", name, "status", status,
                                    "message", json_text(error ? error->message : finding), "fix",
                                    json_text(error ? error_get_hint(error) : NULL)));
}

static void examine_host(const Host *host, json_t *checks)
{
    static const struct {
        const char *name;
        Examiner examine;
        bool needs_store, is_vital;
    } parts[] = {
        { "apparmor", examine_apparmor },
        { "namespaces", examine_namespaces },
        { "id-ranges", examine_ids },
        { "seccomp", examine_seccomp },
        { "overlay", examine_overlay, true },
        { "owners", examine_owners, true, .is_vital = true },
        { "store", examine_store, true },
        { "work-dir", examine_work_dir, true },
        { "micromamba", examine_micromamba, true },
        { "uv", examine_uv, true },
        { "mmdebstrap", examine_mmdebstrap },
        { "driver", examine_driver, true },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        if (!host && parts[i].needs_store)
            continue;
        g_autoptr(GError) error = NULL;
        g_autofree char *finding = parts[i].examine(host ? host->store : NULL, &error);
        add_check(checks, parts[i].name, finding, error, parts[i].is_vital);
    }
}

static void examine_sandbox(const Host *host, json_t *checks)
{
    g_autoptr(GError) error = NULL;
    SandboxMode mode;
    sandbox_runtime_settle(host->sandboxes, host->store, &mode, &error);
    g_autofree char *flags = sandbox_runtime_dup_flags(host->sandboxes);
    g_autofree char *finding = g_strconcat("steps run with ", flags, NULL);
    add_check(checks, "sandbox", finding, error, true);
}

/* Most hosts never build for the other CPU, so to lack it is no warning. */
static void examine_emulation(const Host *host, json_t *checks)
{
    const char *cpu = emulation_get_cpu()->architecture;
    json_auto_t *config = json_pack("{s:s}", "architecture", cpu);
    g_autoptr(GError) obstacle = NULL;
    emulation_prepare(host->sandboxes, host->store, config, &obstacle);
    const char *qemu = sandbox_runtime_get_emulator(host->sandboxes);
    g_autofree char *finding =
        !qemu   ? g_strdup_printf("none, which only a build for %s needs%s; %s", cpu,
                                strchr(obstacle->message, ':') ?: "",
                                error_get_hint(obstacle) ?: "mend the sandbox first")
        : *qemu ? g_strdup_printf("%s runs under %s, in a binfmt_misc of cukiln's own", cpu, qemu)
                : g_strdup_printf("%s runs through the host's binfmt_misc", cpu);
    add_check(checks, "emulation", finding, NULL, false);
}

static const char *find_worst(const json_t *checks)
{
    const char *worst = "pass";
    size_t i;
    json_t *check;
    json_array_foreach (checks, i, check) {
        const char *status = json_get_text(check, "status");
        if (!g_str_equal(status, "pass") && !g_str_equal(worst, "fail"))
            worst = status;
    }
    return worst;
}

json_t *doctor_examine(const Host *host, const GError *host_error, const char *const *registries)
{
    json_t *checks = json_array();
    examine_host(host, checks);
    for (; *registries; registries++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *finding = examine_login(*registries, &error);
        add_check(checks, "credentials", finding, error, false);
    }
    if (host) {
        examine_emulation(host, checks);
        examine_sandbox(host, checks);
    } else {
        add_check(checks, "store", NULL, host_error, true);
    }
    return json_pack("{s:s, s:o, s:o}", "verdict", find_worst(checks), "sandbox",
                     host ? sandbox_runtime_describe(host->sandboxes) : json_null(), "checks",
                     checks);
}
