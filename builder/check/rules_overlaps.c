/* Has one wheel overwritten another's libraries with some that do not serve in their place? */
#include <string.h>

#include "builder/check/remedy.h"
#include "builder/check/workload.h"
#include "support/text.h"

static bool has_name(const InventoryPackage *package, const char *pattern)
{
    return package->package->origin == ORIGIN_PIP &&
           g_regex_match_simple(pattern, package->package->name, G_REGEX_RAW, 0);
}

static bool names_cuda_major(const InventoryPackage *package)
{
    return has_name(package, "-cu(da)?1[0-9]+x?$");
}

static char *advise_keeping(const Check *check, const char *advice, const InventoryFile *file,
                            const InventoryPackage *kept)
{
    g_autofree char *spec = g_strconcat(kept->package->name, "==", kept->package->version, NULL);
    PipChange change = { STRINGS(spec),
                         STRINGS(file->owner->package->name, file->rival->package->name) };
    return remedy_join(advice, snippet_pip(&check->file, &change));
}

/* Python prefers a module with its own version in the name, so it need not replace the other. */
static bool has_module_in(const InventoryFile *folder, const InventoryPackage *package)
{
    for (guint i = 0; i < folder->children->len; i++) {
        const InventoryFile *file = folder->children->pdata[i];
        if (file->owner == package && file->binary && file_is_python_module(file))
            return true;
    }
    return false;
}

/* Which of two wheels in one layer came last is unknown, but what is left of them shows it. */
static bool judge_cpu_wheel(Check *check, const InventoryFile *file)
{
    bool owner_is_gpu = has_name(file->owner, "-gpu");
    const InventoryPackage *gpu = owner_is_gpu ? file->owner : file->rival;
    const InventoryPackage *cpu = owner_is_gpu ? file->rival : file->owner;
    if (!has_name(gpu, "-gpu") || has_name(cpu, "-gpu") || check_find_framework(check, gpu) ||
        check_find_framework(check, cpu) || package_has_kernels(check->inventory, cpu) ||
        (package_has_kernels(check->inventory, gpu) && !has_module_in(file->parent, cpu)))
        return false;
    g_autofree char *fix = advise_keeping(check, "keep only the CUDA build", file, gpu);
    Fault fault = { RULE_CPU_BUILD, .fails = purpose_includes(check->purpose, gpu),
                    .path = file->path, .fix = fix };
    check_add(check, &fault, "%s has overwritten %s, which will therefore never use the GPU",
              cpu->package->name, gpu->package->name);
    return true;
}

static void judge_cuda_wheels(Check *check, const InventoryFile *file)
{
    const char *first = file->owner->package->name, *second = file->rival->package->name;
    g_autofree char *suffix = g_strdup_printf("%u", check_get_cuda(check).field[0]);
    g_autofree char *fix =
        advise_keeping(check, "keep only the one for the framework's CUDA version", file,
                       strstr(second, suffix) ? file->rival : file->owner);
    /* A package whose name does not say may be for the same CUDA, and then may well work. */
    bool certain = names_cuda_major(file->owner) && names_cuda_major(file->rival);
    Fault fault = { RULE_MIXED_CUDA_WHEELS, .fails = certain, .path = file->path, .fix = fix };
    check_add(check, &fault,
              "%s and %s install the same files, so one %s's have replaced the other's", first,
              second, certain ? "CUDA version" : "package");
}

void judge_overlaps(Check *check)
{
    for (guint i = 0; check->inventory && i < check->inventory->files->len; i++) {
        const InventoryFile *file = check->inventory->files->pdata[i];
        if (!file->owner || !file->rival || file_is_never_loaded(file) ||
            !(file->binary || (g_str_equal(file->name, "__init__.py"))) ||
            g_str_equal(file->owner->package->name, file->rival->package->name))
            continue;
        if (!judge_cpu_wheel(check, file) && file->binary &&
            (names_cuda_major(file->owner) || names_cuda_major(file->rival)))
            judge_cuda_wheels(check, file);
    }
}
