/* What each framework loads for itself, which no ELF header shows. */
#include <string.h>

#include "builder/inventory/loader_parts.h"

/* From a framework's folder, where NVIDIA's wheels keep their libraries. */
#define WHEEL_FOLDERS "../nvidia/*/lib"

typedef struct {
    Linking linking;
    const Framework *framework;
    const Loaded *program; /* may be NULL */
} Importing;

/* The name under which the framework opens one of NVIDIA's libraries; NULL if that is not known. */
static char *dup_soname(const Framework *framework, const char *name)
{
    if (strstr(name, ".so"))
        return g_strdup(name);
    if (g_str_equal(name, "cudnn"))
        return framework->cudnn.count ? g_strdup_printf("libcudnn.so.%u", framework->cudnn.field[0])
                                      : NULL;
    g_autofree char *plain = g_strdup_printf("lib%s.so", name);
    const LibraryRow *row = library_find(plain);
    return row ? library_dup_soname(row, framework->cuda.field[0]) : NULL;
}

/* The lists that the functions below take may be NULL, as in a row. */
#define WORDS(...) ((char *[]){ __VA_ARGS__, NULL })

static void add_spare_folders(Importing *importing, char *const *patterns)
{
    const Inventory *inventory = importing->linking.loader->inventory;
    for (; patterns && *patterns; patterns++)
        g_ptr_array_extend_and_steal(
            importing->linking.map->spare_folders,
            inventory_glob_in(inventory, importing->framework->folder, *patterns));
}

/* Opens the spare folders' copies by their paths, so that later searches end at them. */
static void preload(Importing *importing, char *const *names, LoadNeed need)
{
    Linking *linking = &importing->linking;
    for (; names && *names; names++) {
        g_autofree char *soname = dup_soname(importing->framework, *names);
        const InventoryFile *file =
            soname ? link_map_find_spare(linking->loader, linking->map, soname) : NULL;
        if (file)
            linking_open_file(linking, importing->program, file, need);
    }
}

static void open_libraries(Importing *importing, const Loaded *user, char *const *names,
                           LoadNeed need)
{
    for (; names && *names; names++) {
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
                           char *const *patterns)
{
    for (; patterns && *patterns; patterns++) {
        g_autoptr(GPtrArray) files =
            inventory_glob_in(importing->linking.loader->inventory, folder, *patterns);
        for (guint i = 0; i < files->len; i++) {
            const InventoryFile *file = files->pdata[i];
            if (file->binary)
                linking_open_file(&importing->linking, user, file, LOAD_ON_DEMAND);
        }
    }
}

/* What is imported first decides which libz and libstdc++ the framework gets. */
static void import_predecessors(Importing *importing)
{
    const Loaded *python = importing->program;
    const Framework *framework = importing->framework;
    if (!python || framework->row->is_r)
        return;
    g_autofree char *zlib =
        g_strconcat("../lib/", python->file->name, "/lib-dynload/zlib.*so", NULL);
    open_on_demand(importing, python, python->file->parent, WORDS(zlib));
    open_on_demand(importing, python, framework->folder, framework->row->after);
}

/* Only the plug-in's source tells whether it preloads the wheels' libraries. */
static void prepare_jax(Importing *importing)
{
    g_autoptr(GPtrArray) plugins =
        inventory_glob_in(importing->linking.loader->inventory, importing->framework->folder,
                          "../jax_plugins/xla_cuda*/__init__.py");
    const char *text = plugins->len ? inventory_file_get_text(plugins->pdata[0]) : NULL;
    if (!text || !strstr(text, "_load_nvidia_libraries"))
        return;
    add_spare_folders(importing, WORDS(WHEEL_FOLDERS));
    preload(importing, importing->framework->row->opens, LOAD_REQUIRED);
    preload(importing, WORDS("nvrtc", "nccl", "cusolver"), LOAD_ON_DEMAND);
}

/* From release 14 it looks among the wheels before it asks the loader, and in the toolkit after. */
static void prepare_cupy(Importing *importing)
{
    const Framework *cupy = importing->framework;
    if (version_scan(cupy->version).field[0] < 14)
        return;
    add_spare_folders(importing, WORDS(WHEEL_FOLDERS));
    preload(importing, cupy->row->opens, LOAD_REQUIRED);
    preload(importing, cupy->row->may_open, LOAD_ON_DEMAND);
    add_spare_folders(importing, WORDS("../../..", "/usr/local/cuda/lib64"));
}

/* It loads the libraries beside Lantern by their paths. */
static void prepare_r_torch(Importing *importing)
{
    const GPtrArray *modules = importing->framework->modules;
    if (modules->len)
        g_ptr_array_add(importing->linking.map->spare_folders,
                        ((InventoryFile *)modules->pdata[0])->parent);
}

/* Does what a row cannot say, before the modules are imported or after. */
static void run_hooks(Importing *importing, bool after_modules)
{
    static const struct {
        const char *name;
        void (*run)(Importing *importing);
        bool after_modules;
    } hooks[] = { { "jax", prepare_jax },
                  { "cupy", prepare_cupy, true },
                  { "r-torch", prepare_r_torch } };
    for (size_t i = 0; i < G_N_ELEMENTS(hooks); i++)
        if (hooks[i].after_modules == after_modules &&
            g_str_equal(hooks[i].name, importing->framework->row->name))
            hooks[i].run(importing);
}

/* Gives the library that goes on to open the driver. */
static const Loaded *import_by_row(Importing *importing)
{
    const WorkloadRow *row = importing->framework->row;
    run_hooks(importing, false);
    add_spare_folders(importing, row->searches);
    preload(importing, row->preloads, LOAD_REQUIRED);
    const Loaded *opener = import_modules(importing, row->opener);
    run_hooks(importing, true);
    open_on_demand(importing, opener, importing->framework->folder, row->plugins);
    open_libraries(importing, opener, row->opens, LOAD_REQUIRED);
    open_libraries(importing, opener, row->may_open, LOAD_ON_DEMAND);
    return opener;
}

/* A wheel may bundle it as libcudnn-74a4c495.so.9.1.0, and leave its parts behind. */
static const Loaded *find_cudnn(const LinkMap *map, const char *soname)
{
    for (guint i = 0; i < map->loaded->len; i++) {
        const Loaded *loaded = map->loaded->pdata[i];
        if (g_str_has_prefix(loaded->name, "libcudnn-") &&
            strstr(loaded->name, strchr(soname, '.')))
            return loaded;
    }
    return link_map_find(map, soname);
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
        const Loaded *shell = find_cudnn(importing->linking.map, versions[i].shell);
        if (!shell || !shell->file || !shell->file->binary->uses_dlopen)
            continue;
        for (const char *const *part = versions[i].parts; *part; part++)
            linking_open_name(&importing->linking, shell, *part, shell->need);
    }
}

LinkMap *link_map_of_framework(const Loader *loader, const Framework *framework)
{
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
    const Loaded *core = import_by_row(&importing);
    open_cudnn_parts(&importing);
    linking_open_name(&importing.linking, core, "libcuda.so.1", LOAD_REQUIRED);
    return importing.linking.map;
}
