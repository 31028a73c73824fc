/* Decides which packages are installed, from the records that remain, and what each owns. */
#include <string.h>

#include "builder/inventory/inventory_parts.h"
#include "builder/store/bytecode.h"
#include "support/text.h"

static InventoryFile *find_listed(const Inventory *inventory, const char *path)
{
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    return inventory_find_entry(inventory, absolute);
}

/* A hardlink shares the packages that were read under the file's first name, which are not its. */
static const GPtrArray *get_packages(const InventoryFile *file)
{
    if (file->in_cache || !file->inode || !file->inode->packages ||
        !g_str_equal(file->inode->entry->path, file->path + 1))
        return NULL;
    return file->inode->packages;
}

/* dpkg names a list after the architecture only where several can be installed. */
static char *dup_key(const Package *package, bool with_build)
{
    if (package->origin == ORIGIN_APT)
        return g_strconcat(package->name, ":", with_build ? package->build : "", NULL);
    return package->origin == ORIGIN_PIP ? g_path_get_dirname(package->metadata)
                                         : g_strdup(package->metadata);
}

/* Adds what dpkg's status or a wheel's METADATA says to the package that has the files. */
static bool complete_listing(GHashTable *listings, Package *details)
{
    g_autofree char *exact = dup_key(details, true), *loose = dup_key(details, false);
    Package *listing = g_hash_table_lookup(listings, exact);
    if (!listing && !(listing = g_hash_table_lookup(listings, loose)))
        return false;
    if (*details->version)
        text_assign(&listing->version, details->version);
    text_assign(&listing->build, details->build);
    text_assign(&listing->source, details->source);
    for (guint i = 0; i < details->requirements->len; i++)
        g_ptr_array_add(listing->requirements, g_strdup(details->requirements->pdata[i]));
    return true;
}

/* The packages of one installer, borrowed from the scans. */
static GPtrArray *gather(const GPtrArray *records, PackageOrigin origin)
{
    GPtrArray *packages = g_ptr_array_new();
    g_autoptr(GPtrArray) unlisted = g_ptr_array_new();
    g_autoptr(GHashTable) listings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < records->len; i++) {
        Package *package = records->pdata[i];
        if (package->origin != origin)
            continue;
        g_ptr_array_add(package->files->len ? packages : unlisted, package);
        if (package->files->len)
            g_hash_table_insert(listings, dup_key(package, true), package);
    }
    for (guint i = 0; i < unlisted->len; i++) {
        if (!complete_listing(listings, unlisted->pdata[i]))
            g_ptr_array_add(packages, unlisted->pdata[i]);
    }
    return packages;
}

static guint get_record_layer(const Inventory *inventory, const Package *package)
{
    return find_listed(inventory, package->metadata)->layer;
}

/* The apt or conda package that brought this one, unless something has installed it again. */
static const Package *find_parent(const Inventory *inventory, const Package *package)
{
    const InventoryFile *record = find_listed(inventory, package->metadata);
    const Package *parent = record->owner ? record->owner->package : NULL;
    if (!parent || parent->origin == package->origin)
        return NULL;
    return record->layer <= get_record_layer(inventory, parent) ? parent : NULL;
}

/* Of two packages that list a file, the one installed later wrote it. */
static void claim(const Inventory *inventory, InventoryFile *file, InventoryPackage *claimant)
{
    if (!file || file->children || file->owner == claimant)
        return;
    bool loses = file->owner && get_record_layer(inventory, file->owner->package) >
                                    get_record_layer(inventory, claimant->package);
    file->rival = loses ? claimant : file->owner;
    if (!loses)
        file->owner = claimant;
}

static void claim_all_below(InventoryFile *file, InventoryPackage *claimant)
{
    if (!file->children)
        file->owner = claimant;
    for (guint i = 0; file->children && i < file->children->len; i++)
        claim_all_below(file->children->pdata[i], claimant);
}

static void install(Inventory *inventory, const Package *package)
{
    InventoryPackage *installed = g_new0(InventoryPackage, 1);
    installed->package = package;
    installed->in_base = get_record_layer(inventory, package) < inventory->base_layer_count;
    g_ptr_array_add(inventory->packages, installed);
    for (guint i = 0; i < package->files->len; i++)
        claim(inventory, find_listed(inventory, package->files->pdata[i]), installed);
    if (package->origin == ORIGIN_R)
        claim_all_below(find_listed(inventory, package->home), installed);
}

static void adopt_bytecode(const Inventory *inventory)
{
    for (guint i = 0; i < inventory->files->len; i++) {
        InventoryFile *file = inventory->files->pdata[i];
        g_autofree char *path = file->owner ? NULL : bytecode_dup_source(file->path);
        const InventoryFile *source = path ? inventory_find_entry(inventory, path) : NULL;
        if (source)
            file->owner = source->owner;
    }
}

void inventory_assign_owners(Inventory *inventory)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new();
    for (guint i = 0; i < inventory->files->len; i++) {
        const GPtrArray *packages = get_packages(inventory->files->pdata[i]);
        if (packages)
            g_ptr_array_extend(records, (GPtrArray *)packages, NULL, NULL);
    }
    inventory->packages = g_ptr_array_new_with_free_func(g_free);
    inventory->nested = g_array_new(FALSE, FALSE, sizeof(NestedPackage));
    /* In this order, because apt and conda install the packages of pip and R. */
    for (PackageOrigin origin = ORIGIN_APT; origin <= ORIGIN_R; origin++) {
        g_autoptr(GPtrArray) packages = gather(records, origin);
        for (guint i = 0; i < packages->len; i++) {
            NestedPackage nested = { packages->pdata[i],
                                     find_parent(inventory, packages->pdata[i]) };
            if (nested.parent)
                g_array_append_val(inventory->nested, nested);
            else
                install(inventory, nested.package);
        }
    }
    adopt_bytecode(inventory);
}
