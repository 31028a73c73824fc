/* Does the container start with what CUDA software expects: variables, compilers and access? */
#include <sys/stat.h>

#include "builder/check/remedy.h"
#include "builder/inventory/uid_access.h"
#include "image/config.h"
#include "support/text.h"

#define GKE_DRIVER_FOLDER "/usr/local/nvidia/lib64"

static const char *get_variable(const Check *check, const char *name)
{
    const char *value = config_get_env(check->config, name);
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

static void judge_nvidia_variables(Check *check)
{
    const char *devices = config_get_env(check->config, "NVIDIA_VISIBLE_DEVICES");
    bool legacy =
        get_variable(check, "CUDA_VERSION") && !get_variable(check, "NVIDIA_REQUIRE_CUDA");
    if (devices ? g_strv_contains(STRINGS("", "void", "none"), devices) : !legacy) {
        g_autofree char *fix =
            remedy_set_variable(check, "set it", "NVIDIA_VISIBLE_DEVICES", "all");
        check_add(check,
                  &(Fault){ RULE_NVIDIA_VARIABLES, .is_note = !devices,
                            .path = "NVIDIA_VISIBLE_DEVICES", .fix = fix },
                  "NVIDIA_VISIBLE_DEVICES %s, so the container gets a GPU only if whoever starts "
                  "it asks for one",
                  devices ? "names no GPU" : "is not set");
    }

    const char *wanted = get_variable(check, "NVIDIA_DRIVER_CAPABILITIES");
    if (!wanted || list_has(wanted, ",", "compute") || list_has(wanted, ",", "all"))
        return;
    g_autofree char *value = g_strconcat("compute,", wanted, NULL);
    g_autofree char *fix =
        remedy_set_variable(check, "add it", "NVIDIA_DRIVER_CAPABILITIES", value);
    Fault fault = { RULE_NVIDIA_VARIABLES, .fails = true, .path = "NVIDIA_DRIVER_CAPABILITIES",
                    .fix = fix };
    check_add(check, &fault,
              "NVIDIA_DRIVER_CAPABILITIES is '%s', without compute, so the host mounts no CUDA "
              "driver (unless it uses CDI)",
              wanted);
}

static const char *find_video_library(const Binary *binary)
{
    const GPtrArray *lists[] = { binary->needed, binary->opened };
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (guint j = 0; j < lists[i]->len; j++)
            if (name_has_prefix_in(lists[i]->pdata[j], STRINGS("libnvidia-encode.", "libnvcuvid.")))
                return lists[i]->pdata[j];
    return NULL;
}

static void judge_video(Check *check)
{
    const char *wanted = get_variable(check, "NVIDIA_DRIVER_CAPABILITIES") ?: "compute,utility";
    if (list_has(wanted, ",", "video") || list_has(wanted, ",", "all"))
        return;
    g_autofree char *value = g_strconcat(wanted, ",video", NULL);
    g_autofree char *fix =
        remedy_set_variable(check, "add it", "NVIDIA_DRIVER_CAPABILITIES", value);
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        const Binary *binary = workload->is_main && workload->file ? workload->file->binary : NULL;
        const char *library = binary ? find_video_library(binary) : NULL;
        if (library)
            check_add(check,
                      &(Fault){ RULE_NVIDIA_VARIABLES, .path = workload->file->path, .fix = fix },
                      "%s uses %s, which the host mounts only if NVIDIA_DRIVER_CAPABILITIES has "
                      "video (or if it uses CDI)",
                      workload->title, library);
    }
}

static bool once_searched_gke_folder(const Check *check)
{
    size_t i;
    const json_t *step;
    json_array_foreach (json_object_get(check->config, "history"), i, step) {
        const char *command = json_get_text(step, "created_by") ?: "";
        const char *setting = strstr(command, "ENV LD_LIBRARY_PATH");
        if (setting && strstr(setting, GKE_DRIVER_FOLDER))
            return true;
    }
    return check->base_config &&
           list_has(config_get_env(check->base_config, "LD_LIBRARY_PATH"), ":;", GKE_DRIVER_FOLDER);
}

static void judge_gke_folder(Check *check)
{
    const char *path = get_variable(check, "LD_LIBRARY_PATH");
    if (list_has(path, ":;", GKE_DRIVER_FOLDER))
        return;
    g_autofree char *value = g_strjoin(":", GKE_DRIVER_FOLDER, path, NULL);
    g_autofree char *fix = remedy_set_variable(check, "add it", "LD_LIBRARY_PATH", value);
    bool dropped = once_searched_gke_folder(check);
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        if (!dropped && !(node->gpu && g_str_equal(node->gpu->cloud, "gcp")))
            continue;
        Fault fault = { RULE_GKE_DRIVER_PATH, .path = "LD_LIBRARY_PATH",
                        .node = dropped ? NULL : node, .fix = fix };
        check_add(check, &fault, "%s " GKE_DRIVER_FOLDER ", where GKE puts the driver",
                  dropped ? "a step took the base's entry off LD_LIBRARY_PATH:"
                          : "LD_LIBRARY_PATH lacks");
    }
}

static const InventoryFile *find_program(const Check *check, const char *name)
{
    return inventory_find_program(check->inventory, get_variable(check, "PATH"), name);
}

static bool has_file_named(const Check *check, const char *pattern)
{
    g_autoptr(GPatternSpec) spec = g_pattern_spec_new(pattern);
    for (guint i = 0; i < check->inventory->files->len; i++) {
        const InventoryFile *file = check->inventory->files->pdata[i];
        if (file->kind == ENTRY_FILE && g_pattern_spec_match_string(spec, file->name))
            return true;
    }
    return false;
}

/* The first package that was asked for and needs this compiler, or NULL. */
static const CompilerRow *find_asked_user(const Check *check, const char *compiler)
{
    TABLE_FOREACH (CompilerRow, row, TABLE_COMPILERS)
        if (g_str_equal(row->compiler, compiler) &&
            purpose_find_package(check->purpose, row->package))
            return row;
    return NULL;
}

static void judge_triton(Check *check, const Workload *torch)
{
    const InventoryFile *triton =
        inventory_find_in(check->inventory, torch->framework->folder->parent, "triton");
    if (!triton)
        return;
    /* conda's activation script sets CC to a compiler that has the triplet in its name. */
    bool compiler = get_variable(check, "CC") || find_program(check, "gcc") ||
                    find_program(check, "clang") || has_file_named(check, "*-conda-linux-gnu-gcc");
    bool headers = has_file_named(check, "Python.h");
    if (compiler && headers)
        return;
    g_autofree char *fix =
        g_strconcat("install what it needs:\napt-get install -y", compiler ? "" : " gcc libc6-dev",
                    headers ? "" : " python3-dev", NULL);
    /* Triton comes with every PyTorch. Whoever installed half of what it needs meant to use it. */
    const CompilerRow *user = find_asked_user(check, "cc");
    Fault fault = { RULE_MISSING_COMPILER, .fails = user && user->always,
                    .is_note = !user && !compiler, .path = triton->path, .fix = fix };
    check_add(check, &fault,
              "Triton, and so %s, builds its launchers at run time, and the image has no %s",
              fault.fails ? user->package : "torch.compile",
              compiler  ? "Python.h"
              : headers ? "C compiler"
                        : "C compiler and no Python.h");
}

static void judge_xla(Check *check, const Workload *workload)
{
    bool assembler = has_file_named(check, "ptxas");
    bool library = has_file_named(check, "libdevice*.bc");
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
    check_add(check, &fault, "%s compiles kernels with XLA at run time, and the image has no %s",
              workload->title,
              assembler ? "libdevice"
              : library ? "ptxas"
                        : "ptxas and no libdevice");
}

static Version find_nvcc_version(const Check *check, const InventoryFile *nvcc)
{
    if (nvcc->owner && strstr(nvcc->owner->package->name, "cuda"))
        return version_scan(nvcc->owner->package->version);
    const char *text = inventory_file_get_text(
        inventory_find_in(check->inventory, nvcc->parent, "../version.json"));
    json_auto_t *versions = text ? json_parse(text, strlen(text), NULL) : NULL;
    const char *in_path = strstr(nvcc->path, "/cuda-");
    return version_scan(json_get_text(json_object_get(versions, "cuda"), "version")
                            ?: in_path ? in_path + strlen("/cuda-")
                                       : NULL);
}

/* In the order that torch.utils.cpp_extension looks. */
static const InventoryFile *find_nvcc(const Check *check)
{
    const char *home = get_variable(check, "CUDA_HOME") ?: get_variable(check, "CUDA_PATH");
    if (home)
        return inventory_find_in(check->inventory, inventory_find(check->inventory, home),
                                 "bin/nvcc");
    return find_program(check, "nvcc")
               ?: inventory_find(check->inventory, "/usr/local/cuda/bin/nvcc");
}

static void judge_nvcc(Check *check, const Workload *torch)
{
    const InventoryFile *nvcc = find_nvcc(check);
    Version version = nvcc ? find_nvcc_version(check, nvcc) : (Version){ 0 };
    Version wanted = version_cut(torch->framework->cuda, 2);
    const CompilerRow *user = nvcc ? NULL : find_asked_user(check, "nvcc");
    if (user) {
        g_autofree char *spec = g_strdup_printf("cuda-nvcc=%s", version_format(wanted).text);
        g_autofree char *remedy = remedy_command(
            "start from a devel base, or install it with conda", "conda install", spec);
        check_add(check,
                  &(Fault){ RULE_MISSING_COMPILER, .fails = user->always, .path = "CUDA_HOME",
                            .fix = remedy },
                  "%s runs nvcc once it sees a GPU, and the image has none", user->package);
    }
    if (!version.count || !wanted.count || version.field[0] == wanted.field[0])
        return;
    g_autofree char *fix = g_strdup_printf(
        "if the image compiles extensions, build on a base with a matching toolkit:\n"
        "cukiln resolve 'nvidia/cuda:%s*-devel-*'",
        version_format(wanted).text);
    check_add(check, &(Fault){ RULE_NVCC_MISMATCH, .path = nvcc->path, .fix = fix },
              "nvcc is from CUDA %s and %s is built for CUDA %s, so extensions will not compile",
              version_format(version_cut(version, 2)).text, torch->title,
              version_format(wanted).text);
}

/* One framework speaks for all that run the same compiler: the first in the table. */
static const Workload *find_user_of(const Check *check, const char *compiler)
{
    TABLE_FOREACH (WorkloadRow, row, TABLE_WORKLOADS) {
        if (!row->compilers || !g_strv_contains((const char *const *)row->compilers, compiler))
            continue;
        for (guint i = 0; i < check->workloads->len; i++) {
            const Workload *workload = check->workloads->pdata[i];
            if (workload->framework && workload->framework->row == row && workload->map)
                return workload;
        }
    }
    return NULL;
}

static void judge_compilers(Check *check)
{
    const Workload *user;
    if ((user = find_user_of(check, "triton")))
        judge_triton(check, user);
    if ((user = find_user_of(check, "nvcc")))
        judge_nvcc(check, user);
    if ((user = find_user_of(check, "xla")))
        judge_xla(check, user);
}

void judge_environment(Check *check)
{
    if (check_has_cuda(check)) {
        judge_nvidia_variables(check);
        judge_video(check);
        judge_gke_folder(check);
        judge_compilers(check);
    }
}

#define OR_RECIPE "write 'any-uid: true' in a recipe, or "

static void add_uid_fault(Check *check, const char *path, const char *fix, const char *problem)
{
    check_add(check,
              &(Fault){ RULE_ANY_UID, .fails = true, .by_choice = true, .path = path, .fix = fix },
              "under a user ID that the image does not know, %s", problem);
}

static void judge_name(Check *check)
{
    const InventoryFile *passwd =
        check->inventory ? inventory_find(check->inventory, "/etc/passwd") : NULL;
    /* An entrypoint can add the user to a passwd file that is left writable for that purpose. */
    bool adds_itself =
        passwd && unknown_uid_may(passwd, W_OK) && config_get(check->config, "Entrypoint");
    if (get_variable(check, "USER") || get_variable(check, "LOGNAME") || adds_itself)
        return;
    g_autofree char *fix = remedy_set_variable(check, OR_RECIPE "name the user", "USER", "user");
    add_uid_fault(check, "USER", fix,
                  "there is no passwd entry and no USER variable, so Python's "
                  "getpass.getuser() fails, and `import torch` with it");
}

static void judge_home(Check *check)
{
    if (get_variable(check, "HOME") &&
        (!check->inventory ||
         unknown_uid_can_write_in(check->inventory, config_get_env(check->config, "HOME"))))
        return;
    g_autofree char *fix = remedy_set_variable(
        check, OR_RECIPE "use a folder that anyone can write in", "HOME", "/tmp");
    add_uid_fault(check, "HOME", fix, "the home folder is not writable, and caches go there");
}

static void judge_need(Check *check, const InventoryFile *need)
{
    for (const InventoryFile *folder = need; (folder = unknown_uid_find_closed_folder(folder));
         folder = folder->parent) {
        g_autofree char *fix = remedy_command("open it", "chmod a+rx", folder->path);
        add_uid_fault(check, folder->path, fix,
                      "the working directory, the command or a framework is in a folder that "
                      "cannot be entered");
    }
    if (need->children || unknown_uid_may(need, R_OK | (need->mode & S_IXUSR ? X_OK : 0)))
        return;
    g_autofree char *fix =
        remedy_command("open it, in the step that adds it", "chmod a+rX", need->path);
    add_uid_fault(check, need->path, fix,
                  "the command or a part of a framework cannot be read or run");
}

void judge_any_uid(Check *check)
{
    if (!check->policy->any_uid)
        return;
    judge_name(check);
    judge_home(check);
    g_autoptr(GPtrArray) needs =
        check->inventory ? unknown_uid_list_needs(check->inventory, check->config) : NULL;
    for (guint i = 0; needs && i < needs->len; i++)
        judge_need(check, needs->pdata[i]);
}
