#include "builder/install/conda/records.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "support/text.h"

/* The history lists each command's specs in Python's notation, or in JSON. The latest counts. */
static void read_wishes(const Rootfs *rootfs, const char *folder, const json_t *records)
{
    g_autofree char *path = g_build_filename(folder, "history", NULL);
    g_autofree char *history = rootfs_read_text(rootfs, path, NULL);
    g_auto(GStrv) lines = text_split_lines(history ?: "");
    g_autoptr(GRegex) quoted = g_regex_new("(['\"])((?:\\\\.|(?!\\1).)+)\\1", G_REGEX_RAW, 0, NULL);
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(*line, "# update specs:"))
            continue;
        g_autoptr(GMatchInfo) match = NULL;
        for (bool found = g_regex_match(quoted, *line, 0, &match); found;
             found = g_match_info_next(match, NULL)) {
            g_autofree char *escaped = g_match_info_fetch(match, 2);
            g_autofree char *spec = g_strcompress(escaped);
            g_autofree char *name = conda_spec_dup_name(spec);
            json_object_set_new(pins_find(records, name).json, "requested_spec", json_text(spec));
        }
    }
}

json_t *conda_records_read(const Rootfs *rootfs, const char *prefix, GError **error)
{
    json_auto_t *records = json_array();
    g_autofree char *folder = g_build_filename(prefix, "conda-meta", NULL);
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        if (!g_str_has_suffix(names->pdata[i], ".json"))
            continue;
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        g_autofree char *text = rootfs_read_text(rootfs, path, error);
        json_auto_t *record = text ? json_parse(text, strlen(text), error) : NULL;
        if (!record) {
            error_wrap(error, "cannot read the image's '%s'", path);
            return NULL;
        }
        json_object_del(record, "files");
        json_object_del(record, "paths_data");
        if (pin_of(record).name && pin_of(record).version)
            json_array_append(records, record);
    }
    pins_sort(records);
    read_wishes(rootfs, folder, records);
    return g_steal_pointer(&records);
}

/* `unseen` maps names to records, and loses each as it is visited, which also ends cycles. */
static void visit(json_t *unseen, const char *name, json_t *closure)
{
    json_auto_t *record = json_incref(json_object_get(unseen, name));
    if (!record)
        return;
    json_object_del(unseen, name);
    g_auto(GStrv) needs = json_to_strv(json_object_get(record, "depends"));
    for (char **need = needs; *need; need++) {
        g_autofree char *needed = conda_spec_dup_name(*need);
        visit(unseen, needed, closure);
    }
    json_array_append(closure, record);
}

json_t *conda_records_closure(const json_t *records, const char *const *names)
{
    json_auto_t *unseen = json_object();
    PINS_FOR_EACH (record, records)
        json_object_set(unseen, record.name, record.json);
    json_t *closure = json_array();
    for (; *names; names++) {
        g_autofree char *name = conda_spec_dup_name(*names);
        visit(unseen, name, closure);
    }
    return closure;
}

GStrv conda_records_dup_names(const json_t *records)
{
    GStrv names = g_new0(char *, 1);
    PINS_FOR_EACH (record, records)
        strv_append(&names, record.name);
    return names;
}

bool conda_record_needs(Pin record, const char *name)
{
    g_auto(GStrv) needs = json_to_strv(json_object_get(record.json, "depends"));
    return conda_specs_name((const char *const *)needs, name);
}

bool conda_same_build(Pin a, Pin b)
{
    g_autofree char *left = conda_package_dup_id(a), *right = conda_package_dup_id(b);
    bool both_hashed = a.sha256 && *a.sha256 && b.sha256 && *b.sha256;
    return a.json && b.json && g_str_equal(left, right) &&
           (!both_hashed || g_str_equal(a.sha256, b.sha256));
}
