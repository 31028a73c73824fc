#include "builder/layers/excerpt.h"

#include "builder/inventory/scan.h"
#include "builder/store/tree_normalise.h"
#include "support/text.h"

#define SMALLEST_LEFT_OUT (256 * KIB)
#define SMALLEST_LAYER (4 * MIB)

static Entry *entry_from_json(const json_t *object)
{
    const char *path;
    json_int_t size, mode, uid, gid;
    if (json_unpack((json_t *)object, "[sIIII]", &path, &size, &mode, &uid, &gid) < 0 ||
        size <= 0 || text_matches(path, "(^|/)\\.{0,2}(/|\\z)"))
        return NULL;
    Entry *entry = entry_new(ENTRY_FILE, path);
    entry->size = (uint64_t)size;
    entry->mode = (mode_t)mode & 0777;
    entry->uid = (uid_t)uid;
    entry->gid = (gid_t)gid;
    entry->mtime = FIXED_TIME;
    return entry;
}

Excerpt *excerpt_recall(const Store *store, const Descriptor *whole)
{
    json_auto_t *record = store_read_record(store, RECORDS_EXCERPTS, &whole->digest);
    g_autoptr(Excerpt) excerpt = g_new0(Excerpt, 1);
    excerpt->layer = layer_recall(store, record);
    excerpt->left_out = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);
    size_t i;
    const json_t *file;
    json_array_foreach (json_object_get(record, "left_out"), i, file) {
        Entry *entry = entry_from_json(file);
        if (!entry)
            return NULL;
        g_ptr_array_add(excerpt->left_out, entry);
    }
    return excerpt->layer && excerpt->left_out->len ? g_steal_pointer(&excerpt) : NULL;
}

void excerpt_free(Excerpt *excerpt)
{
    if (!excerpt)
        return;
    layer_free(excerpt->layer);
    g_ptr_array_unref(excerpt->left_out);
    g_free(excerpt);
}

bool excerpt_suits(const Descriptor *whole)
{
    const char *name = json_get_text(whole->annotations, PACKAGES_ANNOTATION);
    /* Every installer runs Python. */
    return name && !text_matches(name, ",|^(lib)?python$") && whole->size >= SMALLEST_LAYER;
}

/* Not what cukiln or an installer reads as a matter of course, nor what its record could not say.
 */
static bool can_be_left_out(const Entry *entry, GHashTable *linked)
{
    return entry->kind == ENTRY_FILE && entry->size >= SMALLEST_LEFT_OUT && !entry->xattrs &&
           entry->mode <= 0777 && entry->mtime == FIXED_TIME &&
           g_utf8_validate(entry->path, -1, NULL) && !g_hash_table_contains(linked, entry->path) &&
           !package_recognise(entry->path) && !scan_keeps_content(entry->path) &&
           !text_matches(entry->path, "\\.(pyc?|whl|zip|egg|tgz|tar(\\.\\w+)?)$|-info/");
}

bool excerpt_make(const Store *store, const Descriptor *whole, const Tree *tree,
                  const GPtrArray *entries, Compressor *compressor, GError **error)
{
    g_autoptr(GHashTable) linked = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_HARDLINK)
            g_hash_table_add(linked, entry->link);
    }
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    json_auto_t *left_out = json_array();
    for (guint i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (can_be_left_out(entry, linked))
            json_array_append_new(left_out,
                                  json_pack("[sIIII]", entry->path, (json_int_t)entry->size,
                                            (json_int_t)entry->mode, (json_int_t)entry->uid,
                                            (json_int_t)entry->gid));
        else
            g_ptr_array_add(kept, entry);
    }
    if (!json_array_size(left_out))
        return true;
    g_autoptr(Layer) layer = layer_pack(store, tree, kept, compressor, NULL, error);
    json_auto_t *record = layer ? layer_to_json(layer) : NULL;
    json_object_set(record, "left_out", left_out);
    return record && store_write_record(store, RECORDS_EXCERPTS, &whole->digest, record, error);
}
