#include "builder/steps/model_step.h"

#include "builder/inventory/weights.h"
#include "builder/models/choice.h"
#include "builder/models/model.h"
#include "builder/recipe/variables.h"
#include "builder/steps/weights_step.h"
#include "image/config.h"
#include "support/redact.h"
#include "support/root.h"
#include "support/text.h"

#define DEFAULT_HUB_CACHE "/models"

static Model *open_model(const ModelStep *step, bool for_lock, GError **error)
{
    const Plan *plan = step->options->plan;
    ModelAccess access = {
        .request = &step->operation->model,
        .step = step->sandbox,
        .context_dir = plan->context_dir,
        .recipe_file = plan->file,
        .mirror_is_recipes = g_hash_table_contains(plan->mirrors, "huggingface"),
        .offline = step->options->host->offline,
    };
    return model_open(&access, step->locked->model, for_lock, error);
}

bool model_step_renew_pin(const ModelStep *step, GError **error)
{
    if (step->operation->model.source == MODEL_FROM_CONTEXT || step->locked->holds) {
        progress_note(step->locked->holds ? "its pins still hold" : "not needed for the lock");
        return true;
    }
    g_autoptr(Model) model = open_model(step, true, error);
    if (!model)
        return false;
    json_decref(step->locked->model);
    step->locked->model = json_incref(model->pin);
    return step->locked->holds = true;
}

/* In the order in which the hub's client and transformers heed them. */
static char *choose_hub_cache(json_t *config)
{
    const char *home = config_get_env(config, "HF_HOME");
    g_autofree char *cache = home && *home ? g_build_filename(home, "hub", NULL) : NULL;
    for (const char *const *name =
             STRINGS("TRANSFORMERS_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_CACHE");
         *name; name++) {
        const char *value = config_get_env(config, *name);
        if (value && *value)
            text_assign(&cache, value);
    }
    if (!cache || *cache != '/')
        text_assign(&cache, DEFAULT_HUB_CACHE);
    config_set_env(config, "HF_HUB_CACHE", cache);
    return g_steal_pointer(&cache);
}

static char *dup_home(const ModelStep *step, GError **error)
{
    const ModelRequest *request = &step->operation->model;
    if (request->to) {
        g_autofree char *to = variables_expand(request->to, (GStrv)step->sandbox.env, error);
        return to ? g_canonicalize_filename(to, step->sandbox.workdir) : NULL;
    }
    g_autofree char *cache = choose_hub_cache(step->working->config);
    g_autofree char *name = text_replace(request->name, "/", "--");
    g_autofree char *folder = g_strconcat("models--", name, NULL);
    return g_canonicalize_filename(folder, cache);
}

/* The folder that the files go into, free of links. One file may be given another name. */
static char *resolve_home(const ModelStep *step, const Model *model, const Rootfs *below,
                          char **new_name, GError **error)
{
    g_autofree char *written = dup_home(step, error);
    const char *ending = strrchr(step->operation->model.name, '.');
    if (written && model->is_one_file && ending && g_str_has_suffix(written, ending)) {
        *new_name = g_path_get_basename(written);
        *strrchr(written, '/') = '\0';
    }
    g_autofree char *home = written ? rootfs_resolve(below, written, error) : NULL;
    if (!home ||
        (home[1] && g_utf8_validate(home, -1, NULL) && !strstr(home, "/" WHITEOUT_PREFIX) &&
         !g_str_has_prefix(*new_name ?: "", WHITEOUT_PREFIX)))
        return g_steal_pointer(&home);
    error_set(error, ERROR_USAGE, "a model cannot go into '%s'", home);
    error_hint(error, "give it a folder of its own, such as /models/ours");
    return NULL;
}

static WeightsFile *add_file(GPtrArray *files, const json_t *pinned, const char *folder,
                             const char *name)
{
    g_autofree char *path = root_join(folder, name);
    WeightsFile *file = weights_files_add(files, ENTRY_FILE, path);
    file->entry->size = (uint64_t)json_get_integer(pinned, "size");
    file->source = g_strdup(json_get_text(pinned, "path"));
    for (const char *const *kind = STRINGS("sha256", "git", "version"); !file->hash && *kind;
         kind++) {
        if (json_get_text(pinned, *kind))
            file->hash = g_strconcat(*kind, ":", json_get_text(pinned, *kind), NULL);
    }
    return file;
}

static bool is_large(const json_t *pinned)
{
    bool is_weights = weights_format_of(json_get_text(pinned, "path")) != WEIGHTS_NONE;
    return (uint64_t)json_get_integer(pinned, "size") >= (is_weights ? MIB : LARGE_FILE);
}

static void add_reference(GPtrArray *files, const char *home, const char *name, const char *commit)
{
    g_autofree char *path = g_build_filename(home, "refs", name, NULL);
    WeightsFile *file = weights_files_add(files, ENTRY_FILE, path);
    file->text = g_bytes_new(commit, strlen(commit));
    file->entry->size = strlen(commit);
    file->hash = g_strdup(commit);
}

/* A large file is named by its hash, as the hub's client does, so its layer outlasts a revision. */
static void lay_out_as_cache(GPtrArray *files, const json_t *pin, const char *home,
                             const char *revision)
{
    const char *commit = json_get_text(pin, "revision");
    g_autofree char *snapshot = g_build_filename(home, "snapshots", commit, NULL);
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    size_t i;
    const json_t *pinned;
    json_array_foreach (json_object_get(pin, "files"), i, pinned) {
        const char *path = json_get_text(pinned, "path");
        const char *hash = json_get_text(pinned, "sha256") ?: json_get_text(pinned, "git");
        if (!is_large(pinned)) {
            add_file(files, pinned, snapshot, path);
            continue;
        }
        g_autofree char *blob = root_join("blobs", hash), *link = root_join(snapshot, path);
        if (g_hash_table_add(blobs, (char *)hash))
            add_file(files, pinned, home, blob)->is_large = true;
        g_autofree char *folders = text_replace(path, "[^/]*/", "../");
        g_autofree char *up = text_replace(folders, "[^/]+\\z", "../../");
        weights_files_add(files, ENTRY_SYMLINK, link)->entry->link = g_strconcat(up, blob, NULL);
    }
    add_reference(files, home, "main", commit);
    if (revision && !text_matches(revision, "^main(/|\\z)") && !g_str_equal(revision, commit))
        add_reference(files, home, revision, commit);
}

static bool read_file(const WeightsFile *file, Sink *sink, void *model, GError **error)
{
    return model_read(model, file->source, sink, error);
}

static bool screen_local_files(WorkingImage *working, const Model *model, GError **error)
{
    Digest fingerprint = digest_of_json(model->pin);
    SuspectFiles files = { model->context, model->entries, &fingerprint };
    if (!suspects_add_files(working->suspects, &files, error))
        return false;
    suspects_add_secret_files(working->suspects, model->context, model->entries);
    return weights_step_screen(working, context_get_tree(model->context), model->entries, error);
}

static void record_model(const ModelStep *step, const json_t *pin, const char *home)
{
    const ModelRequest *request = &step->operation->model;
    const json_t *files = json_object_get(pin, "files");
    json_int_t size = 0;
    for (size_t i = 0; i < json_array_size(files); i++)
        size += json_get_integer(json_array_get(files, i), "size");
    const char *revision = json_get_text(pin, "revision");
    const char *license = request->license ?: json_get_text(pin, "license");
    g_autofree char *source = request->source == MODEL_FROM_HUB
                                  ? g_strconcat("hf://", request->name, NULL)
                                  : redact_command(json_get_text(pin, "from"));
    json_auto_t *model = json_pack(
        "{s:o, s:o, s:s?, s:o, s:s, s:I, s:I, s:b}", "name", json_text(request->name), "source",
        json_text(source), "revision", revision, "license", json_text(license), "path", home,
        "size", size, "weights", (json_int_t)model_sum_weights(files), "hub_cache", !request->to);
    models_add_to_label(step->working->config, model);
    progress_note("%s in %zu file%s%s%.12s%s%s", size_format((uint64_t)size).text,
                  json_array_size(files), json_array_size(files) == 1 ? "" : "s",
                  revision ? ", at " : "", revision ?: "", license ? ", under " : "",
                  license ?: "");
}

bool model_step_apply(const ModelStep *step, GError **error)
{
    const ModelRequest *request = &step->operation->model;
    g_autoptr(Model) model = open_model(step, false, error);
    if (!model || (model->context && !screen_local_files(step->working, model, error)))
        return false;
    const Rootfs *below = working_image_get_outline(step->working, error);
    g_autofree char *new_name = NULL;
    g_autofree char *home = below ? resolve_home(step, model, below, &new_name, error) : NULL;
    if (!home)
        return false;

    g_autoptr(GPtrArray) files = weights_files_new();
    const json_t *pinned = json_object_get(model->pin, "files");
    if (!request->to)
        lay_out_as_cache(files, model->pin, home + 1, request->revision);
    for (size_t i = 0; request->to && i < json_array_size(pinned); i++) {
        const json_t *file = json_array_get(pinned, i);
        add_file(files, file, home + 1, new_name ?: json_get_text(file, "path"))->is_large =
            is_large(file);
    }
    record_model(step, model->pin, home);
    WeightsOrder order = { .files = files, .read = read_file, .context = model };
    if (weights_step_apply(step->options, step->working, step->operation->title, order, below,
                           error))
        return true;
    return error && error_is(*error, ERROR_DAMAGED) &&
           error_hint(error,
                      "the source has other bytes than it had; if you trust them, build "
                      "again, after 'cukiln lock --update %s' if the model is locked",
                      request->name);
}

void model_step_finish_config(json_t *config, const json_t *base_config)
{
    json_auto_t *models = models_read_label(config);
    bool has_own = g_strcmp0(config_get_label(config, MODELS_LABEL),
                             config_get_label(base_config, MODELS_LABEL)) != 0;
    for (size_t i = 0; has_own && i < json_array_size(models); i++) {
        if (json_is_true(json_object_get(json_array_get(models, i), "hub_cache")) &&
            !config_get_env(config, "HF_HUB_OFFLINE"))
            config_set_env(config, "HF_HUB_OFFLINE", "1");
    }
}
