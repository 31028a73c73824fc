/* What cures a package that cannot be imported. */
#include "builder/smoke/probes.h"

#include <string.h>

#include "builder/check/remedy.h"
#include "support/text.h"

static const InventoryPackage *find_package(const Smoke *smoke, const char *name)
{
    for (guint i = 0; i < smoke->inventory->packages->len; i++) {
        const InventoryPackage *installed = smoke->inventory->packages->pdata[i];
        if (g_str_equal(installed->package->name, name))
            return installed;
    }
    return NULL;
}

static char *install(const Smoke *smoke, const Package *package, const char *advice,
                     const char *const *specs)
{
    return remedy_join(advice, package->origin == ORIGIN_CONDA
                                   ? snippet_conda(&smoke->file, specs, (Version){ 0 })
                                   : snippet_pip(&smoke->file, &(PipChange){ specs }));
}

static bool lacks(const LinkMap *map, const char *soname)
{
    const Loaded *loaded = link_map_find(map, soname);
    return loaded && loaded->route == FOUND_NOWHERE;
}

/* The loader names only the first library that it misses, and a fix must bring them all. */
static char *advise_on_library(const Smoke *smoke, const char *soname)
{
    if (library_find(soname))
        return g_strdup("install a build of it for the image's CUDA, or the library that it names");
    g_autoptr(GPtrArray) missing = text_array_new();
    text_array_add_once(missing, soname);
    g_autoptr(Loader) loader = loader_new(smoke->inventory, smoke->config);
    for (guint i = 0; i < smoke->inventory->binaries->len; i++) {
        const InventoryFile *file = smoke->inventory->binaries->pdata[i];
        g_autoptr(LinkMap) map =
            file_is_python_module(file) ? link_map_of_file(loader, file) : NULL;
        for (guint j = 0; map && lacks(map, soname) && j < map->loaded->len; j++) {
            const Loaded *loaded = map->loaded->pdata[j];
            if (loaded->route == FOUND_NOWHERE && remedy_knows_system_library(loaded->name))
                text_array_add_once(missing, loaded->name);
        }
    }
    return remedy_install_system_libraries(&smoke->file, missing);
}

static bool pins_other_torch(const Package *package, const char *release)
{
    for (guint i = 0; i < package->requirements->len; i++) {
        const char *requirement = package->requirements->pdata[i];
        if (g_regex_match_simple("^torch *\\(?==", requirement, G_REGEX_RAW, 0))
            return !strstr(requirement, release);
    }
    return false;
}

static char *advise_on_torch(const Smoke *smoke, const Package *package)
{
    const InventoryPackage *torch = find_package(smoke, "torch");
    const char *version = torch ? torch->package->version : "";
    g_autofree char *release = g_strndup(version, strcspn(version, "+"));
    if (!torch || !pins_other_torch(package, release))
        return g_strdup("install the release of it that was built for the image's framework, or "
                        "build it from source in the image");
    g_autofree char *spec = g_strconcat("torch==", release, NULL);
    return install(smoke, package, "install the release of it that was built for this PyTorch",
                   STRINGS(package->name, spec));
}

char *smoke_advise_on_import(const Smoke *smoke, const Package *package, const char *reason)
{
    g_autofree char *soname = text_replace(reason, ".* (\\S+): cannot open shared object.*", "\\1");
    if (!g_str_equal(soname, reason))
        return advise_on_library(smoke, soname);
    if (strstr(reason, "numpy") || strstr(reason, "_ARRAY_API"))
        return install(smoke, package,
                       "it was built for NumPy 1; install a later release of it, or that NumPy",
                       STRINGS("numpy<2"));
    if (strstr(reason, "only for earlier")) {
        g_autofree char *spec = g_strconcat(package->name, ">", package->version, NULL);
        return install(smoke, package, "install a later release", STRINGS(spec));
    }
    static const char *const remedies[][2] = {
        { "No module named", "install the package that has this module" },
        { "not found", "use a newer base image, or an earlier release of it" },
        { "ptxas", "install a later Triton, with the PyTorch that it belongs to" },
        { "has no library", "install a release that has one" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(remedies); i++)
        if (strstr(reason, remedies[i][0]))
            return g_strdup(remedies[i][1]);
    return advise_on_torch(smoke, package);
}
