/* Is each node's driver new enough, for the CUDA in the image and for the gate in its config? */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "builder/cuda/require.h"
#include "image/config.h"
#include "support/text.h"

static Compat fit_with_compat_library(const Check *check, const CheckedNode *node, Version cuda)
{
    Compat compat = checked_node_fit_driver(node, cuda);
    if (compat != COMPAT_NONE)
        return compat;
    Node forward = { .driver = check_get_compat_driver(check, node) };
    bool serves =
        forward.driver.count &&
        checked_node_fit_driver(&(CheckedNode){ .hardware = &forward }, cuda) < COMPAT_NONE;
    return serves ? COMPAT_FORWARD : COMPAT_NONE;
}

static char *advise_on_compat_library(const Check *check, Version cuda)
{
    g_autofree char *name = g_strdup_printf("cuda-compat-%u-%u", cuda.field[0], cuda.field[1]);
    g_autofree char *advice = g_strdup_printf(
        "add a forward-compatibility library that accepts this driver, such as %s from NVIDIA's "
        "repository",
        name);
    /* NVIDIA's bases have that repository. */
    bool can_install = check->inventory && config_get_env(check->config, "NV_CUDA_CUDART_VERSION");
    return remedy_join(
        advice, can_install ? snippet_system(&check->file, STRINGS(name), STRINGS(name)) : NULL);
}

static char *advise_on_driver(const Check *check, const Workload *workload, const CheckedNode *node,
                              Compat needed)
{
    if (needed != COMPAT_NONE)
        return g_strdup_printf("allow it, or upgrade the driver:\n--compat %s",
                               compat_get_name(needed));
    if (check->target->compat == COMPAT_FORWARD &&
        (!node->gpu || compat_library_gpu_support(NULL, node->gpu) != FORWARD_REFUSED))
        return advise_on_compat_library(check, workload->cuda);
    g_autofree char *reinstall = remedy_reinstall(check, workload, node);
    return g_strconcat("upgrade the driver, or ", reinstall, NULL);
}

static void judge_driver_age(Check *check, const Workload *workload, CheckedNode *node)
{
    Compat needed = fit_with_compat_library(check, node, workload->cuda);
    if (workload->is_main)
        node->compat = MAX(node->compat, needed);
    if (needed <= check->target->compat)
        return;

    g_autofree char *fix = advise_on_driver(check, workload, node, needed);
    Fault fault = { RULE_DRIVER_TOO_OLD,
                    .fails = workload->is_main,
                    .by_choice = needed != COMPAT_NONE,
                    .path = workload->cuda_source,
                    .node = node,
                    .workload = workload,
                    .fix = fix };
    VersionText driver = version_format(node->hardware->driver);
    g_autofree char *subject = workload_describe_cuda(workload);
    if (needed == COMPAT_NONE)
        check_add(check, &fault, "%s needs driver %s or newer, not %s", subject,
                  version_format(cuda_oldest_driver(workload->cuda, COMPAT_MINOR)).text,
                  driver.text);
    else
        check_add(check, &fault,
                  "%s runs on driver %s only by %s compatibility, and the target allows no more "
                  "than %s",
                  subject, driver.text, needed == COMPAT_MINOR ? "minor-version" : "forward",
                  compat_get_name(check->target->compat));
}

/* Only a warning, since a target does not say which of the runtime's modes its hosts use. */
static void judge_gate(Check *check, const CheckedNode *node)
{
    g_auto(GStrv) env = config_dup_env(check->config);
    Requirement requirement = require_evaluate((const char *const *)env, node->hardware);
    if (requirement.met || check_is_stopped_on(check, node))
        return;
    g_autofree char *fix =
        node->compat == COMPAT_NONE && !requirement.malformed
            ? remedy_reinstall(check, &(Workload){ 0 }, node)
            : remedy_set_variable(check, "turn the gate off, and let the other rules judge",
                                  "NVIDIA_DISABLE_REQUIRE", "1");
    Fault fault = { RULE_NVIDIA_REQUIRE, .path = requirement.variable, .node = node, .fix = fix };
    check_add(check, &fault,
              "%s, so a host with NVIDIA's legacy hook refuses to start the container (one that "
              "uses CDI, the runtime's default since 1.18, skips this gate)",
              requirement.reason);
}

static void judge_driver_ages(Check *check, CheckedNode *node, bool of_main)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main == of_main)
            judge_driver_age(check, workload, node);
    }
}

void judge_driver(Check *check)
{
    for (guint i = 0; i < check->nodes->len; i++) {
        CheckedNode *node = check->nodes->pdata[i];
        judge_driver_ages(check, node, true);
        if (!check_is_stopped_on(check, node))
            judge_driver_ages(check, node, false);
        judge_gate(check, node);
    }
}
