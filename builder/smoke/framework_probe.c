/* Tries each framework with the scripts in data/. */
#include "builder/smoke/probes.h"

#include <errno.h>

#include "builder/install/python_site.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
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

typedef struct {
    const WorkloadRow *row;
    const char *interpreter; /* python or Rscript, in the image */
    bool needs_cuda;         /* a CPU build fails, rather than warns */
} FrameworkProbe;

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

/* Computes on each GPU in the smoke test. Otherwise imports, offline, or recalls an import. */
static bool run_probe(const Smoke *smoke, ProbeRunner *runner, const FrameworkProbe *probe,
                      ProbeResult *result, GError **error)
{
    WorkingImage *working = smoke->working;
    Digest key = { 0 };
    json_auto_t *output = NULL;
    g_auto(Outcome) outcome = { 0 };
    if (working) {
        key = import_cache_key(&runner->sandbox, probe->interpreter, result->path);
        output = working->no_cache ? NULL : import_cache_read(&runner->sandbox, &key);
        result->cached = output != NULL;
        working_image_note_record(working, RECORDS_IMPORTS, &key);
        /* Until something is to run, an outline serves as the files. */
        if (!output && !(runner->sandbox.rootfs = working_image_get_rootfs(working, error)))
            return false;
    }
    if (!output && !(output = run_script(probe, runner, result->path, !working, &outcome, error)))
        return false;
    judge(probe, output, &outcome, result);
    /* A failure says too little about what it depended on, and may not recur. */
    if (!working || result->cached || outcome.status != 0 || result->status == SMOKE_FAILED)
        return true;
    return import_cache_write(&runner->sandbox, &key, output, error);
}

ProbeResult *smoke_framework_result_new(const Framework *framework)
{
    g_autofree char *name = g_strconcat(framework->row->title, " ", framework->version, NULL);
    return probe_result_new(PROBE_FRAMEWORK, g_strchomp(name), framework->folder->path);
}

static bool has_other_cuda_framework(const Inventory *inventory, const Framework *framework)
{
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *other = inventory->frameworks->pdata[i];
        if (other != framework && other->flavour == FRAMEWORK_FOR_CUDA)
            return true;
    }
    return false;
}

/* With the Python on PATH, and then with the folder's own, which an entrypoint may choose. */
static bool run_python_probe(const Smoke *smoke, ProbeRunner *runner, FrameworkProbe probe,
                             ProbeResult *result, GError **error)
{
    const char *own = probe.interpreter;
    g_autofree char *on_path =
        python_find_on_path(smoke->rootfs, config_get_env(smoke->config, "PATH"));
    probe.interpreter = on_path ?: own;
    if (!run_probe(smoke, runner, &probe, result, error))
        return false;
    if (!result->unfound || !on_path || g_str_equal(on_path, own))
        return true;

    probe.interpreter = own;
    g_clear_pointer(&result->devices, g_strfreev);
    if (!run_probe(smoke, runner, &probe, result, error))
        return false;
    if (result->status == SMOKE_PASSED) {
        probe_result_set(result, SMOKE_WARNED, "%s, the Python on PATH, does not find it; %s does",
                         on_path, own);
        text_assign(&result->hint, "put its environment first on PATH, unless an entrypoint does");
    }
    return true;
}

static bool try_framework(const Smoke *smoke, ProbeRunner *runner, const Framework *framework,
                          bool needs_cuda, ProbeResult *result, GError **error)
{
    bool waived = smoke->policy && check_policy_find_waiver(smoke->policy, RULE_CPU_BUILD,
                                                            framework->marker->path, 0);
    /* Beside a CUDA framework, a CPU one may be only a dependency, as the check allows too. */
    bool auxiliary = framework->flavour != FRAMEWORK_FOR_CUDA &&
                     has_other_cuda_framework(smoke->inventory, framework);
    FrameworkProbe probe = { .row = framework->row,
                             .interpreter = framework->interpreter,
                             .needs_cuda = needs_cuda && !waived && !auxiliary };
    if (!probe.interpreter)
        probe_result_set(result, SMOKE_SKIPPED, "the image has no interpreter for it");
    else if (waived && framework->flavour == FRAMEWORK_INCOMPLETE)
        probe_result_set(result, SMOKE_SKIPPED, "it lacks its native libraries, which is waived");
    else if (framework->row->is_r)
        return run_probe(smoke, runner, &probe, result, error);
    else
        return run_python_probe(smoke, runner, probe, result, error);
    return true;
}

bool smoke_try_frameworks(const Smoke *smoke, ProbeRunner *runner, bool needs_cuda,
                          SmokeReport *report, GError **error)
{
    for (guint i = 0; i < smoke->inventory->frameworks->len; i++) {
        const Framework *framework = smoke->inventory->frameworks->pdata[i];
        if (framework->is_ignored)
            continue;
        g_autoptr(ProbeResult) result = smoke_framework_result_new(framework);
        if (!try_framework(smoke, runner, framework, needs_cuda, result, error))
            return error_wrap(error, "cannot try %s", result->name);
        if (result->status == SMOKE_FAILED && framework->row->optional &&
            has_other_cuda_framework(smoke->inventory, framework))
            result->status = SMOKE_WARNED;
        smoke_report_take(report, g_steal_pointer(&result));
    }
    return true;
}
