#include <errno.h>
#include <stdio.h>

#include "builder/build.h"
#include "builder/inspect/inspect.h"
#include "builder/publish/annotations.h"
#include "builder/publish/registry_cache.h"
#include "builder/steps/secrets.h"
#include "builder/store/tree_normalise.h"
#include "cmd/commands.h"
#include "cmd/flags/check.h"
#include "cmd/flags/plan.h"
#include "cmd/transfer.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

typedef struct {
    char *compression, *digest_file, *id_file, *keep_failed, *micromamba, *smoke, *smoke_timeout;
    GStrv tags, outputs, labels, secrets, ssh_agents, caches_from;
    char *cache_to, *network, *rehearse;
    gboolean push, pull, dry_run, locked, no_cache, no_check;
    GStrv annotations;
    gboolean no_git, sbom, replaces_cache;
    PlanFlags plan;
    CheckFlags check;
    char *slim;
    GStrv slim_keep;
} BuildFlags;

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
        FLAG_LIST("tag", 't', &flags->tags, "REF", "Name the image, in place of the recipe's tags"),
        FLAG_SWITCH("push", 0, &flags->push, "Push the image under each of its names"),
        FLAG_LIST("output", 'o', &flags->outputs, "DEST", "Also write it here, such as oci:DIR"),
        FLAG_VALUE("digest-file", 0, &flags->digest_file, "FILE", "Write REPO@DIGEST to FILE"),
        FLAG_VALUE("iidfile", 0, &flags->id_file, "FILE", "Write the digest alone to FILE"),
        FLAG_LIST("label", 0, &flags->labels, "NAME=VALUE", "Add a label"),
        FLAG_LIST("annotation", 0, &flags->annotations, "NAME=VALUE",
                  "Annotate the manifest; an empty VALUE removes NAME"),
        FLAG_SWITCH("no-git", 0, &flags->no_git, "Record no Git repository or commit"),
        FLAG_SWITCH("sbom", 0, &flags->sbom, "Attach an SPDX list of the packages"),
        FLAG_LIST("secret", 0, &flags->secrets, "SPEC", "Lend id=NAME,src=FILE or id=NAME,env=VAR"),
        FLAG_LIST("ssh", 0, &flags->ssh_agents, "ID[=SOCKET]",
                  "Lend an SSH agent, such as default"),
        FLAG_VALUE("compression", 0, &flags->compression, "KIND",
                   "For layers: gzip (default) or zstd[:LEVEL]"),
        FLAG_VALUE("micromamba", 0, &flags->micromamba, "PATH", "Solve conda steps with this"),
        FLAG_SWITCH("locked", 0, &flags->locked, "Refuse a missing or stale lock file"),
        FLAG_SWITCH("pull", 0, &flags->pull, "Take bases from the registry, even if built here"),
        FLAG_VALUE("network", 0, &flags->network, "MODE", "For RUN: host (default) or none"),
        FLAG_SWITCH("dry-run", 0, &flags->dry_run,
                    "Only check and print the plan, with no network"),
        FLAG_VALUE("keep-failed", 0, &flags->keep_failed, "TAG",
                   "Keep a failed build to look into"),
        FLAG_SWITCH("no-cache", 0, &flags->no_cache, "Run every step again"),
        FLAG_LIST("cache-from", 0, &flags->caches_from, "REF", "Reuse the steps of this cache"),
        FLAG_VALUE("cache-to", 0, &flags->cache_to, "REF", "Save the steps here, or in oci:DIR"),
        REPLACE_CACHE_FLAG(&flags->replaces_cache),
        FLAG_SWITCH("no-check", 0, &flags->no_check, "Publish without checking"),
        FLAG_VALUE("smoke", 0, &flags->smoke, "MODE",
                   "The test on a GPU: auto (if there is one), require or off"),
        FLAG_VALUE("smoke-timeout", 0, &flags->smoke_timeout, "SECONDS",
                   "Limit each smoke test and rehearsal"),
        FLAG_VALUE("rehearse", 0, &flags->rehearse, "MODE",
                   "As the target's GPUs: auto (if there is no smoke test) or off"),
        { NULL },
    };
    cli_add_flags(cli, entries);
    cli_add_sandbox_flags(cli);
    plan_flags_add(&flags->plan, cli);
    check_flags_add(&flags->check, cli);
    slim_flags_add(flags, cli);
}

/* As Podman does, under a host that no push could reach by accident. */
static char *default_name(const Plan *plan)
{
    g_autofree char *path = g_canonicalize_filename(plan->context_dir, NULL);
    g_autofree char *folder = g_path_get_basename(path);
    g_autofree char *lower = g_ascii_strdown(folder, -1);
    g_autoptr(GString) name = g_string_new("localhost/");
    g_auto(GStrv) words = g_regex_split_simple("[^a-z0-9]+", lower, G_REGEX_RAW, 0);
    const char *separator = "";
    for (char **word = words; *word && name->len < 100; word++) {
        if (**word) {
            g_string_append_printf(name, "%s%.100s", separator, *word);
            separator = "-";
        }
    }
    return g_strconcat(name->str, *separator ? "" : "image", NULL);
}

static bool add_addresses(GPtrArray *addresses, GStrv texts, GError **error)
{
    for (; texts && *texts; texts++) {
        Address *address = address_parse(*texts, NULL, error);
        if (!address)
            return false;
        g_ptr_array_add(addresses, address);
    }
    return true;
}

static bool check_name(const Address *name, GError **error)
{
    if (name->reference && !*name->reference->digest.text)
        return true;
    error_set(error, ERROR_USAGE, "'%s' cannot name a new image", name->text);
    return error_hint(error, "-t takes [HOST/]NAME[:TAG]; -o takes layouts and archives");
}

/* Each archive holds one image under one name, so a second would replace the first. */
static bool check_file_is_free(const Address *output, const GPtrArray *earlier, GError **error)
{
    for (guint i = 0; output->path && i < earlier->len; i++) {
        const Address *other = earlier->pdata[i];
        if (g_strcmp0(other->path, output->path) == 0 && !g_str_equal(other->text, output->text) &&
            (other->kind != ADDRESS_OCI_LAYOUT || output->kind != ADDRESS_OCI_LAYOUT))
            return error_set(error, ERROR_USAGE, "'%s' would replace '%s'", output->text,
                             other->text);
    }
    return true;
}

static bool add_outputs(GPtrArray *destinations, GStrv texts, GError **error)
{
    for (; texts && *texts; texts++) {
        g_autoptr(Address) output = address_parse(*texts, NULL, error);
        if (!output || !destination_check(output, false, error) ||
            !check_file_is_free(output, destinations, error))
            return error_wrap(error, "-o");
        g_ptr_array_add(destinations, g_steal_pointer(&output));
    }
    return true;
}

static bool choose_names(const BuildFlags *flags, const Plan *plan, GPtrArray *names,
                         GPtrArray *destinations, GError **error)
{
    GStrv tags = flags->tags ?: plan->tags;
    if (flags->push && !*tags) {
        error_set(error, ERROR_USAGE, "--push needs a name for the image");
        return error_hint(error, "give one with -t, or under 'tags' in the recipe");
    }
    g_autofree char *fallback = default_name(plan);
    if (!add_addresses(names, *tags ? tags : (char *[]){ fallback, NULL }, error))
        return false;
    for (guint i = 0; i < names->len; i++) {
        if (!check_name(names->pdata[i], error))
            return false;
    }
    return (!flags->push || add_addresses(destinations, tags, error)) &&
           add_outputs(destinations, flags->outputs, error);
}

/* One spelling for each tag of a registry or a layout. */
static char *identify_place(const Address *address)
{
    if (address->reference)
        return reference_to_text(address->reference);
    g_autofree char *path = g_canonicalize_filename(address->path, NULL);
    return g_strconcat(path, ":", address->tag ?: DEFAULT_TAG, NULL);
}

static bool check_cache_to(const Address *cache, const GPtrArray *images, GError **error)
{
    g_autofree char *place = identify_place(cache);
    bool is_taken = cache->reference && *cache->reference->digest.text;
    for (guint i = 0; i < images->len; i++) {
        g_autofree char *other = identify_place(images->pdata[i]);
        is_taken |= g_str_equal(place, other);
    }
    if (!is_taken)
        return true;
    error_set(error, ERROR_USAGE, "--cache-to '%s' names an image", cache->text);
    return error_hint(error, "give the cache a tag of its own, such as :cache");
}

/* A cache on Docker Hub may leave out the host where the image's name has the same owner. */
static bool shares_owner(const Address *cache, const GPtrArray *names)
{
    for (guint i = 0; i < names->len; i++) {
        const Reference *name = ((Address *)names->pdata[i])->reference;
        if (g_str_equal(name->host, DOCKER_HUB) &&
            strncmp(cache->text, name->path, strcspn(name->path, "/") + 1) == 0)
            return true;
    }
    return false;
}

static bool choose_caches(const BuildFlags *flags, const BuildRequest *request, GPtrArray *from,
                          Address **to, GError **error)
{
    for (char **text = flags->caches_from; text && *text; text++) {
        g_autoptr(Address) address = registry_cache_address_parse(*text, error);
        if (!address || !destination_check(address, true, error))
            return error_wrap(error, "--cache-from");
        g_ptr_array_add(from, g_steal_pointer(&address));
    }
    if (!flags->cache_to)
        return true;
    if (!(*to = registry_cache_address_parse(flags->cache_to, error)) ||
        !destination_check(*to, shares_owner(*to, request->names), error))
        return error_wrap(error, "--cache-to");
    return check_cache_to(*to, request->names, error) &&
           check_cache_to(*to, request->destinations, error);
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

/* Where a node can pull the image from, if anywhere; else its name in the store. */
static char *pinned_reference(const BuildRequest *request, const Image *image)
{
    const Address *chosen = request->names->pdata[0];
    for (guint i = request->destinations->len; i > 0; i--) {
        const Address *destination = request->destinations->pdata[i - 1];
        chosen = destination->reference ? destination : chosen;
    }
    g_autofree char *repository = reference_dup_repository(chosen->reference);
    return g_strconcat(repository, "@", image->manifest->digest.text, NULL);
}

static json_t *describe_layers(const Image *image)
{
    json_t *layers = json_array();
    for (guint i = 0; i < image->layers->len; i++) {
        const Descriptor *layer = image->layers->pdata[i];
        json_array_append_new(layers, json_pack("{s:s, s:I, s:o}", "digest", layer->digest.text,
                                                "size", (json_int_t)layer->size, "packages",
                                                layer_list_packages(layer)));
    }
    return layers;
}

static json_t *describe_gates(const BuildResult *result)
{
    return json_pack(
        "{s:o?, s:o, s:o, s:o}", "check", result->check ? report_to_json(result->check) : NULL,
        "test", smoke_report_to_json(&result->test), "rehearsal",
        smoke_report_to_json(&result->rehearsal), "smoke", smoke_report_to_json(&result->smoke));
}

static json_t *describe_image(const BuildRequest *request, const BuildResult *result,
                              const char *pinned)
{
    json_t *tags = json_array();
    for (guint i = 0; i < request->names->len; i++) {
        g_autofree char *name = reference_to_text(((Address *)request->names->pdata[i])->reference);
        json_array_append_new(tags, json_string(name));
    }
    const Image *image = result->image;
    json_t *layers = describe_layers(image);
    json_t *update =
        result->replaced_layers ? inspect_describe_update(result->replaced_layers, layers) : NULL;
    return json_pack("{s:s, s:s, s:o, s:I, s:o, s:o?, s:I}", "digest", image->manifest->digest.text,
                     "reference", pinned, "tags", tags, "size", (json_int_t)image_get_size(image),
                     "layers", layers, "update", update, "pushed_bytes",
                     (json_int_t)result->pushed_bytes);
}

static void summarise(const BuildRequest *request, const BuildResult *result, const json_t *facts,
                      double seconds)
{
    g_auto(GStrv) tags = json_to_strv(json_object_get(facts, "tags"));
    g_autofree char *names = g_strjoinv(", ", tags);
    guint layers = result->image->layers->len;
    progress_step("built %s in %.1f s", names, seconds);
    progress_note("size    %s in %u layer%s", size_format(image_get_size(result->image)).text,
                  layers, layers == 1 ? "" : "s");
    const json_t *update = json_object_get(facts, "update");
    if (json_get_integer(update, "layers_to_unpack"))
        progress_note(
            "update  a node with the last image pulls %s, and unpacks %s in %lld of the layers",
            size_format(json_get_integer(update, "pull_bytes")).text,
            size_format(json_get_integer(update, "pull_bytes_without_blobs")).text,
            json_get_integer(update, "layers_to_unpack"));
    g_autofree char *sandbox = sandbox_runtime_dup_flags(request->options.host->sandboxes);
    if (sandbox)
        progress_note("sandbox %s", sandbox);
    progress_note("check   %s", json_get_text(json_object_get(facts, "check"), "verdict") ?: "off");
    if (result->rehearsal.probes)
        progress_note("rehearsal %s", smoke_status_name(result->rehearsal.status));
    progress_note("smoke   %s%s%s", smoke_status_name(result->smoke.status),
                  result->smoke.reason ? ": " : "", result->smoke.reason ?: "");
    for (guint i = 0; i < request->destinations->len; i++)
        progress_note("sent to %s", ((Address *)request->destinations->pdata[i])->text);
    if (result->pushed_bytes)
        progress_note("pushed  %s", size_format(result->pushed_bytes).text);
}

static bool write_digest_file(const char *path, const char *pinned, GError **error)
{
    if (!path)
        return true;
    auto_fd int fd = file_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, error);
    return fd >= 0 && fd_write_all(fd, pinned, strlen(pinned), path, error);
}

static bool build_and_report(Cli *cli, const BuildRequest *request, const BuildFlags *flags,
                             GError **error)
{
    g_autoptr(GTimer) timer = g_timer_new();
    g_auto(BuildResult) result = { 0 };
    bool built = build_image(request, &result, error);
    cli->result = describe_gates(&result);
    json_object_set_new(cli->result, "sandbox", sandbox_runtime_describe(cli->host.sandboxes));
    json_object_set(cli->result, "slim", result.slim ?: json_null());
    if (!built)
        return false;

    g_autofree char *pinned = pinned_reference(request, result.image);
    json_object_update_new(cli->result, describe_image(request, &result, pinned));
    json_object_set_new(cli->result, "sbom",
                        json_text(result.sbom ? digest_of_bytes(result.sbom).text : NULL));
    summarise(request, &result, cli->result, g_timer_elapsed(timer, NULL));
    if (cli_prints_text(cli))
        puts(pinned);
    return write_digest_file(flags->digest_file, pinned, error) &&
           write_digest_file(flags->id_file, result.image->manifest->digest.text, error);
}

bool cmd_build(Cli *cli, GError **error)
{
    BuildFlags flags = { 0 };
    build_flags_add(&flags, cli);
    cli_add_upload_flags(cli);
    if (!cli_parse(cli, 0, 1, error))
        return false;
    if (flags.network && !g_strv_contains(STRINGS("default", "host", "none"), flags.network))
        return error_set(error, ERROR_USAGE, "--network is default, host or none");
    bool rehearses = g_ascii_strcasecmp(flags.rehearse ?: "auto", "auto") == 0;
    if (!rehearses && g_ascii_strcasecmp(flags.rehearse, "off") != 0)
        return error_set(error, ERROR_USAGE, "--rehearse is auto or off, not '%s'", flags.rehearse);
    json_auto_t *from_git =
        flags.no_git || flags.dry_run ? NULL : annotations_from_git(cli->arguments[0] ?: ".");
    g_autoptr(GPtrArray) secrets = secrets_load(flags.secrets, error);
    if (!secrets || !cli_open_host(cli, flags.dry_run ? HOST_BLOBS : HOST_TREES, error))
        return false;
    g_autoptr(Target) target = NULL;
    g_autoptr(Plan) plan = plan_flags_load(&flags.plan, cli, &target, error);
    if (!plan || !check_flags_apply(&flags.check, plan->check, error) ||
        !slim_flags_apply(&flags, plan->slim, target, error))
        return false;
    g_autoptr(Address) failure_name = NULL;
    if (flags.keep_failed && (!(failure_name = address_parse(flags.keep_failed, NULL, error)) ||
                              !check_name(failure_name, error)))
        return error_wrap(error, "--keep-failed");
    g_autoptr(Pinning) pinning =
        pinning_open(plan, target, flags.locked ? PINNING_REQUIRE : PINNING_PREFER, NULL, error);
    if (!pinning)
        return false;

    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func((GDestroyNotify)address_free);
    g_autoptr(GPtrArray) destinations =
        g_ptr_array_new_with_free_func((GDestroyNotify)address_free);
    g_autoptr(GPtrArray) caches = g_ptr_array_new_with_free_func((GDestroyNotify)address_free);
    g_autoptr(Address) cache_to = NULL;
    BuildRequest request = {
        .options = { .host = &cli->host,
                     .plan = plan,
                     .target = target,
                     .secrets = secrets,
                     .micromamba = flags.micromamba,
                     .no_cache = flags.no_cache,
                     .pinning = pinning,
                     .ssh_agents = flags.ssh_agents,
                     .pull = flags.pull,
                     .refuses_misfit = plan->dockerfile && !flags.no_check,
                     .unchecked = flags.no_check,
                     .offline = g_strcmp0(flags.network, "none") == 0 },
        .names = names,
        .destinations = destinations,
        .caches_from = caches,
        .labels = flags.labels,
        .annotations = flags.annotations,
        .from_git = from_git,
        .replaces_cache = flags.replaces_cache,
        .sbom = flags.sbom,
        .check = !flags.no_check,
        .rehearses = rehearses,
        .failure_name = failure_name,
    };
    if (!choose_names(&flags, plan, names, destinations, error) ||
        !choose_caches(&flags, &request, caches, &cache_to, error))
        return false;
    request.cache_to = cache_to;
    return check_pairs("--label", flags.labels, error) &&
           check_pairs("--annotation", flags.annotations, error) &&
           check_digest_file("--digest-file", flags.digest_file, error) &&
           check_digest_file("--iidfile", flags.id_file, error) &&
           compression_parse(flags.compression ?: plan->compression ?: "gzip",
                             &request.compression, error) &&
           smoke_options_parse(flags.smoke, flags.smoke_timeout, &request.smoke, error) &&
choose_date(flags.plan.options.arguments, &request.date, error) &&
 (flags.dry_run ? build_check_files(&request, error) && plan_print(plan, cli, error) : build_and_report(cli, &request, &flags, error));
}
