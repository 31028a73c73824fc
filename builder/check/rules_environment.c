/* Does the container start with what CUDA software expects: variables and compilers? */
#include "builder/check/remedy.h"
#include "image/config.h"
#include "support/text.h"

#define GKE_DRIVER_FOLDER "/usr/local/nvidia/lib64"

static const char *get_variable(const Audit *audit, const char *name)
{
    const char *value = config_get_env(audit->config, name);
    return value && *value ? value : NULL;
}

static bool list_has(const char *list, const char *separators, const char *item)
{
    g_auto(GStrv) items = g_strsplit_set(list ?: "", separators, -1);
    for (char **each = items; *each; each++) {
        g_autofree char *plain = g_canonicalize_filename(g_strstrip(*each), "/");
        if (g_str_equal(*item == '/' ? plain : *each, item))
            return true;
    }
    return false;
}

static void judge_nvidia_variables(Audit *audit)
{
    const char *devices = config_get_env(audit->config, "NVIDIA_VISIBLE_DEVICES");
    bool legacy =
        get_variable(audit, "CUDA_VERSION") && !get_variable(audit, "NVIDIA_REQUIRE_CUDA");
    if (devices ? g_strv_contains(STRINGS("", "void", "none"), devices) : !legacy) {
        g_autofree char *fix =
            remedy_set_variable(audit, "set it", "NVIDIA_VISIBLE_DEVICES", "all");
        audit_add(audit,
                  &(Fault){ RULE_NVIDIA_VARIABLES, .path = "NVIDIA_VISIBLE_DEVICES", .fix = fix },
                  "NVIDIA_VISIBLE_DEVICES %s, so the container gets a GPU only if whoever starts "
                  "it asks for one",
                  devices ? "names no GPU" : "is not set");
    }

    const char *wanted = get_variable(audit, "NVIDIA_DRIVER_CAPABILITIES");
    if (!wanted || list_has(wanted, ",", "compute") || list_has(wanted, ",", "all"))
        return;
    g_autofree char *value = g_strconcat("compute,", wanted, NULL);
    g_autofree char *fix =
        remedy_set_variable(audit, "add it", "NVIDIA_DRIVER_CAPABILITIES", value);
    Fault fault = { RULE_NVIDIA_VARIABLES, .fails = true, .path = "NVIDIA_DRIVER_CAPABILITIES",
                    .fix = fix };
    audit_add(audit, &fault,
              "NVIDIA_DRIVER_CAPABILITIES is '%s', without compute, so the host lends no CUDA "
              "driver (unless it uses CDI)",
              wanted);
}

static bool once_searched_gke_folder(const Audit *audit)
{
    size_t i;
    const json_t *step;
    json_array_foreach (json_object_get(audit->config, "history"), i, step) {
        const char *command = json_get_text(step, "created_by") ?: "";
        const char *setting = strstr(command, "ENV LD_LIBRARY_PATH");
        if (setting && strstr(setting, GKE_DRIVER_FOLDER))
            return true;
    }
    return audit->base_config &&
           list_has(config_get_env(audit->base_config, "LD_LIBRARY_PATH"), ":;", GKE_DRIVER_FOLDER);
}

static void judge_gke_folder(Audit *audit)
{
    const char *path = get_variable(audit, "LD_LIBRARY_PATH");
    if (list_has(path, ":;", GKE_DRIVER_FOLDER))
        return;
    g_autofree char *value = g_strjoin(":", GKE_DRIVER_FOLDER, path, NULL);
    g_autofree char *fix = remedy_set_variable(audit, "add it", "LD_LIBRARY_PATH", value);
    bool dropped = once_searched_gke_folder(audit);
    for (guint i = 0; i < audit->hosts->len; i++) {
        const Host *host = audit->hosts->pdata[i];
        if (!dropped && !(host->gpu && g_str_equal(host->gpu->cloud, "gcp")))
            continue;
        Fault fault = { RULE_GKE_DRIVER_PATH, .path = "LD_LIBRARY_PATH",
                        .host = dropped ? NULL : host, .fix = fix };
        audit_add(audit, &fault, "%s " GKE_DRIVER_FOLDER ", where GKE puts the driver",
                  dropped ? "a step took the base's entry off LD_LIBRARY_PATH:"
                          : "LD_LIBRARY_PATH lacks");
    }
}

static const InventoryFile *find_program(const Audit *audit, const char *name)
{
    return inventory_find_program(audit->inventory, get_variable(audit, "PATH"), name);
}

static bool has_file_named(const Audit *audit, const char *pattern)
{
    g_autoptr(GPatternSpec) spec = g_pattern_spec_new(pattern);
    for (guint i = 0; i < audit->inventory->files->len; i++) {
        const InventoryFile *file = audit->inventory->files->pdata[i];
        if (file->kind == ENTRY_FILE && g_pattern_spec_match_string(spec, file->name))
            return true;
    }
    return false;
}

static void judge_triton(Audit *audit, const Workload *torch)
{
    const InventoryFile *triton =
        inventory_find_in(audit->inventory, torch->framework->folder->parent, "triton");
    if (!triton)
        return;
    /* conda's activation script sets CC to a compiler that has the triplet in its name. */
    bool compiler = get_variable(audit, "CC") || find_program(audit, "gcc") ||
                    find_program(audit, "clang") || has_file_named(audit, "*-conda-linux-gnu-gcc");
    bool headers = has_file_named(audit, "Python.h");
    if (compiler && headers)
        return;
    g_autofree char *fix =
        g_strconcat("install what it needs:\napt-get install -y", compiler ? "" : " gcc libc6-dev",
                    headers ? "" : " python3-dev", NULL);
    audit_add(audit, &(Fault){ RULE_MISSING_COMPILER, .path = triton->path, .fix = fix },
              "Triton, and so torch.compile, builds its launchers at run time, and the image has "
              "no %s",
              compiler  ? "Python.h"
              : headers ? "C compiler"
                        : "C compiler and no Python.h");
}

static void judge_xla(Audit *audit, const Workload *workload)
{
    bool assembler = has_file_named(audit, "ptxas");
    bool library = has_file_named(audit, "libdevice*.bc");
    if (assembler && library)
        return;
    unsigned major = workload->cuda.field[0];
    bool from_conda =
        workload->file->owner && workload->file->owner->package->origin == ORIGIN_CONDA;
    g_autofree char *wheel = major && major < 13 ? g_strdup_printf("nvidia-cuda-nvcc-cu%u", major)
                                                 : g_strdup("nvidia-cuda-nvcc");
    g_autofree char *fix = from_conda
                               ? remedy_command("install it", "conda install", "cuda-nvcc-tools")
                               : remedy_command("install it", "pip install", wheel);
    Fault fault = { RULE_MISSING_COMPILER, .path = workload->framework->folder->path, .fix = fix };
    audit_add(audit, &fault, "%s compiles kernels with XLA at run time, and the image has no %s",
              workload->title,
              assembler ? "libdevice"
              : library ? "ptxas"
                        : "ptxas and no libdevice");
}

static Version find_nvcc_version(const Audit *audit, const InventoryFile *nvcc)
{
    if (nvcc->owner && strstr(nvcc->owner->package->name, "cuda"))
        return version_scan(nvcc->owner->package->version);
    const char *text = inventory_file_get_text(
        inventory_find_in(audit->inventory, nvcc->parent, "../version.json"));
    json_auto_t *versions = text ? json_parse(text, strlen(text), NULL) : NULL;
    const char *in_path = strstr(nvcc->path, "/cuda-");
    return version_scan(json_get_text(json_object_get(versions, "cuda"), "version")
                            ?: in_path ? in_path + strlen("/cuda-")
                                       : NULL);
}

/* In the order that torch.utils.cpp_extension looks. */
static const InventoryFile *find_nvcc(const Audit *audit)
{
    const char *home = get_variable(audit, "CUDA_HOME") ?: get_variable(audit, "CUDA_PATH");
    if (home)
        return inventory_find_in(audit->inventory, inventory_find(audit->inventory, home),
                                 "bin/nvcc");
    return find_program(audit, "nvcc")
               ?: inventory_find(audit->inventory, "/usr/local/cuda/bin/nvcc");
}

static void judge_nvcc(Audit *audit, const Workload *torch)
{
    const InventoryFile *nvcc = find_nvcc(audit);
    Version version = nvcc ? find_nvcc_version(audit, nvcc) : (Version){ 0 };
    Version wanted = version_cut(torch->framework->cuda, 2);
    if (!version.count || !wanted.count || version.field[0] == wanted.field[0])
        return;
    g_autofree char *fix = g_strdup_printf(
        "if the image compiles extensions, build on a base with a matching toolkit:\n"
        "cukiln resolve 'nvidia/cuda:%s*-devel-*'",
        version_format(wanted).text);
    audit_add(audit, &(Fault){ RULE_NVCC_MISMATCH, .path = nvcc->path, .fix = fix },
              "nvcc is from CUDA %s and %s is built for CUDA %s, so extensions will not compile",
              version_format(version_cut(version, 2)).text, torch->title,
              version_format(wanted).text);
}

static void judge_compilers(Audit *audit)
{
    const Workload *torch = audit_find_framework(audit, FRAMEWORK_PYTORCH);
    const Workload *xla = audit_find_framework(audit, FRAMEWORK_JAX)
                              ?: audit_find_framework(audit, FRAMEWORK_TENSORFLOW);
    if (torch) {
        judge_triton(audit, torch);
        judge_nvcc(audit, torch);
    }
    if (xla)
        judge_xla(audit, xla);
}

void judge_environment(Audit *audit)
{
    if (audit_has_cuda(audit)) {
        judge_nvidia_variables(audit);
        judge_gke_folder(audit);
        judge_compilers(audit);
    }
}
