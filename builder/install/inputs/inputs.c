/* The record of a step's inputs, and the texts that it reads. */
#include "builder/install/inputs/record.h"

#include <glob.h>
#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/store/fingerprint.h"
#include "builder/store/host_path.h"
#include "registry/download.h"
#include "support/file.h"
#include "support/root.h"
#include "support/text.h"

Inputs *inputs_new(InputSources sources)
{
    Inputs *inputs = g_new0(Inputs, 1);
    *inputs = (Inputs){
        .sources = sources,
        .network = sources.network ? *sources.network : (Network){ 0 },
        .texts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .record = json_object(),
        .reads = json_object(),
        .programs = json_object(),
    };
    inputs->network.mirrors = mirror_table_new();
    return inputs;
}

void inputs_free(Inputs *inputs)
{
    if (!inputs)
        return;
    g_hash_table_unref(inputs->network.mirrors);
    g_hash_table_unref(inputs->texts);
    json_decref(inputs->record);
    json_decref(inputs->reads);
    json_decref(inputs->locked_reads);
    json_decref(inputs->pip_settings);
    json_decref(inputs->conda_settings);
    json_decref(inputs->programs);
    g_free(inputs->unkeyed);
    g_free(inputs->stale);
    g_free(inputs);
}

/* Names are hashed as they are, since a file's need not be UTF-8. */
bool inputs_record(Inputs *inputs, const char *kind, const char *name, json_t *value)
{
    json_t *of_kind = json_ensure_object(inputs->record, kind);
    Digest key = digest_of_data(name, strlen(name));
    const json_t *before = json_object_get(of_kind, key.text);
    if (inputs->sealed && !json_equal(before, value))
        text_assign(&inputs->unkeyed, name);
    bool is_new = !before;
    json_object_set_new(of_kind, key.text, value);
    return is_new;
}

void inputs_add_read(Inputs *inputs, const char *name, const Digest *digest)
{
    json_auto_t *spelt = json_text(name);
    g_autofree char *shown = text_make_printable(json_string_value(spelt));
    json_object_set_new(inputs->reads, shown, json_string(digest->text));
}

Digest inputs_digest_text(const char *text)
{
    g_auto(GStrv) lines = text_split_lines(text);
    g_autofree char *plain = g_strjoinv("\n", lines);
    return digest_of_data(plain, strlen(plain));
}

void inputs_note_finding(Inputs *inputs, const char *name, const char *text)
{
    g_autofree char *bare = url_without_credentials(text);
    Digest digest = inputs_digest_text(bare);
    inputs_add_read(inputs, name, &digest);
}

char *inputs_resolve(Inputs *inputs, const char *path, GError **error)
{
    char *found = host_path_resolve(inputs->sources.context_dir, path, error);
    inputs_record(inputs, "names", path, json_text(found));
    return found;
}

GPtrArray *inputs_glob(Inputs *inputs, const char *folder, const char *pattern)
{
    g_autofree char *start = g_build_filename(inputs->sources.context_dir, folder, "/", NULL);
    g_autofree char *escaped = text_replace(start, "[][*?\\\\]", "\\\\\\0");
    g_autofree char *whole = g_strconcat(escaped, pattern, NULL);
    glob_t matches = { 0 };
    if (*pattern != '/')
        glob(whole, GLOB_NOSORT | GLOB_NOCHECK, NULL, &matches);
    GPtrArray *paths = text_array_new();
    for (size_t i = 0; i < matches.gl_pathc; i++) {
        const char *match = matches.gl_pathv[i];
        const char *rest = g_str_has_prefix(match, start) ? match + strlen(start) : pattern;
        g_autofree char *path = g_build_filename(folder, rest, NULL);
        g_autofree char *found = host_path_resolve(inputs->sources.context_dir, path, NULL);
        if (found)
            text_array_add_once(paths, found);
    }
    globfree(&matches);
    text_array_sort(paths);
    g_autofree char *name = g_build_filename(folder, pattern, NULL);
    g_autofree char *all = text_array_join(paths, "\n");
    inputs_record(inputs, "patterns", name, json_text(all));
    return paths;
}

char *inputs_dup_shown_path(const Inputs *inputs, const char *path)
{
    const char *folder = inputs->sources.context_dir;
    return g_str_equal(folder, ".") ? g_strdup(path) : g_build_filename(folder, path, NULL);
}

const char *inputs_read_file(Inputs *inputs, const char *path, uint64_t limit, GError **error)
{
    char *text = g_hash_table_lookup(inputs->texts, path);
    if (text)
        return text;
    g_autofree char *on_host = inputs_dup_shown_path(inputs, path);
    if (!(text = file_read_text(AT_FDCWD, on_host, limit, error)))
        return NULL;
    g_hash_table_insert(inputs->texts, g_strdup(path), text);
    inputs_record(inputs, "files", path, json_string(inputs_digest_text(text).text));
    if (inputs->beyond_digest)
        inputs_note_finding(inputs, path, text);
    return text;
}

static char *dup_netrc_field(const char *netrc, const char *host, const char *field)
{
    g_autofree char *name = g_regex_escape_string(host, -1);
    g_autofree char *pattern = g_strdup_printf(
        "(?<!\\S)machine\\s+%s\\s+(?:(?!machine\\s)\\S+\\s+\\S+\\s+){0,3}?%s\\s+(\\S+)", name,
        field);
    g_auto(GStrv) parts = g_regex_split_simple(pattern, netrc, G_REGEX_RAW | G_REGEX_CASELESS, 0);
    return g_strv_length(parts) > 1 ? g_strdup(parts[1]) : NULL;
}

static char *add_netrc_login(const Sandbox *sandbox, const char *url)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (!index_auth_get_netrc(sandbox) || !uri || !g_uri_get_host(uri) || g_uri_get_userinfo(uri))
        return g_strdup(url);
    g_autofree char *netrc = index_auth_expand(sandbox, "${netrc}", NULL);
    g_autofree char *user = dup_netrc_field(netrc, g_uri_get_host(uri), "login");
    g_autofree char *password = dup_netrc_field(netrc, g_uri_get_host(uri), "password");
    if (!password)
        return g_strdup(url);
    const char *host = strstr(url, "://") + strlen("://");
    GString *result = g_string_new_len(url, host - url);
    g_string_append_uri_escaped(result, user ?: "", NULL, FALSE);
    g_string_append_uri_escaped(g_string_append_c(result, ':'), password, NULL, FALSE);
    g_string_append_printf(result, "@%s", host);
    return g_string_free(result, FALSE);
}

static char *fetch_text(Inputs *inputs, const Sandbox *sandbox, const char *url, uint64_t limit,
                        GError **error)
{
    g_autofree char *expanded = index_auth_expand(sandbox, url, error);
    g_autofree char *address = expanded ? add_netrc_login(sandbox, expanded) : NULL;
    g_autoptr(GByteArray) content = g_byte_array_new();
    g_autoptr(Sink) sink = sink_bytes_new(content, limit);
    if (!address || !download_url(&inputs->network, address, sink, error))
        return NULL;
    g_autoptr(GBytes) bytes = g_bytes_new_static(content->data, content->len);
    return text_decode(bytes, "the answer", error);
}

const char *inputs_read_url(Inputs *inputs, const Sandbox *sandbox, const char *url, uint64_t limit,
                            GError **error)
{
    char *text = g_hash_table_lookup(inputs->texts, url);
    if (text)
        return text;
    inputs->address_count++;
    if (!inputs->sources.network)
        return "";
    /* Any other part of an address may hold a token. */
    g_autofree char *path = g_strndup(url, strcspn(url, "?#"));
    g_autofree char *name =
        g_strdup_printf("remote file %u, %s", inputs->address_count, root_get_leaf(path));
    if (!(text = fetch_text(inputs, sandbox, url, limit, error))) {
        error_wrap(error, "cannot fetch '%s'", root_get_leaf(path));
        return NULL;
    }
    inputs->beyond_digest = true;
    g_hash_table_insert(inputs->texts, g_strdup(url), text);
    inputs_record(inputs, "addresses", name, json_string(inputs_digest_text(text).text));
    inputs_note_finding(inputs, name, text);
    return text;
}

/* The key covers the whole image. The lock file covers its base and what installers have added. */
static const Tree *find_unpinned(const Inputs *inputs, const Rootfs *rootfs, const char *resolved,
                                 struct stat *status)
{
    const GArray *ids = inputs->sources.unpinned_trees;
    const Tree *tree = resolved ? rootfs_find(rootfs, resolved + 1, status) : NULL;
    for (guint i = 0; tree && ids && i < ids->len; i++) {
        if (digest_equal(&tree->id, &g_array_index(ids, Digest, i)))
            return tree;
    }
    return NULL;
}

char *inputs_read_image_file(Inputs *inputs, const Rootfs *rootfs, const char *path, GError **error)
{
    struct stat status;
    char *text = rootfs_read_text(rootfs, path, error);
    g_autofree char *resolved = text ? rootfs_resolve(rootfs, path, NULL) : NULL;
    if (text && find_unpinned(inputs, rootfs, resolved, &status))
        inputs_note_finding(inputs, path, text);
    return text;
}

static void note_image_file(Inputs *inputs, const Rootfs *rootfs, const char *path)
{
    struct stat status;
    Digest digest;
    g_autofree char *resolved = rootfs_resolve(rootfs, path, NULL);
    const Tree *tree = find_unpinned(inputs, rootfs, resolved, &status);
    if (tree && S_ISREG(status.st_mode) &&
        fingerprint_content(inputs->sources.store, tree, resolved + 1, &digest, NULL))
        inputs_add_read(inputs, path, &digest);
}

void inputs_note_image_path(Inputs *inputs, const Rootfs *rootfs, const char *path)
{
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, path, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *inner = g_build_filename(path, names->pdata[i], NULL);
        note_image_file(inputs, rootfs, inner);
    }
    note_image_file(inputs, rootfs, path);
}

json_t *inputs_seal(Inputs *inputs, const json_t *locked_reads)
{
    inputs->sealed = inputs->beyond_digest = true;
    g_clear_pointer(&inputs->unkeyed, g_free);
    g_clear_pointer(&inputs->stale, g_free);
    json_decref(inputs->locked_reads);
    inputs->locked_reads = json_deep_copy(locked_reads);
    return json_deep_copy(inputs->record);
}

const char *inputs_get_unkeyed(const Inputs *inputs)
{
    return inputs->unkeyed;
}

const char *inputs_get_stale(const Inputs *inputs)
{
    const char *name;
    json_t *digest;
    json_object_foreach (inputs->locked_reads ? inputs->reads : NULL, name, digest) {
        if (!json_equal(digest, json_object_get(inputs->locked_reads, name)))
            return name;
    }
    return inputs->stale;
}

bool inputs_check(const Inputs *inputs, GError **error)
{
    const char *name = inputs_get_unkeyed(inputs) ?: inputs_get_stale(inputs);
    if (!name)
        return true;
    error_set(error, ERROR_FAILED, "'%s' keeps changing while the step reads it", name);
    return error_hint(error, "build again once it has settled, or leave it out with .dockerignore");
}

/* Locking may read files that installing does not, so an unread one counts only if it is gone. */
bool inputs_finish(Inputs *inputs, const Rootfs *below, GError **error)
{
    const char *name;
    json_t *digest;
    json_object_foreach (inputs->locked_reads, name, digest) {
        if (!json_object_get(inputs->reads, name) && !(*name == '/' && rootfs_exists(below, name)))
            text_assign(&inputs->stale, name);
    }
    return inputs_check(inputs, error);
}

bool inputs_skipped_addresses(const Inputs *inputs)
{
    return inputs->address_count && !inputs->sources.network;
}

json_t *inputs_get_reads(const Inputs *inputs)
{
    return inputs->reads;
}
