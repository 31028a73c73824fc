/* The recognition of credentials, and their redaction. */
#include "tests/fuzz/fuzz.h"

#include "builder/credentials/credential_file.h"
#include "builder/credentials/git_index.h"
#include "support/redact.h"
#include "support/text.h"

static guint count_findings(const char *text, CredentialScope scope)
{
    g_autoptr(GArray) found = credential_find_all(text, scope);
    size_t end = 0;
    for (guint i = 0; i < found->len; i++) {
        const Credential *credential = &g_array_index(found, Credential, i);
        PROPERTY(credential->length && credential->start >= end);
        end = credential->start + credential->length;
    }
    PROPERTY(end <= strlen(text));
    return found->len;
}

static void check_redaction(const char *text)
{
    static const char password[] = "kV93hq0ZxT51mWc8";
    g_autofree char *line = g_strconcat(text, " https://me:", password, "@host/x ", text, NULL);
    g_autofree char *message = redact_message(line), *command = redact_command(line);
    g_autofree char *paths = redact_path_tokens(text);
    PROPERTY(paths && (strstr(text, "://") || g_str_equal(paths, text)));
    PROPERTY(strstr(text, password) || (!strstr(message, password) && !strstr(command, password)));
}

void fuzz_credential(const char *text, size_t size)
{
    bool found = false;
    for (CredentialScope scope = 0; scope <= CREDENTIALS_IN_SETTINGS; scope++) {
        bool finds = count_findings(text, scope) > 0;
        PROPERTY(finds || !found);
        found = finds;
    }
    check_redaction(text);

    g_autoptr(GBytes) content = g_bytes_new_static(text, size);
    g_autoptr(GHashTable) tracked = git_index_parse(content);
    PROPERTY(g_hash_table_size(tracked) <= size / 62);
    for (const char *const *path = STRINGS(".env", ".pgpass", "id_rsa", text); *path; path++) {
        g_autoptr(GPtrArray) values = text_array_new();
        const char *kind = credential_file_read(*path, content, values);
        PROPERTY(!kind == !values->len);
    }
}
