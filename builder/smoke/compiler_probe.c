/* Runs the compilers that an image's workloads would, with data/compilers.py. */
#include "builder/smoke/probes.h"

#include <string.h>

#include "builder/check/remedy.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "support/text.h"

typedef struct {
    const char *name;
    const char *runs; /* as a row of workloads.txt calls it, if a framework's use is worth trying */
    const char *title;
    const char *advice;
} Compiler;

static const Compiler compilers[] = {
    { "cc", "triton", "Triton's C compiler" },
    { "xla", "xla", "XLA's ptxas", "install a ptxas from a CUDA release that knows these GPUs" },
    { "nvcc", NULL, "nvcc",
      "install a toolkit that knows these GPUs, with its headers and a g++ that it accepts" },
    { "nvvm", NULL, "Numba's NVVM",
      "install a toolkit that knows these GPUs and suits this Numba, and set CUDA_HOME to it" },
};

/* A CUDA framework that runs it, or NULL. */
static const Framework *find_framework(const Smoke *smoke, const Compiler *compiler)
{
    for (guint i = 0; compiler->runs && i < smoke->inventory->frameworks->len; i++) {
        const Framework *framework = smoke->inventory->frameworks->pdata[i];
        const char *const *runs = (const char *const *)framework->row->compilers;
        if (framework->flavour == FRAMEWORK_FOR_CUDA && runs &&
            g_strv_contains(runs, compiler->runs) &&
            (!g_str_equal(compiler->runs, "triton") ||
             inventory_find_in(smoke->inventory, framework->folder->parent, "triton")))
            return framework;
    }
    return NULL;
}

json_t *smoke_list_compilers(const Smoke *smoke)
{
    json_t *names = json_array();
    for (size_t i = 0; smoke_has_target(smoke->config) && i < G_N_ELEMENTS(compilers); i++) {
        CompilerUser user = purpose_find_compiler_user(smoke->purpose, compilers[i].name);
        if (find_framework(smoke, &compilers[i]) || user.need > NEED_ON_GPU)
            json_array_append_new(names, json_string(compilers[i].name));
    }
    return names;
}

static char *advise(const Smoke *smoke, const Compiler *compiler, const char *reason)
{
    if (strstr(reason, "module 'numpy' has no attribute"))
        return g_strdup("pin an earlier NumPy, which still has what this Numba uses");
    if (compiler->advice)
        return g_strdup(compiler->advice);
    const Framework *torch = find_framework(smoke, compiler);
    return remedy_install_c_compiler(&smoke->file, torch ? torch->folder->parent : NULL, true,
                                     strstr(reason, "Python.h") != NULL);
}

static ProbeResult *judge(const Smoke *smoke, const Compiler *compiler, const char *line)
{
    CompilerUser user = purpose_find_compiler_user(smoke->purpose, compiler->name);
    const char *reason = probe_output_skip_word(line);
    ProbeResult *result = probe_result_new(PROBE_COMPILER, compiler->title, NULL);
    if (g_str_has_prefix(line, "done ")) {
        probe_result_set(result, SMOKE_PASSED, "%s", reason);
        return result;
    }
    /* Images have nvcc alone for DeepSpeed, which asks it for its version. */
    if (user.need != NEED_ALWAYS && strstr(reason, "cuda_runtime.h")) {
        probe_result_set(result, SMOKE_SKIPPED, "it lacks CUDA's headers, so it compiles nothing");
        return result;
    }
    bool is_waived =
        smoke->policy && check_policy_find_waiver(smoke->policy, RULE_MISSING_COMPILER, NULL, 0);
    probe_result_set(result, user.need == NEED_ALWAYS && !is_waived ? SMOKE_FAILED : SMOKE_WARNED,
                     "it cannot compile: %s", reason);
    result->hint = advise(smoke, compiler, reason);
    return result;
}

bool smoke_try_compilers(const Smoke *smoke, ProbeRunner *runner, json_t *names,
                         SmokeReport *report, GError **error)
{
    g_auto(ImportRun) run = { 0 };
    if (!import_run_ask(smoke, runner, PROBE_COMPILERS_SCRIPT, "compilers", names, &run, error))
        return false;
    bool failed = false;
    for (size_t i = 0; run.output && i < G_N_ELEMENTS(compilers); i++) {
        const char *line = probe_output_get(run.output, compilers[i].name);
        if (!line)
            continue;
        ProbeResult *result = judge(smoke, &compilers[i], line);
        result->cached = run.cached;
        failed |= result->status == SMOKE_FAILED;
        smoke_report_take(report, result);
    }
    return failed || import_run_remember(smoke, runner, &run, error);
}
