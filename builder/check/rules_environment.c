/* Does the container start with what CUDA software expects: its variables, and access? */
#include <sys/stat.h>

#include "builder/check/remedy.h"
#include "builder/inventory/uid_access.h"
#include "image/config.h"
#include "support/text.h"

#define GKE_DRIVER_FOLDER "/usr/local/nvidia/lib64"

static const char *get_variable(const Check *check, const char *name)
{
    const char *value = config_get_env(check->config, name);
    return value && *value ? value : NULL;
}

static bool list_has(const char *list, const char *separators, const char *item)
{
    g_auto(GStrv) items = g_strsplit_set(list ?: "", separators, -1);
    for (char **each = items; *each; each++) {
        g_autofree char *plain = g_canonicalize_filename(g_strstrip(*each), "/");
        if (g_str_equal(*item == '/' ? plain : *each, item))
            return true;
    }
    return false;
}

static void judge_nvidia_variables(Check *check)
{
    const char *devices = config_get_env(check->config, "NVIDIA_VISIBLE_DEVICES");
    bool legacy =
        get_variable(check, "CUDA_VERSION") && !get_variable(check, "NVIDIA_REQUIRE_CUDA");
    if (devices ? g_strv_contains(STRINGS("", "void", "none"), devices) : !legacy) {
        g_autofree char *fix =
            remedy_set_variable(check, "set it", "NVIDIA_VISIBLE_DEVICES", "all");
        check_add(check,
                  &(Fault){ RULE_NVIDIA_VARIABLES, .is_note = !devices,
                            .path = "NVIDIA_VISIBLE_DEVICES", .fix = fix },
                  "NVIDIA_VISIBLE_DEVICES %s, so the container gets a GPU only if whoever starts "
                  "it asks for one",
                  devices ? "names no GPU" : "is not set");
    }

    const char *wanted = get_variable(check, "NVIDIA_DRIVER_CAPABILITIES");
    if (!wanted || list_has(wanted, ",", "compute") || list_has(wanted, ",", "all"))
        return;
    g_autofree char *value = g_strconcat("compute,", wanted, NULL);
    g_autofree char *fix =
        remedy_set_variable(check, "add it", "NVIDIA_DRIVER_CAPABILITIES", value);
    Fault fault = { RULE_NVIDIA_VARIABLES, .fails = true, .path = "NVIDIA_DRIVER_CAPABILITIES",
                    .fix = fix };
    check_add(check, &fault,
              "NVIDIA_DRIVER_CAPABILITIES is '%s', without compute, so the host mounts no CUDA "
              "driver (unless it uses CDI)",
              wanted);
}

/* The first library with one of the prefixes that a main workload links or opens, or NULL. */
static const char *find_use(const Check *check, const char *const *prefixes, const Workload **user)
{
    for (guint i = 0; i < check->workloads->len; i++) {
        *user = check->workloads->pdata[i];
        const Binary *binary = (*user)->is_main && (*user)->file ? (*user)->file->binary : NULL;
        for (int list = 0; binary && list < 2; list++) {
            const GPtrArray *names = list ? binary->opened : binary->needed;
            for (guint j = 0; j < names->len; j++)
                if (name_has_prefix_in(names->pdata[j], prefixes))
                    return names->pdata[j];
        }
    }
    return NULL;
}

static void require_capability(Check *check, const char *capability, const char *path,
                               const char *user, const char *library)
{
    const char *wanted = get_variable(check, "NVIDIA_DRIVER_CAPABILITIES") ?: "compute,utility";
    if (list_has(wanted, ",", capability) || list_has(wanted, ",", "all"))
        return;
    g_autofree char *value = g_strjoin(",", wanted, capability, NULL);
    g_autofree char *fix =
        remedy_set_variable(check, "add it", "NVIDIA_DRIVER_CAPABILITIES", value);
    check_add(check, &(Fault){ RULE_NVIDIA_VARIABLES, .path = path, .fix = fix },
              "%s uses %s, for which the host mounts its driver only if "
              "NVIDIA_DRIVER_CAPABILITIES has %s (or if it uses CDI)",
              user, library, capability);
}

static void judge_video(Check *check)
{
    const Workload *user;
    const char *library = find_use(check, STRINGS("libnvidia-encode.", "libnvcuvid."), &user);
    if (library)
        require_capability(check, "video", user->file->path, user->title, library);
    g_auto(GStrv) words = json_to_strv(config_get(check->config, "Entrypoint"));
    g_auto(GStrv) arguments = json_to_strv(config_get(check->config, "Cmd"));
    strv_extend(&words, (const char *const *)arguments);
    g_autofree char *command = g_strjoinv(" ", words);
    if (g_regex_match_simple("\\b\\w+_(nvenc|cuvid)\\b|-hwaccel (cuda|nvdec|cuvid)", command,
                             G_REGEX_RAW, 0))
        require_capability(check, "video", NULL, "the command", "the GPU's video codecs");
}

/* Many packages link EGL for a window that they never open, so that alone shows nothing. */
static void judge_graphics(Check *check)
{
    const Workload *user;
    const char *library = find_use(check, STRINGS("libEGL.", "libvulkan.", "libnvoptix."), &user);
    if (library)
        require_capability(check, "graphics", user->file->path, user->title, library);
    for (const char *const *name = STRINGS("MUJOCO_GL", "PYOPENGL_PLATFORM"); *name; name++)
        if (g_ascii_strcasecmp(get_variable(check, *name) ?: "", "egl") == 0)
            require_capability(check, "graphics", *name, "the image", "EGL");
    for (const char *const *name = STRINGS("VK_ICD_FILENAMES", "VK_DRIVER_FILES"); *name; name++)
        if (strstr(get_variable(check, *name) ?: "", "nvidia"))
            require_capability(check, "graphics", *name, "the image", "Vulkan");
    g_autoptr(GPtrArray) vendors =
        check->inventory ? inventory_glob(check->inventory, "/usr/share/*/*.d/*nvidia*.json")
                         : NULL;
    for (guint i = 0; vendors && i < vendors->len; i++) {
        const char *path = ((InventoryFile *)vendors->pdata[i])->path;
        if (strstr(path, "/egl_vendor.d/") || strstr(path, "/vulkan/icd.d/"))
            require_capability(check, "graphics", path, "the image",
                               strstr(path, "vulkan") ? "Vulkan" : "EGL");
    }
}

static bool once_searched_gke_folder(const Check *check)
{
    size_t i;
    const json_t *step;
    json_array_foreach (json_object_get(check->config, "history"), i, step) {
        const char *command = json_get_text(step, "created_by") ?: "";
        const char *setting = strstr(command, "ENV LD_LIBRARY_PATH");
        if (setting && strstr(setting, GKE_DRIVER_FOLDER))
            return true;
    }
    return check->base_config &&
           list_has(config_get_env(check->base_config, "LD_LIBRARY_PATH"), ":;", GKE_DRIVER_FOLDER);
}

static void judge_gke_folder(Check *check)
{
    const char *path = get_variable(check, "LD_LIBRARY_PATH");
    if (list_has(path, ":;", GKE_DRIVER_FOLDER))
        return;
    g_autofree char *value = g_strjoin(":", GKE_DRIVER_FOLDER, path, NULL);
    g_autofree char *fix = remedy_set_variable(check, "add it", "LD_LIBRARY_PATH", value);
    bool dropped = once_searched_gke_folder(check);
    for (guint i = 0; i < check->nodes->len; i++) {
        const CheckedNode *node = check->nodes->pdata[i];
        if (!dropped && !(node->gpu && g_str_equal(node->gpu->cloud, "gcp")))
            continue;
        Fault fault = { RULE_GKE_DRIVER_PATH, .path = "LD_LIBRARY_PATH",
                        .node = dropped ? NULL : node, .fix = fix };
        check_add(check, &fault, "%s " GKE_DRIVER_FOLDER ", where GKE puts the driver",
                  dropped ? "a step took the base's entry off LD_LIBRARY_PATH:"
                          : "LD_LIBRARY_PATH lacks");
    }
}

void judge_environment(Check *check)
{
    if (check_has_cuda(check)) {
        judge_nvidia_variables(check);
        judge_gke_folder(check);
    }
    if (check_has_cuda(check) || !target_is_empty(check->target)) {
        judge_video(check);
        judge_graphics(check);
    }
}

#define OR_RECIPE "write 'any-uid: true' in a recipe, or "

static void add_uid_fault(Check *check, const char *path, const char *fix, const char *problem)
{
    check_add(check,
              &(Fault){ RULE_ANY_UID, .fails = true, .by_choice = true, .path = path, .fix = fix },
              "under a user ID that the image does not know, %s", problem);
}

static void judge_name(Check *check)
{
    const InventoryFile *passwd =
        check->inventory ? inventory_find(check->inventory, "/etc/passwd") : NULL;
    /* An entrypoint can add the user to a passwd file that is left writable for that purpose. */
    bool adds_itself =
        passwd && unknown_uid_may(passwd, W_OK) && config_get(check->config, "Entrypoint");
    if (get_variable(check, "USER") || get_variable(check, "LOGNAME") || adds_itself)
        return;
    g_autofree char *fix = remedy_set_variable(check, OR_RECIPE "name the user", "USER", "user");
    add_uid_fault(check, "USER", fix,
                  "there is no passwd entry and no USER variable, so Python's "
                  "getpass.getuser() fails, and `import torch` with it");
}

static void judge_home(Check *check)
{
    if (get_variable(check, "HOME") &&
        (!check->inventory ||
         unknown_uid_can_write_in(check->inventory, config_get_env(check->config, "HOME"))))
        return;
    g_autofree char *fix = remedy_set_variable(
        check, OR_RECIPE "use a folder that anyone can write in", "HOME", "/tmp");
    add_uid_fault(check, "HOME", fix, "the home folder is not writable, and caches go there");
}

static void judge_need(Check *check, const InventoryFile *need)
{
    for (const InventoryFile *folder = need; (folder = unknown_uid_find_closed_folder(folder));
         folder = folder->parent) {
        g_autofree char *fix = remedy_step(check, "open it", "chmod a+rx", folder->path);
        add_uid_fault(check, folder->path, fix,
                      "the working directory, the command or a framework is in a folder that "
                      "cannot be entered");
    }
    if (need->children || unknown_uid_may(need, R_OK | (need->mode & S_IXUSR ? X_OK : 0)))
        return;
    g_autofree char *fix =
        remedy_command("open it, in the step that adds it", "chmod a+rX", need->path);
    add_uid_fault(check, need->path, fix,
                  "the command or a part of a framework cannot be read or run");
}

void judge_any_uid(Check *check)
{
    if (!check->policy->any_uid)
        return;
    judge_name(check);
    judge_home(check);
    g_autoptr(GPtrArray) needs =
        check->inventory ? unknown_uid_list_needs(check->inventory, check->config) : NULL;
    for (guint i = 0; needs && i < needs->len; i++)
        judge_need(check, needs->pdata[i]);
}
