#include "builder/install/overlaps.h"

#include <string.h>

#include "support/root.h"
#include "support/text.h"

/* The line of a wheel's RECORD, with its hash, for one of its files. */
static char *dup_wheel_claim(const Rootfs *stack, const Package *package, const char *path)
{
    if (package->origin != ORIGIN_PIP || !root_contains(package->home, path))
        return NULL;
    g_autofree char *record = rootfs_read_text(stack, package->metadata, NULL);
    g_autofree char *start = g_strconcat(path + strlen(package->home) + 1, ",", NULL);
    g_auto(GStrv) lines = text_split_lines(record ?: "");
    for (char **line = lines; *line; line++) {
        /* Without a hash, only bytecode is known to be the same: its source has a line too. */
        if (g_str_has_prefix(*line, start))
            return (*line)[strlen(start)] != ',' || g_str_has_suffix(path, ".pyc") ? g_strdup(*line)
                                                                                   : NULL;
    }
    return NULL;
}

json_t *overlaps_find(const Rootfs *stack, const GPtrArray *packages)
{
    g_autoptr(GHashTable) owners = package_owners_new(packages);
    json_t *overlaps = json_object();
    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        for (guint j = 0; j < package->files->len; j++) {
            char *path = package->files->pdata[j];
            const Package *first = g_hash_table_lookup(owners, path);
            if (first == package)
                continue;
            g_autofree char *ours = dup_wheel_claim(stack, package, path);
            g_autofree char *theirs = dup_wheel_claim(stack, first, path);
            if (!ours || g_strcmp0(ours, theirs) != 0)
                json_object_set_new_nocheck(overlaps, path, json_object());
        }
    }
    for (guint i = 0; json_object_size(overlaps) && i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        for (guint j = 0; j < package->files->len; j++)
            json_object_set_new(json_object_get(overlaps, package->files->pdata[j]), package->name,
                                json_true());
    }
    return overlaps;
}
