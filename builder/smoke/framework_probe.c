#include "builder/smoke/framework_probe.h"

#include <errno.h>

#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "support/text.h"

/*
 * Remembers what importing a framework gave, for as long as a new import would give the same.
 *
 * The script reports which paths the import depended on: the interpreter's search path, and the
 * folders of the libraries that it loaded. The record holds while the same trees supply those
 * paths, so a step that writes elsewhere leaves it valid.
 */
enum {
    RECORD_FORMAT = 1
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

static Digest import_cache_key(const Sandbox *sandbox, const char *interpreter, const char *folder)
{
    json_auto_t *inputs = json_pack(
        "[i, s, o, o, o, o, o]", RECORD_FORMAT, probe_files_digest().text, json_text(interpreter),
        list_suppliers(sandbox->rootfs, folder), json_from_strv(sandbox->env),
        json_text(sandbox->user), json_text(sandbox->workdir));
    return digest_of_json(inputs);
}

static json_t *import_cache_read(const Sandbox *sandbox, const Digest *key)
{
    json_auto_t *record = store_read_record(sandbox->store, RECORDS_IMPORTS, key);
    json_t *output = json_object_get(record, "output");
    bool holds = output && g_strcmp0(json_get_text(record, "fingerprint"),
                                     fingerprint(sandbox, output).text) == 0;
    return holds ? json_incref(output) : NULL;
}

static bool import_cache_write(const Sandbox *sandbox, const Digest *key, json_t *output,
                               GError **error)
{
    json_auto_t *record =
        json_pack("{s:s, s:O}", "fingerprint", fingerprint(sandbox, output).text, "output", output);
    return store_write_record(sandbox->store, RECORDS_IMPORTS, key, record, error);
}

static json_t *run_script(const FrameworkProbe *probe, const ProbeRunner *runner,
                          const char *folder, bool computing, Outcome *outcome, GError **error)
{
    g_autofree char *script =
        probe_runner_dup_file_path(runner, probe->row->is_r ? PROBE_R_SCRIPT : PROBE_PYTHON_SCRIPT);
    Command command = runner->command;
    command.argv = STRINGS(probe->interpreter, script, probe->row->name,
                           computing ? "compute" : "import", folder);
    command.offline = !computing;
    return probe_runner_collect(runner, command, outcome, error);
}

static void judge(const FrameworkProbe *probe, const json_t *output, const Outcome *outcome,
                  ProbeResult *result)
{
    probe_output_judge(output, outcome, result);
    result->unfound = probe_output_get(output, "unfound") != NULL;
    if (result->status != SMOKE_PASSED || g_strcmp0(probe_output_get(output, "build"), "cpu") != 0)
        return;
    probe_result_set(result, probe->needs_cuda ? SMOKE_FAILED : SMOKE_WARNED,
                     "it imports, but is not a CUDA build");
    text_assign(&result->hint,
                "install a CUDA build, or waive the rule 'cpu-build' if the CPU is meant");
}

bool framework_probe_recall(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result)
{
    Digest key = import_cache_key(&runner->sandbox, probe->interpreter, result->path);
    json_auto_t *output = import_cache_read(&runner->sandbox, &key);
    result->cached = output != NULL;
    if (!output)
        return false;
    result->record = key;
    judge(probe, output, &(Outcome){ 0 }, result);
    return true;
}

bool framework_probe_import(const FrameworkProbe *probe, const ProbeRunner *runner,
                            ProbeResult *result, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = run_script(probe, runner, result->path, false, &outcome, error);
    if (!output)
        return false;
    judge(probe, output, &outcome, result);

    /* A failure says too little about what it depended on, and may not recur. */
    if (outcome.status != 0 || result->status == SMOKE_FAILED)
        return true;
    result->record = import_cache_key(&runner->sandbox, probe->interpreter, result->path);
    return import_cache_write(&runner->sandbox, &result->record, output, error);
}

bool framework_probe_compute(const FrameworkProbe *probe, const ProbeRunner *runner,
                             ProbeResult *result, GError **error)
{
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output = run_script(probe, runner, result->path, true, &outcome, error);
    if (output)
        judge(probe, output, &outcome, result);
    return output != NULL;
}
