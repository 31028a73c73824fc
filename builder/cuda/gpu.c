#include "builder/cuda/gpu.h"

#include <string.h>

#include "builder/cuda/tables.h"
#include "support/text.h"

enum {
    LONGEST_NAME = 128
};

Version capability_to_version(int capability)
{
    return VERSION_OF((unsigned)capability / 10, (unsigned)capability % 10);
}

Gpu gpu_of_capability(const char *name, int capability)
{
    Gpu gpu = { .capability = capability };
    g_strlcpy(gpu.name, name, sizeof gpu.name);
    if (g_regex_match_simple("GeForce", name, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        g_strlcpy(gpu.brand, "geforce", sizeof gpu.brand);
    gpu.data_centre = !*gpu.brand;
    return gpu;
}

static void rewrite(char **text, const char *expression, const char *replacement)
{
    g_autoptr(GRegex) regex = g_regex_new(expression, G_REGEX_RAW, 0, NULL);
    g_autofree char *before = *text;
    *text = g_regex_replace(regex, before, -1, 0, replacement, 0, NULL);
}

/* "8x NVIDIA GeForce RTX4090" and "gpu:rtx_4090" both give "RTX 4090". */
static char *dup_model_words(const char *name)
{
    char *words = g_ascii_strup(name, -1);
    rewrite(&words, "[^A-Z0-9]+", " ");
    rewrite(&words, "^ ?\\d{1,2} ?X ?(?=[A-Z])", "");
    rewrite(&words, "\\b(NVIDIA|TESLA|GEFORCE|GRID|GPU)\\b ?", "");
    rewrite(&words, "\\b(RTX|GTX|TITAN|QUADRO)(?=\\w)", "\\1 ");
    rewrite(&words, "(\\bPRO(?=\\d)|\\d(?=TI|ADA|SUPER))", "\\1 ");
    return g_strstrip(words);
}

/* Gives each word the letter case that it has in the table: "RTX 6000 Ada". */
static Gpu gpu_of_row(const GpuRow *row, const char *words)
{
    Gpu gpu = { .capability = row->capability, .arm_host = row->arm_host };
    g_strlcpy(gpu.brand, row->brand ?: "", sizeof gpu.brand);
    gpu.data_centre = g_strv_contains(STRINGS("tesla", "nvidia"), gpu.brand);

    g_auto(GStrv) parts = g_strsplit(words, " ", 0);
    for (char **word = parts; *word; word++) {
        const char *spelling = strcasestr(row->model.text, *word);
        if (spelling)
            memcpy(*word, spelling,
                   strlen(*word)); /* NOLINT(bugprone-not-null-terminated-result) */
    }
    g_autofree char *name = g_strjoinv(" ", parts);
    g_strlcpy(gpu.name, name, sizeof gpu.name);
    return gpu;
}

/* The row that the first words name. `*length` is how much of them it covers. */
static const GpuRow *find_model(const char *words, int *length)
{
    TABLE_FOREACH (GpuRow, row, TABLE_GPUS) {
        g_autoptr(GMatchInfo) match = NULL;
        if (g_regex_match(row->model.regex, words, 0, &match)) {
            g_match_info_fetch_pos(match, 0, NULL, length);
            return row;
        }
    }
    return NULL;
}

/* A name that nvidia-smi cut short is good if all that it could be have one capability. */
static bool complete_model(const char *words, Gpu *gpu)
{
    const GpuRow *found = NULL;
    TABLE_FOREACH (GpuRow, row, TABLE_GPUS) {
        g_autoptr(GMatchInfo) match = NULL;
        g_regex_match(row->model.regex, words, G_REGEX_MATCH_PARTIAL_SOFT, &match);
        /* The dots take more room than one letter, so "RTX 6000..." is no RTX 6000D. */
        if (!g_match_info_is_partial_match(match) || strlen(row->model.text) == strlen(words) + 1)
            continue;
        if (found && found->capability != row->capability)
            return false;
        found = row;
    }
    if (!found)
        return false;
    *gpu = gpu_of_row(found, words);
    g_strlcat(gpu->name, "...", sizeof gpu->name);
    return true;
}

/* What follows a model is memory or form, as in "H100 80GB HBM3", unless it is a second model. */
static bool names_another_model(const char *rest)
{
    int length;
    for (const char *gap = strchr(rest, ' '); gap; gap = strchr(gap + 1, ' '))
        if (g_ascii_isalpha(gap[1]) && find_model(gap + 1, &length))
            return true;
    return false;
}

static char *dup_suggestions(const char *text, const char *words)
{
    g_auto(GStrv) names = NULL;
    g_autoptr(GPtrArray) fuller = g_ptr_array_new();
    TABLE_FOREACH (GpuRow, row, TABLE_GPUS) {
        if (strpbrk(row->model.text, "[(\\?"))
            continue;
        strv_append(&names, row->model.text);
        if (strchr(words, ' ') && g_str_match_string(words, row->model.text, FALSE))
            g_ptr_array_add(fuller, (char *)row->model.text);
    }
    if (fuller->len)
        return text_array_join(fuller, " or ");

    g_auto(GStrv) types = NULL;
    TABLE_FOREACH (InstanceRow, row, TABLE_INSTANCES)
        strv_append(&types, row->type.text);
    const char *dot = strchr(text, '.');
    g_autofree char *type = dot ? g_strdup_printf("%.*s.*", (int)(dot - text), text) : NULL;
    return g_strdup(text_nearest(words, (const char *const *)names)
                        ?: text_nearest(type ?: text, (const char *const *)types));
}

static int scan_memory(const char *words)
{
    g_autoptr(GRegex) regex = g_regex_new("\\b\\d{1,3}(?= ?GI?B\\b)", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    int start;
    if (!g_regex_match(regex, words, 0, &match) || !g_match_info_fetch_pos(match, 0, &start, NULL))
        return 0;
    return (int)g_ascii_strtoll(words + start, NULL, 10);
}

static bool parse_model(const char *text, Gpu *gpu, GError **error)
{
    g_autofree char *words = dup_model_words(text);
    int length;
    const GpuRow *row = find_model(words, &length);
    if (row && names_another_model(words + length)) {
        error_set(error, ERROR_USAGE, "'%s' names more than one GPU", text);
        return error_hint(error, "list them one by one");
    }
    if (row) {
        int memory_gib = scan_memory(words + length);
        words[length] = '\0';
        *gpu = gpu_of_row(row, words);
        gpu->memory_gib = memory_gib;
        return true;
    }

    if (g_str_has_suffix(text, "...")) {
        if (*words && complete_model(words, gpu))
            return true;
        error_set(error, ERROR_USAGE, "the name '%s' is cut too short to tell the GPU", text);
        return error_hint(error, "'nvidia-smi -L' prints it in full");
    }
    g_autofree char *suggestions = dup_suggestions(text, words);
    error_set(error, ERROR_USAGE, "unknown GPU or instance type '%s'", text);
    if (suggestions)
        error_hint(error, "did you mean %s? A compute capability, such as sm_90, also works",
                   suggestions);
    return error_hint(error, "name a model (T4, RTX 4090), an instance type that has GPUs "
                             "(g5.xlarge) or a compute capability (sm_90)");
}

static const InstanceRow *find_instance(const char *text)
{
    /* SageMaker puts "ml." before AWS's types, and Azure's are often written without a tier. */
    g_autofree char *with_tier = g_strdelimit(g_strconcat("Standard_", text, NULL), " ", '_');
    const char *plain = g_str_has_prefix(text, "ml.") ? text + strlen("ml.") : text;
    TABLE_FOREACH (InstanceRow, row, TABLE_INSTANCES)
        if (g_regex_match(row->type.regex, plain, 0, NULL) ||
            g_regex_match(row->type.regex, with_tier, 0, NULL))
            return row;
    return NULL;
}

/* 0 if the text is no capability. */
static int scan_capability(const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new("^(?:sm|compute|cc)?[-_ ]?([1-9]\\d?)\\.?(\\d)[af]?$",
                                          G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, text, 0, &match))
        return 0;
    g_autofree char *digits = g_match_info_expand_references(match, "\\1\\2", NULL);
    return (int)g_ascii_strtoll(digits, NULL, 10);
}

static bool parse_capability(const char *text, int capability, Gpu *gpu, GError **error)
{
    bool family_known = false, newer_than_all = true;
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES) {
        family_known |= row->capability / 10 == capability / 10 && row->capability <= capability;
        newer_than_all &= row->capability < capability;
    }
    /* A bare 535 is a driver in the wrong place, not the capability 53.5. */
    if (!family_known && !(newer_than_all && text[strspn(text, "0123456789")])) {
        error_set(error, ERROR_USAGE, "no GPU has the compute capability '%s'", text);
        return error_hint(error, "'nvidia-smi --query-gpu=compute_cap --format=csv' prints it");
    }
    g_autofree char *name = g_strdup_printf("sm_%d", capability);
    *gpu = gpu_of_capability(name, capability);
    return true;
}

bool gpu_parse(const char *text, Gpu *gpu, GError **error)
{
    if (strlen(text) > LONGEST_NAME)
        return error_set(error, ERROR_USAGE, "a GPU's name has at most %d bytes", LONGEST_NAME);
    g_autofree char *name = g_strstrip(g_strdup(text));

    int capability = scan_capability(name);
    if (capability)
        return parse_capability(name, capability, gpu, error);
    const InstanceRow *instance = find_instance(name);
    if (!parse_model(instance ? instance->gpu : name, gpu, error))
        return false;
    if (instance)
        g_strlcpy(gpu->cloud, instance->cloud, sizeof gpu->cloud);
    return true;
}

GArray *gpu_list_generations(void)
{
    GArray *gpus = g_array_new(FALSE, FALSE, sizeof(Gpu));
    TABLE_FOREACH (CapabilityRow, row, TABLE_CAPABILITIES) {
        guint place = 0;
        while (place < gpus->len && g_array_index(gpus, Gpu, place).capability < row->capability)
            place++;
        Gpu gpu = gpu_of_capability(row->example ?: "", row->capability);
        if (row->example)
            g_array_insert_val(gpus, place, gpu);
    }
    return gpus;
}

/* Its own row, or else the largest of its capability, or else the largest of all. */
static const MemoryRow *find_memory(const Gpu *gpu)
{
    const MemoryRow *alike = NULL, *largest = NULL;
    TABLE_FOREACH (MemoryRow, row, TABLE_MEMORY) {
        if (g_regex_match(row->model.regex, gpu->name, 0, NULL))
            return row;
        if (row->capability == gpu->capability && (!alike || row->memory_gib > alike->memory_gib))
            alike = row;
        if (!largest || row->memory_gib > largest->memory_gib)
            largest = row;
    }
    return alike ?: largest;
}

GpuLimits gpu_get_limits(const Gpu *gpu)
{
    LimitsRow nearest = { 0 };
    TABLE_FOREACH (LimitsRow, row, TABLE_LIMITS)
        if (row->capability <= gpu->capability && row->capability > nearest.capability)
            nearest = *row;
    const MemoryRow *row = find_memory(gpu);
    g_assert(row);
    nearest.limits.memory_gib = gpu->memory_gib ?: row->memory_gib;
    nearest.limits.multiprocessors = row->multiprocessors;
    return nearest.limits;
}
