#include "builder/steps/project.h"

#include "builder/install/project.h"
#include "builder/store/host_path.h"
#include "image/config.h"
#include "support/file.h"
#include "support/text.h"

static bool install_packages(const InstallStep *step, const GPtrArray *paths, const json_t *key,
                             GError **error)
{
    const InstallRequest *needs = step->operation->project;
    g_auto(InstallRequest) request = { .installer = &pip_installer };
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *escaped = g_uri_escape_string(paths->pdata[i], "/", FALSE);
        g_autofree char *place = g_strconcat("file:", escaped, NULL);
        strv_append(&request.packages, place);
    }
    strv_append(&request.args, "--no-deps");
    if (needs->installer == &pip_installer)
        strv_extend(&request.args, (const char *const *)needs->args);

    Operation operation = *step->operation;
    operation.install = request;
    InstallStep own = *step;
    own.operation = &operation;
    return install_step_apply(&own, key, error);
}

static bool has_file(const char *folder, const char *name, const char *inner)
{
    g_autofree char *path = g_build_filename(folder, name, inner, NULL);
    return access(path, F_OK) == 0;
}

/* A clone's history, and the environments and images that were made in it for this machine. */
static GStrv list_by_products(const char *folder)
{
    GStrv patterns = g_strdupv((GStrv)STRINGS("**/.git", "**/.venv", "**/.pixi", "**/__pycache__",
                                              "renv/library", "renv/staging"));
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *pattern = text_replace(name, "[][*?!#\\\\]", "\\\\\\0");
        if (has_file(folder, name, "pyvenv.cfg") || has_file(folder, name, "conda-meta") ||
            has_file(folder, name, "oci-layout"))
            strv_append(&patterns, pattern);
    }
    return patterns;
}

static bool copy_project(const InstallStep *step, const Supply *supply, const char *folder,
                         const char *home, GError **error)
{
    g_autofree char *on_host = g_build_filename(supply->plan->context_dir, folder, NULL);
    g_autofree char *pattern = text_replace(folder, "[][*?\\\\]", "\\\\\\0");
    CopyRequest request = { .destination = g_strdup(home), .excludes = list_by_products(on_host) };
    copy_request_add(&request, SOURCE_PATH, pattern);
    CopyStep copy = {
        .request = &request, .supply = supply, .workdir = "/", .user = step->sandbox.user
    };
    progress_note("copying it to %s, which becomes the working directory", home);
    bool ok = copy_apply(step->working, &copy, step->operation->title, error);
    config_take(step->working->config, "WorkingDir", json_text(home));
    copy_request_clear(&request);
    return ok;
}

bool project_step_apply(const InstallStep *step, const Supply *supply, const json_t *key,
                        GError **error)
{
    const InstallRequest *needs = step->operation->project;
    g_autofree char *beside = g_path_get_dirname(needs->file);
    g_autofree char *folder = host_path_resolve(supply->plan->context_dir, beside, error);
    if (!folder)
        return false;
    bool is_left_out = g_strcmp0(needs->project, "false") == 0, is_package = false;
    g_auto(GStrv) local = json_to_strv(step->working->local_packages);
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (char **path = local; *path; path++) {
        is_package |= g_str_equal(*path, folder);
        if (!is_left_out || !g_str_equal(*path, folder))
            g_ptr_array_add(paths, *path);
    }
    bool has_code = project_get_tool(project_format_of(needs->file))->has_code;
    const char *home =
        is_left_out ? NULL : needs->project ?: has_code && !is_package ? PROJECT_HOME : NULL;
    if (!paths->len && !home)
        progress_note("nothing to add");
    return (!paths->len || install_packages(step, paths, key, error)) &&
           (!home || copy_project(step, supply, folder, home, error));
}
