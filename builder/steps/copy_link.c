/* COPY --link, whose large files of data become layers of weights. */
#include "builder/steps/copy_parts.h"

#include <elf.h>

#include "builder/inventory/weights.h"
#include "builder/steps/weights_step.h"
#include "builder/store/fingerprint.h"
#include "support/text.h"

/* The check must read a library, and a stage's packages have better layers. */
static bool is_large_data(const Copy *copy, const CopyItem *item, const Entry *entry)
{
    if (entry->kind != ENTRY_FILE || entry->size < LARGE_FILE || entry->xattrs ||
        (item->unpack && item->entries->len == 1) || !g_utf8_validate(entry->path, -1, NULL) ||
        strstr(entry->path, WHITEOUT_PREFIX) ||
        (copy->request->from.stage &&
         (weights_format_of(entry->path) == WEIGHTS_NONE || strstr(entry->path, "-packages/"))))
        return false;
    auto_fd int fd = context_open_file(item->context, entry->path, NULL);
    char start[SELFMAG];
    return fd >= 0 && read(fd, start, sizeof start) == sizeof start &&
           memcmp(start, ELFMAG, SELFMAG) != 0;
}

/* As in an empty image. */
static char *dup_place(const Copy *copy, const CopyItem *item, const Entry *entry)
{
    const Entry *top = item->entries->pdata[0];
    const char *rest = top->kind == ENTRY_DIRECTORY ? entry->path + strlen(top->path)
                       : copy->into_directory || !copy->destination[1] ? item->name
                                                                       : NULL;
    g_autofree char *absolute = g_build_path("/", copy->destination, rest, NULL);
    return g_strdup(absolute + 1);
}

/* Where sources meet, their order and their links decide what lands where. */
static bool sources_may_meet(const Copy *copy)
{
    g_autoptr(GHashTable) kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; copy->items->len > 1 && i < copy->items->len; i++) {
        const CopyItem *item = copy->items->pdata[i];
        for (guint j = 0; j < item->entries->len; j++) {
            const Entry *entry = item->entries->pdata[j];
            char *place = dup_place(copy, item, entry);
            const Entry *other = g_hash_table_lookup(kinds, place);
            g_hash_table_insert(kinds, place, (void *)entry);
            if (item->unpack ||
                (other && (other->kind != ENTRY_DIRECTORY || entry->kind != ENTRY_DIRECTORY)))
                return true;
        }
    }
    return false;
}

/* `contexts` has each file's own, by its place in the image. */
static bool read_source(const WeightsFile *file, Sink *sink, void *contexts, GError **error)
{
    auto_fd int fd =
        context_open_file(g_hash_table_lookup(contexts, file->entry->path), file->source, error);
    return fd >= 0 && sink_write_fd(sink, fd, file->source, error);
}

static WeightsFile *add_file(const Copy *copy, const CopyItem *item, const Entry *entry,
                             GPtrArray *files, WorkingImage *working, GError **error)
{
    const Tree *tree = context_find_tree(item->context, entry->path);
    g_autoptr(GPtrArray) alone = g_ptr_array_new();
    g_ptr_array_add(alone, (void *)entry);
    Digest digest;
    if (!weights_step_screen(working, tree, alone, error) ||
        !fingerprint_content(copy->host->store, tree, entry->path, &digest, error))
        return NULL;
    g_autofree char *place = dup_place(copy, item, entry);
    WeightsFile *file = weights_files_add(files, ENTRY_FILE, place);
    file->entry->size = entry->size;
    file->entry->mode = entry->mode;
    file->entry->uid = copy->owner ? (uid_t)g_ascii_strtoull(copy->owner, NULL, 10) : entry->uid;
    file->entry->gid =
        copy->owner ? (gid_t)g_ascii_strtoull(strchr(copy->owner, ':') + 1, NULL, 10) : entry->gid;
    file->hash = g_strdup(digest.text);
    file->source = g_strdup(entry->path);
    file->is_large = true;
    return file;
}

bool copy_link_large_files(Copy *copy, const Supply *supply, const char *title, json_t *inputs,
                           GError **error)
{
    /* With --chmod or an owner's name, the result depends on the image. */
    if (!copy->request->link || copy->request->chmod ||
        !text_matches(copy->owner ?: "0:0", "^\\d{1,9}:\\d{1,9}\\z") ||
        !g_utf8_validate(copy->destination, -1, NULL) || strstr(copy->destination, "/.wh.") ||
        sources_may_meet(copy))
        return true;
    g_autoptr(GPtrArray) files = weights_files_new();
    g_autoptr(GHashTable) contexts = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < copy->items->len; i++) {
        const CopyItem *item = copy->items->pdata[i];
        for (guint j = 0; j < item->entries->len; j++) {
            Entry *entry = item->entries->pdata[j];
            if (!is_large_data(copy, item, entry))
                continue;
            const WeightsFile *file = add_file(copy, item, entry, files, supply->own, error);
            if (!file)
                return false;
            g_hash_table_insert(contexts, file->entry->path, item->context);
            g_hash_table_add(copy->linked, entry);
        }
    }
    if (!files->len)
        return true;
    json_array_append_new(inputs, json_string("but for its large files"));
    WeightsOrder order = { .files = files, .read = read_source, .context = contexts };
    return weights_step_apply(supply->options, supply->own, title, order, NULL, error);
}
