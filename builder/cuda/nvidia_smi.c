#include "builder/cuda/nvidia_smi.h"

#include <string.h>

#include "builder/cuda/compat.h"
#include "support/progress.h"
#include "support/text.h"

/*
 * A paste may have lost its line ends and runs of spaces, so these rely on neither. The table's
 * first number is the tool's version, which under WSL is not the driver's.
 */
#define DRIVER_FIELD "(?:Driver|KMD) Version *: *(?<driver>\\d[\\d.]*)"
#define CUDA_FIELD "CUDA (?:UMD )?Version *: *(?<cuda>\\d[\\d.]*)"
#define TABLE_ROW                                                                                  \
    "(?:^|\\|) *\\d+ +(?<name>(?!N/A)[a-z][^|\\n]{0,60}?) +(?:On|Off|TCC|WDDM|MCDM|N/A)"           \
    "[ |]+(?:[0-9a-f]{4,8}:[0-9a-f]{2}:|N/A)"
#define QUERY_ROW "Product Name *: *(?<name>[^\\n]+)"
#define LIST_ROW "GPU \\d{1,3}: (?<name>[^\\n(]+)"
/* What pdsh, clush and `srun --label` put before each line. "CUDA: 12.2" is no node's capability.
 */
#define NODE_LABEL "^ *(?![a-z]+: *[\\d.]{3,4} *$)([\\w.-]+):(?: |$)"

typedef struct {
    const char *source;
    Target *target;
    Node *node; /* the one being filled; NULL at first */
    bool saw_gpu;
    GHashTable *unknown_names; /* already warned of */
} Paste;

/* Undoes what web pages and word processors do to spaces, dashes and dots, and drops colours. */
static char *dup_plain_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autofree char *normal = g_utf8_normalize(valid, -1, G_NORMALIZE_NFKC);
    g_autoptr(GString) plain = g_string_new(NULL);
    for (const char *at = normal; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (letter == '\r')
            g_string_append(plain, at[1] == '\n' ? "" : "\n");
        else if (letter < 0x80)
            g_string_append_c(plain, (char)letter);
        else if (g_unichar_type(letter) == G_UNICODE_DASH_PUNCTUATION || letter == 0x2212)
            g_string_append_c(plain, '-');
        else if (letter == 0x2502 || letter == 0xa6)
            g_string_append_c(plain, '|');
        else if (!g_unichar_iszerowidth(letter))
            g_string_append_c(plain, ' ');
    }
    g_string_replace(plain, "&nbsp;", " ", 0);
    g_autoptr(GRegex) colour = g_regex_new("\\e\\[[0-9;]*m", G_REGEX_RAW, 0, NULL);
    return g_regex_replace_literal(colour, plain->str, -1, 0, "", 0, NULL);
}

static GRegex *node_label_regex_new(void)
{
    return g_regex_new(NODE_LABEL, G_REGEX_CASELESS | G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
}

static char *dup_without_labels(const char *text)
{
    g_autoptr(GRegex) label = node_label_regex_new();
    return g_regex_replace_literal(label, text, -1, 0, "", 0, NULL);
}

/* Otherwise they are a person's own headings, such as "Host:" and "GPUs:". */
static bool are_mostly_labelled(char **lines, const GRegex *label)
{
    int lead = 0;
    for (; *lines; lines++)
        lead += g_regex_match(label, *lines, 0, NULL) ? 1 : **lines ? -1 : 0;
    return lead > 0;
}

/* Labelled nodes print at once, so their lines mingle. A line with no label stays with the last. */
static char *dup_node_by_node(const char *text)
{
    g_autoptr(GRegex) label = node_label_regex_new();
    g_autoptr(GHashTable) by_label = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) outputs = g_ptr_array_new();
    GString *all = g_string_new(NULL), *output = all;
    g_auto(GStrv) lines = text_split_lines(text);
    bool is_labelled = are_mostly_labelled(lines, label);
    for (char **line = lines; *line; line++) {
        g_autoptr(GMatchInfo) match = NULL;
        int start = 0;
        if (is_labelled && g_regex_match(label, *line, 0, &match)) {
            g_match_info_fetch_pos(match, 0, NULL, &start);
            g_autofree char *node = g_match_info_fetch(match, 1);
            if (!(output = g_hash_table_lookup(by_label, node))) {
                g_ptr_array_add(outputs, output = g_string_new(NULL));
                g_hash_table_insert(by_label, g_steal_pointer(&node), output);
            }
        }
        g_string_append_printf(output, "%s\n", *line + start);
    }
    for (guint i = 0; i < outputs->len; i++) {
        g_autofree char *own = g_string_free(outputs->pdata[i], FALSE);
        g_string_append(all, own);
    }
    return g_string_free(all, FALSE);
}

static bool add_driver(Paste *paste, const char *driver, GError **error)
{
    if (!paste->node || paste->node->driver.count)
        paste->node = target_add_node(paste->target);
    return node_set_driver(paste->node, driver, error);
}

/* `capability` may be NULL. */
static void add_gpu(Paste *paste, const char *name, const char *capability)
{
    paste->saw_gpu = true;
    if (!paste->node)
        paste->node = target_add_node(paste->target);

    g_autoptr(GError) error = NULL;
    Gpu gpu, stated;
    bool known = name && gpu_parse(name, &gpu, &error);
    if (capability && gpu_parse(capability, &stated, NULL) &&
        (!known || gpu.capability != stated.capability)) {
        gpu = name ? gpu_of_capability(name, stated.capability) : stated;
        known = true;
    }
    paste->node->has_unknown_gpu |= name && !known;
    if (known)
        node_add_parsed_gpu(paste->node, &gpu);
    else if (name && g_hash_table_add(paste->unknown_names, g_strdup(name)))
        progress_warn("%s: %s", paste->source, error->message);
}

static bool read_report(Paste *paste, const char *text, GError **error)
{
    g_autoptr(GRegex) regex =
        g_regex_new(DRIVER_FIELD "|" CUDA_FIELD "|" TABLE_ROW "|" QUERY_ROW "|" LIST_ROW,
                    G_REGEX_CASELESS | G_REGEX_MULTILINE | G_REGEX_DUPNAMES | G_REGEX_RAW, 0, NULL);
    g_autoptr(GRegex) spaces = g_regex_new("[ \\t]+", G_REGEX_RAW, 0, NULL);
    g_autofree char *sorted = dup_node_by_node(text);
    g_autofree char *tight = g_regex_replace_literal(spaces, sorted, -1, 0, " ", 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, tight, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *driver = g_match_info_fetch_named(match, "driver");
        g_autofree char *cuda = g_match_info_fetch_named(match, "cuda");
        g_autofree char *name = g_match_info_fetch_named(match, "name");
        if (driver && *driver && !add_driver(paste, driver, error))
            return false;
        if (name && *name)
            add_gpu(paste, g_strstrip(name), NULL);
        /* Otherwise the tables know better: in a container, this field shows the compat library. */
        if (cuda && *cuda && paste->node && driver_is_newer_than_tables(paste->node->driver))
            paste->node->reported_cuda = version_cut(version_scan(cuda), 2);
    }
    return true;
}

typedef enum {
    CSV_NAME,
    CSV_DRIVER,
    CSV_CAPABILITY,
    CSV_FIELDS,
} CsvField;

static const struct {
    const char *heading;
    const char *value;
} csv_fields[CSV_FIELDS] = {
    { "^(gpu.)?name$",
      "^(NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN|RTX|[A-Z]{1,2}\\d+[A-Z]?)([ -]|$)" },
    { "^(driver|kmd).version$", "^[3-9]\\d\\d\\.\\d+(\\.\\d+)?$" },
    { "^compute.cap$", "^[1-9]\\d?\\.\\d$" },
};

static bool looks_like(const char *expression, const char *cell)
{
    return g_regex_match_simple(expression, cell, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static GStrv split_cells(const char *line)
{
    /* A spreadsheet that parts cells by semicolons or tabs may write decimal commas. */
    const char *separators = strpbrk(line, ";\t") ? ";\t" : ",";
    GStrv cells = g_strsplit_set(line, separators, 0);
    for (char **cell = cells; *cell; cell++)
        g_strstrip(g_strdelimit(g_strdelimit(*cell, "\"", ' '), ",", '.'));
    return cells;
}

/* Notes the columns, counted from 1, if these cells are headings. */
static bool read_headings(char **cells, guint columns[CSV_FIELDS])
{
    guint places[CSV_FIELDS] = { 0 };
    bool found = false;
    for (guint i = 0; cells[i]; i++) {
        for (CsvField field = 0; field < CSV_FIELDS; field++) {
            if (looks_like(csv_fields[field].heading, cells[i])) {
                places[field] = i + 1;
                found = true;
            }
        }
    }
    if (found)
        memcpy(columns, places, sizeof places);
    return found;
}

/* Without headings, a value is known by its shape. */
static bool find_by_shape(char **cells, const char *values[CSV_FIELDS], GError **error)
{
    for (char **cell = cells; *cell; cell++) {
        for (CsvField field = 0; field < CSV_FIELDS; field++) {
            if (!looks_like(csv_fields[field].value, *cell))
                continue;
            if (values[field] && field != CSV_NAME) {
                error_set(error, ERROR_USAGE, "cannot tell '%s' from '%s' without headings",
                          values[field], *cell);
                return error_hint(error, "leave noheader out of nvidia-smi's --format");
            }
            values[field] = values[field] ?: *cell;
        }
    }
    return true;
}

/* A spreadsheet's sums can look like a driver or a capability. */
static bool is_summary(char **cells)
{
    while (*cells && !**cells)
        cells++;
    return *cells && looks_like("^(sub|grand )?(total|sum|average)s?:?$", *cells);
}

static bool read_csv_row(Paste *paste, char **cells, const guint columns[CSV_FIELDS],
                         GError **error)
{
    const char *values[CSV_FIELDS] = { 0 };
    bool headed = false;
    for (CsvField field = 0; field < CSV_FIELDS; field++) {
        headed |= columns[field] > 0;
        /* A line with no separator is blank, or a remark. */
        if (columns[field] > g_strv_length(cells))
            return g_strv_length(cells) < 2 ||
                   error_set(error, ERROR_USAGE, "the row has fewer cells than the headings");
        if (columns[field] && *cells[columns[field] - 1])
            values[field] = cells[columns[field] - 1];
    }
    if (!headed && !find_by_shape(cells, values, error))
        return false;

    /* A title or a prompt can start as a name does. */
    Gpu gpu;
    if (!headed && !values[CSV_DRIVER] && !values[CSV_CAPABILITY] &&
        !(values[CSV_NAME] && gpu_parse(values[CSV_NAME], &gpu, NULL)))
        return true;
    if (values[CSV_DRIVER] && !add_driver(paste, values[CSV_DRIVER], error))
        return false;
    if (values[CSV_NAME] || values[CSV_CAPABILITY])
        add_gpu(paste, values[CSV_NAME], values[CSV_CAPABILITY]);
    return true;
}

static bool read_csv(Paste *paste, const char *text, GError **error)
{
    guint columns[CSV_FIELDS] = { 0 };
    g_autofree char *bare = dup_without_labels(text);
    g_auto(GStrv) lines = text_split_lines(bare);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; lines[i]; i++) {
        if (strstr(lines[i], "nvidia-smi") || !g_hash_table_add(seen, lines[i]))
            continue;
        g_auto(GStrv) cells = split_cells(lines[i]);
        if (read_headings(cells, columns)) {
            /* Other headings give a line another meaning, and earlier ones may come back. */
            g_hash_table_remove_all(seen);
            g_hash_table_add(seen, lines[i]);
        } else if (!is_summary(cells) && !read_csv_row(paste, cells, columns, error)) {
            return error_wrap(error, "line %u", i + 1);
        }
    }
    return true;
}

bool nvidia_smi_read(const char *text, const char *source, Target *target, GError **error)
{
    g_autofree char *plain = dup_plain_text(text);
    g_autoptr(GHashTable) unknown = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Paste paste = { .source = source, .target = target, .unknown_names = unknown };
    if (!read_report(&paste, plain, error) || (!paste.node && !read_csv(&paste, plain, error)))
        return error_wrap(error, "%s", source);

    if (!paste.node) {
        error_set(error, ERROR_USAGE, "%s has no driver version or GPU from nvidia-smi", source);
        return error_hint(error,
                          "run nvidia-smi on a node that has a GPU, and save all its output");
    }
    if (!paste.node->driver.count)
        progress_warn("%s names no driver; give it with --driver", source);
    if (!paste.saw_gpu)
        progress_warn("%s names no GPU; give it with --gpu", source);
    return true;
}
