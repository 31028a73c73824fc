/* ADD's remote sources: URLs and Git repositories. */
#include "builder/steps/copy_parts.h"

#include "builder/steps/git.h"
#include "builder/store/fingerprint.h"
#include "registry/download.h"
#include "support/file_draft.h"
#include "support/text.h"

char *copy_name_url(const char *url)
{
    g_autofree char *escaped = NULL;
    g_uri_split(url, G_URI_FLAGS_PARSE_RELAXED | G_URI_FLAGS_ENCODED, NULL, NULL, NULL, NULL,
                &escaped, NULL, NULL, NULL);
    g_autofree char *path = g_uri_unescape_string(escaped, NULL) ?: g_strdup("");
    g_autofree char *name = g_path_get_basename(path);
    return g_strdup(g_strv_contains(STRINGS("/", ".", ".."), name) ? "__unnamed__" : name);
}

static bool has_intact_download(const Store *store, const char *home, const Digest *wanted)
{
    g_autoptr(Tree) folder = tree_wrap(home, NULL);
    Digest actual;
    return folder && fingerprint_content(store, folder, digest_get_hex(wanted), &actual, NULL) &&
           digest_equal(&actual, wanted);
}

char *copy_fetch_url(const Copy *copy, const char *url, const char *folder, GError **error)
{
    Digest wanted, actual;
    bool is_pinned = digest_parse(copy->request->checksum, &wanted, NULL);
    g_autofree char *home =
        is_pinned ? store_dup_cache_dir(copy->host->store, "downloads", error) : g_strdup(folder);
    if (!home)
        return NULL;
    g_autofree char *path =
        g_build_filename(home, is_pinned ? digest_get_hex(&wanted) : "download", NULL);
    if (is_pinned && has_intact_download(copy->host->store, home, &wanted))
        return g_steal_pointer(&path);

    g_autoptr(FileDraft) draft = file_draft_new(path, error);
    g_autoptr(Sink) file = draft ? sink_fd_new(draft->fd, path) : NULL;
    g_autoptr(Sink) hash = sink_sha256_new(file, &actual, NULL);
    if (!draft || !download_url(copy->host->network, url, hash, error)) {
        g_autofree char *name = copy_name_url(url);
        error_wrap(error, "cannot download '%s'", name);
        return NULL;
    }
    if (is_pinned && !digest_equal(&wanted, &actual)) {
        error_set(error, ERROR_FAILED, "the download is %s, but --checksum is %s", actual.text,
                  wanted.text);
        return NULL;
    }
    return file_draft_commit(draft, error) ? g_steal_pointer(&path) : NULL;
}

char *copy_fetch_git(const Copy *copy, const char *remote, const char *ref, const char *folder,
                     GError **error)
{
    g_autofree char *commit =
        git_check_out(copy->host, remote, ref, copy->request->keep_git_dir, folder, error);
    const char *checksum = copy->request->checksum;
    if (!commit || g_str_has_prefix(commit, checksum ?: ""))
        return g_steal_pointer(&commit);
    error_set(error, ERROR_FAILED, "the commit is %s, but --checksum is %s", commit, checksum);
    return NULL;
}
