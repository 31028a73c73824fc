/*
 * Remembers what an import gave, for as long as a new import would give the same.
 *
 * The script reports which paths the import depended on: the interpreter's search path, and the
 * folders of the libraries that it loaded. The record holds while the same trees supply those
 * paths, so a step that writes elsewhere leaves it valid.
 */
#include "builder/smoke/probes.h"

#include <errno.h>

#include "builder/cuda/target.h"
#include "builder/install/python_site.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/text.h"

enum {
    RECORD_FORMAT = 2
};

/* What decides an import without being loaded by it. */
static const char *const *const always_watched =
    STRINGS("/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/passwd");

/* The IDs of the trees that hold the path, or a whiteout for it. Empty if it is not there. */
static json_t *list_suppliers(const Rootfs *rootfs, const char *path)
{
    json_t *suppliers = json_array();
    g_autofree char *resolved = rootfs_resolve(rootfs, path, NULL);
    if (!resolved || !rootfs_exists(rootfs, resolved))
        return suppliers;
    json_array_append_new(suppliers, json_text(resolved));

    g_autofree char *relative = g_strconcat(".", resolved, NULL);
    for (guint i = 0; i < rootfs->trees->len; i++) {
        const Tree *tree = rootfs->trees->pdata[i];
        struct stat status;
        if (fstatat(tree->fd, relative, &status, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT)
            json_array_append_new(suppliers, json_string(tree->id.text));
    }
    return suppliers;
}

static Digest fingerprint(const Sandbox *sandbox, const json_t *output)
{
    const char *library_path = g_environ_getenv((GStrv)sandbox->env, "LD_LIBRARY_PATH");
    g_auto(GStrv) library_dirs = g_strsplit(library_path ?: "", ":", -1);
    g_auto(GStrv) paths = json_to_strv(json_object_get(output, "watch"));
    strv_extend(&paths, always_watched);
    strv_extend(&paths, (const char *const *)library_dirs);

    json_auto_t *suppliers = json_array();
    for (char **path = paths; *path; path++) {
        if (g_path_is_absolute(*path))
            json_array_append_new(suppliers, list_suppliers(sandbox->rootfs, *path));
    }
    return digest_of_json(suppliers);
}

static Digest make_key(const Sandbox *sandbox, const ImportRun *run)
{
    json_auto_t *inputs = json_pack(
        "[i, s*, s, o, o, o, o, o]", RECORD_FORMAT, run->setting, probe_files_digest().text,
        json_from_strv(run->argv), list_suppliers(sandbox->rootfs, run->folder),
        json_from_strv(sandbox->env), json_text(sandbox->user), json_text(sandbox->workdir));
    return digest_of_json(inputs);
}

static json_t *recall(const Sandbox *sandbox, const Digest *key)
{
    json_auto_t *record = store_read_record(sandbox->store, RECORDS_IMPORTS, key);
    json_t *output = json_object_get(record, "output");
    bool holds = output && g_strcmp0(json_get_text(record, "fingerprint"),
                                     fingerprint(sandbox, output).text) == 0;
    return holds ? json_incref(output) : NULL;
}

bool import_run_recall(const Smoke *smoke, const ProbeRunner *runner, ImportRun *run)
{
    WorkingImage *working = smoke->working;
    if (!smoke->is_test)
        return false;
    run->key = make_key(&runner->sandbox, run);
    if (working)
        working_image_note_record(working, RECORDS_IMPORTS, &run->key);
    run->output = working && working->no_cache ? NULL : recall(&runner->sandbox, &run->key);
    return run->cached = run->output != NULL;
}

bool import_run_start(const Smoke *smoke, ProbeRunner *runner, ImportRun *run, GError **error)
{
    WorkingImage *working = smoke->working;
    if (import_run_recall(smoke, runner, run))
        return true;
    /* Until something is to run, an outline serves as the files. */
    if (working && !(runner->sandbox.rootfs = working_image_get_rootfs(working, error)))
        return false;
    Command command = runner->command;
    command.argv = run->argv;
    command.offline = smoke->is_test;
    run->output = probe_runner_collect(runner, command, &run->outcome, error);
    return run->output != NULL;
}

static json_t *list_capabilities(const json_t *config)
{
    json_t *capabilities = json_array();
    g_autoptr(Target) target = target_from_config(config);
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    for (guint i = 0; i < gpus->len; i++) {
        int capability = g_array_index(gpus, Gpu, i).capability;
        if (i == 0 || capability != g_array_index(gpus, Gpu, i - 1).capability)
            json_array_append_new(capabilities, json_integer(capability));
    }
    return capabilities;
}

bool import_run_ask(const Smoke *smoke, ProbeRunner *runner, const char *script, const char *key,
                    json_t *list, ImportRun *run, GError **error)
{
    g_autofree char *python =
        python_find_on_path(smoke->rootfs, config_get_env(smoke->config, "PATH"));
    if (!python || !json_array_size(list))
        return true;
    json_auto_t *request =
        json_pack("{s:O, s:o}", key, list, "capabilities", list_capabilities(smoke->config));
    g_autoptr(GBytes) bytes = json_to_bytes(request);
    g_autofree char *text = g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    g_autofree char *path = probe_runner_dup_file_path(runner, script);
    run->argv = STRINGS(python, "-B", path, text);
    run->folder = python;
    bool started = import_run_start(smoke, runner, run, error);
    run->argv = NULL;
    run->folder = NULL;
    if (!started)
        return error_wrap(error, "cannot try the image's %s", key);
    if (run->outcome.status != 0) {
        g_autofree char *ending = outcome_describe(&run->outcome);
        progress_warn("%s could not try the image's %s: it %s", python, key, ending);
    }
    return true;
}

bool import_run_remember(const Smoke *smoke, const ProbeRunner *runner, const ImportRun *run,
                         GError **error)
{
    if (!smoke->is_test || !run->output || run->cached || run->outcome.status != 0)
        return true;
    json_auto_t *record =
        json_pack("{s:s, s:O}", "fingerprint", fingerprint(&runner->sandbox, run->output).text,
                  "output", run->output);
    return store_write_record(runner->sandbox.store, RECORDS_IMPORTS, &run->key, record, error);
}

void import_run_clear(ImportRun *run)
{
    json_decref(run->output);
    outcome_clear(&run->outcome);
}
