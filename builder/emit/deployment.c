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

static json_t *annotations_new(const Emission *emission)
{
    json_auto_t *annotations = json_object();
    for (const char *const *name = DESCRIBING_ANNOTATIONS; *name; name++) {
        const char *value = emission_get_annotation(emission, *name);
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

static void choose_command(Emission *emission)
{
    const json_t *config = emission->request->image->config;
    const char *const *arguments = emission->request->arguments;
    if (*arguments) {
        emission_take(emission, "arguments", kubernetes_arguments_new(arguments));
    } else if (json_array_size(config_get(config, "Cmd")) ||
               json_array_size(config_get(config, "Entrypoint"))) {
        emission_take(emission, "interactive", json_true());
    } else {
        emission_warn(emission,
                      "the image has no command, so the pod only waits; give one after --");
        emission_take(emission, "arguments", json_from_strv(STRINGS("sleep", "infinity")));
    }
}

/* A strategic merge patch, in which null deletes. Without its GPU, the pod may leave the node. */
static void set_patch(Emission *emission, const char *client, const char *name, bool attached)
{
    const json_t *values = attached ? emission->values : NULL;
    const json_t *count = json_object_get(values, "gpu_count");
    json_t *selector = json_deep_copy(json_object_get(emission->values, "node_selector"));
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
        g_strdup_printf("%s patch deployment/%s -p %s", client, emission->name, quoted);
    emission_set(emission, name, command);
    json_object_set_new(emission->result, name, json_text(command));
}

static bool write_deployment(Emission *emission, const char *client)
{
    placement_allow_target(emission);
    choose_command(emission);
    set_patch(emission, client, "attach", true);
    set_patch(emission, client, "release", false);
    emission_set(emission, "client", client);
    emission_take(emission, "labels", json_pack("{s:s}", "app.kubernetes.io/name", emission->name));
    emission_take(emission, "annotations", annotations_new(emission));
    emission_take(emission, "ports", ports_new(emission->request->image->config));
    emission_take(
        emission, "progress_deadline",
        json_integer(DEFAULT_PROGRESS_DEADLINE_S + emission_guess_pull_seconds(emission)));
    template_fill(emission->text, deployment_template, emission->values);
    return true;
}

bool emit_k8s(Emission *emission, G_GNUC_UNUSED GError **error)
{
    return write_deployment(emission, "kubectl");
}

static void warn_of_fixed_user(Emission *emission)
{
    g_autoptr(CheckPolicy) policy = check_policy_new();
    policy->any_uid = true;
    g_autoptr(Report) report = check_inventory(&(CheckRequest){
        .inventory = emission->inventory,
        .config = emission->request->image->config,
        .target = emission->request->target,
        .policy = policy,
    });
    json_auto_t *judged = report_to_json(report);
    size_t i;
    json_t *finding;
    json_array_foreach (json_object_get(judged, "findings"), i, finding) {
        if (g_str_equal(json_get_text(finding, "rule"), rule_get_name(RULE_ANY_UID)))
            emission_warn(emission,
                          "%s; OpenShift picks such an ID, so add 'any-uid' to the recipe",
                          json_get_text(finding, "message"));
    }
}

bool emit_openshift(Emission *emission, G_GNUC_UNUSED GError **error)
{
    warn_of_fixed_user(emission);
    emission_take(emission, "restricted", json_true());
    return write_deployment(emission, "oc");
}
