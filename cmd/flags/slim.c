#include "cmd/flags/slim.h"

#include "support/text.h"

void slim_flags_add(SlimFlags *flags, Cli *cli)
{
    /* Given an optional value, GOption would take DIR for it in "--slim DIR". */
    for (char **argument = cli->arguments; *argument && !g_str_equal(*argument, "--"); argument++)
        if (g_str_equal(*argument, "--slim") &&
            !g_strv_contains(STRINGS("all", "true", "false"), argument[1] ?: ""))
            text_assign(argument, "--slim=true");
    cli_add_flags(
        cli, FLAGS(FLAG_VALUE("slim", 0, &flags->mode, "[all|false]",
                              "Drop code for other GPUs (experimental: never run on a GPU)"),
                   FLAG_LIST("slim-keep", 0, &flags->keep, "PATTERN", "Leave these files whole")));
}

bool slim_flags_apply(const SlimFlags *flags, SlimOptions *options, const Target *target,
                      GError **error)
{
    if (flags->mode && !slim_options_set_mode(options, flags->mode, error))
        return error_wrap(error, "--slim");
    for (char **pattern = flags->keep; pattern && *pattern; pattern++)
        if (!slim_options_add_keep(options, *pattern, error))
            return error_wrap(error, "--slim-keep");
    if (options->mode == SLIM_OFF)
        return !flags->keep || flags->mode ||
               error_set(error, ERROR_USAGE, "--slim-keep needs --slim");
    if (!slim_options_bind(options, target, error))
        return false;
    progress_warn("slimming is experimental: no slimmed library has yet run on a GPU. NVIDIA's "
                  "licences restrict changing its libraries; --slim-keep exempts them");
    return true;
}
