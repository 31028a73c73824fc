/* The search for one library. */
#include <string.h>

#include "builder/inventory/loader_parts.h"
#include "image/config.h"
#include "image/cpu.h"
#include "support/text.h"

/* They are compiled into the loader, so the distribution's layout has to tell. */
static void choose_default_folders(Loader *loader, const char *triplet)
{
    g_autoptr(GPtrArray) musl = inventory_glob(loader->inventory, "/lib/ld-musl-*.so.1");
    if (inventory_find(loader->inventory, "/lib64/libc.so.6")) {
        loader->lib = g_strdup("lib64");
        strv_extend(&loader->default_folders, STRINGS("/lib64", "/usr/lib64"));
    } else if (musl->len && !inventory_find(loader->inventory, "/etc/ld.so.cache")) {
        loader->lib = g_strdup("lib");
        strv_extend(&loader->default_folders, STRINGS("/lib", "/usr/local/lib", "/usr/lib"));
    } else {
        loader->lib = g_strconcat("lib/", triplet, NULL);
        strv_extend(&loader->default_folders, STRINGS("/$LIB", "/usr/$LIB", "/lib", "/usr/lib"));
    }
}

Loader *loader_new(const Inventory *inventory, const json_t *config)
{
    Loader *loader = g_new0(Loader, 1);
    loader->inventory = inventory;
    const Cpu *cpu = cpu_find(platform_from_json(config).architecture);
    loader->machine = cpu ? cpu->machine : 0;
    choose_default_folders(loader, cpu ? cpu->triplet : "unknown");

    const char *working_dir = config_get_text(config, "WorkingDir");
    loader->working_dir = g_strdup(working_dir ? working_dir : "/");
    loader->library_path = g_strdup(config_get_env(config, "LD_LIBRARY_PATH"));
    const char *variable = config_get_env(config, "LD_PRELOAD");
    const char *file = inventory_file_get_text(inventory_find(inventory, "/etc/ld.so.preload"));
    g_autofree char *preloads = g_strconcat(variable ? variable : "", ":", file, NULL);
    loader->preloads = g_strsplit_set(preloads, ": \t\n", -1);
    loader->cache = ld_cache_read(inventory);
    loader->configured = ld_conf_read(inventory);
    return loader;
}

void loader_free(Loader *loader)
{
    if (!loader)
        return;
    g_free(loader->lib);
    g_free(loader->working_dir);
    g_free(loader->library_path);
    g_strfreev(loader->preloads);
    g_strfreev(loader->default_folders);
    g_hash_table_unref(loader->cache);
    g_ptr_array_unref(loader->configured);
    g_free(loader);
}

bool loader_accepts(const Loader *loader, const Binary *binary)
{
    return !loader->machine || (binary->machine == loader->machine && binary->is_64_bit);
}

const GPtrArray *loader_get_configured_folders(const Loader *loader)
{
    return loader->configured;
}

bool name_has_prefix_in(const char *name, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (g_str_has_prefix(name, *prefixes))
            return true;
    return false;
}

bool library_comes_from_host(const char *name)
{
    return name_has_prefix_in(name, STRINGS("libcuda.so.", "libcudadebugger.so.", "libnvidia-",
                                            "libnvcuvid.so.", "libnvoptix.so."));
}

const char *route_get_name(Route route)
{
    static const char *const names[] = {
        [FOUND_NOWHERE] = "nowhere",
        [FOUND_BY_PATH] = "its path",
        [FOUND_IN_RPATH] = "RPATH",
        [FOUND_IN_LIBRARY_PATH] = "LD_LIBRARY_PATH",
        [FOUND_IN_RUNPATH] = "RUNPATH",
        [FOUND_IN_CACHE] = "ld.so.cache",
        [FOUND_IN_DEFAULT] = "the default folders",
        [FOUND_AFTER_LDCONFIG] = "ld.so.conf",
        [FOUND_ON_HOST] = "the host",
    };
    return names[route];
}

void loaded_free(Loaded *loaded)
{
    if (!loaded)
        return;
    g_free(loaded->name);
    g_free(loaded->path);
    g_free(loaded);
}

GPtrArray *loaded_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)loaded_free);
}

typedef struct {
    const Loader *loader;
    const char *name;
    GPtrArray *found;
} Search;

static void try_path(Search *search, const char *path, Route route)
{
    const Loader *loader = search->loader;
    g_autofree char *absolute =
        *path == '/' ? g_strdup(path) : g_build_filename(loader->working_dir, path, NULL);
    const InventoryFile *file = inventory_find(loader->inventory, absolute);
    /* A file with no readable header is not passed over: the loader stops at it. */
    if (!file || !file->binary || (file->binary->machine && !loader_accepts(loader, file->binary)))
        return;
    for (guint i = 0; i < search->found->len; i++) {
        if (((Loaded *)search->found->pdata[i])->file->inode == file->inode)
            return;
    }
    Loaded found = { g_strdup(search->name), route, g_steal_pointer(&absolute), file };
    g_ptr_array_add(search->found, g_memdup2(&found, sizeof found));
}

static char *dup_expanded(const Loader *loader, const char *text, const Loaded *owner)
{
    GString *expanded = g_string_new(text);
    if (strchr(text, '$')) {
        g_autofree char *origin = g_path_get_dirname(owner ? owner->path : "/");
        g_string_replace(expanded, "${LIB}", "$LIB", 0);
        g_string_replace(expanded, "$LIB", loader->lib, 0);
        g_string_replace(expanded, "${ORIGIN}", "$ORIGIN", 0);
        g_string_replace(expanded, "$ORIGIN", origin, 0);
    }
    return g_string_free(expanded, FALSE);
}

/* `list` may be NULL. An empty element means the working directory, but an empty list nothing. */
static void try_folders(Search *search, const char *list, const Loaded *owner, Route route)
{
    g_auto(GStrv) folders =
        g_strsplit_set(list ? list : "", route == FOUND_IN_LIBRARY_PATH ? ":;" : ":", -1);
    for (char **folder = folders; *folder; folder++) {
        g_autofree char *expanded = dup_expanded(search->loader, *folder, owner);
        g_autofree char *path = g_build_filename(expanded, search->name, NULL);
        try_path(search, path, route);
    }
}

GPtrArray *loader_search(const Loader *loader, const Loaded *user, const char *name)
{
    Search search = { loader, name, loaded_array_new() };
    if (strchr(name, '/')) {
        g_autofree char *path = dup_expanded(loader, name, user);
        try_path(&search, path, FOUND_BY_PATH);
        return search.found;
    }
    const char *runpath = user ? user->file->binary->runpath : NULL;
    const Loaded *program = NULL;
    for (const Loaded *link = user; link; link = link->needed_by) {
        if (!runpath && !link->file->binary->runpath)
            try_folders(&search, link->file->binary->rpath, link, FOUND_IN_RPATH);
        program = link;
    }
    try_folders(&search, loader->library_path, program, FOUND_IN_LIBRARY_PATH);
    try_folders(&search, runpath, user, FOUND_IN_RUNPATH);
    const GPtrArray *cached = g_hash_table_lookup(loader->cache, name);
    for (guint i = 0; cached && i < cached->len; i++)
        try_path(&search, cached->pdata[i], FOUND_IN_CACHE);
    for (char **folder = loader->default_folders; *folder; folder++)
        try_folders(&search, *folder, NULL, FOUND_IN_DEFAULT);
    return search.found;
}

GPtrArray *loader_search_configured(const Loader *loader, const char *name)
{
    Search search = { loader, name, loaded_array_new() };
    for (guint i = 0; i < loader->configured->len; i++) {
        const ConfiguredFolder *configured = loader->configured->pdata[i];
        g_autofree char *path = g_build_filename(configured->folder, name, NULL);
        try_path(&search, path, FOUND_AFTER_LDCONFIG);
    }
    return search.found;
}

GPtrArray *loader_list_candidates(const Loader *loader, const char *name)
{
    return loader_search(loader, NULL, name);
}
