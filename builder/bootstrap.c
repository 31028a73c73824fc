#include "builder/bootstrap.h"

#include "builder/install/index_auth.h"
#include "builder/store/tree_normalise.h"
#include "image/config.h"
#include "image/cpu.h"
#include "support/file.h"
#include "support/idmap.h"
#include "support/redact.h"
#include "support/text.h"

typedef struct {
    const Host *host;
    const Base *base;
    const GPtrArray *secrets;
    const Cpu *cpu;
} Bootstrap;

#define APT_SETTINGS "etc/apt/apt.conf.d/99mmdebstrap"
#define APT_SOURCES "etc/apt/sources.list"

/* The apt mirror's address, as it is used and as it may be seen. Both are NULL without one. */
typedef struct {
    char *private, *public;
} Mirror;

static void mirror_clear(Mirror *mirror)
{
    g_free(mirror->private);
    g_free(mirror->public);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mirror, mirror_clear)

/* Other users can read mmdebstrap's arguments, but not its variables. */
static const char reveal_mirror[] =
    "--setup-hook=perl -pi -e 's/\\Q$ENV{CUKILN_PUBLIC_MIRROR}/$ENV{CUKILN_MIRROR}/' "
    "\"$1\"/" APT_SOURCES;

static bool use_mirror(const Bootstrap *bootstrap, Mirror *mirror, GStrv *env, GError **error)
{
    const char *written = network_get_mirrors(bootstrap->host->network, "apt")[0];
    if (!written)
        return true;
    if (!(mirror->private =
              index_auth_expand(&(Sandbox){ .secrets = bootstrap->secrets }, written, error)))
        return false;
    g_autofree char *bare = url_without_credentials(written);
    mirror->public = redact_path_tokens(bare);
    /* A secret may be the whole address, and mmdebstrap must take this for one. */
    if (!strstr(mirror->public, "://"))
        text_assign(&mirror->public, "https://" REDACTED);
    *env = g_environ_setenv(*env, "CUKILN_MIRROR", mirror->private, TRUE);
    *env = g_environ_setenv(*env, "CUKILN_PUBLIC_MIRROR", mirror->public, TRUE);
    return true;
}

/* mmdebstrap copies in what it needed of this host, and keeps the mirror that it used. */
static bool forget_host(const Tree *draft, const Mirror *mirror, GError **error)
{
    for (const char *const *path = STRINGS("etc/resolv.conf", "etc/hostname", APT_SETTINGS); *path;
         path++) {
        if (!path_remove(draft->fd, *path, error))
            return false;
    }
    g_autofree char *sources = file_read_text(draft->fd, APT_SOURCES, G_MAXUINT16, error);
    if (!sources)
        return false;
    g_autoptr(GString) clean = g_string_new(sources);
    if (mirror->private)
        g_string_replace(clean, mirror->private, mirror->public, 0);
    return file_write(draft->fd, APT_SOURCES, clean->str, clean->len, 0644, error);
}

/* mmdebstrap fills it only where it may make devices, and every runtime mounts its own. */
static bool empty_dev(const Tree *draft, GError **error)
{
    return path_remove(draft->fd, "dev", error) &&
           ((mkdirat(draft->fd, "dev", 0) == 0 && fchmodat(draft->fd, "dev", 0755, 0) == 0) ||
            error_errno(error, "cannot create '/dev'"));
}

#define FOR_EACH_DEVICE "for device in /dev/null /dev/zero /dev/full /dev/random /dev/urandom; do "

/* mmdebstrap gives /dev/pts to user 5, which cannot be mounted where root is the only user. */
static const char *const devices_for_one_id[] = {
    "--skip=chroot/mount/dev",
    "--extract-hook=" FOR_EACH_DEVICE
    "touch \"$1$device\" && mount --bind $device \"$1$device\"; done; true",
    "--customize-hook=" FOR_EACH_DEVICE "umount \"$1$device\"; rm \"$1$device\" || exit; done",
    NULL,
};

static bool run_mmdebstrap(G_GNUC_UNUSED const Rootfs *below, Tree *draft, void *context,
                           GError **error)
{
    const Bootstrap *bootstrap = context;
    const Network *network = bootstrap->host->network;
    g_autofree char *program = g_find_program_in_path("mmdebstrap");
    if (!program) {
        error_set(error, ERROR_FAILED, "bootstrapping needs mmdebstrap, which is not on PATH");
        return error_hint(error, "install the packages mmdebstrap and %s-archive-keyring",
                          bootstrap->base->distribution);
    }

    /* Never chrootless mode, whose package scripts run against the host. */
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv,
                STRINGS(program, "--mode=root", "--variant=minbase", "--format=directory",
                        "--include=ca-certificates", "--aptopt=APT::Sandbox::User \"root\""));
    g_autofree char *architecture =
        g_strconcat("--architectures=", bootstrap->cpu->architecture, NULL);
    if (bootstrap->cpu != cpu_of_host())
        strv_extend(&argv, STRINGS(architecture, "--skip=check/qemu"));
    if (idmap_is_single())
        strv_extend(&argv, devices_for_one_id);
    if (network->ca_file) {
        g_autofree char *path = g_canonicalize_filename(network->ca_file, NULL);
        g_autofree char *quoted = g_uri_escape_string(path, "/", FALSE);
        g_autofree char *option = g_strdup_printf("--aptopt=Acquire::https::CaInfo %s", quoted);
        strv_append(&argv, option);
    }
    g_auto(GStrv) env = NULL;
    strv_extend(&env, STRINGS("SOURCE_DATE_EPOCH=" G_STRINGIFY(FIXED_TIME), "PATH=" DEFAULT_PATH));
    g_auto(Mirror) mirror = { 0 };
    if (!use_mirror(bootstrap, &mirror, &env, error))
        return false;
    if (mirror.private)
        strv_append(&argv, reveal_mirror);
    strv_extend(&argv, STRINGS("--", bootstrap->base->suite, draft->path, mirror.public));

    Command command = { (const char *const *)argv, (const char *const *)env };
    return sandbox_run_host_program(bootstrap->host->sandboxes, &command, bootstrap->secrets,
                                    error) &&
           forget_host(draft, &mirror, error) && empty_dev(draft, error);
}

bool bootstrap_apply(WorkingImage *working, const Base *base, const GPtrArray *secrets,
                     GError **error)
{
    const Host *host = working->host;
    json_auto_t *inputs = json_pack("[s, s, s, s, o]", "bootstrap", base->distribution, base->suite,
                                    json_get_text(working->config, "architecture"),
                                    json_text(network_get_mirrors(host->network, "apt")[0]));
    Bootstrap bootstrap = { host, base, secrets, cpu_of_config(working->config) };
    if (!working_image_apply(working, base->text, inputs, run_mmdebstrap, &bootstrap, error))
        return false;
    working->base_tree_count++;
    config_take(working->config, "Cmd", json_pack("[s]", "bash"));
    return true;
}
