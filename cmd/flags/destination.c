#include "cmd/flags/destination.h"

#include <string.h>

#include "support/error.h"

static bool has_match(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

bool destination_check(const Address *address, bool allows_hub, GError **error)
{
    const char *text = address->text;
    if (!address->reference || g_str_has_prefix(text, "docker://"))
        return true;
    g_autofree char *first = g_strndup(text, strcspn(text, "/"));
    bool has_host = has_match("^(localhost|[^/]*[.:][^/]*)/", text);
    bool is_archive = has_match("^[^@]*\\.(tar(\\.\\w+)?|tgz)$", text);
    bool is_path = is_archive || g_file_test(first, G_FILE_TEST_EXISTS);
    if (!is_path && (has_host || (allows_hub && has_match("/.*[:@]", text))))
        return true;

    error_set(error, ERROR_USAGE, "'%s' may be a path, or a name in the registry %s", text,
              address->reference->host);
    if (is_archive)
        return error_hint(error,
                          "write docker-archive:%s or oci-archive:%s for a file, or docker://%s",
                          text, text, text);
    return error_hint(error, "write oci:%s for a folder, or docker://%s for the registry", text,
                      text);
}
