/* A Job for each kind of node, which runs `cukiln smoke` inside an ordinary pod of the image. */
#include "builder/emit/kubernetes.h"
#include "builder/emit/placement.h"
#include "builder/emit/template.h"
#include "builder/smoke/smoke.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(smoke_job_template, "builder/emit/data/smoke_job.yaml");

enum {
    TIME_BESIDE_PULL_S = 60 * 60,
    LONGEST_JOB_NAME = 63,
};

static const char heading[] =
    "# Smoke tests on {{target}}. A Job that is Complete has passed:\n"
    "#   kubectl apply -f THIS_FILE\n"
    "#   kubectl get jobs -l app.kubernetes.io/name={{name}}-smoke\n"
    "#   kubectl logs --prefix --tail=-1 -l app.kubernetes.io/name={{name}}-smoke\n";

/* A pod cannot read its image's labels, so the recipe's commands come as flags. */
static bool choose_arguments(Emission *emission, GError **error)
{
    g_auto(GStrv) commands = smoke_read_commands(emission->request->image->config, error);
    if (!commands)
        return false;
    g_auto(GStrv) arguments = NULL;
    strv_append(&arguments, "--smoke=require");
    for (char **command = commands; *command; command++) {
        g_autofree char *flag = g_strconcat("--command=", *command, NULL);
        strv_append(&arguments, flag);
    }
    strv_extend(&arguments, emission->request->arguments);
    emission_take(emission, "arguments", kubernetes_arguments_new((const char *const *)arguments));
    return true;
}

static char *name_job(const Emission *emission, const NodeKind *kind)
{
    g_autoptr(GString) suffix = g_string_new("-smoke");
    if (kind->capability)
        g_string_append_printf(suffix, "-sm%d", kind->capability);
    if (kind->branch)
        g_string_append_printf(suffix, "-%u", kind->branch);
    Digest digest = emission_digest_values(emission);
    g_string_append_printf(suffix, "-%.6s", digest_get_hex(&digest));
    g_autofree char *stem = kubernetes_make_name(emission->name, LONGEST_JOB_NAME - suffix->len);
    return g_strconcat(stem, suffix->str, NULL);
}

bool emit_smoke_job(Emission *emission, GError **error)
{
    if (!emission_pin_cukiln_image(emission, error) || !choose_arguments(emission, error))
        return false;
    emission_take(emission, "labels",
                  json_pack("{s:s+}", "app.kubernetes.io/name", emission->name, "-smoke"));
    emission_take(emission, "deadline",
                  json_integer(TIME_BESIDE_PULL_S + emission_guess_pull_seconds(emission)));
    emission_take(emission, "no_privilege",
                  json_pack("{s:b, s:{s:[s]}, s:{s:s}}", "allowPrivilegeEscalation", false,
                            "capabilities", "drop", "ALL", "seccompProfile", "type",
                            "RuntimeDefault"));
    template_fill(emission->text, heading, emission->values);

    g_autoptr(GArray) kinds = placement_list_node_kinds(emission);
    for (guint i = 0; i < kinds->len; i++) {
        const NodeKind *kind = &g_array_index(kinds, NodeKind, i);
        placement_require(emission, kind);
        g_autofree char *name = name_job(emission, kind);
        emission_set(emission, "job_name", name);
        template_fill(emission->text, smoke_job_template, emission->values);
    }
    return true;
}
