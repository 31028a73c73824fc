/* Recognises each framework by its files, and reads how it was built. */
#include <string.h>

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

/* The first group of the first match, or NULL. `text` may be NULL, and need not be UTF-8. */
static char *capture(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return text && g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

static Version capture_version(const char *pattern, const char *text)
{
    g_autofree char *found = capture(pattern, text);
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
    /* Older jaxlib has the version 0.4.13+cuda11.cudnn86. */
    Version cudnn = capture_version("cudnn(\\d\\d)\\b", tags);
    if (cudnn.count)
        fill_in(&framework->cudnn, VERSION_OF(cudnn.field[0] / 10, cudnn.field[0] % 10));
    Version required = find_requirement(file, "nvidia-cudnn|libcudnn|cudnn");
    if (framework->cudnn.count < 2 && required.count)
        framework->cudnn = version_cut(required, 3);
}

/* Adds the ELF files that the patterns name, from the framework's folder. */
static void add_binaries(const Inventory *inventory, const Framework *framework, GPtrArray *files,
                         const char *const *patterns)
{
    for (; *patterns; patterns++) {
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

/* From a folder in site-packages, where conda keeps the libraries that it splits off. */
#define PREFIX_LIB "../../../"
#define PYTHON_VERSION "^__version__[^=\\n]*= *['\"]([^'\"\\n]+)"

static void read_pytorch(const Inventory *inventory, Framework *framework)
{
    const char *text = inventory_file_get_text(framework->marker);
    framework->version = capture(PYTHON_VERSION, text);
    framework->cuda = capture_version("^cuda\\b[^=\\n]*= *['\"]([\\d.]+)", text);
    framework->flavour = framework->cuda.count ? FRAMEWORK_FOR_CUDA : FRAMEWORK_FOR_CPU;
    const char *const *libraries =
        STRINGS("lib/libtorch_cuda.so", "lib/libtorch_cuda_cu.so", "lib/libtorch_cuda_cpp.so");
    add_binaries(inventory, framework, framework->kernels, libraries);
    if (framework->cuda.count && !framework->kernels->len)
        add_binaries(inventory, framework, framework->kernels,
                     STRINGS(PREFIX_LIB "libtorch_cuda.so"));
    add_binaries(inventory, framework, framework->modules,
                 STRINGS("lib/libtorch_global_deps.so", "_C.*so"));
    add_binaries(inventory, framework, framework->modules, libraries);
}

/* build_info is a dictionary, a list of pairs or a set of variables, depending on the release. */
#define BUILD_INFO(key, value) key "(?:_number)?['\"]? *[:,=] *['\"]?(" value ")"

static void read_tensorflow(const Inventory *inventory, Framework *framework)
{
    const char *text = inventory_file_get_text(framework->marker);
    g_autofree char *for_cuda = capture(BUILD_INFO("is_cuda_build", "True"), text);
    framework->flavour = for_cuda ? FRAMEWORK_FOR_CUDA : FRAMEWORK_FOR_CPU;
    framework->cuda = version_cut(capture_version(BUILD_INFO("cuda_version", "[\\d.]+"), text), 2);
    framework->cudnn = capture_version(BUILD_INFO("cudnn_version", "[\\d.]+"), text);
    const char *const *libraries = STRINGS("libtensorflow_framework.so.?", "libtensorflow_cc.so.?",
                                           "python/_pywrap_tensorflow_internal.so");
    add_binaries(inventory, framework, framework->modules,
                 STRINGS("python/platform/_pywrap_cpu_feature_guard.so",
                         "python/_pywrap_tensorflow_internal.so"));
    add_binaries(inventory, framework, framework->modules, libraries);
    add_binaries(inventory, framework, framework->kernels, libraries);
    add_binaries(inventory, framework, framework->kernels,
                 STRINGS(PREFIX_LIB "libtensorflow_*.so.?"));
}

/* Its CUDA half is a plug-in from 0.4.26 or so, and part of jaxlib before. */
static void read_jax(const Inventory *inventory, Framework *framework)
{
    framework->version = capture("^_?_version_*[^=\\n]*= *['\"]([^'\"\\n]+)",
                                 inventory_file_get_text(framework->marker));
    g_autoptr(GPtrArray) cuda_half = g_ptr_array_new();
    const char *const *patterns =
        STRINGS("../jax_cuda*_plugin/_versions.so", "../jax_plugins/xla_cuda*/xla_cuda_plugin.so",
                "cuda/_*linalg.so");
    add_binaries(inventory, framework, cuda_half, patterns);
    framework->flavour = cuda_half->len ? FRAMEWORK_FOR_CUDA : FRAMEWORK_FOR_CPU;
    add_binaries(inventory, framework, framework->modules, STRINGS("_jax.so", "xla_extension.so"));
    add_binaries(inventory, framework, framework->modules, patterns);
    add_binaries(inventory, framework, framework->kernels, patterns);
    for (guint i = 0; i < cuda_half->len; i++) {
        const InventoryFile *file = cuda_half->pdata[i];
        ask_package(framework, file);
        fill_in(&framework->cuda, capture_cuda_tag(file->parent->name));
    }
}

static void read_cupy(const Inventory *inventory, Framework *framework)
{
    framework->version = capture(PYTHON_VERSION, inventory_file_get_text(framework->marker));
    const char *wheel = inventory_file_get_text(
        inventory_find_in(inventory, framework->folder, ".data/_wheel.json"));
    framework->cuda = capture_version("\"cuda\": *\"([\\d.]+)", wheel);
    const InventoryPackage *owner = framework->marker->owner;
    if (owner && strstr(owner->package->name, "rocm"))
        framework->flavour = FRAMEWORK_FOR_CPU;
    add_binaries(inventory, framework, framework->modules,
                 STRINGS("../cupy_backends/cuda/api/runtime.*so",
                         "../cupy_backends/cuda/api/driver.*so", "_core/core.*so"));
    add_binaries(inventory, framework, framework->kernels,
                 STRINGS("cuda/cub.*so", "cuda/thrust.*so"));
}

static void read_cudf(const Inventory *inventory, Framework *framework)
{
    const char *const *library =
        STRINGS("../libcudf/lib*/libcudf.so", "libcudf.so", PREFIX_LIB "libcudf.so");
    add_binaries(inventory, framework, framework->modules, library);
    add_binaries(inventory, framework, framework->kernels, library);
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

static const struct {
    const char *name;
    const char *title;
    const char *folder;
    const char *marker; /* within the folder */
    void (*read)(const Inventory *inventory, Framework *framework);
} known_frameworks[] = {
    [FRAMEWORK_PYTORCH] = { "torch", "PyTorch", "torch", "version.py", read_pytorch },
    [FRAMEWORK_TENSORFLOW] = { "tensorflow", "TensorFlow", "tensorflow",
                               "python/platform/build_info.py", read_tensorflow },
    [FRAMEWORK_JAX] = { "jax", "JAX", "jaxlib", "version.py", read_jax },
    [FRAMEWORK_CUPY] = { "cupy", "CuPy", "cupy", "_version.py", read_cupy },
    [FRAMEWORK_CUDF] = { "cudf", "cuDF", "cudf", "core/dataframe.py", read_cudf },
    [FRAMEWORK_R_TORCH] = { "r-torch", "R torch", "torch", "DESCRIPTION", read_r_torch },
};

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
    if (framework->kind == FRAMEWORK_R_TORCH)
        return find_interpreter_named(inventory, site, "Rscript");
    bool versioned = site->parent && g_str_has_prefix(site->parent->name, "python");
    char *path = versioned ? find_interpreter_named(inventory, site, site->parent->name) : NULL;
    return path ? path : find_interpreter_named(inventory, site, "python3");
}

/* The last resort: the major version of the CUDA Runtime that its libraries link against. */
static void ask_linker(Framework *framework)
{
    for (guint i = 0; i < framework->modules->len; i++) {
        const InventoryFile *module = framework->modules->pdata[i];
        g_autofree char *needed = text_array_join(module->binary->needed, "\n");
        fill_in(&framework->cuda, capture_version("^libcudart[^.]*\\.so\\.(\\d+)", needed));
    }
}

static char *dup_package_version(const InventoryFile *marker)
{
    const GPtrArray *described = marker->inode->packages;
    const Package *package = marker->owner ? marker->owner->package : NULL;
    if (described && described->len)
        package = described->pdata[0];
    return g_strdup(package ? package->version : "");
}

static Framework *framework_read(const Inventory *inventory, FrameworkKind kind,
                                 const InventoryFile *folder, const InventoryFile *marker)
{
    Framework *framework = g_new(Framework, 1);
    *framework = (Framework){
        .kind = kind,
        .name = known_frameworks[kind].name,
        .title = known_frameworks[kind].title,
        .flavour = FRAMEWORK_FOR_CUDA,
        .folder = folder,
        .marker = marker,
        .modules = g_ptr_array_new(),
        .kernels = g_ptr_array_new(),
    };
    known_frameworks[kind].read(inventory, framework);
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

void inventory_find_frameworks(Inventory *inventory)
{
    inventory->frameworks = g_ptr_array_new_with_free_func(framework_free);
    for (guint i = 0; i < inventory->files->len; i++) {
        const InventoryFile *folder = inventory->files->pdata[i];
        if (!folder->children || folder->in_cache)
            continue;
        for (FrameworkKind kind = 0; kind < G_N_ELEMENTS(known_frameworks); kind++) {
            if (!g_str_equal(folder->name, known_frameworks[kind].folder))
                continue;
            const InventoryFile *marker =
                inventory_find_in(inventory, folder, known_frameworks[kind].marker);
            if (marker && marker->kind == ENTRY_FILE && is_installed(folder, marker))
                g_ptr_array_add(inventory->frameworks,
                                framework_read(inventory, kind, folder, marker));
        }
    }
}
