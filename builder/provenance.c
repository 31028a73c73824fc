#include "builder/provenance.h"

#include "builder/cuda/target.h"
#include "builder/publish/annotations.h"
#include "builder/publish/attestations.h"
#include "support/self.h"
#include "support/text.h"

static json_t *describe_subjects(const BuildRequest *request, const BuildResult *result)
{
    g_autofree char *name =
        reference_dup_repository(((Address *)request->outputs.names->pdata[0])->reference);
    json_t *subjects = json_pack("[{s:s, s:o}]", "name", name, "digest",
                                 attestation_describe_digest(&result->root->digest));
    for (guint i = 0; result->platforms->len > 1 && i < result->platforms->len; i++) {
        const Image *image = ((PlatformResult *)result->platforms->pdata[i])->image;
        json_array_append_new(subjects,
                              json_pack("{s:s, s:o}", "name", name, "digest",
                                        attestation_describe_digest(&image->manifest->digest)));
    }
    return subjects;
}

/* A build argument's value may be a credential that no pattern knows. */
static json_t *describe_parameters(const BuildRequest *request)
{
    const Plan *plan = g_array_index(request->platforms, BuildOptions, 0).plan;
    json_t *arguments = json_array(), *targets = json_array();
    for (char **argument = plan->arguments; argument && *argument; argument++) {
        g_autofree char *name = g_strndup(*argument, strcspn(*argument, "="));
        json_array_append_new(arguments, json_text(name));
    }
    for (guint i = 0; i < request->platforms->len; i++)
        json_array_append_new(
            targets, target_to_json(g_array_index(request->platforms, BuildOptions, i).target));
    g_autofree char *file = g_path_get_basename(plan->file);
    return json_pack("{s:o, s:o, s:o, s:o}", "file", json_text(file), "stage",
                     json_text(plan->goal->name), "arguments", arguments, "targets", targets);
}

static json_t *describe_build(const BuildRequest *request, const BuildResult *result)
{
    json_t *dependencies = json_array();
    const char *commit = json_get_text(request->from_git, ANNOTATION_REVISION);
    if (commit)
        json_array_append_new(dependencies,
                              json_pack("{s:s, s:s*, s:{s:s}}", "name", "source", "uri",
                                        json_get_text(request->from_git, ANNOTATION_SOURCE),
                                        "digest", "gitCommit", commit));
    for (guint i = 0; i < result->platforms->len; i++) {
        const PlatformResult *built = result->platforms->pdata[i];
        g_autofree char *platform = image_dup_platform(built->image);
        attestation_add_dependencies(dependencies, pinning_get_used(built->options->pinning),
                                     platform);
    }
    return json_pack("{s:{s:s, s:o, s:o}, s:{s:{s:s, s:{s:s}}}}", "buildDefinition", "buildType",
                     "urn:cukiln:build:v1", "externalParameters", describe_parameters(request),
                     "resolvedDependencies", dependencies, "runDetails", "builder", "id",
                     "urn:cukiln:builder", "version", "cukiln", VERSION);
}

static json_t *describe_image(const PlatformResult *built)
{
    const GateResults *gates = &built->gates;
    json_auto_t *check = gates->check ? report_to_json(gates->check) : NULL;
    g_autofree char *platform = image_dup_platform(built->image);
    return json_pack(
        "{s:s, s:s, s:o, s:s, s:O*, s:s, s:s, s:s}", "platform", platform, "digest",
        built->image->manifest->digest.text, "target", target_to_json(built->options->target),
        "check", json_get_text(check, "verdict") ?: "off", "findings",
        json_object_get(check, "findings"), "test", smoke_status_name(gates->test.status),
        "rehearsal", smoke_status_name(gates->rehearsal.status), "smoke",
        smoke_status_name(gates->smoke.status));
}

json_t *provenance_describe(const BuildRequest *request, const BuildResult *result)
{
    json_auto_t *subjects = describe_subjects(request, result);
    json_t *images = json_array();
    for (guint i = 0; i < result->platforms->len; i++)
        json_array_append_new(images, describe_image(result->platforms->pdata[i]));
    return json_pack(
        "[o, o]", attestation_new(subjects, PREDICATE_PROVENANCE, describe_build(request, result)),
        attestation_new(subjects, PREDICATE_VERDICT, json_pack("{s:o}", "images", images)));
}
