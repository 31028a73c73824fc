#include "builder/models/request.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/digest.h"
#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

#define HUB_WORD "\\w(?:[\\w.-]{0,94}\\w)?"
#define LARGEST_FILE (1024 * GIB)

void model_request_clear(ModelRequest *request)
{
    g_free(request->from);
    g_free(request->name);
    g_free(request->revision);
    g_free(request->to);
    g_strfreev(request->include);
    g_strfreev(request->exclude);
    g_free(request->sha256);
    g_free(request->license);
}

static bool set_hub_source(ModelRequest *request, const char *rest, GError **error)
{
    request->source = MODEL_FROM_HUB;
    request->name = text_capture(rest, "^((?:" HUB_WORD "/)?" HUB_WORD ")/?(@|\\z)");
    request->revision = text_capture(rest, "@(.*)");
    if (!request->name || text_matches(request->name, "--|\\.\\.")) {
        error_set(error, ERROR_USAGE, "'%s' is not the name of a model", rest);
        return error_hint(error, "write hf://ORG/NAME or hf://ORG/NAME@REVISION, and choose files "
                                 "with 'include'");
    }
    return !request->revision || text_matches(request->revision, "^(\\w[\\w.+-]*)(/(?1))*\\z") ||
           error_set(error, ERROR_USAGE, "'%s' is not a branch, tag or commit", request->revision);
}

static bool set_address_source(ModelRequest *request, GError **error)
{
    request->source = MODEL_FROM_ADDRESS;
    g_autofree char *page = text_capture(request->from, "(?i)^https?://(?:huggingface|hf)\\.co/"
                                                        "([^/]+/[^/?#]+)(/?\\z|/(tree|blob)/)");
    if (page) {
        error_set(error, ERROR_USAGE, "that is the address of a web page");
        return error_hint(error, "write hf://%s", page);
    }
    g_autofree char *leaf =
        text_capture(request->from, "://[^/?#]+/(?:[^?#]*/)?([^/?#]+)([?#]|\\z)");
    if (leaf && (request->name = g_uri_unescape_string(leaf, "/")) &&
        g_utf8_validate(request->name, -1, NULL) &&
        !text_matches(request->name, "^\\.(\\.?\\z|wh\\.)|[\\x01-\\x1f]"))
        return true;
    error_set(error, ERROR_USAGE, "the address names no file");
    return error_hint(error, "give each file a step of its own, with the same 'to'");
}

bool model_request_set_source(ModelRequest *request, const char *from, GError **error)
{
    request->from = g_strdup(from);
    g_autofree char *scheme = text_capture(from, "^(\\w[\\w+.-]*)://");
    if (!scheme) {
        g_autofree char *path = g_canonicalize_filename(from, "/");
        request->name = path[1] ? g_path_get_basename(path) : g_strdup("model");
        return true;
    }
    if (text_matches(scheme, "(?i)^hf\\z"))
        return set_hub_source(request, from + strlen("hf://"), error);
    if (text_matches(scheme, "^https?\\z"))
        return set_address_source(request, error);
    error_set(error, ERROR_USAGE, "a model cannot come from '%s://'", scheme);
    return error_hint(error, "write hf://ORG/NAME, an https address, or a folder of the context");
}

/* A query may choose the file. It is kept as a digest, less the fields that only sign it. */
static json_t *digest_query(const char *address)
{
    g_autofree char *query = text_capture(address, "^https?://[^?#]*(\\?[^#]*)");
    g_autofree char *lasting =
        text_replace(query ?: "",
                     "(?i)[?&](x-(amz|goog)-[\\w-]+|s(ig|[eprtv]|pr|k\\w+)|signature|expires|"
                     "policy|key-pair-id|\\w*access(key)?id|[\\w-]*token|api[_-]?key)=[^&]*",
                     "");
    return *lasting && lasting[1]
               ? json_string(digest_of_data(lasting + 1, strlen(lasting + 1)).text)
               : NULL;
}

json_t *model_pin_new(const ModelRequest *request)
{
    g_autofree char *bare = url_without_credentials(request->from);
    g_autofree char *lasting = url_without_query(bare);
    g_autofree char *from = redact_path_tokens(lasting);
    return json_pack(
        "{s:o, s:o, s:o*, s:o*, s:o*, s:s*}", "name", json_text(request->name), "from",
        json_text(from), "query", digest_query(request->from), "include",
        request->include ? json_from_strv((const char *const *)request->include) : NULL, "exclude",
        request->exclude ? json_from_strv((const char *const *)request->exclude) : NULL, "checksum",
        request->sha256);
}

static bool agree_on(const json_t *pin, const ModelRequest *request, const char *const *keys)
{
    json_auto_t *asked = model_pin_new(request);
    for (; *keys; keys++) {
        if (!json_equal(json_object_get(pin, *keys) ?: json_null(),
                        json_object_get(asked, *keys) ?: json_null()))
            return false;
    }
    return true;
}

bool model_pin_has_source(const json_t *pin, const ModelRequest *request)
{
    return agree_on(pin, request, STRINGS("from", "query"));
}

bool model_pin_holds(const json_t *pin, const ModelRequest *request)
{
    return agree_on(pin, request, STRINGS("from", "query", "include", "exclude", "checksum"));
}

static bool check_file(const json_t *file, GHashTable *seen, GError **error)
{
    const char *path = json_get_text(file, "path") ?: "";
    g_autofree char *shown = text_make_printable(path);
    if (strlen(path) > 1024 ||
        text_matches(path, "(^|/)(\\.{0,2}(/|\\z)|\\.wh\\.|[^/]{256})|[\\x00-\\x1f]"))
        return error_set(error, ERROR_FAILED, "'%.200s' cannot be the name of one of its files",
                         shown);
    const json_t *size = json_object_get(file, "size");
    if (!json_is_integer(size) || (uint64_t)json_integer_value(size) > LARGEST_FILE)
        return error_set(error, ERROR_FAILED, "'%s' has no size of up to %s", shown,
                         size_format(LARGEST_FILE).text);
    const char *sha256 = json_get_text(file, "sha256");
    if (sha256 ? !text_matches(sha256, "^[0-9a-f]{64}\\z")
               : !text_matches(json_get_text(file, "git") ?: "", "^[0-9a-f]{40}\\z"))
        return error_set(error, ERROR_FAILED, "'%s' has no hash", shown);
    return g_hash_table_add(seen, (char *)path) ||
           error_set(error, ERROR_FAILED, "'%s' is listed twice", shown);
}

bool model_pin_check(const json_t *pin, GError **error)
{
    const char *from = json_get_text(pin, "from");
    const json_t *files = json_object_get(pin, "files");
    if (!json_get_text(pin, "name") || !from || !json_array_size(files))
        return error_set(error, ERROR_FAILED, "it lacks 'name', 'from' or 'files'");
    if (text_matches(from, "(?i)^hf:") &&
        !text_matches(json_get_text(pin, "revision") ?: "", "^[0-9a-f]{40}\\z"))
        return error_set(error, ERROR_FAILED, "its revision is not a commit");
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < json_array_size(files); i++) {
        if (!check_file(json_array_get(files, i), seen, error))
            return false;
    }
    for (size_t i = 0; i < json_array_size(files); i++) {
        g_autofree char *path = g_strdup(json_get_text(json_array_get(files, i), "path"));
        for (char *slash; (slash = strrchr(path, '/'));) {
            *slash = '\0';
            if (g_hash_table_contains(seen, path))
                return error_set(error, ERROR_FAILED, "'%s' is both a file and a folder", path);
        }
    }
    return true;
}
