/* The conda installer: solves a step into pins, links those, and hands a pip section to pip. */
#include <string.h>

#include "builder/install/conda/activate.h"
#include "builder/install/conda/cuda.h"
#include "builder/install/conda/link.h"
#include "builder/install/conda/manifest.h"
#include "builder/install/conda/reconcile.h"
#include "builder/install/conda/solve.h"
#include "image/config.h"
#include "support/text.h"

/* An environment file's pip section, as a step of its own. */
typedef struct {
    InstallRequest request;
    InstallContext context;
    char *folder;
    json_t *pins;
} PipSection;

static void pip_section_clear(PipSection *section)
{
    g_free(section->folder);
    json_decref(section->pins);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PipSection, pip_section_clear)

static PipSection pip_section_of(const InstallRequest *request, const InstallContext *context,
                                 const CondaInput *input)
{
    static char *none[] = { NULL };
    PipSection section = {
        .request = { .installer = &pip_installer,
                     .packages = input->pip,
                     .channels = none,
                     .args = none },
        .context = *context,
        .folder = g_path_get_dirname(request->file),
        .pins = context->pins ? pins_select(context->pins, "pip") : NULL,
    };
    section.request.folder = section.folder;
    section.context.pins = section.pins;
    return section;
}

static bool describe(const InstallRequest *request, const InstallContext *context, json_t *inputs,
                     GError **error)
{
    g_autoptr(CondaInput) input =
        conda_input_read(request, context->target, context->inputs, error);
    if (!input || !inputs_use_conda(context->inputs, &context->sandbox, error))
        return false;
    if (input->format)
        return inputs_use_pip(context->inputs, error) &&
               conda_manifest_describe(input, context->inputs,
                                       json_ensure_object(inputs, PROJECT_LOCK_KEY), error);
    json_object_set_new(inputs, "specs", json_from_strv((const char *const *)input->specs));
    json_object_set_new(inputs, "channels", json_from_strv((const char *const *)input->channels));
    json_object_set_new(inputs, "only", json_boolean(input->only_these_channels));
    json_object_set(inputs, "urls", input->urls);
    json_object_set_new(inputs, "pip", json_from_strv((const char *const *)input->pip));
    json_object_set_new(inputs, "variables", json_from_strv((const char *const *)input->variables));
    json_object_set_new(inputs, "python", json_text(context->python));
    json_object_set_new(inputs, "target", target_to_json(context->target));
    if (!*input->pip)
        return true;
    g_auto(PipSection) pip = pip_section_of(request, context, input);
    return pip_installer.describe(&pip.request, &pip.context, inputs, error) ||
           error_wrap(error, "the pip section of '%s'", request->file);
}

static void report_choices(const CondaSession *session, const json_t *pins)
{
    PINS_FOR_EACH (pin, pins) {
        if (conda_is_framework(pin) && pin.build)
            progress_note("%s %s, build %s", pin.name, pin.version, pin.build);
    }
    const Target *target = session->context->target;
    Version cuda = conda_records_cuda(pins);
    if (!cuda.count)
        return;
    Fit fit = cuda_fit_target(cuda, target, MIN(target->compat, COMPAT_MINOR));
    g_autofree char *nodes = target_describe(target);
    g_autofree char *drivers = cuda_describe_drivers(cuda);
    if (!fit.suits)
        progress_warn("keeping CUDA %s as the recipe asks, although %s", version_format(cuda).text,
                      fit.reason);
    else if (target_oldest_driver(target).count)
        progress_note("CUDA %s suits %s (%s)", version_format(cuda).text, nodes,
                      compat_get_name(fit.compat));
    else
        progress_note("CUDA %s needs %s; name a driver to have it chosen for you",
                      version_format(cuda).text, drivers);
}

static bool solve_pip_section(const CondaSession *session, json_t *pins, GError **error)
{
    json_auto_t *planned = json_deep_copy(session->context->planned) ?: json_object();
    pins_group_by_installer(planned, pins, "conda");

    g_auto(PipSection) pip = pip_section_of(session->request, session->context, session->input);
    pip.context.planned = planned;
    json_auto_t *pip_pins = pip_installer.solve(&pip.request, &pip.context, error);
    if (!pip_pins)
        return error_wrap(error, "the pip section of '%s'", session->request->file);
    pins_adopt(pins, pip_pins, "pip");
    return true;
}

static json_t *solve(const InstallRequest *request, const InstallContext *context, GError **error)
{
    g_autoptr(CondaSession) session = conda_session_open(request, context, error);
    if (session && session->input->format) {
        g_autofree char *activation = conda_manifest_check(session, error);
        return activation ? json_array() : NULL;
    }
    json_auto_t *earlier = pins_select(context->pins, NULL);
    g_autoptr(ExistingPackages) existing = session ? existing_packages_find(session, error) : NULL;
    json_auto_t *pins = existing ? conda_solve(session, existing, earlier, error) : NULL;
    if (!pins || !conda_check_python(session, existing, pins, error))
        return NULL;
    report_choices(session, pins);
    if (*session->input->pip && !solve_pip_section(session, pins, error))
        return NULL;
    return g_steal_pointer(&pins);
}

/* It is named to run last, since a manifest's variables outrank those of packages. */
static bool add_activation(const CondaSession *session, const char *script, GError **error)
{
    g_autofree char *folder = g_build_filename(session->prefix->path, "etc/conda/activate.d", NULL);
    g_autofree char *path = g_build_filename(folder, "~pixi.sh", NULL);
    return conda_session_run(session, STRINGS("mkdir", "-p", folder), NULL, error) &&
           conda_session_add_file(session, path, script, 0644, error);
}

static bool configure_image(const CondaSession *session, bool first, GError **error)
{
    json_t *config = session->context->config;
    if (!conda_activate(session, first, config, error))
        return false;
    for (char **variable = session->input->variables; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        config_set_env(config, parts[0], parts[1]);
    }
    return true;
}

/* A lock's Python packages. Its local projects are left for the next operation. */
static bool take_locked_pins(const CondaSession *session, PipSection *section, GError **error)
{
    const InstallContext *context = session->context;
    g_autofree char *folder = g_path_get_dirname(session->input->lock_path);
    json_decref(section->pins);
    section->context.pins = section->pins = json_array();
    PINS_FOR_EACH (pin, session->input->locked.pip) {
        g_autofree char *beside = pin.path ? g_build_filename(folder, pin.path, NULL) : NULL;
        g_autofree char *path = beside ? inputs_resolve(context->inputs, beside, error) : NULL;
        if (beside && !path)
            return false;
        if (path)
            json_array_append_new(context->local_packages, json_text(path));
        else
            json_array_append(section->pins, pin.json);
    }
    return true;
}

/* `earlier` holds the image's variables from before the step, which the step's own date from. */
static bool install_pip_section(const CondaSession *session, GStrv earlier, GError **error)
{
    g_auto(GStrv) env = g_strdupv((GStrv)session->sandbox.env);
    g_auto(GStrv) activated = config_dup_env(session->context->config);
    for (char **variable = activated; *variable; variable++) {
        g_autofree char *name = g_strndup(*variable, strcspn(*variable, "="));
        const char *old = g_environ_getenv(earlier, name);
        if (g_strcmp0(g_environ_getenv(env, name), old) == 0)
            env_overlay(&env, STRINGS(*variable));
    }
    conda_prefix_select(session->prefix, session->rootfs, true, &env);

    g_auto(PipSection) pip = pip_section_of(session->request, session->context, session->input);
    pip.context.sandbox.env = (const char *const *)env;
    if (session->input->format && !take_locked_pins(session, &pip, error))
        return false;
    if (session->input->format && !json_array_size(pip.pins))
        return true;
    return pip_installer.install(&pip.request, &pip.context, error) ||
           error_wrap(error, "the pip section of '%s'", session->request->file);
}

static bool install(const InstallRequest *request, const InstallContext *context, GError **error)
{
    g_autoptr(CondaSession) session = conda_session_open(request, context, error);
    g_autoptr(ExistingPackages) existing = session ? existing_packages_find(session, error) : NULL;
    if (!existing)
        return false;
    const CondaInput *input = session->input;
    g_autofree char *activation =
        input->format ? conda_manifest_check(session, error) : g_strdup("");
    if (!activation)
        return false;
    json_auto_t *pins = context->pins && !input->format
                            ? pins_select(context->pins, NULL)
                            : conda_solve(session, existing, NULL, error);
    if (!pins || !conda_check_python(session, existing, pins, error))
        return false;
    report_choices(session, pins);
    if (session->input->name && !request->prefix)
        progress_note("'%s' in %s is ignored; the step's 'prefix' chooses another environment",
                      session->input->name, request->file);
    g_auto(GStrv) earlier = config_dup_env(context->config);
    bool first;
    return conda_link(session, pins, error) &&
           conda_reconcile(session, existing, pins, &first, error) &&
           (!*activation || add_activation(session, activation, error)) &&
           configure_image(session, first, error) &&
           ((!*input->pip && !input->format) || install_pip_section(session, earlier, error));
}

/*
 * Pins name no prefix. Nor do they say what a Python package requires, which conda must respect in
 * those of other installers, and an environment file may have a pip section.
 */
static bool must_run_before(const InstallRequest *earlier, const InstallRequest *request,
                            const char *user)
{
    g_autofree char *packages = g_strjoinv(" ", earlier->packages);
    if (earlier->installer->is_system)
        return request->file || user || strstr(packages, "python");
    return earlier->installer->follows_pins &&
           (earlier->installer != request->installer || earlier->file || earlier->prefix ||
            request->prefix);
}

const Installer conda_installer = {
    .name = "conda",
    .keys = STRINGS("file", "packages", "channels", "prefix", "environment", "groups", "project"),
    .file_form = "^(?!-|ruamel)\\S*\\.(txt|ya?ml)$",
    .uses_target = true,
    .follows_pins = true,
    .parse_line = conda_request_parse,
    .must_run_before = must_run_before,
    .describe = describe,
    .solve = solve,
    .install = install,
};
