#include "builder/install/conda/cuda.h"

#include <string.h>

#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "support/text.h"

/* cuda126_mkl_…, py3.9_cuda11.7_…, py39_cu117 and gpu_py39… are each some channel's way. */
#define CUDA_BUILD "^.*(cuda|gpu|_cu[0-9]).*$"

/* The packages whose version is a CUDA version, and which CUDA builds depend on. */
static const char *const selectors[] = { "cuda-version", "pytorch-cuda", "cudatoolkit", NULL };

/* A framework's other packages follow these by their dependencies. */
static const struct {
    const char *package;
    const char *family; /* what users call it: a pattern for the names in specs */
} frameworks[] = {
    { "pytorch", "^(py|lib)torch|^torch(vision|audio)|^cpuonly" },
    { "libtorch", "^(py|lib)torch|^torch(vision|audio)|^cpuonly" },
    { "torchvision", "^(py|lib)torch|^torch(vision|audio)|^cpuonly" },
    { "tensorflow-base", "^tensorflow" },
    { "jaxlib", "^jax" },
    { "libxgboost", "xgboost" },
    { "liblightgbm", "lightgbm" },
    { "libfaiss", "faiss" },
    { "onnxruntime", "^onnxruntime" },
    { "llama.cpp", "^llama" },
};

static Version next_major(Version version)
{
    return VERSION_OF(version.field[0] + 1, 0);
}

CondaCudaRange conda_cuda_range_any(void)
{
    g_autoptr(Target) any = target_new();
    return (CondaCudaRange){ .driver =
                                 VERSION_OF(cuda_newest_for(any, COMPAT_MINOR).field[0], 99) };
}

CondaCudaRange conda_cuda_range_for(const Target *target, Version base_cuda)
{
    /* Packages bring no forward-compatibility library. */
    Compat loosest = MIN(target->compat, COMPAT_MINOR);
    Version newest = cuda_newest_for(target, loosest), driver = target_oldest_driver(target);
    if (!newest.count)
        return (CondaCudaRange){ 0 };

    CondaCudaRange range = { newest, cuda_oldest_for(target),
                             VERSION_OF(newest.field[0], newest.field[1] + 1) };
    if (cuda_fit_target(range.until, target, loosest).suits)
        range.until = next_major(newest);
    if (driver.count && driver_native_cuda(driver).count)
        range.driver = driver_native_cuda(driver);
    if (!driver.count && base_cuda.count && conda_cuda_range_allows(&range, base_cuda) &&
        version_compare(next_major(base_cuda), range.until) <= 0) {
        range.driver = version_cut(base_cuda, 2);
        range.until = next_major(base_cuda);
    }
    return range;
}

GStrv conda_cuda_range_dup_specs(const CondaCudaRange *range)
{
    GStrv pins = g_new0(char *, 1);
    for (const char *const *name = selectors; range->until.count && *name; name++) {
        g_autofree char *pin = g_strdup_printf(
            "%s >=%s,<%s", *name, range->from.count ? version_format(range->from).text : "0",
            version_format(range->until).text);
        strv_append(&pins, pin);
    }
    return pins;
}

bool conda_cuda_range_allows(const CondaCudaRange *range, Version cuda)
{
    return range->driver.count && version_compare(cuda, range->from) >= 0 &&
           (!range->until.count || version_compare(cuda, range->until) < 0);
}

Version conda_records_cuda(const json_t *records)
{
    for (const char *const *name = selectors; *name; name++) {
        if (pins_have(records, *name))
            return version_cut(version_scan(pins_find(records, *name).version), 2);
    }
    return (Version){ 0 };
}

bool conda_is_selector(Pin record)
{
    return g_strv_contains(selectors, record.name);
}

bool conda_specs_choose_cuda(const char *const *specs)
{
    for (; *specs; specs++) {
        if (g_regex_match_simple("(^|::)(cuda[\\w-]*|pytorch-cuda)\\s*[=<>~ ]|[=\\s].*cu(da)?_?\\d",
                                 *specs, G_REGEX_CASELESS, 0))
            return true;
    }
    return false;
}

static const char *find_family(Pin record)
{
    for (size_t i = 0; i < G_N_ELEMENTS(frameworks); i++) {
        if (g_strcmp0(record.name, frameworks[i].package) == 0)
            return frameworks[i].family;
    }
    return NULL;
}

bool conda_is_framework(Pin record)
{
    return find_family(record) != NULL;
}

bool conda_is_cuda_build(Pin record)
{
    return g_regex_match_simple(CUDA_BUILD, record.build ?: "", 0, 0);
}

char *conda_dup_cuda_spec(Pin record)
{
    return g_strdup_printf("%s[build=\"" CUDA_BUILD "\"]", record.name);
}

static bool asks_for_cpu(const char *spec, const char *family)
{
    g_autofree char *name = conda_spec_dup_name(spec ?: "");
    return spec && g_regex_match_simple(family, name, 0, 0) && strstr(spec, "cpu");
}

bool conda_cpu_was_chosen(Pin record, const char *const *specs, const json_t *records)
{
    const char *family = find_family(record);
    for (; *specs; specs++) {
        if (asks_for_cpu(*specs, family))
            return true;
    }
    PINS_FOR_EACH (other, records) {
        if (asks_for_cpu(other.name, family) ||
            asks_for_cpu(json_get_text(other.json, "requested_spec"), family))
            return true;
    }
    return false;
}

static bool concerns_cuda(Pin record)
{
    return conda_is_framework(record) || conda_is_cuda_build(record) || conda_is_selector(record) ||
           conda_record_needs(record, "__cuda");
}

json_t *conda_records_without_cuda(const json_t *records)
{
    json_t *neutral = json_array();
    PINS_FOR_EACH (record, records) {
        json_auto_t *closure = conda_records_closure(records, STRINGS(record.name));
        bool concerned = false;
        PINS_FOR_EACH (needed, closure)
            concerned = concerned || concerns_cuda(needed);
        if (!concerned)
            json_array_append(neutral, record.json);
    }
    return neutral;
}
