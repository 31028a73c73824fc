#include "cmd/flags/target.h"

#include <string.h>

#include "builder/cuda/nvidia_smi.h"
#include "support/file.h"
#include "support/size.h"

#define LARGEST_PASTE (4 * MIB)

void target_flags_add(TargetFlags *flags, Cli *cli)
{
    flags->listed = target_new();
    cli_own(cli, "listed nodes", flags->listed, (GDestroyNotify)target_free);
    cli_add_flags(
        cli,
        FLAGS(FLAG_LIST("driver", 0, &flags->drivers, "VERSION", "The driver that must run it"),
              FLAG_LIST("gpu", 0, &flags->gpus, "NAME", "A GPU, instance type or capability"),
              FLAG_LIST("node", 0, &flags->nodes, "GPU@DRIVER", "One of several kinds of node"),
              FLAG_LIST("nvidia-smi", 0, &flags->nvidia_smi_files, "FILE",
                        "A node's nvidia-smi output; - for standard input"),
              FLAG_VALUE("compat", 0, &flags->compat, "MODE",
                         "Loosest driver fit: native, minor (default) or forward"),
              FLAG_LIST("platform", 0, &flags->platforms, "OS/ARCH",
                        "Such as linux/amd64,linux/arm64")));
}

static bool add_gpu_list(Node *node, const char *list, GError **error)
{
    g_auto(GStrv) names = g_strsplit(*list ? list : " ", ",", 0);
    for (char **name = names; *name; name++)
        if (!node_add_gpu(node, *name, error))
            return false;
    return true;
}

static bool read_node_flag(const char *text, Target *target, GError **error)
{
    const char *at = strrchr(text, '@');
    if (!at) {
        error_set(error, ERROR_USAGE, "'%s' is not GPU@DRIVER", text);
        return error_hint(error, "write, for example, --node T4@535.183.01");
    }
    g_autofree char *gpus = g_strndup(text, (size_t)(at - text));
    Node *node = target_add_node(target);
    return add_gpu_list(node, gpus, error) && node_set_driver(node, at + 1, error);
}

static bool read_paste(const char *file, Target *target, GError **error)
{
    bool piped = g_str_equal(file, "-");
    const char *source = piped ? "standard input" : file;
    g_autofree char *text = piped ? fd_read_text(STDIN_FILENO, LARGEST_PASTE, source, error)
                                  : file_read_text(AT_FDCWD, file, LARGEST_PASTE, error);
    if (!text)
        return error_recode(error, ERROR_USAGE);
    return nvidia_smi_read(text, source, target, error);
}

/* Left out, such a GPU would get CUDA builds that were chosen and checked without it. */
static bool require_known_gpus(const Target *listed, GError **error)
{
    for (guint i = 0; i < listed->nodes->len; i++) {
        if (!((const Node *)listed->nodes->pdata[i])->has_unknown_gpu)
            continue;
        error_set(error, ERROR_USAGE, "--nvidia-smi shows a GPU that cukiln cannot identify");
        return error_hint(error,
                          "add --gpu with its name or compute capability, or use the output of "
                          "'nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv'");
    }
    return true;
}

static bool read_listed_nodes(TargetFlags *flags, GError **error)
{
    flags->has_read_listed = true;
    for (char **text = flags->nodes; text && *text; text++)
        if (!read_node_flag(*text, flags->listed, error))
            return error_wrap(error, "--node");
    for (char **file = flags->nvidia_smi_files; file && *file; file++)
        if (!read_paste(*file, flags->listed, error))
            return false;
    return flags->gpus || require_known_gpus(flags->listed, error);
}

static bool replace_gpus(const TargetFlags *flags, Node *node, GError **error)
{
    g_array_set_size(node->gpus, 0);
    for (char **list = flags->gpus; *list; list++)
        if (!add_gpu_list(node, *list, error))
            return error_wrap(error, "--gpu");
    return true;
}

/* One for each --driver. */
static bool add_driver_nodes(const TargetFlags *flags, const GArray *gpus, Target *target,
                             GError **error)
{
    for (char **driver = flags->drivers; *driver; driver++) {
        Node *node = target_add_node(target);
        g_array_append_vals(node->gpus, gpus->data, gpus->len);
        if (!node_set_driver(node, *driver, error))
            return error_wrap(error, "--driver");
    }
    return true;
}

static bool override_parts(const TargetFlags *flags, Target *target, GError **error)
{
    if (flags->gpus && !target->nodes->len)
        target_add_node(target);
    for (guint i = 0; flags->gpus && i < target->nodes->len; i++)
        if (!replace_gpus(flags, target->nodes->pdata[i], error))
            return false;
    if (!flags->drivers)
        return true;
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    g_ptr_array_set_size(target->nodes, 0);
    return add_driver_nodes(flags, gpus, target, error);
}

/* Beside listed nodes, a lone --gpu or --driver fills their gaps, or else is one more node. */
static bool replace_nodes(const TargetFlags *flags, Target *target, GError **error)
{
    g_autoptr(Target) listed = target_dup(flags->listed);
    g_autoptr(Target) overridden = target_new();
    g_ptr_array_set_size(target->nodes, 0);
    while (listed->nodes->len) {
        Node *node = g_ptr_array_steal_index(listed->nodes, 0);
        bool has_gap = flags->gpus ? !flags->drivers && !node->gpus->len : !node->driver.count;
        g_ptr_array_add((has_gap ? overridden : target)->nodes, node);
    }
    if (!override_parts(flags, overridden, error))
        return false;
    while (overridden->nodes->len)
        g_ptr_array_add(target->nodes, g_ptr_array_steal_index(overridden->nodes, 0));
    return true;
}

bool target_flags_apply(TargetFlags *flags, Target *target, GError **error)
{
    if (flags->compat && !target_set_compat(target, flags->compat, error))
        return false;
    if (flags->platforms)
        memset(target->platforms, 0, sizeof target->platforms);
    for (char **list = flags->platforms; list && *list; list++) {
        if (!target_add_platforms(target, *list, error))
            return error_wrap(error, "--platform");
    }
    if (!flags->has_read_listed && !read_listed_nodes(flags, error))
        return false;
    if (!(flags->listed->nodes->len ? replace_nodes : override_parts)(flags, target, error))
        return false;
    target_finish(target);
    return true;
}
