#include "builder/models/model.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/models/choice.h"
#include "builder/store/fingerprint.h"
#include "registry/download.h"
#include "support/file.h"
#include "support/parallel.h"
#include "support/root.h"
#include "support/text.h"

/* The hub */

static bool open_on_hub(Model *model, const ModelAccess *access, const json_t *earlier,
                        GError **error)
{
    const ModelRequest *request = model->request;
    model->hub = hub_open(request, &access->step, access->mirror_is_recipes, error);
    if (!model->hub || model->pin)
        return model->hub != NULL;
    const char *revision = json_get_text(earlier, "revision") ?: request->revision ?: "main";
    return (model->pin = hub_resolve(model->hub, revision, error)) != NULL;
}

/* An address */

static bool refuse_content(G_GNUC_UNUSED Sink *sink, G_GNUC_UNUSED const void *data,
                           G_GNUC_UNUSED size_t length, GError **error)
{
    return error_set(error, ERROR_FAILED, "only the headers were wanted");
}

/* Not by HEAD, for which a signed address does not hold. */
static json_t *describe_by_headers(const Model *model, GError **error)
{
    HttpDownload download = { &(Sink){ refuse_content } };
    HttpRequest request = { "GET", model->address, .download = &download };
    g_auto(HttpResponse) response = { 0 };
    if (!download_send(model->client, &request, &response, error) && !download.sink_failed)
        return NULL;
    g_clear_error(error);
    guint64 size;
    if (g_str_has_prefix(http_response_get_header(&response, "content-type") ?: "", "text/html")) {
        error_set(error, ERROR_FAILED, "the server sends a web page");
        error_hint(error, "give the address of the file itself, with any login that it needs");
        return NULL;
    }
    if (!g_ascii_string_to_unsigned(http_response_get_header(&response, "content-length") ?: "", 10,
                                    0, G_MAXINT64, &size, NULL)) {
        error_set(error, ERROR_NOT_FOUND, "the server does not tell the file's size");
        error_hint(error, "run 'cukiln lock', which measures it");
        return NULL;
    }
    const char *version = http_response_get_header(&response, "etag")
                              ?: http_response_get_header(&response, "last-modified");
    json_auto_t *identity = json_pack("[o, o]", json_text(model->address), json_text(version));
    const char *sha256 = model->request->sha256;
    return json_pack("{s:o, s:I, s:s*}", "path", json_text(model->request->name), "size",
                     (json_int_t)size, sha256 ? "sha256" : "version",
                     sha256
                         ?: version ? digest_of_json(identity).text
                                    : NULL);
}

static json_t *describe_by_content(const Model *model, GError **error)
{
    Digest digest;
    uint64_t size;
    g_autoptr(Meter) meter = meter_new("hashed", 0);
    g_autoptr(Sink) hash = sink_sha256_new(NULL, &digest, &size);
    g_autoptr(Sink) counted = sink_meter_new(hash, meter);
    if (!model_read(model, "", counted, error) || !sink_finish(counted, error))
        return NULL;
    return json_pack("{s:o, s:I, s:s}", "path", json_text(model->request->name), "size",
                     (json_int_t)size, "sha256", model->request->sha256 ?: digest_get_hex(&digest));
}

static bool open_at_address(Model *model, const ModelAccess *access, bool for_lock, GError **error)
{
    model->is_one_file = true;
    if (!(model->address = index_auth_expand(&access->step, model->request->from, error)) ||
        !(model->client = http_client_new(access->step.network, error)))
        return false;
    if (model->pin)
        return true;
    g_autoptr(GError) failure = NULL;
    json_auto_t *file = describe_by_headers(model, &failure);
    if (!file && !(for_lock && error_is(failure, ERROR_NOT_FOUND)))
        return error_take(error, &failure);
    if ((for_lock || !json_get_text(file, "version")) && !json_get_text(file, "sha256")) {
        json_decref(file);
        if (!(file = describe_by_content(model, error)))
            return false;
    }
    model->pin = model_pin_new(model->request);
    return json_object_set_new(model->pin, "files", json_pack("[O]", file)) == 0;
}

/* The context */

/* A clone has each large file twice, and the hub's client keeps its notes in .cache. */
#define BY_PRODUCTS "**/.git\n.cache\n**/__pycache__\n"

static GPtrArray *scan_match(const Model *model, const char *path, GError **error)
{
    g_autofree char *literal = text_replace(path, "[][*?\\\\]", "\\\\\\0");
    g_autoptr(GPtrArray) matches = context_match(model->context, literal, error);
    g_autoptr(IgnoreList) unwanted = ignore_list_parse(BY_PRODUCTS, "", NULL);
    if (matches && !matches->len)
        error_set(error, ERROR_USAGE, "the build context has no '%s'", path);
    return matches && matches->len
               ? context_select(model->context, matches->pdata[0], unwanted, error)
               : NULL;
}

/* Links are followed, since a snapshot in the hub's cache is made of them. */
static bool add_local_file(Model *model, const Entry *entry, const char *path, json_t *files,
                           GError **error)
{
    if (!g_utf8_validate(path, -1, NULL))
        return error_set(error, ERROR_USAGE, "the name of one of its files is not UTF-8");
    g_autoptr(GPtrArray) linked =
        entry->kind == ENTRY_SYMLINK ? scan_match(model, entry->path, error) : NULL;
    if (entry->kind == ENTRY_SYMLINK && !linked)
        return error_wrap(error, "cannot follow the link '%s'", entry->path);
    const Entry *file = linked ? linked->pdata[0] : entry;
    if (file->kind != ENTRY_FILE)
        return !linked || error_set(error, ERROR_USAGE, "'%s' is a link to a folder", entry->path);
    g_hash_table_insert(model->by_path, g_strdup(path), entry_dup(file));
    json_array_append_new(files,
                          json_pack("{s:s, s:I}", "path", path, "size", (json_int_t)file->size));
    return true;
}

typedef struct {
    const Model *model;
    const Store *store;
    Meter *meter;
} Hashing;

static bool hash_local_file(size_t index, void *context, GError **error)
{
    const Hashing *work = context;
    const Entry *entry = work->model->entries->pdata[index];
    Digest digest;
    if (!fingerprint_content(work->store, context_get_tree(work->model->context), entry->path,
                             &digest, error))
        return false;
    meter_add(work->meter, (int64_t)entry->size);
    json_t *file = json_array_get(json_object_get(work->model->pin, "files"), index);
    return json_object_set_new(file, "sha256", json_string(digest_get_hex(&digest))) == 0;
}

static bool open_in_context(Model *model, const ModelAccess *access, GError **error)
{
    const Store *store = access->step.store;
    const char *from = model->request->from;
    g_autofree char *first = text_capture(from, "^([\\w-]+)/[\\w.-]+\\z");
    g_autofree char *on_host = first ? g_build_filename(access->context_dir, first, NULL) : NULL;
    if (first && !g_file_test(on_host, G_FILE_TEST_EXISTS)) {
        error_set(error, ERROR_USAGE, "the build context has no '%s'", from);
        return error_hint(error, "for a model on the hub, write hf://%s", from);
    }
    model->context = context_open_for(access->context_dir, access->recipe_file, store, error);
    g_autoptr(GPtrArray) found = model->context ? scan_match(model, from, error) : NULL;
    if (!found)
        return false;
    const Entry *top = found->pdata[0];
    model->is_one_file = top->kind == ENTRY_FILE;
    model->by_path =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)entry_free);
    json_t *files = json_array();
    model->pin = model_pin_new(model->request);
    json_object_set_new(model->pin, "files", files);
    for (guint i = 0; i < found->len; i++) {
        const Entry *entry = found->pdata[i];
        const char *inside = entry->path + strlen(top->path);
        const char *path = model->is_one_file ? model->request->name : inside + (*inside == '/');
        if (!add_local_file(model, entry, path, files, error))
            return false;
    }
    if (!model_choose_files(model->request, files, error))
        return false;

    uint64_t size = 0;
    model->entries = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(files); i++) {
        Entry *entry =
            g_hash_table_lookup(model->by_path, json_get_text(json_array_get(files, i), "path"));
        g_ptr_array_add(model->entries, entry);
        size += entry->size;
    }
    g_autoptr(Meter) meter = meter_new("hashed", size);
    return parallel_for(model->entries->len, STORE_PARALLEL_DOWNLOADS, hash_local_file,
                        &(Hashing){ model, store, meter }, error) &&
           model_pin_check(model->pin, error);
}

Model *model_open(const ModelAccess *access, json_t *earlier, bool for_lock, GError **error)
{
    const ModelRequest *request = access->request;
    g_autoptr(Model) model = g_new0(Model, 1);
    model->request = request;
    if (request->source == MODEL_FROM_CONTEXT)
        return open_in_context(model, access, error) ? g_steal_pointer(&model) : NULL;

    json_auto_t *asked = model_pin_new(request);
    Digest key = digest_of_json(asked);
    if (earlier && model_pin_holds(earlier, request))
        model->pin = json_incref(earlier);
    else if (access->offline && !for_lock)
        model->pin = store_read_record(access->step.store, RECORDS_MODELS, &key);
    bool is_known = model->pin;
    if (request->source == MODEL_FROM_HUB ? !open_on_hub(model, access, earlier, error)
                                          : !open_at_address(model, access, for_lock, error))
        return NULL;
    return is_known ||
                   store_write_record(access->step.store, RECORDS_MODELS, &key, model->pin, error)
               ? g_steal_pointer(&model)
               : NULL;
}

void model_free(Model *model)
{
    if (!model)
        return;
    json_decref(model->pin);
    context_free(model->context);
    g_clear_pointer(&model->entries, g_ptr_array_unref);
    g_clear_pointer(&model->by_path, g_hash_table_unref);
    hub_free(model->hub);
    http_client_free(model->client);
    g_free(model->address);
    g_free(model);
}

bool model_read(const Model *model, const char *path, Sink *sink, GError **error)
{
    if (model->hub)
        return hub_download(model->hub, json_get_text(model->pin, "revision"), path, sink, error);
    if (model->address) {
        HttpRequest request = { "GET", model->address, .download = &(HttpDownload){ sink } };
        g_auto(HttpResponse) response = { 0 };
        return download_send(model->client, &request, &response, error);
    }
    const Entry *entry = g_hash_table_lookup(model->by_path, path);
    auto_fd int fd = context_open_file(model->context, entry->path, error);
    return fd >= 0 && sink_write_fd(sink, fd, entry->path, error);
}
