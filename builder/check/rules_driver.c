/* Is each node's driver new enough, for the CUDA in the image and for the gate in its config? */
#include "builder/check/remedy.h"
#include "builder/cuda/require.h"
#include "image/config.h"

Compat host_fit_driver(const Host *host, Version cuda)
{
    g_autoptr(GArray) no_gpus = g_array_new(FALSE, FALSE, sizeof(Gpu));
    Node node = *host->node;
    node.gpus = no_gpus;
    Compat compat = cuda_fit_node(cuda, &node, COMPAT_MINOR).compat;
    return compat == COMPAT_FORWARD ? COMPAT_NONE : compat;
}

static Compat fit_with_compat_library(const Audit *audit, const Host *host, Version cuda)
{
    Compat compat = host_fit_driver(host, cuda);
    if (compat != COMPAT_NONE)
        return compat;
    Node lent = { .driver = audit_get_compat_driver(audit, host) };
    bool serves =
        lent.driver.count && host_fit_driver(&(Host){ .node = &lent }, cuda) < COMPAT_NONE;
    return serves ? COMPAT_FORWARD : COMPAT_NONE;
}

static char *advise_on_driver(const Audit *audit, const Workload *workload, const Host *host,
                              Compat needed)
{
    if (needed != COMPAT_NONE)
        return g_strdup_printf("allow it, or upgrade the driver:\n--compat %s",
                               compat_get_name(needed));
    if (audit->target->compat == COMPAT_FORWARD && (!host->gpu || host->gpu->data_centre))
        return g_strdup_printf("add a forward-compatibility library that accepts this driver:\n"
                               "apt-get install cuda-compat-%u-%u",
                               workload->cuda.field[0], workload->cuda.field[1]);
    g_autofree char *reinstall = remedy_reinstall(audit, workload, host);
    return g_strconcat("upgrade the driver, or ", reinstall, NULL);
}

static void judge_driver_age(Audit *audit, const Workload *workload, Host *host)
{
    Compat needed = fit_with_compat_library(audit, host, workload->cuda);
    if (workload->is_main)
        host->compat = MAX(host->compat, needed);
    if (needed <= audit->target->compat)
        return;

    g_autofree char *fix = advise_on_driver(audit, workload, host, needed);
    Fault fault = { RULE_DRIVER_TOO_OLD,
                    .fails = workload->is_main,
                    .by_choice = needed != COMPAT_NONE,
                    .path = workload->cuda_source,
                    .host = host,
                    .workload = workload,
                    .fix = fix };
    VersionText cuda = version_format(workload->cuda), driver = version_format(host->node->driver);
    g_autofree char *subject =
        workload->framework || workload->kernels->len
            ? g_strdup_printf("%s uses CUDA %s, which", workload->title, cuda.text)
            : g_strdup_printf("CUDA %s", cuda.text);
    if (needed == COMPAT_NONE)
        audit_add(audit, &fault, "%s needs driver %s or newer, not %s", subject,
                  version_format(cuda_oldest_driver(workload->cuda, COMPAT_MINOR)).text,
                  driver.text);
    else
        audit_add(audit, &fault,
                  "%s runs on driver %s only by %s compatibility, and the target allows no more "
                  "than %s",
                  subject, driver.text, needed == COMPAT_MINOR ? "minor-version" : "forward",
                  compat_get_name(audit->target->compat));
}

static void judge_gate(Audit *audit, const Host *host)
{
    g_auto(GStrv) env = config_dup_env(audit->config);
    Requirement requirement = require_evaluate((const char *const *)env, host->node);
    /* An image that states no requirement only has one implied, and only by the legacy hook. */
    bool implied = g_str_equal(requirement.variable, "CUDA_VERSION");
    if (requirement.met || (implied && audit_is_stopped_on(audit, host)))
        return;
    g_autofree char *fix =
        host->compat == COMPAT_NONE && !requirement.malformed
            ? remedy_reinstall(audit, &(Workload){ 0 }, host)
            : remedy_set_variable(audit, "turn the gate off, and let the other rules judge",
                                  "NVIDIA_DISABLE_REQUIRE", "1");
    Fault fault = { RULE_NVIDIA_REQUIRE, .fails = !implied, .path = requirement.variable,
                    .host = host, .fix = fix };
    audit_add(audit, &fault,
              "%s, so NVIDIA's runtime refuses to start the container (hosts that use CDI skip "
              "this gate)",
              requirement.reason);
}

static void judge_driver_ages(Audit *audit, Host *host, bool of_main)
{
    for (guint i = 0; i < audit->workloads->len; i++) {
        const Workload *workload = audit->workloads->pdata[i];
        if (workload->is_main == of_main)
            judge_driver_age(audit, workload, host);
    }
}

void judge_driver(Audit *audit)
{
    for (guint i = 0; i < audit->hosts->len; i++) {
        Host *host = audit->hosts->pdata[i];
        judge_driver_ages(audit, host, true);
        if (!audit_is_stopped_on(audit, host))
            judge_driver_ages(audit, host, false);
        judge_gate(audit, host);
    }
}
