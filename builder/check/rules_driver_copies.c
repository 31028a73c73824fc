/*
 * Does a driver library in the image get in the way of the host's? There are three kinds: the stub
 * for linking, a real driver, and the forward-compatibility library.
 */
#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "builder/cuda/compat.h"
#include "image/config.h"
#include "image/cpu.h"
#include "support/text.h"

typedef enum {
    RANK_UNREACHABLE,
    RANK_AFTER_HOST,  /* in a folder that ldconfig reads after the host's */
    RANK_BESIDE_HOST, /* in the same folder, where ldconfig links to the higher version */
    RANK_BEFORE_HOST, /* in a folder that it reads first */
    RANK_FIRST,       /* on LD_LIBRARY_PATH or an RPATH, so the cache is never asked */
} Rank;

typedef struct {
    const InventoryFile *file;
    Version version;
    Rank rank;
    const char *cause; /* the variable or file that gives it that rank */
    char *fix;
} DriverCopy;

static void driver_copy_clear(DriverCopy *copy)
{
    g_free(copy->fix);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DriverCopy, driver_copy_clear)

static const char *get_triplet(const Check *check)
{
    return cpu_of_config(check->config)->triplet;
}

/* Whether the host's driver is mounted in this folder, which may be NULL. */
static bool receives_host_driver(const Check *check, const InventoryFile *folder)
{
    g_autofree char *multiarch = g_strconcat("/usr/lib/", get_triplet(check), NULL);
    return folder && folder == (inventory_find(check->inventory, multiarch)
                                    ?: inventory_find(check->inventory, "/usr/lib64"));
}

static bool library_path_reaches_host_first(const Check *check, const Loaded *loaded)
{
    g_autofree char *own = g_path_get_dirname(loaded->path);
    g_auto(GStrv) entries =
        g_strsplit_set(config_get_env(check->config, "LD_LIBRARY_PATH"), ":;", -1);
    for (char **entry = entries; *entry; entry++) {
        const InventoryFile *folder = inventory_find(check->inventory, *entry);
        if (receives_host_driver(check, folder))
            return true;
        if (folder == inventory_find(check->inventory, own))
            break;
    }
    return false;
}

static bool rank_by_search_path(const Check *check, DriverCopy *copy, const Loaded *loaded)
{
    if (!loaded || loaded->file != copy->file || loaded->route >= FOUND_IN_CACHE)
        return false;
    if (loaded->route == FOUND_IN_LIBRARY_PATH && library_path_reaches_host_first(check, loaded))
        return false;
    copy->rank = RANK_FIRST;
    if (loaded->route == FOUND_IN_LIBRARY_PATH) {
        copy->cause = "LD_LIBRARY_PATH";
        copy->fix = remedy_leave_library_path(check, loaded->path);
    } else {
        copy->cause = route_get_name(loaded->route);
        copy->fix = remedy_step(check, "remove it", "rm", loaded->path);
    }
    return true;
}

static void rank_by_cache(const Check *check, DriverCopy *copy, const char *soname)
{
    const InventoryFile *folder = copy->file->parent;
    if (receives_host_driver(check, folder)) {
        copy->rank = RANK_BESIDE_HOST;
        copy->cause = folder->path;
        return;
    }
    const GPtrArray *configured = loader_get_configured_folders(check->loader);
    for (guint i = 0; i < configured->len; i++) {
        const ConfiguredFolder *entry = configured->pdata[i];
        const InventoryFile *listed = inventory_find(check->inventory, entry->folder);
        if (listed != folder && inventory_find_in(check->inventory, listed, soname) != copy->file)
            continue;
        /* ldconfig reads its files by name, and the host's driver goes in the triplet's folder. */
        copy->rank = strcmp(entry->source->name, get_triplet(check)) < 0 ? RANK_BEFORE_HOST
                                                                         : RANK_AFTER_HOST;
        copy->cause = entry->source->path;
        g_autofree char *script = g_strdup_printf("\\|^%s/*$|d", entry->folder);
        g_autofree char *quoted_script = snippet_quote(script);
        g_autofree char *quoted_file = snippet_quote(entry->source->path);
        g_autofree char *command =
            g_strdup_printf("sed -i %s %s && ldconfig", quoted_script, quoted_file);
        copy->fix =
            remedy_join("take its folder off the search path", snippet_run(&check->file, command));
        return;
    }
}

static DriverCopy rank_copy(const Check *check, const CudaLibrary *library)
{
    DriverCopy copy = { .file = library->file, .version = library->version };
    g_autofree char *soname = g_strdup_printf("lib%s.so.1", library->name);
    g_autoptr(GPtrArray) candidates = loader_list_candidates(check->loader, soname);
    if (candidates->len && rank_by_search_path(check, &copy, candidates->pdata[0]))
        return copy;
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main && workload->map &&
            rank_by_search_path(check, &copy, link_map_find(workload->map, soname)))
            return copy;
    }
    rank_by_cache(check, &copy, soname);
    if (!copy.fix)
        copy.fix = remedy_step(check, "remove it", "rm", copy.file->path);
    return copy;
}

static bool is_compat_library(const InventoryFile *file)
{
    return !file->binary->is_stub && g_str_has_prefix(file->name, "libcuda.") &&
           (file->binary->compat_note || strstr(file->parent->path, "compat"));
}

static bool hook_turns_on(const Check *check, const DriverCopy *copy, const CheckedNode *node)
{
    g_autoptr(GPtrArray) found = inventory_glob(check->inventory, COMPAT_LIBRARY_PATTERN);
    return found->len == 1 && found->pdata[0] == copy->file &&
           compat_library_is_turned_on(copy->version, copy->file->binary->compat_note,
                                       node->hardware->driver);
}

/* A container that starts with another program than bash or a script never reads NGC's script. */
static bool startup_script_tries(const Check *check, const DriverCopy *copy)
{
    g_autoptr(GPtrArray) found = inventory_glob(check->inventory, NGC_COMPAT_LIBRARY_PATTERN);
    return g_ptr_array_find(found, copy->file, NULL) &&
           inventory_find(check->inventory, NGC_STARTUP_SCRIPT) &&
           (!check->entrypoint || g_str_equal(check->entrypoint->name, "bash"));
}

Version check_get_compat_driver(const Check *check, const CheckedNode *node)
{
    if (compat_library_gpu_support(NULL, node->gpu) == FORWARD_REFUSED)
        return (Version){ 0 };
    if (!check->inventory) {
        /* NVIDIA's bases bring the library of the CUDA version that they declare. */
        bool likely = config_get_env(check->config, "NVIDIA_REQUIRE_CUDA") &&
                      check->target->compat == COMPAT_FORWARD;
        return likely ? cuda_oldest_driver(check_get_cuda(check), COMPAT_NATIVE) : (Version){ 0 };
    }
    g_autoptr(GPtrArray) drivers = inventory_list_libraries(check->inventory, "cuda");
    for (guint i = 0; i < drivers->len; i++) {
        g_auto(DriverCopy) copy = rank_copy(check, drivers->pdata[i]);
        if (is_compat_library(copy.file) &&
            compat_library_accepts(copy.file->binary->compat_note, node->hardware->driver) &&
            version_compare(copy.version, node->hardware->driver) > 0 &&
            (copy.rank >= RANK_BEFORE_HOST || hook_turns_on(check, &copy, node) ||
             startup_script_tries(check, &copy)))
            return copy.version;
    }
    return (Version){ 0 };
}

static void judge_stub(Check *check, const DriverCopy *copy)
{
    /* TensorFlow's official image lists the stubs last, and relies on that. */
    if (copy->rank != RANK_FIRST && copy->rank != RANK_BEFORE_HOST)
        return;
    bool is_cuda = g_str_has_prefix(copy->file->name, "libcuda");
    Fault fault = { RULE_STUB_DRIVER, .fails = copy->rank == RANK_FIRST && is_cuda,
                    .path = copy->file->path, .fix = copy->fix };
    check_add(check, &fault, "through %s, a stub %s found before the host's driver, and %s",
              copy->cause, copy->rank == RANK_FIRST ? "is" : "may be",
              is_cuda ? "every CUDA call then fails with error 34" : "NVML then sees no GPU");
}

static void judge_baked(Check *check, const DriverCopy *copy, const CheckedNode *node)
{
    Version driver = node->hardware->driver;
    int order = version_compare(copy->version, driver);
    if (copy->rank == RANK_UNREACHABLE)
        return;
    bool matches = driver.count && order == 0;
    bool wins = copy->rank >= RANK_BEFORE_HOST ||
                (copy->rank == RANK_BESIDE_HOST && driver.count && order > 0);
    g_autofree char *fix =
        remedy_step(check, "remove it, since the host mounts its own", "rm", copy->file->path);
    Fault fault = { RULE_BAKED_DRIVER, .fails = wins && !matches, .path = copy->file->path,
                    .node = node, .fix = fix };
    check_add(check, &fault, "the image holds a driver of its own%s%s, which %s",
              copy->version.count > 1 ? ", version " : "",
              copy->version.count > 1 ? version_format(copy->version).text : "",
              fault.fails ? "is found before the host's and does not match its kernel module "
                            "(error 803)"
                          : "breaks CUDA on any host where it is found first and the versions "
                            "differ");
}

static void judge_compat(Check *check, const DriverCopy *copy, const CheckedNode *node)
{
    Version driver = node->hardware->driver;
    VersionText version = version_format(copy->version);
    int order = version_compare(copy->version, driver);
    bool always = copy->rank >= RANK_BEFORE_HOST;
    Fault fault = { .fails = true, .path = copy->file->path, .node = node, .fix = copy->fix };

    if (always && (!driver.count || order < 0)) {
        fault.rule = RULE_COMPAT_TOO_OLD;
        fault.fails = driver.count && copy->version.count > 1;
        check_add(check, &fault,
                  "%s always loads the forward-compatibility driver %s, which cannot serve a newer "
                  "host (error 803)",
                  copy->cause, version.text);
        return;
    }
    if (order == 0 || !(always || hook_turns_on(check, copy, node)))
        return;

    g_autofree char *removal = remedy_step(check, "remove it from images for these nodes", "rm -r",
                                           copy->file->parent->path);
    fault.rule = RULE_COMPAT_UNSUPPORTED;
    fault.fix = always ? copy->fix : removal;
    const char *cause = always ? copy->cause : "on an older host, NVIDIA's runtime";
    ForwardSupport support = compat_library_gpu_support(copy->file->binary->compat_note, node->gpu);
    if (support == FORWARD_REFUSED) {
        check_add(check, &fault,
                  "%s loads the forward-compatibility driver %s, which refuses GeForce and TITAN "
                  "cards (error 804)",
                  cause, version.text);
    } else if (!compat_library_accepts(copy->file->binary->compat_note, driver)) {
        check_add(check, &fault,
                  "%s loads the forward-compatibility driver %s, which does not accept hosts on "
                  "branch %u (error 803)",
                  cause, version.text, driver.field[0]);
    } else if (support == FORWARD_UNCERTAIN) {
        fault.fails = false;
        check_add(check, &fault,
                  "%s loads the forward-compatibility driver %s, which may refuse a GPU that is "
                  "not a data-centre one (error 804)",
                  cause, version.text);
    }
}

static void judge_copy(Check *check, const CudaLibrary *library)
{
    g_auto(DriverCopy) copy = rank_copy(check, library);
    if (copy.file->binary->is_stub) {
        judge_stub(check, &copy);
        return;
    }
    for (guint i = 0; i < check->nodes->len; i++) {
        if (is_compat_library(copy.file))
            judge_compat(check, &copy, check->nodes->pdata[i]);
        else
            judge_baked(check, &copy, check->nodes->pdata[i]);
    }
}

void judge_driver_copies(Check *check)
{
    for (guint i = 0; check->inventory && i < check->inventory->libraries->len; i++) {
        const CudaLibrary *library = check->inventory->libraries->pdata[i];
        if (g_strv_contains(STRINGS("cuda", "nvidia-ml"), library->name) &&
            loader_accepts(check->loader, library->file->binary))
            judge_copy(check, library);
    }
}
