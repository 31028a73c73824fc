#include "builder/rehearsal/verdict.h"

#include <string.h>

#include "builder/smoke/probe_output.h"
#include "support/size.h"
#include "support/text.h"

enum {
    OUT_OF_MEMORY = 2,
    STATUS_OF_SIGNAL = 128,
    LONGEST_KERNEL_NAME = 160,
};

/* Failures that come of the node or the image, whatever the values are. */
typedef struct {
    int code; /* of the stand-ins' error; 0 if a program finds it out by itself */
    const char *signs;
    const char *remedy;
} NodeFault;

static const NodeFault node_faults[] = {
    { 35, "driver version is insufficient|driver on your system is too old|InsufficientDriver",
      "build for this driver with --driver, or upgrade it" },
    { 209, "no kernel image is available|NO_BINARY_FOR_GPU|NoKernelImage",
      "install a build of that file with code for this GPU, or compile it for this GPU" },
    { 222, "unsupported toolchain|UNSUPPORTED_PTX_VERSION|UnsupportedPtxVersion",
      "install a build with machine code for this GPU, or one from a CUDA no newer than the "
      "driver's" },
    { OUT_OF_MEMORY, "out of memory|OUT_OF_MEMORY|OutOfMemoryError|cudaErrorMemoryAllocation",
      "use a smaller batch or model, a narrower data type, or a GPU with more memory" },
    { 0, "No available kernel|FlashAttention only supports",
      "let PyTorch choose how to compute attention, or use an A100 or a later GPU" },
    { 0, "[Bb]float16 is only supported|does not support bfloat16|doesn't support bf16",
      "use float16 on this GPU, since bfloat16 needs an A100 or a later one" },
    { 0, "Failed to find C compiler|Python\\.h: No such file",
      "install gcc, libc6-dev and Python's headers, with which Triton builds its launchers" },
    { 0, "too old to be supported by the triton GPU compiler",
      "leave out torch.compile on this GPU" },
    { 0, "out of resource: shared memory",
      "use smaller blocks or fewer stages in the Triton kernel" },
};

/* Failures that come of how a rehearsal differs from a node. */
static const struct {
    const char *signs, *reason, *remedy;
} own_faults[] = {
    { "Read-only file system|Invalid cross-device link",
      "it changed a volume in a way that cannot be discarded",
      "end the volume with :rw if its files may get values that were never computed" },
    { "(?i)device.ordinal|device_count|\\b(\\d+|two|multiple|more|enough|available) "
      "gpus\\b|multi.gpu",
      "a rehearsal has one GPU", "rehearse the command as one rank" },
    { "undefined symbol: (cu[A-Z]|nvml)|Function Not Found|rehearsal does not "
      "model|/dev/nvidia|/proc/driver/nvidia|"
      "lib(nvidia-|nvcuvid|nvoptix)[\\w.-]*: cannot open",
      "it needs a part of the driver that a rehearsal lacks" },
    { "\\bMemoryError|Cannot allocate memory|can't allocate memory|No space left on device",
      "this host has too little room for it" },
    { "name resolution|Name or service not known|Network is unreachable|couldn't connect to|"
      "CERTIFICATE_VERIFY_FAILED|Connection refused",
      "it needs a server that this host does not reach",
      "pass what it downloads with -v, or this host's proxy with -e" },
};

static void add_value(json_t *output, const char *key, const char *value)
{
    json_object_set_new(output, key, json_pack("[o]", json_text(value)));
}

void verdict_record_outcome(json_t *output, const Outcome *outcome)
{
    if (!outcome->status && !outcome->timed_out)
        return;
    g_autofree char *ending = outcome_describe(&(Outcome){ outcome->status, outcome->timed_out });
    bool is_killed = outcome->status > STATUS_OF_SIGNAL && outcome->status < STATUS_OF_SIGNAL + 32;
    add_value(output, outcome->timed_out ? "late" : is_killed ? "killed" : "exited", ending);
    add_value(output, "tail", outcome->tail ?: "");
}

static bool matches(const char *signs, const char *text)
{
    return g_regex_match_simple(signs, text, G_REGEX_RAW, 0);
}

static uint64_t find_most(const json_t *output, const char *key)
{
    uint64_t most = 0;
    size_t i;
    const json_t *value;
    json_array_foreach (json_object_get(output, key), i, value)
        most = MAX(most, g_ascii_strtoull(json_string_value(value) ?: "", NULL, 10));
    return most;
}

/* The place among the events' libraries and kernels of the last such error, or -1. */
static int find_error(const json_t *output, int code)
{
    int found = -1, place = 0;
    size_t i;
    const json_t *value;
    json_array_foreach (json_object_get(output, "error"), i, value) {
        int each = (int)g_ascii_strtoll(json_string_value(value) ?: "", NULL, 10);
        found = each == code ? place : found;
        place += each != 0;
    }
    return found;
}

static int get_last_error(const json_t *output)
{
    return (int)g_ascii_strtoll(probe_output_get(output, "error") ?: "", NULL, 10);
}

/* The program spoke of it, or else did nothing more on the GPU. */
static const NodeFault *find_node_fault(const json_t *output, const char *said)
{
    bool is_doubtful = probe_output_get(output, "unmodelled") || probe_output_get(output, "linked");
    const NodeFault *last = NULL;
    for (const NodeFault *fault = node_faults; fault < node_faults + G_N_ELEMENTS(node_faults);
         fault++) {
        bool is_possible = fault->code ? find_error(output, fault->code) >= 0 : !is_doubtful;
        if (fault->code == OUT_OF_MEMORY && probe_output_get(output, "steered"))
            continue;
        if (is_possible && matches(fault->signs, said))
            return fault;
        if (fault->code && fault->code == get_last_error(output) && !is_doubtful)
            last = fault;
    }
    return last;
}

/* The last line that has the fault's words, or else that names an exception, or else the last. */
static char *dup_program_error(const char *said, const NodeFault *fault)
{
    g_auto(GStrv) lines = g_strsplit(said, "\n", 0);
    const char *patterns[] = { fault ? fault->signs : "$.", "\\w(Error|Exception)(:|$)|^Error\\b",
                               "\\S" };
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        for (guint line = g_strv_length(lines); line > 0; line--)
            if (matches(patterns[i], lines[line - 1]) && !strstr(lines[line - 1], "Search for `"))
                return g_strdup(g_strstrip(lines[line - 1]));
    return NULL;
}

static char *dup_event(const json_t *output, const char *key, int place)
{
    const char *value = json_string_value(json_array_get(json_object_get(output, key), place));
    if (!value || !*value)
        return NULL;
    return g_strdup_printf("%.*s%s", LONGEST_KERNEL_NAME, value,
                           strlen(value) > LONGEST_KERNEL_NAME ? "..." : "");
}

static void blame(const json_t *output, int code, ProbeResult *result)
{
    int place = code ? find_error(output, code) : -1;
    if (place < 0)
        return;
    result->cuda_error = code;
    result->kernel = dup_event(output, "kernel", place);
    const char *file = json_string_value(json_array_get(json_object_get(output, "library"), place));
    result->library = file && *file == '/' ? g_canonicalize_filename(file, NULL) : NULL;
    if (!result->library && file && *file)
        result->library = g_strdup(file);
}

static bool skip_if_unreached(const json_t *output, ProbeResult *result)
{
    const char *linked = probe_output_get(output, "linked");
    if (!linked || probe_output_get(output, "kernels"))
        return false;
    g_autofree char *name = g_path_get_basename(linked);
    probe_result_set(result, SMOKE_SKIPPED,
                     "%s has a CUDA Runtime linked in, which a rehearsal cannot reach", name);
    text_assign(&result->library, linked);
    text_assign(&result->hint, "if it is yours, build it with nvcc --cudart shared");
    return true;
}

/* Why the node might not fail as the rehearsal did, or NULL. */
static char *explain_doubt(const json_t *output, const NodeModel *node, const char *said,
                           ProbeResult *result)
{
    const char *linked = probe_output_get(output, "linked");
    const char *unmodelled = probe_output_get(output, "unmodelled");
    const char *read = probe_output_get(output, "read");
    for (size_t i = 0; i < G_N_ELEMENTS(own_faults); i++) {
        if ((own_faults[i].remedy || !unmodelled) && matches(own_faults[i].signs, said)) {
            text_assign(&result->hint, own_faults[i].remedy);
            return g_strdup(own_faults[i].reason);
        }
    }
    if (result->error && strstr(result->error, node->name) && strstr(result->error, "Error"))
        return g_strdup("the node may give its GPU a longer name");
    if (linked)
        return g_strdup_printf("%s has a CUDA Runtime linked in, which is out of reach", linked);
    if (unmodelled)
        return g_strdup_printf("it met %s, which is not modelled", unmodelled);
    if (read)
        return g_strdup_printf("it had read values that a rehearsal does not compute, from %s",
                               read);
    /* Its computation is known to be sound, so the doubt lies with the stand-ins. */
    if (result->path && !probe_output_get(output, "kernels"))
        return g_strdup("it may look for the GPU in a way that is not modelled");
    if (probe_output_get(output, "killed"))
        return g_strdup("the stand-ins, or this host, may have caused the signal");
    return NULL;
}

static void judge_failure(const json_t *output, const NodeModel *node, const char *ending,
                          ProbeResult *result)
{
    const char *problem = probe_output_get(output, "problem");
    const char *said = problem ?: probe_output_get(output, "tail") ?: "";
    const NodeFault *fault = find_node_fault(output, said);
    g_autofree char *own = problem ? g_strdup(problem) : dup_program_error(said, fault);
    g_autofree char *fallback = g_strconcat("it ", ending, NULL);
    bool is_telling = own && (fault || !probe_output_get(output, "killed"));
    const char *error = is_telling ? own : fallback;
    text_assign(&result->error, own);
    if (!fault && skip_if_unreached(output, result))
        return;

    g_autofree char *doubt = fault ? NULL : explain_doubt(output, node, said, result);
    if (doubt) {
        probe_result_set(result, SMOKE_INCONCLUSIVE, "%s; then: %s", doubt, error);
        return;
    }
    /* A launcher such as torchrun says only that its child has failed. */
    if (fault && !matches(fault->signs, said))
        probe_result_set(result, SMOKE_FAILED, "%s; then: %s",
                         cuda_error_find("", fault->code)->meaning, error);
    else
        probe_result_set(result, SMOKE_FAILED, "%s", error);
    blame(output, fault ? fault->code : get_last_error(output), result);
    text_assign(&result->hint, fault ? fault->remedy : NULL);
}

static void judge_success(const json_t *output, const NodeModel *node, ProbeResult *result)
{
    if (skip_if_unreached(output, result))
        return;
    uint64_t kernels = find_most(output, "kernels");
    g_autoptr(GString) reason = g_string_new(NULL);
    if (kernels)
        g_string_printf(reason, "%ju kernel%s would load", (uintmax_t)kernels,
                        kernels == 1 ? "" : "s");
    else
        g_string_assign(reason, "it launched no kernel of its own");
    if (result->peak_bytes)
        g_string_append_printf(reason, ", and it takes at least %s of %s",
                               size_format_binary(result->peak_bytes).text,
                               size_format_binary(node->memory).text);
    /* A program that falls back on the CPU ends well, but not as its user meant. */
    const CudaError *survived = cuda_error_find("", get_last_error(output));
    const char *missed =
        probe_output_get(output, "linked") ?: probe_output_get(output, "unmodelled");
    if (result->peak_bytes > node->memory / 10 * 9)
        g_string_append(reason, ", which may be more than a real card has free");
    if (survived)
        g_string_append_printf(reason, "; it went on after an error: %s", survived->meaning);
    else if (missed)
        g_string_append_printf(reason, "; it did without %s, which is not modelled", missed);
    probe_result_set(result, SMOKE_CLEAR, "%s", reason->str);
}

void verdict_judge(const json_t *output, const NodeModel *node, ProbeResult *result)
{
    result->peak_bytes = find_most(output, "peak");
    const char *ending = probe_output_get(output, "killed") ?: probe_output_get(output, "exited");
    bool is_framework = g_str_equal(result->kind, PROBE_FRAMEWORK);
    bool is_reached = probe_output_get(output, "reached") || probe_output_get(output, "linked");
    if (probe_output_get(output, "late")) {
        probe_result_set(result, SMOKE_INCONCLUSIVE, "it %s", probe_output_get(output, "late"));
        text_assign(&result->hint, "rehearse a step or two, or allow more with --smoke-timeout");
    } else if (is_framework && !is_reached) {
        /* Its plain import says why. */
        probe_result_set(result, SMOKE_SKIPPED, "%s",
                         probe_output_get(output, "skip") ?: "it did not get as far as the GPU");
    } else if (ending || probe_output_get(output, "problem")) {
        judge_failure(output, node, ending ?: "", result);
    } else {
        judge_success(output, node, result);
    }
}
