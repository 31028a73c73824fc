#include "builder/rehearsal/functions.h"

#include <string.h>

#include "support/embed.h"
#include "support/text.h"

EMBED_FILE(functions_txt, "builder/rehearsal/data/functions.txt");

typedef struct {
    GPatternSpec *pattern;
    const char *stand_in;
} PatternRow;

typedef struct {
    GHashTable *by_name;
    GArray *patterns;
} FunctionTable;

static FunctionTable *read_table(void)
{
    FunctionTable *table = g_new(FunctionTable, 1);
    *table = (FunctionTable){ g_hash_table_new(g_str_hash, g_str_equal),
                              g_array_new(FALSE, FALSE, sizeof(PatternRow)) };
    g_auto(GStrv) lines = text_split_lines(functions_txt);
    const char *stand_in = NULL;
    for (char **line = lines; *line; line++) {
        if (!**line || **line == '#')
            continue;
        g_auto(GStrv) words = g_regex_split_simple(" +", *line, G_REGEX_RAW, 0);
        stand_in = *words[0] ? g_intern_string(words[0]) : stand_in;
        for (char **word = words + 1; *word; word++) {
            if (strpbrk(*word, "*?"))
                g_array_append_vals(table->patterns,
                                    &(PatternRow){ g_pattern_spec_new(*word), stand_in }, 1);
            else
                g_hash_table_insert(table->by_name, g_strdup(*word), (char *)stand_in);
        }
    }
    return table;
}

static const FunctionTable *get_table(void)
{
    static FunctionTable *table;
    if (g_once_init_enter(&table))
        g_once_init_leave(&table, read_table());
    return table;
}

static const char *find_name(const char *name, unsigned major)
{
    g_autofree char *versioned = g_strdup_printf("%s@%u", name, major);
    return g_hash_table_lookup(get_table()->by_name, versioned)
               ?: g_hash_table_lookup(get_table()->by_name, name);
}

const char *function_find_stand_in(const char *function, unsigned major)
{
    g_autofree char *name = g_strdup(function);
    if (g_str_has_suffix(name, "_ptsz") || g_str_has_suffix(name, "_ptds"))
        *strrchr(name, '_') = '\0';
    const char *found = find_name(name, major);
    g_autofree char *plain = g_strdup(name);
    char *suffix = strrchr(plain, '_');
    if (!found && suffix && suffix[1] == 'v' && g_ascii_isdigit(suffix[2])) {
        *suffix = '\0';
        found = find_name(plain, major);
    }
    const GArray *patterns = get_table()->patterns;
    for (guint i = 0; !found && i < patterns->len; i++) {
        const PatternRow *row = &g_array_index(patterns, PatternRow, i);
        if (g_pattern_spec_match_string(row->pattern, name) ||
            g_pattern_spec_match_string(row->pattern, plain))
            found = row->stand_in;
    }
    return found ?: STAND_IN_UNMODELLED;
}

void functions_list(const char *pattern, GPtrArray *names)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    GHashTableIter iterator;
    void *name;
    for (g_hash_table_iter_init(&iterator, get_table()->by_name);
         g_hash_table_iter_next(&iterator, &name, NULL);)
        if (g_regex_match(regex, name, 0, NULL))
            text_array_add_once(names, name);
}

Digest functions_digest(void)
{
    g_autoptr(Hasher) hasher = hasher_new();
    hasher_add(hasher, functions_txt, (size_t)(functions_txt_end - functions_txt));
    return hasher_finish(hasher);
}
