#include "cmd/flags/container.h"

#include <string.h>
#include <unistd.h>

#include "image/config.h"
#include "support/text.h"

void container_flags_add(ContainerFlags *flags, Cli *cli)
{
    const GOptionEntry entries[] = {
        FLAG_LIST("volume", 'v', &flags->volumes, "SRC:DST[:ro]", "Mount a path of the host"),
        FLAG_LIST("env", 'e', &flags->env, "NAME[=VALUE]", "Set a variable, or pass it on"),
        FLAG_VALUE("user", 'u', &flags->user, "USER[:GROUP]", "Run as this user"),
        FLAG_VALUE("workdir", 'w', &flags->workdir, "DIR", "Start in this folder"),
        FLAG_VALUE("entrypoint", 0, &flags->entrypoint, "PROGRAM", "Replace the entrypoint"),
        { NULL },
    };
    cli_add_flags(cli, entries);
}

GArray *container_flags_list_volumes(ContainerFlags *flags, Mount by_default, GError **error)
{
    g_autoptr(GArray) mounts = g_array_new(TRUE, TRUE, sizeof(Mount));
    for (char **volume = flags->volumes; volume && *volume; volume++) {
        if (!g_regex_match_simple("^[^:]+:/[^:]+(:r[ow])?$", *volume, G_REGEX_RAW, 0)) {
            error_set(error, ERROR_USAGE, "'%s' is not a volume", *volume);
            error_hint(error, "write SOURCE:/TARGET, and :ro after it for read-only");
            return NULL;
        }
        char *rest = *volume;
        const char *source = strsep(&rest, ":"), *target = strsep(&rest, ":");
        Mount mount = rest ? (Mount){ .writable = g_str_equal(rest, "rw") } : by_default;
        mount.source = source;
        mount.target = target;
        if (access(source, F_OK) < 0) {
            error_errno(error, "cannot mount '%s'", source);
            error_recode(error, ERROR_USAGE);
            return NULL;
        }
        g_array_append_val(mounts, mount);
    }
    return g_steal_pointer(&mounts);
}

GStrv container_flags_choose_argv(const ContainerFlags *flags, const json_t *config, char **command,
                                  GError **error)
{
    g_auto(GStrv) argv = json_to_strv(flags->entrypoint ? NULL : config_get(config, "Entrypoint"));
    g_auto(GStrv) usual = json_to_strv(flags->entrypoint ? NULL : config_get(config, "Cmd"));
    if (flags->entrypoint && *flags->entrypoint)
        strv_append(&argv, flags->entrypoint);
    strv_extend(&argv, (const char *const *)(*command ? command : usual));
    if (*argv)
        return g_steal_pointer(&argv);
    error_set(error, ERROR_USAGE, "the image has no command of its own");
    error_hint(error, "give one: cukiln run IMAGE -- COMMAND");
    return NULL;
}

void container_flags_overlay_env(const ContainerFlags *flags, GStrv *env)
{
    for (char **setting = flags->env; setting && *setting; setting++) {
        if (!strchr(*setting, '=') && g_getenv(*setting))
            *env = g_environ_setenv(*env, *setting, g_getenv(*setting), TRUE);
        env_overlay(env, STRINGS(*setting));
    }
}
