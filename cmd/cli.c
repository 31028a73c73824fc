#include "cmd/cli.h"

#include <unistd.h>

#include "cmd/arguments.h"
#include "support/text.h"

void cli_init(Cli *cli, const Subcommand *command, char **arguments)
{
    *cli = (Cli){ .arguments = g_strdupv(arguments) };
    g_autofree char *program = g_strconcat("cukiln ", command->name, NULL);
    g_autofree char *example = g_strdup_printf("Example:\n  %s\n", command->example);
    g_set_prgname(program);
    cli->flags = g_array_new(FALSE, FALSE, sizeof(GOptionEntry));
    cli->options = g_option_context_new(command->arguments);
    g_option_context_set_summary(cli->options, command->summary);
    g_option_context_set_description(cli->options, example);
}

void cli_clear(Cli *cli)
{
    host_clear(&cli->host);
    g_datalist_clear(&cli->owned);
    g_clear_pointer(&cli->options, g_option_context_free);
    g_clear_pointer(&cli->flags, g_array_unref);
    g_strfreev(cli->arguments);
    json_decref(cli->result);
}

void cli_add_flags(Cli *cli, const GOptionEntry *flags)
{
    g_option_context_add_main_entries(cli->options, flags, NULL);
    for (; flags->long_name; flags++)
        g_array_append_vals(cli->flags, flags, 1);
}

void cli_add_upload_flags(Cli *cli)
{
    cli_add_flags(cli, FLAGS(FLAG_VALUE("chunk-size", 0, &cli->settings.chunk_size, "SIZE",
                                        "Upload at most this much in one request")));
}

void cli_add_sandbox_flags(Cli *cli)
{
    cli_add_flags(cli, FLAGS(FLAG_VALUE("isolation", 0, &cli->isolation, "MODE",
                                        "Sandbox: auto, userns or chroot"),
                             FLAG_VALUE("snapshotter", 0, &cli->snapshotter, "MODE",
                                        "Root filesystem: auto, overlay or copy")));
}

static void add_common_flags(Cli *cli)
{
    HostSettings *host = &cli->settings;
    cli_add_flags(
        cli,
        FLAGS(FLAG_SWITCH("json", 0, &cli->json, "Print the result as one JSON value"),
              FLAG_SWITCH("quiet", 'q', &cli->quiet, "Show no progress"),
              FLAG_VALUE("progress", 0, &cli->progress, "MODE",
                         "Style of progress: auto, plain, tty or quiet"),
              FLAG_VALUE("store", 0, &host->store_dir, "DIR", "Keep images and cache here"),
              FLAG_VALUE("work-dir", 0, &host->work_dir, "DIR", "Keep unpacked trees here"),
              FLAG_SWITCH("offline", 0, &host->offline, "Take what a name means from the store"),
              FLAG_VALUE("ca-file", 0, &host->ca_file, "FILE", "Also trust these CAs"),
              FLAG_LIST("insecure-registry", 0, &host->insecure_hosts, "HOST",
                        "Let this registry speak plain HTTP"),
              { "jobs", 'j', 0, G_OPTION_ARG_INT, &host->jobs, "Use N cores", "N" }));
}

static bool start_progress(const Cli *cli, GError **error)
{
    const char *mode = cli->progress ?: "auto";
    if (!g_strv_contains(STRINGS("auto", "plain", "tty", "quiet", "none"), mode))
        return error_set(error, ERROR_USAGE, "--progress is auto, plain, tty or quiet, not '%s'",
                         mode);
    bool terminal = g_str_equal(mode, "auto")
                        ? isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0
                        : g_str_equal(mode, "tty");
    bool quiet = cli->quiet || g_strv_contains(STRINGS("quiet", "none"), mode);
    progress_start(quiet ? PROGRESS_QUIET : terminal ? PROGRESS_TERMINAL : PROGRESS_PLAIN);
    return true;
}

/* GOption cannot read -j8, which is how make has taught people to write it. */
static void spell_out_jobs(GStrv arguments)
{
    for (; *arguments && !g_str_equal(*arguments, "--"); arguments++) {
        if (!g_regex_match_simple("^-j[0-9]+$", *arguments, G_REGEX_RAW, 0))
            continue;
        g_autofree char *joined = *arguments;
        *arguments = g_strconcat("--jobs=", joined + strlen("-j"), NULL);
    }
}

void cli_own(Cli *cli, const char *name, void *value, GDestroyNotify free_value)
{
    g_datalist_set_data_full(&cli->owned, name, value, value ? free_value : NULL);
}

static void own_flag_values(Cli *cli)
{
    for (guint i = 0; i < cli->flags->len; i++) {
        const GOptionEntry *flag = &g_array_index(cli->flags, GOptionEntry, i);
        if (flag->arg == G_OPTION_ARG_FILENAME)
            cli_own(cli, flag->long_name, *(char **)flag->arg_data, g_free);
        else if (flag->arg == G_OPTION_ARG_FILENAME_ARRAY)
            cli_own(cli, flag->long_name, *(GStrv *)flag->arg_data, (GDestroyNotify)g_strfreev);
    }
}

static bool parse_flags(Cli *cli, guint fewest_arguments, guint most_arguments, GError **error)
{
    add_common_flags(cli);
    spell_out_jobs(cli->arguments);
    const char *offline = g_getenv("CUKILN_OFFLINE") ?: "";
    if ((*offline && !switch_parse("CUKILN_OFFLINE", offline, &cli->settings.offline, error)) ||
        !arguments_settle(cli->arguments, cli->flags, error) ||
        !g_option_context_parse_strv(cli->options, &cli->arguments, error))
        return false;
    own_flag_values(cli);

    /* GOption leaves the command's name, and sometimes the "--" that ended the flags. */
    g_auto(GStrv) parsed = g_steal_pointer(&cli->arguments);
    strv_extend(&cli->arguments, NULL);
    bool separated = false;
    for (char **argument = parsed + 1; *argument; argument++) {
        if (!separated && g_str_equal(*argument, "--"))
            separated = true;
        else
            strv_append(&cli->arguments, *argument);
    }
    cli->argument_count = g_strv_length(cli->arguments);

    if (cli->argument_count < fewest_arguments)
        return error_set(error, ERROR_USAGE, "an argument is missing");
    if (cli->argument_count > most_arguments)
        return error_set(error, ERROR_USAGE, "unexpected argument '%s'",
                         cli->arguments[most_arguments]);
    if (cli->settings.jobs < 0 || cli->settings.jobs > HOST_MOST_JOBS)
        return error_set(error, ERROR_USAGE, "--jobs is from 1 to %d", HOST_MOST_JOBS);
    return sandbox_mode_parse(cli->isolation, cli->snapshotter, &cli->settings.sandbox, error) &&
           start_progress(cli, error);
}

bool cli_parse(Cli *cli, guint fewest_arguments, guint most_arguments, GError **error)
{
    /* A mistake among the flags undoes them all, yet must still be reported as JSON. */
    bool json = arguments_have_switch(cli->arguments, "--json");
    if (parse_flags(cli, fewest_arguments, most_arguments, error))
        return true;
    cli->json = json;
    error_recode(error, ERROR_USAGE);
    return error_hint(error, "see '%s --help'", g_get_prgname());
}

bool cli_open_host(Cli *cli, HostUse use, GError **error)
{
    return host_open(&cli->host, &cli->settings, use, error);
}

bool cli_open_network(Cli *cli, GError **error)
{
    return host_open_network(&cli->host, &cli->settings, error);
}

bool cli_prints_text(const Cli *cli)
{
    progress_clear();
    return !cli->json;
}

bool cli_prints_colour(void)
{
    return isatty(STDOUT_FILENO) && !g_getenv("NO_COLOR") &&
           g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}
