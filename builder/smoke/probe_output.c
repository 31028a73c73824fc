#include "builder/smoke/probe_output.h"

#include <signal.h>
#include <string.h>

#include "support/spawn.h"
#include "support/text.h"

#define MARKER "@cukiln"

enum {
    STATUS_OF_SIGNAL = 128
};

/* A cause comes before the errors that frameworks report as its consequence. */
static const CudaError errors[] = {
    { 34, STRINGS("is a stub library", "STUB_LIBRARY", "cudaErrorStubLibrary"),
      "the toolkit's stub libcuda was loaded instead of the driver",
      "take the stubs folder off LD_LIBRARY_PATH and ld.so.conf, or delete its libcuda.so.1" },
    { 803,
      STRINGS("unsupported display driver / cuda driver combination", "SYSTEM_DRIVER_MISMATCH",
              "cudaErrorSystemDriverMismatch"),
      "the driver library does not match the host's kernel module",
      "if the library is the image's, remove it or take its folder off LD_LIBRARY_PATH and "
      "ld.so.conf; if it is the host's, reboot to finish the driver's upgrade" },
    { 804,
      STRINGS("forward compatibility was attempted", "COMPAT_NOT_SUPPORTED_ON_DEVICE",
              "cudaErrorCompatNotSupportedOnDevice"),
      "a forward-compatibility driver was loaded, which works on data-centre GPUs only",
      "remove the cuda-compat package, and build for this host's driver with --driver" },
    { 35,
      STRINGS("driver version is insufficient", "cudaErrorInsufficientDriver",
              "driver on your system is too old"),
      "the driver is too old for this CUDA Runtime",
      "build for this host's driver with --driver, or upgrade the driver" },
    { 209,
      STRINGS("no kernel image is available", "NO_BINARY_FOR_GPU",
              "cudaErrorNoKernelImageForDevice"),
      "there is no code for this GPU",
      "install a build that has it: name the GPU with --gpu, and 'cukiln check' lists what lacks "
      "it" },
    { 222,
      STRINGS("compiled with an unsupported toolchain", "UNSUPPORTED_PTX_VERSION",
              "cudaErrorUnsupportedPtxVersion"),
      "the PTX is newer than the driver can compile",
      "build with 'compat: native', or install a build with machine code for this GPU" },
    { 221, STRINGS("JIT compiler library not found", "JIT_COMPILER_NOT_FOUND"),
      "the driver's PTX compiler is missing",
      "install libnvidia-ptxjitcompiler on the host; if there is a CDI spec, generate it again" },
    { 802, STRINGS("system not yet initialized", "SYSTEM_NOT_READY"),
      "the host's NVLink fabric is not ready", "start nvidia-fabricmanager on the host" },
    { 46, STRINGS("busy or unavailable", "cudaErrorDevicesUnavailable"),
      "the GPU is reserved by another process", "choose a free GPU with CUDA_VISIBLE_DEVICES" },
    { 100,
      STRINGS("no CUDA-capable device is detected", "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice",
              "No CUDA GPUs are available"),
      "the driver sees no GPU",
      "check that CUDA_VISIBLE_DEVICES hides none, and that this user may open /dev/nvidia*" },
    { 2, STRINGS("CUDA out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation"),
      "the GPU has no free memory", "choose a free GPU with CUDA_VISIBLE_DEVICES" },
    { 999, STRINGS("CUDA unknown error", "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown"),
      "the driver failed without saying why",
      "if /dev/nvidia-uvm is missing, run 'nvidia-modprobe -u -c 0'; else see the kernel's log" },
};

const CudaError *cuda_error_find(const char *message, int code)
{
    const CudaError *numbered = NULL;
    for (const CudaError *error = errors; error < errors + G_N_ELEMENTS(errors); error++) {
        for (const char *const *sign = error->signs; *sign; sign++) {
            if (strstr(message, *sign))
                return error;
        }
        if (error->code == code)
            numbered = error;
    }
    return numbered;
}

json_t *probe_output_parse(const char *text)
{
    json_t *output = json_object();
    g_auto(GStrv) lines = text_split_lines(text);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 3);
        if (g_strv_length(words) != 3 || !g_str_equal(words[0], MARKER))
            continue;
        if (!json_object_get(output, words[1]))
            json_object_set_new(output, words[1], json_array());
        json_array_append_new(json_object_get(output, words[1]), json_text(words[2]));
    }
    return output;
}

const char *probe_output_get(const json_t *output, const char *key)
{
    const json_t *values = json_object_get(output, key);
    return json_string_value(json_array_get(values, json_array_size(values) - 1));
}

const char *probe_output_skip_word(const char *value)
{
    const char *rest = strchrnul(value, ' ');
    return rest + (*rest != '\0');
}

json_t *probe_output_collect_on_host(const char *const *argv, const char *const *env,
                                     const char *directory, Outcome *outcome, GError **error)
{
    g_auto(SpawnResult) result = { 0 };
    /* gVisor refuses the call with which GLib would close descriptors. */
    if (!spawn_try(&(Spawn){ argv, env, directory, .keeps_descriptors = true }, &result, error))
        return NULL;
    outcome->status = outcome_status_of(result.wait_status);
    outcome->tail = g_steal_pointer(&result.errors);
    return probe_output_parse(result.output);
}

static char *with_tail(const char *text, const Outcome *outcome)
{
    g_autofree char *tail = g_strstrip(g_strdup(outcome->tail ?: ""));
    return g_strconcat(text, *tail ? "\n" : "", tail, NULL);
}

char *outcome_describe(const Outcome *outcome)
{
    int signal = outcome->status - STATUS_OF_SIGNAL;
    g_autofree char *ending = NULL;
    if (outcome->timed_out || signal == SIGALRM) /* the probe sets itself an alarm */
        ending = g_strdup("ran past its time limit");
    else if (signal > 0 && signal < SIGRTMIN)
        ending = g_strdup_printf("was ended by signal %d (%s)", signal, g_strsignal(signal));
    else
        ending = g_strdup_printf("exited with status %d", outcome->status);
    return with_tail(ending, outcome);
}

static void explain_failure(const json_t *output, const Outcome *outcome, ProbeResult *result)
{
    const char *problem = probe_output_get(output, "problem");
    const char *code = probe_output_get(output, "code");
    g_autofree char *detail = problem ? with_tail(problem, outcome) : outcome_describe(outcome);
    result->cuda_error = code ? (int)g_ascii_strtoll(code, NULL, 10) : 0;

    const CudaError *known = cuda_error_find(detail, result->cuda_error);
    if (!known) {
        probe_result_set(result, SMOKE_FAILED, "%s", detail);
        return;
    }
    g_autoptr(GString) reason = g_string_new(NULL);
    g_string_append_printf(reason, "%s (CUDA error %d)\n", known->meaning, known->code);
    if (result->driver) {
        const char *supports = probe_output_get(output, "supports");
        g_string_append_printf(reason, "the driver library is %s%s%s\n", result->driver,
                               supports ? ", for CUDA up to " : "", supports ?: "");
    }
    probe_result_set(result, SMOKE_FAILED, "%s%s", reason->str, detail);
    result->cuda_error = known->code;
    text_assign(&result->hint, known->remedy);
}

void probe_output_judge(const json_t *output, const Outcome *outcome, ProbeResult *result)
{
    const char *done = probe_output_get(output, "done");
    const char *skip = probe_output_get(output, "skip");
    text_assign(&result->driver, probe_output_get(output, "driver"));
    result->devices = json_to_strv(json_object_get(output, "device"));
    if (done && outcome->status == 0)
        probe_result_set(result, SMOKE_PASSED, "%s", done);
    else if (skip && outcome->status == 0)
        probe_result_set(result, SMOKE_SKIPPED, "%s", skip);
    else
        explain_failure(output, outcome, result);
}
