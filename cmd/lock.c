#include <stdio.h>
#include <string.h>

#include "builder/stages.h"
#include "builder/steps/secrets.h"
#include "cmd/commands.h"
#include "cmd/flags/plan.h"
#include "support/text.h"

#define UPDATE_FLAG "--update"

/* --update takes any number of names, which GOption cannot express. NULL if it is not there. */
static GStrv take_update_names(Cli *cli)
{
    g_auto(GStrv) arguments = g_steal_pointer(&cli->arguments);
    GStrv names = NULL;
    bool naming = false;
    for (char **word = arguments; *word; word++) {
        if (g_str_equal(*word, UPDATE_FLAG)) {
            strv_extend(&names, NULL);
            naming = true;
        } else if (g_str_has_prefix(*word, UPDATE_FLAG "=")) {
            strv_append(&names, strchr(*word, '=') + 1);
            naming = false;
        } else {
            naming = naming && **word != '-';
            strv_append(naming ? &names : &cli->arguments, *word);
        }
    }
    return names;
}

static void print_changes(const json_t *changes, const char *path)
{
    size_t i;
    json_t *change;
    json_array_foreach (changes, i, change) {
        const char *from = json_get_text(change, "from"), *to = json_get_text(change, "to");
        const char *installer = json_get_text(change, "installer");
        const char *platform = json_get_text(change, "platform");
        printf("%c %s%s%s %s%s%s%s%s\n",
               from && to ? '~'
               : to       ? '+'
                          : '-',
               installer ?: "", installer ? " " : "", json_get_text(change, "name"), from ?: "",
               from && to ? " -> " : "", to ?: "", platform ? " for " : "", platform ?: "");
    }
    size_t count = json_array_size(changes);
    if (count)
        printf("%s: %zu pin%s changed\n", path, count, count == 1 ? "" : "s");
    else
        printf("%s: no pin changed\n", path);
}

/* `platform` is NULL if it is the only one. */
static bool lock_platform(BuildOptions options, const char *platform, GStrv update,
                          const GPtrArray *kept, json_t *changes, GError **error)
{
    if (platform)
        progress_step("platform %s", platform);
    g_autoptr(Pinning) pinning = options.pinning = pinning_open(
        options.plan, options.target, PINNING_RENEW, (const char *const *)update, error);
    json_auto_t *own =
        pinning && stages_pin(&options, error) ? pinning_save(pinning, kept, error) : NULL;
    for (size_t i = 0; platform && i < json_array_size(own); i++)
        json_object_set_new(json_array_get(own, i), "platform", json_text(platform));
    json_array_extend(changes, own);
    return own || (platform && error_wrap(error, "%s", platform));
}

bool cmd_lock(Cli *cli, GError **error)
{
    char *micromamba = NULL;
    GStrv secret_flags = NULL;
    g_auto(GStrv) update = take_update_names(cli);
    PlanFlags flags = { 0 };
    gboolean for_help_only;
    cli_add_flags(
        cli,
        FLAGS(FLAG_SWITCH("update", 0, &for_help_only,
                          "Move the pins named after it (base, PACKAGE), or else all"),
              FLAG_LIST("secret", 0, &secret_flags, "SPEC",
                        "Lend id=NAME,src=FILE or id=NAME,env=VAR"),
              FLAG_VALUE("micromamba", 0, &micromamba, "PATH", "Solve conda steps with this")));
    cli_add_sandbox_flags(cli);
    plan_flags_add(&flags, cli);
    if (!cli_parse(cli, 0, 1, error))
        return false;
    g_autoptr(GPtrArray) secrets = secrets_load(secret_flags, error);
    if (!secrets || !cli_open_host(cli, HOST_TREES, error))
        return false;
    g_auto(Plans) plans = { 0 };
    if (!plan_flags_load(&flags, cli, cli->arguments[0], &plans, error))
        return false;
    const char *file = ((Plan *)plans.plans->pdata[0])->file;
    if (g_str_equal(file, PLAN_STDIN))
        return error_set(error, ERROR_USAGE, "a lock file lies beside its Dockerfile: name that");

    json_auto_t *changes = json_array();
    for (guint i = 0; i < plans.plans->len; i++) {
        BuildOptions options = { .host = &cli->host,
                                 .plan = plans.plans->pdata[i],
                                 .target = plans.targets->pdata[i],
                                 .secrets = secrets,
                                 .micromamba = micromamba };
        g_autofree char *platform =
            plans.plans->len > 1 ? target_describe_platforms(options.target) : NULL;
        /* A flag that picks one platform must not lose what is pinned for another. */
        if (!lock_platform(options, platform, update, flags.target.platforms ? NULL : plans.targets,
                           changes, error))
            return false;
    }
    g_autofree char *path = lock_path_for(file);
    cli->result = json_pack("{s:o, s:O}", "file", json_text(path), "changed", changes);
    if (cli_prints_text(cli))
        print_changes(changes, path);
    return true;
}
