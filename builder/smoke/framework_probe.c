/* Tries each framework with the scripts in data/. */
#include "builder/smoke/probes.h"

#include "builder/check/remedy.h"
#include "builder/install/python_site.h"
#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "image/config.h"
#include "support/text.h"

typedef struct {
    const WorkloadRow *row;
    const char *interpreter; /* python or Rscript, in the image */
    bool needs_cuda;         /* a CPU build fails, rather than warns */
    bool needs_compiler;     /* likewise, a compiler of its own that does not work */
    bool means_cpu;          /* a CPU build does not even warn */
    PackageOrigin installer;
} FrameworkProbe;

/* CuPy takes them from the package of the CUDA Runtime, if that has its compiler's version. */
static char *advise_on_headers(const Smoke *smoke, const FrameworkProbe *probe, Version nvrtc)
{
    g_autofree char *wheel = library_dup_wheel(library_find("libcudart"), nvrtc.field[0]);
    g_autofree char *spec = g_strdup_printf("%s==%s.*", wheel, version_format(nvrtc).text);
    return remedy_join("install the headers",
                       probe->installer == ORIGIN_CONDA
                           ? snippet_conda(&smoke->file, STRINGS("cuda-cudart-dev"), (Version){ 0 })
                           : snippet_pip(&smoke->file, &(PipChange){ STRINGS(spec) }));
}

static void judge(const Smoke *smoke, const FrameworkProbe *probe, const json_t *output,
                  const Outcome *outcome, ProbeResult *result)
{
    probe_output_judge(output, outcome, result);
    result->unfound = probe_output_get(output, "unfound") != NULL;
    const char *uncompiled = probe_output_get(output, "uncompiled");
    if (result->status == SMOKE_PASSED && uncompiled) {
        probe_result_set(result, probe->needs_compiler ? SMOKE_FAILED : SMOKE_WARNED,
                         "it compiles its kernels at run time, and lacks CUDA's headers: %s",
                         uncompiled);
        result->hint =
            advise_on_headers(smoke, probe, version_scan(probe_output_get(output, "nvrtc")));
    }
    if (result->status != SMOKE_PASSED || g_strcmp0(probe_output_get(output, "build"), "cpu") != 0)
        return;
    if (probe->means_cpu) {
        probe_result_set(result, SMOKE_PASSED, "it imports, and is a CPU build");
        return;
    }
    probe_result_set(result, probe->needs_cuda ? SMOKE_FAILED : SMOKE_WARNED,
                     "it imports, but is not a CUDA build");
    text_assign(&result->hint,
                "install a CUDA build, or waive the rule 'cpu-build' if the CPU is meant");
}

/* Computes on each GPU in the smoke test. Otherwise imports, offline, or recalls an import. */
static bool run_probe(const Smoke *smoke, ProbeRunner *runner, const FrameworkProbe *probe,
                      ProbeResult *result, GError **error)
{
    g_autofree char *script =
        probe_runner_dup_file_path(runner, probe->row->is_r ? PROBE_R_SCRIPT : PROBE_PYTHON_SCRIPT);
    g_auto(ImportRun) run = { .argv = STRINGS(probe->interpreter, script, probe->row->name,
                                              smoke->is_test ? "import" : "compute", result->path),
                              .folder = result->path };
    if (!import_run_start(smoke, runner, &run, error))
        return false;
    result->cached = run.cached;
    judge(smoke, probe, run.output, &run.outcome, result);
    return result->status == SMOKE_FAILED || import_run_remember(smoke, runner, &run, error);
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

bool smoke_can_do_without(const Smoke *smoke, const Framework *framework)
{
    return framework->row->optional &&
           !purpose_includes(smoke->purpose, framework->marker->owner) &&
           has_other_cuda_framework(smoke->inventory, framework);
}

/* A rehearsal that was clear has done all that an import does. */
static bool take_from_rehearsal(const SmokeReport *rehearsal, ProbeResult *result)
{
    for (guint i = 0; rehearsal && rehearsal->probes && i < rehearsal->probes->len; i++) {
        const ProbeResult *rehearsed = rehearsal->probes->pdata[i];
        if (rehearsed->status == SMOKE_CLEAR && g_strcmp0(rehearsed->path, result->path) == 0) {
            probe_result_set(result, SMOKE_PASSED, "it imports, and is a CUDA build");
            result->cached = rehearsed->cached;
            return true;
        }
    }
    return false;
}

static bool try_framework(const Smoke *smoke, ProbeRunner *runner, const Framework *framework,
                          bool needs_cuda, ProbeResult *result, GError **error)
{
    bool waived = smoke->policy && check_policy_find_waiver(smoke->policy, RULE_CPU_BUILD,
                                                            framework->marker->path, 0);
    /* Beside a CUDA framework, a CPU one may be only a dependency, as the check allows too. */
    bool is_cpu = framework->flavour != FRAMEWORK_FOR_CUDA;
    bool auxiliary = is_cpu && has_other_cuda_framework(smoke->inventory, framework);
    bool may_lack_compiler =
        smoke->policy &&
        check_policy_find_waiver(smoke->policy, RULE_MISSING_COMPILER, framework->folder->path, 0);
    FrameworkProbe probe = {
        .row = framework->row,
        .interpreter = framework->interpreter,
        .needs_cuda = needs_cuda && !waived && !auxiliary,
        .means_cpu = is_cpu && purpose_allows_cpu_build(smoke->purpose, framework),
        .installer = remedy_get_installer(framework->marker),
        .needs_compiler =
            !may_lack_compiler && (purpose_includes(smoke->purpose, framework->marker->owner) ||
                                   !has_other_cuda_framework(smoke->inventory, framework))
    };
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
        if (!take_from_rehearsal(smoke->rehearsal, result) &&
            !try_framework(smoke, runner, framework, needs_cuda, result, error))
            return error_wrap(error, "cannot try %s", result->name);
        if (result->status == SMOKE_FAILED && smoke_can_do_without(smoke, framework))
            result->status = SMOKE_WARNED;
        smoke_report_take(report, g_steal_pointer(&result));
    }
    return true;
}
