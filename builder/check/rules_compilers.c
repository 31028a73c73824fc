/* Does the image have the compilers that its workloads run? builder/smoke/ tries those that it has.
 */
#include <string.h>

#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "image/config.h"
#include "support/text.h"

static bool has_variable(const Check *check, const char *name)
{
    return *(config_get_env(check->config, name) ?: "") != '\0';
}

static const InventoryFile *find_program(const Check *check, const char *name)
{
    return inventory_find_program(check->inventory, config_get_env(check->config, "PATH"), name);
}

static bool has_file_named(const Check *check, const char *pattern)
{
    g_autoptr(GPatternSpec) spec = g_pattern_spec_new(pattern);
    for (guint i = 0; i < check->inventory->files->len; i++) {
        const InventoryFile *file = check->inventory->files->pdata[i];
        if (file->kind == ENTRY_FILE && !file->in_cache &&
            g_pattern_spec_match_string(spec, file->name))
            return true;
    }
    return false;
}

static void judge_triton(Check *check, const Workload *torch)
{
    const InventoryFile *site = torch->framework->folder->parent;
    const InventoryFile *triton = inventory_find_in(check->inventory, site, "triton");
    if (!triton)
        return;
    /* conda's activation script sets CC to a compiler that has the triplet in its name. */
    bool compiler = has_variable(check, "CC") || find_program(check, "gcc") ||
                    find_program(check, "clang") || has_file_named(check, "*-conda-linux-gnu-gcc");
    bool headers = has_file_named(check, "Python.h");
    if (compiler && headers)
        return;
    g_autofree char *fix = remedy_install_c_compiler(&check->file, site, !compiler, !headers);
    /* Triton comes with every PyTorch. Whoever installed half of what it needs meant to use it. */
    CompilerUser user = purpose_find_compiler_user(check->purpose, "cc");
    Fault fault = { RULE_MISSING_COMPILER, .fails = user.need == NEED_ALWAYS,
                    .is_note = !user.title && !compiler, .path = triton->path, .fix = fix };
    check_add(check, &fault,
              "Triton, and so %s, builds its launchers at run time, and the image has no %s",
              user.title && !g_str_equal(user.title, "Triton") ? user.title : "torch.compile",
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
    g_autofree char *wheel = major && major < 13 ? g_strdup_printf("nvidia-cuda-nvcc-cu%u", major)
                                                 : g_strdup("nvidia-cuda-nvcc");
    g_autofree char *fix =
        !workload->framework
            ? g_strdup("copy bin/ptxas and nvvm/libdevice from a devel base to /usr/local/cuda")
            : remedy_join(
                  "install it",
                  remedy_get_installer(workload->file) == ORIGIN_CONDA
                      ? snippet_conda(&check->file, STRINGS("cuda-nvcc-tools"), (Version){ 0 })
                      : snippet_pip(&check->file, &(PipChange){ STRINGS(wheel) }));
    const InventoryFile *file = workload->framework ? workload->framework->folder : workload->file;
    check_add(check, &(Fault){ RULE_MISSING_COMPILER, .path = file->path, .fix = fix },
              "%s compiles kernels with XLA at run time, and the image has no %s", workload->title,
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
    for (const char *const *name = STRINGS("CUDA_HOME", "CUDA_PATH"); *name; name++)
        if (has_variable(check, *name))
            return inventory_find_in(
                check->inventory,
                inventory_find(check->inventory, config_get_env(check->config, *name)), "bin/nvcc");
    return find_program(check, "nvcc")
               ?: inventory_find(check->inventory, "/usr/local/cuda/bin/nvcc");
}

static void judge_nvcc_version(Check *check, const Workload *torch)
{
    const InventoryFile *nvcc = find_nvcc(check);
    Version version = nvcc ? find_nvcc_version(check, nvcc) : (Version){ 0 };
    Version wanted = version_cut(torch->framework->cuda, 2);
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

/* With a target and nothing else for its GPUs, a package that could do without them is not meant
 * to. */
static bool is_needed(const Check *check, CompilerUser user)
{
    return user.need == NEED_ALWAYS ||
           (!target_is_empty(check->target) && !check_has_gpu_code(check));
}

/* The package that runs this compiler, unless it is more likely to be there for the CPU.
 */
static CompilerUser find_package_using(const Check *check, const char *compiler)
{
    CompilerUser user = purpose_find_compiler_user(check->purpose, compiler);
    return user.need > NEED_ON_GPU || is_needed(check, user) ? user : (CompilerUser){ 0 };
}

static void judge_opencl(Check *check)
{
    CompilerUser user = find_package_using(check, "opencl");
    if (!user.title || has_file_named(check, "*nvidia*.icd") ||
        has_variable(check, "OCL_ICD_FILENAMES"))
        return;
    g_autofree char *fix = remedy_join(
        "name the driver's library, which the host mounts",
        snippet_run(&check->file, "mkdir -p /etc/OpenCL/vendors && "
                                  "echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd"));
    Fault fault = { RULE_MISSING_COMPILER, .fails = is_needed(check, user),
                    .path = "/etc/OpenCL/vendors", .fix = fix };
    check_add(check, &fault,
              "%s uses a GPU through OpenCL, and no file tells that of NVIDIA's driver",
              user.title);
}

/* The oldest, since there is no telling which it loads. NULL if there is none. */
static const CudaLibrary *find_nvrtc(const Check *check)
{
    g_autoptr(GPtrArray) all = inventory_list_libraries(check->inventory, "nvrtc");
    const CudaLibrary *oldest = NULL;
    for (guint i = 0; i < all->len; i++) {
        const CudaLibrary *library = all->pdata[i];
        if (library->version.count > 1 &&
            (!oldest || version_compare(library->version, oldest->version) < 0))
            oldest = library;
    }
    return oldest;
}

/* Minor-version compatibility does not cover PTX, so this needs a driver as new as NVRTC. */
static void judge_ptx(Check *check)
{
    CompilerUser user = find_package_using(check, "ptx");
    const CudaLibrary *nvrtc = user.title ? find_nvrtc(check) : NULL;
    for (guint i = 0; nvrtc && i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        Version cuda = version_cut(nvrtc->version, 2);
        if (checked_node_fit_driver(node, cuda) != COMPAT_MINOR ||
            check_get_compat_driver(check, node).count)
            continue;
        Version newest = cuda_newest_for(check->target, COMPAT_NATIVE);
        bool by_conda = remedy_get_installer(nvrtc->file) == ORIGIN_CONDA;
        g_autofree char *name = by_conda
                                    ? g_strdup("cuda-version")
                                    : library_dup_wheel(library_find("libnvrtc"), cuda.field[0]);
        g_autofree char *spec = g_strdup_printf("%s==%s.*", name, version_format(newest).text);
        g_autofree char *fix =
            remedy_join("upgrade the driver, or use an NVRTC that is no newer",
                        by_conda ? snippet_conda(&check->file, STRINGS(spec), newest)
                        : remedy_get_installer(nvrtc->file) == ORIGIN_PIP
                            ? snippet_pip(&check->file, &(PipChange){ STRINGS(spec) })
                            : NULL);
        Fault fault = { RULE_PTX_TOO_NEW, .fails = is_needed(check, user),
                        .path = nvrtc->file->path, .node = node, .fix = fix };
        check_add(check, &fault,
                  "%s compiles its kernels to PTX with NVRTC %s, and these drivers are too old to "
                  "load that (error 222)",
                  user.title, version_format(cuda).text);
    }
}

/* Of a part of the toolkit, which conda has as `spec`. */
static void judge_absence(Check *check, const char *compiler, const char *name, const char *spec)
{
    CompilerUser user = find_package_using(check, compiler);
    if (!user.title)
        return;
    Version cuda = check_get_cuda(check);
    cuda = cuda.count ? cuda : cuda_newest_for(check->target, COMPAT_NATIVE);
    g_autofree char *pin = g_strconcat("cuda-version=", version_format(cuda).text, NULL);
    char *snippet =
        cuda.field[0] >= 12 ? snippet_conda(&check->file, STRINGS(spec, pin), cuda) : NULL;
    g_autofree char *fix = remedy_join(
        snippet ? "start from a devel base, or install it" : "start from a devel base", snippet);
    Fault fault = { RULE_MISSING_COMPILER, .fails = is_needed(check, user), .path = "CUDA_HOME",
                    .fix = fix };
    check_add(check, &fault, "%s runs %s once it uses a GPU, and the image has none", user.title,
              name);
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

/* These have XLA linked in, and are too large to search for its names. */
static const Workload *find_xla_program(const Check *check)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        const Workload *workload = check->workloads->pdata[i];
        if (workload->is_main && workload->file &&
            name_has_prefix_in(workload->file->name,
                               STRINGS("tensorflow_model_server", "libtensorflow")))
            return workload;
    }
    return NULL;
}

void judge_compilers(Check *check)
{
    if (!check->inventory)
        return;
    const Workload *user;
    if ((user = find_user_of(check, "triton")))
        judge_triton(check, user);
    if ((user = find_user_of(check, "nvcc")))
        judge_nvcc_version(check, user);
    if ((user = find_user_of(check, "xla") ?: find_xla_program(check)))
        judge_xla(check, user);
    if (!check_has_cuda(check) && target_is_empty(check->target))
        return;
    if (!find_nvcc(check))
        judge_absence(check, "nvcc", "nvcc", "cuda-nvcc");
    if (!has_file_named(check, "libnvvm.so*") || !has_file_named(check, "libdevice*.bc"))
        judge_absence(check, "nvvm", "libnvvm with libdevice", "cuda-nvcc-impl");
    judge_opencl(check);
    judge_ptx(check);
}
