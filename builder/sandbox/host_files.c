#include "builder/sandbox/host_files.h"

#include <elf.h>

#include "builder/sandbox/emulation.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

/* A copy, so that the command may write to it and any user may read it. */
static bool mount_text(Launch *launch, const char *target, const char *text, GError **error)
{
    g_autofree char *name = g_path_get_basename(target);
    g_autofree char *copy = g_build_filename(launch->folder, name, NULL);
    launch_add_mount(launch, copy, target, true);
    return file_write(AT_FDCWD, copy, text, strlen(text), 0644, error);
}

static bool mount_resolver(const SandboxSettings *settings, Launch *launch, GError **error)
{
    g_autofree char *servers = file_read_text(AT_FDCWD, "/etc/resolv.conf", 64 * MIB, NULL);
    g_autofree char *own = file_read_text(AT_FDCWD, "/etc/hosts", 64 * MIB, NULL);
    /* The added names go first, where they win. */
    g_autofree char *added = settings && settings->hosts ? g_strjoinv("\n", settings->hosts) : NULL;
    g_autofree char *hosts = added ? g_strconcat(added, "\n", own, NULL) : g_strdup(own);
    return (!servers || mount_text(launch, "/etc/resolv.conf", servers, error)) &&
           (!hosts || mount_text(launch, "/etc/hosts", hosts, error));
}

/* QEMU before 8.1 shows the host's, on which PyTorch crashes. This is a Neoverse N1's. */
static bool mount_arm_cpuinfo(const Sandbox *sandbox, Launch *launch, GError **error)
{
    if (!launch->emulator || !launch->has_namespaces ||
        emulation_get_cpu()->machine != EM_AARCH64 ||
        rootfs_read_machine(sandbox->rootfs) != EM_AARCH64)
        return true;
    g_autoptr(GString) text = g_string_new(NULL);
    for (long i = 0; i < sysconf(_SC_NPROCESSORS_CONF); i++)
        g_string_append_printf(text,
                               "processor\t: %ld\nBogoMIPS\t: 50.00\n"
                               "Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp "
                               "asimdhp cpuid asimdrdm asimddp\n"
                               "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\n"
                               "CPU part\t: 0xd0c\nCPU revision\t: 1\n\n",
                               i);
    return mount_text(launch, "/proc/cpuinfo", text->str, error);
}

static void pass_proxies(Launch *launch)
{
    for (const char *const *name =
             STRINGS("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy");
         *name; name++) {
        /* Programs differ in which case they read. */
        g_autofree char *upper = g_ascii_strup(*name, -1);
        const char *value = g_getenv(*name) ?: g_getenv(upper);
        if (!value)
            continue;
        launch->env = g_environ_setenv(launch->env, *name, value, FALSE);
        launch->env = g_environ_setenv(launch->env, upper, value, FALSE);
    }
}

static bool append_certificates(GString *bundle, const char *path, GError **error)
{
    g_autofree char *text = path ? file_read_text(AT_FDCWD, path, 64 * MIB, error) : g_strdup("");
    if (text)
        g_string_append_printf(bundle, "%s\n", text);
    return text != NULL;
}

static bool mount_certificates(const Network *network, const Rootfs *rootfs, Launch *launch,
                               GError **error)
{
    /* The image's own stay trusted, since the variables below take the place of its bundle. */
    g_autofree char *own = rootfs_read_text(rootfs, "/etc/ssl/certs/ca-certificates.crt", NULL);
    g_autoptr(GString) bundle = g_string_new(own);
    if (!append_certificates(bundle, network_get_host_ca_bundle(), error) ||
        !append_certificates(bundle, network->ca_file, error))
        return false;
    for (const char *const *name =
             STRINGS("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
                     "CONDA_SSL_VERIFY", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS");
         *name; name++)
        launch->env = g_environ_setenv(launch->env, *name, SANDBOX_CA_BUNDLE, FALSE);
    return mount_text(launch, SANDBOX_CA_BUNDLE, bundle->str, error);
}

static bool mount_secrets(const GPtrArray *secrets, Launch *launch, GError **error)
{
    g_autofree char *folder = g_build_filename(launch->folder, "secrets", NULL);
    if (mkdir(folder, 0755) < 0 || chmod(folder, 0755) < 0)
        return error_errno(error, "cannot create '%s'", folder);
    for (guint i = 0; i < secrets->len; i++) {
        const Secret *secret = secrets->pdata[i];
        g_autofree char *path = g_build_filename(folder, secret->id, NULL);
        if (!file_write(AT_FDCWD, path, g_bytes_get_data(secret->value, NULL),
                        g_bytes_get_size(secret->value), 0444, error))
            return false;
    }
    launch_add_mount(launch, folder, SANDBOX_SECRETS_DIR, false);
    return true;
}

bool host_files_mount(const Sandbox *sandbox, Launch *launch, GError **error)
{
    launch_add_mount(launch, NULL, SANDBOX_MOUNT_DIR, true);
    if (!mount_resolver(sandbox->settings, launch, error) ||
        !mount_arm_cpuinfo(sandbox, launch, error))
        return false;
    if (sandbox->network) {
        pass_proxies(launch);
        if (!mount_certificates(sandbox->network, sandbox->rootfs, launch, error))
            return false;
    }
    return !sandbox->secrets || !sandbox->secrets->len || sandbox->only_masks_secrets ||
           mount_secrets(sandbox->secrets, launch, error);
}
