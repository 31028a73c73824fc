/* R packages, through the image's own R. data/install.R is the half that runs in the image. */
#include "builder/install/r.h"

#include <string.h>
#include <sys/stat.h>

#include "builder/install/index_auth.h"
#include "builder/install/project.h"
#include "builder/install/renv.h"
#include "builder/store/tree_access.h"
#include "image/config.h"
#include "support/embed.h"
#include "support/file.h"
#include "support/text.h"

EMBED_FILE(r_script, "builder/install/data/install.R");

#define R_LENT_DIR SANDBOX_MOUNT_DIR "/r"

bool r_package_parse(const char *text, RPackage *package, GError **error)
{
    g_autoptr(GRegex) form =
        g_regex_new("^([A-Za-z][A-Za-z0-9.]*)(?: *(?:==?|@) *([0-9]+(?:[.-][0-9]+)+))?$",
                    G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (g_regex_match(form, text, 0, &match)) {
        package->name = g_match_info_fetch(match, 1);
        package->version =
            g_match_info_get_match_count(match) > 2 ? g_match_info_fetch(match, 2) : NULL;
        return true;
    }
    error_set(error, ERROR_USAGE, "'%s' is not an R package's name, or NAME==VERSION", text);
    if (strchr(text, '/'))
        return error_hint(error, "install from GitHub, a URL or a file in a 'run' step");
    if (strpbrk(text, "<>~!*=@"))
        return error_hint(error,
                          "R has no solver for ranges: name one release, as in torch==0.13.0");
    return error_hint(error, "a name has only letters, digits and dots, as in data.table");
}

void r_package_clear(RPackage *package)
{
    g_clear_pointer(&package->name, g_free);
    g_clear_pointer(&package->version, g_free);
}

/* R in a step's sandbox, and what has been learnt from it. */
typedef struct {
    const InstallContext *context;
    TempDir *lent;
    GStrv env;
    GStrv requests;   /* NAME or NAME=VERSION */
    bool names_torch; /* among the requests */
    GStrv libraries;  /* as the image's user sees them; packages go into the first */
    char *torch_dir;  /* NULL unless the image has torch already */
    Version torch;    /* its release */
    json_t *plan;     /* pins of what is to be installed */
    Version locked_r; /* the release that a renv.lock was made with */
    char *cuda;       /* NULL unless the step installs torch */
} RSession;

static void r_session_clear(RSession *r)
{
    temp_dir_free(r->lent);
    g_strfreev(r->env);
    g_strfreev(r->requests);
    g_strfreev(r->libraries);
    g_free(r->torch_dir);
    json_decref(r->plan);
    g_free(r->cuda);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RSession, r_session_clear)

static void set_variable(RSession *r, const char *name, const char *value)
{
    r->env = g_environ_setenv(r->env, name, value, TRUE);
}

static bool use_mirrors(RSession *r, const char *name, GError **error)
{
    const Sandbox *sandbox = &r->context->sandbox;
    g_autofree char *written = g_strjoinv("\n", (GStrv)network_get_mirrors(sandbox->network, name));
    g_autofree char *mirrors = index_auth_expand(sandbox, written, error);
    if (!mirrors)
        return error_wrap(error, "the %s mirror", name);
    set_variable(r, "CUKILN_MIRRORS", mirrors);
    return true;
}

/* With `answers`, the action only looks: it shows nothing and leaves nothing. */
static bool r_run(const RSession *r, const char *user, const char *action,
                  const char *const *arguments, GString *answers, GError **error)
{
    Sandbox sandbox = r->context->sandbox;
    sandbox.user = sandbox.user ?: user;
    sandbox.draft = answers ? NULL : sandbox.draft;
    g_auto(GStrv) argv = NULL;
    strv_extend(&argv, STRINGS("Rscript", R_LENT_DIR "/install.R", action));
    strv_extend(&argv, arguments);
    Command command = {
        .argv = (const char *const *)argv,
        .env = (const char *const *)r->env,
        .mounts = (const Mount[]){ { r->lent, R_LENT_DIR, .writable = true }, { NULL } },
        .output = answers ? OUTPUT_QUIET : OUTPUT_PROGRESS,
        .capture = answers,
    };
    return sandbox_run(&sandbox, &command, error);
}

static void read_answer(RSession *r, const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, "\t", -1);
    guint count = g_strv_length(fields);
    if (count < 3 || !g_str_equal(fields[0], "cukiln"))
        return;
    if (g_str_equal(fields[1], "library")) {
        strv_append(&r->libraries, fields[2]);
    } else if (g_str_equal(fields[1], "R")) {
        if (!version_has_prefix(version_scan(fields[2]), version_cut(r->locked_r, 2)))
            progress_warn("the project was locked with R %s, and the image has %s",
                          version_format(r->locked_r).text, fields[2]);
    } else if (count == 4 && g_str_equal(fields[1], "package")) {
        pins_add(r->plan, fields[2], fields[3]);
    } else if (count == 4 && g_str_equal(fields[1], "torch")) {
        r->torch = version_scan(fields[2]);
        text_assign(&r->torch_dir, fields[3]);
    }
}

/* Asks as the user that the image runs as, since each user has libraries of their own. */
static bool r_ask(RSession *r, const char *action, GError **error)
{
    g_autoptr(GString) answers = g_string_new(NULL);
    if (!r_run(r, config_get_text(r->context->config, "User"), action,
               (const char *const *)r->requests, answers, error))
        return false;
    g_auto(GStrv) lines = text_split_lines(answers->str);
    for (char **line = lines; *line; line++)
        read_answer(r, *line);
    return true;
}

static bool r_run_as_owner(const RSession *r, const char *folder, const char *action,
                           const char *const *arguments, GError **error)
{
    struct stat status;
    if (!rootfs_stat(r->context->sandbox.rootfs, folder, &status, error))
        return false;
    /* Debian gives its library to root:staff, and only what staff may change is to be staff's. */
    g_autofree char *owner =
        g_strdup_printf("%u:%u", status.st_uid, status.st_uid ? status.st_gid : 0);
    return r_run(r, owner, action, arguments, NULL, error);
}

static bool read_requests(RSession *r, const InstallRequest *request, GError **error)
{
    for (char **text = request->packages; *text; text++) {
        g_auto(RPackage) package = { 0 };
        if (!r_package_parse(*text, &package, error))
            return false;
        g_autofree char *argument = g_strjoin("=", package.name, package.version, NULL);
        strv_append(&r->requests, argument);
        r->names_torch |= g_str_equal(package.name, "torch");
    }
    return true;
}

static bool read_lock(const InstallRequest *request, Inputs *inputs, RenvLock *lock, GError **error)
{
    g_autofree char *path = inputs_resolve(inputs, request->file, error);
    g_autofree char *text = path ? project_read(inputs, path, error) : NULL;
    return text && renv_lock_parse(lock, request->file, text, error);
}

static bool read_locked_requests(RSession *r, const InstallRequest *request, GError **error)
{
    g_auto(RenvLock) lock = { 0 };
    if (!read_lock(request, r->context->inputs, &lock, error))
        return false;
    strv_extend(&r->requests, NULL);
    PINS_FOR_EACH (pin, lock.pins) {
        g_autofree char *argument = g_strjoin("=", pin.name, pin.version, NULL);
        strv_append(&r->requests, argument);
    }
    r->names_torch = pins_have(lock.pins, "torch");
    r->locked_r = lock.r;
    g_autofree char *places = renv_lock_dup_places(&lock);
    g_autofree char *path = g_build_filename(r->lent, "places.tsv", NULL);
    set_variable(r, "CUKILN_PLACES", R_LENT_DIR "/places.tsv");
    return file_write(AT_FDCWD, path, places, strlen(places), 0644, error);
}

/* The script, and room on disk for sources and for LibTorch's archive of several gigabytes. */
static bool lend_folder(RSession *r, GError **error)
{
    r->lent = temp_dir_new(store_get_temp_dir(r->context->sandbox.store), error);
    if (!r->lent)
        return false;
    if (chmod(r->lent, 01777) < 0)
        return error_errno(error, "cannot open '%s' to the image's users", r->lent);
    g_autofree char *script = g_build_filename(r->lent, "install.R", NULL);
    return file_write(AT_FDCWD, script, r_script, strlen(r_script), 0644, error);
}

static bool r_open(RSession *r, const InstallRequest *request, const InstallContext *context,
                   GError **error)
{
    const Sandbox *sandbox = &context->sandbox;
    g_autofree char *program = rootfs_find_program(
        sandbox->rootfs, g_environ_getenv((GStrv)sandbox->env, "PATH"), "Rscript");
    if (!program) {
        error_set(error, ERROR_FAILED, "the image has no Rscript on its PATH");
        return error_hint(error, "start from a base with R, such as rocker/cuda, or add the step "
                                 "'apt: [r-base-dev]' or 'conda: [r-base]' before this one");
    }
    *r = (RSession){ .context = context, .env = index_auth_dup_env(sandbox), .plan = json_array() };
    g_autofree char *jobs = g_strdup_printf("%u", context->jobs);
    set_variable(r, "CUKILN_JOBS", jobs);
    set_variable(r, "TMPDIR", R_LENT_DIR);
    /* Loading torch must neither download its libraries nor need them. */
    strv_extend(&r->env, STRINGS("TORCH_INSTALL=0", "TORCH_LOAD=0", "TORCH_VERIFY_LOAD=FALSE"));
    if (!lend_folder(r, error) ||
        !(request->file ? read_locked_requests : read_requests)(r, request, error) ||
        !r_ask(r, "inspect", error))
        return false;
    if (!r->libraries)
        return error_set(error, ERROR_FAILED, "'%s' names no library of packages", program);
    g_autofree char *libraries = g_strjoinv("\n", r->libraries);
    set_variable(r, "CUKILN_LIBRARIES", libraries);
    return true;
}

/* Replaces any request for that package. */
static void request_pin(GStrv *requests, Pin pin)
{
    g_autofree char *exact = g_strjoin("=", pin.name, pin.version, NULL);
    for (char **request = *requests; *request; request++) {
        if (g_str_equal(*request, pin.name))
            text_assign(request, exact);
    }
    if (!g_strv_contains((const char *const *)*requests, exact))
        strv_append(requests, exact);
}

/*
 * Plans again with the pinned releases, from the repository's archive. Those may need other pinned
 * packages in turn. If one is not there, the last plan stays.
 */
static void follow_pins(RSession *r, const json_t *pins)
{
    for (size_t round = 0; round < json_array_size(pins); round++) {
        json_auto_t *changed = pins_list_changed(pins, r->plan);
        if (!json_array_size(changed))
            return;
        g_auto(GStrv) requests = g_strdupv(r->requests);
        json_auto_t *plan = r->plan;
        r->plan = json_array();
        PINS_FOR_EACH (pin, changed)
            request_pin(&r->requests, pin);
        if (r_ask(r, "plan", NULL))
            continue;
        g_strfreev(r->requests);
        r->requests = g_steal_pointer(&requests);
        json_array_extend(r->plan, plan);
        return;
    }
}

/* Chooses torch's build here too, since a misfit should not wait for torch to compile. */
static bool r_plan(RSession *r, const json_t *pins, GError **error)
{
    if (!use_mirrors(r, "cran", error) || !r_ask(r, "plan", error))
        return false;
    follow_pins(r, pins);
    pins_sort(r->plan);
    const char *planned = pins_find(r->plan, "torch").version;
    if (planned) {
        r->torch = version_scan(planned);
        g_clear_pointer(&r->torch_dir, g_free);
    } else if (!r->names_torch) {
        return true;
    }
    r->cuda = r_torch_choose_cuda(r->torch, r->context->sandbox.env, r->context->target, error);
    return r->cuda;
}

static bool install_libtorch(RSession *r, GError **error)
{
    set_variable(r, "CUDA", r->cuda);
    if (!use_mirrors(r, "torch", error))
        return false;
    if (r_run_as_owner(r, r->torch_dir ?: r->libraries[0], "libtorch", NULL, error))
        return true;
    if (version_compare(r->torch, VERSION_OF(0, 13)) < 0)
        error_hint(error,
                   "torch %s looks for Lantern where its publisher stopped keeping it in 2024; ask "
                   "for torch==0.13.0 or later, or set LANTERN_URL in the step's env",
                   version_format(r->torch).text);
    return false;
}

static bool r_check_package(const char *text, GError **error)
{
    g_auto(RPackage) package = { 0 };
    return r_package_parse(text, &package, error);
}

/* R itself may come from any other installer. */
static bool r_must_run_before(const InstallRequest *earlier, const InstallRequest *request,
                              G_GNUC_UNUSED const char *user)
{
    return earlier->installer != request->installer || earlier->file;
}

static bool r_describe(const InstallRequest *request, const InstallContext *context, json_t *inputs,
                       GError **error)
{
    g_auto(RenvLock) lock = { 0 };
    if (request->file && !read_lock(request, context->inputs, &lock, error))
        return false;
    json_object_set(inputs, PROJECT_LOCK_KEY, lock.pins);
    inputs_use_mirrors(context->inputs, STRINGS("cran", "torch"));
    /* Any package may depend on torch. A dated snapshot of CRAN decides the versions. */
    json_object_set_new(inputs, "target", target_to_json(context->target));
    for (const char *const *name = STRINGS("cran", "torch"); *name; name++)
        json_object_set_new(inputs, *name,
                            json_from_strv(network_get_mirrors(context->sandbox.network, *name)));
    return true;
}

static json_t *r_solve(const InstallRequest *request, const InstallContext *context, GError **error)
{
    g_auto(RSession) r = { 0 };
    if (!r_open(&r, request, context, error) || !r_plan(&r, NULL, error))
        return NULL;
    if (request->file)
        json_array_clear(r.plan);
    pins_subtract(r.plan, json_object_get(context->planned, "r"));
    return g_steal_pointer(&r.plan);
}

static bool r_install(const InstallRequest *request, const InstallContext *context, GError **error)
{
    g_auto(RSession) r = { 0 };
    if (!r_open(&r, request, context, error) ||
        !r_plan(&r, request->file ? NULL : context->pins, error) ||
        (!request->file && !install_check_versions(context, r.plan, error)))
        return false;
    /* Else the project's .Rprofile would hide these packages behind an empty library of its own. */
    if (request->file)
        config_set_env(context->config, "RENV_CONFIG_AUTOLOADER_ENABLED", "FALSE");
    return r_run_as_owner(&r, r.libraries[0], "install", (const char *const *)r.requests, error) &&
           (!r.cuda || install_libtorch(&r, error)) &&
           tree_inherit_access(context->sandbox.draft, context->sandbox.rootfs, NULL, error);
}

const Installer r_installer = {
    .name = "r",
    .keys = STRINGS("packages", "file", "project"),
    .uses_target = true,
    .check_package = r_check_package,
    .must_run_before = r_must_run_before,
    .describe = r_describe,
    .solve = r_solve,
    .install = r_install,
};
