#include "builder/emit/placement.h"

#include <string.h>

#define DRIVER_LABEL "nvidia.com/cuda.driver-version.major"
#define MAJOR_LABEL "nvidia.com/gpu.compute.major"
#define MINOR_LABEL "nvidia.com/gpu.compute.minor"

static void add_kind(GArray *kinds, NodeKind kind)
{
    for (guint i = 0; i < kinds->len; i++) {
        const NodeKind *known = &g_array_index(kinds, NodeKind, i);
        if (known->branch == kind.branch && known->capability == kind.capability &&
            known->cpu == kind.cpu)
            return;
    }
    g_array_append_val(kinds, kind);
}

static void add_kinds(GArray *kinds, const Target *target, const Cpu *cpu)
{
    for (guint i = 0; i < target->nodes->len; i++) {
        const Node *node = target->nodes->pdata[i];
        unsigned branch = node->driver.field[0];
        for (guint j = 0; j < node->gpus->len; j++) {
            const Gpu *gpu = &g_array_index(node->gpus, Gpu, j);
            add_kind(kinds, (NodeKind){ branch, gpu->capability, cpu });
        }
        if (!node->gpus->len)
            add_kind(kinds, (NodeKind){ branch, .cpu = cpu });
    }
}

GArray *placement_list_node_kinds(const Emitter *emitter)
{
    GArray *kinds = g_array_new(FALSE, FALSE, sizeof(NodeKind));
    const GPtrArray *platforms = emitter->request->platforms;
    for (guint i = 0; !emitter->options->node_labels && i < (platforms ? platforms->len : 1); i++) {
        const Target *target = platforms ? platforms->pdata[i] : emitter->request->target;
        add_kinds(kinds, target, platforms ? target_get_cpu(target) : NULL);
    }
    if (!kinds->len)
        add_kind(kinds, (NodeKind){ 0 });
    return kinds;
}

static json_t *selector_new(const Emitter *emitter, const NodeKind *kind)
{
    json_t *selector = json_object();
    const Image *image = emitter->request->image;
    Platform platform = platform_from_json(image ? image->config : NULL);
    if (kind && kind->cpu)
        json_object_set_new(selector, CPU_LABEL, json_text(kind->cpu->architecture));
    else if (!emitter->request->platforms &&
             g_regex_match_simple("\\A[a-z0-9]+\\z", platform.architecture, G_REGEX_RAW, 0))
        json_object_set_new(selector, CPU_LABEL, json_text(platform.architecture));
    if (kind && kind->capability) {
        json_object_set_new(selector, MAJOR_LABEL, json_sprintf("%d", kind->capability / 10));
        json_object_set_new(selector, MINOR_LABEL, json_sprintf("%d", kind->capability % 10));
    }
    if (kind && kind->branch)
        json_object_set_new(selector, DRIVER_LABEL, json_sprintf("%u", kind->branch));
    for (char **label = emitter->options->node_labels; label && *label; label++) {
        g_auto(GStrv) pair = g_strsplit(*label, "=", 2);
        json_object_set_new(selector, pair[0], json_text(pair[1]));
    }
    return selector;
}

void placement_require(Emitter *emitter, const NodeKind *kind)
{
    json_auto_t *selector = selector_new(emitter, kind);
    emitter_take(emitter, "node_selector",
                 json_object_size(selector) ? json_incref(selector) : NULL);
    emitter_take(emitter, "tolerations",
                 json_pack("[{s:s, s:s, s:s}]", "key", GPU_RESOURCE, "operator", "Exists", "effect",
                           "NoSchedule"));
}

static void add_condition(json_t *conditions, const char *label, const char *relation, int number)
{
    json_array_append_new(conditions, json_pack("{s:s, s:s, s:[o]}", "key", label, "operator",
                                                relation, "values", json_sprintf("%d", number)));
}

/* Alternatives, or NULL if one of them would ask for nothing. */
static json_t *terms_new(const GArray *kinds, bool with_gpus)
{
    json_auto_t *terms = json_array();
    for (guint i = 0; i < kinds->len; i++) {
        const NodeKind *kind = &g_array_index(kinds, NodeKind, i);
        json_auto_t *conditions = json_array();
        if (kind->cpu)
            json_array_append_new(conditions,
                                  json_pack("{s:s, s:s, s:[s]}", "key", CPU_LABEL, "operator", "In",
                                            "values", kind->cpu->architecture));
        if (with_gpus && kind->capability) {
            add_condition(conditions, MAJOR_LABEL, "In", kind->capability / 10);
            add_condition(conditions, MINOR_LABEL, "In", kind->capability % 10);
        }
        if (kind->branch)
            add_condition(conditions, DRIVER_LABEL, "Gt", (int)kind->branch - 1);
        if (!json_array_size(conditions))
            return NULL;
        json_array_append_new(terms, json_pack("{s:O}", "matchExpressions", conditions));
    }
    return json_incref(terms);
}

void placement_allow_target(Emitter *emitter)
{
    if (target_is_empty(emitter->request->target) && !emitter->options->node_labels)
        emitter_warn(emitter, "the image records no target, so any GPU node may get it; "
                              "--node GPU@DRIVER or --node-selector narrows that");
    g_autoptr(GArray) kinds = placement_list_node_kinds(emitter);
    NodeKind shared = { .capability = g_array_index(kinds, NodeKind, 0).capability };
    for (guint i = 1; i < kinds->len; i++) {
        if (g_array_index(kinds, NodeKind, i).capability != shared.capability)
            shared.capability = 0;
    }
    placement_require(emitter, &shared);

    json_t *terms = terms_new(kinds, !shared.capability);
    emitter_take(emitter, "node_terms", terms);
    if (terms)
        emitter_take(emitter, "affinity",
                     json_pack("{s:{s:{s:O}}}", "nodeAffinity",
                               "requiredDuringSchedulingIgnoredDuringExecution",
                               "nodeSelectorTerms", terms));
}
