#include "builder/install/pip/files.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/index.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/uv.h"
#include "support/text.h"

#define FILES_NAME "pylock.files.toml"

GHashTable *pip_lookups_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                 (GDestroyNotify)g_ptr_array_unref);
}

void pip_lookups_add(GHashTable *lookups, const char *index, PipRequirement *wanted)
{
    if (!g_hash_table_contains(lookups, index))
        g_hash_table_insert(lookups, g_strdup(index),
                            g_ptr_array_new_with_free_func((GDestroyNotify)requirement_free));
    g_ptr_array_add(g_hash_table_lookup(lookups, index), wanted);
}

static GStrv list_allowed_hashes(const GPtrArray *wanted, const char *name)
{
    GStrv hashes = NULL;
    for (guint i = 0; i < wanted->len; i++) {
        const PipRequirement *each = wanted->pdata[i];
        if (each->hashes && g_strcmp0(each->name, name) == 0)
            strv_extend(&hashes, (const char *const *)each->hashes);
    }
    return hashes;
}

/* An index need not tell its files' hashes, and then any that is allowed may be the file's. */
static bool keep_allowed_files(Pin pin, GStrv allowed, GError **error)
{
    const char *url;
    json_t *hash;
    void *next;
    json_object_foreach_safe (pin.files, next, url, hash) {
        if (!json_is_string(hash))
            json_object_del(pin.json, "files");
        if (!json_is_string(hash))
            break;
        if (!g_strv_contains((const char *const *)allowed, json_string_value(hash)))
            json_object_del(pin.files, url);
    }
    json_object_set_new(pin.json, "sha256", json_from_strv((const char *const *)allowed));
    pin = pin_of(pin.json);
    if (!pin.files || json_object_size(pin.files))
        return true;
    error_set(error, ERROR_FAILED, "the index has no file of %s %s with a hash that is locked",
              pin.name, pin.version);
    return error_hint(error, "the file has changed, or the index is no mirror of the locked one");
}

static bool look_up_on(PipJob *job, const char *index, const GPtrArray *wanted, json_t *pins,
                       GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL), pylock = g_string_new(NULL);
    for (guint i = 0; i < wanted->len; i++) {
        g_autofree char *line = requirement_format(wanted->pdata[i], PIP_CONTEXT_DIR);
        g_string_append_printf(lines, "%s\n", line);
    }
    UvCall call = { .arguments = STRINGS("pip", "compile", pip_requirements_file, "--no-deps",
                                         "--format=pylock.toml", "--no-header"),
                    .requirements = lines->str,
                    .only_index = *index ? index : NULL,
                    .leaves_nothing = true,
                    .output = OUTPUT_QUIET,
                    .capture = pylock };
    if (!pip_uv_run(job, &call, error))
        return false;
    g_auto(GStrv) parts = pip_pylock_split(pylock->str);
    json_auto_t *found = pip_pins_from_lock(job, parts, PIP_CONTEXT_DIR, error);
    PINS_FOR_EACH (pin, found) {
        g_auto(GStrv) allowed = list_allowed_hashes(wanted, pin.name);
        json_object_set_new(pin.json, "index", *index ? json_text(index) : NULL);
        if (allowed && !keep_allowed_files(pin, allowed, error))
            return false;
    }
    pins_merge(pins, found);
    return found != NULL;
}

json_t *pip_look_up(PipJob *job, GHashTable *lookups, GError **error)
{
    json_auto_t *pins = json_array();
    GHashTableIter each;
    void *index, *wanted;
    for (g_hash_table_iter_init(&each, lookups); g_hash_table_iter_next(&each, &index, &wanted);) {
        if (!look_up_on(job, index, wanted, pins, error))
            return NULL;
    }
    return g_steal_pointer(&pins);
}

bool pip_files_suit(const PipJob *job, Pin pin)
{
    return !pin.url && !pin.path && (pin.files || job->project);
}

/* Where to look for the pin's files, as in a lookup. NULL if those that it names will do. */
static char *choose_index(const PipJob *job, Pin pin)
{
    g_auto(GStrv) variants = pin.torch ? pip_index_list_torch(job, pin.torch) : NULL;
    if (!pin.files)
        return g_strdup(pin.index_url ?: variants && *variants ? *variants : "");
    const char *file = json_object_iter_key(json_object_iter(pin.files));
    return pip_index_dup_mirrored(job, file ?: "", pin.index_url);
}

static void write_file(GString *pylock, const char *url, const json_t *hash)
{
    g_autofree char *quoted = json_quote(url);
    g_string_append_printf(pylock, "{ url = %s, hashes = {", quoted);
    if (json_is_string(hash)) {
        g_autofree char *digits = json_quote(json_string_value(hash));
        g_string_append_printf(pylock, " sha256 = %s ", digits);
    }
    g_string_append(pylock, "} }");
}

static void write_package(GString *pylock, Pin pin)
{
    g_autofree char *name = json_quote(pin.name), *version = json_quote(pin.version);
    g_string_append_printf(pylock, "[[packages]]\nname = %s\nversion = %s\nwheels = [", name,
                           version);
    const char *url, *source = NULL;
    json_t *hash;
    json_object_foreach (pin.files, url, hash) {
        if (!text_matches(url, "\\.whl([?#]|$)")) {
            source = url;
            continue;
        }
        write_file(pylock, url, hash);
        g_string_append(pylock, ",\n");
    }
    g_string_append(pylock, source ? "]\nsdist = " : "]");
    if (source)
        write_file(pylock, source, json_object_get(pin.files, source));
    g_string_append_c(pylock, '\n');
}

/* For want of hashes from its index, uv itself must find which file has one that is allowed. */
static bool install_by_name(PipJob *job, Pin pin, const char *const *options, GError **error)
{
    g_autofree char *line = pip_pin_format(job, pin);
    g_auto(GStrv) arguments =
        g_strdupv((GStrv)STRINGS("pip", "install", "--requirements", pip_requirements_file));
    strv_extend(&arguments, options);
    UvCall call = { .arguments = (const char *const *)arguments,
                    .requirements = line,
                    .only_index = pin.index_url,
                    .output = OUTPUT_PROGRESS };
    return pip_uv_run(job, &call, error);
}

static json_t *locate_files(PipJob *job, const json_t *pins, GError **error)
{
    json_auto_t *located = json_array();
    g_autoptr(GHashTable) lookups = pip_lookups_new();
    PINS_FOR_EACH (pin, pins) {
        if (!pip_files_suit(job, pin))
            continue;
        g_autofree char *index = choose_index(job, pin);
        g_autofree char *line = g_strconcat(pin.name, "==", pin.version, NULL);
        g_autoptr(PipRequirement) wanted = requirement_parse(line, error);
        if (!wanted)
            return NULL;
        wanted->hashes = pin.hashes ? json_to_strv(pin.hashes) : NULL;
        if (index)
            pip_lookups_add(lookups, index, g_steal_pointer(&wanted));
        else
            json_array_append(located, pin.json);
    }
    json_auto_t *found = pip_look_up(job, lookups, error);
    pins_merge(located, found);
    return found ? g_steal_pointer(&located) : NULL;
}

bool pip_files_install(PipJob *job, const json_t *pins, const char *const *options, GError **error)
{
    json_auto_t *located = locate_files(job, pins, error);
    g_autoptr(GString) packages = g_string_new(NULL);
    PINS_FOR_EACH (pin, located) {
        if (pin.files)
            write_package(packages, pin);
        else if (!install_by_name(job, pin, options, error))
            return false;
    }
    if (!packages->len)
        return located != NULL;
    g_string_prepend(packages, "lock-version = \"1.0\"\ncreated-by = \"cukiln\"\n");
    g_auto(GStrv) arguments = g_strdupv((GStrv)STRINGS(
        "pip", "install", "--preview-features=pylock", "--requirements", (PIP_DIR "/" FILES_NAME)));
    strv_extend(&arguments, options);
    UvCall call = { .arguments = (const char *const *)arguments,
                    .as_project = true,
                    .output = OUTPUT_PROGRESS };
    g_autofree char *expanded = index_auth_expand(&job->sandbox, packages->str, error);
    return expanded && pip_job_write(job, FILES_NAME, expanded, error) &&
           pip_uv_run(job, &call, error);
}
