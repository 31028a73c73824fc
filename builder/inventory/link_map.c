/* Loads a library and all that it needs, breadth first, and checks what each wants of others. */
#include <stdlib.h>
#include <string.h>

#include "builder/inventory/loader_parts.h"

LinkMap *link_map_new(void)
{
    LinkMap *map = g_new(LinkMap, 1);
    *map = (LinkMap){
        .loaded = loaded_array_new(),
        .unmet = g_array_new(FALSE, FALSE, sizeof(Unmet)),
        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .spare_folders = g_ptr_array_new(),
    };
    return map;
}

void link_map_free(LinkMap *map)
{
    if (!map)
        return;
    g_ptr_array_unref(map->loaded);
    g_array_unref(map->unmet);
    g_hash_table_unref(map->by_name);
    g_ptr_array_unref(map->spare_folders);
    g_free(map);
}

static Loaded *find_missing(const LinkMap *map, const char *name)
{
    for (guint i = 0; i < map->loaded->len; i++) {
        Loaded *loaded = map->loaded->pdata[i];
        if (loaded->route == FOUND_NOWHERE && g_str_equal(loaded->name, name))
            return loaded;
    }
    return NULL;
}

const Loaded *link_map_find(const LinkMap *map, const char *name)
{
    const Loaded *loaded = g_hash_table_lookup(map->by_name, name);
    return loaded ? loaded : find_missing(map, name);
}

const InventoryFile *link_map_find_spare(const Loader *loader, const LinkMap *map, const char *name)
{
    for (guint i = 0; i < map->spare_folders->len; i++) {
        const InventoryFile *file =
            inventory_find_in(loader->inventory, map->spare_folders->pdata[i], name);
        if (file && file->binary && loader_accepts(loader, file->binary))
            return file;
    }
    return NULL;
}

static const Loaded *find_loaded(const Linking *linking, const char *name)
{
    const Loaded *earlier =
        linking->before ? g_hash_table_lookup(linking->before->by_name, name) : NULL;
    return earlier ? earlier : g_hash_table_lookup(linking->map->by_name, name);
}

static void add_name(Linking *linking, const char *name, const Loaded *loaded)
{
    if (name && !find_loaded(linking, name))
        g_hash_table_insert(linking->map->by_name, g_strdup(name), (void *)loaded);
}

/* What was loaded on demand turns out to be required, and so does all that it needs. */
static void require(Linking *linking, const char *name)
{
    Loaded *loaded = (Loaded *)link_map_find(linking->map, name);
    if (!loaded || loaded->need == LOAD_REQUIRED)
        return;
    loaded->need = LOAD_REQUIRED;
    for (guint i = 0; loaded->file && i < loaded->file->binary->needed->len; i++)
        require(linking, loaded->file->binary->needed->pdata[i]);
}

/* Consumes `found`. Gives the entry that stands for it, which is an older one for the same file. */
static const Loaded *enter(Linking *linking, Loaded *found)
{
    g_autoptr(Loaded) owned = found;
    const Loaded *same = found->file ? find_loaded(linking, found->file->path) : NULL;
    if (found->route == FOUND_NOWHERE) {
        /* The name stays free: another file's search may yet find it. */
        Loaded *missing = find_missing(linking->map, found->name);
        if (missing)
            return missing;
    } else {
        add_name(linking, found->name, same ? same : found);
    }
    if (same)
        return same;
    if (found->file) {
        add_name(linking, found->file->path, found);
        add_name(linking, found->file->binary->soname, found);
    }
    g_ptr_array_add(linking->map->loaded, g_steal_pointer(&owned));
    return found;
}

static Loaded *loaded_new(const char *name, Route route, const InventoryFile *file)
{
    Loaded loaded = { g_strdup(name), route, file ? g_strdup(file->path) : NULL, file };
    return g_memdup2(&loaded, sizeof loaded);
}

static Loaded *search(const Linking *linking, const Loaded *user, const char *name)
{
    g_autoptr(GPtrArray) candidates = loader_search(linking->loader, user, name);
    if (!candidates->len)
        g_ptr_array_extend_and_steal(candidates, loader_search_configured(linking->loader, name));
    const Loaded *best = candidates->len ? candidates->pdata[0] : NULL;
    if (library_comes_from_host(name) && (!best || best->route >= FOUND_IN_CACHE))
        return loaded_new(name, FOUND_ON_HOST, NULL);
    const InventoryFile *spare = link_map_find_spare(linking->loader, linking->map, name);
    if (!best)
        return loaded_new(name, spare ? FOUND_BY_PATH : FOUND_NOWHERE, spare);

    Loaded *found = g_ptr_array_steal_index(candidates, 0);
    if (spare && spare->inode != found->file->inode)
        found->shadowed = spare;
    else if (candidates->len)
        found->shadowed = ((Loaded *)candidates->pdata[0])->file;
    return found;
}

static const Loaded *load_name(Linking *linking, const Loaded *user, const char *name,
                               LoadNeed need, bool dlopened)
{
    if (need == LOAD_REQUIRED)
        require(linking, name);
    const Loaded *loaded = find_loaded(linking, name);
    if (loaded)
        return loaded;
    Loaded *found = search(linking, user, name);
    found->needed_by = user;
    found->need = need;
    found->dlopened = dlopened;
    return enter(linking, found);
}

static int compare_symbols(const void *name, const void *element)
{
    return strcmp(name, *(char *const *)element);
}

static bool defines(const Binary *library, const char *name, bool is_symbol)
{
    GPtrArray *names = is_symbol ? library->defined_symbols : library->defined_versions;
    /* The loader only warns of a library that has no versions at all. */
    if (names->len == 0 || library->defect)
        return true;
    if (is_symbol)
        return bsearch(name, names->pdata, names->len, sizeof(char *), compare_symbols);
    return g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL);
}

static void check_imports(Linking *linking, const Loaded *user, bool symbols)
{
    const Binary *binary = user->file->binary;
    const GPtrArray *imports = symbols ? binary->needed_symbols : binary->needed_versions;
    for (guint i = 0; i < imports->len; i++) {
        const Import *import = imports->pdata[i];
        const Loaded *library = find_loaded(linking, import->library);
        if (library && library->file && !defines(library->file->binary, import->name, symbols))
            g_array_append_vals(linking->map->unmet,
                                &(Unmet){ user, library, import->name, symbols }, 1);
    }
}

/* Loads what the entries from `first` on need, and what those need in turn. */
static void complete(Linking *linking, guint first)
{
    const GPtrArray *loaded = linking->map->loaded;
    for (guint i = first; i < loaded->len; i++) {
        const Loaded *user = loaded->pdata[i];
        if (!user->file)
            continue;
        const GPtrArray *needed = user->file->binary->needed;
        for (guint j = 0; j < needed->len; j++)
            load_name(linking, user, needed->pdata[j], user->need, false);
        check_imports(linking, user, false);
        check_imports(linking, user, true);
    }
}

static const Loaded *load_file(Linking *linking, const Loaded *user, const InventoryFile *file,
                               LoadNeed need)
{
    Loaded *found = loaded_new(file->path, FOUND_BY_PATH, file);
    found->needed_by = user;
    found->need = need;
    found->dlopened = user != NULL;
    return enter(linking, found);
}

const Loaded *linking_open_file(Linking *linking, const Loaded *user, const InventoryFile *file,
                                LoadNeed need)
{
    guint first = linking->map->loaded->len;
    const Loaded *loaded = load_file(linking, user, file, need);
    complete(linking, first);
    return loaded;
}

const Loaded *linking_open_name(Linking *linking, const Loaded *user, const char *name,
                                LoadNeed need)
{
    guint first = linking->map->loaded->len;
    const Loaded *loaded = load_name(linking, user, name, need, true);
    complete(linking, first);
    return loaded;
}

const Loaded *linking_start(Linking *linking, const InventoryFile *program)
{
    const Loaded *loaded = load_file(linking, NULL, program, LOAD_REQUIRED);
    /* A preload that is missing earns only a warning. */
    for (char **name = linking->loader->preloads; *name; name++) {
        g_autoptr(GPtrArray) candidates = loader_search(linking->loader, loaded, *name);
        if (candidates->len)
            load_name(linking, loaded, *name, LOAD_REQUIRED, true);
    }
    complete(linking, 0);
    return loaded;
}

LinkMap *link_map_of_file(const Loader *loader, const InventoryFile *file)
{
    Linking linking = { loader, .map = link_map_new() };
    linking_start(&linking, file);
    return linking.map;
}

LinkMap *link_map_of_extension(const Loader *loader, const LinkMap *before,
                               const InventoryFile *module)
{
    Linking linking = { loader, before, link_map_new() };
    const Loaded *program = before->loaded->len ? before->loaded->pdata[0] : NULL;
    g_ptr_array_extend(linking.map->spare_folders, before->spare_folders, NULL, NULL);
    linking_open_file(&linking, program && program->file ? program : NULL, module, LOAD_REQUIRED);
    return linking.map;
}
