#include "builder/smoke/probe_output.h"

#include <signal.h>

#include "builder/smoke/cuda_error.h"
#include "support/text.h"

#define MARKER "@cukiln"

enum {
    STATUS_OF_SIGNAL = 128
};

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

json_t *probe_output_collect_on_host(const char *const *argv, const char *const *env,
                                     const char *directory, Outcome *outcome, GError **error)
{
    g_autofree char *captured = NULL;
    int status;
    /* Ours close on exec anyway, and gVisor refuses the call with which GLib would close them. */
    GSpawnFlags flags = G_SPAWN_LEAVE_DESCRIPTORS_OPEN;
    if (!g_spawn_sync(directory, (GStrv)argv, (GStrv)env, flags, NULL, NULL, &captured,
                      &outcome->tail, &status, error))
        return NULL;
    outcome->status = outcome_status_of(status);
    return probe_output_parse(captured);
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
