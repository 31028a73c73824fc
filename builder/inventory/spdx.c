#include "builder/inventory/spdx.h"

#include "builder/inventory/weights.h"
#include "support/text.h"

#define DOCUMENT_ID "SPDXRef-DOCUMENT"
#define IMAGE_ID "SPDXRef-Image"
#define UNKNOWN "NOASSERTION"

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

/* Two environments may hold the same package, so its record's place is part of the ID. */
static char *dup_package_id(const Package *package)
{
    g_autofree char *identity =
        g_strjoin("\n", package->metadata, package->name, package->build, NULL);
    Digest digest = digest_of_data(identity, strlen(identity));
    char *id = g_strdup_printf("SPDXRef-%s-%s-%.16s", origin_get_name(package->origin),
                               package->name, digest_get_hex(&digest));
    return g_strcanon(id, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-", '-');
}

static json_t *element_new(const char *id, const char *name)
{
    return json_pack("{s:s, s:o, s:s, s:b, s:s, s:s, s:s}", "SPDXID", id, "name", json_text(name),
                     "downloadLocation", UNKNOWN, "filesAnalyzed", false, "licenseConcluded",
                     UNKNOWN, "licenseDeclared", UNKNOWN, "copyrightText", UNKNOWN);
}

static void add_element(json_t *document, json_t *element, const char *holder, const char *relation)
{
    json_array_append_new(json_object_get(document, "relationships"),
                          json_pack("{s:s, s:s, s:s}", "spdxElementId", holder, "relationshipType",
                                    relation, "relatedSpdxElement",
                                    json_get_text(element, "SPDXID")));
    json_array_append_new(json_object_get(document, "packages"), element);
}

static void add_image(json_t *document, const Digest *digest)
{
    json_t *element = element_new(IMAGE_ID, digest->text);
    json_object_update_new(element, json_pack("{s:s, s:[{s:s, s:s}]}", "primaryPackagePurpose",
                                              "CONTAINER", "checksums", "algorithm", "SHA256",
                                              "checksumValue", digest_get_hex(digest)));
    add_element(document, element, DOCUMENT_ID, "DESCRIBES");
}

static void add_package(json_t *document, const Inventory *inventory, const NestedPackage *item)
{
    const Package *package = item->package;
    g_autofree char *id = dup_package_id(package);
    g_autofree char *holder = item->parent ? dup_package_id(item->parent) : g_strdup(IMAGE_ID);
    g_autofree char *purl = purl_of_package(inventory, package);
    g_autofree char *source = g_strconcat("read from /", package->metadata, NULL);
    json_t *element = element_new(id, package->name);
    if (*package->version)
        json_object_set_new(element, "versionInfo", json_text(package->version));
    json_object_update_new(element,
                           json_pack("{s:o, s:[{s:s, s:s, s:s}]}", "sourceInfo", json_text(source),
                                     "externalRefs", "referenceCategory", "PACKAGE-MANAGER",
                                     "referenceType", "purl", "referenceLocator", purl));
    add_element(document, element, holder, "CONTAINS");
}

/* The hub spells SPDX's names in small letters. Any other is the publisher's own. */
static void declare_license(json_t *element, const char *license)
{
    const char *const *known =
        STRINGS("Apache-2.0", "MIT", "BSD-2-Clause", "BSD-3-Clause", "MPL-2.0", "AFL-3.0", "ISC",
                "Unlicense", "CC0-1.0", "CC-BY-4.0", "CC-BY-SA-4.0", "CC-BY-NC-4.0",
                "CC-BY-NC-SA-4.0", "CC-BY-NC-ND-4.0", "CC-BY-3.0", "CC-BY-SA-3.0");
    while (*known && g_ascii_strcasecmp(*known, license) != 0)
        known++;
    if (*known)
        json_object_set_new(element, "licenseDeclared", json_string(*known));
    else
        json_object_set_new(element, "licenseComments", json_sprintf("declared as %s", license));
}

static void add_model(json_t *document, const json_t *model, size_t index)
{
    const char *name = json_get_text(model, "name"), *revision = json_get_text(model, "revision");
    g_autofree char *id = g_strdup_printf("SPDXRef-model-%zu", index + 1);
    json_t *element = element_new(id, name);
    json_object_set_new(element, "sourceInfo",
                        json_sprintf("a model from %s, in %s",
                                     json_get_text(model, "source") ?: name,
                                     json_get_text(model, "path")));
    if (json_get_text(model, "license"))
        declare_license(element, json_get_text(model, "license"));
    if (revision) {
        g_autoptr(GString) purl = g_string_new("pkg:huggingface/");
        append_escaped(g_string_append_uri_escaped(purl, name, "/", FALSE), "@", revision);
        json_object_update_new(element,
                               json_pack("{s:s, s:[{s:s, s:s, s:s}]}", "versionInfo", revision,
                                         "externalRefs", "referenceCategory", "PACKAGE-MANAGER",
                                         "referenceType", "purl", "referenceLocator", purl->str));
    }
    add_element(document, element, IMAGE_ID, "CONTAINS");
}

static int compare_packages(const void *a, const void *b)
{
    const Package *first = ((const NestedPackage *)a)->package;
    const Package *second = ((const NestedPackage *)b)->package;
    return (int)first->origin - (int)second->origin
               ?: strcmp(first->name, second->name) ?: strcmp(first->metadata, second->metadata);
}

/* Of NestedPackage, where one that stands alone has no parent. */
static GArray *list_packages(const Inventory *inventory)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(NestedPackage));
    for (guint i = 0; i < inventory->packages->len; i++) {
        NestedPackage item = { ((InventoryPackage *)inventory->packages->pdata[i])->package };
        if (!package_is_removed(item.package))
            g_array_append_val(all, item);
    }
    for (guint i = 0; i < inventory->nested->len; i++) {
        NestedPackage item = g_array_index(inventory->nested, NestedPackage, i);
        item.parent = package_is_removed(item.parent) ? NULL : item.parent;
        g_array_append_val(all, item);
    }
    g_array_sort(all, compare_packages);
    return all;
}

/* The image's own date, in the one form that SPDX allows. */
static char *dup_date(const Image *image)
{
    const char *text = json_get_text(image->config, "created");
    g_autoptr(GDateTime) date = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;
    g_autoptr(GDateTime) utc =
        g_date_time_new_from_unix_utc(date ? MAX(g_date_time_to_unix(date), 0) : 0);
    return g_date_time_format(utc, "%Y-%m-%dT%H:%M:%SZ");
}

static void warn_of_other_installers(const Inventory *inventory)
{
    for (const char *const *path = STRINGS("/var/lib/rpm", "/lib/apk/db"); *path; path++) {
        const InventoryFile *database = inventory_find(inventory, *path);
        if (database && inventory_file_sum_sizes(database))
            progress_warn("the SBOM leaves out the system's packages, which are in %s", *path);
    }
}

GBytes *spdx_describe(const Image *image, const Inventory *inventory)
{
    const Digest *digest = &image->manifest->digest;
    g_autofree char *date = dup_date(image);
    json_auto_t *document = json_pack(
        "{s:s, s:s, s:s, s:s, s:n, s:{s:s, s:[s]}, s:[], s:[]}", "spdxVersion", "SPDX-2.3",
        "dataLicense", "CC0-1.0", "SPDXID", DOCUMENT_ID, "name", digest->text, "documentNamespace",
        "creationInfo", "created", date, "creators", "Tool: cukiln", "packages", "relationships");
    add_image(document, digest);
    g_autoptr(GArray) packages = list_packages(inventory);
    for (guint i = 0; i < packages->len; i++)
        add_package(document, inventory, &g_array_index(packages, NestedPackage, i));
    json_auto_t *models = models_read_label(image->config);
    for (size_t i = 0; i < json_array_size(models); i++)
        add_model(document, json_array_get(models, i), i);
    warn_of_other_installers(inventory);

    /* It must differ between any two documents. SPDX offers this prefix to tools with no site. */
    Digest content = digest_of_json(document);
    json_object_set_new(
        document, "documentNamespace",
        json_sprintf("https://spdx.org/spdxdocs/cukiln-%s", digest_get_hex(&content)));
    char *text = json_dumps(document, JSON_INDENT(2));
    char *file = g_strconcat(text, "\n", NULL);
    free(text);
    return g_bytes_new_take(file, strlen(file));
}
