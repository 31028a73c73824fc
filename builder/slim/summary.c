#include "builder/slim/summary.h"

#include "builder/cuda/slim_label.h"
#include "support/progress.h"
#include "support/text.h"

json_t *slim_summary_new(void)
{
    return json_pack("{s:{}, s:{}, s:{}}", "rewritten", "forms", "spared");
}

static void set_for_path(json_t *summary, const char *part, const char *path, json_t *value)
{
    g_autofree char *printable = text_make_printable(path);
    g_autofree char *absolute = g_strconcat("/", printable, NULL);
    json_object_set_new(json_object_get(summary, part), absolute, value);
}

void slim_summary_add_rewritten(json_t *summary, const char *path, json_int_t removed,
                                json_t *forms)
{
    set_for_path(summary, "rewritten", path, json_integer(removed));
    json_object_update(json_object_get(summary, "forms"), forms);
}

void slim_summary_add_spared(json_t *summary, const char *path, const char *reason)
{
    set_for_path(summary, "spared", path, json_string(reason));
}

void slim_summary_merge(json_t *summary, const json_t *more)
{
    const char *name;
    json_t *part;
    json_object_foreach (summary, name, part)
        json_object_update(part, json_object_get(more, name));
}

bool slim_summary_is_empty(const json_t *summary)
{
    return !json_object_size(json_object_get(summary, "rewritten"));
}

/* Puts sm_90 before sm_100. */
static int compare_naturally(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* Sorted, since a summary from the cache has lost its order. */
static GPtrArray *list_keys(const json_t *summary, const char *part)
{
    GPtrArray *keys = g_ptr_array_new();
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(summary, part), key, value)
        g_ptr_array_add(keys, (char *)key);
    g_ptr_array_sort(keys, compare_naturally);
    return keys;
}

static json_t *sum_up(const json_t *summary, const SlimOptions *options)
{
    g_autoptr(GPtrArray) forms = list_keys(summary, "forms");
    g_ptr_array_add(forms, NULL);
    json_t *rewritten = json_object_get(summary, "rewritten"), *removed;
    const char *path;
    uint64_t size = 0;
    json_object_foreach (rewritten, path, removed)
        size += (uint64_t)json_integer_value(removed);
    return json_pack("{s:o, s:o, s:I, s:I}", "capabilities",
                     slim_options_list_capabilities(options), "removed",
                     json_from_strv((const char *const *)forms->pdata), "files",
                     (json_int_t)json_object_size(rewritten), "size", (json_int_t)size);
}

void slim_summary_record(const json_t *summary, const SlimOptions *options,
                         const json_t *base_config, json_t *config)
{
    if (slim_summary_is_empty(summary))
        return;
    json_auto_t *record = sum_up(summary, options);
    json_auto_t *earlier = slim_label_read(base_config);
    slim_label_write(config, record, earlier);
}

static json_t *list_files(const json_t *summary, const char *part, const char *field)
{
    g_autoptr(GPtrArray) paths = list_keys(summary, part);
    json_t *files = json_array();
    for (guint i = 0; i < paths->len; i++) {
        json_t *value = json_object_get(json_object_get(summary, part), paths->pdata[i]);
        json_array_append_new(files,
                              json_pack("{s:s, s:O}", "path", paths->pdata[i], field, value));
    }
    return files;
}

static void show_spared(const json_t *spared, const SlimOptions *options)
{
    size_t by_pattern = 0, i;
    const json_t *file;
    json_array_foreach (spared, i, file) {
        const char *reason = json_get_text(file, "reason") ?: "";
        if (g_str_equal(reason, SPARED_BY_PATTERN))
            by_pattern++;
        else
            progress_note("left %s whole: %s", json_get_text(file, "path"), reason);
    }
    if (by_pattern)
        progress_note("left %zu file%s whole, as asked", by_pattern, by_pattern == 1 ? "" : "s");
    else if (*options->keep)
        progress_warn("no pattern to keep names a file that would be slimmed");
}

json_t *slim_summary_report(const json_t *summary, const SlimOptions *options)
{
    json_t *report = sum_up(summary, options);
    json_object_set_new(report, "rewritten", list_files(summary, "rewritten", "size"));
    json_object_set_new(report, "spared", list_files(summary, "spared", "reason"));

    progress_step("slim");
    g_autofree char *removal = slim_label_describe(report);
    if (!slim_summary_is_empty(summary))
        progress_note("%s", removal);
    else if (options->mode == SLIM_ALL)
        progress_note("there was nothing to remove");
    else
        progress_note("the steps added nothing to remove; --slim=all rewrites the base too");
    show_spared(json_object_get(report, "spared"), options);
    return report;
}
