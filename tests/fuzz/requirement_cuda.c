/* The part of the `requirement` target that reads NVIDIA_REQUIRE_*, ranges, sizes and tables. */
#include "tests/fuzz/fuzz.h"

#include "builder/cuda/require.h"
#include "builder/cuda/tables.h"
#include "support/size.h"
#include "support/text.h"

static Requirement judge(const char *start, const char *expression)
{
    g_autoptr(Target) target = target_new();
    Node *node = target_add_node(target);
    node->driver = version_scan("535.183.01");
    node_add_parsed_gpu(node, &(Gpu){ "T4", 75, .data_centre = true, .brand = "nvidia" });
    g_autofree char *variable = g_strconcat("NVIDIA_REQUIRE_CUDA=", start, expression, NULL);
    require_declared_cuda(STRINGS(variable));
    return require_evaluate(STRINGS(variable), node);
}

void fuzz_nvidia_require(const char *text, G_GNUC_UNUSED size_t size)
{
    Requirement result = judge("", text);
    PROPERTY(result.met == !*result.reason && !(result.met && result.malformed));
    /* An alternative that holds settles it, and one that does not changes nothing. */
    PROPERTY(judge("driver>=535 ", text).met);
    PROPERTY(!text[strspn(text, " ,")] || judge("driver<535 ", text).malformed == result.malformed);
}

/* The program never frees a row. */
static void free_workload(void *item)
{
    WorkloadRow *row = item;
    GStrv lists[] = { row->folders,  row->markers,  row->gpu_files, row->after,
                      row->searches, row->preloads, row->modules,   row->plugins,
                      row->opens,    row->may_open, row->kernels,   row->compilers };
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_strfreev(lists[i]);
    Clue *clues[] = { row->version, row->cuda, row->cudnn, row->gpu_if, row->cpu_if };
    for (size_t i = 0; i < G_N_ELEMENTS(clues); i++) {
        while (clues[i]) {
            g_autofree Clue *clue = clues[i];
            g_clear_pointer(&clue->regex, g_regex_unref);
            clues[i] = clue->next;
        }
    }
    g_free(row);
}

void fuzz_workloads(const char *text, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(free_workload);
    if (!ACCEPTS(table_parse(TABLE_WORKLOADS, "workloads.txt", text, rows, &error)))
        return;
    for (guint i = 0; i < rows->len; i++) {
        const WorkloadRow *row = rows->pdata[i];
        PROPERTY(*row->name && *row->title && *row->folders && *row->markers);
    }
}

void fuzz_range(const char *text, G_GNUC_UNUSED size_t size)
{
    g_autoptr(GError) error = NULL;
    Version version;
    if (ACCEPTS(version_parse(text, &version, &error)))
        PROPERTY(g_str_equal(version_format(version).text, text));

    VersionRange range;
    if (ACCEPTS(version_range_parse(text, &range, &error))) {
        PROPERTY(version_range_contains(&range, range.from));
        PROPERTY(!range.until.count || !version_range_contains(&range, range.until));
    }

    uint64_t bytes, rounded;
    if (ACCEPTS(size_parse(text, &bytes, &error)) && bytes < 900 * 1024 * GIB)
        PROPERTY(size_parse(size_format(bytes).text, &rounded, NULL) &&
                 MAX(bytes, rounded) - MIN(bytes, rounded) <= bytes / 100);
}
