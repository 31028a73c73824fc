/* Debian and Ubuntu packages, through the image's own apt-get. */
#include <string.h>

#include "builder/install/apt_settings.h"
#include "builder/install/index_auth.h"
#include "builder/install/install.h"
#include "support/file.h"
#include "support/progress.h"
#include "support/text.h"

/* Logs, backups and caches that dpkg and its helpers write, and that differ from run to run. */
static const char *const leftovers[] = {
    "/var/log/dpkg.log",
    "/var/log/alternatives.log",
    "/var/log/fontconfig.log",
    "/var/cache/ldconfig/aux-cache",
    "/var/cache/debconf/config.dat-old",
    "/var/cache/debconf/templates.dat-old",
    "/var/lib/dpkg/status-old",
    "/var/lib/dpkg/diversions-old",
    "/var/lib/dpkg/statoverride-old",
};

/* apt-get in a step's sandbox, with fresh package lists. */
typedef struct {
    const Sandbox *sandbox;
    TempDir *lent;
    /* Apart from `lent`, where a command could swap it for a link, to be mounted for the next. */
    TempDir *policy_dir;
    char *policy;
    bool prefers_pins;
    char *update_errors; /* apt's words, if some source could not be read */
} Apt;

static void apt_clear(Apt *apt)
{
    temp_dir_free(apt->lent);
    temp_dir_free(apt->policy_dir);
    g_free(apt->policy);
    g_free(apt->update_errors);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Apt, apt_clear)

static bool apt_run(const Apt *apt, const char *const *action, GStrv packages, Command command,
                    GError **error)
{
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv, STRINGS("apt-get", "--quiet", "--config-file=" APT_LENT_CONFIG));
    if (apt->prefers_pins)
        strv_append(&argv, "--option=Dir::Etc::Preferences=" APT_LENT_PREFERENCES);
    strv_extend(&argv, action);
    strv_extend(&argv, (const char *const *)packages);
    command.argv = (const char *const *)argv;
    command.env = STRINGS("DEBIAN_FRONTEND=noninteractive", "LC_ALL=C.UTF-8", "LANGUAGE=");
    command.mounts = (const Mount[]){
        { apt->lent, APT_LENT_DIR, .writable = true },
        { apt->policy, "/usr/sbin/policy-rc.d" },
        { NULL },
    };
    if (sandbox_run(apt->sandbox, &command, error))
        return true;
    if (apt->update_errors)
        error_hint(error, "not every source could be read: %s", apt->update_errors);
    return false;
}

/* The lines of a failed command's output in which apt states an error. NULL if there are none. */
static char *dup_apt_errors(const char *output)
{
    g_auto(GStrv) lines = text_split_lines(output);
    g_autoptr(GPtrArray) errors = g_ptr_array_new();
    for (char **line = lines; *line; line++) {
        const char *text = g_strstrip(*line);
        if (g_str_has_prefix(text, "E: ") && !strstr(text, "Some index files failed"))
            g_ptr_array_add(errors, (char *)text + strlen("E: "));
    }
    return errors->len ? text_array_join(errors, "; ") : NULL;
}

/* Whether apt's errors are about the repository at `url`, and not one in a folder below it. */
static bool mention_url(const char *errors, const char *url)
{
    g_autofree char *bare = url_without_credentials(url);
    g_autofree char *literal = g_regex_escape_string(bare, -1);
    g_autofree char *pattern =
        g_strconcat(literal, "(/*dists/|/* |/(?!\\S*dists/)\\S*(Release|Packages))", NULL);
    return g_regex_match_simple(pattern, errors, G_REGEX_RAW, 0);
}

static bool mention_file(const char *errors, const Rootfs *rootfs, const char *path)
{
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_autoptr(GRegex) comment_or_url = g_regex_new("(?:^|\\s)#.*|([a-z+]+:/\\S*[^\\s/])",
                                                   G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (bool found = g_regex_match(comment_or_url, text ?: "", 0, &match); found;
         found = g_match_info_next(match, NULL)) {
        g_autofree char *url = g_match_info_fetch(match, 1);
        if (url && *url && mention_url(errors, url))
            return true;
    }
    return false;
}

static bool is_from_a_step(const InstallContext *context, const char *path)
{
    const Rootfs *rootfs = context->sandbox.rootfs;
    struct stat status;
    guint position;
    return g_ptr_array_find(rootfs->trees, rootfs_find(rootfs, path + 1, &status), &position) &&
           position >= context->base_tree_count;
}

/* The file of a repository that the recipe added for its packages, and that has failed; or NULL. */
static char *find_failed_addition(const InstallContext *context, const char *errors)
{
    const Rootfs *rootfs = context->sandbox.rootfs;
    g_autoptr(GPtrArray) files = rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.list");
    g_ptr_array_extend_and_steal(files, rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.sources"));
    for (guint i = 0; i < files->len; i++) {
        if (is_from_a_step(context, files->pdata[i]) &&
            mention_file(errors, rootfs, files->pdata[i]))
            return g_strdup(files->pdata[i]);
    }
    return NULL;
}

/* Every suite that fails is for security updates, and by a fault that will pass. */
static bool only_security_is_down(const char *errors)
{
    return g_regex_match_simple("/dists/\\w+-security/\\S+ +(5\\d\\d |Could not|Unable to connect|"
                                "Temporary failure|Connection)",
                                errors, G_REGEX_RAW, 0) &&
           !g_regex_match_simple("/dists/\\w+/", errors, G_REGEX_RAW, 0);
}

/*
 * Old CUDA images name a repository whose key has since changed, and a site may mirror only some
 * sources, so most failures are tolerated. Those that would swap a package for another are not.
 */
static bool accept_failed_sources(const InstallContext *context, const char *errors, GError **error)
{
    g_autofree char *file = find_failed_addition(context, errors);
    if (file) {
        error_set(error, ERROR_FAILED, "cannot read the repository that a step added in '%s': %s",
                  file, errors);
        return error_hint(error, "apt would take packages of the same names from elsewhere; check "
                                 "its address, key and login, or leave that file out");
    }
    if (only_security_is_down(errors)) {
        error_set(error, ERROR_FAILED, "cannot read the security updates: %s", errors);
        return error_hint(error, "apt would install versions with known holes; try again, or name "
                                 "a mirror that this host reaches in 'mirrors: {apt: URL}'");
    }
    progress_warn("apt goes on without some sources: %s", errors);
    return true;
}

static bool apt_update(Apt *apt, const InstallContext *context, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (apt_run(apt, STRINGS("update"), NULL, (Command){ .output = OUTPUT_QUIET }, &failure))
        return true;
    apt->update_errors = dup_apt_errors(failure->message);
    if (!apt->update_errors) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    return accept_failed_sources(context, apt->update_errors, error);
}

static bool apt_open(Apt *apt, const InstallContext *context, GError **error)
{
    const Sandbox *sandbox = &context->sandbox;
    static const char start_no_daemons[] = "#!/bin/sh\nexit 101\n";
    if (!rootfs_exists(sandbox->rootfs, "/usr/bin/apt-get")) {
        error_set(error, ERROR_FAILED, "the image has no apt-get");
        return error_hint(error, "'apt' needs a Debian or Ubuntu base; on others, call their "
                                 "package manager in a 'run' step");
    }
    apt->sandbox = sandbox;
    apt->lent = temp_dir_new(store_get_temp_dir(sandbox->store), error);
    if (!apt->lent || !(apt->policy_dir = temp_dir_new(store_get_temp_dir(sandbox->store), error)))
        return false;
    apt->policy = g_build_filename(apt->policy_dir, "policy-rc.d", NULL);
    auto_fd int dir = file_open(AT_FDCWD, apt->lent, O_RDONLY | O_DIRECTORY, error);
    return dir >= 0 && apt_settings_write(dir, sandbox, error) &&
           apt_settings_write_pins(dir, sandbox->rootfs, context->pins, error) &&
           file_write(AT_FDCWD, apt->policy, start_no_daemons, strlen(start_no_daemons), 0755,
                      error) &&
           apt_update(apt, context, error);
}

/* What apt would install, read from lines such as "Inst git [old] (1:2.39.5 Debian [amd64])". */
static json_t *apt_simulate(const Apt *apt, GStrv packages, GError **error)
{
    g_autoptr(GString) output = g_string_new(NULL);
    if (!apt_run(apt, STRINGS("--simulate", "install"), packages,
                 (Command){ .output = OUTPUT_QUIET, .capture = output }, error))
        return NULL;
    json_t *pins = json_array();
    g_autoptr(GRegex) line = g_regex_new("^Inst (\\S+) (?:\\[\\S+\\] )?\\((\\S+)",
                                         G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(line, output->str, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_auto(GStrv) fields = g_match_info_fetch_all(match);
        pins_add(pins, fields[1], fields[2]);
    }
    pins_sort(pins);
    return pins;
}

/* The same with the pinned versions, or without if those that are left do not go together. */
static json_t *apt_simulate_pinned(Apt *apt, GStrv packages, GError **error)
{
    apt->prefers_pins = true;
    json_t *pins = apt_simulate(apt, packages, NULL);
    apt->prefers_pins = pins != NULL;
    return pins ?: apt_simulate(apt, packages, error);
}

/* Taking a file out of the draft shows the base's again, and so leaves no whiteout. */
static bool discard_leftovers(const Sandbox *sandbox, GError **error)
{
    g_autoptr(Rootfs) result = rootfs_extend(sandbox->rootfs, sandbox->draft);
    for (size_t i = 0; i < G_N_ELEMENTS(leftovers); i++) {
        if (!rootfs_exists(result, leftovers[i]))
            continue;
        g_autofree char *path = rootfs_resolve(result, leftovers[i], error);
        if (!path || !path_remove(sandbox->draft->fd, path + 1, error))
            return false;
    }
    return true;
}

static bool apt_describe(G_GNUC_UNUSED const InstallRequest *request, const InstallContext *context,
                         json_t *inputs, G_GNUC_UNUSED GError **error)
{
    inputs_use_mirrors(context->inputs, STRINGS("apt"));
    json_object_set_new(inputs, "mirrors",
                        json_from_strv(network_get_mirrors(context->sandbox.network, "apt")));
    return true;
}

static json_t *apt_solve(const InstallRequest *request, const InstallContext *context,
                         GError **error)
{
    g_auto(Apt) apt = { 0 };
    json_t *pins =
        apt_open(&apt, context, error) ? apt_simulate(&apt, request->packages, error) : NULL;
    pins_subtract(pins, json_object_get(context->planned, "apt"));
    return pins;
}

static bool apt_install(const InstallRequest *request, const InstallContext *context,
                        GError **error)
{
    g_auto(Apt) apt = { 0 };
    if (!apt_open(&apt, context, error))
        return false;
    if (context->pins) {
        json_auto_t *current = apt_simulate_pinned(&apt, request->packages, error);
        if (!current || !install_check_versions(context, current, error))
            return false;
    }
    return apt_run(&apt, STRINGS("install"), request->packages, (Command){ 0 }, error) &&
           discard_leftovers(&context->sandbox, error);
}

const Installer apt_installer = {
    .name = "apt",
    .keys = STRINGS("packages"),
    .is_system = true,
    .describe = apt_describe,
    .solve = apt_solve,
    .install = apt_install,
};
