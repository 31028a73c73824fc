#include "builder/steps/secrets.h"

#include "support/file.h"
#include "support/size.h"

#define FORMS "write id=NAME,src=FILE or id=NAME,env=VARIABLE"

static void secret_free(void *item)
{
    Secret *secret = item;
    g_free(secret->id);
    g_bytes_unref(secret->value);
    g_free(secret);
}

static const char *field_value(GStrv fields, const char *key)
{
    for (; *fields; fields++) {
        if (g_ascii_strncasecmp(*fields, key, strlen(key)) == 0)
            return *fields + strlen(key);
    }
    return NULL;
}

/* As in Docker, a bare id names a variable if there is one, and otherwise a file. */
static GBytes *read_value(GStrv fields, const char *id, GError **error)
{
    const char *file = field_value(fields, "src=") ?: field_value(fields, "source=");
    const char *variable = field_value(fields, "env=");
    if (g_strcmp0(field_value(fields, "type="), "env") == 0 && !variable)
        variable = file ?: id;
    if (!variable && (file || !g_getenv(id)))
        return file_read(AT_FDCWD, file ?: id, MIB, error);
    const char *value = g_getenv(variable ?: id);
    if (!value)
        error_set(error, ERROR_USAGE, "the variable that env= names is not set");
    return value ? g_bytes_new(value, strlen(value)) : NULL;
}

/* Errors never quote the specification, where a user may have put the secret itself. */
static bool add_secret(GPtrArray *secrets, const char *specification, GError **error)
{
    g_auto(GStrv) fields = g_strsplit(specification, ",", -1);
    for (char **field = fields; *field; field++) {
        if (!g_regex_match_simple("^(id|src|source|env|type)=", *field,
                                  G_REGEX_CASELESS | G_REGEX_RAW, 0))
            return error_set(error, ERROR_USAGE, "its field %d is not id, src, env or type",
                             (int)(field - fields) + 1);
    }
    const char *id = field_value(fields, "id=");
    if (!id || !g_regex_match_simple("^\\w[\\w.-]*\\z", id, G_REGEX_RAW, 0))
        return error_set(error, ERROR_USAGE, "it needs an id of letters, digits, '_', '-' and '.'");

    GBytes *value = read_value(fields, id, error);
    if (!value)
        return false;
    Secret *secret = g_new0(Secret, 1);
    *secret = (Secret){ g_strdup(id), value };
    g_ptr_array_insert(secrets, 0, secret);
    return true;
}

GPtrArray *secrets_load(GStrv specifications, GError **error)
{
    g_autoptr(GPtrArray) secrets = g_ptr_array_new_with_free_func(secret_free);
    for (int i = 0; specifications && specifications[i]; i++) {
        if (!add_secret(secrets, specifications[i], error)) {
            error_wrap(error, "cannot read --secret number %d", i + 1);
            error_recode(error, ERROR_USAGE);
            error_hint(error, FORMS);
            return NULL;
        }
    }
    return g_steal_pointer(&secrets);
}

static gboolean has_id(const void *secret, const void *id)
{
    return g_str_equal(((const Secret *)secret)->id, id);
}

GPtrArray *secrets_select(const GPtrArray *secrets, GStrv ids, GError **error)
{
    g_autoptr(GPtrArray) selected = g_ptr_array_new();
    for (char **id = ids; id && *id; id++) {
        guint index;
        if (!g_ptr_array_find_with_equal_func((GPtrArray *)secrets, *id, has_id, &index)) {
            error_set(error, ERROR_USAGE, "it needs the secret '%s'", *id);
            error_hint(error, "pass --secret id=%s,src=FILE or --secret id=%s,env=VARIABLE", *id,
                       *id);
            return NULL;
        }
        g_ptr_array_add(selected, secrets->pdata[index]);
    }
    return g_steal_pointer(&selected);
}
