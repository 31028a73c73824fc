#include "builder/inventory/purl.h"

#include "support/text.h"

static void append_escaped(GString *purl, const char *separator, const char *text)
{
    g_string_append_uri_escaped(g_string_append(purl, separator), text, ":", FALSE);
}

/* The canonical form has them in the order of their keys. */
static void append_qualifier(GString *purl, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    g_string_append_printf(purl, "%c%s", strchr(purl->str, '?') ? '&' : '?', key);
    append_escaped(purl, "=", value);
}

static void append_name(GString *purl, const Package *package)
{
    append_escaped(purl, "/", package->name);
    if (*package->version)
        append_escaped(purl, "@", package->version);
}

static char *dup_os_release_field(const Inventory *inventory, const char *assignment)
{
    const InventoryFile *file = inventory_find(inventory, "/etc/os-release")
                                    ?: inventory_find(inventory, "/usr/lib/os-release");
    g_auto(GStrv) lines = text_split_lines(inventory_file_get_text(file) ?: "");
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, assignment))
            return g_shell_unquote(*line + strlen(assignment), NULL);
    }
    return NULL;
}

/* Advisories name source packages. Scanners read that from `upstream`, as NAME[@VERSION]. */
static void append_deb(GString *purl, const Inventory *inventory, const Package *package)
{
    g_autofree char *vendor = dup_os_release_field(inventory, "ID=");
    g_autofree char *release = dup_os_release_field(inventory, "VERSION_ID=");
    g_autofree char *distro = vendor ? g_strjoin("-", vendor, release, NULL) : NULL;
    g_autoptr(GString) upstream = g_string_new(package->source);
    g_string_replace(upstream, " (", "@", 1);
    g_string_replace(upstream, ")", "", 1);

    append_escaped(purl, "deb/", vendor ?: "debian");
    append_name(purl, package);
    append_qualifier(purl, "arch", package->build);
    append_qualifier(purl, "distro", distro);
    append_qualifier(purl, "upstream", upstream->str);
}

static void append_conda(GString *purl, const Package *package)
{
    g_autofree char *channel = package->source ? g_path_get_dirname(package->source) : NULL;
    g_autofree char *subdir = package->source ? g_path_get_basename(package->source) : NULL;
    append_name(g_string_append(purl, "conda"), package);
    append_qualifier(purl, "build", package->build);
    append_qualifier(purl, "channel", channel);
    append_qualifier(purl, "subdir", subdir);
}

char *purl_of_package(const Inventory *inventory, const Package *package)
{
    GString *purl = g_string_new("pkg:");
    if (package->origin == ORIGIN_APT)
        append_deb(purl, inventory, package);
    else if (package->origin == ORIGIN_CONDA)
        append_conda(purl, package);
    else
        append_name(g_string_append(purl, package->origin == ORIGIN_PIP ? "pypi" : "cran"),
                    package);
    return g_string_free(purl, FALSE);
}
