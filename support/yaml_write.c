#include <string.h>

#include "support/yaml_node.h"

enum {
    WIDTH = 100
};

static size_t count_members(const json_t *value)
{
    return json_array_size(value) + json_object_size(value);
}

typedef struct {
    const json_t *parent;
    size_t count; /* of those visited */
    void *place;  /* in an object */
    const json_t *value;
    char *key; /* quoted; NULL in an array */
} Member;

/* Holds nothing once it has returned false. */
static bool member_next(Member *member)
{
    json_t *parent = (json_t *)member->parent;
    g_clear_pointer(&member->key, g_free);
    if (member->count == count_members(parent))
        return false;
    member->value = json_array_get(parent, member->count);
    if (json_is_object(parent)) {
        member->place =
            member->count ? json_object_iter_next(parent, member->place) : json_object_iter(parent);
        member->key = yaml_quote(json_object_iter_key(member->place));
        member->value = json_object_iter_value(member->place);
    }
    member->count++;
    return true;
}

static char *dup_one_line(const json_t *value)
{
    if (json_is_string(value))
        return yaml_quote(json_string_value(value));
    if (!count_members(value))
        return json_dumps(value, JSON_ENCODE_ANY);
    GString *line = g_string_new(json_is_array(value) ? "[" : "{");
    for (Member member = { value }; member_next(&member);) {
        g_autofree char *written = dup_one_line(member.value);
        g_string_append_printf(line, "%s%s%s%s", member.count > 1 ? ", " : "", member.key ?: "",
                               member.key ? ": " : "", written);
    }
    return g_string_free(g_string_append(line, json_is_array(value) ? "]" : "}"), FALSE);
}

void yaml_write(GString *text, const char *lead, const json_t *value)
{
    g_autofree char *line = dup_one_line(value);
    if (!count_members(value) || strlen(lead) + strlen(line) < WIDTH) {
        g_string_append_printf(text, "%s %s\n", lead, line);
        return;
    }
    /* An item's first member shares the line of its dash. */
    size_t key_column = strspn(lead, " -");
    bool is_item = !lead[key_column];
    if (!is_item)
        g_string_append_printf(text, "%s\n", lead);
    for (Member member = { value }; member_next(&member);) {
        g_autofree char *start = g_strdup_printf("%-*s%s%s", (int)key_column + (is_item ? 1 : 2),
                                                 is_item && member.count == 1 ? lead : "",
                                                 member.key ?: "", member.key ? ":" : "-");
        yaml_write(text, start, member.value);
    }
}
