/* What each framework loads for itself, which no ELF header shows. */
#include <string.h>

#include "builder/inventory/loader_parts.h"
#include "support/text.h"

/* From a framework's folder, where NVIDIA's wheels keep their libraries. */
#define WHEEL_FOLDERS "../nvidia/*/lib"

typedef struct {
    Linking linking;
    const Framework *framework;
    const Loaded *program; /* may be NULL */
} Importing;

/* Libraries are numbered apart from the toolkit. A row holds until the next. */
static const struct {
    const char *name;
    unsigned cuda_major;
    const char *number; /* NULL: the toolkit's major version */
} sonames[] = {
    { "cudart", 11, "11.0" }, { "cudart", 12 },         { "cublas", 11 },
    { "cublasLt", 11 },       { "cufft", 11, "10" },    { "cufft", 12, "11" },
    { "cufft", 13, "12" },    { "curand", 11, "10" },   { "cusolver", 11, "11" },
    { "cusolver", 13, "12" }, { "cusparse", 11, "11" }, { "cusparse", 12, "12" },
    { "nvrtc", 11, "11.2" },  { "nvrtc", 12 },          { "nccl", 11, "2" },
    { "cupti", 12 },          { "nvJitLink", 12 },
};

/* The name under which the framework opens one of NVIDIA's libraries; NULL if that is not known. */
static char *dup_soname(const Framework *framework, const char *name)
{
    unsigned major = framework->cuda.field[0];
    if (g_str_equal(name, "cudnn"))
        return framework->cudnn.count ? g_strdup_printf("libcudnn.so.%u", framework->cudnn.field[0])
                                      : NULL;
    for (size_t i = G_N_ELEMENTS(sonames); i-- > 0;) {
        if (g_str_equal(sonames[i].name, name) && sonames[i].cuda_major <= major)
            return sonames[i].number ? g_strdup_printf("lib%s.so.%s", name, sonames[i].number)
                                     : g_strdup_printf("lib%s.so.%u", name, major);
    }
    return NULL;
}

static void add_spare_folders(Importing *importing, const char *const *patterns)
{
    const Inventory *inventory = importing->linking.loader->inventory;
    for (; *patterns; patterns++)
        g_ptr_array_extend_and_steal(
            importing->linking.map->spare_folders,
            inventory_glob_in(inventory, importing->framework->folder, *patterns));
}

/* Opens the spare folders' copies by their paths, so that later searches end at them. */
static void preload(Importing *importing, const char *const *names, LoadNeed need)
{
    Linking *linking = &importing->linking;
    for (; *names; names++) {
        g_autofree char *soname = dup_soname(importing->framework, *names);
        const InventoryFile *file =
            soname ? link_map_find_spare(linking->loader, linking->map, soname) : NULL;
        if (file)
            linking_open_file(linking, importing->program, file, need);
    }
}

static void open_libraries(Importing *importing, const Loaded *user, const char *const *names,
                           LoadNeed need)
{
    for (; *names; names++) {
        g_autofree char *soname = dup_soname(importing->framework, *names);
        if (soname)
            linking_open_name(&importing->linking, user, soname, need);
    }
}

/* Imports the modules, and gives the first whose name starts with `wanted`, else the last. */
static const Loaded *import_modules(Importing *importing, const char *wanted)
{
    const GPtrArray *modules = importing->framework->modules;
    const Loaded *chosen = NULL, *last = importing->program;
    for (guint i = 0; i < modules->len; i++) {
        const InventoryFile *module = modules->pdata[i];
        last = linking_open_file(&importing->linking, importing->program, module, LOAD_REQUIRED);
        if (!chosen && wanted && g_str_has_prefix(module->name, wanted))
            chosen = last;
    }
    return chosen ? chosen : last;
}

static void open_on_demand(Importing *importing, const Loaded *user, const InventoryFile *folder,
                           const char *pattern)
{
    g_autoptr(GPtrArray) files =
        inventory_glob_in(importing->linking.loader->inventory, folder, pattern);
    for (guint i = 0; i < files->len; i++) {
        const InventoryFile *file = files->pdata[i];
        if (file->binary)
            linking_open_file(&importing->linking, user, file, LOAD_ON_DEMAND);
    }
}

/* What is imported first decides which libz and libstdc++ the framework gets. */
static void import_predecessors(Importing *importing)
{
    const Loaded *python = importing->program;
    FrameworkKind kind = importing->framework->kind;
    if (!python || kind == FRAMEWORK_R_TORCH)
        return;
    g_autofree char *zlib =
        g_strconcat("../lib/", python->file->name, "/lib-dynload/zlib.*so", NULL);
    open_on_demand(importing, python, python->file->parent, zlib);
    if (kind != FRAMEWORK_PYTORCH && kind != FRAMEWORK_TENSORFLOW)
        open_on_demand(importing, python, importing->framework->folder,
                       "../numpy/*core/_multiarray_umath.*so");
}

/* Each of these gives the library that goes on to open the driver. */

/* When its libraries do not load, torch preloads the wheels' and tries again. */
static const Loaded *import_pytorch(Importing *importing)
{
    add_spare_folders(importing, STRINGS(WHEEL_FOLDERS, "../cusparselt/lib"));
    const Loaded *core = import_modules(importing, "libtorch_cuda");
    const InventoryFile *folder = importing->framework->folder;
    open_on_demand(importing, core, folder, "lib/libcaffe2_nvrtc.so");
    open_on_demand(importing, core, folder, "lib/libtorch_cuda_linalg.so");
    return core;
}

/* TensorFlow tries this list at start-up, and ignores the GPUs if any of it is missing. */
static const Loaded *import_tensorflow(Importing *importing)
{
    const Loaded *core = import_modules(importing, "libtensorflow_framework");
    open_libraries(
        importing, core,
        STRINGS("cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cudnn"),
        LOAD_REQUIRED);
    return core;
}

static bool jax_preloads_wheels(const Importing *importing)
{
    g_autoptr(GPtrArray) plugins =
        inventory_glob_in(importing->linking.loader->inventory, importing->framework->folder,
                          "../jax_plugins/xla_cuda*/__init__.py");
    const char *text = plugins->len ? inventory_file_get_text(plugins->pdata[0]) : NULL;
    return text && strstr(text, "_load_nvidia_libraries");
}

/* JAX asks each library of this list for its version, and refuses the GPU if one cannot answer. */
static const Loaded *import_jax(Importing *importing)
{
    const char *const *checked = STRINGS("cudart", "cublas", "cupti", "cusparse", "cufft", "cudnn");
    if (jax_preloads_wheels(importing)) {
        add_spare_folders(importing, STRINGS(WHEEL_FOLDERS));
        preload(importing, checked, LOAD_REQUIRED);
        preload(importing, STRINGS("nvrtc", "nccl", "cusolver"), LOAD_ON_DEMAND);
    }
    const Loaded *core = import_modules(importing, "_versions");
    open_libraries(importing, core, checked, LOAD_REQUIRED);
    open_libraries(importing, core, STRINGS("cusolver"), LOAD_ON_DEMAND);
    return core;
}

/*
 * CuPy compiles every kernel with NVRTC, and opens the rest when first used. From release 14 it
 * looks among the wheels and in conda's prefix before it asks the loader, and in the toolkit after.
 */
static const Loaded *import_cupy(Importing *importing)
{
    const char *const *optional = STRINGS("cublas", "cufft", "curand", "cusolver", "cusparse");
    const Loaded *core = import_modules(importing, NULL);
    if (version_scan(importing->framework->version).field[0] >= 14) {
        add_spare_folders(importing, STRINGS(WHEEL_FOLDERS));
        preload(importing, STRINGS("nvrtc"), LOAD_REQUIRED);
        preload(importing, optional, LOAD_ON_DEMAND);
        add_spare_folders(importing, STRINGS("../../..", "/usr/local/cuda/lib64"));
    }
    open_libraries(importing, core, STRINGS("nvrtc"), LOAD_REQUIRED);
    open_libraries(importing, core, optional, LOAD_ON_DEMAND);
    return core;
}

/* Each of RAPIDS's wheels has a function that preloads its libraries from the others. */
static const Loaded *import_cudf(Importing *importing)
{
    add_spare_folders(importing,
                      STRINGS("../*/lib64", "../*.libs", WHEEL_FOLDERS, "../nvidia/*/lib64"));
    preload(importing, STRINGS("nvJitLink", "nvrtc"), LOAD_REQUIRED);
    return import_modules(importing, NULL);
}

/* It loads the libraries beside Lantern by their paths, and those of a package such as cuda12.8. */
static const Loaded *import_r_torch(Importing *importing)
{
    const GPtrArray *modules = importing->framework->modules;
    if (modules->len)
        g_ptr_array_add(importing->linking.map->spare_folders,
                        ((InventoryFile *)modules->pdata[0])->parent);
    add_spare_folders(importing, STRINGS("../cuda*/lib"));
    return import_modules(importing, NULL);
}

/* From version 8, libcudnn is a shell that opens its parts. Convolutions need these. */
static void open_cudnn_parts(Importing *importing)
{
    static const struct {
        const char *shell;
        const char *parts[5];
    } versions[] = {
        { "libcudnn.so.8", { "libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8" } },
        { "libcudnn.so.9",
          { "libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_engines_precompiled.so.9",
            "libcudnn_heuristic.so.9" } },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(versions); i++) {
        const Loaded *shell = link_map_find(importing->linking.map, versions[i].shell);
        if (!shell || !shell->file || !shell->file->binary->uses_dlopen)
            continue;
        for (const char *const *part = versions[i].parts; *part; part++)
            linking_open_name(&importing->linking, shell, *part, shell->need);
    }
}

LinkMap *link_map_of_framework(const Loader *loader, const Framework *framework)
{
    static const Loaded *(*const importers[])(Importing *) = {
        [FRAMEWORK_PYTORCH] = import_pytorch, [FRAMEWORK_TENSORFLOW] = import_tensorflow,
        [FRAMEWORK_JAX] = import_jax,         [FRAMEWORK_CUPY] = import_cupy,
        [FRAMEWORK_CUDF] = import_cudf,       [FRAMEWORK_R_TORCH] = import_r_torch,
    };
    Importing importing = { { loader, .map = link_map_new() }, framework };
    const InventoryFile *program =
        framework->interpreter ? inventory_find(loader->inventory, framework->interpreter) : NULL;
    if (program && program->binary)
        importing.program = linking_start(&importing.linking, program);
    import_predecessors(&importing);
    if (framework->flavour != FRAMEWORK_FOR_CUDA) {
        import_modules(&importing, NULL);
        return importing.linking.map;
    }
    const Loaded *core = importers[framework->kind](&importing);
    open_cudnn_parts(&importing);
    linking_open_name(&importing.linking, core, "libcuda.so.1", LOAD_REQUIRED);
    return importing.linking.map;
}
