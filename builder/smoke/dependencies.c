#include "builder/smoke/dependencies.h"

#include <string.h>

#include "support/text.h"

/* What decides an import without being loaded by it. */
static const char *const *const always_watched =
    STRINGS("/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/passwd");

typedef struct {
    const Smoke *smoke;
    Hasher *hasher;
    GArray *trees;       /* of Digest, one for each of the inventory's layers */
    GPtrArray *packages; /* likewise: Snapshot.packages, or NULL */
    const InventoryFile *previous;
} Sum;

static void sum_clear(Sum *sum)
{
    EVP_MD_CTX_free(sum->hasher);
    g_clear_pointer(&sum->trees, g_array_unref);
    g_ptr_array_unref(sum->packages);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sum, sum_clear)

static void add_text(const Sum *sum, const char *text)
{
    hasher_add(sum->hasher, text, strlen(text) + 1);
}

/* Outside a build, the inventory's layers are not the trees, so all of those count. */
static Sum sum_start(const Smoke *smoke)
{
    const WorkingImage *working = smoke->working;
    Sum sum = { smoke, hasher_new(), working ? working_image_list_tree_ids(working) : NULL,
                g_ptr_array_new() };
    for (guint i = 0; !working && i < smoke->rootfs->trees->len; i++)
        add_text(&sum, ((Tree *)smoke->rootfs->trees->pdata[i])->id.text);
    g_ptr_array_set_size(sum.packages, working ? (int)working->base->layers->len : 0);
    for (guint i = 0; working && i < working->snapshots->len; i++) {
        const Snapshot *snapshot = working->snapshots->pdata[i];
        if (!snapshot_is_empty(snapshot))
            g_ptr_array_add(sum.packages, snapshot->packages);
    }
    return sum;
}

static const char *identify(const Sum *sum, const InventoryFile *file)
{
    if (!sum->trees)
        return "";
    const Package *owner = file->owner && !file->rival ? file->owner->package : NULL;
    const InventoryFile *record =
        owner ? inventory_find(sum->smoke->inventory, owner->metadata) : NULL;
    const char *key;
    json_t *package;
    json_object_foreach (record && record->layer == file->layer ? sum->packages->pdata[file->layer]
                                                                : NULL,
                         key, package) {
        if (g_strcmp0(json_get_text(package, "name"), owner->name) == 0 &&
            g_strcmp0(json_get_text(package, "installer"), origin_get_name(owner->origin)) == 0)
            return key;
    }
    return g_array_index(sum->trees, Digest, file->layer).text;
}

static void add_file(Sum *sum, const InventoryFile *file)
{
    add_text(sum, file->name);
    const uint64_t facts[] = { file->mode, file->uid, file->gid,
                               file->children ? file->children->len : file->size };
    hasher_add(sum->hasher, facts, sizeof facts);
    for (guint i = 0; file->children && i < file->children->len; i++)
        add_file(sum, file->children->pdata[i]);
    const InventoryFile *previous = sum->previous;
    if (file->children || (previous && previous->owner == file->owner &&
                           previous->layer == file->layer && previous->rival == file->rival))
        return;
    add_text(sum, identify(sum, file));
    sum->previous = file;
}

static const InventoryFile *find_absolute(const Sum *sum, const char *path)
{
    return *path == '/' ? inventory_find(sum->smoke->inventory, path) : NULL;
}

/* With what it leads to, if it is a link. */
static void add_path(Sum *sum, const char *path)
{
    const InventoryFile *file = find_absolute(sum, path);
    add_text(sum, path);
    add_text(sum, file ? file->path : "");
    sum->previous = NULL;
    if (file)
        add_file(sum, file);
}

/* The loader would find any library that joins one of its folders. */
static void add_libraries(Sum *sum, const char *path)
{
    const InventoryFile *folder = find_absolute(sum, path);
    for (guint i = 0; folder && folder->children && i < folder->children->len; i++) {
        const InventoryFile *file = folder->children->pdata[i];
        if (!file->children && strstr(file->name, ".so"))
            add_path(sum, file->path);
    }
}

/* Frameworks load the plug-ins that other packages declare. Commands are none. */
static void add_plug_ins(const Sum *sum, const InventoryFile *metadata)
{
    const char *text = inventory_file_get_text(
        inventory_find_in(sum->smoke->inventory, metadata, "entry_points.txt"));
    g_autofree char *rest =
        text ? text_replace(text, "\\[(console|gui)_scripts\\](.|\\n(?!\\[))*+", "") : NULL;
    if (rest && *g_strstrip(rest))
        add_text(sum, rest);
}

/* `names` are those that were imported or looked for, in lower case. */
static void add_modules(Sum *sum, const char *path, GHashTable *names)
{
    const InventoryFile *folder = find_absolute(sum, path);
    if (folder && !folder->children)
        add_path(sum, path);
    for (guint i = 0; folder && folder->children && i < folder->children->len; i++) {
        const InventoryFile *file = folder->children->pdata[i];
        /* A version follows a dash, but site-packages is no part of the module "site". */
        const char *ends = strchr(file->name, '.') ? ".-" : "";
        g_autofree char *stem = g_ascii_strdown(file->name, (gssize)strcspn(file->name, ends));
        if (g_hash_table_contains(names, stem) || g_str_has_suffix(file->name, ".pth"))
            add_path(sum, file->path);
        if (g_str_has_suffix(file->name, "-info"))
            add_plug_ins(sum, file);
    }
}

static GStrv list_distinct(const json_t *output, const char *key, const char *const *more)
{
    g_auto(GStrv) values = json_to_strv(json_object_get(output, key));
    strv_extend(&values, more);
    GPtrArray *distinct = text_array_new();
    for (char **value = values; *value; value++)
        text_array_add_once(distinct, *value);
    g_ptr_array_add(distinct, NULL);
    return (GStrv)g_ptr_array_free(distinct, FALSE);
}

Digest smoke_digest_dependencies(const Smoke *smoke, const json_t *output, const char *const *env)
{
    g_auto(Sum) sum = sum_start(smoke);
    g_auto(GStrv) library_path =
        g_strsplit(g_environ_getenv((GStrv)env, "LD_LIBRARY_PATH") ?: "", ":", -1);
    g_auto(GStrv) paths = list_distinct(output, "watch", always_watched);
    g_auto(GStrv) libraries = list_distinct(output, "libraries", (const char *const *)library_path);
    g_auto(GStrv) folders = list_distinct(output, "search", NULL);
    g_auto(GStrv) lines = json_to_strv(json_object_get(output, "modules"));
    g_autofree char *all = g_strjoinv(" ", lines);
    g_auto(GStrv) words = g_strsplit(all, " ", -1);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **word = words; *word; word++)
        g_hash_table_add(names, *word);
    for (char **path = paths; *path; path++)
        add_path(&sum, *path);
    for (char **path = libraries; *path; path++)
        add_libraries(&sum, *path);
    for (char **path = folders; *path; path++)
        add_modules(&sum, *path, names);
    return hasher_finish(sum.hasher);
}

Digest smoke_digest_path(const Smoke *smoke, const char *path)
{
    g_auto(Sum) sum = sum_start(smoke);
    add_path(&sum, path);
    return hasher_finish(sum.hasher);
}
