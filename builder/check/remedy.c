#include "builder/check/remedy.h"

#include "image/config.h"
#include "support/text.h"

static bool is_plain_word(const char *text)
{
    return *text && !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-+:,=@")];
}

char *remedy_quote(const char *word)
{
    return is_plain_word(word) ? g_strdup(word) : g_shell_quote(word);
}

char *remedy_command(const char *advice, const char *command, const char *argument)
{
    g_autofree char *quoted = remedy_quote(argument);
    return g_strdup_printf("%s:\n%s %s", advice, command, quoted);
}

char *remedy_command_for_each(const char *advice, const char *command, const GPtrArray *arguments)
{
    GString *fix = g_string_new(advice);
    for (guint i = 0; i < arguments->len; i++) {
        g_autofree char *quoted = remedy_quote(arguments->pdata[i]);
        g_string_append_printf(fix, "%s%s %s", i ? "; " : ":\n", command, quoted);
    }
    return g_string_free(fix, FALSE);
}

char *remedy_set_variable(const Check *check, const char *advice, const char *name,
                          const char *value)
{
    json_auto_t *string = json_text(value);
    g_autoptr(GBytes) bytes = json_to_bytes(string);
    g_autofree char *quoted = g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    if (check->base_config || config_get_label(check->config, TARGET_LABEL))
        return g_strdup_printf("%s:\nenv: {%s: %s}", advice, name, quoted);
    return g_strdup_printf("%s:\nENV %s=%s", advice, name, is_plain_word(value) ? value : quoted);
}

char *remedy_leave_library_path(const Check *check, const char *path)
{
    g_autofree char *folder_path = g_path_get_dirname(path);
    const InventoryFile *folder = inventory_find(check->inventory, folder_path);
    g_auto(GStrv) all =
        g_strsplit_set(config_get_env(check->config, "LD_LIBRARY_PATH") ?: "", ":;", -1);
    g_autoptr(GPtrArray) kept = text_array_new();
    for (char **entry = all; *entry; entry++)
        if (**entry && inventory_find(check->inventory, *entry) != folder)
            text_array_add_once(kept, *entry);
    g_autofree char *value = text_array_join(kept, ":");
    return remedy_set_variable(check, "take its folder off the search path", "LD_LIBRARY_PATH",
                               value);
}

char *remedy_enter_library_path(const Check *check, const char *folders)
{
    const char *old = config_get_env(check->config, "LD_LIBRARY_PATH");
    g_autofree char *value = g_strjoin(":", folders, old && *old ? old : NULL, NULL);
    return remedy_set_variable(check, "the image has it; put its folder on the search path",
                               "LD_LIBRARY_PATH", value);
}

static PackageOrigin get_installer(const Workload *workload)
{
    return workload->file && workload->file->owner ? workload->file->owner->package->origin
                                                   : ORIGIN_OTHER;
}

static bool is_released_apart(const LibraryRow *library)
{
    return library->wheel && strstr(library->wheel, "-cuN");
}

static char *name_wheel(const LibraryRow *library, unsigned cuda)
{
    g_autofree char *tag = g_strdup_printf("-cu%u", cuda);
    GString *name = g_string_new(library->wheel ?: library->name);
    if (!g_string_replace(name, "-cuN", tag, 1) && cuda < 13)
        g_string_append(name, tag);
    return g_string_free(name, FALSE);
}

static unsigned get_soname_number(const char *soname)
{
    const char *suffix = strstr(soname, ".so.");
    return version_scan(suffix ? suffix + strlen(".so.") : NULL).field[0];
}

/* The major version of CUDA that a library is wanted for. */
static unsigned choose_cuda_major(const Check *check, const Workload *workload, const char *soname)
{
    bool soname_tells =
        g_str_has_prefix(soname, "libcudart") || g_str_has_prefix(soname, "libcublas");
    return (soname_tells ? get_soname_number(soname) : 0)
               ?: workload->cuda.field[0]
               ?: check_get_cuda(check).field[0]
               ?: cuda_newest_for(check->target, COMPAT_MINOR).field[0];
}

/* What to ask the workload's installer for, quoted. */
static char *name_requirement(const Check *check, const Workload *workload, const char *soname,
                              Version from, Version until)
{
    const LibraryRow *library = library_find(soname);
    unsigned number = get_soname_number(soname), cuda = choose_cuda_major(check, workload, soname);
    bool by_conda = get_installer(workload) == ORIGIN_CONDA;
    if (by_conda && cuda < 12 && !is_released_apart(library))
        return g_strdup_printf("cudatoolkit=%u", cuda);
    g_autofree char *name =
        by_conda ? g_strdup(library->conda ?: library->name) : name_wheel(library, cuda);
    if (!number)
        return g_steal_pointer(&name);
    from = from.count ? from : version_cut(VERSION_OF(number, 0), 1);
    until = until.count ? until : version_cut(VERSION_OF(number + 1, 0), 1);
    return g_strdup_printf("'%s>=%s,<%s'", name, version_format(from).text,
                           version_format(until).text);
}

static char *advise_installing(const Workload *workload, const char *requirements)
{
    PackageOrigin installer = get_installer(workload);
    const char *advice =
        installer == ORIGIN_PIP || installer == ORIGIN_CONDA
            ? "install a release that suits"
            : "use a runtime base image, or put each wheel's folder on the search path";
    return g_strdup_printf("%s:\n%s install %s", advice,
                           installer == ORIGIN_CONDA ? "conda" : "pip", requirements);
}

char *remedy_install_library(const Check *check, const Workload *workload, const char *soname,
                             Version from, Version until)
{
    g_autofree char *requirement = name_requirement(check, workload, soname, from, until);
    return advise_installing(workload, requirement);
}

char *remedy_install_libraries(const Check *check, const Workload *workload,
                               const GPtrArray *sonames)
{
    g_autoptr(GPtrArray) requirements = text_array_new();
    for (guint i = 0; i < sonames->len; i++) {
        const char *soname = sonames->pdata[i];
        bool is_cudnn = workload->framework && g_str_has_prefix(soname, "libcudnn");
        Version from = is_cudnn ? version_cut(workload->framework->cudnn, 2) : (Version){ 0 };
        g_autofree char *requirement =
            name_requirement(check, workload, soname, from, (Version){ 0 });
        text_array_add_once(requirements, requirement);
    }
    g_autofree char *all = text_array_join(requirements, " ");
    return advise_installing(workload, all);
}

static void append_node_flags(GString *flags, const Node *node)
{
    VersionText driver = version_format(node->driver);
    for (guint i = 0; i < node->gpus->len; i++) {
        const char *gpu = g_array_index(node->gpus, Gpu, i).name;
        g_autofree char *value = g_strjoin("@", gpu, *driver.text ? driver.text : NULL, NULL);
        g_autofree char *quoted = remedy_quote(value);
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

/* Fills in a row's `wheel` or `reinstall`. NULL if that names a build, and none suits. */
static char *fill_in(const char *template, const Target *target, const Framework *framework,
                     Version cuda)
{
    const char *builds = framework->row->builds ?: "";
    Version installed = version_scan(framework->version);
    const FrameworkBuild *build = find_build(target, builds, installed);
    g_autoptr(GString) text = g_string_new(template);
    g_string_replace(text, "{cuda}", version_format(build ? build->cuda : cuda).text, 0);
    g_string_replace(text, "{major}", version_format(version_cut(cuda, 1)).text, 0);
    build = build ?: find_build(target, builds, (Version){ 0 });
    if (!build)
        return strchr(text->str, '{') ? NULL : g_strdup(text->str);
    Version kept = can_keep(installed, build) ? installed : build->last;
    g_string_replace(text, "{variant}", build->variant, 0);
    g_string_replace(text, "{release}", version_format(build->last).text, 0);
    g_string_replace(text, "{kept}", version_format(kept).text, 0);
    return g_strdup(text->str);
}

/* Each CUDA version's wheel has another name and the same files, so pip would keep both. */
static char *swap_wheel(const Framework *framework, const char *wheel)
{
    const InventoryPackage *installed = framework->marker ? framework->marker->owner : NULL;
    if (!installed || installed->package->origin != ORIGIN_PIP)
        return g_strdup_printf("pip install --force-reinstall %s", wheel);
    g_autofree char *name = remedy_quote(installed->package->name);
    return g_strdup_printf("pip uninstall -y %s && pip install %s", name, wheel);
}

static char *reinstall_by_row(const Target *target, const Framework *framework, Version cuda)
{
    const WorkloadRow *row = framework->row;
    if (!row->wheel)
        return row->reinstall ? fill_in(row->reinstall, target, framework, cuda) : NULL;
    g_autofree char *wheel = fill_in(row->wheel, target, framework, cuda);
    return wheel ? swap_wheel(framework, wheel) : NULL;
}

static char *reinstall_with_conda(const Target *target, const char *spec, Version cuda)
{
    Version oldest = cuda_oldest_for(target);
    if (oldest.field[0] != cuda.field[0])
        oldest = version_cut(cuda, 1);
    return g_strdup_printf("CONDA_OVERRIDE_CUDA=%s conda install %s%s'cuda-version>=%s,<=%s'",
                           version_format(cuda).text, spec, *spec ? " " : "",
                           version_format(oldest).text, version_format(cuda).text);
}

static char *reinstall_for(const Target *target, const Workload *workload, Version cuda)
{
    const Framework *framework = workload->framework;
    const char *spec = framework ? framework->row->conda : "";
    if (get_installer(workload) == ORIGIN_CONDA && spec)
        return reinstall_with_conda(target, spec, cuda);
    if (framework)
        return reinstall_by_row(target, framework, cuda);
    if (get_installer(workload) == ORIGIN_PIP && library_is_from_toolkit(workload->file->name)) {
        g_autofree char *wheel = name_wheel(library_find("libcudart"), cuda.field[0]);
        return g_strdup_printf("pip install '%s==%s.*'", wheel, version_format(cuda).text);
    }
    return NULL;
}

/* NULL if nothing suits. */
static char *advise_on_build(const Target *target, const Workload *workload, const char *whom)
{
    Version cuda = cuda_newest_for(target, MIN(target->compat, COMPAT_MINOR));
    g_autofree char *command = cuda.count ? reinstall_for(target, workload, cuda) : NULL;
    if (command)
        return g_strdup_printf("install a build that suits %s:\n%s", whom, command);
    if (!cuda.count || workload->framework)
        return NULL;
    if (get_installer(workload) == ORIGIN_PIP && workload->cuda.field[0] > cuda.field[0]) {
        const Package *package = workload->file->owner->package;
        g_autofree char *advice = g_strdup_printf(
            "install a release that was built for CUDA %u, which may be an earlier one",
            cuda.field[0]);
        g_autofree char *spec = g_strconcat(package->name, "<", package->version, NULL);
        return remedy_command(advice, "pip install", spec);
    }
    command = resolve_base_for(target);
    return g_strdup_printf("build on a base that suits %s, which this names:\n%s", whom, command);
}

char *remedy_reinstall(const Check *check, const Workload *workload, const CheckedNode *node)
{
    char *fix = advise_on_build(check->target, workload, "the target");
    if (!fix && node && check->nodes->len > 1) {
        g_autoptr(GPtrArray) nodes = g_ptr_array_new();
        g_ptr_array_add(nodes, (void *)node->hardware);
        g_autofree char *whom =
            g_strdup_printf("%s, in an image of its own, since none suits every node", node->name);
        fix = advise_on_build(&(Target){ .nodes = nodes, .compat = check->target->compat },
                              workload, whom);
    }
    if (fix)
        return fix;
    g_autofree char *command = resolve_base_for(check->target);
    return g_strdup_printf("build it from source, since no published build is known to suit; this "
                           "looks for a toolkit that does:\n%s",
                           command);
}

char *remedy_reinstall_in_range(const Check *check, const Workload *workload)
{
    const char *range = check->policy->cuda.text;
    if (get_installer(workload) == ORIGIN_CONDA)
        return g_strdup_printf("pin the CUDA version:\nconda install 'cuda-version%s%s'",
                               g_ascii_isdigit(*range) ? "=" : "", range);
    return g_strdup_printf(
        "install a build for that range, or if this version is meant, allow it:\n"
        "--cuda %s",
        version_format(workload->cuda).text);
}

char *remedy_recompile(const Check *check, const InventoryFile *file)
{
    if (file->owner && file->owner->package->origin == ORIGIN_CONDA)
        return remedy_command(
            "if those nodes need it, install another of the builds that this lists", "conda search",
            file->owner->package->name);
    if (file->owner && file->owner->package->origin == ORIGIN_PIP) {
        g_auto(GStrv) env = target_dup_compiler_env(check->target, (Version){ 0 });
        g_autofree char *command =
            g_strdup_printf("TORCH_CUDA_ARCH_LIST='%s' pip install --force-reinstall --no-deps "
                            "--no-build-isolation --no-binary :all:",
                            g_environ_getenv(env, "TORCH_CUDA_ARCH_LIST") ?: "");
        return remedy_command("if those nodes need it, build it for their GPUs", command,
                              file->owner->package->name);
    }
    GString *fix = g_string_new("compile it for the target's GPUs, with these flags for nvcc:");
    g_autoptr(GArray) gpus = target_dup_gpus(check->target);
    for (guint i = 0; i < gpus->len; i++) {
        int capability = g_array_index(gpus, Gpu, i).capability;
        if (i == 0 || capability != g_array_index(gpus, Gpu, i - 1).capability)
            g_string_append_printf(fix, "%c-gencode arch=compute_%d,code=sm_%d", i ? ' ' : '\n',
                                   capability, capability);
    }
    return g_string_free(fix, FALSE);
}
