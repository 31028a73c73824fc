#include "builder/install/conda/neighbours.h"

#include <string.h>

#include "builder/install/conda/spec.h"
#include "builder/install/pip/requirement.h"
#include "support/root.h"
#include "support/text.h"

/* A second copy of one of these is gigabytes, and not the build that the base was chosen for. */
static const char *const *const frameworks =
    STRINGS("torch", "torchvision", "torchaudio", "tensorflow", "jaxlib", "cupy", "cudf");

static void neighbour_free(void *data)
{
    Neighbour *neighbour = data;
    package_free(neighbour->package);
    g_strfreev(neighbour->pinned);
    g_strfreev(neighbour->required);
    g_free(neighbour);
}

bool neighbour_is_tool(const Neighbour *neighbour)
{
    return g_strv_contains(STRINGS("pip", "setuptools", "wheel", "packaging", "uv", "virtualenv"),
                           neighbour->package->name);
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
    const Neighbour *first = g_hash_table_lookup(packages, package->name);
    if (first && !(inside && foreign)) {
        package_free(package);
        return;
    }
    Neighbour *neighbour = g_new0(Neighbour, 1);
    *neighbour = (Neighbour){ .package = package,
                              .foreign = foreign,
                              .inside = inside,
                              .held = foreign && g_strv_contains(frameworks, package->name) };
    g_hash_table_replace(packages, package->name, neighbour);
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
        const Neighbour neighbour = { packages->pdata[i] };
        if (only_frameworks ? g_strv_contains(frameworks, neighbour.package->name)
                            : !neighbour_is_tool(&neighbour))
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

static bool should_join(const CondaSession *session, const CondaNeighbours *neighbours,
                        const GPtrArray *outside, bool has_python)
{
    /* conda's environments stand apart, so one joins another only rather than lose a framework. */
    g_autofree char *records = g_canonicalize_filename("../../conda-meta", neighbours->hidden);
    if (rootfs_exists(session->rootfs, records))
        return !has_python && has_own_packages(outside, true) && !step_names_python(session) &&
               !step_names_framework(session);
    bool apart = session->request->prefix && step_names_python(session) &&
                 is_ahead_on_path(session, neighbours->hidden);
    return !apart && (has_own_packages(outside, false) ||
                      has_loose_modules(session->rootfs, &neighbours->site));
}

static char *read_joined_python(const Rootfs *rootfs, const char *site)
{
    g_autofree char *path = site ? g_build_filename(site, CONDA_JOIN_FILE, NULL) : NULL;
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

static bool add_outside(CondaNeighbours *neighbours, const CondaSession *session, const char *site,
                        GError **error)
{
    g_autofree char *joined = read_joined_python(session->rootfs, site);
    neighbours->hidden = find_other_python(session) ?: g_strdup(joined);
    if (!neighbours->hidden)
        return true;
    Sandbox sandbox = { .runtime = session->sandbox.runtime,
                        .store = session->sandbox.store,
                        .rootfs = session->rootfs,
                        .env = session->sandbox.env };
    if (!python_site_ask(&neighbours->site, &sandbox, neighbours->hidden, error))
        return false;
    g_autoptr(GPtrArray) outside = list_outside(session->rootfs, &neighbours->site);
    /* A virtual environment may have been made from the prefix's Python, and see its packages. */
    for (guint i = outside->len; site && i-- > 0;) {
        if (g_str_equal(((Package *)outside->pdata[i])->home, site + 1))
            g_ptr_array_remove_index(outside, i);
    }
    neighbours->joins =
        neighbours->site.version.count && (g_strcmp0(joined, neighbours->hidden) == 0 ||
                                           should_join(session, neighbours, outside, site != NULL));
    while (neighbours->joins && outside->len)
        add(neighbours->packages, g_ptr_array_steal_index(outside, 0), true, false);
    return true;
}

/* A wish that the image does not meet as it is has been given up already. */
static void add_wish(GStrv *wishes, const Neighbour *neighbour, const char *versions)
{
    if (*versions && python_version_meets(neighbour->package->version, versions) &&
        !(*wishes && g_strv_contains((const char *const *)*wishes, versions)))
        strv_append(wishes, versions);
}

static void read_pins(GHashTable *packages, const Rootfs *rootfs, const char *folder)
{
    g_autofree char *path = g_build_filename(folder, PYTHON_PINS_FILE, NULL);
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_auto(GStrv) lines = text_split_lines(text ?: "");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 2);
        Neighbour *neighbour = *words && words[1] ? g_hash_table_lookup(packages, *words) : NULL;
        if (neighbour && g_str_equal(words[1], "@"))
            neighbour->held = neighbour->foreign;
        else if (neighbour)
            add_wish(&neighbour->pinned, neighbour, words[1]);
    }
}

static void read_requirements(GHashTable *packages, const Package *package)
{
    for (guint i = 0; i < package->requirements->len; i++) {
        g_autoptr(PipRequirement) need = requirement_parse(package->requirements->pdata[i], NULL);
        Neighbour *needed = need && need->name ? g_hash_table_lookup(packages, need->name) : NULL;
        /* Markers are not evaluated, so only a lower bound that the image meets is safe to keep. */
        if (needed &&
            (!*need->marker || (!strstr(need->marker, "extra") && !strpbrk(need->versions, "<~") &&
                                !strstr(need->versions, "=="))))
            add_wish(&needed->required, needed, need->versions);
    }
}

CondaNeighbours *conda_neighbours_find(const CondaSession *session, GError **error)
{
    g_autoptr(CondaNeighbours) neighbours = g_new0(CondaNeighbours, 1);
    neighbours->packages = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, neighbour_free);
    g_autofree char *site = conda_find_site(session);
    if (site)
        add_inside(neighbours->packages, session, site);
    if (!add_outside(neighbours, session, site, error))
        return NULL;

    if (site)
        read_pins(neighbours->packages, session->rootfs, site);
    for (char **folder = neighbours->site.folders; neighbours->joins && *folder; folder++)
        read_pins(neighbours->packages, session->rootfs, *folder);
    g_autoptr(GList) all = g_hash_table_get_values(neighbours->packages);
    for (const GList *item = all; item; item = item->next) {
        const Neighbour *neighbour = item->data;
        if (neighbour->foreign)
            read_requirements(neighbours->packages, neighbour->package);
        if (neighbour->foreign && neighbour->inside && !neighbour_is_tool(neighbour))
            neighbours->python = version_scan(g_strrstr(site, "/python") + strlen("/python"));
    }
    if (neighbours->joins)
        neighbours->python = neighbours->site.version;
    return g_steal_pointer(&neighbours);
}

void conda_neighbours_free(CondaNeighbours *neighbours)
{
    if (!neighbours)
        return;
    g_hash_table_unref(neighbours->packages);
    g_free(neighbours->hidden);
    python_site_clear(&neighbours->site);
    g_free(neighbours);
}
