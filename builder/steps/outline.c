#include "builder/steps/outline.h"

#include "builder/inventory/inventory.h"
#include "builder/inventory/scan.h"
#include "builder/store/tree_write.h"
#include "support/file.h"
#include "support/text.h"

enum {
    OUTLINE_FORMAT = 2
};

static bool draw_file(TreeWriter *writer, const ScannedFile *file)
{
    Entry entry = *file->entry;
    if (entry.kind != ENTRY_DIRECTORY)
        entry = (Entry){ entry.kind, entry.path, entry.link, .mode = 0644 | (entry.mode & 0111) };
    g_autoptr(Source) content = file->content ? source_bytes_new(file->content) : NULL;
    return tree_writer_add(writer, &entry, content, NULL);
}

static Tree *draw(const Host *host, const Digest *id, const Digest *key, const Rootfs *below)
{
    g_autoptr(GPtrArray) scan = inventory_scan_tree_id(host->store, host->jobs, id, NULL);
    g_autoptr(Tree) draft = scan ? tree_draft_new(host->store, NULL) : NULL;
    if (!draft)
        return NULL;
    g_autoptr(TreeWriter) writer = tree_writer_new(draft);
    for (guint i = 0; i < scan->len; i++) {
        if (!draw_file(writer, scan->pdata[i]))
            return NULL;
    }
    if (!tree_writer_finish(writer, below, NULL) || !tree_commit(draft, host->store, key, NULL))
        return NULL;
    return g_steal_pointer(&draft);
}

Tree *outline_open(const Host *host, const Digest *id, const Rootfs *below)
{
    json_auto_t *name = json_pack("[s, i, i, s]", "outline", OUTLINE_FORMAT, SCAN_FORMAT, id->text);
    Digest key = digest_of_json(name);
    auto_fd int lock = store_lock_key(host->store, &key, NULL);
    Tree *outline = lock < 0 ? NULL : tree_open(host->store, &key) ?: draw(host, id, &key, below);
    if (outline)
        outline->id = *id;
    return outline;
}

bool outline_knows_accounts(const Rootfs *outline)
{
    for (const char *const *path = STRINGS("/etc/passwd", "/etc/group"); *path; path++) {
        struct stat status;
        if (rootfs_stat(outline, *path, &status, NULL) && !status.st_size)
            return false;
    }
    return true;
}
