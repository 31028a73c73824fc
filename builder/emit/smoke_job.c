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
static bool choose_arguments(Emitter *emitter, GError **error)
{
    g_auto(GStrv) commands = smoke_read_commands(emitter->request->image->config, error);
    if (!commands)
        return false;
    g_auto(GStrv) arguments = NULL;
    strv_append(&arguments, "--smoke=require");
    for (char **command = commands; *command; command++) {
        g_autofree char *flag = g_strconcat("--command=", *command, NULL);
        strv_append(&arguments, flag);
    }
    strv_extend(&arguments, emitter->request->arguments);
    emitter_take(emitter, "arguments", kubernetes_arguments_new((const char *const *)arguments));
    return true;
}

static char *name_job(const Emitter *emitter, const NodeKind *kind)
{
    g_autoptr(GString) suffix = g_string_new("-smoke");
    if (kind->cpu)
        g_string_append_printf(suffix, "-%s", kind->cpu->architecture);
    if (kind->capability)
        g_string_append_printf(suffix, "-sm%d", kind->capability);
    if (kind->branch)
        g_string_append_printf(suffix, "-%u", kind->branch);
    Digest digest = emitter_digest_values(emitter);
    g_string_append_printf(suffix, "-%.6s", digest_get_hex(&digest));
    g_autofree char *stem = kubernetes_make_name(emitter->name, LONGEST_JOB_NAME - suffix->len);
    return g_strconcat(stem, suffix->str, NULL);
}

bool emit_smoke_job(Emitter *emitter, GError **error)
{
    if (!emitter_pin_cukiln_image(emitter, error) || !choose_arguments(emitter, error))
        return false;
    emitter_take(emitter, "labels",
                 json_pack("{s:s+}", "app.kubernetes.io/name", emitter->name, "-smoke"));
    emitter_take(emitter, "deadline",
                 json_integer(TIME_BESIDE_PULL_S + emitter_guess_pull_seconds(emitter)));
    emitter_take(emitter, "no_privilege",
                 json_pack("{s:b, s:{s:[s]}, s:{s:s}}", "allowPrivilegeEscalation", false,
                           "capabilities", "drop", "ALL", "seccompProfile", "type",
                           "RuntimeDefault"));
    template_fill(emitter->text, heading, emitter->values);

    g_autoptr(GArray) kinds = placement_list_node_kinds(emitter);
    for (guint i = 0; i < kinds->len; i++) {
        const NodeKind *kind = &g_array_index(kinds, NodeKind, i);
        placement_require(emitter, kind);
        g_autofree char *name = name_job(emitter, kind);
        emitter_set(emitter, "job_name", name);
        template_fill(emitter->text, smoke_job_template, emitter->values);
    }
    return true;
}
