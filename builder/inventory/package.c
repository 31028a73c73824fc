#include "builder/inventory/package.h"

#include <string.h>

#include "builder/store/bytecode.h"
#include "image/entry.h"
#include "support/file.h"
#include "support/text.h"

#define DPKG_DIR "var/lib/dpkg/"

const char *origin_get_name(PackageOrigin origin)
{
    static const char *const names[] = {
        [ORIGIN_OTHER] = "other", [ORIGIN_BASE] = "base", [ORIGIN_APT] = "apt",
        [ORIGIN_CONDA] = "conda", [ORIGIN_PIP] = "pip",   [ORIGIN_R] = "R",
    };
    return names[origin];
}

Package *package_new(void)
{
    Package *package = g_new0(Package, 1);
    package->files = text_array_new();
    package->requirements = text_array_new();
    return package;
}

void package_free(Package *package)
{
    if (!package)
        return;
    g_free(package->name);
    g_free(package->version);
    g_free(package->build);
    g_free(package->source);
    g_free(package->home);
    g_free(package->metadata);
    g_ptr_array_unref(package->files);
    g_ptr_array_unref(package->requirements);
    g_free(package);
}

/* The path without its last `levels` components; empty at the root. */
static char *dup_ancestor(const char *path, int levels)
{
    size_t length = strlen(path);
    while (levels-- > 0) {
        const char *slash = memrchr(path, '/', length);
        length = slash ? (size_t)(slash - path) : 0;
    }
    return g_strndup(path, length);
}

static bool ends_with_component(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    return g_str_equal(slash ? slash + 1 : path, name);
}

/* As setuptools and distutils left them: a folder, or one file. Source trees have the same. */
static bool is_installed_egg(const char *path)
{
    bool is_folder = g_str_has_suffix(path, ".egg-info/PKG-INFO");
    if (!is_folder && !g_str_has_suffix(path, ".egg-info"))
        return false;
    g_autofree char *home = dup_ancestor(path, 1 + is_folder);
    return g_str_has_suffix(home, "-packages");
}

PackageOrigin package_recognise(const char *path)
{
    if (g_str_has_suffix(path, ".json")) {
        g_autofree char *folder = dup_ancestor(path, 1);
        return ends_with_component(folder, "conda-meta") ? ORIGIN_CONDA : ORIGIN_OTHER;
    }
    if (g_str_has_suffix(path, ".dist-info/RECORD") ||
        g_str_has_suffix(path, ".dist-info/METADATA") || is_installed_egg(path))
        return ORIGIN_PIP;
    if (g_str_equal(path, DPKG_DIR "status") ||
        (g_str_has_prefix(path, DPKG_DIR "info/") && g_str_has_suffix(path, ".list")))
        return ORIGIN_APT;
    return g_str_has_suffix(path, "/DESCRIPTION") ? ORIGIN_R : ORIGIN_OTHER;
}

/* Adds a package whose home is `levels` above its record. NULL strings become empty. */
static Package *add_package(GPtrArray *packages, const char *path, int levels, const char *name,
                            const char *version, const char *build)
{
    Package *package = package_new();
    package->origin = package_recognise(path);
    package->name = g_strdup(name);
    package->version = g_strdup(version ? version : "");
    package->build = g_strdup(build ? build : "");
    package->home = dup_ancestor(path, levels);
    package->metadata = g_strdup(path);
    if (package->origin == ORIGIN_PIP) {
        for (char *c = g_strdelimit(package->name, "_.", '-'); *c; c++)
            *c = g_ascii_tolower(*c);
    }
    g_ptr_array_add(packages, package);
    return package;
}

static void add_file(Package *package, const char *listed)
{
    g_autofree char *home = g_strconcat("/", package->home, NULL);
    g_autofree char *absolute = g_canonicalize_filename(listed, home);
    const char *path = absolute + strspn(absolute, "/");
    if (*path && !g_str_equal(path, package->metadata))
        g_ptr_array_add(package->files, g_strdup(path));
}

/* The end of the JSON string whose opening quote is at `at`. */
static const char *skip_string(const char *at, const char *end)
{
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\';
    return at < end ? at + 1 : end;
}

/* The members of a JSON object that are named in `keys`. The others are only skipped over. */
static json_t *pick_members(const char *at, const char *end, const char *const *keys)
{
    json_t *members = json_object();
    g_autofree char *key = NULL;
    for (int depth = 0; at < end;) {
        const char *next = *at == '"' ? skip_string(at, end) : at + 1;
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        if (depth == 1 && *at == '"' && next - at > 2) {
            g_free(key);
            key = g_strndup(at + 1, (size_t)(next - at - 2));
        } else if (depth == 1 && *at == ':' && key && g_strv_contains(keys, key)) {
            size_t flags = JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK;
            json_object_set_new(members, key, json_loadb(next, (size_t)(end - next), flags, NULL));
        }
        at = next;
    }
    return members;
}

/* Only a channel's name: its host, its token and a local folder belong to the site. */
static char *dup_channel_of(const char *url)
{
    g_autoptr(GRegex) form = g_regex_new(
        "^https?://[^/]+(?:/t/[^/]+)?+(?:/[^/]+)*?/((?:[^/]+/label/)?[^/]+/[^/]+)/[^/]+$",
        G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(form, url ?: "", 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

/* Nine tenths of the record are each file's hashes, which are not worth parsing. */
static void parse_conda(GPtrArray *packages, const char *path, const char *text)
{
    json_auto_t *record = pick_members(
        text, text + strlen(text), STRINGS("name", "version", "build", "url", "depends", "files"));
    if (!json_get_text(record, "name"))
        return;
    Package *package =
        add_package(packages, path, 2, json_get_text(record, "name"),
                    json_get_text(record, "version"), json_get_text(record, "build"));
    package->source = dup_channel_of(json_get_text(record, "url"));
    size_t i;
    json_t *file, *requirement;
    json_array_foreach (json_object_get(record, "depends"), i, requirement) {
        if (json_is_string(requirement))
            g_ptr_array_add(package->requirements, g_strdup(json_string_value(requirement)));
    }
    json_array_foreach (json_object_get(record, "files"), i, file) {
        if (json_is_string(file))
            add_file(package, json_string_value(file));
    }
    g_ptr_array_add(package->files, g_strdup(path));
}

char *package_dup_wheel_path(const char *line)
{
    if (*line != '"')
        return g_strndup(line, strcspn(line, ","));
    GString *field = g_string_new(NULL);
    for (line++; *line && (*line != '"' || *++line == '"'); line++)
        g_string_append_c(field, *line);
    return g_string_free(field, FALSE);
}

/* The folder is NAME-VERSION.dist-info. */
static void parse_wheel_record(GPtrArray *packages, const char *path, const char *text)
{
    g_autofree char *folder = dup_ancestor(path, 1);
    g_autofree char *name = g_path_get_basename(folder);
    *strrchr(name, '.') = '\0';
    char *version = strrchr(name, '-');
    if (!version)
        return;
    *version++ = '\0';
    Package *package = add_package(packages, path, 2, name, version, NULL);
    g_auto(GStrv) lines = text_split_lines(text);
    for (char **line = lines; *line; line++) {
        g_autofree char *file = package_dup_wheel_path(*line);
        if (*file)
            add_file(package, file);
    }
    g_ptr_array_add(package->files, g_strdup(path));
}

/* The file is NAME.list or NAME:ARCHITECTURE.list. */
static void parse_dpkg_list(GPtrArray *packages, const char *path, const char *text)
{
    g_autofree char *name = g_path_get_basename(path);
    *strrchr(name, '.') = '\0';
    char *architecture = strchr(name, ':');
    if (architecture)
        *architecture++ = '\0';
    Package *package = add_package(packages, path, 5, name, NULL, architecture);
    g_auto(GStrv) lines = text_split_lines(text);
    for (char **line = lines; *line; line++)
        add_file(package, *line);
    g_ptr_array_add(package->files, g_strdup(path));
}

/* In lines of the form "Name: value", up to the first blank one. */
static const char *get_field(char **paragraph, const char *name)
{
    size_t length = strlen(name);
    for (char **line = paragraph; *line && **line; line++) {
        if (g_ascii_strncasecmp(*line, name, length) == 0 && (*line)[length] == ':')
            return g_strstrip(*line + length + 1);
    }
    return NULL;
}

static void parse_dpkg_status(GPtrArray *packages, const char *path, char **lines)
{
    for (char **line = lines; *line; line++) {
        if (line != lines && *line[-1])
            continue;
        const char *name = get_field(line, "Package"), *status = get_field(line, "Status");
        if (!name || !status || !g_str_has_suffix(status, " installed"))
            continue;
        Package *package = add_package(packages, path, 4, name, get_field(line, "Version"),
                                       get_field(line, "Architecture"));
        package->source = g_strdup(get_field(line, "Source"));
    }
}

static void parse_wheel_metadata(GPtrArray *packages, const char *path, char **lines)
{
    static const char requires[] = "Requires-Dist: ";
    const char *name = get_field(lines, "Name");
    if (!name)
        return;
    int levels = g_str_has_suffix(path, ".egg-info") ? 1 : 2;
    Package *package = add_package(packages, path, levels, name, get_field(lines, "Version"), NULL);
    for (char **line = lines; *line && **line; line++) {
        if (g_str_has_prefix(*line, requires))
            g_ptr_array_add(package->requirements, g_strdup(*line + strlen(requires)));
    }
}

static void parse_fields(GPtrArray *packages, const char *path, const char *text)
{
    g_auto(GStrv) lines = text_split_lines(text);
    PackageOrigin origin = package_recognise(path);
    if (origin == ORIGIN_APT)
        parse_dpkg_status(packages, path, lines);
    else if (origin == ORIGIN_PIP)
        parse_wheel_metadata(packages, path, lines);
    /* R adds "Built" as it installs, so a package's sources lack it. */
    else if (get_field(lines, "Package") && get_field(lines, "Built"))
        add_package(packages, path, 1, get_field(lines, "Package"), get_field(lines, "Version"),
                    NULL);
}

GPtrArray *package_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)package_free);
}

bool package_is_removed(const Package *package)
{
    return package->origin == ORIGIN_APT && !*package->version;
}

GPtrArray *package_parse(const char *path, GBytes *content)
{
    gsize length;
    const char *data = g_bytes_get_data(content, &length);
    g_autofree char *text = g_strndup(length ? data : "", length);
    GPtrArray *packages = package_array_new();
    if (g_str_has_suffix(path, ".json"))
        parse_conda(packages, path, text);
    else if (g_str_has_suffix(path, "/RECORD"))
        parse_wheel_record(packages, path, text);
    else if (g_str_has_suffix(path, ".list"))
        parse_dpkg_list(packages, path, text);
    else
        parse_fields(packages, path, text);
    return packages;
}

static bool read_record(const Tree *tree, const char *path, GPtrArray *packages, GError **error)
{
    g_autoptr(GBytes) content = file_read(tree->fd, path, PACKAGE_RECORD_LIMIT, error);
    if (content)
        g_ptr_array_extend_and_steal(packages, package_parse(path, content));
    return content != NULL;
}

/* A wheel may hold copies of others, with their records, as setuptools does. */
static void drop_vendored(GPtrArray *packages)
{
    g_autoptr(GHashTable) by_record = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < packages->len; i++)
        g_hash_table_insert(by_record, ((Package *)packages->pdata[i])->metadata,
                            packages->pdata[i]);
    g_autoptr(GHashTable) vendored = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < packages->len; i++) {
        const Package *package = packages->pdata[i];
        for (guint j = 0; package->origin == ORIGIN_PIP && j < package->files->len; j++) {
            Package *inner = g_hash_table_lookup(by_record, package->files->pdata[j]);
            if (inner && strlen(inner->home) > strlen(package->home))
                g_hash_table_add(vendored, inner);
        }
    }
    for (guint i = packages->len; i-- > 0;) {
        if (g_hash_table_contains(vendored, packages->pdata[i]))
            g_ptr_array_remove_index(packages, i);
    }
}

GPtrArray *packages_in_tree(const Tree *tree, const GPtrArray *entries, GError **error)
{
    g_autoptr(GPtrArray) packages = package_array_new();
    g_autoptr(GPtrArray) wheel_records = g_ptr_array_new();
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if ((entry->kind != ENTRY_FILE && entry->kind != ENTRY_HARDLINK) ||
            entry->size > PACKAGE_RECORD_LIMIT)
            continue;
        PackageOrigin origin = package_recognise(entry->path);
        if (origin == ORIGIN_PIP && g_str_has_suffix(entry->path, "/RECORD"))
            g_ptr_array_add(wheel_records, entry->path);
        else if (origin == ORIGIN_CONDA && !read_record(tree, entry->path, packages, error))
            return NULL;
    }
    g_autoptr(GHashTable) conda_files = package_owners_new(packages);
    for (guint i = 0; i < wheel_records->len; i++) {
        const char *path = wheel_records->pdata[i];
        if (!g_hash_table_contains(conda_files, path) && !read_record(tree, path, packages, error))
            return NULL;
    }
    drop_vendored(packages);
    return g_steal_pointer(&packages);
}

GHashTable *package_owners_new(const GPtrArray *packages)
{
    GHashTable *owners = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = packages->len; i-- > 0;) {
        Package *package = packages->pdata[i];
        for (guint j = 0; j < package->files->len; j++)
            g_hash_table_insert(owners, package->files->pdata[j], package);
    }
    return owners;
}

Package *package_owners_find(GHashTable *owners, const char *path)
{
    Package *owner = g_hash_table_lookup(owners, path);
    g_autofree char *source = owner ? NULL : bytecode_dup_source(path);
    return source ? g_hash_table_lookup(owners, source) : owner;
}
