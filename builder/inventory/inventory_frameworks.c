/* Recognises each row of workloads.txt by its files, and reads how it was built. */
#include <string.h>

#include "builder/inventory/coverage.h"
#include "builder/inventory/inventory_parts.h"
#include "support/text.h"

static void framework_free(void *data)
{
    Framework *framework = data;
    g_free(framework->version);
    g_free(framework->interpreter);
    g_ptr_array_unref(framework->modules);
    g_ptr_array_unref(framework->kernels);
    g_free(framework);
}

/* The first group of the first match, empty if it has none, or NULL. `text` may be NULL. */
static char *capture(const GRegex *regex, const char *text)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!text || !g_regex_match(regex, text, 0, &match))
        return NULL;
    return g_match_info_fetch(match, 1) ?: g_strdup("");
}

static Version capture_version(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autofree char *found = capture(regex, text);
    return version_scan(found);
}

/* 11.8 for the "118" of cu118 or cuda118, and 12 for the "12" of cuda12. */
static Version capture_cuda_tag(const char *text)
{
    Version tag = capture_version("(?<![a-z])cu(?:da)?(\\d{2,3})(?!\\d)", text);
    return tag.field[0] >= 100 ? VERSION_OF(tag.field[0] / 10, tag.field[0] % 10) : tag;
}

static void fill_in(Version *version, Version fallback)
{
    if (!version->count)
        *version = fallback;
}

/* The oldest version that the package which owns `file` accepts of a dependency. */
static Version find_requirement(const InventoryFile *file, const char *name_pattern)
{
    if (!file || !file->owner)
        return (Version){ 0 };
    g_autofree char *all = text_array_join(file->owner->package->requirements, "\n");
    g_autofree char *pattern =
        g_strdup_printf("^(?:%s)(?:-cu\\d+)?(?![\\w-])[^;\\n]*?[>=~]= ?([\\d.]+)", name_pattern);
    return capture_version(pattern, all);
}

/* Fills in what the framework's own files left unknown, from the package that owns `file`. */
static void ask_package(Framework *framework, const InventoryFile *file)
{
    if (!file || !file->owner)
        return;
    const Package *package = file->owner->package;
    g_autofree char *tags = g_strjoin(" ", package->name, package->version, package->build, NULL);
    fill_in(&framework->cuda, capture_cuda_tag(tags));
    fill_in(&framework->cuda, version_cut(find_requirement(file, "nvidia-cuda-runtime"), 2));
    fill_in(&framework->cuda, version_cut(find_requirement(file, "cuda-version"), 1));
    g_autofree char *requirements = text_array_join(package->requirements, "\n");
    fill_in(&framework->cuda, capture_version("^nvidia-cuda-runtime-cu(\\d+)$", requirements));
    /* Older jaxlib has the version 0.4.13+cuda11.cudnn86. */
    Version cudnn = capture_version("cudnn(\\d\\d)\\b", tags);
    if (cudnn.count)
        fill_in(&framework->cudnn, VERSION_OF(cudnn.field[0] / 10, cudnn.field[0] % 10));
    Version required = find_requirement(file, "nvidia-cudnn|libcudnn|cudnn");
    if (framework->cudnn.count < 2 && required.count)
        framework->cudnn = version_cut(required, 3);
}

/* Adds the ELF files that the patterns, which may be NULL, name from the framework's folder. */
static void add_binaries(const Inventory *inventory, const Framework *framework, GPtrArray *files,
                         char *const *patterns)
{
    for (; patterns && *patterns; patterns++) {
        g_autoptr(GPtrArray) matches = inventory_glob_in(inventory, framework->folder, *patterns);
        for (guint i = 0; i < matches->len; i++) {
            InventoryFile *file = matches->pdata[i];
            bool wanted = file->binary && (files != framework->kernels ||
                                           file->binary->fatbins->len || file->binary->defect);
            if (wanted && !g_ptr_array_find(files, file, NULL))
                g_ptr_array_add(files, file);
        }
    }
}

/* The text that a clue's FILE stands for, or NULL. */
static char *dup_evidence(const Inventory *inventory, const Framework *framework, const char *name)
{
    const InventoryPackage *owner = framework->marker->owner;
    if (g_str_equal(name, "package") && owner)
        return g_strjoin(" ", origin_get_name(owner->package->origin), owner->package->name, NULL);
    if (g_str_equal(name, "kernels") && framework->kernels->len)
        return g_strdup(((InventoryFile *)framework->kernels->pdata[0])->name);
    return g_strdup(inventory_file_get_text(
        g_str_equal(name, "marker") ? framework->marker
                                    : inventory_find_in(inventory, framework->folder, name)));
}

/* What the first of the clues that fits captures, or NULL. */
static char *follow(const Inventory *inventory, const Framework *framework, const Clue *clue)
{
    char *found = NULL;
    for (; clue && !found; clue = clue->next) {
        g_autofree char *text = dup_evidence(inventory, framework, clue->file);
        found = capture(clue->regex, text);
    }
    return found;
}

static void read_by_row(const Inventory *inventory, Framework *framework)
{
    const WorkloadRow *row = framework->row;
    g_autofree char *cuda = follow(inventory, framework, row->cuda);
    g_autofree char *cudnn = follow(inventory, framework, row->cudnn);
    framework->version = follow(inventory, framework, row->version);
    framework->cuda = version_scan(cuda);
    framework->cudnn = version_scan(cudnn);
    add_binaries(inventory, framework, framework->modules, row->modules);
    add_binaries(inventory, framework, framework->kernels, row->kernels);

    g_autoptr(GPtrArray) gpu_files = g_ptr_array_new();
    add_binaries(inventory, framework, gpu_files, row->gpu_files);
    g_autofree char *for_gpu = follow(inventory, framework, row->gpu_if);
    g_autofree char *for_cpu = follow(inventory, framework, row->cpu_if);
    if (for_cpu || (row->gpu_if && !for_gpu) || (row->gpu_files && !gpu_files->len)) {
        framework->flavour = FRAMEWORK_FOR_CPU;
        framework->is_ignored = row->optional && !gpu_files->len;
        return;
    }
    for (guint i = 0; i < gpu_files->len; i++) {
        const InventoryFile *file = gpu_files->pdata[i];
        ask_package(framework, file);
        fill_in(&framework->cuda, capture_cuda_tag(file->parent->name));
    }
}

/* conda keeps its libraries in the prefix, where a wheel's neighbour may also have some. */
static void read_torch(const Inventory *inventory, Framework *framework)
{
    if (framework->cuda.count && !framework->kernels->len)
        add_binaries(inventory, framework, framework->kernels,
                     (char *[]){ "../../../libtorch_cuda.so", NULL });
}

/* install_torch() puts the libraries in the package, or in $TORCH_HOME, which could be anywhere. */
static const InventoryFile *find_lantern(const Inventory *inventory, const InventoryFile *folder)
{
    const InventoryFile *lantern = inventory_find_in(inventory, folder, "lib/liblantern.so");
    for (guint i = 0; !lantern && i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        if (g_str_equal(file->name, "liblantern.so") && !file->in_cache)
            lantern = file;
    }
    return lantern && lantern->binary ? lantern : NULL;
}

static void read_r_torch(const Inventory *inventory, Framework *framework)
{
    const InventoryFile *lantern = find_lantern(inventory, framework->folder);
    const InventoryFile *folder =
        lantern ? lantern->parent : inventory_find_in(inventory, framework->folder, "lib");
    const InventoryFile *cuda = inventory_find_in(inventory, folder, "libtorch_cuda.so");
    if (lantern)
        g_ptr_array_add(framework->modules, (void *)lantern);
    if (!cuda || !cuda->binary) {
        bool installed = lantern || inventory_find_in(inventory, folder, "libtorch.so");
        framework->flavour = installed ? FRAMEWORK_FOR_CPU : FRAMEWORK_INCOMPLETE;
        return;
    }
    g_ptr_array_add(framework->modules, (void *)cuda);
    g_ptr_array_add(framework->kernels, (void *)cuda);
    framework->cuda = capture_cuda_tag(
        inventory_file_get_text(inventory_find_in(inventory, folder, "../build-version")));
}

/* What a row cannot say. Each runs after read_by_row(). */
static const struct {
    const char *name;
    void (*read)(const Inventory *inventory, Framework *framework);
} hooks[] = { { "torch", read_torch }, { "r-torch", read_r_torch } };

/* The nearest bin/NAME above `folder`, which is how prefixes are laid out, or else the system's. */
static char *find_interpreter_named(const Inventory *inventory, const InventoryFile *folder,
                                    const char *name)
{
    for (; folder->parent; folder = folder->parent) {
        g_autofree char *path = g_strconcat(folder->path, "/bin/", name, NULL);
        if (inventory_find(inventory, path))
            return g_steal_pointer(&path);
    }
    for (const char *const *prefix = STRINGS("/usr/local", "/usr", "/opt/conda"); *prefix;
         prefix++) {
        g_autofree char *path = g_strconcat(*prefix, "/bin/", name, NULL);
        if (inventory_find(inventory, path))
            return g_steal_pointer(&path);
    }
    return NULL;
}

/* A folder PREFIX/lib/pythonX.Y/site-packages is read by that pythonX.Y alone. */
static char *find_interpreter(const Inventory *inventory, const Framework *framework)
{
    const InventoryFile *site = framework->folder->parent;
    if (framework->row->is_r)
        return find_interpreter_named(inventory, site, "Rscript");
    bool versioned = site->parent && g_str_has_prefix(site->parent->name, "python");
    char *path = versioned ? find_interpreter_named(inventory, site, site->parent->name) : NULL;
    return path ? path : find_interpreter_named(inventory, site, "python3");
}

/* The last resort: the CUDA Runtime that its libraries link against, or else have linked in. */
static void ask_linker(Framework *framework)
{
    for (guint i = 0; i < framework->modules->len; i++) {
        const InventoryFile *module = framework->modules->pdata[i];
        g_autofree char *needed = text_array_join(module->binary->needed, "\n");
        fill_in(&framework->cuda, capture_version("^libcudart[^.]*\\.so\\.(\\d+)", needed));
    }
    if (framework->row->optional && framework->kernels->len)
        fill_in(&framework->cuda,
                coverage_get_toolkit(((InventoryFile *)framework->kernels->pdata[0])->binary));
}

static char *dup_package_version(const InventoryFile *marker)
{
    const GPtrArray *described = marker->inode->packages;
    const Package *package = marker->owner ? marker->owner->package : NULL;
    if (described && described->len)
        package = described->pdata[0];
    return g_strdup(package ? package->version : "");
}

static Framework *framework_read(const Inventory *inventory, const WorkloadRow *row,
                                 const InventoryFile *folder, const InventoryFile *marker)
{
    Framework *framework = g_new(Framework, 1);
    *framework = (Framework){
        .row = row,
        .flavour = FRAMEWORK_FOR_CUDA,
        .folder = folder,
        .marker = marker,
        .modules = g_ptr_array_new(),
        .kernels = g_ptr_array_new(),
    };
    read_by_row(inventory, framework);
    for (size_t i = 0; i < G_N_ELEMENTS(hooks); i++)
        if (g_str_equal(hooks[i].name, row->name))
            hooks[i].read(inventory, framework);
    if (!framework->version)
        framework->version = dup_package_version(marker);
    framework->interpreter = find_interpreter(inventory, framework);
    if (framework->flavour == FRAMEWORK_FOR_CUDA) {
        ask_package(framework, marker);
        ask_linker(framework);
    }
    return framework;
}

/* Other packages have subpackages of these names, and source trees have the same files. */
static bool is_installed(const InventoryFile *folder, const InventoryFile *marker)
{
    if (g_str_equal(marker->name, "DESCRIPTION"))
        return marker->inode->packages && marker->inode->packages->len;
    return g_str_has_suffix(folder->parent->name, "-packages") ||
           (marker->owner && g_str_equal(marker->owner->package->home, folder->parent->path + 1));
}

static Framework *recognise(const Inventory *inventory, const InventoryFile *folder)
{
    TABLE_FOREACH (WorkloadRow, row, TABLE_WORKLOADS) {
        if (!g_strv_contains((const char *const *)row->folders, folder->name))
            continue;
        for (char **pattern = row->markers; *pattern; pattern++) {
            g_autoptr(GPtrArray) markers = inventory_glob_in(inventory, folder, *pattern);
            const InventoryFile *marker = markers->len ? markers->pdata[0] : NULL;
            if (marker && marker->kind == ENTRY_FILE && is_installed(folder, marker))
                return framework_read(inventory, row, folder, marker);
        }
    }
    return NULL;
}

void inventory_find_frameworks(Inventory *inventory)
{
    inventory->frameworks = g_ptr_array_new_with_free_func(framework_free);
    for (guint i = 0; i < inventory->files->len; i++) {
        const InventoryFile *folder = inventory->files->pdata[i];
        Framework *found =
            folder->children && !folder->in_cache ? recognise(inventory, folder) : NULL;
        if (found)
            g_ptr_array_add(inventory->frameworks, found);
    }
}
