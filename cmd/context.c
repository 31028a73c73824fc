#include "cmd/context.h"

#include <archive.h>
#include <archive_entry.h>

#include "builder/publish/annotations.h"
#include "builder/sandbox/sandbox.h"
#include "builder/steps/git.h"
#include "builder/store/host_path.h"
#include "support/source.h"
#include "support/text.h"

#define ADDRESS "^([a-z]+://|[\\w.-]+@[\\w.-]+:)"

void build_context_clear(BuildContext *context)
{
    g_free(context->folder);
    g_free(context->file);
    json_decref(context->from_git);
    temp_dir_free(context->scratch);
}

bool build_context_is_folder(const char *text)
{
    return !g_str_equal(text, "-") && !text_matches(text, ADDRESS);
}

static char *add_login(const char *remote, const GPtrArray *secrets)
{
    for (guint i = 0; text_matches(remote, "^https?://[^@/]*/") && i < secrets->len; i++) {
        const Secret *secret = secrets->pdata[i];
        if (!g_str_equal(secret->id, "GIT_AUTH_TOKEN"))
            continue;
        g_autofree char *token =
            g_strndup(g_bytes_get_data(secret->value, NULL) ?: "", g_bytes_get_size(secret->value));
        g_autofree char *escaped = g_uri_escape_string(g_strstrip(token), NULL, FALSE);
        g_autofree char *login = g_strconcat("://x-access-token:", escaped, "@", NULL);
        GString *text = g_string_new(remote);
        g_string_replace(text, "://", login, 1);
        return g_string_free(text, FALSE);
    }
    return g_strdup(remote);
}

/* URL#REF:FOLDER */
static bool check_out(const Host *host, const ContextRequest *request, BuildContext *context,
                      GError **error)
{
    g_auto(GStrv) address = g_strsplit(request->text, "#", 2);
    g_auto(GStrv) fragment = g_strsplit(address[1] && *address[1] ? address[1] : ":", ":", 2);
    if (text_matches(address[0], "\\?|\\.(tar(\\.\\w+)?|tgz)$")) {
        error_set(error, ERROR_USAGE, "a context's address is a Git repository's, with no query");
        return error_hint(error,
                          "write URL#REF:FOLDER, or pipe an archive in and name the context -");
    }
    g_autofree char *leaf = text_capture(address[0], "(\\w[\\w.-]*?)(\\.git)?/*$");
    g_autofree char *top = g_build_filename(context->scratch, leaf ?: "context", NULL);
    g_autofree char *remote = add_login(address[0], request->secrets);
    progress_step("fetch the context");
    g_autofree char *commit =
        directory_make(top, error)
            ? git_check_out(host, remote, fragment[0], request->keeps_git_dir, top, error)
            : NULL;
    if (!commit)
        return false;
    g_autofree char *source = git_remote_to_source(address[0]);
    context->from_git =
        json_pack("{s:s*, s:s}", ANNOTATION_SOURCE, source, ANNOTATION_REVISION, commit);
    context->folder = g_build_filename(top, fragment[1], NULL);
    return (g_file_test(context->folder, G_FILE_TEST_IS_DIR) &&
            host_path_is_within(top, context->folder)) ||
           error_set(error, ERROR_USAGE, "the repository has no folder '%s'", fragment[1]);
}

static bool extract(struct archive *tar, struct archive_entry *entry, const char *folder)
{
    const char *first_name = archive_entry_hardlink(entry);
    g_autofree char *path = g_build_filename(folder, archive_entry_pathname(entry) ?: "", NULL);
    g_autofree char *link = first_name ? g_build_filename(folder, first_name, NULL) : NULL;
    archive_entry_set_pathname(entry, path);
    if (link)
        archive_entry_set_hardlink(entry, link);
    int flags =
        ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_SYMLINKS;
    return S_ISCHR(archive_entry_mode(entry)) || S_ISBLK(archive_entry_mode(entry)) ||
           archive_read_extract(tar, entry, flags) == ARCHIVE_OK;
}

/* Sets `*is_tar` unless the file has no first entry. */
static bool unpack(int fd, const char *folder, bool *is_tar, GError **error)
{
    struct archive *tar = archive_read_new();
    archive_read_support_filter_all(tar);
    archive_read_support_format_tar(tar);
    struct archive_entry *entry;
    int status = archive_read_open_fd(tar, fd, 1 << 18);
    while (status == ARCHIVE_OK) {
        status = archive_read_next_header(tar, &entry);
        /* A warning is about a name that is not in the locale's encoding. */
        if (status == ARCHIVE_OK || status == ARCHIVE_WARN) {
            *is_tar = true;
            status = extract(tar, entry, folder) ? ARCHIVE_OK : ARCHIVE_FAILED;
        }
    }
    bool ok = status == ARCHIVE_EOF || !*is_tar ||
              error_set(error, ERROR_USAGE, "cannot unpack the context from standard input: %s",
                        archive_error_string(tar));
    archive_read_free(tar);
    return ok;
}

/* A tar, or else a Dockerfile with no context. */
static bool read_input(const ContextRequest *request, BuildContext *context, GError **error)
{
    if (g_strcmp0(request->file, "-") == 0)
        return error_set(error, ERROR_USAGE, "standard input cannot be both the context and -f");
    g_autofree char *real = realpath(context->scratch, NULL);
    g_autofree char *input = g_build_filename(context->scratch, "Dockerfile", NULL);
    context->folder = g_build_filename(real, "image", NULL);
    auto_fd int fd = file_open(AT_FDCWD, input, O_RDWR | O_CREAT, error);
    g_autoptr(Source) source = source_fd_new(STDIN_FILENO, "standard input");
    g_autoptr(Sink) sink = sink_fd_new(fd, input);
    bool is_tar = false;
    if (fd < 0 || !source_copy(source, sink, error) || !directory_make(context->folder, error) ||
        lseek(fd, 0, SEEK_SET) != 0 || !unpack(fd, context->folder, &is_tar, error))
        return false;
    if (!is_tar && request->file)
        return error_set(error, ERROR_USAGE, "standard input is not a tar, so it cannot hold '%s'",
                         request->file);
    if (!is_tar)
        context->file = g_steal_pointer(&input);
    return true;
}

bool build_context_open(const Host *host, const ContextRequest *request, BuildContext *context,
                        GError **error)
{
    if (build_context_is_folder(request->text)) {
        *context = (BuildContext){ g_strdup(request->text), g_strdup(request->file) };
        return true;
    }
    if (!(context->scratch = temp_dir_new(store_get_temp_dir(host->store), error)) ||
        !(g_str_equal(request->text, "-") ? read_input(request, context, error)
                                          : check_out(host, request, context, error)))
        return false;
    if (request->file)
        context->file = g_str_equal(request->file, "-") || g_path_is_absolute(request->file)
                            ? g_strdup(request->file)
                            : g_build_filename(context->folder, request->file, NULL);
    return true;
}
