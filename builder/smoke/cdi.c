/* Reads specs of the Container Device Interface, as `nvidia-ctk cdi generate` writes them. */
#include "builder/smoke/host_gpu.h"

#include <stdlib.h>

#include "support/file.h"
#include "support/text.h"
#include "support/yaml_node.h"

#define GPU_KIND "nvidia.com/gpu"
/* By falling priority: specs in the first are made at boot, and so are never out of date. */
#define DEFAULT_SPEC_DIRS "/var/run/cdi:/etc/cdi"

static bool is_spec_name(const char *name)
{
    return g_str_has_suffix(name, ".yaml") || g_str_has_suffix(name, ".json");
}

static YamlNode *find_spec_in(const char *folder)
{
    g_autoptr(GPtrArray) names = directory_list(AT_FDCWD, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        if (!is_spec_name(names->pdata[i]))
            continue;
        g_autoptr(GError) error = NULL;
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        g_autoptr(YamlNode) spec = yaml_node_load(path, &error);
        if (!spec)
            progress_warn("ignoring a CDI spec: %s", error->message);
        else if (g_strcmp0(yaml_node_get_text(spec, "kind"), GPU_KIND) == 0)
            return g_steal_pointer(&spec);
    }
    return NULL;
}

static YamlNode *find_spec(void)
{
    g_auto(GStrv) folders = g_strsplit(g_getenv("CUKILN_CDI_DIRS") ?: DEFAULT_SPEC_DIRS, ":", -1);
    YamlNode *spec = NULL;
    for (char **folder = folders; *folder && !spec; folder++)
        spec = find_spec_in(*folder);
    return spec;
}

static bool read_path(const YamlNode *map, const char *key, const char **path, GError **error)
{
    *path = yaml_node_get_text(map, key);
    if (!*path || !g_path_is_absolute(*path))
        return yaml_node_fail(map, error, "'%s' must be an absolute path", key);
    return true;
}

static bool read_device(HostGpu *gpu, const YamlNode *device, GError **error)
{
    const char *target;
    if (!read_path(device, "path", &target, error))
        return false;
    host_gpu_add_file(gpu, DRIVER_DEVICE, yaml_node_get_text(device, "hostPath") ?: target, target);
    return true;
}

static bool read_mount(HostGpu *gpu, const YamlNode *mount, GError **error)
{
    const char *source, *target;
    if (!read_path(mount, "hostPath", &source, error) ||
        !read_path(mount, "containerPath", &target, error))
        return false;
    g_autofree char *name = g_path_get_basename(target);
    bool is_library = g_pattern_match_simple("lib*.so*", name);
    if (!g_file_test(source, G_FILE_TEST_EXISTS)) /* a daemon's socket comes and goes */
        return !is_library || yaml_node_fail(mount, error, "'%s' does not exist", source);

    host_gpu_add_file(gpu, is_library ? DRIVER_LIBRARY : DRIVER_OTHER, source, target);
    if (!gpu->libcuda && g_str_has_prefix(name, "libcuda.so"))
        gpu->libcuda = realpath(source, NULL);
    return true;
}

/* Whether two paths differ at most in what follows ".so.", as a library and its SONAME do. */
static bool is_same_library(const char *a, const char *b)
{
    const char *suffix = g_strrstr(a, ".so.");
    return suffix ? strncmp(a, b, suffix - a + strlen(".so.")) == 0 : g_str_equal(a, b);
}

/* `link` is TARGET::LINK, and is kept if it leads to a mounted file. */
static void read_link(HostGpu *gpu, const char *link)
{
    g_auto(GStrv) ends = g_strsplit(link, "::", 2);
    if (g_strv_length(ends) != 2 || !g_path_is_absolute(ends[1]))
        return;
    g_autofree char *folder = g_path_get_dirname(ends[1]);
    g_autofree char *target = g_canonicalize_filename(ends[0], folder);
    for (guint i = 0; i < gpu->files->len; i++) {
        const DriverFile *file = gpu->files->pdata[i];
        if (is_same_library(file->target, target)) {
            host_gpu_add_file(gpu, DRIVER_ALIAS, file->source, ends[1]);
            return;
        }
    }
}

/* Hooks need a container runtime, so this imitates them. The injection runs ldconfig. */
static bool read_hook(HostGpu *gpu, const YamlNode *hook, GError **error)
{
    g_auto(GStrv) arguments = NULL;
    if (!yaml_node_read_texts(yaml_node_get(hook, "args"), &arguments, error))
        return false;
    for (char **argument = arguments; argument && *argument; argument++) {
        gpu->enable_compat |= g_str_equal(*argument, "enable-cuda-compat");
        if (g_str_equal(*argument, "--link") && argument[1])
            read_link(gpu, argument[1]);
    }
    return true;
}

static bool read_edits(HostGpu *gpu, const YamlNode *owner, GError **error)
{
    static const struct {
        const char *key;
        bool (*read)(HostGpu *gpu, const YamlNode *item, GError **error);
    } lists[] = { { "deviceNodes", read_device },
                  { "mounts", read_mount },
                  { "hooks", read_hook } };

    const YamlNode *edits = yaml_node_get(owner, "containerEdits");
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        YAML_FOR_EACH (item, yaml_node_get(edits, lists[i].key)) {
            if (!lists[i].read(gpu, item, error))
                return false;
        }
    }
    return yaml_node_read_texts(yaml_node_get(edits, "env"), &gpu->env, error);
}

bool cdi_read_driver(HostGpu *gpu, GError **error)
{
    g_autoptr(YamlNode) spec = find_spec();
    if (!spec)
        return error_set(error, ERROR_NOT_FOUND, "there is no CDI spec for " GPU_KIND);
    gpu->spec = g_strdup(spec->file);
    if (!read_edits(gpu, spec, error))
        return false;
    YAML_FOR_EACH (device, yaml_node_get(spec, "devices")) {
        if (!read_edits(gpu, device, error))
            return false;
    }
    return gpu->libcuda || yaml_node_fail(spec, error, "it does not mount libcuda");
}
