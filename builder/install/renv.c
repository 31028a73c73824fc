#include "builder/install/renv.h"

#include <string.h>

#include "builder/install/pins.h"
#include "builder/install/r.h"
#include "support/text.h"

#define BIOCONDUCTOR "https://bioconductor.org/packages/"

static void add_place(json_t *pin, const char *kind, const char *url)
{
    if (!json_object_get(pin, "places"))
        json_object_set_new(pin, "places", json_array());
    g_autofree char *printable = text_make_printable(url);
    json_array_append_new(json_object_get(pin, "places"), json_sprintf("%s\t%s", kind, printable));
}

/* Posit's package manager, which renv calls by several names, is a copy of CRAN. */
static bool is_cran(const char *name)
{
    return g_strv_contains(STRINGS("CRAN", "RSPM", "PPM", "P3M"), name);
}

/* The one that the record names, or else all, as renv would search them. */
static void add_repositories(json_t *pin, const json_t *root, const char *named)
{
    const json_t *all = json_object_get(json_object_get(root, "R"), "Repositories");
    size_t i;
    json_t *repository;
    if (strstr(named, "://") && !strstr(named, "r-project.org")) {
        add_place(pin, "repository", named);
        return;
    }
    for (int any = false; any <= true && !json_object_get(pin, "places"); any++) {
        json_array_foreach (all, i, repository) {
            const char *name = json_get_text(repository, "Name") ?: "";
            if (any || g_str_equal(name, named) || (is_cran(name) && is_cran(named)))
                add_place(pin, is_cran(name) ? "cran" : "repository",
                          json_get_text(repository, "URL") ?: "");
        }
    }
    if (!json_object_get(pin, "places"))
        add_place(pin, "cran", "");
}

static bool add_bioconductor(json_t *pin, const json_t *root, GError **error)
{
    const char *release = json_get_text(json_object_get(root, "Bioconductor"), "Version");
    add_repositories(pin, root, "");
    for (const char *const *part =
             STRINGS("bioc", "data/annotation", "data/experiment", "workflows");
         release && *part; part++) {
        g_autofree char *url = g_strconcat(BIOCONDUCTOR, release, "/", *part, NULL);
        add_place(pin, "repository", url);
    }
    return release ||
           error_set(error, ERROR_USAGE, "it is from Bioconductor, whose release is not named");
}

static bool add_github(json_t *pin, const json_t *record, GError **error)
{
    const char *host = json_get_text(record, "RemoteHost") ?: "api.github.com";
    const char *user = json_get_text(record, "RemoteUsername"),
               *name = json_get_text(record, "RemoteRepo");
    const char *commit = json_get_text(record, "RemoteSha");
    if (!user || !name || !commit)
        return error_set(error, ERROR_USAGE, "it lacks RemoteUsername, RemoteRepo or RemoteSha");
    g_autofree char *url =
        g_strdup_printf("%s%s/repos/%s/%s/tarball/%s#%s", strstr(host, "://") ? "" : "https://",
                        host, user, name, commit, json_get_text(record, "RemoteSubdir") ?: "");
    add_place(pin, "commit", url);
    return true;
}

static bool add_package(json_t *pins, const json_t *root, const char *name, const json_t *record,
                        GError **error)
{
    const char *source = json_get_text(record, "Source") ?: "Repository";
    g_autofree char *request = g_strconcat(name, "==", json_get_text(record, "Version"), NULL);
    g_auto(RPackage) package = { 0 };
    if (!r_package_parse(request, &package, NULL))
        return error_set(error, ERROR_USAGE, "it has no valid name or 'Version'");
    json_t *pin = pins_add(pins, package.name, package.version);
    if (text_matches(source, "(?i)^(repository|cran)$")) {
        add_repositories(pin, root, json_get_text(record, "Repository") ?: "CRAN");
        return true;
    }
    if (g_ascii_strcasecmp(source, "Bioconductor") == 0)
        return add_bioconductor(pin, root, error);
    if (g_ascii_strcasecmp(source, "GitHub") == 0)
        return add_github(pin, record, error);
    error_set(error, ERROR_USAGE,
              "its source is '%s', and cukiln reads only repositories, Bioconductor and GitHub",
              source);
    return error_hint(error,
                      "publish it in a repository, or call renv::restore() from a 'run' step");
}

bool renv_lock_parse(RenvLock *lock, const char *path, const char *text, GError **error)
{
    json_auto_t *root = json_parse(text, strlen(text), error);
    json_t *packages = json_object_get(root, "Packages"), *record;
    if (root && !json_is_object(packages))
        error_set(error, ERROR_USAGE, "it has no 'Packages'");
    if (!json_is_object(packages)) {
        error_recode(error, ERROR_USAGE);
        error_wrap(error, "cannot read '%s'", path);
        return error_hint(error, "have renv::snapshot() write it again");
    }
    *lock = (RenvLock){ version_scan(json_get_text(json_object_get(root, "R"), "Version")),
                        json_array() };
    const char *name;
    json_object_foreach (packages, name, record) {
        if (!add_package(lock->pins, root, name, record, error))
            return error_wrap(error, "%s: package '%s'", path, name);
    }
    return true;
}

void renv_lock_clear(RenvLock *lock)
{
    json_decref(lock->pins);
}

char *renv_lock_dup_places(const RenvLock *lock)
{
    GString *lines = g_string_new(NULL);
    PINS_FOR_EACH (pin, lock->pins) {
        g_auto(GStrv) places = json_to_strv(json_object_get(pin.json, "places"));
        for (char **place = places; *place; place++)
            g_string_append_printf(lines, "%s\t%s\n", pin.name, *place);
    }
    return g_string_free(lines, FALSE);
}
