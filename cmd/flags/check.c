#include "cmd/flags/check.h"

void check_flags_add(CheckFlags *flags, Cli *cli)
{
    cli_add_flags(
        cli,
        FLAGS(FLAG_VALUE("max-size", 0, &flags->max_size, "SIZE", "Limit the compressed image"),
              FLAG_VALUE("max-layer-size", 0, &flags->max_layer_size, "SIZE",
                         "Limit each compressed layer"),
              FLAG_VALUE("cuda", 0, &flags->cuda, "RANGE", "Allow only this CUDA: '>=11.8,<13'"),
              FLAG_VALUE("fail-on", 0, &flags->fail_on, "LEVEL",
                         "What exits 1: fail (default) or warn"),
              FLAG_LIST("ignore", 0, &flags->ignore, "RULE", "Waive a rule, or RULE:PATH"),
              FLAG_SWITCH("any-uid", 0, &flags->any_uid, "Require that any user ID can run it")));
}

static bool apply_waiver(const char *text, CheckPolicy *policy, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    Waiver *waiver = check_policy_add_waiver(policy, parts[0] ?: "", error);
    return waiver && (!parts[1] || waiver_set(waiver, "path", parts[1], error));
}

bool check_flags_apply(const CheckFlags *flags, CheckPolicy *policy, GError **error)
{
    const struct {
        const char *key;
        const char *value;
    } given[] = {
        { "max-size", flags->max_size },
        { "max-layer-size", flags->max_layer_size },
        { "cuda", flags->cuda },
        { "fail-on", flags->fail_on },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(given); i++)
        if (given[i].value && !check_policy_set(policy, given[i].key, given[i].value, error))
            return error_wrap(error, "--%s", given[i].key);
    for (char **text = flags->ignore; text && *text; text++)
        if (!apply_waiver(*text, policy, error))
            return error_wrap(error, "--ignore");
    policy->any_uid |= flags->any_uid;
    return true;
}
