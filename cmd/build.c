#include <errno.h>
#include <stdio.h>

#include "builder/publish/annotations.h"
#include "builder/steps/secrets.h"
#include "builder/store/tree_normalise.h"
#include "cmd/arguments.h"
#include "cmd/build_report.h"
#include "cmd/commands.h"
#include "cmd/context.h"
#include "cmd/flags/check.h"
#include "cmd/flags/docker.h"
#include "cmd/flags/outputs.h"
#include "cmd/flags/plan.h"
#include "cmd/load.h"
#include "support/fields.h"
#include "support/text.h"

typedef struct {
    char *digest_file, *id_file, *metadata_file, *summary_file;
    char *compression, *keep_failed, *micromamba, *smoke, *smoke_timeout;
    char *network, *rehearse, *provenance, *shm_size;
    GStrv labels, annotations, attestations, secrets, ssh_agents, uncached, hosts, limits;
    gboolean pull, dry_run, locked, no_cache, no_check, no_git, sbom;
    OutputFlags output;
    PlanFlags plan;
    CheckFlags check;
    char *slim;
    GStrv slim_keep;
} BuildFlags;

/* The flags, and all that the request borrows. */
typedef struct {
    BuildFlags flags;
    BuildRequest request;
    GPtrArray *secrets;
    BuildContext context;
    Plans plans;
    GArray *platforms; /* of BuildOptions, which own their pinnings */
    SandboxSettings settings;
    GStrv uncached_stages;
    Address *failure_name;
    char *engine; /* for --load */
} BuildCommand;

static void build_command_clear(BuildCommand *build)
{
    for (guint i = 0; i < build->platforms->len; i++)
        pinning_free(g_array_index(build->platforms, BuildOptions, i).pinning);
    g_array_unref(build->platforms);
    plans_clear(&build->plans);
    build_context_clear(&build->context);
    g_clear_pointer(&build->secrets, g_ptr_array_unref);
    sandbox_settings_clear(&build->settings);
    g_strfreev(build->uncached_stages);
    address_free(build->failure_name);
    g_free(build->engine);
    output_flags_clear(&build->flags.output);
    build_outputs_clear(&build->request.outputs);
    g_strfreev(build->request.annotations);
    json_decref(build->request.index_annotations);
    json_decref(build->request.from_git);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildCommand, build_command_clear)

static void slim_flags_add(BuildFlags *flags, Cli *cli)
{
    /* Given an optional value, GOption would take DIR for it in "--slim DIR". */
    for (char **argument = cli->arguments; *argument && !g_str_equal(*argument, "--"); argument++)
        if (g_str_equal(*argument, "--slim") &&
            !g_strv_contains(STRINGS("all", "true", "false"), argument[1] ?: ""))
            text_assign(argument, "--slim=true");
    cli_add_flags(
        cli,
        FLAGS(FLAG_VALUE("slim", 0, &flags->slim, "[all|false]",
                         "Drop code for other GPUs (experimental: never run on a GPU)"),
              FLAG_LIST("slim-keep", 0, &flags->slim_keep, "PATTERN", "Leave these files whole")));
}

static bool slim_flags_apply(const BuildFlags *flags, SlimOptions *options, const Target *target,
                             GError **error)
{
    if (flags->slim && !slim_options_set_mode(options, flags->slim, error))
        return error_wrap(error, "--slim");
    for (char **pattern = flags->slim_keep; pattern && *pattern; pattern++)
        if (!slim_options_add_keep(options, *pattern, error))
            return error_wrap(error, "--slim-keep");
    if (options->mode == SLIM_OFF)
        return !flags->slim_keep || flags->slim ||
               error_set(error, ERROR_USAGE, "--slim-keep needs --slim");
    if (!slim_options_bind(options, target, error))
        return false;
    progress_warn("slimming is experimental: no slimmed library has yet run on a GPU. NVIDIA's "
                  "licences restrict changing its libraries; --slim-keep exempts them");
    return true;
}

static void build_flags_add(BuildFlags *flags, Cli *cli)
{
    const GOptionEntry entries[] = {
        FLAG_VALUE("digest-file", 0, &flags->digest_file, "FILE", "Write REPO@DIGEST to FILE"),
        FLAG_VALUE("iidfile", 0, &flags->id_file, "FILE", "Write the digest alone to FILE"),
        FLAG_VALUE("metadata-file", 0, &flags->metadata_file, "FILE",
                   "Write the digests as Docker's JSON"),
        FLAG_VALUE("summary-file", 0, &flags->summary_file, "FILE",
                   "Add the verdict to FILE, in Markdown"),
        FLAG_LIST("label", 0, &flags->labels, "NAME=VALUE", "Add a label"),
        FLAG_LIST("annotation", 0, &flags->annotations, "NAME=VALUE",
                  "Annotate the manifest; an empty VALUE removes NAME"),
        FLAG_SWITCH("no-git", 0, &flags->no_git, "Record no Git repository or commit"),
        FLAG_SWITCH("sbom", 0, &flags->sbom, "Attach an SPDX list of the packages"),
        FLAG_VALUE("provenance", 0, &flags->provenance, "[false]",
                   "Attach SLSA provenance and the verdict"),
        FLAG_LIST("attest", 0, &flags->attestations, "type=KIND",
                  "The same for sbom or provenance"),
        FLAG_LIST("secret", 0, &flags->secrets, "SPEC", "Lend id=NAME,src=FILE or id=NAME,env=VAR"),
        FLAG_LIST("ssh", 0, &flags->ssh_agents, "ID[=SOCKET]",
                  "Lend an SSH agent, such as default"),
        FLAG_VALUE("compression", 0, &flags->compression, "KIND",
                   "For layers: gzip (default) or zstd[:LEVEL]"),
        FLAG_VALUE("micromamba", 0, &flags->micromamba, "PATH", "Solve conda steps with this"),
        FLAG_SWITCH("locked", 0, &flags->locked, "Refuse a missing or stale lock file"),
        FLAG_SWITCH("pull", 0, &flags->pull, "Take bases from the registry, even if built here"),
        FLAG_VALUE("network", 0, &flags->network, "MODE", "For RUN: host (default) or none"),
        FLAG_LIST("add-host", 0, &flags->hosts, "NAME:ADDRESS", "Let steps resolve this name"),
        FLAG_VALUE("shm-size", 0, &flags->shm_size, "SIZE", "Of the steps' /dev/shm"),
        FLAG_LIST("ulimit", 0, &flags->limits, "NAME=SOFT[:HARD]",
                  "Limit each step, as nofile=4096"),
        FLAG_SWITCH("dry-run", 0, &flags->dry_run,
                    "Only check and print the plan, with no network"),
        FLAG_VALUE("keep-failed", 0, &flags->keep_failed, "TAG",
                   "Keep a failed build to look into"),
        FLAG_SWITCH("no-cache", 0, &flags->no_cache, "Run every step again"),
        FLAG_LIST("no-cache-filter", 0, &flags->uncached, "STAGE",
                  "Run the steps of this stage again"),
        FLAG_SWITCH("no-check", 0, &flags->no_check, "Publish without checking"),
        FLAG_VALUE("smoke", 0, &flags->smoke, "MODE",
                   "The test on a GPU: auto (if there is one), require or off"),
        FLAG_VALUE("smoke-timeout", 0, &flags->smoke_timeout, "SECONDS",
                   "Limit each smoke test and rehearsal"),
        FLAG_VALUE("rehearse", 0, &flags->rehearse, "MODE",
                   "As the target's GPUs: auto (if there is no smoke test) or off"),
        { NULL },
    };
    output_flags_add(&flags->output, cli);
    cli_add_flags(cli, entries);
    cli_add_sandbox_flags(cli);
    plan_flags_add(&flags->plan, cli);
    check_flags_add(&flags->check, cli);
    slim_flags_add(flags, cli);
    cli_add_upload_flags(cli);
}

static bool check_pairs(const char *flag, GStrv pairs, GError **error)
{
    for (; pairs && *pairs; pairs++) {
        if (strcspn(*pairs, "=") == 0 || !g_utf8_validate(*pairs, -1, NULL))
            return error_set(error, ERROR_USAGE, "%s '%s' is not NAME=VALUE in UTF-8", flag,
                             *pairs);
    }
    return true;
}

static bool check_digest_file(const char *flag, const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path ?: "");
    if (!path)
        return true;
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        errno = EISDIR;
    else if (access(path, W_OK) == 0 || (*path && errno == ENOENT && access(folder, W_OK) == 0))
        return true;
    error_errno(error, "cannot write %s '%s'", flag, path);
    return error_recode(error, ERROR_USAGE);
}

/* Never the clock, so that the same inputs give the same digest. A build argument wins. */
static bool choose_date(GStrv build_arguments, int64_t *date, GError **error)
{
    const int64_t year_10000 = 253402300800;
    g_auto(GStrv) env = g_get_environ();
    env_overlay(&env, (const char *const *)build_arguments);
    const char *text = g_environ_getenv(env, "SOURCE_DATE_EPOCH");
    *date = FIXED_TIME;
    if (!text || !*text || g_ascii_string_to_signed(text, 10, 0, year_10000 - 1, date, NULL))
        return true;
    error_set(error, ERROR_USAGE, "SOURCE_DATE_EPOCH is '%s', not seconds since 1970", text);
    return error_hint(error, "for the last commit's date, use: git log -1 --format=%%ct");
}

static bool write_file(const char *path, int flags, const char *text, GError **error)
{
    if (!path)
        return true;
    auto_fd int fd = file_open(AT_FDCWD, path, O_WRONLY | O_CREAT | flags, error);
    return fd >= 0 && fd_write_all(fd, text, strlen(text), path, error);
}

static bool build_and_report(Cli *cli, const BuildCommand *build, GError **error)
{
    const BuildFlags *flags = &build->flags;
    g_autoptr(GTimer) timer = g_timer_new();
    g_auto(BuildResult) result = { 0 };
    bool built = build_image(&build->request, &result, error);
    cli->result = build_report_new(&build->request, &result, built);
    g_autofree char *summary =
        flags->summary_file ? build_report_to_markdown(cli->result, *error) : NULL;
    if (!write_file(flags->summary_file, O_APPEND, summary, built ? error : NULL) || !built ||
        (build->engine && !load_image(build->engine, &build->request, &result, error)))
        return false;

    const char *pinned = json_get_text(cli->result, "reference");
    build_report_summarise(cli->result, &build->request, &result, g_timer_elapsed(timer, NULL));
    if (cli_prints_text(cli))
        puts(pinned);
    g_autofree char *metadata = build_report_to_metadata(cli->result, &result);
    return write_file(flags->digest_file, O_TRUNC, pinned, error) &&
           write_file(flags->id_file, O_TRUNC, result.root->digest.text, error) &&
           write_file(flags->metadata_file, O_TRUNC, metadata, error);
}

/* One of BuildKit's own build arguments, or NULL. */
static const char *get_argument(const BuildFlags *flags, const char *name)
{
    return g_environ_getenv(flags->plan.options.arguments, name);
}

static bool has_switch_argument(const BuildFlags *flags, const char *name)
{
    gboolean is_on = false;
    return switch_parse(name, get_argument(flags, name) ?: "0", &is_on, NULL) && is_on;
}

/* What is attached is always the same, whatever mode or generator Docker's fields ask for. */
static bool read_attestation(const char *text, const char *type, BuildRequest *request,
                             GError **error)
{
    gboolean is_on = true, is_disabled = false;
    json_auto_t *fields = strchr(text, '=') ? fields_parse(text, error) : json_object();
    if (!fields || (type && !strchr(text, '=') && !switch_parse("it", text, &is_on, error)) ||
        !switch_parse("disabled", json_get_text(fields, "disabled") ?: "0", &is_disabled, error))
        return false;
    type = type ?: json_get_text(fields, "type") ?: "";
    if (!g_strv_contains(STRINGS("sbom", "provenance"), type))
        return error_set(error, ERROR_USAGE, "it takes type=sbom or type=provenance, not '%s'",
                         text);
    *(g_str_equal(type, "sbom") ? &request->sbom : &request->provenance) = is_on && !is_disabled;
    return true;
}

static bool read_attestations(const BuildFlags *flags, BuildRequest *request, GError **error)
{
    request->sbom = flags->sbom;
    for (char **text = flags->attestations; text && *text; text++) {
        if (!read_attestation(*text, NULL, request, error))
            return error_wrap(error, "--attest");
    }
    return !flags->provenance ||
           read_attestation(flags->provenance, "provenance", request, error) ||
           error_wrap(error, "--provenance");
}

/* Docker's may start with where they go, as in index,manifest:NAME=VALUE. */
static bool read_annotations(GStrv texts, BuildRequest *request, GError **error)
{
    for (; texts && *texts; texts++) {
        g_autofree char *places =
            text_capture(*texts, "^((?:(?:index|manifest)(?:-descriptor)?,?)+):");
        char *setting[] = { *texts + (places ? strlen(places) + 1 : 0), NULL };
        if (!check_pairs("--annotation", setting, error))
            return false;
        if (text_matches(*texts, "^[a-z,-]+\\[[^=]*\\][^=]*:")) {
            error_set(error, ERROR_USAGE, "an annotation cannot be for one platform only");
            return error_hint(error, "leave out the part in brackets, or build each platform apart "
                                     "and use 'cukiln join'");
        }
        bool is_for_index = places && strstr(places, "index") && request->platforms->len > 1;
        if (is_for_index)
            annotations_set(request->index_annotations, setting);
        if (!is_for_index || strstr(places, "manifest"))
            strv_append(&request->annotations, *setting);
    }
    return true;
}

static bool read_settings(const BuildFlags *flags, SandboxSettings *settings, GError **error)
{
    for (char **text = flags->hosts; text && *text; text++) {
        if (!sandbox_settings_add_hosts(settings, *text, error))
            return error_wrap(error, "--add-host");
    }
    for (char **text = flags->limits; text && *text; text++) {
        if (!sandbox_settings_add_limit(settings, *text, error))
            return error_wrap(error, "--ulimit");
    }
    if (flags->shm_size && !sandbox_settings_set_shm_size(settings, flags->shm_size, error))
        return error_wrap(error, "--shm-size");
    const char *hostname = get_argument(flags, "BUILDKIT_SANDBOX_HOSTNAME");
    return !hostname || !*hostname || sandbox_settings_set_hostname(settings, hostname, error) ||
           error_wrap(error, "BUILDKIT_SANDBOX_HOSTNAME");
}

static bool read_gates(const BuildFlags *flags, GateOptions *gates, GError **error)
{
    gates->check = !flags->no_check;
    gates->rehearses = g_ascii_strcasecmp(flags->rehearse ?: "auto", "auto") == 0;
    if (!gates->rehearses && g_ascii_strcasecmp(flags->rehearse, "off") != 0)
        return error_set(error, ERROR_USAGE, "--rehearse is auto or off, not '%s'",
                         flags->rehearse);
    return smoke_options_parse(flags->smoke, flags->smoke_timeout, &gates->smoke, error);
}

static bool read_uncached_stages(BuildCommand *build, const Plan *plan, GError **error)
{
    g_autofree char *all = build->flags.uncached ? g_strjoinv(",", build->flags.uncached) : NULL;
    build->uncached_stages = all ? text_capture_all(all, "([^,\\s]+)") : NULL;
    for (char **name = build->uncached_stages; name && *name; name++) {
        if (!plan_find_stage(plan, *name)) {
            plan_refuse_stage(plan, *name, error);
            return error_wrap(error, "--no-cache-filter");
        }
    }
    return true;
}

static bool add_platform(BuildCommand *build, Plan *plan, const Target *target, GError **error)
{
    const BuildFlags *flags = &build->flags;
    if (!check_flags_apply(&flags->check, plan->check, error) ||
        !slim_flags_apply(flags, plan->slim, target, error))
        return false;
    BuildOptions options = {
        .host = build->request.host,
        .plan = plan,
        .target = target,
        .secrets = build->secrets,
        .micromamba = flags->micromamba,
        .no_cache = flags->no_cache,
        .uncached_stages = build->uncached_stages,
        .settings = &build->settings,
        .pinning = pinning_open(plan, target, flags->locked ? PINNING_REQUIRE : PINNING_PREFER,
                                NULL, error),
        .ssh_agents = flags->ssh_agents,
        .pull = flags->pull,
        .refuses_misfit = plan->dockerfile && !flags->no_check,
        .unchecked = flags->no_check,
        .offline = g_strcmp0(flags->network, "none") == 0,
    };
    g_array_append_val(build->platforms, options);
    return options.pinning != NULL;
}

static bool load_plans(Cli *cli, BuildCommand *build, GError **error)
{
    BuildFlags *flags = &build->flags;
    ContextRequest context = { cli->arguments[0] ?: ".", flags->plan.file,
                               .keeps_git_dir =
                                   has_switch_argument(flags, "BUILDKIT_CONTEXT_KEEP_GIT_DIR") };
    bool is_folder = build_context_is_folder(context.text);
    if (is_folder && !flags->no_git && !flags->dry_run)
        build->request.from_git = annotations_from_git(context.text);
    if (!(context.secrets = build->secrets = secrets_load(flags->secrets, error)) ||
        !cli_open_host(cli, flags->dry_run && is_folder ? HOST_BLOBS : HOST_TREES, error) ||
        !build_context_open(&cli->host, &context, &build->context, error))
        return false;
    if (!is_folder && !flags->no_git)
        build->request.from_git = json_incref(build->context.from_git);
    flags->plan.file = build->context.file;
    const Plans *plans = &build->plans;
    if (!plan_flags_load(&flags->plan, cli, build->context.folder, &build->plans, error) ||
        !read_uncached_stages(build, plans->plans->pdata[0], error))
        return false;
    for (guint i = 0; i < plans->plans->len; i++) {
        if (!add_platform(build, plans->plans->pdata[i], plans->targets->pdata[i], error))
            return false;
    }
    return true;
}

static bool read_outputs(BuildCommand *build, const Plan *plan, GError **error)
{
    BuildFlags *flags = &build->flags;
    BuildRequest *request = &build->request;
    BuildOutputs *outputs = &request->outputs;
    if (!output_flags_read(&flags->output, plan, build->platforms->len, outputs, error) ||
        !compression_parse(flags->compression ?: flags->output.compression ?: plan->compression ?: "gzip", &request->compression, error))
        return false;
    if (outputs->as_docker && request->compression.format != COMPRESSION_GZIP) {
        error_set(error, ERROR_USAGE, "Docker's manifest cannot hold zstd layers");
        return error_hint(error, "pass --compression gzip, or leave out --format docker");
    }
    outputs->attaches_cache |= has_switch_argument(flags, "BUILDKIT_INLINE_CACHE");
    outputs->attaches_cache &= outputs->destinations->len > 0;
    request->gates.feeds_cache = outputs->caches_to->len || outputs->attaches_cache;
    if (flags->keep_failed &&
        !(request->failure_name = build->failure_name = name_parse(flags->keep_failed, error)))
        return error_wrap(error, "--keep-failed");
    return read_annotations(flags->output.annotations, request, error) &&
           read_annotations(flags->annotations, request, error) &&
           check_digest_file("--digest-file", flags->digest_file, error) &&
           check_digest_file("--iidfile", flags->id_file, error) &&
           check_digest_file("--metadata-file", flags->metadata_file, error) &&
           check_digest_file("--summary-file", flags->summary_file, error) &&
           (!flags->output.load || flags->dry_run || (build->engine = load_find_engine(error)));
}

static bool run_build(Cli *cli, bool is_dockers, GError **error)
{
    g_auto(BuildCommand) build = { .flags.output.is_dockers = is_dockers,
                                   .platforms = g_array_new(FALSE, FALSE, sizeof(BuildOptions)) };
    BuildFlags *flags = &build.flags;
    build_flags_add(flags, cli);
    cli->json = arguments_have_switch(cli->arguments, "--json");
    if (!docker_flags_translate(&cli->arguments, cli->flags, error) || !cli_parse(cli, 0, 1, error))
        return false;
    if (flags->network && !g_strv_contains(STRINGS("default", "host", "none"), flags->network)) {
        error_set(error, ERROR_USAGE, "--network is default, host or none");
        return error_hint(error,
                          "steps share the host's network; --add-host names a service on it");
    }
    BuildRequest *request = &build.request;
    *request = (BuildRequest){ &cli->host, build.platforms, .labels = flags->labels,
                               .index_annotations = json_object() };
    if (!read_gates(flags, &request->gates, error) || !read_attestations(flags, request, error) ||
        !read_settings(flags, &build.settings, error) ||
        !check_pairs("--label", flags->labels, error) ||
        !choose_date(flags->plan.options.arguments, &request->date, error) ||
        !load_plans(cli, &build, error))
        return false;
    const Plan *plan = build.plans.plans->pdata[0];
    return read_outputs(&build, plan, error) &&
           (flags->dry_run ? build_check_files(request, error) && plan_print(plan, cli, error)
                           : build_and_report(cli, &build, error));
}

bool cmd_build(Cli *cli, GError **error)
{
    return run_build(cli, false, error);
}

bool build_as_docker(Cli *cli, GError **error)
{
    return run_build(cli, true, error);
}
