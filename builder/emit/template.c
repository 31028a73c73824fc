#include "builder/emit/template.h"

#include <string.h>

#include "support/text.h"
#include "support/yaml_node.h"

static const json_t *look_up(const GMatchInfo *match, const json_t *values)
{
    g_autofree char *name = g_match_info_fetch_named(match, "name");
    const json_t *value = json_object_get(values, name);
    return json_is_null(value) ? NULL : value;
}

static gboolean append_printable(const GMatchInfo *match, GString *result, void *values)
{
    g_autofree char *text = text_make_printable(json_string_value(look_up(match, values)) ?: "");
    g_string_append(result, text);
    return FALSE;
}

/* False if the line is to go. */
static bool fill_line(GString *text, const char *line, const GRegex *slot, const json_t *values)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(slot, line, 0, &match) || line[strspn(line, " ")] == '#') {
        g_autofree char *filled =
            g_regex_replace_eval(slot, line, -1, 0, 0, append_printable, (void *)values, NULL);
        g_string_append_printf(text, "%s\n", filled);
        return true;
    }
    const json_t *value = look_up(match, values);
    g_autofree char *lead = g_strndup(line, (size_t)(strstr(line, " {{") - line));
    if (value && strstr(line, "{{if "))
        g_string_append_printf(text, "%s\n", lead);
    else if (value && !strstr(line, "{{each "))
        yaml_write(text, lead, value);
    for (size_t i = 0; strstr(line, "{{each ") && i < json_array_size(value); i++)
        yaml_write(text, lead, json_array_get(value, i));
    return value != NULL;
}

void template_fill(GString *text, const char *template, const json_t *values)
{
    g_autoptr(GRegex) slot =
        g_regex_new("\\{\\{(if |each )?(?<name>\\w+)\\}\\}", G_REGEX_RAW, 0, NULL);
    g_autofree char *trimmed = g_strchomp(g_strdup(template));
    g_auto(GStrv) lines = g_strsplit(trimmed, "\n", -1);
    size_t before_comment = text->len;
    for (char **line = lines; *line; line++) {
        size_t indent = strspn(*line, " ");
        bool is_comment = (*line)[indent] == '#';
        if (!fill_line(text, *line, slot, values)) {
            g_string_truncate(text, before_comment);
            while (line[1] && strspn(line[1], " ") > indent)
                line++;
        }
        if (!is_comment)
            before_comment = text->len;
    }
}
