/* The half of builder/smoke/smoke.h that runs on the GPU. */
#include "builder/smoke/probes.h"

#include "builder/cuda/slim_label.h"
#include "builder/pull/unpack.h"
#include "image/config.h"
#include "support/text.h"

enum {
    DEFAULT_TIMEOUT_S = 600,
    LONGEST_TIMEOUT_S = 24 * 60 * 60,
    ERROR_DRIVER_TOO_OLD = 35,
};

bool smoke_options_parse(const char *mode, const char *timeout, SmokeOptions *options,
                         GError **error)
{
    static const char *const modes[] = {
        [SMOKE_AUTO] = "auto", [SMOKE_REQUIRE] = "require", [SMOKE_OFF] = "off", NULL
    };
    guint64 seconds = DEFAULT_TIMEOUT_S;
    if (timeout && !g_ascii_string_to_unsigned(timeout, 10, 1, LONGEST_TIMEOUT_S, &seconds, NULL))
        return error_set(error, ERROR_USAGE, "--smoke-timeout is from 1 to %d seconds, not '%s'",
                         LONGEST_TIMEOUT_S, timeout);
    for (SmokeMode candidate = 0; modes[candidate]; candidate++) {
        if (g_ascii_strcasecmp(mode ?: modes[SMOKE_AUTO], modes[candidate]) == 0) {
            *options = (SmokeOptions){ .mode = candidate, .timeout_s = seconds };
            return true;
        }
    }
    error_set(error, ERROR_USAGE, "--smoke is auto, require or off, not '%s'", mode);
    const char *nearest = text_nearest(mode, modes);
    return nearest && error_hint(error, "did you mean '%s'?", nearest);
}

void smoke_record_commands(json_t *config, const char *const *commands)
{
    if (!commands || !*commands) {
        json_object_del(config_get(config, "Labels"), SMOKE_LABEL);
        return;
    }
    json_auto_t *list = json_from_strv(commands);
    g_autofree char *text = json_dumps(list, JSON_COMPACT);
    config_set_label(config, SMOKE_LABEL, text);
}

GStrv smoke_read_commands(const json_t *config, GError **error)
{
    const char *label = config_get_label(config, SMOKE_LABEL) ?: "[]";
    json_auto_t *list = json_parse(label, strlen(label), NULL);
    g_auto(GStrv) commands = json_to_strv(list);
    if (json_is_array(list) && g_strv_length(commands) == json_array_size(list))
        return g_steal_pointer(&commands);
    error_set(error, ERROR_USAGE, "the label " SMOKE_LABEL " is not a JSON array of strings");
    error_hint(error, "write it as [\"python /app/selftest.py\"]");
    return NULL;
}

/* Leaves out copies, and the runtimes that a toolkit carries to cross-compile with. */
static GPtrArray *list_distinct_runtimes(const Inventory *inventory)
{
    g_autoptr(GPtrArray) runtimes = inventory_list_libraries(inventory, "cudart");
    GPtrArray *distinct = g_ptr_array_new();
    for (guint i = 0; i < runtimes->len; i++) {
        const CudaLibrary *runtime = runtimes->pdata[i];
        bool repeated = false;
        for (guint j = 0; j < distinct->len; j++) {
            const CudaLibrary *kept = distinct->pdata[j];
            repeated |= kept->file->size == runtime->file->size &&
                        version_compare(kept->version, runtime->version) == 0;
        }
        if (!repeated && runtime->file->binary->machine == GLIBC_MACHINE)
            g_ptr_array_add(distinct, runtimes->pdata[i]);
    }
    return distinct;
}

static ProbeResult *kernel_result_new(const CudaLibrary *runtime)
{
    if (!runtime)
        return probe_result_new(PROBE_KERNEL, "driver API", NULL);
    g_autofree char *name =
        g_strconcat(runtime->title, " ", version_format(runtime->version).text, NULL);
    return probe_result_new(PROBE_KERNEL, g_strchomp(name), runtime->file->path);
}

/* Without a runner, on the host. */
static bool launch_kernels(const Smoke *smoke, const HostGpu *gpu, const ProbeRunner *runner,
                           SmokeReport *report, GError **error)
{
    g_autoptr(GPtrArray) runtimes = list_distinct_runtimes(smoke->inventory);
    if (!runtimes->len)
        g_ptr_array_add(runtimes, NULL);
    for (guint i = 0; i < runtimes->len; i++) {
        g_autoptr(ProbeResult) result = kernel_result_new(runtimes->pdata[i]);
        if (runner ? !probe_runner_launch_kernel(runner, result, error)
                   : !unconfined_launch_kernel(smoke->host->store, smoke->rootfs, smoke->config,
                                               gpu, result, error))
            return error_wrap(error, "cannot run the probe");
        smoke_report_take(report, g_steal_pointer(&result));
    }
    return true;
}

/* A base's toolkit that is too new for the driver is harmless if frameworks bring their own. */
static void excuse_unused_runtimes(SmokeReport *report)
{
    if (!smoke_report_find(report, PROBE_FRAMEWORK, SMOKE_PASSED) ||
        smoke_report_find(report, PROBE_FRAMEWORK, SMOKE_FAILED))
        return;
    for (guint i = 0; i < report->probes->len; i++) {
        ProbeResult *result = report->probes->pdata[i];
        if (result->status == SMOKE_FAILED && result->cuda_error == ERROR_DRIVER_TOO_OLD)
            probe_result_set(result, SMOKE_WARNED, "the frameworks do not use it, but %s",
                             result->reason);
    }
}

static void skip_all_but_kernels(const Smoke *smoke, const char *const *commands,
                                 const char *reason, SmokeReport *report)
{
    g_autoptr(GPtrArray) results = g_ptr_array_new();
    for (guint i = 0; i < smoke->inventory->frameworks->len; i++) {
        const Framework *framework = smoke->inventory->frameworks->pdata[i];
        if (!framework->is_ignored)
            g_ptr_array_add(results, smoke_framework_result_new(framework));
    }
    for (; *commands; commands++)
        g_ptr_array_add(results, probe_result_new(PROBE_COMMAND, *commands, NULL));
    for (guint i = 0; i < results->len; i++) {
        probe_result_set(results->pdata[i], SMOKE_SKIPPED, "%s", reason);
        smoke_report_take(report, results->pdata[i]);
    }
}

static bool smoke_unconfined(const Smoke *smoke, const HostGpu *gpu, const char *const *commands,
                             SmokeReport *report, GError **error)
{
    if (!launch_kernels(smoke, gpu, NULL, report, error))
        return false;
    skip_all_but_kernels(smoke, commands, "this host forbids the sandbox", report);
    text_assign(&report->reason, "only the kernel ran, outside a sandbox and without the image's "
                                 "ld.so.conf or user");
    return true;
}

static bool smoke_on_gpu(const Smoke *smoke, const HostGpu *gpu, SmokeOptions options,
                         SmokeReport *report, GError **error)
{
    g_auto(GStrv) listed = smoke_read_commands(smoke->config, error);
    if (!listed)
        return false;
    strv_extend(&listed, options.commands);
    const char *const *commands = (const char *const *)listed;
    g_autoptr(GError) refusal = NULL;
    g_autoptr(ProbeRunner) runner =
        smoke->in_place
            ? probe_runner_new_in_place(smoke->host, &refusal)
            : probe_runner_new(smoke->host, smoke->rootfs, smoke->config, gpu, &refusal);
    if (error_is(refusal, ERROR_DENIED)) {
        progress_warn("%s; the image's libraries will run unconfined", refusal->message);
        return smoke_unconfined(smoke, gpu, commands, report, error);
    }
    if (!runner) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return error_wrap(error, "cannot mount the driver in the image");
    }

    runner->command.timeout_s = options.timeout_s;
    if (!launch_kernels(smoke, gpu, runner, report, error))
        return false;
    bool needs_cuda = options.mode == SMOKE_REQUIRE || smoke_has_target(smoke->config);
    g_autoptr(Purpose) purpose = purpose_find(smoke->inventory, smoke->config);
    Smoke purposeful = *smoke;
    purposeful.purpose = purpose;
    if (!smoke_try_frameworks(&purposeful, runner, needs_cuda, report, error))
        return false;
    excuse_unused_runtimes(report);
    return smoke_run_commands(smoke, runner, commands, report, error);
}

/* An image that was never meant for a GPU, such as BusyBox, must still build on a host with one. */
static bool smoke_without_glibc(const Smoke *smoke, SmokeOptions options, SmokeReport *report,
                                GError **error)
{
    static const char reason[] = "the image has no " GLIBC_LOADER ", and the driver needs glibc";
    if (options.mode == SMOKE_AUTO && !smoke->inventory->libraries->len)
        return smoke_skip(report, reason);
    ProbeResult *result = kernel_result_new(NULL);
    probe_result_set(result, SMOKE_FAILED, "%s", reason);
    text_assign(&result->hint, "use a base with glibc, such as Debian, rather than musl or none");
    smoke_report_take(report, result);
    return smoke_report_conclude(report, "the smoke test", error);
}

static bool run_probes(const Smoke *smoke, const HostGpu *gpu, SmokeOptions options,
                       SmokeReport *report, GError **error)
{
    progress_step("smoke test");
    progress_note("the driver is %s, from %s", gpu->libcuda, gpu->spec ?: "the host's loader");
    if (!rootfs_exists(smoke->rootfs, GLIBC_LOADER))
        return smoke_without_glibc(smoke, options, report, error);
    if (!smoke_on_gpu(smoke, gpu, options, report, error))
        return smoke_abandon(report, error);
    return smoke_report_conclude(report, "the smoke test", error);
}

/* Leaves `*gpu` NULL, and the report complete, if there is to be no smoke test. */
static bool find_gpu(const Host *host, const json_t *config, SmokeMode mode, HostGpu **gpu,
                     SmokeReport *report, GError **error)
{
    if (mode == SMOKE_OFF)
        return smoke_skip(report, "--smoke is off");
    g_autoptr(GError) absence = NULL;
    g_autofree char *foreign = smoke_describe_foreign_platform(config);
    if (foreign)
        error_set(&absence, ERROR_NO_GPU, "%s", foreign);
    else if ((*gpu = host_gpu_find(host->store, &absence)))
        return true;

    bool lacking = error_is(absence, ERROR_NO_GPU);
    report->status = lacking ? SMOKE_SKIPPED : SMOKE_FAILED;
    text_assign(&report->reason, absence->message);
    if (lacking && mode == SMOKE_AUTO)
        return true;
    g_propagate_error(error, g_steal_pointer(&absence));
    return error_wrap(error, "cannot run the smoke test");
}

/* The first of the host's GPUs whose code slimming may have removed, or NULL. */
static const char *find_unserved_device(const HostGpu *gpu, const json_t *config)
{
    json_auto_t *slimming = slim_label_read(config);
    for (char **device = gpu->devices; *device; device++)
        if (!slim_label_serves(slimming, host_gpu_get_capability(*device)))
            return *device;
    return NULL;
}

/* A failure on the build host would say nothing about the target. */
static bool skip_unserved_device(const char *device, SmokeMode mode, SmokeReport *report,
                                 GError **error)
{
    g_autofree char *reason =
        g_strdup_printf("the image is slimmed for other GPUs than this host's %s", device);
    smoke_skip(report, reason);
    if (mode == SMOKE_AUTO)
        return true;
    error_set(error, ERROR_NO_GPU, "cannot run the smoke test: %s", reason);
    return error_hint(error, "add it to the target, or hide it with CUDA_VISIBLE_DEVICES");
}

bool smoke_run(WorkingImage *working, const CheckPolicy *policy, SmokeOptions options,
               SmokeReport *report, GError **error)
{
    g_autoptr(HostGpu) gpu = NULL;
    if (!find_gpu(working->host, working->config, options.mode, &gpu, report, error))
        return false;
    if (!gpu)
        return true;
    const char *unserved = find_unserved_device(gpu, working->config);
    if (unserved)
        return skip_unserved_device(unserved, options.mode, report, error);

    const Rootfs *rootfs = working_image_get_rootfs(working, error);
    const Inventory *inventory = rootfs ? working_image_get_inventory(working, error) : NULL;
    if (!inventory)
        return smoke_abandon(report, error);
    Smoke smoke = { working->host, rootfs, working->config, inventory, policy };
    return run_probes(&smoke, gpu, options, report, error);
}

bool smoke_can_run(const WorkingImage *working, SmokeMode mode)
{
    g_auto(SmokeReport) unused = { 0 };
    g_autoptr(HostGpu) gpu = NULL;
    return find_gpu(working->host, working->config, mode, &gpu, &unused, NULL) && gpu &&
           !find_unserved_device(gpu, working->config);
}

bool smoke_run_image(const Host *host, const Image *image, const CheckPolicy *policy,
                     SmokeOptions options, SmokeReport *report, GError **error)
{
    g_autoptr(HostGpu) gpu = NULL;
    if (!find_gpu(host, image->config, options.mode, &gpu, report, error))
        return false;
    if (!gpu)
        return true;

    g_autoptr(Rootfs) rootfs = unpack_to_run(host, image, error);
    g_autoptr(Inventory) inventory =
        rootfs ? inventory_of_rootfs(host->store, host->jobs, rootfs, 0, error) : NULL;
    if (!inventory)
        return smoke_abandon(report, error);
    Smoke smoke = { host, rootfs, image->config, inventory, policy };
    return run_probes(&smoke, gpu, options, report, error);
}

bool smoke_run_in_place(const Host *host, const CheckPolicy *policy, SmokeOptions options,
                        SmokeReport *report, GError **error)
{
    Platform platform = platform_of_host();
    json_auto_t *config = config_new(&platform);
    g_autoptr(HostGpu) gpu = NULL;
    if (!find_gpu(host, config, options.mode, &gpu, report, error))
        return false;
    if (!gpu)
        return true;

    g_autoptr(Tree) root = tree_wrap("/", error);
    g_autoptr(Inventory) inventory = root ? inventory_of_live_root(root, host->jobs, error) : NULL;
    if (!inventory)
        return smoke_abandon(report, error);
    g_autoptr(Rootfs) rootfs = rootfs_of_tree(root);
    Smoke smoke = { host, rootfs, config, inventory, policy, .in_place = true };
    return run_probes(&smoke, gpu, options, report, error);
}
