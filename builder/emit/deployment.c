/* A Deployment for Kubernetes or OpenShift, with the commands that attach and release its GPU. */
#include "builder/check/check.h"
#include "builder/emit/kubernetes.h"
#include "builder/emit/placement.h"
#include "builder/emit/template.h"
#include "builder/publish/annotations.h"
#include "image/config.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(deployment_template, "builder/emit/data/deployment.yaml");

enum {
    DEFAULT_PROGRESS_DEADLINE_S = 600
};

static json_t *annotations_new(const Emitter *emitter)
{
    json_auto_t *annotations = json_object();
    for (const char *const *name = DESCRIBING_ANNOTATIONS; *name; name++) {
        const char *value = emitter_get_annotation(emitter, *name);
        if (value)
            json_object_set_new(annotations, *name, json_text(value));
    }
    return json_object_size(annotations) ? json_incref(annotations) : NULL;
}

static json_t *ports_new(const json_t *config)
{
    json_auto_t *ports = json_array();
    const char *exposed;
    json_t *nothing;
    json_object_foreach (config_get(config, "ExposedPorts"), exposed, nothing) {
        g_autofree char *upper = g_ascii_strup(exposed, -1);
        g_auto(GStrv) parts = g_strsplit(upper, "/", 2);
        guint64 number;
        if (parts[0] && g_ascii_string_to_unsigned(parts[0], 10, 1, G_MAXUINT16, &number, NULL) &&
            g_strv_contains(STRINGS("TCP", "UDP", "SCTP"), parts[1] ?: "TCP"))
            json_array_append_new(ports, json_pack("{s:i, s:s}", "containerPort", (int)number,
                                                   "protocol", parts[1] ?: "TCP"));
    }
    return json_array_size(ports) ? json_incref(ports) : NULL;
}

static void choose_command(Emitter *emitter)
{
    const json_t *config = emitter->request->image->config;
    const char *const *arguments = emitter->request->arguments;
    if (*arguments) {
        emitter_take(emitter, "arguments", kubernetes_arguments_new(arguments));
    } else if (json_array_size(config_get(config, "Cmd")) ||
               json_array_size(config_get(config, "Entrypoint"))) {
        emitter_take(emitter, "interactive", json_true());
    } else {
        emitter_warn(emitter, "the image has no command, so the pod only waits; give one after --");
        emitter_take(emitter, "arguments", json_from_strv(STRINGS("sleep", "infinity")));
    }
}

/* A strategic merge patch, in which null deletes. Without its GPU, the pod may leave the node. */
static void set_patch(Emitter *emitter, const char *client, const char *name, bool attached)
{
    const json_t *values = attached ? emitter->values : NULL;
    const json_t *count = json_object_get(values, "gpu_count");
    json_t *selector = json_deep_copy(json_object_get(emitter->values, "node_selector"));
    const char *label;
    json_t *wanted;
    json_object_foreach (selector, label, wanted) {
        if (!attached && !g_str_equal(label, CPU_LABEL))
            json_object_set_new(selector, label, json_null());
    }
    json_auto_t *patch =
        json_pack("{s:{s:{s:{s:[{s:s, s:{s:{s:O?}}}], s:o?, s:O?, s:O?}}}}", "spec", "template",
                  "spec", "containers", "name", "main", "resources", "limits", GPU_RESOURCE, count,
                  "nodeSelector", selector, "affinity", json_object_get(values, "affinity"),
                  "tolerations", json_object_get(values, "tolerations"));
    g_autofree char *compact = json_dumps(patch, JSON_COMPACT);
    g_autofree char *quoted = g_shell_quote(compact);
    g_autofree char *command =
        g_strdup_printf("%s patch deployment/%s -p %s", client, emitter->name, quoted);
    emitter_set(emitter, name, command);
    json_object_set_new(emitter->result, name, json_text(command));
}

static bool write_deployment(Emitter *emitter, const char *client)
{
    placement_allow_target(emitter);
    choose_command(emitter);
    set_patch(emitter, client, "attach", true);
    set_patch(emitter, client, "release", false);
    emitter_set(emitter, "client", client);
    emitter_take(emitter, "labels", json_pack("{s:s}", "app.kubernetes.io/name", emitter->name));
    emitter_take(emitter, "annotations", annotations_new(emitter));
    emitter_take(emitter, "ports", ports_new(emitter->request->image->config));
    emitter_take(emitter, "progress_deadline",
                 json_integer(DEFAULT_PROGRESS_DEADLINE_S + emitter_guess_pull_seconds(emitter)));
    template_fill(emitter->text, deployment_template, emitter->values);
    return true;
}

bool emit_k8s(Emitter *emitter, G_GNUC_UNUSED GError **error)
{
    return write_deployment(emitter, "kubectl");
}

static void warn_of_fixed_user(Emitter *emitter)
{
    g_autoptr(CheckPolicy) policy = check_policy_new();
    policy->any_uid = true;
    g_autoptr(Report) report = check_inventory(&(CheckRequest){
        .inventory = emitter->inventory,
        .config = emitter->request->image->config,
        .target = emitter->request->target,
        .policy = policy,
    });
    json_auto_t *judged = report_to_json(report);
    size_t i;
    json_t *finding;
    json_array_foreach (json_object_get(judged, "findings"), i, finding) {
        if (g_str_equal(json_get_text(finding, "rule"), rule_get_name(RULE_ANY_UID)))
            emitter_warn(emitter, "%s; OpenShift picks such an ID, so add 'any-uid' to the recipe",
                         json_get_text(finding, "message"));
    }
}

bool emit_openshift(Emitter *emitter, G_GNUC_UNUSED GError **error)
{
    warn_of_fixed_user(emitter);
    emitter_take(emitter, "restricted", json_true());
    return write_deployment(emitter, "oc");
}
