#include "builder/install/conda/fetch.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

/*
 * The packages as a conda-lock file, the one form in which micromamba takes both hashes. Given
 * less, it reads every archive again to compute the other.
 */
static json_t *list_downloads(const CondaSession *session, const json_t *pins, GError **error)
{
    json_auto_t *packages = json_array();
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *channel = conda_channels_dup_url(session->channels, pin.channel, error);
        if (!channel)
            return NULL;
        g_autofree char *url = conda_pin_dup_url(pin, channel);
        json_array_append_new(packages,
                              json_pack("{s:s, s:s, s:s, s:s, s:o, s:{s:s*, s:s*}}", "name",
                                        pin.name, "version", pin.version, "manager", "conda",
                                        "platform", session->platform, "url", json_text(url),
                                        "hash", "sha256", pin.sha256, "md5", pin.md5));
    }
    return json_pack("{s:i, s:{s:[s], s:[s], s:[], s:{s:s}}, s:O}", "version", 1, "metadata",
                     "platforms", session->platform, "sources", "cukiln", "channels",
                     "content_hash", session->platform, "", "package", packages);
}

typedef void (*CacheVisitor)(const Rootfs *cache, const char *path, const json_t *pin,
                             void *context);

/* Visits each pin's archive and folder. How deep they lie depends on micromamba's version. */
static void walk_cache(const Rootfs *cache, const char *folder, const json_t *by_id,
                       CacheVisitor visit, void *context)
{
    g_autoptr(GPtrArray) names = rootfs_list(cache, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(folder, name, NULL);
        const json_t *pin = json_object_get(by_id, name);
        if (pin)
            visit(cache, path, pin, context);
        else
            walk_cache(cache, path, by_id, visit, context);
    }
}

static json_t *index_by_id(const json_t *pins)
{
    json_t *by_id = json_object();
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *id = conda_package_dup_id(pin);
        g_autofree char *url = conda_pin_dup_url(pin, "");
        json_object_set(by_id, id, pin.json);
        json_object_set(by_id, strrchr(url, '/') + 1, pin.json);
    }
    return by_id;
}

/* micromamba draws progress only on a terminal, so the archives are watched as they grow. */
typedef struct {
    const Rootfs *cache;
    const json_t *by_id;
    const char *label;
    int64_t total; /* 0 if unknown */
    GAsyncQueue *stop;
} Watch;

static void add_archive_size(const Rootfs *cache, const char *path, G_GNUC_UNUSED const json_t *pin,
                             void *context)
{
    struct stat status;
    if (rootfs_stat(cache, path, &status, NULL) && S_ISREG(status.st_mode))
        *(int64_t *)context += status.st_size;
}

static void *watch_downloads(void *context)
{
    const Watch *watch = context;
    g_autoptr(Meter) meter = meter_new(watch->label, watch->total);
    int64_t counted = 0;
    for (bool last = false; !last && (!counted || counted != watch->total);) {
        last = g_async_queue_timeout_pop(watch->stop, G_USEC_PER_SEC / 2) != NULL;
        int64_t size = 0;
        walk_cache(watch->cache, CONDA_CACHE_DIR, watch->by_id, add_archive_size, &size);
        meter_add(meter, size - counted);
        counted = size;
    }
    return NULL;
}

static bool has_token_in_path(const CondaSession *session, const char *const *channels)
{
    for (; *channels; channels++) {
        g_autofree char *bare = url_without_credentials(*channels);
        g_autofree char *redacted = index_auth_redact(&session->sandbox, bare);
        g_autofree char *tokenless = redact_path_tokens(redacted);
        if (!g_str_equal(bare, tokenless))
            return true;
    }
    return false;
}

/*
 * Given two cores, micromamba extracts each archive in a process whose arguments, which every user
 * can read, hold the channel's path. Version 2.9 does so whatever `extract_threads` says.
 */
static bool run_download(const CondaSession *session, const MicromambaCall *call, GError **error)
{
    cpu_set_t all, one;
    if (!has_token_in_path(session, call->channels))
        return micromamba_run(session, call, error);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_getaffinity(0, sizeof all, &all) < 0 || sched_setaffinity(0, sizeof one, &one) < 0)
        return error_errno(error, "cannot keep micromamba to one core, which hides its token");
    bool ok = micromamba_run(session, call, error);
    sched_setaffinity(0, sizeof all, &all);
    return ok;
}

static bool download(const CondaSession *session, const json_t *pins, const json_t *by_id,
                     GError **error)
{
    g_auto(GStrv) channels = conda_pins_dup_channels(session, pins);
    json_auto_t *list = list_downloads(session, pins, error);
    if (!list || !conda_session_write_json(session, "packages-lock.yml", list, error) ||
        !conda_session_set_scratch(session, NULL, error))
        return false;

    int64_t total = pins_sum_sizes(pins);
    g_autoptr(GAsyncQueue) stop = g_async_queue_new();
    g_autofree char *label =
        g_strjoin(" ", "fetched", session->is_fork ? pins_get(pins, 0).name : NULL, NULL);
    Watch watch = {
        .cache = session->rootfs, .by_id = by_id, .label = label, .total = total, .stop = stop
    };
    GThread *watcher = g_thread_new("watch", watch_downloads, &watch);

    MicromambaCall call = {
        STRINGS("install", "--download-only", "--prefix", CONDA_SCRATCH_PREFIX, "--file",
                CONDA_LENT_DIR "/packages-lock.yml"),
        (const char *const *)channels,
        .cache = CONDA_CACHE_DIR,
    };
    bool ok = run_download(session, &call, error);
    g_async_queue_push(stop, &watch);
    g_thread_join(watcher);
    return ok;
}

static void add_index(const Rootfs *cache, const char *path, const json_t *pin, void *context)
{
    g_autofree char *index_path = g_build_filename(path, "info/index.json", NULL);
    g_autofree char *text = rootfs_read_text(cache, index_path, NULL);
    json_auto_t *index = text ? json_parse(text, strlen(text), NULL) : NULL;
    json_object_set_new(index, "folder", json_text(path));
    if (json_object_set_new(index, "name", json_text(pin_of(pin).name)) == 0)
        json_array_append(context, index);
}

json_t *conda_fetch(const CondaSession *session, const json_t *pins, GError **error)
{
    int draft = session->sandbox.draft->fd;
    const char *name = &CONDA_CACHE_DIR[1];
    if (mkdirat(draft, name, 0777) < 0 || fchmodat(draft, name, 0777, 0) < 0) {
        error_errno(error, "cannot create the package cache");
        return NULL;
    }
    json_auto_t *by_id = index_by_id(pins);
    if (json_array_size(pins) && !download(session, pins, by_id, error))
        return NULL;

    json_auto_t *indexes = json_array();
    walk_cache(session->rootfs, CONDA_CACHE_DIR, by_id, add_index, indexes);
    if (json_array_size(indexes) != json_array_size(pins)) {
        error_set(error, ERROR_FAILED, "micromamba extracted %zu of %zu packages",
                  json_array_size(indexes), json_array_size(pins));
        return NULL;
    }
    return g_steal_pointer(&indexes);
}

static void *remove_folder(void *folder)
{
    temp_dir_free(folder);
    return NULL;
}

GThread *conda_fetch_discard(const CondaSession *session, GError **error)
{
    g_autoptr(TempDir) bin = temp_dir_new(store_get_temp_dir(session->sandbox.store), error);
    if (!bin)
        return NULL;
    if (renameat(session->sandbox.draft->fd, &CONDA_CACHE_DIR[1], AT_FDCWD, bin) < 0) {
        error_errno(error, "cannot discard the package cache");
        return NULL;
    }
    return g_thread_new("discard", remove_folder, g_steal_pointer(&bin));
}
