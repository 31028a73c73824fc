#include "builder/install/python_site.h"

#include <string.h>

#include "image/config.h"
#include "support/embed.h"
#include "support/root.h"
#include "support/text.h"

EMBED_FILE(bytecode_script, "builder/install/data/bytecode.py");
const char *const python_bytecode_script = bytecode_script;

#define ANSWER_MARK "cukiln\t"

/* For any Python, even 2. The mark sets it apart from what a sitecustomize module may print. */
static const char question[] = "import sys; print('\\n" ANSWER_MARK "' + "
                               "'\\t'.join(['%d.%d' % sys.version_info[:2]] + sys.path))";

bool python_site_ask(PythonSite *site, const Sandbox *sandbox, const char *program, GError **error)
{
    g_autoptr(GString) output = g_string_new(NULL);
    Command command = { STRINGS(program, "-BsE", "-c", question), .output = OUTPUT_QUIET,
                        .capture = output };
    g_auto(Outcome) outcome = { 0 };
    if (!sandbox_try(sandbox, &command, &outcome, error))
        return false;
    *site = (PythonSite){ .folders = g_new0(char *, 1) };
    char *answer = g_strrstr(output->str, "\n" ANSWER_MARK);
    if (!answer)
        return true;
    answer += strlen("\n" ANSWER_MARK);
    answer[strcspn(answer, "\n")] = '\0';
    site->version = version_scan(answer);
    g_auto(GStrv) fields = g_strsplit(answer, "\t", 0);
    for (char **field = fields; *field; field++) {
        if (**field == '/' && g_str_has_suffix(*field, "-packages"))
            strv_append(&site->folders, *field);
    }
    return true;
}

void python_site_clear(PythonSite *site)
{
    g_strfreev(site->folders);
}

static GPtrArray *read_packages(const Rootfs *rootfs, const char *path)
{
    g_autofree char *text = rootfs_read_text(rootfs, path, NULL);
    g_autoptr(GBytes) content = text ? g_bytes_new_static(text, strlen(text)) : NULL;
    return content ? package_parse(path, content) : package_array_new();
}

GPtrArray *python_site_list(const Rootfs *rootfs, const char *folder)
{
    GPtrArray *packages = package_array_new();
    g_autofree char *home = rootfs_resolve(rootfs, folder, NULL);
    g_autoptr(GPtrArray) names = home ? rootfs_list(rootfs, home, NULL) : NULL;
    for (guint i = 0; names && i < names->len; i++) {
        for (const char *const *inner = STRINGS("/METADATA", "/PKG-INFO", ""); *inner; inner++) {
            g_autofree char *path = g_strconcat(home + 1, "/", names->pdata[i], *inner, NULL);
            if (package_recognise(path) != ORIGIN_PIP || !rootfs_exists(rootfs, path))
                continue;
            g_ptr_array_extend_and_steal(packages, read_packages(rootfs, path));
            break;
        }
    }
    return packages;
}

GPtrArray *python_site_list_files(const Rootfs *rootfs, const Package *package)
{
    g_autofree char *info = root_dup_parent(package->metadata);
    g_autofree char *record = root_join(info, "RECORD");
    bool has_folder = !g_str_equal(info, package->home);
    g_autoptr(GPtrArray) listed =
        g_str_has_suffix(info, ".dist-info") ? read_packages(rootfs, record) : NULL;
    if (listed && listed->len)
        return g_ptr_array_ref(((Package *)listed->pdata[0])->files);

    GPtrArray *files = text_array_new();
    g_autoptr(GPtrArray) names = has_folder ? rootfs_list(rootfs, info, NULL) : NULL;
    for (guint i = 0; names && i < names->len; i++)
        g_ptr_array_add(files, root_join(info, names->pdata[i]));
    text_array_add_once(files, package->metadata);
    return files;
}

char *python_normalise_name(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), "_.", '-');
}

/* Most conda packages of Python code have the name that an index gives them. */
char *python_dup_index_name(const char *conda_name)
{
    static const char *const renamed[][2] = {
        { "brotli-python", "brotli" },
        { "dask-core", "dask" },
        { "docker-py", "docker" },
        { "matplotlib-base", "matplotlib" },
        { "msgpack-python", "msgpack" },
        { "py-opencv", "opencv-python" },
        { "py-xgboost", "xgboost" },
        { "pyarrow-core", "pyarrow" },
        { "pytables", "tables" },
        { "python-build", "build" },
        { "python-duckdb", "duckdb" },
        { "python-fastjsonschema", "fastjsonschema" },
        { "python-flatbuffers", "flatbuffers" },
        { "python-graphviz", "graphviz" },
        { "python-kubernetes", "kubernetes" },
        { "python-tzdata", "tzdata" },
        { "python-xxhash", "xxhash" },
        { "pytorch", "torch" },
        { "ray-core", "ray" },
        { "redis-py", "redis" },
        { "seaborn-base", "seaborn" },
        { "tensorflow-base", "tensorflow" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(renamed); i++) {
        if (g_str_equal(conda_name, renamed[i][0]))
            return g_strdup(renamed[i][1]);
    }
    return python_normalise_name(conda_name);
}

static bool meets_clause(Version version, const char *clause)
{
    g_autofree char *relation = g_strndup(clause, strspn(clause, "<>=!~"));
    Version bound = version_scan(clause + strspn(clause, "<>=!~ "));
    int order = version_compare(version, bound);
    bool equal = g_str_has_suffix(clause, ".*") ? version_has_prefix(version, bound) : order == 0;
    if (!bound.count)
        return true;
    if (*relation == '~')
        return order >= 0 && version_has_prefix(version, version_cut(bound, bound.count - 1));
    if (*relation == '!')
        return !equal;
    return (strchr(relation, '=') && equal) || (*relation == '<' && order < 0) ||
           (*relation == '>' && order > 0);
}

bool python_version_meets(const char *version, const char *versions)
{
    g_auto(GStrv) clauses = g_strsplit(versions, ",", 0);
    for (char **clause = clauses; *clause; clause++) {
        if (!meets_clause(version_scan(version), g_strstrip(*clause)))
            return false;
    }
    return true;
}

char *python_find_on_path(const Rootfs *rootfs, const char *search_path)
{
    g_auto(GStrv) folders = g_strsplit(search_path ?: DEFAULT_PATH, ":", 0);
    for (char **folder = folders; *folder; folder++) {
        char *program = rootfs_find_program(rootfs, *folder, "python3")
                            ?: rootfs_find_program(rootfs, *folder, "python");
        if (program)
            return program;
    }
    return NULL;
}
