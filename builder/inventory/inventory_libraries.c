/* Recognises NVIDIA's libraries, and finds the best evidence of each one's version. */
#include <string.h>

#include "builder/inventory/inventory_parts.h"

/* The row for libNAME.so.N or, as wheels rename what they bundle, libNAME-HASH.so.N; or NULL. */
static const LibraryRow *find_row(const char *soname)
{
    if (!g_str_has_prefix(soname, "lib"))
        return NULL;
    TABLE_FOREACH (LibraryRow, row, TABLE_LIBRARIES) {
        if (!row->title || !g_str_has_prefix(soname + 3, row->name))
            continue;
        const char *rest = soname + 3 + strlen(row->name);
        if (*rest == '-' && strspn(rest + 1, "0123456789abcdef") == 8)
            rest += 9;
        if (g_str_has_prefix(rest, ".so"))
            return row;
    }
    return NULL;
}

static Version version_in_name(const char *name)
{
    const char *suffix = strstr(name, ".so.");
    return version_scan(suffix ? suffix + 4 : NULL);
}

static unsigned read_define(const char *header, const char *name)
{
    const char *found = strstr(header, name);
    return found ? (unsigned)g_ascii_strtoull(found + strlen(name), NULL, 10) : 0;
}

static Version read_cudnn_header(const Inventory *inventory, const InventoryFile *library)
{
    const char *header = inventory_file_get_text(
        inventory_find_in(inventory, library->parent, "../include/cudnn_version.h"));
    if (!header)
        return (Version){ 0 };
    return (Version){ .field = { read_define(header, "#define CUDNN_MAJOR"),
                                 read_define(header, "#define CUDNN_MINOR"),
                                 read_define(header, "#define CUDNN_PATCHLEVEL") },
                      .count = 3 };
}

/* What the framework that bundles the library was built with. */
static Version ask_framework(const Inventory *inventory, const CudaLibrary *library)
{
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        const Framework *framework = inventory->frameworks->pdata[i];
        if (library->file->parent->parent == framework->folder)
            return framework->cuda;
    }
    return (Version){ 0 };
}

static Version find_version(const Inventory *inventory, const CudaLibrary *library,
                            const char *packages)
{
    const InventoryFile *file = library->file;
    Version version = version_in_name(file->name);
    if (version.count >= 3 || !packages)
        return version;
    if (file->owner && g_regex_match_simple(packages, file->owner->package->name, G_REGEX_RAW, 0) &&
        version_scan(file->owner->package->version).count)
        return version_scan(file->owner->package->version);

    if (!version.count && file->binary->soname)
        version = version_in_name(file->binary->soname);
    Version better = { 0 };
    if (g_str_equal(library->name, "cudnn")) {
        better = read_cudnn_header(inventory, file);
    } else if (g_str_equal(library->name, "cudart")) {
        /* Every CUDA 11 has the SONAME libcudart.so.11.0. */
        version = version.field[0] == 11 ? version_cut(version, 1) : version;
        better = ask_framework(inventory, library);
    }
    return better.count > version.count && version_has_prefix(better, version) ? better : version;
}

void inventory_find_libraries(Inventory *inventory)
{
    inventory->libraries = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        const LibraryRow *row = find_row(file->binary->soname ? file->binary->soname : file->name);
        if (!row || file->in_cache || !file->binary->machine)
            continue;
        /* The toolkit has a hollow copy of most libraries to link against. */
        if (row->kind != LIBRARY_DRIVER && g_str_equal(file->parent->name, "stubs"))
            continue;
        CudaLibrary *library = g_new(CudaLibrary, 1);
        *library = (CudaLibrary){ row->name, row->title, .file = file };
        library->version = find_version(inventory, library, row->packages);
        g_ptr_array_add(inventory->libraries, library);
    }
}

GPtrArray *inventory_list_libraries(const Inventory *inventory, const char *name)
{
    GPtrArray *libraries = g_ptr_array_new();
    for (guint i = 0; i < inventory->libraries->len; i++) {
        CudaLibrary *library = inventory->libraries->pdata[i];
        if (g_str_equal(library->name, name))
            g_ptr_array_add(libraries, library);
    }
    return libraries;
}

const CudaLibrary *inventory_get_library(const Inventory *inventory, const InventoryFile *file)
{
    for (guint i = 0; i < inventory->libraries->len; i++) {
        const CudaLibrary *library = inventory->libraries->pdata[i];
        if (library->file == file)
            return library;
    }
    return NULL;
}
