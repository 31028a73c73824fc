#include "builder/inventory/weights.h"

#include <limits.h>
#include <string.h>

#include "image/config.h"
#include "support/text.h"

static bool is_plain_path(const char *path)
{
    return path && strlen(path) < PATH_MAX &&
           !text_matches(path, "(^|/)(\\.{0,2}(/|\\z)|\\.wh\\.)");
}

json_t *models_read_label(const json_t *config)
{
    const char *label = config_get_label(config, MODELS_LABEL) ?: "";
    json_auto_t *listed = json_parse(label, strlen(label), NULL);
    json_t *models = json_array(), *model;
    size_t i;
    json_array_foreach (listed, i, model) {
        const char *path = json_get_text(model, "path");
        if (json_get_text(model, "name") && path && *path == '/' && is_plain_path(path + 1))
            json_array_append(models, model);
    }
    return models;
}

void models_add_to_label(json_t *config, json_t *model)
{
    json_auto_t *models = models_read_label(config);
    for (size_t i = json_array_size(models); i-- > 0;) {
        const json_t *other = json_array_get(models, i);
        if (json_equal(json_object_get(other, "path"), json_object_get(model, "path")) &&
            json_equal(json_object_get(other, "name"), json_object_get(model, "name")))
            json_array_remove(models, i);
    }
    json_array_append(models, model);
    g_autofree char *text = json_dumps(models, JSON_COMPACT);
    config_set_label(config, MODELS_LABEL, text);
}

json_t *weights_describe_files(const GPtrArray *entries)
{
    json_auto_t *files = json_array();
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_FILE)
            json_array_append_new(files, json_pack("[s, I, i, I, I]", entry->path,
                                                   (json_int_t)entry->size, (int)entry->mode,
                                                   (json_int_t)entry->uid, (json_int_t)entry->gid));
    }
    g_autofree char *text = json_dumps(files, JSON_COMPACT);
    return json_string(text);
}

static void add_parents(GPtrArray *entries, const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *parent = g_strndup(path, (gsize)(slash - path));
        Entry *folder = entry_new(ENTRY_DIRECTORY, parent);
        folder->mode = 0755;
        g_ptr_array_add(entries, folder);
    }
}

GPtrArray *weights_list_entries(const Descriptor *layer)
{
    const char *text = json_get_text(layer->annotations, WEIGHTS_FILES_ANNOTATION) ?: "";
    json_auto_t *files = json_parse(text, strlen(text), NULL);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    uint64_t room = layer->size;
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file) {
        const char *path;
        json_int_t size, mode, uid, gid;
        if (json_unpack(file, "[sIIII]", &path, &size, &mode, &uid, &gid) < 0 ||
            !is_plain_path(path) || (uint64_t)size > room)
            return NULL;
        room -= (uint64_t)size;
        add_parents(entries, path);
        Entry *entry = entry_new(ENTRY_FILE, path);
        entry->size = (uint64_t)size;
        entry->mode = (mode_t)mode & 07777;
        entry->uid = (uid_t)uid;
        entry->gid = (gid_t)gid;
        g_ptr_array_add(entries, entry);
    }
    return entries->len ? g_steal_pointer(&entries) : NULL;
}

WeightsFormat weights_format_of(const char *path)
{
    static const char *const patterns[] = {
        [WEIGHTS_SAFETENSORS] = "\\.safetensors",
        [WEIGHTS_PICKLE] = "\\.(bin|pt|pth|ckpt)",
        [WEIGHTS_GGUF] = "\\.gguf",
        [WEIGHTS_ONNX] = "\\.onnx([._]data.*)?",
        [WEIGHTS_KERAS] = "\\.(h5|keras)",
        [WEIGHTS_FLAX] = "\\.msgpack",
        [WEIGHTS_OTHER] = "\\.(ot|tflite|mlmodel|nemo|engine|plan|llamafile)",
    };
    for (WeightsFormat format = 0; format < WEIGHTS_NONE; format++) {
        g_autofree char *pattern = g_strconcat("(?i)", patterns[format], "\\z", NULL);
        if (text_matches(path, pattern))
            return format;
    }
    return WEIGHTS_NONE;
}

/* Three lines, of which only the last, the size, varies. Git for Windows may add three CRs. */
bool lfs_pointer_may_have_size(uint64_t size)
{
    return size >= 126 && size <= 141;
}

bool lfs_is_pointer(const char *text)
{
    return text &&
           text_matches(text, "^version \\S+/spec/v1\\r?\\noid sha256:[0-9a-f]{64}\\r?\\nsize \\d");
}
