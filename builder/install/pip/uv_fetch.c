/* Gets uv: its makers publish it as a static program in a wheel. */
#include "builder/install/pip/uv.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/index.h"
#include "image/platform.h"
#include "support/progress.h"
#include "support/size.h"
#include "support/spawn.h"
#include "support/text.h"

#define DOWNLOAD_FOLDER "download"

typedef struct {
    const char *architecture;
    const char *platform_tag;
    const char *sha256;
} UvWheel;

static const UvWheel wheels[] = {
    { "amd64", "musllinux_1_1_x86_64",
      "cbcd4a8fac06e9877de0351aca0dc0a5960cbf4fb56a4033cdc294ffa5e63a18" },
    { "arm64", "musllinux_1_1_aarch64",
      "90cdd39dec3db716a6cfcc3b90747c380c47ec5b5996f3c68df472f58ec34e77" },
};

/* What follows "python". The index is in a variable, since any user can read a command line. */
static GStrv dup_download_arguments(const UvWheel *wheel, const char *folder)
{
    GStrv arguments = NULL;
    g_autofree char *destination = g_build_filename(folder, DOWNLOAD_FOLDER, NULL);
    strv_extend(&arguments,
                STRINGS("-m", "pip", "download", "--quiet", "--no-input", "--no-cache-dir",
                        "--disable-pip-version-check", "--retries=2", "--no-deps",
                        "--only-binary=:all:", "--python-version=3.12", "--dest", destination,
                        "--platform", wheel->platform_tag, ("uv==" PIP_UV_VERSION)));
    return arguments;
}

/* Consumes `env`. */
static GStrv set_pip_index(GStrv env, const char *index)
{
    env = g_environ_setenv(env, "PIP_CONSTRAINT", "/dev/null", TRUE);
    if (!index)
        return env;
    /* pip passes over a plain HTTP index that it was not told to trust. The hash guards us. */
    g_autofree char *host = NULL;
    if (g_str_has_prefix(index, "http://") &&
        g_uri_split_network(index, G_URI_FLAGS_NONE, NULL, &host, NULL, NULL))
        env = g_environ_setenv(env, "PIP_TRUSTED_HOST", host, TRUE);
    return g_environ_setenv(env, "PIP_INDEX_URL", index, TRUE);
}

static bool download_in_image(const PipJob *job, const UvWheel *wheel, const char *index,
                              GError **error)
{
    g_auto(GStrv) arguments = dup_download_arguments(wheel, PIP_DIR);
    g_auto(GStrv) env = set_pip_index(g_strdupv(job->env), index);
    PipJob downloading = *job;
    downloading.env = env;
    return pip_job_run_python(&downloading, (const char *const *)arguments, NULL, error);
}

static bool download_on_host(const PipJob *job, const UvWheel *wheel, const char *index,
                             GError **error)
{
    /* A command of the image may have left a link here, which pip would write through. */
    g_autofree char *folder = g_build_filename(job->dir, DOWNLOAD_FOLDER, NULL);
    g_autofree char *certificates = pip_job_dup_host_path(job, "certificates.pem", error);
    if (!certificates || !path_remove(AT_FDCWD, folder, error))
        return false;
    g_auto(GStrv) argv = NULL, arguments = dup_download_arguments(wheel, job->dir);
    strv_append(&argv, "python3");
    strv_extend(&argv, (const char *const *)arguments);
    g_auto(GStrv) env = set_pip_index(g_get_environ(), index);
    if (index)
        env = g_environ_setenv(env, "PIP_CERT", certificates, TRUE);
    g_auto(SpawnResult) pip = { 0 };
    Spawn spawn = { (const char *const *)argv, (const char *const *)env, job->private_dir };
    if (!spawn_try(&spawn, &pip, error))
        return false;
    g_autofree char *redacted = index_auth_redact(&job->sandbox, g_strchomp(pip.errors));
    g_autofree char *shown = url_without_credentials(redacted);
    return pip.wait_status == 0 ||
           error_set(error, ERROR_FAILED, "the host's pip says:\n%s", shown);
}

/* From the step's index, by whichever pip there is; else as the host's pip would on its own. */
static bool download(const PipJob *job, const UvWheel *wheel, GError **error)
{
    const char *written = pip_index_get_main(job);
    g_autofree char *index = written ? index_auth_expand(&job->sandbox, written, error) : NULL;
    if (written && !index)
        return false;
    bool has_pip = pip_job_get_present_version(job, "pip") != NULL;
    if (has_pip ? download_in_image(job, wheel, index, NULL)
                : index && download_on_host(job, wheel, index, NULL))
        return true;
    if (index)
        progress_note("the step's index did not give uv; trying the one that the host's pip uses");
    return download_on_host(job, wheel, NULL, error);
}

static GBytes *read_wheel(const PipJob *job, const UvWheel *wheel, GError **error)
{
    g_autofree char *folder = pip_job_dup_host_path(job, DOWNLOAD_FOLDER, error);
    g_autoptr(GPtrArray) names = folder ? directory_list(AT_FDCWD, folder, error) : NULL;
    if (!names)
        return NULL;
    g_autofree char *lent =
        g_build_filename(DOWNLOAD_FOLDER, names->len ? names->pdata[0] : "", NULL);
    g_autofree char *path = pip_job_dup_host_path(job, lent, error);
    g_autoptr(GBytes) content = path ? file_read(AT_FDCWD, path, 64 * MIB, error) : NULL;
    if (!content)
        return NULL;
    Digest digest = digest_of_bytes(content);
    if (g_str_equal(digest_get_hex(&digest), wheel->sha256))
        return g_steal_pointer(&content);
    error_set(error, ERROR_FAILED, "its wheel has the SHA-256 %s, not %s", digest_get_hex(&digest),
              wheel->sha256);
    return NULL;
}

typedef struct archive WheelReader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WheelReader, archive_read_free)

static bool extract_program(GBytes *wheel, const char *path, GError **error)
{
    g_autofree char *partial = g_strconcat(path, ".partial", NULL);
    auto_fd int fd = file_open(AT_FDCWD, partial, O_WRONLY | O_CREAT | O_TRUNC, error);
    if (fd < 0)
        return false;
    g_autoptr(WheelReader) zip = archive_read_new();
    archive_read_support_format_zip(zip);
    int status =
        archive_read_open_memory(zip, g_bytes_get_data(wheel, NULL), g_bytes_get_size(wheel));
    struct archive_entry *entry;
    while (status == ARCHIVE_OK && (status = archive_read_next_header(zip, &entry)) == ARCHIVE_OK &&
           !g_str_has_suffix(archive_entry_pathname(entry), "/scripts/uv"))
        continue;
    if (status != ARCHIVE_OK || archive_read_data_into_fd(zip, fd) != ARCHIVE_OK)
        return error_set(error, ERROR_FAILED, "cannot write '%s': %s", path,
                         archive_error_string(zip) ?: "the wheel lacks it");
    if (fchmod(fd, 0755) < 0 || fsync(fd) < 0 || rename(partial, path) < 0)
        return error_errno(error, "cannot write '%s'", path);
    return true;
}

static bool fetch_into(const PipJob *job, const char *path, GError **error)
{
    Digest key = digest_of_data(path, strlen(path));
    auto_fd int lock = store_lock_key(job->sandbox.store, &key, error);
    if (lock < 0 || access(path, X_OK) == 0)
        return lock >= 0;

    Platform host = platform_of_host();
    for (size_t i = 0; i < G_N_ELEMENTS(wheels); i++) {
        if (!g_str_equal(wheels[i].architecture, host.architecture))
            continue;
        progress_note("fetching uv " PIP_UV_VERSION ", once for this store");
        g_autoptr(GBytes) wheel =
            download(job, &wheels[i], error) ? read_wheel(job, &wheels[i], error) : NULL;
        return wheel && extract_program(wheel, path, error);
    }
    return error_set(error, ERROR_FAILED, "none is pinned for %s", host.architecture);
}

char *pip_uv_fetch(const PipJob *job, GError **error)
{
    const char *chosen = inputs_get_program(job->context->inputs, "uv");
    if (chosen)
        return g_strdup(chosen);
    g_autofree char *folder = store_dup_cache_dir(job->sandbox.store, "uv", error);
    if (!folder)
        return NULL;
    g_autofree char *path = g_build_filename(folder, "uv-" PIP_UV_VERSION, NULL);
    if (fetch_into(job, path, error))
        return g_steal_pointer(&path);
    error_wrap(error, "cannot fetch uv " PIP_UV_VERSION);
    error_hint(error, "it takes pip, in the image or on this host, and an index that has uv; "
                      "or set CUKILN_UV to a copy of the program");
    return NULL;
}
