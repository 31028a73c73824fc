#include "cmd/build_report.h"

#include "builder/cuda/target.h"
#include "builder/inspect/inspect.h"
#include "support/redact.h"
#include "support/text.h"

/* Where a node can pull the image from, if anywhere; else its name in the store. */
static json_t *pin_reference(const BuildOutputs *outputs, const Digest *digest)
{
    const Address *chosen = outputs->names->pdata[0];
    for (guint i = outputs->destinations->len; i > 0; i--) {
        const Address *destination = outputs->destinations->pdata[i - 1];
        chosen = destination->reference ? destination : chosen;
    }
    g_autofree char *repository = reference_dup_repository(chosen->reference);
    return json_sprintf("%s@%s", repository, digest->text);
}

static json_t *describe_layers(const Image *image)
{
    json_t *layers = json_array();
    for (guint i = 0; i < image->layers->len; i++) {
        const Descriptor *layer = image->layers->pdata[i];
        json_array_append_new(layers, json_pack("{s:s, s:I, s:o}", "digest", layer->digest.text,
                                                "size", (json_int_t)layer->size, "packages",
                                                layer_list_packages(layer)));
    }
    return layers;
}

static json_t *describe_platform(const PlatformResult *built, bool has_succeeded)
{
    json_t *facts = gate_results_to_json(&built->gates);
    json_object_set(facts, "slim", built->slim ?: json_null());
    if (has_succeeded)
        json_object_update_new(
            facts, json_pack("{s:s, s:I, s:o, s:s?}", "digest", built->image->manifest->digest.text,
                             "size", (json_int_t)image_get_size(built->image), "layers",
                             describe_layers(built->image), "sbom",
                             built->sbom ? digest_of_bytes(built->sbom).text : NULL));
    return facts;
}

/* The one that failed, else the first with the worst verdict. */
static const PlatformResult *choose_shown(const GPtrArray *platforms, bool has_succeeded)
{
    static const PlatformResult none;
    const PlatformResult *shown = &none;
    for (guint i = 0; platforms && i < platforms->len; i++) {
        const PlatformResult *built = platforms->pdata[i];
        if (!has_succeeded || !shown->image ||
            (built->gates.check &&
             report_get_verdict(built->gates.check) > report_get_verdict(shown->gates.check)))
            shown = built;
    }
    return shown;
}

json_t *build_report_new(const BuildRequest *request, const BuildResult *result, bool has_succeeded)
{
    json_t *report =
        describe_platform(choose_shown(result->platforms, has_succeeded), has_succeeded);
    json_object_set_new(report, "sandbox", sandbox_runtime_describe(request->host->sandboxes));
    json_auto_t *platforms = json_array();
    for (guint i = 0;
         request->platforms->len > 1 && result->platforms && i < result->platforms->len; i++) {
        const PlatformResult *built = result->platforms->pdata[i];
        json_t *facts = describe_platform(built, has_succeeded);
        g_autofree char *name = target_describe_platforms(built->options->target);
        json_object_set_new(facts, "platform", json_text(name));
        json_array_append_new(platforms, facts);
        json_object_set(report, "platforms", platforms);
    }
    if (!has_succeeded)
        return report;

    json_t *tags = json_array();
    for (guint i = 0; i < request->outputs.names->len; i++) {
        g_autofree char *name =
            reference_to_text(((Address *)request->outputs.names->pdata[i])->reference);
        json_array_append_new(tags, json_string(name));
    }
    json_t *update =
        result->replaced_layers
            ? inspect_describe_update(result->replaced_layers, json_object_get(report, "layers"))
            : NULL;
    json_object_update_new(
        report,
        json_pack("{s:s, s:o, s:o, s:o?, s:I}", "digest", result->root->digest.text, "reference",
                  pin_reference(&request->outputs, &result->root->digest), "tags", tags, "update",
                  update, "pushed_bytes", (json_int_t)result->pushed_bytes));
    return report;
}

static json_t *list_platforms(const json_t *report)
{
    return json_incref(json_object_get(report, "platforms")) ?: json_pack("[O]", report);
}

static void summarise_platform(const json_t *facts, const GateResults *gates)
{
    size_t layers = json_array_size(json_object_get(facts, "layers"));
    if (json_get_text(facts, "platform"))
        progress_note("for     %s", json_get_text(facts, "platform"));
    progress_note("size    %s in %zu layer%s", size_format(json_get_integer(facts, "size")).text,
                  layers, layers == 1 ? "" : "s");
    const json_t *update = json_object_get(facts, "update");
    if (json_get_integer(update, "layers_to_unpack"))
        progress_note(
            "update  a node with the last image pulls %s, and unpacks %s in %lld of the layers",
            size_format(json_get_integer(update, "pull_bytes")).text,
            size_format(json_get_integer(update, "pull_bytes_without_blobs")).text,
            json_get_integer(update, "layers_to_unpack"));
    progress_note("check   %s", json_get_text(json_object_get(facts, "check"), "verdict") ?: "off");
    if (gates->rehearsal.probes)
        progress_note("rehearsal %s", smoke_status_name(gates->rehearsal.status));
    progress_note("smoke   %s%s%s", smoke_status_name(gates->smoke.status),
                  gates->smoke.reason ? ": " : "", gates->smoke.reason ?: "");
}

static char *join_tags(const json_t *report, const char *separator)
{
    g_auto(GStrv) tags = json_to_strv(json_object_get(report, "tags"));
    return g_strjoinv(separator, tags);
}

void build_report_summarise(const json_t *report, const BuildRequest *request,
                            const BuildResult *result, double seconds)
{
    g_autofree char *names = join_tags(report, ", ");
    progress_step("built %s in %.1f s", names, seconds);
    json_auto_t *platforms = list_platforms(report);
    for (guint i = 0; i < result->platforms->len; i++)
        summarise_platform(json_array_get(platforms, i),
                           &((PlatformResult *)result->platforms->pdata[i])->gates);
    g_autofree char *sandbox = sandbox_runtime_dup_flags(request->host->sandboxes);
    if (sandbox)
        progress_note("sandbox %s", sandbox);
    for (guint i = 0; i < request->outputs.destinations->len; i++)
        progress_note("sent to %s", ((Address *)request->outputs.destinations->pdata[i])->text);
    if (result->pushed_bytes)
        progress_note("pushed  %s", size_format(result->pushed_bytes).text);
}

char *build_report_to_metadata(const json_t *report, const BuildResult *result)
{
    g_autofree char *names = join_tags(report, ",");
    const Image *only =
        result->platforms->len == 1 ? ((PlatformResult *)result->platforms->pdata[0])->image : NULL;
    json_auto_t *metadata =
        json_pack("{s:s*, s:o, s:s, s:s}", "containerimage.config.digest",
                  only ? only->config_blob->digest.text : NULL, "containerimage.descriptor",
                  descriptor_to_json(result->root), "containerimage.digest",
                  result->root->digest.text, "image.name", names);
    return json_dumps(metadata, JSON_INDENT(2));
}

/* As an indented block, in which nothing is markup. */
static void append_verbatim(GString *out, const char *text)
{
    g_autofree char *redacted = redact_message(text);
    g_auto(GStrv) lines = text_split_lines(redacted);
    for (char **line = lines; *line; line++) {
        g_autofree char *printable = text_make_printable(*line);
        g_string_append_printf(out, "    %s\n", printable);
    }
    g_string_append_c(out, '\n');
}

char *build_report_to_markdown(const json_t *report, const GError *failure)
{
    GString *out = g_string_new(failure ? "## The build failed\n\n" : "## Built\n\n");
    g_autofree char *headline =
        failure ? g_strjoin("\nhint: ", failure->message, error_get_hint(failure), NULL)
                : g_strdup(json_get_text(report, "reference"));
    append_verbatim(out, headline);
    json_auto_t *platforms = list_platforms(report);
    size_t i;
    json_t *facts;
    json_array_foreach (platforms, i, facts) {
        if (!json_is_object(json_object_get(facts, "check")))
            continue;
        if (json_get_text(facts, "platform"))
            g_string_append_printf(out, "## %s\n\n", json_get_text(facts, "platform"));
        g_autofree char *check = report_to_markdown(json_object_get(facts, "check"));
        g_string_append_printf(out, "%s\nTests: %s. Rehearsal: %s. Smoke test on a GPU: %s.\n\n",
                               check, json_get_text(json_object_get(facts, "test"), "status"),
                               json_get_text(json_object_get(facts, "rehearsal"), "status"),
                               json_get_text(json_object_get(facts, "smoke"), "status"));
    }
    return g_string_free(out, FALSE);
}
