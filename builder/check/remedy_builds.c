/* How to get another build of a workload. */
#include <string.h>

#include "builder/check/remedy.h"
#include "support/text.h"

static void append_node_flags(GString *flags, const Node *node)
{
    VersionText driver = version_format(node->driver);
    for (guint i = 0; i < node->gpus->len; i++) {
        const char *gpu = g_array_index(node->gpus, Gpu, i).name;
        g_autofree char *value = g_strjoin("@", gpu, *driver.text ? driver.text : NULL, NULL);
        g_autofree char *quoted = snippet_quote(value);
        g_string_append_printf(flags, " --%s %s", *driver.text ? "node" : "gpu", quoted);
    }
    if (!node->gpus->len && *driver.text)
        g_string_append_printf(flags, " --driver %s", driver.text);
}

static char *resolve_base_for(const Target *target)
{
    GString *command = g_string_new("cukiln resolve nvidia/cuda");
    for (guint i = 0; i < target->nodes->len; i++)
        append_node_flags(command, target->nodes->pdata[i]);
    return g_string_free(command, FALSE);
}

static const FrameworkBuild *find_build(const Target *target, const char *name, Version release)
{
    g_autoptr(GPtrArray) builds = framework_list_builds(name, release);
    for (guint i = 0; i < builds->len; i++) {
        const FrameworkBuild *build = builds->pdata[i];
        /* PyTorch's builds serve fewer GPUs than their toolkits, so one of unknown code may not. */
        bool vouched_for = build->code->len || !g_str_equal(name, "pytorch");
        if (vouched_for && framework_build_fit(build, target).suits)
            return build;
    }
    return NULL;
}

/* A release that is newer than the tables is taken to have the same builds as their last. */
static bool can_keep(Version installed, const FrameworkBuild *build)
{
    return version_compare(installed, build->first) >= 0 &&
           (version_compare(version_cut(installed, build->last.count), build->last) <= 0 ||
            version_compare(build->last, framework_newest_release(build->framework)) == 0);
}

typedef struct {
    const Check *check;
    const Target *target; /* the whole one, or one node */
    const Workload *workload;
    Version cuda; /* the newest that suits */
} Replacement;

static const FrameworkBuild *choose_build(const Replacement *wanted, const char *name,
                                          Version installed)
{
    return find_build(wanted->target, name, installed)
               ?: find_build(wanted->target, name, (Version){ 0 });
}

/* Fills in a row's `wheel` or `reinstall`. NULL if that names a build, and none suits. */
static char *fill_in(const char *template, const Replacement *wanted)
{
    const Framework *framework = wanted->workload->framework;
    const char *builds = framework->row->builds ?: "";
    Version installed = version_scan(framework->version);
    const FrameworkBuild *build = find_build(wanted->target, builds, installed);
    g_autoptr(GString) text = g_string_new(template);
    g_string_replace(text, "{cuda}", version_format(build ? build->cuda : wanted->cuda).text, 0);
    g_string_replace(text, "{major}", version_format(version_cut(wanted->cuda, 1)).text, 0);
    if (!(build = choose_build(wanted, builds, installed)))
        return strchr(text->str, '{') ? NULL : g_strdup(text->str);
    Version kept = can_keep(installed, build) ? installed : build->last;
    g_string_replace(text, "{variant}", build->variant, 0);
    g_string_replace(text, "{release}", version_format(build->last).text, 0);
    g_string_replace(text, "{kept}", version_format(kept).text, 0);
    g_string_replace(text, "{series}", version_format(version_cut(kept, 2)).text, 0);
    return g_strdup(text->str);
}

static char *replace_wheel(const Replacement *wanted)
{
    const Framework *framework = wanted->workload->framework;
    const WorkloadRow *row = framework->row;
    g_autofree char *wheel = fill_in(row->wheel, wanted);
    if (!wheel)
        return NULL;
    g_auto(GStrv) install = NULL, remove = NULL;
    strv_append(&install, wheel);
    const GPtrArray *packages = wanted->check->inventory->packages;
    for (guint i = 0; i < packages->len; i++) {
        const Package *package = ((InventoryPackage *)packages->pdata[i])->package;
        if (package->origin != ORIGIN_PIP ||
            !g_str_equal(package->home, framework->folder->parent->path + 1))
            continue;
        if (row->along && g_strv_contains((const char *const *)row->along, package->name))
            strv_append(&install, package->name);
        if (row->replaces && g_regex_match_simple(row->replaces, package->name, G_REGEX_RAW, 0))
            strv_append(&remove, package->name);
    }
    /* Only PyTorch has several builds under one name and version. */
    const FrameworkBuild *torch =
        g_strcmp0(row->builds, "pytorch") == 0
            ? choose_build(wanted, row->builds, version_scan(framework->version))
            : NULL;
    PipChange change = { (const char *const *)install, (const char *const *)remove, torch != NULL,
                         torch && !torch->pypi_default ? torch->variant : NULL };
    return snippet_pip(&wanted->check->file, &change);
}

static char *replace_with_conda(const Replacement *wanted, const char *spec)
{
    Version oldest = cuda_oldest_for(wanted->target);
    if (oldest.field[0] != wanted->cuda.field[0])
        oldest = version_cut(wanted->cuda, 1);
    g_autofree char *range = g_strdup_printf("cuda-version>=%s,<=%s", version_format(oldest).text,
                                             version_format(wanted->cuda).text);
    return snippet_conda(&wanted->check->file, spec ? STRINGS(spec, range) : STRINGS(range),
                         wanted->cuda);
}

static char *replace_package(const Replacement *wanted, const Package *package)
{
    /* xgboost-cu13 is xgboost under the name of one CUDA, and has the same files. */
    g_autofree char *name = text_replace(package->name, "-cu\\d+$", "");
    const char *other_name = g_str_equal(name, package->name) ? NULL : package->name;
    const FrameworkBuild *build = find_build(wanted->target, name, (Version){ 0 });
    g_autofree char *spec = NULL;
    if (library_is_from_toolkit(wanted->workload->file->name)) {
        g_autofree char *wheel =
            library_dup_wheel(library_find("libcudart"), wanted->cuda.field[0]);
        spec = g_strdup_printf("%s==%s.*", wheel, version_format(wanted->cuda).text);
        return snippet_pip(&wanted->check->file, &(PipChange){ STRINGS(spec) });
    }
    Version installed = version_scan(package->version);
    if (!build || (can_keep(installed, build) && !other_name))
        return NULL;
    Version release = can_keep(installed, build) ? version_cut(installed, 2) : build->last;
    spec = g_strdup_printf("%s==%s.*", name, version_format(release).text);
    return snippet_pip(&wanted->check->file, &(PipChange){ STRINGS(spec), STRINGS(other_name) });
}

static char *replace(const Replacement *wanted)
{
    const Workload *workload = wanted->workload;
    const WorkloadRow *row = workload->framework ? workload->framework->row : NULL;
    PackageOrigin installer = remedy_get_installer(workload->file);
    if (installer == ORIGIN_CONDA && (!row || row->conda))
        return replace_with_conda(wanted, row ? row->conda : NULL);
    if (!row)
        return installer == ORIGIN_PIP ? replace_package(wanted, workload->file->owner->package)
                                       : NULL;
    if (row->wheel)
        return replace_wheel(wanted);
    g_autofree char *command = row->reinstall ? fill_in(row->reinstall, wanted) : NULL;
    return command ? snippet_run(&wanted->check->file, command) : NULL;
}

/* NULL if nothing suits. */
static char *advise_on_build(const Check *check, const Target *target, const Workload *workload,
                             const char *whom)
{
    Version cuda = cuda_newest_for(target, MIN(target->compat, COMPAT_MINOR));
    if (!cuda.count)
        return NULL;
    char *snippet = replace(&(Replacement){ check, target, workload, cuda });
    PackageOrigin installer = remedy_get_installer(workload->file);
    if (snippet) {
        g_autofree char *advice = g_strdup_printf("install a build that suits %s", whom);
        return remedy_join(advice, snippet);
    }
    if (installer == ORIGIN_CONDA)
        return g_strdup_printf(
            "make its conda environment with a CUDA build and 'cuda-version<=%s'",
            version_format(cuda).text);
    if (workload->framework)
        return NULL;
    if (installer == ORIGIN_PIP)
        return g_strdup_printf("install a release of %s that was built for CUDA %u",
                               workload->file->owner->package->name, cuda.field[0]);
    g_autofree char *advice =
        g_strdup_printf("build on a base that suits %s, which this names", whom);
    return remedy_join(advice, resolve_base_for(target));
}

char *remedy_reinstall(const Check *check, const Workload *workload, const CheckedNode *node)
{
    char *fix = advise_on_build(check, check->target, workload, "the target");
    if (!fix && node && check->nodes->len > 1) {
        g_autoptr(GPtrArray) nodes = g_ptr_array_new();
        g_ptr_array_add(nodes, (void *)node->hardware);
        g_autofree char *whom =
            g_strdup_printf("%s, in an image of its own, since none suits every node", node->name);
        fix = advise_on_build(check, &(Target){ .nodes = nodes, .compat = check->target->compat },
                              workload, whom);
    }
    return fix
               ?: remedy_join("build it from source, since no published build is known to suit; "
                              "this looks for a toolkit that does",
                              resolve_base_for(check->target));
}

char *remedy_reinstall_in_range(const Check *check, const Workload *workload)
{
    const char *range = check->policy->cuda.text;
    if (remedy_get_installer(workload->file) != ORIGIN_CONDA)
        return remedy_command(
            "install a build for that range, or if this version is meant, allow it", "--cuda",
            version_format(workload->cuda).text);
    g_autofree char *spec =
        g_strconcat("cuda-version", g_ascii_isdigit(*range) ? "=" : "", range, NULL);
    return remedy_join("pin the CUDA version",
                       snippet_conda(&check->file, STRINGS(spec), (Version){ 0 }));
}

static char *list_gencode_flags(const Target *target)
{
    g_autoptr(GPtrArray) flags = text_array_new();
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    for (guint i = 0; i < gpus->len; i++) {
        int capability = g_array_index(gpus, Gpu, i).capability;
        g_autofree char *flag =
            g_strdup_printf("-gencode arch=compute_%d,code=sm_%d", capability, capability);
        text_array_add_once(flags, flag);
    }
    return text_array_join(flags, " ");
}

char *remedy_recompile(const Check *check, const InventoryFile *file)
{
    PackageOrigin installer = remedy_get_installer(file);
    if (installer == ORIGIN_CONDA)
        return remedy_command(
            "if those nodes need it, install another of the builds that this lists", "conda search",
            file->owner->package->name);
    if (!binary_extends_framework(file->binary))
        return remedy_join(installer == ORIGIN_PIP
                               ? "install a release that has code for those GPUs, or compile it "
                                 "with these flags for nvcc"
                               : "compile it for the target's GPUs, with these flags for nvcc",
                           list_gencode_flags(check->target));
    g_auto(GStrv) env = target_dup_compiler_env(check->target, (Version){ 0 });
    return remedy_set_variable(
        check, "if those nodes need it, build it from source with this set before that step",
        "TORCH_CUDA_ARCH_LIST", g_environ_getenv(env, "TORCH_CUDA_ARCH_LIST") ?: "");
}
