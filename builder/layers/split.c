#include "builder/layers/split.h"

#include "builder/inventory/package.h"
#include "image/entry.h"
#include "support/root.h"
#include "support/text.h"

#define LARGE_PACKAGE (32 * MIB)
#define HUGE_PACKAGE (256 * MIB)
enum {
    BUCKETS = 8,
    FIXED_PARTS = BUCKETS + 2
};

typedef struct {
    Part part;
    GHashTable *directories; /* the paths of those that it holds already */
} Pile;

typedef struct {
    GPtrArray *piles;
    Pile *deletions, *unowned;
    GHashTable *owners;           /* see package_owners_new() */
    GHashTable *pile_of_package;  /* name -> Pile */
    GHashTable *directories;      /* path -> Entry */
    GHashTable *directories_used; /* the paths of those that some pile holds */
} Splitter;

static void pile_free(void *item)
{
    Pile *pile = item;
    g_ptr_array_unref(pile->part.entries);
    g_ptr_array_unref(pile->part.packages);
    g_hash_table_unref(pile->directories);
    g_free(pile);
}

static GHashTable *borrowing_table_new(void)
{
    return g_hash_table_new(g_str_hash, g_str_equal);
}

static Pile *add_pile(Splitter *splitter)
{
    Pile *pile = g_new0(Pile, 1);
    *pile = (Pile){ { g_ptr_array_new(), text_array_new() }, borrowing_table_new() };
    g_ptr_array_add(splitter->piles, pile);
    return pile;
}

static void pile_add_directory(Splitter *splitter, Pile *pile, const char *path)
{
    Entry *directory = g_hash_table_lookup(splitter->directories, path);
    if (!directory || !g_hash_table_add(pile->directories, directory->path))
        return;
    g_autofree char *parent = root_dup_parent(path);
    pile_add_directory(splitter, pile, parent);
    g_ptr_array_add(pile->part.entries, directory);
    g_hash_table_add(splitter->directories_used, directory->path);
}

static void pile_add(Splitter *splitter, Pile *pile, Entry *entry)
{
    g_autofree char *parent =
        entry->kind == ENTRY_OPAQUE ? g_strdup(entry->path) : root_dup_parent(entry->path);
    pile_add_directory(splitter, pile, parent);
    g_ptr_array_add(pile->part.entries, entry);
    pile->part.size += entry->size;
}

/* A hard link must share a layer with its first name, whoever owns the second. */
static const char *package_of(const Splitter *splitter, const Entry *entry)
{
    const char *path = entry->kind == ENTRY_HARDLINK ? entry->link : entry->path;
    const Package *package = package_owners_find(splitter->owners, path);
    return package ? package->name : NULL;
}

/* Package name -> bytes. */
static GHashTable *measure_packages(const Splitter *splitter, const GPtrArray *entries,
                                    uint64_t *total)
{
    GHashTable *sizes = borrowing_table_new();
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        const char *name = entry->kind == ENTRY_FILE ? package_of(splitter, entry) : NULL;
        *total += entry->size;
        if (name)
            g_hash_table_insert(
                sizes, (char *)name,
                GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(sizes, name)) + entry->size));
    }
    return sizes;
}

static uint64_t choose_threshold(GHashTable *sizes, guint most_large)
{
    g_autoptr(GList) all = g_hash_table_get_values(sizes);
    for (uint64_t threshold = LARGE_PACKAGE;; threshold *= 2) {
        guint large = 0;
        for (const GList *size = all; size; size = size->next)
            large += GPOINTER_TO_SIZE(size->data) >= threshold;
        if (large <= most_large)
            return threshold;
    }
}

static void assign(Splitter *splitter, char *name, Pile *pile)
{
    g_hash_table_insert(splitter->pile_of_package, name, pile);
    g_ptr_array_add(pile->part.packages, g_strdup(name));
}

/* Vendors' libraries change least often, and a framework less often than what stands beside it. */
static int rank_package(const char *name, GHashTable *sizes)
{
    if (text_matches(name,
                     "^(nvidia-|cuda|cudnn|cutensor|nccl|libcu|libnpp|libnv|mkl|(lib)?magma)"))
        return 0;
    return GPOINTER_TO_SIZE(g_hash_table_lookup(sizes, name)) >= HUGE_PACKAGE ? 1 : 2;
}

static int steadier_first(const void *a, const void *b, void *sizes)
{
    return rank_package(a, sizes) - rank_package(b, sizes);
}

static void lay_out_piles(Splitter *splitter, const GPtrArray *entries, guint most_parts)
{
    uint64_t total = 0;
    g_autoptr(GHashTable) sizes = measure_packages(splitter, entries, &total);
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(sizes), (GCompareFunc)strcmp);
    splitter->deletions = splitter->unowned = add_pile(splitter);
    if (!names || total < LARGE_PACKAGE || most_parts < FIXED_PARTS) {
        for (const GList *name = names; name; name = name->next)
            assign(splitter, name->data, splitter->unowned);
        return;
    }

    uint64_t threshold = choose_threshold(sizes, most_parts - FIXED_PARTS);
    g_autoptr(GList) large = NULL;
    for (const GList *name = names; name; name = name->next) {
        if (GPOINTER_TO_SIZE(g_hash_table_lookup(sizes, name->data)) >= threshold)
            large = g_list_append(large, name->data);
    }
    large = g_list_sort_with_data(large, steadier_first, sizes);
    for (const GList *name = large; name; name = name->next)
        assign(splitter, name->data, add_pile(splitter));
    Pile *buckets[BUCKETS];
    for (int i = 0; i < BUCKETS; i++)
        buckets[i] = add_pile(splitter);
    for (const GList *name = names; name; name = name->next) {
        Digest hash = digest_of_data(name->data, strlen(name->data));
        if (!g_hash_table_contains(splitter->pile_of_package, name->data))
            assign(splitter, name->data,
                   buckets[g_ascii_xdigit_value(*digest_get_hex(&hash)) % BUCKETS]);
    }
    splitter->unowned = add_pile(splitter);
}

/* Where conda's cache was left in the image, a file's first name is there and has no owner. */
static void adopt_first_names(GHashTable *owners, const GPtrArray *entries)
{
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        Package *package =
            entry->kind == ENTRY_HARDLINK ? package_owners_find(owners, entry->path) : NULL;
        if (package && !package_owners_find(owners, entry->link))
            g_hash_table_insert(owners, entry->link, package);
    }
}

static bool is_deletion(const Entry *entry)
{
    return entry->kind == ENTRY_WHITEOUT || entry->kind == ENTRY_OPAQUE;
}

static void fill_piles(Splitter *splitter, const GPtrArray *entries)
{
    /* Deletions go first even where they share a layer, as the image specification advises. */
    for (guint i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_DIRECTORY)
            g_hash_table_insert(splitter->directories, entry->path, entry);
        else if (is_deletion(entry))
            pile_add(splitter, splitter->deletions, entry);
    }
    for (guint i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_DIRECTORY || is_deletion(entry))
            continue;
        const char *name = package_of(splitter, entry);
        Pile *pile = name ? g_hash_table_lookup(splitter->pile_of_package, name) : NULL;
        pile_add(splitter, pile ?: splitter->unowned, entry);
    }
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (entry->kind == ENTRY_DIRECTORY &&
            !g_hash_table_contains(splitter->directories_used, entry->path))
            pile_add_directory(splitter, splitter->unowned, entry->path);
    }
}

/* What an entry may add to a layer at worst: its header, and data that will not compress. */
static uint64_t weigh(const Entry *entry)
{
    return entry->size + entry->size / 256 + 2 * KIB;
}

static bool overfills(const Part *part, uint64_t weight, const Entry *entry, SplitLimits limits)
{
    if (entry->size && part->size && weight + weigh(entry) > limits.most_bytes)
        return true;
    return limits.most_entries && part->entries->len >= limits.most_entries &&
           entry->kind != ENTRY_HARDLINK;
}

/* Deals a pile's entries out again, to as many piles as it takes. A file cannot be cut. */
static void cut_pile(Splitter *splitter, const Part *whole, SplitLimits limits)
{
    g_autoptr(GHashTable) pile_of_file = borrowing_table_new();
    Pile *pile = NULL;
    uint64_t weight = 0;
    for (guint i = 0; i < whole->entries->len; i++) {
        Entry *entry = whole->entries->pdata[i];
        if (!pile || overfills(&pile->part, weight, entry, limits)) {
            pile = add_pile(splitter);
            g_ptr_array_unref(pile->part.packages);
            pile->part.packages = g_ptr_array_ref(whole->packages);
            weight = 0;
        }
        weight += weigh(entry);
        g_hash_table_insert(pile_of_file, entry->path, pile);
        if (entry->kind == ENTRY_DIRECTORY)
            pile_add_directory(splitter, pile, entry->path);
        else if (entry->kind == ENTRY_HARDLINK)
            pile_add(splitter, g_hash_table_lookup(pile_of_file, entry->link), entry);
        else
            pile_add(splitter, pile, entry);
    }
}

GPtrArray *split_tree(const Tree *tree, const GPtrArray *entries, SplitLimits limits,
                      GError **error)
{
    g_autoptr(GPtrArray) packages = packages_in_tree(tree, entries, error);
    if (!packages)
        return NULL;
    g_autoptr(GHashTable) owners = package_owners_new(packages);
    g_autoptr(GHashTable) pile_of_package = borrowing_table_new();
    g_autoptr(GHashTable) directories = borrowing_table_new();
    g_autoptr(GHashTable) directories_used = borrowing_table_new();
    Splitter splitter = {
        .piles = g_ptr_array_new_with_free_func(pile_free),
        .owners = owners,
        .pile_of_package = pile_of_package,
        .directories = directories,
        .directories_used = directories_used,
    };
    adopt_first_names(owners, entries);
    lay_out_piles(&splitter, entries, limits.most_parts);
    fill_piles(&splitter, entries);

    g_autoptr(GPtrArray) whole = splitter.piles;
    splitter.piles = g_ptr_array_new_with_free_func(pile_free);
    for (guint i = 0; i < whole->len; i++)
        cut_pile(&splitter, whole->pdata[i], limits);
    return splitter.piles;
}
