#include "builder/smoke/host_gpu.h"

#include <stdlib.h>

#include "builder/smoke/probe_files.h"
#include "builder/smoke/probe_output.h"
#include "support/text.h"

enum {
    LOWEST_BRANCH = 100 /* anything less is the version of an interface */
};

/* How schedulers such as Slurm say which GPUs are this job's. */
static const char *const *const passed_variables =
    STRINGS("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER");

Version driver_library_version(const char *path)
{
    const char *suffix = g_strrstr(path, ".so.");
    Version version = version_scan(suffix ? suffix + strlen(".so.") : NULL);
    return version.field[0] >= LOWEST_BRANCH ? version : (Version){ 0 };
}

int host_gpu_get_capability(const char *device)
{
    const char *number = strrchr(device, '_');
    return number ? (int)g_ascii_strtoll(number + 1, NULL, 10) : 0;
}

static void driver_file_free(DriverFile *file)
{
    g_free(file->source);
    g_free(file->target);
    g_free(file);
}

HostGpu *host_gpu_new(void)
{
    HostGpu *gpu = g_new0(HostGpu, 1);
    gpu->files = g_ptr_array_new_with_free_func((GDestroyNotify)driver_file_free);
    gpu->env = g_new0(char *, 1);
    return gpu;
}

void host_gpu_free(HostGpu *gpu)
{
    if (!gpu)
        return;
    g_free(gpu->spec);
    g_free(gpu->libcuda);
    g_ptr_array_unref(gpu->files);
    g_strfreev(gpu->env);
    g_strfreev(gpu->devices);
    g_free(gpu);
}

void host_gpu_add_file(HostGpu *gpu, DriverFileKind kind, const char *source, const char *target)
{
    for (guint i = 0; i < gpu->files->len; i++) {
        if (g_str_equal(((DriverFile *)gpu->files->pdata[i])->target, target))
            return;
    }
    DriverFile *file = g_new(DriverFile, 1);
    *file = (DriverFile){ kind, g_strdup(source), g_strdup(target) };
    g_ptr_array_add(gpu->files, file);
}

/* Empty unless there is a sound spec. */
static HostGpu *read_spec(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HostGpu) gpu = host_gpu_new();
    if (cdi_read_driver(gpu, &error))
        return g_steal_pointer(&gpu);
    if (!error_is(error, ERROR_NOT_FOUND))
        progress_warn("ignoring a CDI spec: %s; 'nvidia-ctk cdi generate' makes a new one",
                      error->message);
    return host_gpu_new();
}

static bool require_gpu(const json_t *output, const Outcome *outcome, GError **error)
{
    g_autoptr(ProbeResult) result = probe_result_new(PROBE_KERNEL, "the host's driver", NULL);
    probe_output_judge(output, outcome, result);
    if (result->status == SMOKE_PASSED)
        return true;
    if (!result->driver && strstr(result->reason, "libcuda.so.1: cannot open")) {
        error_set(error, ERROR_NO_GPU, "this host has no NVIDIA driver");
        return error_hint(error, "use a host with a GPU; if this is one, put the folder of its "
                                 "libcuda.so.1 on LD_LIBRARY_PATH");
    }
    g_auto(GStrv) lines = text_split_lines(result->reason);
    g_autofree char *reason = g_strjoinv("; ", lines);
    error_set(error, ERROR_NO_GPU, "this host has no usable GPU: %s", reason);
    return result->hint && error_hint(error, "%s", result->hint);
}

/* In a process of its own, because a driver starts threads, and a broken one may crash. */
static json_t *start_driver(const Store *store, const char *libcuda, GError **error)
{
    g_autoptr(TempDir) files = probe_files_write(store, error);
    if (!files)
        return NULL;
    g_auto(GStrv) env = g_get_environ();
    if (libcuda) {
        g_autofree char *folder = g_path_get_dirname(libcuda);
        env = g_environ_setenv(env, "LD_LIBRARY_PATH", folder, TRUE);
    }
    g_autofree char *probe = g_build_filename(files, PROBE_PROGRAM, NULL);
    g_auto(Outcome) outcome = { 0 };
    json_auto_t *output =
        probe_output_collect_on_host(STRINGS(probe, "inspect", libcuda ?: "libcuda.so.1"),
                                     (const char *const *)env, NULL, &outcome, error);
    return output && require_gpu(output, &outcome, error) ? json_incref(output) : NULL;
}

HostGpu *host_gpu_find(const Store *store, GError **error)
{
    g_autoptr(HostGpu) gpu = read_spec();
    json_auto_t *output = start_driver(store, gpu->libcuda, error);
    if (!output)
        return NULL;

    const char *loaded = probe_output_get(output, "driver");
    if (!gpu->libcuda && !(gpu->libcuda = realpath(loaded, NULL))) {
        error_errno(error, "cannot find the driver library '%s'", loaded);
        return NULL;
    }
    gpu->devices = json_to_strv(json_object_get(output, "device"));
    gpu->version = driver_library_version(gpu->libcuda);
    if (!gpu->spec)
        driver_search_files(gpu, loaded, probe_output_get(output, "nvml"));

    for (const char *const *name = passed_variables; *name; name++) {
        if (g_getenv(*name))
            gpu->env = g_environ_setenv(gpu->env, *name, g_getenv(*name), TRUE);
    }
    return g_steal_pointer(&gpu);
}
