#include "builder/models/choice.h"

#include <fnmatch.h>
#include <string.h>

#include "builder/inventory/weights.h"
#include "support/progress.h"
#include "support/root.h"
#include "support/size.h"
#include "support/text.h"

/* Where publishers put the same model for other runtimes. */
#define EXPORT_FOLDERS "^(onnx|openvino|coreml|original|metal|tflite|gguf|executorch)/"
#define SHARD "-\\d+-of-\\d+"
#define INDEX "\\.index(\\.\\w+)?\\.json\\z"

typedef struct {
    const char *path;
    char *folder;
    char *stem;           /* the path without its shard's number, its variant and its ending */
    WeightsFormat format; /* an index of shards has theirs */
    bool is_variant;      /* such as fp16 */
    bool is_dropped;
} Candidate;

static void candidate_clear(void *item)
{
    g_free(((Candidate *)item)->folder);
    g_free(((Candidate *)item)->stem);
}

static Candidate candidate_of(const char *path)
{
    static const char variant[] = "\\.(fp16|bf16|fp32|non_ema|ema)(?=[.-])";
    g_autofree char *whole = text_replace(path, SHARD "|" INDEX, "");
    g_autofree char *plain = text_replace(whole, variant, "");
    return (Candidate){ path, root_dup_parent(path), text_replace(plain, "\\.[^./]*\\z", ""),
                        text_matches(path, "(^|/)openvino_[^/]*\\z|\\.mlpackage/")
                            ? WEIGHTS_OTHER
                            : weights_format_of(whole),
                        text_matches(path, variant) };
}

/* Any other pickle may be a voice, a pooling head or a trainer's settings. */
static bool is_usual_pickle(const Candidate *file)
{
    return text_matches(file->stem,
                        "(^|/)((\\w+_)?pytorch_model|(adapter_)?model|consolidated(\\.\\d+)?)\\z");
}

static bool is_weights(const Candidate *file)
{
    return file->format == WEIGHTS_PICKLE ? is_usual_pickle(file) : file->format != WEIGHTS_NONE;
}

/* Whether `better`, which is weights, is the same model as `file` in a form that serves as well. */
static bool replaces(const Candidate *better, const Candidate *file, bool is_pipeline)
{
    if (text_matches(file->path, EXPORT_FOLDERS) != text_matches(better->path, EXPORT_FOLDERS))
        return text_matches(file->path, EXPORT_FOLDERS);
    if (file->format == WEIGHTS_NONE)
        return false;
    bool are_twins = g_str_equal(file->stem, better->stem);
    /* Beside a pipeline's parts, a file at the top is the whole of it in one. */
    if (!g_str_equal(file->folder, better->folder))
        return (file->format > WEIGHTS_PICKLE && better->format <= WEIGHTS_PICKLE) ||
               (is_pipeline && !*file->folder);
    if (are_twins && file->is_variant != better->is_variant)
        return file->is_variant && better->format <= file->format;
    if (file->format != better->format)
        return better->format < file->format && !better->is_variant &&
               (are_twins || is_weights(file));
    return g_str_equal(root_get_leaf(file->stem), "consolidated") &&
           g_str_equal(root_get_leaf(better->stem), "model");
}

static void drop_other_formats(GArray *files)
{
    bool is_pipeline = false;
    /* Shards and indexes are alike, so one of each stem stands for all. */
    g_autoptr(GHashTable) kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < files->len; i++) {
        Candidate *file = &g_array_index(files, Candidate, i);
        is_pipeline |= g_str_equal(file->path, "model_index.json");
        if (!file->is_dropped && is_weights(file) && !text_matches(file->path, INDEX))
            g_hash_table_insert(
                kinds, g_strdup_printf("%d %d %s", file->format, file->is_variant, file->stem),
                file);
    }
    g_autoptr(GList) weights = g_hash_table_get_values(kinds);
    for (guint i = 0; i < files->len; i++) {
        Candidate *file = &g_array_index(files, Candidate, i);
        for (const GList *other = weights; other && !file->is_dropped; other = other->next)
            file->is_dropped = replaces(other->data, file, is_pipeline);
    }
}

/* Nothing tells which quantisation suits the user's GPU. */
static bool require_one_gguf(const GArray *files, GError **error)
{
    g_autoptr(GPtrArray) stems = text_array_new();
    for (guint i = 0; i < files->len; i++) {
        const Candidate *file = &g_array_index(files, Candidate, i);
        if (!file->is_dropped && file->format == WEIGHTS_GGUF && !strstr(file->path, "mmproj"))
            text_array_add_once(stems, file->stem);
    }
    if (stems->len < 2)
        return true;
    g_autofree char *names = text_array_join(stems, ", ");
    error_set(error, ERROR_USAGE, "it has %u GGUF models: %.1000s", stems->len, names);
    return error_hint(error, "choose one, as with include: \"%s*\"", (char *)stems->pdata[0]);
}

/* As the hub's own client matches, so '*' also stands for slashes. A folder names all in it. */
static bool pattern_names(const char *pattern, const char *path)
{
    g_autofree char *bare = text_replace(pattern, "^(\\.?/)+|/+\\z", "");
    g_autofree char *anywhere = text_replace(bare, "\\*\\*/", "*");
    return fnmatch(anywhere, path, FNM_LEADING_DIR) == 0;
}

static bool any_names(GStrv patterns, const char *path)
{
    for (; patterns && *patterns; patterns++) {
        if (pattern_names(*patterns, path))
            return true;
    }
    return false;
}

static bool require_matches(GStrv patterns, const GArray *files, GError **error)
{
    for (; patterns && *patterns; patterns++) {
        g_auto(GStrv) paths = g_new0(char *, files->len + 1);
        bool matches = false;
        for (guint i = 0; i < files->len; i++) {
            paths[i] = g_strdup(g_array_index(files, Candidate, i).path);
            matches |= pattern_names(*patterns, paths[i]);
        }
        if (matches)
            continue;
        g_autofree char *all = g_strjoinv(", ", paths);
        error_set(error, ERROR_USAGE, "'%s' of 'include' matches none of its files", *patterns);
        return error_hint(error, "it has %.1000s", all);
    }
    return true;
}

static void remove_dropped(json_t *files, const GArray *candidates)
{
    uint64_t size = 0;
    guint count = 0;
    g_autofree char *largest = NULL;
    json_int_t most = -1;
    for (guint i = candidates->len; i-- > 0;) {
        const Candidate *file = &g_array_index(candidates, Candidate, i);
        json_int_t own = json_get_integer(json_array_get(files, i), "size");
        if (!file->is_dropped)
            continue;
        if (own > most)
            text_assign(&largest, file->path);
        most = MAX(most, own);
        size += (uint64_t)own;
        count++;
        json_array_remove(files, i);
    }
    if (size >= MIB)
        progress_note("leaving out %s in %u file%s, such as %s", size_format(size).text, count,
                      count == 1 ? "" : "s", largest);
}

bool model_choose_files(const ModelRequest *request, json_t *files, GError **error)
{
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(Candidate));
    g_array_set_clear_func(candidates, candidate_clear);
    for (size_t i = 0; i < json_array_size(files); i++) {
        Candidate file = candidate_of(json_get_text(json_array_get(files, i), "path"));
        file.is_dropped = any_names(request->exclude, file.path) ||
                          (request->include ? !any_names(request->include, file.path)
                                            : g_str_equal(file.path, ".gitattributes"));
        g_array_append_val(candidates, file);
    }
    if (!request->include)
        drop_other_formats(candidates);
    if (request->include ? !require_matches(request->include, candidates, error)
                         : !require_one_gguf(candidates, error))
        return false;
    remove_dropped(files, candidates);
    return json_array_size(files) || error_set(error, ERROR_USAGE, "there is no file to take");
}

uint64_t model_sum_weights(const json_t *files)
{
    uint64_t size = 0;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *path = json_get_text(file, "path");
        if (weights_format_of(path) != WEIGHTS_NONE && !text_matches(path, "optim[^/]*\\z"))
            size += (uint64_t)json_get_integer(file, "size");
    }
    return size;
}
