/* A hub's listing, a model's source, and what an image says of its models and weights. */
#include "tests/fuzz/fuzz.h"

#include "builder/inventory/weights.h"
#include "builder/models/choice.h"
#include "builder/models/hub.h"
#include "image/config.h"

static bool stays_below(const char *path)
{
    g_autofree char *canonical = g_canonicalize_filename(path, "/top");
    return g_str_has_prefix(canonical, "/top/") && g_str_equal(canonical + strlen("/top/"), path);
}

static void try_listing(const char *data, size_t size)
{
    json_t *files = json_array();
    json_auto_t *pin = json_pack("{s:s, s:s, s:o}", "name", "n", "from", "f", "files", files);
    if (!hub_read_listing(&(GByteArray){ (guint8 *)data, (guint)size }, files, NULL) ||
        !model_pin_check(pin, NULL))
        return;
    for (size_t i = 0; i < json_array_size(files); i++)
        PROPERTY(stays_below(json_get_text(json_array_get(files, i), "path")));
    bool had_weights = model_sum_weights(files) > 0;
    g_autoptr(GError) error = NULL;
    if (ACCEPTS(model_choose_files(&(ModelRequest){ 0 }, files, &error)))
        PROPERTY(json_array_size(files) && (had_weights || !model_sum_weights(files)));
}

static void try_image(const char *data)
{
    json_auto_t *annotations = json_pack("{s:o}", WEIGHTS_FILES_ANNOTATION, json_text(data));
    g_autoptr(GPtrArray) entries =
        weights_list_entries(&(Descriptor){ .size = GIB, .annotations = annotations });
    for (guint i = 0; entries && i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        PROPERTY(stays_below(entry->path) && entry->size <= GIB);
    }
    json_auto_t *config = json_object();
    config_set_label(config, MODELS_LABEL, data);
    json_auto_t *models = models_read_label(config);
    for (size_t i = 0; i < json_array_size(models); i++)
        PROPERTY(stays_below(json_get_text(json_array_get(models, i), "path") + 1));
}

void fuzz_model(const char *data, size_t size)
{
    try_listing(data, size);
    try_image(data);
    g_autoptr(GError) error = NULL;
    g_auto(ModelRequest) request = { 0 };
    if (ACCEPTS(model_request_set_source(&request, data, &error)))
        PROPERTY(stays_below(request.name));
}
