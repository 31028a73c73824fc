#include "builder/install/conda/activate.h"

#include <string.h>

#include "builder/store/account.h"
#include "image/config.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(activate_script, "builder/install/conda/data/activate.sh");

/* NAME -> [value before, value after], either of which may be null. conda reads only *.json. */
#define CHANGES_FILE "conda-meta/cukiln-activation"
/* What `conda env config vars unset` leaves as a variable's value. */
#define UNSET_VALUE "***unset***"
#define SCRIPT_TIMEOUT_S 600

/* The shell's own. */
static const char *const *const transient = STRINGS("_", "PWD", "OLDPWD", "SHLVL", "PS1");
/* Those that conda refuses to take from env_vars.d or its state. */
static const char *const *const reserved = STRINGS("PATH");

static void assign(GStrv *env, const char *name, const char *value)
{
    *env = value ? g_environ_setenv(*env, name, value, TRUE) : g_environ_unsetenv(*env, name);
}

static const char *get_side(const json_t *change, size_t side)
{
    return json_string_value(json_array_get(change, side));
}

static void add_changed_names(json_t *changes, GStrv names, GStrv before, GStrv after)
{
    for (; *names; names++) {
        g_autofree char *name = g_strndup(*names, strcspn(*names, "="));
        const char *old = g_environ_getenv(before, name), *new = g_environ_getenv(after, name);
        if (g_strcmp0(old, new) != 0 && !g_strv_contains(transient, name) &&
            !g_str_has_prefix(name, "BASH_FUNC_"))
            json_object_set_new(changes, name, json_pack("[o, o]", json_text(old), json_text(new)));
    }
}

static json_t *list_changes(GStrv before, GStrv after)
{
    json_t *changes = json_object();
    add_changed_names(changes, after, before, after);
    add_changed_names(changes, before, before, after);
    return changes;
}

/* An empty object if there is no such file. */
static json_t *read_object(const CondaSession *session, const char *path, GError **error)
{
    if (!rootfs_exists(session->rootfs, path))
        return json_object();
    g_autofree char *text = rootfs_read_text(session->rootfs, path, error);
    const char *start = text ? text_skip_byte_order_mark(text) : NULL;
    json_t *object = start ? json_parse(start, strlen(start), error) : NULL;
    if (!object)
        error_wrap(error, "cannot read the image's '%s'", path);
    return object;
}

/* The paths in one of the prefix's folders, sorted. */
static GStrv list_files(const CondaSession *session, const char *folder, const char *suffix)
{
    GStrv paths = g_new0(char *, 1);
    g_autofree char *parent = g_build_filename(session->prefix->path, folder, NULL);
    g_autoptr(GPtrArray) names = rootfs_list(session->rootfs, parent, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(parent, names->pdata[i], NULL);
        if (g_str_has_suffix(path, suffix))
            strv_append(&paths, path);
    }
    return paths;
}

/* The packages' variables, and over them the environment's own. */
static bool set_declared(const CondaSession *session, GStrv *env, GError **error)
{
    json_auto_t *declared = json_object();
    g_auto(GStrv) paths = list_files(session, "etc/conda/env_vars.d", "");
    for (char **path = paths; *path; path++) {
        json_auto_t *variables = read_object(session, *path, error);
        if (!variables)
            return false;
        json_object_update(declared, variables);
    }
    g_autofree char *state_path = g_build_filename(session->prefix->path, "conda-meta/state", NULL);
    json_auto_t *state = read_object(session, state_path, error);
    json_object_update(declared, json_object_get(state, "env_vars"));

    const char *name;
    json_t *value;
    json_object_foreach (declared, name, value) {
        g_autofree char *text = json_is_string(value) ? g_strdup(json_string_value(value))
                                                      : json_dumps(value, JSON_ENCODE_ANY);
        if (*name && !strchr(name, '=') && !g_strv_contains(reserved, name) &&
            !g_str_equal(text, UNSET_VALUE))
            assign(env, name, text);
    }
    return state != NULL;
}

/* Reads one of the lists that activate.sh prints. NULL if it is cut short. */
static GStrv read_dump(const GString *output, size_t *offset)
{
    g_auto(GStrv) env = g_new0(char *, 1);
    while (*offset < output->len) {
        const char *entry = output->str + *offset;
        *offset += strlen(entry) + 1;
        if (!*entry)
            return g_steal_pointer(&env);
        strv_append(&env, entry);
    }
    return NULL;
}

static bool source_scripts(const CondaSession *session, const json_t *config, GStrv *env,
                           GError **error)
{
    g_auto(GStrv) scripts = list_files(session, "etc/conda/activate.d", ".sh");
    if (!*scripts)
        return true;
    g_autofree char *shell = rootfs_find_program(session->rootfs, NULL, "bash");
    g_autofree char *printer = rootfs_find_program(session->rootfs, NULL, "env");
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv, STRINGS(shell ?: "/bin/sh", "-c", activate_script, "sh", printer ?: "env"));
    strv_extend(&argv, (const char *const *)scripts);

    /* Paths under $HOME are for the image's user, not for whoever installs. */
    g_autoptr(Account) user =
        account_lookup(session->rootfs, config_get_text(config, "User"), NULL);
    g_auto(GStrv) start = g_strdupv(*env);
    start = g_environ_setenv(start, "HOME", user ? user->home : "/", FALSE);
    Sandbox bare = { .runtime = session->sandbox.runtime,
                     .store = session->sandbox.store,
                     .rootfs = session->rootfs,
                     .env = (const char *const *)start,
                     .user = session->sandbox.user };
    g_autoptr(GString) output = g_string_new(NULL);
    Command command = { (const char *const *)argv, .output = OUTPUT_QUIET, .capture = output,
                        .timeout_s = SCRIPT_TIMEOUT_S, .offline = true };
    g_auto(Outcome) outcome = { 0 };
    if (!sandbox_try(&bare, &command, &outcome, error))
        return false;

    size_t offset = 0;
    g_auto(GStrv) before = read_dump(output, &offset);
    g_auto(GStrv) after = read_dump(output, &offset);
    if (!after) {
        error_set(error, ERROR_FAILED,
                  "a script in %s/etc/conda/activate.d ended the shell with status %d: %s",
                  session->prefix->path, outcome.status, outcome.tail);
        return error_hint(error, "give it what it lacks in an earlier step; it runs offline, "
                                 "with the image's variables");
    }
    json_auto_t *changes = list_changes(before, after);
    const char *name;
    json_t *change;
    json_object_foreach (changes, name, change)
        assign(env, name, get_side(change, 1));
    return true;
}

static void undo(GStrv *env, const json_t *earlier)
{
    const char *name;
    json_t *change;
    json_object_foreach ((json_t *)earlier, name, change)
        assign(env, name, get_side(change, 0));
}

/* What steps did to a variable since the earlier activation holds over the new one. */
static void keep_edits(GStrv *env, GStrv found, const json_t *earlier)
{
    const char *name;
    json_t *change;
    json_object_foreach ((json_t *)earlier, name, change) {
        const char *left = get_side(change, 1), *edited = g_environ_getenv(found, name);
        if (!edited || g_strcmp0(left, edited) == 0)
            continue;
        g_autoptr(GString) value = g_string_new(edited);
        if (left && *left)
            g_string_replace(value, left, g_environ_getenv(*env, name) ?: "", 1);
        assign(env, name, value->str);
    }
}

static bool save_changes(const CondaSession *session, const char *path, const json_t *earlier,
                         const json_t *changes, GError **error)
{
    g_autoptr(GBytes) text = json_to_bytes(changes);
    return json_equal(earlier, changes) ||
           conda_session_add_file(session, path, g_bytes_get_data(text, NULL), 0644, error);
}

bool conda_activate(const CondaSession *session, bool first, json_t *config, GError **error)
{
    /* A step that asked for nothing has made no environment. */
    if (!rootfs_exists(session->rootfs, session->prefix->path))
        return true;
    g_autofree char *path = g_build_filename(session->prefix->path, CHANGES_FILE, NULL);
    json_auto_t *earlier = read_object(session, path, error);
    if (!earlier)
        return false;
    /* A prefix that was copied from another image brings the file, but not the variables. */
    bool applies = conda_prefix_was_activated(session->prefix, config);
    g_auto(GStrv) found = config_dup_env(config);
    conda_prefix_select(session->prefix, session->rootfs, first, &found);
    g_auto(GStrv) before = g_strdupv(found);
    undo(&before, applies ? earlier : NULL);

    g_auto(GStrv) after = g_strdupv(before);
    if (!set_declared(session, &after, error) || !source_scripts(session, config, &after, error))
        return error_wrap(error, "cannot activate %s", session->prefix->path);
    json_auto_t *changes = list_changes(before, after);
    keep_edits(&after, found, applies ? earlier : NULL);
    config_take(config, "Env", json_from_strv((const char *const *)after));
    return save_changes(session, path, earlier, changes, error);
}
