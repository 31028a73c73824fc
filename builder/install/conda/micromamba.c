#include "builder/install/conda/micromamba.h"

#include <string.h>

#include "builder/cuda/version.h"
#include "builder/install/index_auth.h"
#include "registry/download.h"
#include "support/embed.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

EMBED_FILE(micromamba_releases, "builder/install/conda/data/micromamba.tsv");

/* The first with skip_run_link_scripts, without which no package could be cached. */
#define OLDEST_VERSION VERSION_OF(2, 9)
#define LARGEST_RELEASE (64 * MIB)

enum {
    COLUMN_VERSION,
    COLUMN_PLATFORM,
    COLUMN_SHA256,
    COLUMN_URL,
    COLUMN_COUNT
};

char *micromamba_find_on_host(void)
{
    return g_find_program_in_path("micromamba") ?: g_strdup(g_getenv("MAMBA_EXE"));
}

bool micromamba_check_version(const char *output, GError **error)
{
    if (version_compare(version_scan(output), OLDEST_VERSION) >= 0)
        return true;
    return error_set(error, ERROR_USAGE, "its version is '%.*s', and cukiln needs %s or newer",
                     (int)strcspn(output, "\n"), output, version_format(OLDEST_VERSION).text);
}

static GStrv find_release(const char *platform)
{
    g_auto(GStrv) lines = text_split_lines(micromamba_releases);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) row = g_strsplit(*line, "\t", 0);
        if (g_strv_length(row) == COLUMN_COUNT && g_str_equal(row[COLUMN_PLATFORM], platform))
            return g_steal_pointer(&row);
    }
    return NULL;
}

/* A mirror stands for the folder that holds each release's own: …/releases/download. */
static char *dup_address(const Sandbox *sandbox, const char *url, GError **error)
{
    const char *mirror = *network_get_mirrors(sandbox->network, "micromamba");
    if (!mirror)
        return g_strdup(url);
    g_autofree char *folder = g_path_get_dirname(url);
    g_autofree char *address =
        g_build_path("/", mirror, url + (strrchr(folder, '/') - folder), NULL);
    return index_auth_expand(sandbox, address, error);
}

static GBytes *download(const Network *network, const char *address, GError **error)
{
    g_autoptr(GByteArray) content = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(content, LARGEST_RELEASE);
    if (!download_url(network, address, sink, error))
        return NULL;
    return g_byte_array_free_to_bytes(g_steal_pointer(&content));
}

static bool has_hash(GBytes *content, const char *sha256)
{
    Digest digest = digest_of_bytes(content);
    return g_str_equal(digest_get_hex(&digest), sha256);
}

static bool download_release(const Sandbox *sandbox, GStrv release, const char *path,
                             GError **error)
{
    g_autofree char *address = dup_address(sandbox, release[COLUMN_URL], error);
    if (!address)
        return false;
    g_autofree char *bare = url_without_credentials(address);
    g_autofree char *shown = index_auth_redact(sandbox, bare);
    progress_note("downloading micromamba %s from %s", release[COLUMN_VERSION], shown);
    g_autoptr(GBytes) content = download(sandbox->network, address, error);
    if (content && has_hash(content, release[COLUMN_SHA256]))
        return file_publish(path, content, error);
    if (content)
        error_set(error, ERROR_FAILED, "its SHA-256 is not %s", release[COLUMN_SHA256]);
    error_wrap(error, "cannot download micromamba from '%s'", shown);
    return error_hint(error, "pass --micromamba PATH, put it on PATH, or set 'mirrors.micromamba'");
}

char *micromamba_fetch(const Sandbox *sandbox, const char *platform, GError **error)
{
    g_auto(GStrv) release = find_release(platform);
    if (!release) {
        error_set(error, ERROR_FAILED, "cukiln knows no release of micromamba for %s", platform);
        error_hint(error, "pass --micromamba PATH");
        return NULL;
    }
    g_autofree char *folder = store_dup_cache_dir(sandbox->store, "micromamba", error);
    if (!folder)
        return NULL;
    g_autofree char *path = g_build_filename(folder, release[COLUMN_SHA256], NULL);
    g_autoptr(GBytes) kept = file_read(AT_FDCWD, path, LARGEST_RELEASE, NULL);
    bool ok = (kept && has_hash(kept, release[COLUMN_SHA256])) ||
              download_release(sandbox, release, path, error);
    return ok ? g_steal_pointer(&path) : NULL;
}

/* With --json, messages are in the answer. */
static void append_logged(GString *messages, const json_t *answer)
{
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(answer, "log_history"), i, entry) {
        const char *message = json_get_text(entry, "message") ?: "";
        const char *level = json_get_text(entry, "level") ?: "";
        if (g_strv_contains(STRINGS("warning", "error", "critical"), level) &&
            !strstr(messages->str, message))
            g_string_append_printf(messages, "\n%s", message);
    }
}

/* Leaves out such things as advice about a cache that no longer exists. */
static char *dup_relevant_lines(const char *messages)
{
    g_autoptr(GRegex) noise = g_regex_new(
        "^\\s*$|Retrying in|If you |mamba clean|/issues|errors occurred:\\s*$|Security Warning",
        G_REGEX_RAW, 0, NULL);
    g_auto(GStrv) lines = text_split_lines(messages);
    GString *kept = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        if (!g_regex_match(noise, *line, 0, NULL))
            g_string_append_printf(kept, "\n    %s",
                                   *line + (g_str_has_prefix(*line, "    ") ? 4 : 0));
    }
    return g_string_free(kept, FALSE);
}

bool micromamba_explain(const Sandbox *sandbox, const json_t *answer, const char *output,
                        bool locked, GError **error)
{
    const char *const hints[][2] = {
        { "status:? 40[13]", "if the channel is private, give the step its token with --secret" },
        { "status:? 404.*repodata", "check the channel's name, and that any mirror carries it" },
        { "status:? 404",
          locked ? "if a locked package is gone, run 'cukiln lock --update PACKAGE'"
                 : "the channel lacks that file; a mirror may not have copied it yet" },
        { "File not valid", "the channel serves another file than the one that was pinned" },
        { "SSL", "if the site has its own certificate authority, pass --ca-file" },
        { "Could ?n.t (resolve|connect)",
          "if this host has no access, set 'mirrors.conda' or a proxy" },
        { "not loaded!|Multiple errors", CHANNEL_REMEDY },
    };
    g_autoptr(GString) messages = g_string_new(output);
    append_logged(messages, answer);
    const char *after_table = g_strrstr(messages->str, "Transaction starting") ?: messages->str;
    g_autofree char *relevant = dup_relevant_lines(after_table);
    g_autofree char *bare = url_without_credentials(relevant);
    g_autofree char *shown = index_auth_redact(sandbox, bare);
    error_set(error, strstr(relevant, "Could not solve") ? ERROR_NOT_FOUND : ERROR_FAILED,
              "micromamba failed:%s", shown);
    for (size_t i = 0; i < G_N_ELEMENTS(hints); i++) {
        if (g_regex_match_simple(hints[i][0], after_table, G_REGEX_RAW, 0))
            error_hint(error, "%s", hints[i][1]);
    }
    return false;
}
