/* Builds the tree of support/yaml_node.h from libyaml's events. */
#include <string.h>
#include <yaml.h>

#include "support/file.h"
#include "support/text.h"
#include "support/yaml_node.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define QUOTE_HINT                                                                                 \
    "put quotes around text that has ': ' or brackets, or starts with one of >|*&!%%@"

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    const char *file;
    const char *data;
    size_t length;
    GHashTable *anchors; /* name -> a copy of the YamlNode */
    size_t nodes;        /* this and `bytes` count what was made, against the limits */
    size_t bytes;
    size_t scale; /* of those limits */
} YamlReader;

static void yaml_reader_clear(YamlReader *reader)
{
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    g_hash_table_unref(reader->anchors);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YamlReader, yaml_reader_clear)

static YamlNode place_of(const YamlReader *reader, yaml_mark_t mark)
{
    return (YamlNode){ .file = reader->file,
                       .line = (int)mark.line + 1,
                       .column = (int)mark.column + 1 };
}

/* For bad bytes, libyaml gives an offset only. */
static bool fail_encoding(const YamlReader *reader, GError **error)
{
    yaml_mark_t mark = { 0 };
    for (size_t i = 0; i < MIN(reader->parser.problem_offset, reader->length); i++) {
        mark.line += reader->data[i] == '\n';
        mark.column = reader->data[i] == '\n' ? 0 : mark.column + 1;
    }
    YamlNode place = place_of(reader, mark);
    yaml_node_fail(&place, error, "not valid text: %s", reader->parser.problem);
    return error_hint(error, "save the file as UTF-8");
}

/* What pasting brings along. Each looks right, and YAML may stumble only on the next line. */
static const struct {
    const char *pattern;
    const char *message;
    const char *hint;
} paste_marks[] = {
    { "^[ -]*\\K\\t", "this line is indented with a tab", "YAML is indented with spaces only" },
    { "^[ -]*([\\w.-]+:)?\\K" NO_BREAK_SPACE,
      "this is a no-break space, which YAML takes for a letter",
      "text copied from a web page has them; type ordinary spaces" },
    { "^```", "this is Markdown's code fence", "remove it" },
};

/* Fails at the first such mark in the lines from `first` to `last`, counted from 0. */
static bool refuse_paste_marks(const YamlReader *reader, size_t first, size_t last, GError **error)
{
    g_autofree char *text = g_strndup(reader->data, reader->length);
    g_auto(GStrv) lines = text_split_lines(text);
    last = MIN(last, g_strv_length(lines));
    for (size_t line = first; line <= last && lines[line]; line++) {
        for (size_t i = 0; i < G_N_ELEMENTS(paste_marks); i++) {
            g_autoptr(GRegex) regex = g_regex_new(paste_marks[i].pattern, G_REGEX_RAW, 0, NULL);
            g_autoptr(GMatchInfo) match = NULL;
            int column;
            if (!g_regex_match(regex, lines[line], 0, &match))
                continue;
            g_match_info_fetch_pos(match, 0, &column, NULL);
            YamlNode place = place_of(reader, (yaml_mark_t){ .line = line, .column = column });
            yaml_node_fail(&place, error, "%s", paste_marks[i].message);
            return error_hint(error, "%s", paste_marks[i].hint);
        }
    }
    return true;
}

static bool fail_syntax(const YamlReader *reader, GError **error)
{
    const yaml_parser_t *parser = &reader->parser;
    size_t line = parser->problem_mark.line;
    if (!refuse_paste_marks(reader, line - MIN(line, 1), line, error))
        return false;
    YamlNode place = place_of(reader, parser->problem_mark);
    if (parser->context && parser->context_mark.line != line)
        yaml_node_fail(&place, error, "not valid YAML: %s %s that starts on line %zu",
                       parser->problem, parser->context, parser->context_mark.line + 1);
    else
        yaml_node_fail(&place, error, "not valid YAML: %s", parser->problem);
    return error_hint(error, "check the indentation, and " QUOTE_HINT);
}

static bool advance(YamlReader *reader, GError **error)
{
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return true;
    return reader->parser.error == YAML_READER_ERROR ? fail_encoding(reader, error)
                                                     : fail_syntax(reader, error);
}

/* A node with no key or items yet, of the kind, place and text of `model`. */
static YamlNode *node_new(YamlReader *reader, const YamlNode *model, int depth, GError **error)
{
    YamlNode place = place_of(reader, reader->event.start_mark);
    reader->bytes += model->text ? strlen(model->text) : 0;
    if (++reader->nodes > YAML_MOST_NODES * reader->scale ||
        reader->bytes > YAML_MOST_BYTES * reader->scale) {
        yaml_node_fail(&place, error, "the document is larger than %zu values or %zu MiB of text",
                       YAML_MOST_NODES * reader->scale, (YAML_MOST_BYTES >> 20) * reader->scale);
        error_hint(error, "an alias counts as a copy of what it names");
        return NULL;
    }
    if (depth > YAML_MOST_DEPTH) {
        yaml_node_fail(&place, error, "values are nested more than %d deep", YAML_MOST_DEPTH);
        return NULL;
    }
    YamlNode *node = g_memdup2(model, sizeof *model);
    node->text = g_strdup(model->text);
    node->items = g_ptr_array_new_with_free_func((GDestroyNotify)yaml_node_free);
    node->key = NULL;
    return node;
}

static YamlNode *node_copy(YamlReader *reader, const YamlNode *original, int depth, GError **error)
{
    g_autoptr(YamlNode) copy = node_new(reader, original, depth, error);
    if (!copy || (original->key && !(copy->key = node_copy(reader, original->key, depth, error))))
        return NULL;
    YAML_FOR_EACH (item, original) {
        YamlNode *child = node_copy(reader, item, depth + 1, error);
        if (!child)
            return NULL;
        g_ptr_array_add(copy->items, child);
    }
    return g_steal_pointer(&copy);
}

static YamlNode *read_node(YamlReader *reader, int depth, GError **error);

static YamlNode *read_alias(YamlReader *reader, int depth, GError **error)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const YamlNode *named = g_hash_table_lookup(reader->anchors, name);
    if (named)
        return node_copy(reader, named, depth, error);
    YamlNode place = place_of(reader, reader->event.start_mark);
    yaml_node_fail(&place, error, "no anchor '&%s' comes before this alias", name);
    error_hint(error, QUOTE_HINT);
    return NULL;
}

static bool read_scalar(const YamlReader *reader, YamlNode *model, GError **error)
{
    const yaml_event_t *event = &reader->event;
    model->text = (char *)event->data.scalar.value;
    bool bare = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && !event->data.scalar.tag;
    bool null = bare && g_strv_contains(STRINGS("", "~", "null", "Null", "NULL"), model->text);
    model->kind = null ? YAML_NULL : YAML_TEXT;
    if (strlen(model->text) != event->data.scalar.length)
        return yaml_node_fail(model, error, "text cannot hold a NUL character");
    /* These parse, but as one text where a key and its value were meant. */
    bool suspect = bare && (g_str_has_prefix(model->text + (*model->text == '-'), NO_BREAK_SPACE) ||
                            strstr(model->text, ":" NO_BREAK_SPACE));
    return !suspect ||
           refuse_paste_marks(reader, event->start_mark.line, event->end_mark.line, error);
}

static bool read_list(YamlReader *reader, YamlNode *list, int depth, GError **error)
{
    while (advance(reader, error)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        YamlNode *item = read_node(reader, depth + 1, error);
        if (!item)
            return false;
        g_ptr_array_add(list->items, item);
    }
    return false;
}

static YamlNode *read_pair(YamlReader *reader, int depth, GError **error)
{
    g_autoptr(YamlNode) key = read_node(reader, depth, error);
    if (!key || (!key->text && !yaml_node_expect(key, YAML_TEXT, error)) || !advance(reader, error))
        return NULL;
    YamlNode *value = read_node(reader, depth, error);
    if (value)
        value->key = g_steal_pointer(&key);
    return value;
}

/* Moves over the pairs of a map, or of a list of maps, whose keys are not yet in `seen`. */
static bool merge_into(YamlNode *map, YamlNode *source, GHashTable *seen, GError **error)
{
    if (source->kind != YAML_LIST && !yaml_node_expect(source, YAML_MAP, error))
        return false;
    for (guint i = 0; i < source->items->len; i++) {
        YamlNode *item = source->items->pdata[i];
        if (source->kind == YAML_LIST) {
            if (!merge_into(map, item, seen, error))
                return false;
        } else if (!g_hash_table_contains(seen, item->key->text)) {
            g_hash_table_insert(seen, item->key->text, item->key);
            g_ptr_array_add(map->items, g_steal_pointer(&source->items->pdata[i]));
        }
    }
    return true;
}

static bool read_map(YamlReader *reader, YamlNode *map, int depth, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(YamlNode) merged = NULL;
    while (advance(reader, error)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return !merged || merge_into(map, merged, seen, error);
        g_autoptr(YamlNode) value = read_pair(reader, depth + 1, error);
        if (!value)
            return false;
        const YamlNode *first = g_hash_table_lookup(seen, value->key->text);
        if (first) {
            yaml_node_fail(value->key, error, "'%s' is given twice, first on line %d", first->text,
                           first->line);
            return error_hint(error, "keep one, or start a new list item with '- '");
        }
        g_hash_table_insert(seen, value->key->text, value->key);
        if (g_str_equal(value->key->text, "<<"))
            merged = g_steal_pointer(&value);
        else
            g_ptr_array_add(map->items, g_steal_pointer(&value));
    }
    return false;
}

/* Reads the node that starts at the current event, and stops at its last event. */
static YamlNode *read_node(YamlReader *reader, int depth, GError **error)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth, error);

    YamlNode model = place_of(reader, event->start_mark);
    model.kind = event->type == YAML_MAPPING_START_EVENT ? YAML_MAP : YAML_LIST;
    if (event->type == YAML_SCALAR_EVENT && !read_scalar(reader, &model, error))
        return NULL;
    /* The events that start a scalar, a list and a map all begin with an anchor and a tag. */
    g_autofree char *anchor = g_strdup((const char *)event->data.scalar.anchor);
    const char *tag = (const char *)event->data.scalar.tag;
    if (tag && !g_str_has_prefix(tag, "tag:yaml.org,2002:")) {
        yaml_node_fail(&model, error, "YAML takes '%s' for a tag, and would drop it", tag);
        error_hint(error, QUOTE_HINT);
        return NULL;
    }

    g_autoptr(YamlNode) node = node_new(reader, &model, depth, error);
    if (!node || (node->kind == YAML_LIST && !read_list(reader, node, depth, error)) ||
        (node->kind == YAML_MAP && !read_map(reader, node, depth, error)))
        return NULL;
    if (anchor) {
        YamlNode *copy = node_copy(reader, node, depth, error);
        if (!copy)
            return NULL;
        g_hash_table_replace(reader->anchors, g_steal_pointer(&anchor), copy);
    }
    return g_steal_pointer(&node);
}

/* The one document that is not empty: a stray "---" at either end does no harm. */
static YamlNode *read_stream(YamlReader *reader, GError **error)
{
    YamlNode empty = {
        .kind = YAML_NULL, .file = reader->file, .line = 1, .column = 1, .text = ""
    };
    g_autoptr(YamlNode) root = node_new(reader, &empty, 0, error);
    while (root && advance(reader, error)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return g_steal_pointer(&root);
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        g_autoptr(YamlNode) document = advance(reader, error) ? read_node(reader, 0, error) : NULL;
        if (!document)
            return NULL;
        if (document->kind == YAML_NULL)
            continue;
        if (root->kind != YAML_NULL) {
            yaml_node_fail(document, error, "a second YAML document starts here");
            error_hint(error, "remove the '---' above, or use a file for each");
            return NULL;
        }
        yaml_node_free(root);
        root = g_steal_pointer(&document);
    }
    return NULL;
}

static YamlNode *parse(const char *file, const void *data, size_t length, unsigned scale,
                       GError **error)
{
    g_auto(YamlReader) reader = {
        .file = g_intern_string(file),
        .data = data ?: "",
        .length = length,
        .scale = scale,
        .anchors =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)yaml_node_free),
    };
    if (!yaml_parser_initialize(&reader.parser))
        g_error("out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)reader.data, length);
    return read_stream(&reader, error);
}

YamlNode *yaml_node_parse(const char *file, const void *data, size_t length, GError **error)
{
    return parse(file, data, length, 1, error);
}

YamlNode *yaml_node_parse_large(const char *file, const char *text, unsigned scale, GError **error)
{
    return parse(file, text, strlen(text), scale, error);
}

YamlNode *yaml_node_load(const char *path, GError **error)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, YAML_MOST_BYTES, error);
    return text ? yaml_node_parse(path, text, strlen(text), error) : NULL;
}
