#include "builder/store/gc.h"

#include <stdio.h>

#include "builder/store/tags.h"
#include "builder/store/tree.h"
#include "image/graph.h"
#include "support/file.h"
#include "support/file_draft.h"

/* Something that is kept or removed as a whole. */
typedef struct {
    GcKind kind;
    char *path;
    int64_t used_ns;
    bool is_useless;
    bool is_removed;
    uint64_t own_size;
    GPtrArray *shared_files; /* once for each name that it has for a file with several */
} StoreItem;

typedef struct {
    GPtrArray *items; /* of StoreItem, least recently used first */
    uint64_t size;    /* of those not removed */
    GHashTable *by_path;
    GHashTable *shared_files;
} StoreSurvey;

typedef struct {
    dev_t device;
    ino_t inode;
    uint64_t size;
    unsigned names;
} SharedFile;

static guint shared_file_hash(const void *file)
{
    return (guint)((const SharedFile *)file)->inode;
}

static gboolean shared_file_equal(const void *first, const void *second)
{
    const SharedFile *a = first, *b = second;
    return a->inode == b->inode && a->device == b->device;
}

static void count_file(StoreSurvey *survey, StoreItem *item, const struct stat *status)
{
    SharedFile seen = { status->st_dev, status->st_ino, (uint64_t)status->st_blocks * 512 };
    if (S_ISDIR(status->st_mode) || status->st_nlink == 1) {
        item->own_size += seen.size;
        survey->size += seen.size;
        return;
    }
    SharedFile *file = g_hash_table_lookup(survey->shared_files, &seen);
    if (!file) {
        g_hash_table_add(survey->shared_files, file = g_memdup2(&seen, sizeof seen));
        survey->size += seen.size;
    }
    file->names++;
    g_ptr_array_add(item->shared_files, file);
}

/* What cannot be read is left out of the size. Removing it will say what is wrong. */
static void measure(StoreSurvey *survey, StoreItem *item, int parent, const char *name)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    count_file(survey, item, &status);
    if (!S_ISDIR(status.st_mode))
        return;
    auto_fd int folder = file_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, NULL);
    g_autoptr(GPtrArray) names = folder < 0 ? NULL : directory_list(folder, ".", NULL);
    for (guint i = 0; names && i < names->len; i++)
        measure(survey, item, folder, names->pdata[i]);
}

static void item_free(void *data)
{
    StoreItem *item = data;
    g_free(item->path);
    g_ptr_array_unref(item->shared_files);
    g_free(item);
}

static void add_item(StoreSurvey *survey, GcKind kind, const char *folder, const char *name)
{
    StoreItem *item = g_new0(StoreItem, 1);
    item->kind = kind;
    item->path = g_build_filename(folder, name, NULL);
    item->shared_files = g_ptr_array_new();
    item->is_useless = kind == GC_LEFTOVERS || (kind == GC_TREES && !tree_is_trusted(item->path));
    struct stat status;
    if (lstat(item->path, &status) == 0)
        item->used_ns = status.st_mtim.tv_sec * INT64_C(1000000000) + status.st_mtim.tv_nsec;
    measure(survey, item, AT_FDCWD, item->path);
    g_ptr_array_add(survey->items, item);
    g_hash_table_insert(survey->by_path, item->path, item);
}

/* Names that cukiln would not have chosen are somebody else's, and stay. */
static bool add_folder(StoreSurvey *survey, GcKind kind, const char *parent, const char *name,
                       const char *pattern, GError **error)
{
    g_autofree char *folder = g_build_filename(parent, name, NULL);
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GRegex) ours = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, error);
    for (guint i = 0; names && i < names->len; i++) {
        if (g_regex_match(ours, names->pdata[i], 0, NULL))
            add_item(survey, kind, folder, names->pdata[i]);
    }
    return names != NULL;
}

#define HEX "^[0-9a-f]{64}"

static bool add_everything(StoreSurvey *survey, const Store *store, GError **error)
{
    const char *dir = store_get_dir(store), *trees = store_get_trees_dir(store);
    g_autofree char *records = g_build_filename(dir, "records", NULL);
    g_autoptr(GPtrArray) kinds = directory_list(AT_FDCWD, records, NULL);
    for (guint i = 0; kinds && i < kinds->len; i++) {
        if (!add_folder(survey, GC_RECORDS, records, kinds->pdata[i], HEX "$", error))
            return false;
    }
    return add_folder(survey, GC_TREES, trees, "", HEX "$", error) &&
           add_folder(survey, GC_BLOBS, dir, "blobs/sha256", HEX "$", error) &&
           add_folder(survey, GC_DOWNLOADS, dir, "cache", "", error) &&
           add_folder(survey, GC_LEFTOVERS, dir, "locks", HEX "$", error) &&
           add_folder(survey, GC_LEFTOVERS, dir, "tags", "^\\" FILE_DRAFT_PREFIX, error) &&
           add_folder(survey, GC_LEFTOVERS, dir, "blobs/tmp", "^cukiln-", error) &&
           add_folder(survey, GC_LEFTOVERS, trees, "tmp", "^cukiln-", error);
}

static int compare_uses(const void *first, const void *second)
{
    const StoreItem *a = *(StoreItem *const *)first, *b = *(StoreItem *const *)second;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

static void store_survey_free(StoreSurvey *survey)
{
    if (!survey)
        return;
    g_hash_table_unref(survey->by_path);
    g_hash_table_unref(survey->shared_files);
    g_ptr_array_unref(survey->items);
    g_free(survey);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StoreSurvey, store_survey_free)

/* Changes nothing: not even a time of use. */
static StoreSurvey *store_survey_new(const Store *store, GError **error)
{
    g_autoptr(StoreSurvey) survey = g_new0(StoreSurvey, 1);
    survey->items = g_ptr_array_new_with_free_func(item_free);
    survey->by_path = g_hash_table_new(g_str_hash, g_str_equal);
    survey->shared_files = g_hash_table_new_full(shared_file_hash, shared_file_equal, g_free, NULL);
    if (!add_everything(survey, store, error))
        return NULL;
    g_ptr_array_sort(survey->items, compare_uses);
    return g_steal_pointer(&survey);
}

/* NULL if there is none, or it was removed. */
static StoreItem *store_survey_find(const StoreSurvey *survey, const char *path)
{
    StoreItem *item = g_hash_table_lookup(survey->by_path, path);
    return item && !item->is_removed ? item : NULL;
}

/* Marks the item as removed, and returns the bytes that this frees. */
static uint64_t store_survey_remove(StoreSurvey *survey, StoreItem *item)
{
    uint64_t freed = item->own_size;
    for (guint i = 0; i < item->shared_files->len; i++) {
        SharedFile *file = item->shared_files->pdata[i];
        freed += --file->names ? 0 : file->size;
    }
    item->is_removed = true;
    survey->size -= freed;
    return freed;
}

typedef struct {
    const Store *store;
    const GcLimits *limits;
    StoreSurvey *survey;
    GHashTable *tagged; /* the paths of what tagged images need */
    GcResult *result;
} Collection;

const char *gc_kind_get_name(GcKind kind)
{
    static const char *const names[] = {
        [GC_TREES] = "trees",         [GC_BLOBS] = "blobs",         [GC_RECORDS] = "records",
        [GC_DOWNLOADS] = "downloads", [GC_LEFTOVERS] = "leftovers",
    };
    return names[kind];
}

static void protect_blob(const Collection *gc, const Descriptor *blob)
{
    g_hash_table_add(gc->tagged, store_dup_blob_path(gc->store, &blob->digest));
    for (RecordKind kind = 0; kind < RECORD_KIND_COUNT; kind++) {
        if (record_rules[kind].needs == NEEDS_TAG)
            g_hash_table_add(gc->tagged, store_dup_record_path(gc->store, kind, &blob->digest));
    }
}

static bool protect_tagged_images(const Collection *gc, GError **error)
{
    g_autoptr(GPtrArray) names = tag_list(gc->store, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autoptr(GError) damage = NULL;
        g_autoptr(Image) image = tag_load_image(gc->store, name, &damage);
        g_autoptr(Graph) graph = image ? graph_load(image->index_bytes ?: image->manifest_bytes,
                                                    image->blobs, false, &damage)
                                       : NULL;
        if (!graph) {
            error_set(error, ERROR_FAILED, "cannot tell which blobs '%s' needs: %s", name,
                      damage->message);
            return error_hint(error, "pull or build it again, or give it up: cukiln rm %s", name);
        }
        for (guint j = 0; j < graph->manifests->len; j++)
            protect_blob(gc, ((GraphManifest *)graph->manifests->pdata[j])->descriptor);
        for (guint j = 0; j < graph->blobs->len; j++)
            protect_blob(gc, graph->blobs->pdata[j]);
    }
    return names != NULL;
}

/* It becomes a leftover first, so that no step gets a cache mount that is half removed. */
static bool remove_download(const Collection *gc, const char *path, GError **error)
{
    g_autofree char *unique = g_uuid_string_random();
    g_autofree char *leftover =
        g_strconcat(store_get_dir(gc->store), "/blobs/tmp/cukiln-", unique, NULL);
    return path_remove(AT_FDCWD, rename(path, leftover) == 0 ? leftover : path, error);
}

static bool remove_item(const Collection *gc, const StoreItem *item, GError **error)
{
    if (item->kind == GC_TREES)
        return tree_remove(item->path, error);
    return item->kind == GC_DOWNLOADS ? remove_download(gc, item->path, error)
                                      : path_remove(AT_FDCWD, item->path, error);
}

static bool discard(const Collection *gc, StoreItem *item, GError **error)
{
    if (item->is_removed || g_hash_table_contains(gc->tagged, item->path))
        return true;
    if (!gc->limits->dry_run && !remove_item(gc, item, error)) {
        error_wrap(error, "cannot remove '%s'", item->path);
        return error_hint(error, "run gc as the user who made it, with the same subordinate IDs");
    }
    uint64_t freed = store_survey_remove(gc->survey, item);
    gc->result->removed[item->kind].count++;
    gc->result->removed[item->kind].size += freed;
    gc->result->freed += freed;
    return true;
}

static json_t *peek_at_record(const Collection *gc, const char *path)
{
    return store_survey_find(gc->survey, path) ? store_peek_at_record(path) : NULL;
}

static bool blob_remains(const Collection *gc, const json_t *holder)
{
    g_autoptr(Descriptor) blob = descriptor_from_json(json_object_get(holder, "blob"), NULL);
    g_autofree char *path = blob ? store_dup_blob_path(gc->store, &blob->digest) : NULL;
    return path && store_survey_find(gc->survey, path);
}

static bool a_packing_remains(const Collection *gc, json_t *record)
{
    const char *packing;
    json_t *layers;
    json_object_foreach (record, packing, layers) {
        size_t remaining = 0;
        while (blob_remains(gc, json_array_get(layers, remaining)))
            remaining++;
        if (remaining && remaining == json_array_size(layers))
            return true;
    }
    return false;
}

/* Unpacked, or as layers. */
static bool tree_remains(const Collection *gc, const char *text)
{
    Digest id;
    if (!digest_parse(text, &id, NULL))
        return false;
    g_autofree char *folder = tree_dup_folder(gc->store, &id);
    if (store_survey_find(gc->survey, folder))
        return true;
    g_autofree char *path = store_dup_record_path(gc->store, RECORDS_LAYERS, &id);
    json_auto_t *layers = peek_at_record(gc, path);
    return a_packing_remains(gc, layers);
}

static bool has_lost_its_need(const Collection *gc, const StoreItem *item)
{
    g_autofree char *folder = g_path_get_dirname(item->path);
    const RecordRules *rules = record_rules_find(strrchr(folder, '/') + 1);
    if (rules && rules->needs == NEEDS_TAG)
        return true; /* discard() spares those of tagged images */
    if (rules && rules->is_large)
        return false;

    json_auto_t *record = peek_at_record(gc, item->path);
    if (rules && rules->needs == NEEDS_PACKING)
        return !a_packing_remains(gc, record);
    /* These two fields mean the same in the kinds of other releases. */
    const char *tree = json_get_text(record, "tree");
    return !record || (tree && *tree && !tree_remains(gc, tree)) ||
           (json_object_get(record, "blob") && !blob_remains(gc, record));
}

/* The choices, in the order that they are made. */
typedef bool (*GcChoice)(const Collection *gc, const StoreItem *item);

static bool is_useless_or_old(const Collection *gc, const StoreItem *item)
{
    int64_t unused_s = (g_get_real_time() - item->used_ns / 1000) / G_USEC_PER_SEC;
    /* A file server's clock may be ahead. */
    return item->is_useless ||
           (gc->limits->older_than_s >= 0 && MAX(unused_s, 0) >= gc->limits->older_than_s);
}

static bool is_dangling(const Collection *gc, const StoreItem *item)
{
    return item->kind == GC_RECORDS && has_lost_its_need(gc, item);
}

static bool is_excess(const Collection *gc, G_GNUC_UNUSED const StoreItem *item)
{
    return gc->limits->max_size && gc->survey->size > gc->limits->max_size;
}

static bool is_excess_tree(const Collection *gc, const StoreItem *item)
{
    return item->kind == GC_TREES && is_excess(gc, item);
}

static bool sweep(const Collection *gc, GcChoice choose, GError **error)
{
    for (guint i = 0; i < gc->survey->items->len; i++) {
        StoreItem *item = gc->survey->items->pdata[i];
        if (!item->is_removed && choose(gc, item) && !discard(gc, item, error))
            return false;
    }
    return true;
}

bool gc_collect(const Store *store, const GcLimits *limits, GcResult *result, GError **error)
{
    *result = (GcResult){ 0 };
    g_autoptr(StoreSurvey) survey = store_survey_new(store, error);
    g_autoptr(GHashTable) tagged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Collection gc = { store, limits, survey, tagged, result };
    if (!survey || !protect_tagged_images(&gc, error) || !sweep(&gc, is_useless_or_old, error) ||
        !sweep(&gc, is_dangling, error) || !sweep(&gc, is_excess_tree, error) ||
        !sweep(&gc, is_excess, error) || !sweep(&gc, is_dangling, error))
        return false;
    result->size = survey->size;
    return true;
}
