/* Remembers what an import gave, for as long as a new import would give the same. */
#include "builder/smoke/probes.h"

#include "builder/cuda/target.h"
#include "builder/install/python_site.h"
#include "builder/smoke/dependencies.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "builder/store/placeholders.h"
#include "image/config.h"
#include "support/text.h"

enum {
    RECORD_FORMAT = 3
};

static Digest make_key(const Smoke *smoke, const Sandbox *sandbox, const ImportRun *run)
{
    json_auto_t *inputs = json_pack(
        "[i, s*, s, o, s, o, o, o]", RECORD_FORMAT, run->setting, probe_files_digest().text,
        json_from_strv(run->argv), smoke_digest_path(smoke, run->folder ?: "").text,
        json_from_strv(sandbox->env), json_text(sandbox->user), json_text(sandbox->workdir));
    return digest_of_json(inputs);
}

static json_t *recall(const Smoke *smoke, const Sandbox *sandbox, const Digest *key)
{
    json_auto_t *record = store_read_record(sandbox->store, RECORDS_IMPORTS, key);
    json_t *output = json_object_get(record, "output");
    bool holds =
        output && g_strcmp0(json_get_text(record, "fingerprint"),
                            smoke_digest_dependencies(smoke, output, sandbox->env).text) == 0;
    return holds ? json_incref(output) : NULL;
}

bool import_run_recall(const Smoke *smoke, const ProbeRunner *runner, ImportRun *run)
{
    WorkingImage *working = smoke->working;
    if (!smoke->is_test)
        return false;
    run->key = make_key(smoke, &runner->sandbox, run);
    if (working)
        working_image_note_record(working, RECORDS_IMPORTS, &run->key);
    run->output = working && working->no_cache ? NULL : recall(smoke, &runner->sandbox, &run->key);
    return run->cached = run->output != NULL;
}

bool import_run_start(const Smoke *smoke, ProbeRunner *runner, ImportRun *run, GError **error)
{
    WorkingImage *working = smoke->working;
    if (import_run_recall(smoke, runner, run))
        return true;
    /* Until something is to run, an outline serves as the files. */
    if (working && !(runner->sandbox.rootfs = working_image_get_lazy_rootfs(working, error)))
        return false;
    Command command = runner->command;
    command.argv = run->argv;
    command.offline = smoke->is_test;
    const Store *store = runner->sandbox.store;
    while ((run->output = probe_runner_collect(runner, command, &run->outcome, error)) &&
           !placeholders_check(store, NULL)) {
        json_decref(g_steal_pointer(&run->output));
        outcome_clear(&run->outcome);
        if (!placeholders_recover(store, error))
            return false;
    }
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
        json_pack("{s:s, s:O}", "fingerprint",
                  smoke_digest_dependencies(smoke, run->output, runner->sandbox.env).text, "output",
                  run->output);
    return store_write_record(runner->sandbox.store, RECORDS_IMPORTS, &run->key, record, error);
}

void import_run_clear(ImportRun *run)
{
    json_decref(run->output);
    outcome_clear(&run->outcome);
}
