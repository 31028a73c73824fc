#include "builder/install/conda/link.h"

#include <string.h>

#include "builder/cuda/version.h"
#include "builder/install/conda/fetch.h"
#include "builder/install/conda/order.h"
#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/package_cache.h"
#include "builder/install/python_site.h"
#include "builder/store/account.h"
#include "builder/store/tree_access.h"
#include "support/embed.h"
#include "support/redact.h"
#include "support/text.h"

EMBED_FILE(post_link_script, "builder/install/conda/data/post_link.sh");

static char *dup_meta_path(const CondaSession *session, const char *name)
{
    return g_build_filename(session->prefix->path, "conda-meta", name, NULL);
}

/* Rewrites a file that micromamba has just written, and so is in the draft with the right owner. */
static bool rewrite(const CondaSession *session, const char *path, const char *text, GError **error)
{
    g_autofree char *resolved = rootfs_resolve(session->rootfs, path, error);
    return resolved &&
           file_write(session->sandbox.draft->fd, resolved + 1, text, strlen(text), 0644, error);
}

static bool make_prefix(const CondaSession *session, GError **error)
{
    g_autoptr(Account) owner = account_lookup(session->rootfs, session->sandbox.user, error);
    if (!owner)
        return false;
    g_autofree char *records = dup_meta_path(session, NULL);
    g_autofree char *ids = g_strdup_printf("%u:%u", owner->uid, owner->gid);
    Sandbox as_root = session->sandbox;
    as_root.user = NULL;
    const char *script = "[ -d \"$1\" ] || { mkdir -p \"$1\" && chown \"$3\" \"$1\"; } && "
                         "mkdir \"$2\" && chown \"$3\" \"$2\"";
    Command command = { STRINGS("/bin/sh", "-c", script, "sh", session->prefix->path, records, ids),
                        .output = OUTPUT_QUIET };
    return sandbox_run(&as_root, &command, error) &&
           tree_inherit_access(as_root.draft, as_root.rootfs, NULL, error);
}

/* An explicit install would put a new version beside the old one. */
static bool unlink_packages(const CondaSession *session, const json_t *unlinked, GError **error)
{
    if (!json_array_size(unlinked))
        return true;
    g_auto(GStrv) names = conda_records_dup_names(unlinked);
    g_auto(GStrv) args =
        g_strdupv((GStrv)STRINGS("remove", "--force", "--prefix", session->prefix->path));
    strv_extend(&args, (const char *const *)names);
    MicromambaCall call = { (const char *const *)args };
    return micromamba_run(session, &call, error);
}

static bool link_packages(const CondaSession *session, const json_t *pins, const json_t *ordered,
                          GError **error)
{
    g_autoptr(GString) list = g_string_new("@EXPLICIT\n");
    PINS_FOR_EACH (record, ordered) {
        Pin pin = pins_find(pins, record.name);
        if (!pin.json)
            continue;
        g_autofree char *channel = conda_channels_dup_url(session->channels, pin.channel, error);
        if (!channel)
            return false;
        g_autofree char *url = conda_pin_dup_url(pin, channel);
        /* The hash only finds the package in the cache, where it has been verified. */
        g_string_append_printf(list, "%s#%s\n", url, pin.md5 ?: pin.sha256);
    }
    MicromambaCall call = {
        STRINGS("install", "--offline", "--prefix", session->prefix->path, "--file",
                CONDA_LENT_DIR "/packages.txt"),
        .cache = CONDA_CACHE_DIR,
        .skip_scripts = true,
    };
    return conda_session_write(session, "packages.txt", list->str, error) &&
           micromamba_run(session, &call, error);
}

/* Lists the sources of the .pyc files that a noarch package leaves to its installer. */
static void add_uncompiled(const CondaSession *session, const json_t *record, json_t *packages)
{
    json_auto_t *sources = json_array();
    g_autoptr(GRegex) cached = g_regex_new("__pycache__/([^/]*)\\.[^./]*\\.pyc$", 0, 0, NULL);
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(json_object_get(record, "paths_data"), "paths"), i, entry) {
        if (g_strcmp0(json_get_text(entry, "path_type"), "pyc_file") != 0)
            continue;
        g_autofree char *source =
            g_regex_replace(cached, json_get_text(entry, "_path") ?: "", -1, 0, "\\1.py", 0, NULL);
        g_autofree char *path = g_build_filename(session->prefix->path, source, NULL);
        json_array_append_new(sources, json_text(path));
    }
    if (json_array_size(sources))
        json_array_append(packages, sources);
}

static char *dup_recorded_url(const CondaSession *session, Pin pin)
{
    g_autofree char *channel = conda_channels_dup_home(session->channels, pin.channel);
    return conda_pin_dup_url(pin, channel);
}

/* Takes the cache, the mirror and any credentials out of a package's record in conda-meta. */
static bool tidy_record(const CondaSession *session, Pin pin, json_t *uncompiled, GError **error)
{
    g_autofree char *id = conda_package_dup_id(pin);
    g_autofree char *name = g_strconcat(id, ".json", NULL);
    g_autofree char *path = dup_meta_path(session, name);
    g_autofree char *text = rootfs_read_text(session->rootfs, path, error);
    json_auto_t *record = text ? json_parse(text, strlen(text), error) : NULL;
    if (!record)
        return error_wrap(error, "micromamba left no record of %s", id);

    for (const char *const *key =
             STRINGS("extracted_package_dir", "package_tarball_full_path", "link");
         *key; key++)
        json_object_del(record, *key);
    g_autofree char *channel = conda_channels_dup_home(session->channels, pin.channel);
    g_autofree char *url = dup_recorded_url(session, pin);
    json_object_set_new(record, "channel", json_text(channel));
    json_object_set_new(record, "url", json_text(url));
    json_object_set_new(record, "requested_spec", json_string(""));
    add_uncompiled(session, record, uncompiled);

    char *tidied = json_dumps(record, JSON_INDENT(1) | JSON_SORT_KEYS);
    bool ok = rewrite(session, path, tidied, error);
    free(tidied);
    return ok;
}

static bool compile_bytecode(const CondaSession *session, const json_t *uncompiled,
                             const char *python_version, GError **error)
{
    if (!json_array_size(uncompiled) ||
        version_compare(version_scan(python_version), VERSION_OF(3, 6)) < 0)
        return true;
    g_autofree char *python = g_build_filename(session->prefix->path, "bin/python", NULL);
    g_autofree char *jobs = g_strdup_printf("%u", MAX(session->context->jobs, 1));
    const char *const *env =
        STRINGS("PYTHONHASHSEED=0",
                "PYTHONPATH=", "PYTHONOPTIMIZE=", "PYTHONPYCACHEPREFIX=", "SOURCE_DATE_EPOCH=");
    return conda_session_write(session, "bytecode.py", python_bytecode_script, error) &&
           conda_session_write_json(session, "sources.json", uncompiled, error) &&
           conda_session_run(session,
                             STRINGS(python, "-S", CONDA_LENT_DIR "/bytecode.py",
                                     CONDA_LENT_DIR "/sources.json", jobs),
                             env, error);
}

static bool has_link_script(const CondaSession *session, Pin package)
{
    g_autofree char *path =
        g_strdup_printf("%s/bin/.%s-post-link.sh", session->prefix->path, package.name);
    return rootfs_exists(session->rootfs, path);
}

static bool run_link_script(const CondaSession *session, Pin record, GError **error)
{
    g_autofree char *shell = rootfs_find_program(session->rootfs, NULL, "bash");
    g_autofree char *number =
        g_strdup_printf("%d", (int)json_get_integer(record.json, "build_number"));
    g_auto(GStrv) env = g_environ_setenv(NULL, "PREFIX", session->prefix->path, TRUE);
    env = g_environ_setenv(env, "ROOT_PREFIX", session->prefix->root, TRUE);
    env = g_environ_setenv(env, "PKG_NAME", record.name, TRUE);
    env = g_environ_setenv(env, "PKG_VERSION", record.version ?: "", TRUE);
    env = g_environ_setenv(env, "PKG_BUILDNUM", number, TRUE);
    return conda_session_run(session, STRINGS(shell ?: "/bin/sh", CONDA_LENT_DIR "/post-link.sh"),
                             (const char *const *)env, error) ||
           error_wrap(error, "the post-link script of '%s' failed", record.name);
}

/* Each runs after the scripts of what its package depends on. */
static bool run_link_scripts(const CondaSession *session, const json_t *added, GError **error)
{
    g_auto(GStrv) names = NULL;
    PINS_FOR_EACH (package, added) {
        if (has_link_script(session, package))
            strv_append(&names, package.name);
    }
    if (!names)
        return true;

    json_auto_t *records = conda_records_read(session->rootfs, session->prefix->path, error);
    if (!records || !conda_session_write(session, "post-link.sh", post_link_script, error))
        return false;
    json_auto_t *ordered = conda_records_closure(records, (const char *const *)names);
    PINS_FOR_EACH (package, ordered) {
        if (g_strv_contains((const char *const *)names, package.name) &&
            !run_link_script(session, package, error))
            return false;
    }
    return true;
}

static void add_history_lines(GString *history, char sign, const json_t *packages)
{
    PINS_FOR_EACH (package, packages) {
        g_autofree char *id = conda_package_dup_id(package);
        g_string_append_printf(history, "%c%s/%s::%s\n", sign, package.channel ?: "",
                               package.subdir ?: "", id);
    }
}

/* conda learns from the history which packages were asked for. micromamba's has the date in it. */
static bool write_history(const CondaSession *session, const char *earlier, const json_t *unlinked,
                          const json_t *added, GError **error)
{
    g_autoptr(GString) entry = g_string_new("==> 1970-01-01 00:00:00 <==\n# cmd: cukiln\n");
    add_history_lines(entry, '-', unlinked);
    add_history_lines(entry, '+', added);
    json_auto_t *specs = json_from_strv((const char *const *)session->input->specs);
    g_autoptr(GBytes) list = json_to_bytes(specs);
    g_string_append_printf(entry, "# update specs: %s\n", (char *)g_bytes_get_data(list, NULL));

    g_autofree char *bare = url_without_credentials(entry->str);
    g_autofree char *tokenless = redact_path_tokens(bare);
    g_autofree char *history = g_strconcat(earlier ?: "", tokenless, NULL);
    const char *script = "cat " CONDA_LENT_DIR "/history > \"$1/conda-meta/history\"";
    return conda_session_write(session, "history", history, error) &&
           conda_session_run(session, STRINGS("/bin/sh", "-c", script, "sh", session->prefix->path),
                             NULL, error);
}

/* Splits the pins into packages to add, and records of installed ones that must make way. */
static bool plan_changes(const json_t *pins, const json_t *installed, json_t *added,
                         json_t *unlinked, GError **error)
{
    Pin python = pins_find(pins, "python");
    bool new_python = python.json && !conda_same_build(python, pins_find(installed, "python"));
    PINS_FOR_EACH (pin, pins) {
        Pin old = pins_find(installed, pin.name);
        if (!pin.removed) {
            if (!conda_pin_check(pin, error))
                return false;
            if (!pin.sha256 && !pin.md5)
                return error_set(error, ERROR_USAGE, "conda package '%s' has no hash", pin.name);
            if (conda_same_build(pin, old) && !new_python)
                continue;
            json_array_append(added, pin.json);
        } else if (old.json) {
            progress_warn("removing %s %s, which conflicts with what the step asks for", old.name,
                          old.version);
        }
        json_array_append(unlinked, old.json);
    }
    return true;
}

typedef struct {
    CondaSession *session;
    const char *python_version;
    const char *history;
    const json_t *unlinked;
    const json_t *added;
    json_t *identities;
} Change;

static void *fork_change(void *data, Tree *draft, json_t *identities, GError **error)
{
    Change change = *(Change *)data;
    change.identities = identities;
    change.session = conda_session_fork(change.session, draft, error);
    return change.session ? g_memdup2(&change, sizeof change) : NULL;
}

static void free_forked_change(void *change)
{
    conda_session_free(((Change *)change)->session);
    g_free(change);
}

/*
 * A noarch package takes its folder, its scripts and its bytecode from the Python that it meets.
 * One for the stable ABI is noarch in a platform's folder, which only its build string hints at.
 */
static bool may_be_noarch(Pin pin)
{
    g_autofree char *url = conda_pin_dup_url(pin, "");
    return text_matches(url, "/noarch/|abi3|-py3\\d+h[^-]*$");
}

/* Says whether a package is noarch with no hint of it. Its identity then lacks the Python. */
static bool uncache_hidden_noarch(const Change *change, const json_t *pins, const json_t *indexes)
{
    bool found = false;
    PINS_FOR_EACH (index, indexes) {
        if (json_object_get(index.json, "noarch") && !may_be_noarch(pins_find(pins, index.name)))
            found |= json_object_set(change->identities, index.name, json_null()) == 0;
    }
    return found;
}

static bool install_packages(const Rootfs *below, const json_t *pins, void *data, GError **error)
{
    const Change *change = data;
    CondaSession *session = change->session;
    conda_session_restack(session, below);
    if (!json_array_size(pins))
        return true;
    json_auto_t *indexes = conda_fetch(session, pins, error);
    if (uncache_hidden_noarch(change, pins, indexes) && session->is_fork)
        return true;
    json_auto_t *ordered = indexes ? conda_order_packages(session, change->added, indexes) : NULL;
    if (!ordered || !link_packages(session, pins, ordered, error))
        return false;
    GThread *discarding = conda_fetch_discard(session, error);
    if (!discarding)
        return false;
    json_auto_t *uncompiled = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(pins); i++)
        ok = tidy_record(session, pins_get(pins, i), uncompiled, error);
    /* The package cache keeps this tree, and micromamba's history has tokens in its addresses. */
    ok = ok && compile_bytecode(session, uncompiled, change->python_version, error) &&
         write_history(session, change->history, change->unlinked, pins, error);
    g_thread_join(discarding);
    return ok;
}

static bool finish_packages(const Rootfs *below, const json_t *pins, void *data, GError **error)
{
    const Change *change = data;
    CondaSession *session = change->session;
    conda_session_restack(session, below);
    return run_link_scripts(session, pins, error) &&
           write_history(session, change->history, change->unlinked, pins, error);
}

static json_t *identify_packages(const CondaSession *session, const json_t *pins, Pin python)
{
    json_t *identities = json_object();
    g_autofree char *python_id = python.json ? conda_package_dup_id(python) : NULL;
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *url = dup_recorded_url(session, pin);
        json_object_set_new(identities, pin.name,
                            json_pack("[o, s?, s?, o]", json_text(url), pin.sha256, pin.md5,
                                      json_text(may_be_noarch(pin) ? python_id : NULL)));
    }
    return identities;
}

static bool asks_for_versions(const CondaSession *session)
{
    for (char **spec = session->input->specs; *spec; spec++) {
        if (strpbrk(*spec, " =<>"))
            return true;
    }
    return false;
}

bool conda_link(CondaSession *session, const json_t *pins, GError **error)
{
    json_auto_t *installed = conda_records_read(session->rootfs, session->prefix->path, error);
    json_auto_t *added = json_array();
    json_auto_t *unlinked = json_array();
    if (!installed || !plan_changes(pins, installed, added, unlinked, error))
        return false;
    size_t count = json_array_size(added);
    g_autofree char *history_path = dup_meta_path(session, "history");
    g_autofree char *history = rootfs_read_text(session->rootfs, history_path, NULL);
    if (!count && !json_array_size(unlinked)) {
        progress_note("%s already has what the step asks for", session->prefix->path);
        /* Later pip steps learn from the history which versions must stay. */
        return !session->prefix->exists || !asks_for_versions(session) ||
               write_history(session, history, unlinked, added, error);
    }
    progress_note("installing %zu package%s into %s", count, count == 1 ? "" : "s",
                  session->prefix->path);
    if ((!session->prefix->exists && !make_prefix(session, error)) ||
        !unlink_packages(session, unlinked, error))
        return false;

    Pin python = pins_find(pins_have(pins, "python") ? pins : installed, "python");
    json_auto_t *identities = identify_packages(session, added, python);
    Change change = { .session = session,
                      .python_version = python.version,
                      .history = history,
                      .unlinked = unlinked,
                      .added = added,
                      .identities = identities };
    json_auto_t *large = json_array();
    PINS_FOR_EACH (pin, added) {
        if (pin.size >= LARGE_DOWNLOAD && !may_be_noarch(pin))
            json_array_append(large, pin.json);
    }
    PackageOrder order = {
        .origin = ORIGIN_CONDA,
        .pins = added,
        .identities = identities,
        .home = session->prefix->path,
        .user = session->sandbox.user,
        .install = install_packages,
        .finish = finish_packages,
        .data = &change,
        .large = large,
        .fork = fork_change,
        .free_fork = free_forked_change,
    };
    bool linked = package_cache_install(session->context, &order, error);
    conda_session_restack(session, session->context->sandbox.rootfs);
    return linked;
}
