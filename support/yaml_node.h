/*
 * A YAML document as a tree that remembers where each value was written.
 *
 * Scalars stay text, so that 3.10 keeps its zero. Aliases and merge keys are expanded while
 * reading. Every mistake is ERROR_USAGE, starts with "file:line:column: " and records its line.
 * The getters accept NULL and nodes of the wrong kind.
 */
#pragma once

#include "support/error.h"
#include "support/json.h"

enum {
    YAML_MOST_BYTES = 4 << 20, /* of the file, and of its text once aliases are expanded */
    YAML_MOST_NODES = 100000,  /* once aliases are expanded */
    YAML_MOST_DEPTH = 64,
};

typedef enum {
    YAML_NULL, /* nothing, or an unquoted ~ or null */
    YAML_TEXT,
    YAML_LIST,
    YAML_MAP,
} YamlKind;

typedef struct YamlNode YamlNode;
struct YamlNode {
    YamlKind kind;
    const char *file; /* interned */
    int line;         /* from 1, as is the column */
    int column;
    char *text;       /* of a scalar, as written; NULL for a list or map */
    GPtrArray *items; /* of YamlNode: a list's items or a map's values, in order; never NULL */
    YamlNode *key;    /* a scalar, if this is a value in a map */
};

/* Reads UTF-8, or UTF-16 with a byte order mark. An empty document is a YAML_NULL node. */
YamlNode *yaml_node_parse(const char *file, const void *data, size_t length, GError **error);
/* The same for what a tool has written, such as a lock file, with `scale` times the limits. */
YamlNode *yaml_node_parse_large(const char *file, const char *text, unsigned scale, GError **error);
/* The same for a file on the host. A missing one is ERROR_NOT_FOUND. */
YamlNode *yaml_node_load(const char *path, GError **error);
void yaml_node_free(YamlNode *node);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YamlNode, yaml_node_free)

/* The value under `key`. NULL if it is missing or YAML_NULL. */
const YamlNode *yaml_node_get(const YamlNode *map, const char *key);
/* NULL unless the value under `key` is YAML_TEXT. */
const char *yaml_node_get_text(const YamlNode *map, const char *key);

/* NULL past the end. */
const YamlNode *yaml_node_get_item(const YamlNode *node, size_t index);

/* Declares `item` and visits each item of a list or value of a map. `node` may be NULL. */
#define YAML_FOR_EACH(item, node)                                                                  \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                   \
        for (const YamlNode *(item); ((item) = yaml_node_get_item(node, item##_index++));)

/* Sets an error at the node's place, and evaluates to false. */
#define yaml_node_fail(...) (yaml_node_fail_(__VA_ARGS__), error_false())
void yaml_node_fail_(const YamlNode *node, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Puts the node's place before an error that its text caused, and evaluates to false. */
#define yaml_node_blame(node, error) (yaml_node_blame_(node, error), error_false())
void yaml_node_blame_(const YamlNode *node, GError **error);

/* These three pass a NULL node, so that what is optional needs no test of its own. */
bool yaml_node_expect(const YamlNode *node, YamlKind kind, GError **error);
/* Expects a map with no other keys than these, and hints at the nearest spelling. */
bool yaml_node_expect_keys(const YamlNode *map, const char *const *keys, GError **error);
/* Appends a list of texts, or a single text, to `*list`, which is then never NULL. */
bool yaml_node_read_texts(const YamlNode *node, GStrv *list, GError **error);

/* `text` as a one-line scalar that every YAML reader takes for that text. Bare where it can be. */
char *yaml_quote(const char *text);

/*
 * Appends `lead`, the start of a line up to its ':' or '-', and then the value: on that line if it
 * fits, else as a block below. Every string goes through yaml_quote().
 */
void yaml_write(GString *text, const char *lead, const json_t *value);
