#include "builder/install/conda/existing.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/pip/requirement.h"
#include "support/root.h"
#include "support/text.h"

/* A second copy of one of these is gigabytes, and not the build that the base was chosen for. */
static const char *const *const frameworks =
    STRINGS("torch", "torchvision", "torchaudio", "tensorflow", "jaxlib", "cupy", "cudf");

static void existing_package_free(void *data)
{
    ExistingPackage *entry = data;
    package_free(entry->package);
    g_strfreev(entry->pinned);
    g_strfreev(entry->required);
    g_free(entry);
}

bool existing_package_is_tool(const ExistingPackage *entry)
{
    return g_strv_contains(STRINGS("pip", "setuptools", "wheel", "packaging", "uv", "virtualenv"),
                           entry->package->name);
}

char *conda_find_site(const CondaSession *session)
{
    g_autofree char *program = g_build_filename(session->prefix->path, "bin/python", NULL);
    g_autofree char *real = rootfs_resolve(session->rootfs, program, NULL);
    g_autofree char *name = g_path_get_basename(real ?: program);
    /* bin/python is a link to pythonX.Y, whose folder ends in "t" if it is free-threaded. */
    g_autofree char *pattern =
        g_strdup_printf("%s/lib/%s*/site-packages", session->prefix->path, name);
    g_autoptr(GPtrArray) found = rootfs_glob(session->rootfs, pattern);
    return found->len && rootfs_exists(session->rootfs, program)
               ? rootfs_resolve(session->rootfs, found->pdata[found->len - 1], NULL)
               : NULL;
}

GPtrArray *conda_list_packages(const CondaSession *session)
{
    GPtrArray *packages = package_array_new();
    g_autofree char *home = rootfs_resolve(session->rootfs, session->prefix->path, NULL);
    g_autofree char *pattern = g_build_filename(home ?: "/", "conda-meta/*.json", NULL);
    g_autoptr(GPtrArray) paths = rootfs_glob(session->rootfs, pattern);
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        g_autofree char *text = rootfs_read_text(session->rootfs, path, NULL);
        g_autoptr(GBytes) content = g_bytes_new_static(text, text ? strlen(text) : 0);
        g_ptr_array_extend_and_steal(packages, package_parse(path + 1, content));
    }
    return packages;
}

/* Takes `package`. The first of a name hides the others, unless pip has written over conda's. */
static void add(GHashTable *packages, Package *package, bool foreign, bool inside)
{
    const ExistingPackage *first = g_hash_table_lookup(packages, package->name);
    if (first && !(inside && foreign)) {
        package_free(package);
        return;
    }
    ExistingPackage *entry = g_new0(ExistingPackage, 1);
    *entry = (ExistingPackage){ .package = package,
                                .foreign = foreign,
                                .inside = inside,
                                .held = foreign && g_strv_contains(frameworks, package->name) };
    g_hash_table_replace(packages, package->name, entry);
}

static void add_inside(GHashTable *packages, const CondaSession *session, const char *site)
{
    g_autoptr(GPtrArray) records = conda_list_packages(session);
    g_autoptr(GHashTable) owners = package_owners_new(records);
    g_autoptr(GPtrArray) found = python_site_list(session->rootfs, site);
    while (found->len) {
        Package *package = g_ptr_array_steal_index(found, 0);
        add(packages, package, !g_hash_table_contains(owners, package->metadata), true);
    }
}

/* The files of Debian's Python packages that somebody asked for by name, one on each line. */
static char *list_chosen_system_files(const Rootfs *rootfs)
{
    GString *files = g_string_new(NULL);
    g_autofree char *automatic = rootfs_read_text(rootfs, "/var/lib/apt/extended_states", NULL);
    g_autoptr(GPtrArray) lists = rootfs_glob(rootfs, "/var/lib/dpkg/info/python3-*.list");
    for (guint i = 0; automatic && i < lists->len; i++) {
        g_autofree char *name = g_path_get_basename(lists->pdata[i]);
        *(strchr(name, ':') ?: strrchr(name, '.')) = '\0';
        g_autofree char *heading = g_strdup_printf("Package: %s\n", name);
        const char *paragraph = strstr(automatic, heading);
        const char *mark = paragraph ? strstr(paragraph, "Auto-Installed: ") : NULL;
        if (mark && g_str_has_prefix(mark, "Auto-Installed: 1"))
            continue;
        g_autofree char *text = rootfs_read_text(rootfs, lists->pdata[i], NULL);
        g_string_append(files, text ?: "");
    }
    return g_string_free(files, FALSE);
}

/* Less what the system keeps for its own tools, which go on using their own Python. */
static GPtrArray *list_outside(const Rootfs *rootfs, const PythonSite *site)
{
    GPtrArray *packages = package_array_new();
    g_autofree char *chosen = list_chosen_system_files(rootfs);
    for (char **folder = site->folders; *folder; folder++) {
        g_autoptr(GPtrArray) found = python_site_list(rootfs, *folder);
        while (found->len) {
            g_autoptr(Package) package = g_ptr_array_steal_index(found, 0);
            if (!g_str_equal(package->name, "pip") &&
                (!g_str_has_prefix(package->home, "usr/lib") || strstr(chosen, package->metadata)))
                g_ptr_array_add(packages, g_steal_pointer(&package));
        }
    }
    return packages;
}

/* Code that was copied into a folder of packages has no record, but is lost all the same. */
static bool has_loose_modules(const Rootfs *rootfs, const PythonSite *site)
{
    for (char **folder = site->folders; *folder; folder++) {
        g_autofree char *pattern = g_build_filename(*folder, "*/__init__.py", NULL);
        g_autoptr(GPtrArray) modules = rootfs_glob(rootfs, pattern);
        g_autoptr(GPtrArray) recorded = python_site_list(rootfs, *folder);
        if (!g_str_has_prefix(*folder, "/usr/lib") && modules->len && !recorded->len)
            return true;
    }
    return false;
}

static bool has_own_packages(const GPtrArray *packages, bool only_frameworks)
{
    for (guint i = 0; i < packages->len; i++) {
        const ExistingPackage entry = { packages->pdata[i] };
        if (only_frameworks ? g_strv_contains(frameworks, entry.package->name)
                            : !existing_package_is_tool(&entry))
            return true;
    }
    return false;
}

static bool step_names_python(const CondaSession *session)
{
    return json_array_size(session->input->urls) ||
           conda_specs_name((const char *const *)session->input->specs, "python");
}

static bool step_names_framework(const CondaSession *session)
{
    for (char **spec = session->input->specs; *spec; spec++) {
        g_autofree char *name = conda_spec_dup_name(*spec);
        g_autofree char *indexed = python_dup_index_name(name);
        if (g_strv_contains(frameworks, indexed))
            return true;
    }
    return false;
}

static bool is_ahead_on_path(const CondaSession *session, const char *program)
{
    g_autofree char *ours = g_build_filename(session->prefix->path, "bin", NULL);
    g_autofree char *theirs = g_path_get_dirname(program);
    g_auto(GStrv) folders =
        g_strsplit(g_environ_getenv((GStrv)session->sandbox.env, "PATH") ?: "", ":", 0);
    for (char **folder = folders; *folder && !g_str_equal(*folder, theirs); folder++) {
        if (g_str_equal(*folder, ours))
            return true;
    }
    return false;
}

static bool should_inherit(const CondaSession *session, const ExistingPackages *existing,
                           const GPtrArray *outside, bool has_python)
{
    /* conda's environments stand apart, so one inherits from another only rather than lose a
     * framework. */
    g_autofree char *records = g_canonicalize_filename("../../conda-meta", existing->hidden);
    if (rootfs_exists(session->rootfs, records))
        return !has_python && has_own_packages(outside, true) && !step_names_python(session) &&
               !step_names_framework(session);
    bool apart = session->request->prefix && step_names_python(session) &&
                 is_ahead_on_path(session, existing->hidden);
    return !apart && (has_own_packages(outside, false) ||
                      has_loose_modules(session->rootfs, &existing->site));
}

static char *read_inherited_python(const Rootfs *rootfs, const char *site)
{
    g_autofree char *path = site ? g_build_filename(site, CONDA_PTH_FILE, NULL) : NULL;
    g_autofree char *text = path ? rootfs_read_text(rootfs, path, NULL) : NULL;
    return text && g_str_has_prefix(text, "# ") ? g_strndup(text + 2, strcspn(text + 2, "\n"))
                                                : NULL;
}

static char *find_other_python(const CondaSession *session)
{
    g_autofree char *program =
        python_find_on_path(session->rootfs, g_environ_getenv((GStrv)session->sandbox.env, "PATH"));
    g_autofree char *home = program ? g_canonicalize_filename("../..", program) : NULL;
    g_autofree char *theirs = home ? rootfs_resolve(session->rootfs, home, NULL) : NULL;
    g_autofree char *ours = rootfs_resolve(session->rootfs, session->prefix->path, NULL);
    return g_strcmp0(theirs, ours) != 0 ? g_steal_pointer(&program) : NULL;
}

static bool add_outside(ExistingPackages *existing, const CondaSession *session, const char *site,
                        GError **error)
{
    g_autofree char *inherited = read_inherited_python(session->rootfs, site);
    existing->hidden = find_other_python(session) ?: g_strdup(inherited);
    if (!existing->hidden)
        return true;
    Sandbox sandbox = { .runtime = session->sandbox.runtime,
                        .store = session->sandbox.store,
                        .rootfs = session->rootfs,
                        .env = session->sandbox.env };
    if (!python_site_ask(&existing->site, &sandbox, existing->hidden, error))
        return false;
    g_autoptr(GPtrArray) outside = list_outside(session->rootfs, &existing->site);
    /* A virtual environment may have been made from the prefix's Python, and see its packages. */
    for (guint i = outside->len; site && i-- > 0;) {
        if (g_str_equal(((Package *)outside->pdata[i])->home, site + 1))
            g_ptr_array_remove_index(outside, i);
    }
    existing->inherits =
        existing->site.version.count && (g_strcmp0(inherited, existing->hidden) == 0 ||
                                         should_inherit(session, existing, outside, site != NULL));
    while (existing->inherits && outside->len)
        add(existing->packages, g_ptr_array_steal_index(outside, 0), true, false);
    return true;
}

/* A specifier that the image does not meet as it is has been given up already. */
static void add_specifier(GStrv *specifiers, const ExistingPackage *entry, const char *versions)
{
    if (*versions && python_version_meets(entry->package->version, versions) &&
        !(*specifiers && g_strv_contains((const char *const *)*specifiers, versions)))
        strv_append(specifiers, versions);
}

static void read_pins(GHashTable *packages, const Rootfs *rootfs, const char *folder)
{
    g_autofree char *path = g_build_filename(folder, PYTHON_PINS_FILE, NULL);
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_auto(GStrv) lines = text_split_lines(text ?: "");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 2);
        ExistingPackage *entry = *words && words[1] ? g_hash_table_lookup(packages, *words) : NULL;
        if (entry && g_str_equal(words[1], "@"))
            entry->held = entry->foreign;
        else if (entry)
            add_specifier(&entry->pinned, entry, words[1]);
    }
}

static void read_requirements(GHashTable *packages, const Package *package)
{
    for (guint i = 0; i < package->requirements->len; i++) {
        g_autoptr(PipRequirement) need = requirement_parse(package->requirements->pdata[i], NULL);
        ExistingPackage *needed =
            need && need->name ? g_hash_table_lookup(packages, need->name) : NULL;
        /* Markers are not evaluated, so only a lower bound that the image meets is safe to keep. */
        if (needed &&
            (!*need->marker || (!strstr(need->marker, "extra") && !strpbrk(need->versions, "<~") &&
                                !strstr(need->versions, "=="))))
            add_specifier(&needed->required, needed, need->versions);
    }
}

ExistingPackages *existing_packages_find(const CondaSession *session, GError **error)
{
    g_autoptr(ExistingPackages) existing = g_new0(ExistingPackages, 1);
    existing->packages =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, existing_package_free);
    g_autofree char *site = conda_find_site(session);
    if (site)
        add_inside(existing->packages, session, site);
    if (!add_outside(existing, session, site, error))
        return NULL;

    if (site)
        read_pins(existing->packages, session->rootfs, site);
    for (char **folder = existing->site.folders; existing->inherits && *folder; folder++)
        read_pins(existing->packages, session->rootfs, *folder);
    g_autoptr(GList) all = g_hash_table_get_values(existing->packages);
    for (const GList *item = all; item; item = item->next) {
        const ExistingPackage *entry = item->data;
        if (entry->foreign)
            read_requirements(existing->packages, entry->package);
        if (entry->foreign && entry->inside && !existing_package_is_tool(entry))
            existing->python = version_scan(g_strrstr(site, "/python") + strlen("/python"));
    }
    if (existing->inherits)
        existing->python = existing->site.version;
    return g_steal_pointer(&existing);
}

void existing_packages_free(ExistingPackages *existing)
{
    if (!existing)
        return;
    g_hash_table_unref(existing->packages);
    g_free(existing->hidden);
    python_site_clear(&existing->site);
    g_free(existing);
}
