/* Does each workload find the libraries that it needs, whole and new enough? */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "support/text.h"

/* A file of that name anywhere in the image, whether or not the loader would find it. */
static const InventoryFile *find_anywhere(const Check *check, const char *soname)
{
    for (guint i = 0; i < check->inventory->binaries->len; i++) {
        const InventoryFile *file = check->inventory->binaries->pdata[i];
        const char *own = file->binary->soname ?: "";
        /* The name without a version is a link, which only packages for developers bring. */
        bool named = g_str_equal(file->name, soname) || g_str_equal(own, soname) ||
                     (g_str_has_suffix(soname, ".so") && g_str_has_prefix(own, soname));
        if (named && !file_is_never_loaded(file) && !g_str_equal(file->parent->name, "stubs") &&
            loader_accepts(check->loader, file->binary))
            return file;
    }
    return NULL;
}

/* Plug-ins for TensorRT, MPI, InfiniBand, GPUDirect Storage and codecs are tried, not required. */
static bool is_optional_library(const char *soname)
{
    return name_has_prefix_in(
        soname, STRINGS("libnvinfer", "libnvonnxparser", "libnvparsers", "libmpi", "liboshmem",
                        "libpmi", "libibverbs", "librdmacm", "libmlx5", "libuc", "libfabric",
                        "libgdrapi", "libcufile", "libav", "libsw", "libsox", "libnvcuvid"));
}

static bool main_workload_loads(const Check *check, const char *soname)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        const Loaded *loaded =
            workload->is_main && workload->map ? link_map_find(workload->map, soname) : NULL;
        if (loaded && loaded->file)
            return true;
    }
    return false;
}

static Verdict weigh_missing(const Check *check, const Workload *workload, const Loaded *missing)
{
    /* The loader itself is in every process, wherever the image keeps it. */
    if (g_str_has_prefix(missing->name, "ld-linux"))
        return VERDICT_PASS;
    const InventoryFile *file = workload->file;
    /*
     * A program may import another framework first, and then finds what that has loaded. One that
     * leaves the loading to the program falls back on the CPU in silence if it does not.
     */
    if (workload->framework && workload->framework->row->optional &&
        main_workload_loads(check, missing->name))
        return workload->is_main && workload->framework->row->may_preload.count &&
                       missing->need == LOAD_REQUIRED
                   ? VERDICT_WARN
                   : VERDICT_PASS;
    /* Few programs need the rarer libraries, and leaving them out saves gigabytes. */
    if (missing->need == LOAD_ON_DEMAND && library_is_from_toolkit(missing->name) &&
        missing->dlopened && !name_has_prefix_in(missing->name, STRINGS("libcudnn", "libcublas")))
        return VERDICT_NOTE;
    if (workload->framework && !workload->is_main)
        return VERDICT_WARN;
    bool is_program = !workload->framework && file->binary->interpreter && !file->binary->soname;
    if (workload->framework || file == check->entrypoint || (is_program && workload->is_main))
        return missing->need == LOAD_REQUIRED ? VERDICT_FAIL : VERDICT_WARN;
    /* Whoever opens a library may well load first what it needs, from wherever that is. */
    if (!is_program && (is_optional_library(missing->name) || file_is_one_of_many_builds(file) ||
                        find_anywhere(check, missing->name)))
        return VERDICT_PASS;
    bool certain = library_is_from_toolkit(missing->name) && missing->need == LOAD_REQUIRED &&
                   (workload->is_main || (!is_program && !check_has_cuda_framework(check)));
    bool is_plugin = !workload->is_main && !is_program && !file_is_python_module(file) &&
                     !library_is_from_toolkit(missing->name);
    return certain ? VERDICT_FAIL : is_plugin ? VERDICT_NOTE : VERDICT_WARN;
}

/* Why a library is missing. Each cause has its own finding, so that one fix cures all of that. */
typedef enum {
    ABSENT_FROM_TOOLKIT,
    ABSENT_OTHERWISE,
    ABSENT_FROM_SEARCH_PATH,
    ABSENT_LINK,
    ABSENCE_COUNT,
} Absence;

static Absence explain_missing(const Check *check, const char *soname)
{
    const InventoryFile *file = find_anywhere(check, soname);
    const LibraryRow *library = library_find(soname);
    if (!file)
        return library && library->wheel ? ABSENT_FROM_TOOLKIT : ABSENT_OTHERWISE;
    return inventory_find_in(check->inventory, file->parent, soname) ? ABSENT_FROM_SEARCH_PATH
                                                                     : ABSENT_LINK;
}

static char *advise_on_links(const Check *check, const GPtrArray *sonames)
{
    g_autoptr(GString) command = g_string_new(NULL);
    for (guint i = 0; i < sonames->len; i++) {
        const InventoryFile *file = find_anywhere(check, sonames->pdata[i]);
        g_autofree char *link = g_build_filename(file->parent->path, sonames->pdata[i], NULL);
        g_autofree char *from = snippet_quote(file->name), *to = snippet_quote(link);
        g_string_append_printf(command, "%sln -s %s %s", i ? " && " : "", from, to);
    }
    return remedy_join("the image has it under another name; make its link",
                       snippet_run(&check->file, command->str));
}

static char *advise_on_missing(const Check *check, const Workload *workload, Absence cause,
                               const GPtrArray *sonames)
{
    if (cause == ABSENT_FROM_TOOLKIT)
        return remedy_install_libraries(check, workload, sonames);
    if (cause == ABSENT_OTHERWISE)
        return remedy_install_system_libraries(&check->file, sonames);
    if (cause == ABSENT_LINK)
        return advise_on_links(check, sonames);
    g_autoptr(GPtrArray) folders = text_array_new();
    for (guint i = 0; i < sonames->len; i++)
        text_array_add_once(folders, find_anywhere(check, sonames->pdata[i])->parent->path);
    g_autofree char *search_path = text_array_join(folders, ":");
    return remedy_enter_library_path(check, search_path);
}

/* What could yet find a library that is off the search path, as the end of a message; or "". */
static const char *find_doubt(const Check *check, const Workload *workload)
{
    const Framework *framework = workload->framework;
    if (framework && framework->row->may_preload.count &&
        version_compare(version_scan(framework->version), framework->row->may_preload) >= 0)
        return " unless the program preloads it";
    if (workload->file != check->entrypoint &&
        startup_may_set_variables(check->inventory, check->config))
        return " unless the entrypoint or the command sets LD_LIBRARY_PATH";
    return "";
}

static void judge_absence(Check *check, const Workload *workload, Verdict level, Absence cause)
{
    g_autoptr(GPtrArray) names = text_array_new();
    const Loaded *first = NULL;
    for (guint i = 0; i < workload->map->loaded->len; i++) {
        const Loaded *loaded = workload->map->loaded->pdata[i];
        if (loaded->route == FOUND_NOWHERE && weigh_missing(check, workload, loaded) == level &&
            explain_missing(check, loaded->name) == cause) {
            text_array_add_once(names, loaded->name);
            first = first ?: loaded;
        }
    }
    if (!first)
        return;

    const InventoryFile *needer = first->needed_by ? first->needed_by->file : NULL;
    g_autofree char *fix = advise_on_missing(check, workload, cause, names);
    g_autofree char *list = text_array_join(names, ", ");
    const char *doubt = cause == ABSENT_FROM_SEARCH_PATH ? find_doubt(check, workload) : "";
    Fault fault = { RULE_MISSING_LIBRARY,
                    .fails = level == VERDICT_FAIL && !*doubt,
                    .is_note = level == VERDICT_NOTE,
                    .path = (needer ?: workload->file)->path,
                    .workload = workload,
                    .fix = fix };
    check_add(check, &fault, "%s %s %s%s, which the loader cannot find%s", workload->title,
              first->dlopened ? "opens" : "needs", list,
              first->need == LOAD_ON_DEMAND ? " for some operations"
              : first->dlopened             ? " at run time"
                                            : "",
              doubt);
}

static void judge_missing(Check *check, const Workload *workload, Verdict level)
{
    for (Absence cause = 0; cause < ABSENCE_COUNT; cause++)
        judge_absence(check, workload, level, cause);
}

static char *advise_on_shadow(const Check *check, const Loaded *library)
{
    if (library->route == FOUND_IN_LIBRARY_PATH)
        return remedy_leave_library_path(check, library->path);
    return remedy_enter_library_path(check, library->shadowed->parent->path);
}

static bool offers(const InventoryFile *file, const Unmet *unmet)
{
    const Binary *binary = file ? file->binary : NULL;
    return binary && g_ptr_array_find_with_equal_func(unmet->is_symbol ? binary->defined_symbols
                                                                       : binary->defined_versions,
                                                      unmet->name, g_str_equal, NULL);
}

static char *advise_on_old_library(const Check *check, const Workload *workload, const Unmet *unmet)
{
    const InventoryFile *library = unmet->library->file, *user = unmet->user->file;
    if (library_is_from_toolkit(unmet->library->name)) {
        const CudaLibrary *known = inventory_get_library(check->inventory, library);
        Version next = known ? VERSION_OF(known->version.field[0], known->version.field[1] + 1)
                             : (Version){ 0 };
        return remedy_install_library(check, workload, unmet->library->name, next, (Version){ 0 });
    }
    if (library->owner && remedy_get_installer(library) == ORIGIN_CONDA) {
        const Package *package = library->owner->package;
        g_autofree char *spec = g_strconcat(package->name, ">", package->version, NULL);
        return remedy_join("update it", snippet_conda(&check->file, STRINGS(spec), (Version){ 0 }));
    }
    if (remedy_get_installer(user) == ORIGIN_PIP)
        return g_strdup("use a newer base image, or an earlier release of the package, or build it "
                        "from source on this base");
    return remedy_command("use a newer base image, or build the file on this one; this shows what "
                          "it asks for",
                          "readelf -V", user->path);
}

/* The newest version among those that one library lacks, which is the one to aim for. */
static bool is_outranked(const GArray *all, const Unmet *unmet)
{
    for (guint i = 0; i < all->len; i++) {
        const Unmet *other = &g_array_index(all, Unmet, i);
        if (other != unmet && other->library == unmet->library &&
            (unmet->user->need > other->user->need ||
             (unmet->user->need == other->user->need && strverscmp(other->name, unmet->name) > 0)))
            return true;
    }
    return false;
}

static void judge_unmet(Check *check, const Workload *workload, bool vital)
{
    const LinkMap *map = workload->map;
    for (guint i = 0; i < map->unmet->len; i++) {
        const Unmet *unmet = &g_array_index(map->unmet, Unmet, i);
        const Loaded *library = unmet->library;
        /* A package's own parts suit each other, in the way that it loads them. */
        bool is_internal = library->file->owner && library->file->owner == unmet->user->file->owner;
        if (is_outranked(map->unmet, unmet) || library->file->binary->defect || is_internal)
            continue;
        bool shadows = offers(library->shadowed, unmet);
        g_autofree char *fix = shadows ? advise_on_shadow(check, library)
                                       : advise_on_old_library(check, workload, unmet);
        Fault fault = { shadows ? RULE_SHADOWED_LIBRARY : RULE_LIBRARY_TOO_OLD,
                        .fails = vital && unmet->user->need == LOAD_REQUIRED,
                        .path = shadows ? library->file->path : unmet->user->file->path,
                        .workload = workload, .fix = fix };
        if (shadows)
            check_add(check, &fault, "an older %s, which lacks %s, is found through %s before %s",
                      library->name, unmet->name, route_get_name(library->route),
                      library->shadowed->path);
        else
            check_add(check, &fault, "%s needs %s, and %s is too old to have it", workload->title,
                      unmet->name, library->file->path);
    }
}

static bool lacks_anything(const LinkMap *map, const Loaded *library)
{
    for (guint i = 0; i < map->unmet->len; i++)
        if (g_array_index(map->unmet, Unmet, i).library == library)
            return true;
    return false;
}

static Version get_library_version(const Check *check, const InventoryFile *file)
{
    const CudaLibrary *library = file ? inventory_get_library(check->inventory, file) : NULL;
    return library && library->version.count > 1 ? version_cut(library->version, 2)
                                                 : (Version){ 0 };
}

/* Every minor release has the same SONAME, so the loader takes one that the framework refuses. */
static void judge_version(Check *check, const Workload *workload, const Loaded *loaded)
{
    Version found = get_library_version(check, loaded->file);
    if (!found.count || lacks_anything(workload->map, loaded) ||
        library_comes_from_host(loaded->name))
        return;
    Version hidden = get_library_version(check, loaded->shadowed);
    Version built = version_cut(workload->framework->cudnn, 2);
    bool refused = g_str_has_prefix(loaded->name, "libcudnn.") &&
                   built.field[0] == found.field[0] && version_compare(found, built) < 0;
    Fault fault = { .fails = refused && workload->is_main,
                    .path = loaded->file->path,
                    .workload = workload };
    g_autofree char *fix = NULL;

    if (version_compare(hidden, found) > 0 && (refused || loaded->route == FOUND_IN_LIBRARY_PATH)) {
        fault.rule = RULE_SHADOWED_LIBRARY;
        fault.fix = fix = advise_on_shadow(check, loaded);
        check_add(check, &fault, "%s %s is found through %s before the %s in %s%s", loaded->name,
                  version_format(found).text, route_get_name(loaded->route),
                  version_format(hidden).text, loaded->shadowed->parent->path,
                  refused ? ", and the framework refuses a cuDNN older than its own build's" : "");
    } else if (refused) {
        fault.rule = RULE_CUDNN_TOO_OLD;
        fault.fix = fix =
            remedy_install_library(check, workload, loaded->name, built, (Version){ 0 });
        check_add(check, &fault, "%s was built for cuDNN %s, and refuses the %s that it loads",
                  workload->title, version_format(built).text, version_format(found).text);
    }
}

/* Whether it can do without one shows only when it runs, and it may search for it in any way. */
static void judge_opened(Check *check, const Workload *workload)
{
    const GPtrArray *opened = workload->file->binary->opened;
    g_autoptr(GPtrArray) absent = text_array_new();
    for (guint i = 0; i < opened->len; i++) {
        const char *name = opened->pdata[i];
        if (name_has_prefix_in(name, STRINGS("libcublas", "libcudnn", "libcufft", "libcusolver")) &&
            !find_anywhere(check, name))
            text_array_add_once(absent, name);
    }
    if (!absent->len)
        return;
    g_autofree char *fix = remedy_install_libraries(check, workload, absent);
    g_autofree char *list = text_array_join(absent, ", ");
    check_add(check, &(Fault){ RULE_MISSING_LIBRARY, .path = workload->file->path, .fix = fix },
              "%s opens %s by name, which the image lacks", workload->title, list);
}

static void judge_workload(Check *check, const Workload *workload)
{
    for (Verdict level = VERDICT_FAIL; level > VERDICT_PASS; level--)
        judge_missing(check, workload, level);
    if (workload->is_main && !workload->framework)
        judge_opened(check, workload);
    /* Nobody installs a GPU extension that they do not mean to import. */
    judge_unmet(check, workload,
                workload->is_main || workload->file == check->entrypoint ||
                    (!workload->framework && file_is_python_module(workload->file)));
    for (guint i = 0; workload->framework && i < workload->map->loaded->len; i++)
        judge_version(check, workload, workload->map->loaded->pdata[i]);
}

/* The main workloads' strongest need of a file, or NULL if none of them loads it. */
static const Loaded *find_in_main_workloads(const Check *check, const InventoryFile *file)
{
    const Loaded *strongest = NULL;
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        const Loaded *loaded = workload->is_main ? link_map_find_file(workload->map, file) : NULL;
        if (loaded && (!strongest || loaded->need == LOAD_REQUIRED))
            strongest = loaded;
    }
    return strongest;
}

static char *advise_on_defect(const Check *check, const InventoryFile *file)
{
    PackageOrigin installer = remedy_get_installer(file);
    if (installer == ORIGIN_OTHER)
        return remedy_step(check, "copy or build it again, or if it is not needed, remove it", "rm",
                           file->path);
    const Package *package = file->owner->package;
    g_autofree char *advice = g_strdup_printf("install %s again", package->name);
    g_autofree char *spec = g_strconcat(package->name, "==", package->version, NULL);
    PipChange change = { STRINGS(spec), .reinstall = true };
    return remedy_join(advice, installer == ORIGIN_PIP ? snippet_pip(&check->file, &change) : NULL);
}

static void judge_defect(Check *check, const InventoryFile *file)
{
    const Loaded *loaded = find_in_main_workloads(check, file);
    g_autofree char *fix = advise_on_defect(check, file);
    Fault fault = { RULE_MALFORMED_BINARY, .path = file->path, .fix = fix };
    fault.fails = file == check->entrypoint || (loaded && loaded->need == LOAD_REQUIRED);
    check_add(check, &fault, "an ELF file is truncated or malformed: %s", file->binary->defect);
}

static bool is_judged_already(const Check *check, const InventoryFile *file)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->file == file ||
            (workload->framework && link_map_find_file(workload->map, file)))
            return true;
    }
    return find_in_main_workloads(check, file) != NULL;
}

/* What does not use the GPU can still be built for a newer system than the image is. */
static void judge_other_binary(Check *check, const InventoryFile *file)
{
    if (file_is_from_nvidia(file) || !loader_accepts(check->loader, file->binary) ||
        is_judged_already(check, file))
        return;
    g_autoptr(LinkMap) map = link_map_in_context(check, file);
    g_autofree char *title = g_strdup(file->owner ? file->owner->package->name : file->name);
    Workload other = { .title = title, .file = file, .map = map };
    judge_unmet(check, &other,
                file == check->entrypoint ||
                    (file_is_python_module(file) && strstr(file->name, "cuda")));
    if (file == check->entrypoint)
        judge_missing(check, &other, VERDICT_FAIL);
}

void judge_libraries(Check *check)
{
    if (!check->inventory)
        return;
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->map)
            judge_workload(check, workload);
    }
    for (guint i = 0; i < check->inventory->binaries->len; i++) {
        const InventoryFile *file = check->inventory->binaries->pdata[i];
        if (file_is_never_loaded(file))
            continue;
        if (file->binary->defect)
            judge_defect(check, file);
        else
            judge_other_binary(check, file);
    }
}
