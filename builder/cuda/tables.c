#include "builder/cuda/tables.h"

#include <string.h>

#include "support/digest.h"
#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(toolkits_txt, "builder/cuda/data/toolkits.txt");
EMBED_FILE(capabilities_txt, "builder/cuda/data/capabilities.txt");
EMBED_FILE(gpus_txt, "builder/cuda/data/gpus.txt");
EMBED_FILE(memory_txt, "builder/cuda/data/memory.txt");
EMBED_FILE(limits_txt, "builder/cuda/data/limits.txt");
EMBED_FILE(instances_txt, "builder/cuda/data/instances.txt");
EMBED_FILE(frameworks_txt, "builder/cuda/data/frameworks.txt");
EMBED_FILE(families_txt, "builder/cuda/data/families.txt");
EMBED_FILE(releases_txt, "builder/cuda/data/releases.txt");
EMBED_FILE(libraries_txt, "builder/cuda/data/libraries.txt");
EMBED_FILE(packages_txt, "builder/cuda/data/packages.txt");
EMBED_FILE(workloads_txt, "builder/cuda/data/workloads.txt");

/* Each of these reads one cell into a field. "-" reaches only those that make a list. */
typedef bool (*CellReader)(const char *cell, void *field, GError **error);

static bool read_text(const char *cell, void *field, G_GNUC_UNUSED GError **error)
{
    *(const char **)field = g_intern_string(cell);
    return true;
}

static bool read_flag(const char *cell, void *field, GError **error)
{
    *(bool *)field = g_ascii_strcasecmp(cell, "yes") == 0;
    return *(bool *)field || g_ascii_strcasecmp(cell, "no") == 0 ||
           error_set(error, ERROR_USAGE, "'%s' is neither yes nor no", cell);
}

static bool read_count(const char *cell, void *field, GError **error)
{
    guint64 count;
    if (!g_ascii_string_to_unsigned(cell, 10, 1, 100000, &count, NULL))
        return error_set(error, ERROR_USAGE, "'%s' is not a number from 1 to 100000", cell);
    *(int *)field = (int)count;
    return true;
}

static bool read_version(const char *cell, void *field, GError **error)
{
    return version_parse(cell, field, error);
}

/* Fills two neighbouring fields from "FIRST-LAST", or both from one version. */
static bool read_span(const char *cell, void *field, GError **error)
{
    Version *ends = field;
    g_auto(GStrv) parts = g_strsplit(cell, "-", 2);
    return version_parse(parts[0], &ends[0], error) &&
           version_parse(parts[1] ?: parts[0], &ends[1], error);
}

static bool read_capability(const char *cell, void *field, GError **error)
{
    Version version;
    if (!version_parse(cell, &version, NULL) || version.count != 2 || version.field[0] > 99 ||
        version.field[1] > 9)
        return error_set(error, ERROR_USAGE, "'%s' is not a compute capability, such as 8.6", cell);
    *(int *)field = (int)(version.field[0] * 10 + version.field[1]);
    return true;
}

static GStrv split_list(const char *cell)
{
    return g_strsplit(g_str_equal(cell, "-") ? "" : cell, ",", 0);
}

static bool read_version_list(const char *cell, void *field, GError **error)
{
    g_auto(GStrv) items = split_list(cell);
    GArray *versions = *(GArray **)field = g_array_new(FALSE, FALSE, sizeof(Version));
    for (char **item = items; *item; item++) {
        Version version;
        if (!version_parse(g_strstrip(*item), &version, error))
            return false;
        g_array_append_val(versions, version);
    }
    return true;
}

static bool read_code_list(const char *cell, void *field, GError **error)
{
    g_auto(GStrv) items = split_list(cell);
    GArray *list = *(GArray **)field = g_array_new(FALSE, FALSE, sizeof(GpuCode));
    for (char **item = items; *item; item++) {
        GpuCode code = { 0 };
        bool with_ptx = g_str_has_suffix(*item, "+PTX");
        if (with_ptx)
            *strrchr(*item, '+') = '\0';
        if (!read_capability(g_strstrip(*item), &code.capability, error))
            return false;
        g_array_append_val(list, code);
        code.ptx = true;
        g_array_append_vals(list, &code, with_ptx);
    }
    return true;
}

static bool compile_pattern(const char *cell, const char *expression, const char *ending,
                            Pattern *pattern, GError **error)
{
    g_autofree char *whole = g_strdup_printf("^(?:%s)%s", expression, ending);
    pattern->text = g_intern_string(cell);
    pattern->regex = g_regex_new(whole, G_REGEX_CASELESS | G_REGEX_RAW, 0, error);
    return pattern->regex != NULL;
}

static bool read_words_pattern(const char *cell, void *field, GError **error)
{
    return compile_pattern(cell, cell, "(?![^ ])", field, error);
}

static bool read_whole_pattern(const char *cell, void *field, GError **error)
{
    return compile_pattern(cell, cell, "$", field, error);
}

static bool read_wildcards(const char *cell, void *field, GError **error)
{
    g_autofree char *escaped = g_regex_escape_string(cell, -1);
    g_autoptr(GString) expression = g_string_new(escaped);
    g_string_replace(expression, "\\*", ".*", 0);
    g_string_replace(expression, "#", "\\d+", 0);
    return compile_pattern(cell, expression->str, "$", field, error);
}

static bool read_words(const char *cell, void *field, G_GNUC_UNUSED GError **error)
{
    g_auto(GStrv) words = g_regex_split_simple("[ \t]+", cell, G_REGEX_RAW, 0);
    strv_extend(field, (const char *const *)words);
    return true;
}

/* Into an enumeration that has the order of the three names. */
static bool read_choice(const char *cell, const char *const *names, unsigned *choice,
                        GError **error)
{
    for (; names[*choice]; ++*choice)
        if (g_ascii_strcasecmp(cell, names[*choice]) == 0)
            return true;
    return error_set(error, ERROR_USAGE, "'%s' is not %s, %s or %s", cell, names[0], names[1],
                     names[2]);
}

static bool read_library_kind(const char *cell, void *field, GError **error)
{
    return read_choice(cell, STRINGS("toolkit", "add-on", "driver"), field, error);
}

static bool read_need(const char *cell, void *field, GError **error)
{
    return read_choice(cell, STRINGS("gpu", "some", "always"), field, error);
}

static bool read_clue(const char *cell, void *field, GError **error)
{
    g_auto(GStrv) parts = g_strsplit_set(cell, " \t", 2);
    if (!parts[1])
        return error_set(error, ERROR_USAGE, "'%s' is not a file and a regular expression", cell);
    Clue **last = field;
    while (*last)
        last = &(*last)->next;
    *last = g_new0(Clue, 1);
    (*last)->file = g_intern_string(parts[0]);
    (*last)->regex = g_regex_new(g_strchug(parts[1]), G_REGEX_MULTILINE | G_REGEX_RAW, 0, error);
    return (*last)->regex != NULL;
}

typedef struct {
    const char *name;
    CellReader read;
    size_t offset;
    bool optional; /* "-" leaves the field at zero */
} Column;

typedef struct {
    const char *file;
    const char *text;
    size_t row_size;
    Column columns[40]; /* an empty one ends them */
    bool keyed; /* a row has too many cells for a line, so each is on its own, after its name */
} Schema;

/* clang-format off */
static const Schema schemas[TABLE_COUNT] = {
    [TABLE_TOOLKITS] = { "toolkits.txt", toolkits_txt, sizeof(ToolkitRow), {
        { "cuda", read_version, offsetof(ToolkitRow, cuda) },
        { "driver", read_version, offsetof(ToolkitRow, driver) },
        { "minor", read_version, offsetof(ToolkitRow, minor_driver), true },
        { "ptx", read_version, offsetof(ToolkitRow, ptx), true },
        { "forward", read_version_list, offsetof(ToolkitRow, forward_branches) },
    } },
    [TABLE_CAPABILITIES] = { "capabilities.txt", capabilities_txt, sizeof(CapabilityRow), {
        { "capability", read_capability, offsetof(CapabilityRow, capability) },
        { "first", read_version, offsetof(CapabilityRow, first_cuda) },
        { "last", read_version, offsetof(CapabilityRow, last_cuda), true },
        { "driver", read_version, offsetof(CapabilityRow, last_driver), true },
        { "example", read_text, offsetof(CapabilityRow, example), true },
    } },
    [TABLE_GPUS] = { "gpus.txt", gpus_txt, sizeof(GpuRow), {
        { "model", read_words_pattern, offsetof(GpuRow, model) },
        { "capability", read_capability, offsetof(GpuRow, capability) },
        { "brand", read_text, offsetof(GpuRow, brand), true },
        { "arm", read_flag, offsetof(GpuRow, arm_host) },
    } },
    [TABLE_MEMORY] = { "memory.txt", memory_txt, sizeof(MemoryRow), {
        { "model", read_whole_pattern, offsetof(MemoryRow, model) },
        { "memory", read_count, offsetof(MemoryRow, memory_gib) },
        { "multiprocessors", read_count, offsetof(MemoryRow, multiprocessors) },
        { "capability", read_capability, offsetof(MemoryRow, capability) },
    } },
    [TABLE_LIMITS] = { "limits.txt", limits_txt, sizeof(LimitsRow), {
        { "capability", read_capability, offsetof(LimitsRow, capability) },
        { "shared", read_count, offsetof(LimitsRow, limits.shared_kib) },
        { "block", read_count, offsetof(LimitsRow, limits.block_shared_kib) },
        { "threads", read_count, offsetof(LimitsRow, limits.threads) },
        { "blocks", read_count, offsetof(LimitsRow, limits.blocks) },
    } },
    [TABLE_INSTANCES] = { "instances.txt", instances_txt, sizeof(InstanceRow), {
        { "cloud", read_text, offsetof(InstanceRow, cloud) },
        { "type", read_wildcards, offsetof(InstanceRow, type) },
        { "gpu", read_text, offsetof(InstanceRow, gpu) },
    } },
    [TABLE_FRAMEWORKS] = { "frameworks.txt", frameworks_txt, sizeof(FrameworkBuild), {
        { "framework", read_text, offsetof(FrameworkBuild, framework) },
        { "releases", read_span, offsetof(FrameworkBuild, first) },
        { "variant", read_text, offsetof(FrameworkBuild, variant) },
        { "cuda", read_span, offsetof(FrameworkBuild, cuda) },
        { "cudnn", read_version, offsetof(FrameworkBuild, cudnn), true },
        { "pypi", read_flag, offsetof(FrameworkBuild, pypi_default) },
        { "code", read_code_list, offsetof(FrameworkBuild, code) },
    } },
    [TABLE_FAMILIES] = { "families.txt", families_txt, sizeof(FamilyRow), {
        { "family", read_text, offsetof(FamilyRow, family) },
        { "framework", read_text, offsetof(FamilyRow, framework), true },
        { "release", read_version, offsetof(FamilyRow, release), true },
        { "cuda", read_flag, offsetof(FamilyRow, has_cuda) },
        { "tag", read_whole_pattern, offsetof(FamilyRow, tag) },
    } },
    [TABLE_RELEASES] = { "releases.txt", releases_txt, sizeof(ReleaseRow), {
        { "family", read_text, offsetof(ReleaseRow, family) },
        { "releases", read_span, offsetof(ReleaseRow, first) },
        { "cuda", read_version_list, offsetof(ReleaseRow, cuda) },
        { "gpu", read_capability, offsetof(ReleaseRow, oldest_gpu), true },
        { "r-torch", read_version, offsetof(ReleaseRow, r_torch), true },
    } },
    [TABLE_LIBRARIES] = { "libraries.txt", libraries_txt, sizeof(LibraryRow), {
        { "name", read_text, offsetof(LibraryRow, name) },
        { "prefix", read_text, offsetof(LibraryRow, prefix) },
        { "kind", read_library_kind, offsetof(LibraryRow, kind) },
        { "title", read_text, offsetof(LibraryRow, title), true },
        { "packages", read_text, offsetof(LibraryRow, packages), true },
        { "sonames", read_words, offsetof(LibraryRow, sonames), true },
        { "wheel", read_text, offsetof(LibraryRow, wheel), true },
        { "conda", read_text, offsetof(LibraryRow, conda), true },
    } },
    [TABLE_PACKAGES] = { "packages.txt", packages_txt, sizeof(PackageRow), {
        { "package", read_text, offsetof(PackageRow, name) },
        { "title", read_text, offsetof(PackageRow, title) },
        { "engine", read_words, offsetof(PackageRow, engines), true },
        { "kernels", read_words, offsetof(PackageRow, kernels), true },
        { "cpu", read_text, offsetof(PackageRow, cpu), true },
        { "compiler", read_text, offsetof(PackageRow, compiler), true },
        { "need", read_need, offsetof(PackageRow, need), true },
    } },
    [TABLE_WORKLOADS] = { "workloads.txt", workloads_txt, sizeof(WorkloadRow), {
        { "name", read_text, offsetof(WorkloadRow, name) },
        { "title", read_text, offsetof(WorkloadRow, title) },
        { "r", read_flag, offsetof(WorkloadRow, is_r), true },
        { "optional", read_flag, offsetof(WorkloadRow, optional), true },
        { "rehearses", read_flag, offsetof(WorkloadRow, rehearses), true },
        { "folder", read_words, offsetof(WorkloadRow, folders) },
        { "marker", read_words, offsetof(WorkloadRow, markers) },
        { "version", read_clue, offsetof(WorkloadRow, version), true },
        { "cuda", read_clue, offsetof(WorkloadRow, cuda), true },
        { "cudnn", read_clue, offsetof(WorkloadRow, cudnn), true },
        { "gpu-if", read_clue, offsetof(WorkloadRow, gpu_if), true },
        { "cpu-if", read_clue, offsetof(WorkloadRow, cpu_if), true },
        { "gpu-files", read_words, offsetof(WorkloadRow, gpu_files), true },
        { "after", read_words, offsetof(WorkloadRow, after), true },
        { "searches", read_words, offsetof(WorkloadRow, searches), true },
        { "preloads", read_words, offsetof(WorkloadRow, preloads), true },
        { "modules", read_words, offsetof(WorkloadRow, modules), true },
        { "plugins", read_words, offsetof(WorkloadRow, plugins), true },
        { "opens", read_words, offsetof(WorkloadRow, opens), true },
        { "may-open", read_words, offsetof(WorkloadRow, may_open), true },
        { "kernels", read_words, offsetof(WorkloadRow, kernels), true },
        { "compilers", read_words, offsetof(WorkloadRow, compilers), true },
        { "may-preload", read_version, offsetof(WorkloadRow, may_preload), true },
        { "opener", read_text, offsetof(WorkloadRow, opener), true },
        { "conda", read_text, offsetof(WorkloadRow, conda), true },
        { "wheel", read_text, offsetof(WorkloadRow, wheel), true },
        { "replaces", read_text, offsetof(WorkloadRow, replaces), true },
        { "along", read_words, offsetof(WorkloadRow, along), true },
        { "reinstall", read_text, offsetof(WorkloadRow, reinstall), true },
        { "builds", read_text, offsetof(WorkloadRow, builds), true },
    }, .keyed = true },
};
/* clang-format on */

static bool read_row(const Schema *schema, char **cells, char *row, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (const Column *column = schema->columns; column->name; column++)
        g_ptr_array_add(names, (char *)column->name);
    if (g_strv_length(cells) != names->len) {
        g_autofree char *wanted = text_array_join(names, ", ");
        error_set(error, ERROR_USAGE, "a row has %u cells (%s), not %u", names->len, wanted,
                  g_strv_length(cells));
        return error_hint(error, "part cells by a tab or two spaces, and write - for an empty one");
    }

    for (const Column *column = schema->columns; column->name; column++, cells++) {
        if (column->optional && g_str_equal(*cells, "-"))
            continue;
        if (!column->read(*cells, row + column->offset, error))
            return error_wrap(error, "%s", column->name);
    }
    return true;
}

static bool read_keyed_cell(const Schema *schema, char **cells, char *row, GError **error)
{
    for (const Column *column = schema->columns; column->name && cells[1]; column++) {
        if (g_ascii_strcasecmp(cells[0], column->name) != 0)
            continue;
        if (!row)
            return error_set(error, ERROR_USAGE, "a row starts with its name, not '%s'", cells[0]);
        return column->read(cells[1], row + column->offset, error) ||
               error_wrap(error, "%s", column->name);
    }
    error_set(error, ERROR_USAGE, "'%s' is not a key with a value", cells[0]);
    return error_hint(error, "part them by a tab or two spaces; the built-in %s lists the keys",
                      schema->file);
}

/* Every cell that a keyed row must have is a pointer, and the first is its name. */
static bool require_keyed_cells(const Schema *schema, const char *row, GError **error)
{
    for (const Column *column = schema->columns; column->name; column++)
        if (!column->optional && !*(void *const *)(row + column->offset))
            return error_set(error, ERROR_USAGE, "'%s' has no %s", *(const char *const *)row,
                             column->name);
    return true;
}

bool table_parse(TableId table, const char *path, const char *text, GPtrArray *rows, GError **error)
{
    const Schema *schema = &schemas[table];
    g_autoptr(GRegex) gap = g_regex_new("[ \t]{2,}|\t", G_REGEX_RAW, 0, NULL);
    g_auto(GStrv) lines = text_split_lines(text);
    char *row = NULL;
    guint count = 0;
    for (guint i = 0; lines[i]; i++) {
        const char *line = g_strstrip(lines[i]);
        if (!*line || *line == '#')
            continue;
        g_auto(GStrv) cells = g_regex_split_full(gap, line, -1, 0, 0, schema->keyed ? 2 : 0, NULL);
        if (!schema->keyed || g_ascii_strcasecmp(cells[0], schema->columns[0].name) == 0) {
            row = g_malloc0(schema->row_size);
            g_ptr_array_insert(rows, (gint)count++, row);
        }
        if (!(schema->keyed ? read_keyed_cell : read_row)(schema, cells, row, error)) {
            error_recode(error, ERROR_USAGE);
            return error_wrap(error, "%s:%u", path, i + 1);
        }
    }
    for (guint i = 0; schema->keyed && i < count; i++)
        if (!require_keyed_cells(schema, rows->pdata[i], error))
            return error_wrap(error, "%s", path);
    return true;
}

/* A table is read when first needed, since most commands need few of them or none. */
static GPtrArray *get_table(TableId table)
{
    static GPtrArray *tables[TABLE_COUNT];
    if (g_once_init_enter(&tables[table])) {
        g_autoptr(GError) error = NULL;
        GPtrArray *rows = g_ptr_array_new();
        g_ptr_array_add(rows, NULL);
        if (!table_parse(table, schemas[table].file, schemas[table].text, rows, &error))
            g_error("%s", error->message);
        g_once_init_leave(&tables[table], rows);
    }
    return tables[table];
}

const void *const *table_get_rows(TableId table)
{
    return (const void *const *)get_table(table)->pdata;
}

const LibraryRow *library_find(const char *soname)
{
    TABLE_FOREACH (LibraryRow, row, TABLE_LIBRARIES)
        if (g_str_has_prefix(soname, row->prefix))
            return row;
    return NULL;
}

char *library_dup_soname(const LibraryRow *library, unsigned cuda_major)
{
    const char *number = NULL;
    for (char **entry = library->sonames; entry && *entry; entry++)
        if (version_scan(*entry).field[0] <= cuda_major)
            number = strchr(*entry, ':');
    if (!number)
        return NULL;
    return g_str_equal(++number, "N") ? g_strdup_printf("lib%s.so.%u", library->name, cuda_major)
                                      : g_strdup_printf("lib%s.so.%s", library->name, number);
}

char *library_dup_wheel(const LibraryRow *library, unsigned cuda_major)
{
    g_autofree char *tag = g_strdup_printf("-cu%u", cuda_major);
    GString *name = g_string_new(library->wheel);
    if (!g_string_replace(name, "-cuN", tag, 1) && cuda_major < 13)
        g_string_append(name, tag);
    return g_string_free(name, FALSE);
}

bool library_is_from_toolkit(const char *soname)
{
    const LibraryRow *row = library_find(soname);
    return row && row->kind == LIBRARY_TOOLKIT;
}

static Digest site_digest;

const char *tables_get_site_digest(void)
{
    return *site_digest.text ? site_digest.text : NULL;
}

bool tables_extend(const char *path, const char *text, GError **error)
{
    g_autofree char *file = g_path_get_basename(path);
    g_autofree char *chained = g_strjoin("\n", site_digest.text, file, text, NULL);
    site_digest = digest_of_data(chained, strlen(chained));
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    for (TableId table = 0; table < TABLE_COUNT; table++) {
        if (g_str_equal(file, schemas[table].file))
            return table_parse(table, path, text, get_table(table), error);
        g_ptr_array_add(files, (char *)schemas[table].file);
    }
    g_autofree char *known = text_array_join(files, ", ");
    error_set(error, ERROR_USAGE, "'%s' is not the name of a table", path);
    return error_hint(error, "the tables are %s", known);
}
