#include "builder/smoke/report.h"

#include "support/progress.h"
#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

ProbeResult *probe_result_new(const char *kind, const char *name, const char *path)
{
    ProbeResult *result = g_new0(ProbeResult, 1);
    *result = (ProbeResult){ .kind = kind, .name = g_strdup(name), .path = g_strdup(path) };
    return result;
}

void probe_result_set(ProbeResult *result, SmokeStatus status, const char *format, ...)
{
    char *reason = TEXT_FROM_VARARGS(format);
    g_free(result->reason);
    result->reason = reason;
    result->status = status;
}

void probe_result_free(ProbeResult *result)
{
    if (!result)
        return;
    g_free(result->name);
    g_free(result->path);
    g_free(result->reason);
    g_free(result->hint);
    g_free(result->driver);
    g_strfreev(result->devices);
    g_free(result->node);
    g_free(result->error);
    g_free(result->library);
    g_free(result->kernel);
    g_free(result);
}

void smoke_report_clear(SmokeReport *report)
{
    g_clear_pointer(&report->reason, g_free);
    g_clear_pointer(&report->probes, g_ptr_array_unref);
}

const char *smoke_status_name(SmokeStatus status)
{
    static const char *const names[] = {
        [SMOKE_SKIPPED] = "skipped",           [SMOKE_PASSED] = "passed", [SMOKE_CLEAR] = "clear",
        [SMOKE_INCONCLUSIVE] = "inconclusive", [SMOKE_WARNED] = "warned", [SMOKE_FAILED] = "failed",
    };
    return names[status];
}

static guint count_probes(const SmokeReport *report)
{
    return report->probes ? report->probes->len : 0;
}

/* The name and the first line of the reason. */
static char *summarise(const ProbeResult *result)
{
    if (!result->reason)
        return g_strdup(result->name);
    return g_strdup_printf("%s%s%s: %.*s%s", result->name, result->node ? " as " : "",
                           result->node ?: "", (int)strcspn(result->reason, "\n"), result->reason,
                           result->cached ? " (cached)" : "");
}

/* A test is named by its command, and its reason is what that wrote. */
static void redact_field(char **field)
{
    g_autofree char *text = *field;
    *field = text ? redact_message(text) : NULL;
}

void smoke_report_take(SmokeReport *report, ProbeResult *result)
{
    redact_field(&result->name);
    redact_field(&result->reason);
    redact_field(&result->error);
    if (!report->probes)
        report->probes = g_ptr_array_new_with_free_func((GDestroyNotify)probe_result_free);
    g_ptr_array_add(report->probes, result);
    g_autofree char *summary = summarise(result);
    progress_note("%-7s  %s", smoke_status_name(result->status), summary);
}

const ProbeResult *smoke_report_find(const SmokeReport *report, const char *kind,
                                     SmokeStatus status)
{
    for (guint i = 0; i < count_probes(report); i++) {
        const ProbeResult *result = report->probes->pdata[i];
        if (result->status == status && (!kind || g_str_equal(result->kind, kind)))
            return result;
    }
    return NULL;
}

bool smoke_report_conclude(SmokeReport *report, const char *title, GError **error)
{
    const ProbeResult *failure = smoke_report_find(report, NULL, SMOKE_FAILED);
    if (!failure) {
        report->status =
            smoke_report_find(report, NULL, SMOKE_PASSED) ? SMOKE_PASSED : SMOKE_SKIPPED;
        return true;
    }
    report->status = SMOKE_FAILED;
    g_free(report->reason);
    report->reason = summarise(failure);
    error_set(error, ERROR_VERDICT, "%s failed: %s: %s", title, failure->name, failure->reason);
    return failure->hint && error_hint(error, "%s", failure->hint);
}

static json_t *probe_result_to_json(const ProbeResult *result)
{
    json_t *value =
        json_pack("{s:s, s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:b}", "kind", result->kind,
                  "name", json_text(result->name), "path", json_text(result->path), "status",
                  smoke_status_name(result->status), "reason", json_text(result->reason), "hint",
                  json_text(result->hint), "cuda_error",
                  result->cuda_error ? json_integer(result->cuda_error) : json_null(), "driver",
                  json_text(result->driver), "devices",
                  json_from_strv((const char *const *)result->devices), "cached", result->cached);
    if (result->node)
        json_object_update_new(
            value,
            json_pack("{s:o, s:I, s:o, s:o, s:o}", "node", json_text(result->node), "peak_bytes",
                      (json_int_t)result->peak_bytes, "error", json_text(result->error), "library",
                      json_text(result->library), "kernel", json_text(result->kernel)));
    return value;
}

json_t *smoke_report_to_json(const SmokeReport *report)
{
    json_t *probes = json_array();
    for (guint i = 0; i < count_probes(report); i++)
        json_array_append_new(probes, probe_result_to_json(report->probes->pdata[i]));
    return json_pack("{s:s, s:o, s:o}", "status", smoke_status_name(report->status), "reason",
                     json_text(report->reason), "probes", probes);
}

static SmokeStatus get_status(const json_t *value)
{
    SmokeStatus status = SMOKE_SKIPPED;
    while (status < SMOKE_FAILED &&
           !g_str_equal(smoke_status_name(status), json_get_text(value, "status")))
        status++;
    return status;
}

static ProbeResult *probe_result_from_json(const json_t *value)
{
    ProbeResult *result =
        probe_result_new(g_intern_string(json_get_text(value, "kind")),
                         json_get_text(value, "name"), json_get_text(value, "path"));
    result->status = get_status(value);
    result->reason = g_strdup(json_get_text(value, "reason"));
    result->hint = g_strdup(json_get_text(value, "hint"));
    result->cuda_error = (int)json_get_integer(value, "cuda_error");
    result->driver = g_strdup(json_get_text(value, "driver"));
    result->devices = json_to_strv(json_object_get(value, "devices"));
    result->cached = true;
    result->node = g_strdup(json_get_text(value, "node"));
    result->error = g_strdup(json_get_text(value, "error"));
    result->library = g_strdup(json_get_text(value, "library"));
    result->kernel = g_strdup(json_get_text(value, "kernel"));
    result->peak_bytes = (uint64_t)json_get_integer(value, "peak_bytes");
    return result;
}

void smoke_report_replay(SmokeReport *report, const json_t *value)
{
    report->status = get_status(value);
    text_assign(&report->reason, json_get_text(value, "reason"));
    const json_t *probes = json_object_get(value, "probes");
    for (size_t i = 0; i < json_array_size(probes); i++)
        smoke_report_take(report, probe_result_from_json(json_array_get(probes, i)));
}

static void print_field(const char *name, const char *value, FILE *to)
{
    g_autofree char *line = value ? text_make_printable(value) : NULL;
    if (line)
        fprintf(to, "    %-8s %s\n", name, line);
}

static void print_rehearsed(const ProbeResult *result, FILE *to)
{
    bool is_short = result->status == SMOKE_CLEAR || !result->peak_bytes;
    g_autofree char *peak =
        g_strconcat("at least ", size_format_binary(result->peak_bytes).text, NULL);
    fprintf(to, "  %s: %s\n", result->node, smoke_status_name(result->status));
    print_field("ran", result->name, to);
    print_field(result->status >= SMOKE_WARNED ? "error" : "result", result->reason, to);
    print_field("library", result->library, to);
    print_field("kernel", result->kernel, to);
    print_field("memory", is_short ? NULL : peak, to);
    print_field("fix", result->hint, to);
}

void smoke_report_print(const SmokeReport *report, const char *title, FILE *to)
{
    bool is_rehearsal = count_probes(report) && ((ProbeResult *)report->probes->pdata[0])->node;
    bool explained = report->reason && report->status != SMOKE_FAILED && !is_rehearsal;
    fprintf(to, "%s: %s%s%s\n", title, smoke_status_name(report->status), explained ? ": " : "",
            explained ? report->reason : "");
    for (guint i = 0; i < count_probes(report); i++) {
        const ProbeResult *result = report->probes->pdata[i];
        if (is_rehearsal) {
            print_rehearsed(result, to);
            continue;
        }
        g_autofree char *summary = summarise(result);
        fprintf(to, "  %-7s  %s\n", smoke_status_name(result->status), summary);
        if (result->path)
            fprintf(to, "           from %s\n", result->path);
        for (char **device = result->devices; device && *device; device++)
            fprintf(to, "           on %s\n", *device);
    }
}
