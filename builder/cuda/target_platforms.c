/* Which CPUs a target's nodes have, and so which images it needs. */
#include "builder/cuda/target.h"

#include <string.h>

#include "support/progress.h"
#include "support/text.h"

static const Platform amd64 = { "linux", "amd64", "" }, arm64 = { "linux", "arm64", "" };

static int compare_platforms(const void *left, const void *right)
{
    const Platform *a = left, *b = right;
    return strcmp(a->architecture, b->architecture) ?: strcmp(a->variant, b->variant);
}

bool target_add_platforms(Target *target, const char *text, GError **error)
{
    g_auto(GStrv) names = g_strsplit(*text ? text : " ", ",", -1);
    for (char **name = names; *name; name++) {
        Platform platform, *slot = target->platforms;
        if (!platform_parse(*name, &platform, error))
            return false;
        while (*slot->os && !platform_equal(slot, &platform))
            slot++;
        if (slot == target->platforms + TARGET_MOST_PLATFORMS)
            return error_set(error, ERROR_USAGE, "that is over the limit of %d platforms",
                             TARGET_MOST_PLATFORMS);
        *slot = platform;
        qsort(target->platforms, (size_t)(slot - target->platforms) + 1, sizeof *slot,
              compare_platforms);
        target->has_x86_hosts |= g_str_equal(platform.architecture, amd64.architecture);
    }
    return true;
}

/* NULL for a bare capability, which implies nothing. */
static const Platform *get_usual_host(const Gpu *gpu)
{
    return gpu->arm_host ? &arm64 : *gpu->brand ? &amd64 : NULL;
}

static bool has_gpu_on(const Target *target, const Platform *host)
{
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    for (guint i = 0; i < gpus->len; i++) {
        if (get_usual_host(&g_array_index(gpus, Gpu, i)) == host)
            return true;
    }
    return false;
}

const Platform *target_get_platform(const Target *target)
{
    if (*target->platforms[0].os)
        return *target->platforms[1].os ? NULL : target->platforms;
    return has_gpu_on(target, &arm64) && !has_gpu_on(target, &amd64) ? &arm64 : NULL;
}

char *target_describe_platforms(const Target *target)
{
    g_autoptr(GPtrArray) names = text_array_new();
    for (const Platform *platform = target->platforms; *platform->os; platform++)
        g_ptr_array_add(names, platform_to_text(platform));
    return names->len ? text_array_join(names, ",") : NULL;
}

const Cpu *target_get_cpu(const Target *target)
{
    const Platform *platform = target ? target_get_platform(target) : NULL;
    return platform ? cpu_of_platform(*platform) : cpu_of_host();
}

static void drop_gpus_on(Target *target, const Platform *host)
{
    for (guint i = target->nodes->len; i-- > 0;) {
        GArray *gpus = ((Node *)target->nodes->pdata[i])->gpus;
        bool had_any = gpus->len;
        for (guint j = gpus->len; j-- > 0;) {
            if (get_usual_host(&g_array_index(gpus, Gpu, j)) == host)
                g_array_remove_index(gpus, j);
        }
        if (had_any && !gpus->len)
            g_ptr_array_remove_index(target->nodes, i);
    }
}

/* An H100 may sit in an Arm host too, so it leaves Arm's part only if both have another home. */
static Target *take_part(const Target *target, const Platform *platform, bool has_x86_hosts)
{
    Target *part = target_dup(target);
    memset(part->platforms, 0, sizeof part->platforms);
    part->platforms[0] = *platform;
    part->has_x86_hosts = false;
    if (!has_gpu_on(target, &arm64))
        return part;
    if (g_str_equal(platform->architecture, arm64.architecture)) {
        if (has_x86_hosts)
            drop_gpus_on(part, &amd64);
    } else if (has_gpu_on(target, &amd64) || has_gpu_on(target, NULL)) {
        drop_gpus_on(part, &arm64);
    } else {
        progress_warn("the target's GPUs have arm64 hosts, but the platform is %s",
                      platform->architecture);
    }
    return part;
}

GPtrArray *target_split(const Target *target)
{
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)target_free);
    for (const Platform *platform = target->platforms; *platform->os; platform++)
        g_ptr_array_add(parts, take_part(target, platform, target->has_x86_hosts));
    if (!parts->len && has_gpu_on(target, &arm64) && has_gpu_on(target, &amd64)) {
        g_ptr_array_add(parts, take_part(target, &amd64, true));
        g_ptr_array_add(parts, take_part(target, &arm64, true));
    }
    if (!parts->len)
        g_ptr_array_add(parts, target_dup(target));
    return parts;
}

bool target_require_one_platform(Target *target, GError **error)
{
    g_autoptr(GPtrArray) parts = target_split(target);
    if (parts->len > 1) {
        error_set(error, ERROR_USAGE,
                  "the target has several platforms, and this command takes one");
        return error_hint(
            error, "run it for each, with --platform linux/amd64 and --platform linux/arm64");
    }
    Target *part = parts->pdata[0], whole = *target;
    *target = *part;
    *part = whole;
    return true;
}

static bool has_node(const Target *target, Version driver, const Gpu *gpu)
{
    for (guint i = 0; i < target->nodes->len; i++) {
        const Node *node = target->nodes->pdata[i];
        bool has_gpu = !gpu;
        for (guint j = 0; gpu && j < node->gpus->len; j++)
            has_gpu |= g_str_equal(g_array_index(node->gpus, Gpu, j).name, gpu->name);
        if (has_gpu && (!driver.count || version_compare(node->driver, driver) == 0))
            return true;
    }
    return false;
}

bool target_is_part_of(const Target *part, const Target *whole)
{
    if (target_is_empty(part) != target_is_empty(whole) || part->compat != whole->compat ||
        target_get_cpu(part) != target_get_cpu(whole))
        return false;
    for (guint i = 0; i < part->nodes->len; i++) {
        const Node *node = part->nodes->pdata[i];
        for (guint j = 0; j < MAX(node->gpus->len, 1); j++) {
            if (!has_node(whole, node->driver,
                          node->gpus->len ? &g_array_index(node->gpus, Gpu, j) : NULL))
                return false;
        }
    }
    return true;
}
