#include "builder/check/workload.h"

#include "builder/cuda/require.h"
#include "builder/inventory/coverage.h"
#include "image/config.h"
#include "support/text.h"

static void workload_free(void *item)
{
    Workload *workload = item;
    g_free(workload->title);
    link_map_free(workload->map);
    g_ptr_array_unref(workload->kernels);
    g_free(workload->support);
    g_free(workload);
}

static Workload *add_workload(Check *check, const char *name, const char *version,
                              const InventoryFile *file)
{
    Workload *workload = g_new0(Workload, 1);
    workload->title = g_strchomp(g_strjoin(" ", name, version, NULL));
    workload->file = file;
    workload->kernels = g_ptr_array_new();
    workload->support = g_new0(Support, check->nodes->len);
    g_ptr_array_add(check->workloads, workload);
    return workload;
}

bool workload_is_for_cuda(const Workload *workload)
{
    return !workload->framework || workload->framework->flavour == FRAMEWORK_FOR_CUDA;
}

char *workload_describe_cuda(const Workload *workload)
{
    VersionText cuda = version_format(workload->cuda);
    return workload->framework || workload->kernels->len ||
                   (workload->file && !workload->file->binary)
               ? g_strdup_printf("%s uses CUDA %s, which", workload->title, cuda.text)
               : g_strdup_printf("CUDA %s", cuda.text);
}

Compat checked_node_fit_driver(const CheckedNode *node, Version cuda)
{
    g_autoptr(GArray) no_gpus = g_array_new(FALSE, FALSE, sizeof(Gpu));
    Node bare = *node->hardware;
    bare.gpus = no_gpus;
    Compat compat = cuda_fit_node(cuda, &bare, COMPAT_MINOR).compat;
    return compat == COMPAT_FORWARD ? COMPAT_NONE : compat;
}

Support workload_get_toolkit_support(const Workload *workload, int capability)
{
    GpuSupport toolkit =
        workload->cuda.count ? cuda_gpu_support(workload->cuda, capability) : GPU_SUPPORTED;
    if (toolkit == GPU_DROPPED)
        return SUPPORT_NONE;
    return toolkit == GPU_NOT_YET_KNOWN && workload->cuda.count > 1 ? SUPPORT_JIT : SUPPORT_UNKNOWN;
}

Support workload_get_support(const Workload *workload, int capability)
{
    Support toolkit = workload_get_toolkit_support(workload, capability);
    if (toolkit == SUPPORT_NONE || !workload->kernels->len)
        return toolkit;
    const InventoryFile *largest = workload->kernels->pdata[0];
    Coverage coverage = coverage_of_binary(largest->binary, capability, (Version){ 0 });
    CoverageKind kind = coverage.kind;
    if (coverage.is_uncertain)
        return SUPPORT_UNKNOWN;
    return kind == COVERAGE_NATIVE ? SUPPORT_NATIVE
           : kind == COVERAGE_JIT  ? SUPPORT_JIT
                                   : SUPPORT_NONE;
}

static void set_cuda(Workload *workload, Version cuda, const char *source)
{
    workload->cuda = version_cut(cuda, 2);
    workload->cuda_source = source;
}

static void use_loaded_runtime(const Check *check, Workload *workload)
{
    for (guint i = 0; i < workload->map->loaded->len; i++) {
        const InventoryFile *file = ((const Loaded *)workload->map->loaded->pdata[i])->file;
        const CudaLibrary *library = file ? inventory_get_library(check->inventory, file) : NULL;
        if (library && g_str_equal(library->name, "cudart") &&
            library->version.count >= MIN(workload->cuda.count, 2) && library->version.count) {
            set_cuda(workload, library->version, file->path);
            return;
        }
    }
}

static int compare_gpu_code_sizes(const void *a, const void *b)
{
    uint64_t first = coverage_sum_sizes((*(InventoryFile *const *)a)->binary);
    uint64_t second = coverage_sum_sizes((*(InventoryFile *const *)b)->binary);
    return (first < second) - (first > second);
}

static void add_framework(Check *check, const Framework *framework)
{
    if (framework->is_ignored)
        return;
    Workload *workload =
        add_workload(check, framework->row->title, framework->version, framework->marker);
    workload->framework = framework;
    if (!workload_is_for_cuda(workload))
        return;
    workload->is_main =
        !framework->row->optional || purpose_includes(check->purpose, framework->marker->owner);
    workload->map = link_map_of_framework(check->loader, framework);
    set_cuda(workload, framework->cuda, workload->file->path);
    use_loaded_runtime(check, workload);
    g_ptr_array_extend(workload->kernels, framework->kernels, NULL, NULL);
    g_ptr_array_sort(workload->kernels, compare_gpu_code_sizes);

    /* A wheel such as cupy-cuda12x names only the major version, and its PTX tells the rest. */
    if (workload->cuda.count == 1 && workload->kernels->len) {
        const InventoryFile *file = workload->kernels->pdata[0];
        Version compiler = cuda_oldest_for_ptx(coverage_newest_ptx(file->binary));
        if (compiler.count && version_has_prefix(compiler, workload->cuda))
            set_cuda(workload, compiler, file->path);
    }
}

static bool is_below(const InventoryFile *file, const InventoryFile *folder)
{
    while (file && file != folder)
        file = file->parent;
    return file != NULL;
}

bool file_is_never_loaded(const InventoryFile *file)
{
    return file->in_cache || strstr(file->path, "/sysroot/");
}

bool file_is_from_nvidia(const InventoryFile *file)
{
    return library_is_from_toolkit(file->name) || library_comes_from_host(file->name) ||
           name_has_prefix_in(file->name, STRINGS("libcuda.", "libnv", "libcufile")) ||
           name_has_prefix_in(file->path, STRINGS("/usr/local/cuda", "/opt/nvidia/")) ||
           strstr(file->path, "-packages/nvidia/") ||
           (file->owner &&
            name_has_prefix_in(file->owner->package->name, STRINGS("cuda-", "nvidia-", "nsight-")));
}

static bool uses_gpu(const Binary *binary)
{
    for (guint i = 0; i < binary->needed->len; i++) {
        const char *name = binary->needed->pdata[i];
        if (library_is_from_toolkit(name) ||
            name_has_prefix_in(name, STRINGS("libcuda.so", "libtorch_cuda", "libc10_cuda")))
            return true;
    }
    return coverage_has_kernels(binary);
}

static const InventoryFile *find_python_of(const Check *check, const InventoryFile *file)
{
    for (; file->parent; file = file->parent) {
        if (g_str_has_prefix(file->parent->name, "python3") &&
            g_str_has_suffix(file->name, "-packages")) {
            g_autofree char *path = g_strconcat("../../bin/", file->parent->name, NULL);
            const InventoryFile *python = inventory_find_in(check->inventory, file->parent, path);
            return python && python->binary ? python : NULL;
        }
    }
    return NULL;
}

LinkMap *link_map_in_context(const Check *check, const InventoryFile *file)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->framework && workload->map && !workload->framework->row->optional &&
            !file->binary->interpreter && is_below(file, workload->framework->folder->parent))
            return link_map_of_extension(check->loader, workload->map, file);
    }
    const InventoryFile *python = file->binary->interpreter ? NULL : find_python_of(check, file);
    if (!python)
        return link_map_of_file(check->loader, file);
    if (!g_hash_table_contains(check->interpreter_maps, python))
        g_hash_table_insert(check->interpreter_maps, (void *)python,
                            link_map_of_file(check->loader, python));
    return link_map_of_extension(check->loader,
                                 g_hash_table_lookup(check->interpreter_maps, python), file);
}

const Loaded *link_map_find_file(const LinkMap *map, const InventoryFile *file)
{
    const Loaded *loaded = map ? link_map_find(map, file->path) : NULL;
    return loaded && loaded->file == file ? loaded : NULL;
}

typedef enum {
    RELATION_NONE,
    RELATION_LOADED, /* a framework loads it, and so answers for its libraries */
    RELATION_OWN,    /* it is part of a framework, whose main libraries speak for it */
} FrameworkRelation;

static FrameworkRelation find_relation(const Check *check, const InventoryFile *file)
{
    FrameworkRelation relation = RELATION_NONE;
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (!workload->framework)
            break;
        bool same_package = file->owner && file->owner == workload->file->owner;
        if (same_package || is_below(file, workload->framework->folder) ||
            g_ptr_array_find(workload->kernels, file, NULL))
            return RELATION_OWN;
        if (link_map_find_file(workload->map, file))
            relation = RELATION_LOADED;
    }
    return relation;
}

static bool links_runtime(const Binary *binary)
{
    for (guint i = 0; i < binary->needed->len; i++)
        if (g_str_has_prefix(binary->needed->pdata[i], "libcudart"))
            return true;
    return false;
}

static bool is_vital(const InventoryFile *file)
{
    const PackageRow *row = package_find_row(file->owner);
    for (char **pattern = row ? row->kernels : NULL; pattern && *pattern; pattern++)
        if (g_pattern_match_simple(*pattern, file->name))
            return true;
    return false;
}

static void add_binary(Check *check, const InventoryFile *file, FrameworkRelation relation)
{
    const PackageRow *row = package_find_row(file->owner);
    const Package *package = file->owner ? file->owner->package : NULL;
    const char *name = package ? package->name : file->name;
    Workload *workload =
        add_workload(check, row ? row->title : name, package ? package->version : "", file);
    if (relation == RELATION_NONE)
        workload->map = link_map_in_context(check, file);
    if (file_is_from_nvidia(file))
        return;
    if (coverage_has_kernels(file->binary))
        g_ptr_array_add(workload->kernels, (void *)file);
    workload->is_extension = binary_extends_framework(file->binary) &&
                             check_has_cuda_framework(check) && !is_vital(file);
    if (!workload->map)
        return;
    /* nvcc links the runtime in by default, and then only the kernels date the toolkit. */
    if (workload->kernels->len && !links_runtime(file->binary) && !file_is_one_of_many_builds(file))
        set_cuda(workload, coverage_get_toolkit(file->binary), file->path);
    if (!workload->cuda.count)
        use_loaded_runtime(check, workload);
}

static void add_binaries(Check *check)
{
    /* Beside a framework, a toolkit library that nothing loads does no harm. */
    bool judge_toolkit = !check_has_cuda_framework(check);
    for (guint i = 0; i < check->inventory->binaries->len; i++) {
        const InventoryFile *file = check->inventory->binaries->pdata[i];
        if (!uses_gpu(file->binary) || file_is_never_loaded(file) ||
            !loader_accepts(check->loader, file->binary))
            continue;
        if (file_is_from_nvidia(file) && !(judge_toolkit && library_is_from_toolkit(file->name)))
            continue;
        FrameworkRelation relation = find_relation(check, file);
        if (relation != RELATION_OWN)
            add_binary(check, file, relation);
    }
}

static guint count_unsuited_nodes(const Check *check, const Workload *workload)
{
    guint count = 0;
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        count +=
            checked_node_fit_driver(node, workload->cuda) > check->target->compat ||
            (node->gpu && workload_get_support(workload, node->gpu->capability) == SUPPORT_NONE);
    }
    return count;
}

/* Of those that suit the target equally well, the first. */
static Workload *choose_main(const Check *check, const GPtrArray *candidates)
{
    Workload *best = NULL;
    for (guint i = 0; i < candidates->len; i++)
        if (!best ||
            count_unsuited_nodes(check, candidates->pdata[i]) < count_unsuited_nodes(check, best))
            best = candidates->pdata[i];
    if (best)
        best->is_main = true;
    return best;
}

static uint64_t measure_kernels(const Workload *workload)
{
    const InventoryFile *file =
        workload->kernels->len ? workload->kernels->pdata[0] : workload->file;
    return file->binary ? coverage_sum_sizes(file->binary) : 0;
}

static int compare_workload_sizes(const void *a, const void *b)
{
    uint64_t first = measure_kernels(*(Workload *const *)a),
             second = measure_kernels(*(Workload *const *)b);
    return (first < second) - (first > second);
}

/* A sample or a test program does not stand in for a library many times its size. */
static void drop_small_candidates(GPtrArray *candidates)
{
    g_ptr_array_sort(candidates, compare_workload_sizes);
    for (guint i = 1; i < candidates->len; i++)
        if (measure_kernels(candidates->pdata[i]) * 4 < measure_kernels(candidates->pdata[0]))
            g_ptr_array_set_size(candidates, (gint)i);
}

static bool choose_among(const Check *check, GPtrArray *candidates)
{
    drop_small_candidates(candidates);
    return choose_main(check, candidates) != NULL;
}

static bool choose_started_binary(const Check *check)
{
    const InventoryFile *entrypoint = check->entrypoint;
    g_autoptr(LinkMap) started = entrypoint ? link_map_of_file(check->loader, entrypoint) : NULL;
    g_autoptr(GPtrArray) loaded = g_ptr_array_new();
    for (guint i = 0; i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        if ((workload->kernels->len || workload->cuda.count) &&
            link_map_find_file(started, workload->file))
            g_ptr_array_add(loaded, workload);
    }
    return choose_among(check, loaded);
}

static bool choose_binary_of(const Check *check, const InventoryPackage *package)
{
    g_autoptr(GPtrArray) own = g_ptr_array_new(), vital = g_ptr_array_new();
    for (guint i = 0; i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        if (!workload->framework && workload->file->owner == package && workload->map &&
            workload->kernels->len && !file_is_one_of_many_builds(workload->file))
            g_ptr_array_add(is_vital(workload->file) ? vital : own, workload);
    }
    return choose_among(check, vital->len ? vital : own);
}

/* For a package with no kernels of its own, such as a binding. Unknown if its name does not say. */
static Version get_named_cuda(const InventoryPackage *installed)
{
    const Package *package = installed->package;
    if (g_str_equal(package->name, "cuda-bindings"))
        return version_cut(version_scan(package->version), 1);
    g_autofree char *major =
        text_replace(package->name, "^(?!nvidia-).*-cu(?:da-?)?(1\\d)x?$|.*", "\\1");
    return version_scan(package->origin == ORIGIN_PIP ? major : NULL);
}

static void add_named_package(Check *check, const InventoryPackage *installed)
{
    Version cuda = get_named_cuda(installed);
    const InventoryFile *record = inventory_find(check->inventory, installed->package->metadata);
    for (guint i = 0; cuda.count && i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        if (workload->file->owner == installed && (workload->is_main || workload->framework))
            return;
    }
    if (!cuda.count || !record)
        return;
    Workload *workload =
        add_workload(check, installed->package->name, installed->package->version, record);
    set_cuda(workload, cuda, record->path);
    workload->is_main = true;
}

static void choose_main_binaries(const Check *check)
{
    bool any = choose_started_binary(check);
    for (guint i = 0; i < check->purpose->packages->len; i++)
        any |= choose_binary_of(check, check->purpose->packages->pdata[i]);
    if (any || check_has_cuda_framework(check))
        return;
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    for (guint i = 0; i < check->workloads->len; i++) {
        Workload *workload = check->workloads->pdata[i];
        if (workload->kernels->len || (workload->framework && workload_is_for_cuda(workload)))
            g_ptr_array_add(all, workload);
    }
    choose_among(check, all);
}

/* What the user installed, with pip or conda or over the base, outranks the base's toolkit. */
static bool was_asked_for(const Check *check, const InventoryFile *file)
{
    PackageOrigin installer = file->owner ? file->owner->package->origin : ORIGIN_OTHER;
    return installer == ORIGIN_PIP || installer == ORIGIN_CONDA ||
           inventory_get_origin(check->inventory, file) != ORIGIN_BASE;
}

static int compare_library_versions(const void *a, const void *b)
{
    return version_compare((*(CudaLibrary *const *)b)->version,
                           (*(CudaLibrary *const *)a)->version);
}

/* The runtimes that the image may be meant to use, newest first, one of each MAJOR.MINOR. */
static GPtrArray *list_runtimes(const Check *check)
{
    g_autoptr(GPtrArray) all = inventory_list_libraries(check->inventory, "cudart");
    g_ptr_array_sort(all, compare_library_versions);
    GPtrArray *runtimes = g_ptr_array_new();
    for (int pass = 0; pass < 2 && !runtimes->len; pass++) {
        Version last = { 0 };
        for (guint i = 0; i < all->len; i++) {
            CudaLibrary *runtime = all->pdata[i];
            Version version = version_cut(runtime->version, 2);
            if (version_compare(version, last) == 0 ||
                (pass == 0 && !was_asked_for(check, runtime->file)))
                continue;
            g_ptr_array_add(runtimes, runtime);
            last = version;
        }
    }
    return runtimes;
}

/* Consumes `libraries`, of whose versions the first `fields` are those of their CUDA. */
static bool add_libraries(Check *check, GPtrArray *libraries, unsigned fields)
{
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    for (guint i = 0; i < libraries->len; i++) {
        const CudaLibrary *library = libraries->pdata[i];
        Workload *workload = add_workload(check, library->title,
                                          version_format(library->version).text, library->file);
        set_cuda(workload, version_cut(library->version, fields), library->file->path);
        g_ptr_array_add(candidates, workload);
    }
    g_ptr_array_unref(libraries);
    return choose_main(check, candidates) != NULL;
}

static bool add_declared_cuda(Check *check)
{
    g_auto(GStrv) env = config_dup_env(check->config);
    Version cuda = require_declared_cuda((const char *const *)env);
    if (!cuda.count)
        return false;
    Workload *workload = add_workload(check, "CUDA", version_format(cuda).text, NULL);
    bool named = config_get_env(check->config, "CUDA_VERSION") != NULL;
    set_cuda(workload, cuda, named ? "CUDA_VERSION" : "NVIDIA_REQUIRE_CUDA");
    workload->is_main = true;
    return true;
}

void workloads_find(Check *check)
{
    check->workloads = g_ptr_array_new_with_free_func(workload_free);
    if (!check->inventory) {
        add_declared_cuda(check);
        return;
    }
    const InventoryFile *started = startup_find_program(check->inventory, check->config);
    check->entrypoint = started && started->binary ? started : NULL;
    for (guint i = 0; i < check->inventory->frameworks->len; i++)
        add_framework(check, check->inventory->frameworks->pdata[i]);
    add_binaries(check);

    choose_main_binaries(check);
    for (guint i = 0; i < check->purpose->packages->len; i++)
        add_named_package(check, check->purpose->packages->pdata[i]);
    /* cuBLAS has the runtime linked in, and the major version of its toolkit. */
    if (!check_get_cuda(check).count && !add_libraries(check, list_runtimes(check), 2) &&
        !add_declared_cuda(check))
        add_libraries(check, inventory_list_libraries(check->inventory, "cublas"), 1);
}
