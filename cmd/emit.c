#include <stdio.h>

#include "builder/emit/emit.h"
#include "cmd/commands.h"
#include "cmd/served.h"

static void add_flags(Cli *cli, EmitOptions *options)
{
    const GOptionEntry entries[] = {
        FLAG_VALUE("name", 0, &options->name, "NAME", "Name the objects; by default as the image"),
        FLAG_VALUE("gpu-count", 0, &options->gpu_count, "N",
                   "GPUs for each pod or job; 1 by default"),
        FLAG_LIST("node-selector", 0, &options->node_labels, "KEY=VALUE",
                  "Choose nodes by this label, not by the target"),
        FLAG_VALUE("registry-secret", 0, &options->registry_secret, "NAME",
                   "The Secret with the registry's login"),
        FLAG_LIST("model", 0, &options->models, "IMAGE", "Mount the models of this image"),
        FLAG_SWITCH("quick", 0, &options->quick, "Do not look for programs in the image's layers"),
        FLAG_VALUE("runtime", 0, &options->runtime, "NAME", "slurm: apptainer or enroot"),
        FLAG_VALUE("cukiln-image", 0, &options->cukiln_image, "REF",
                   "Jobs: where you pushed cukiln's own image"),
        FLAG_VALUE("git", 0, &options->git, "URL[#REF[:FOLDER]]", "build-job: the recipe's home"),
        FLAG_VALUE("git-secret", 0, &options->git_secret, "NAME",
                   "build-job: the Secret with a netrc for it"),
        { NULL },
    };
    cli_add_flags(cli, entries);
}

static const GPtrArray *list_platform_targets(Cli *cli, const GPtrArray *list)
{
    GPtrArray *targets = g_ptr_array_new();
    for (guint i = 0; i < list->len; i++) {
        const Served *served = list->pdata[i];
        served->target->platforms[0] = platform_from_json(served->image->config);
        g_ptr_array_add(targets, served->target);
    }
    cli_own(cli, "platforms' targets", targets, (GDestroyNotify)g_ptr_array_unref);
    return targets;
}

bool cmd_emit(Cli *cli, GError **error)
{
    EmitOptions options = { 0 };
    TargetFlags target_flags = { 0 };
    add_flags(cli, &options);
    target_flags_add(&target_flags, cli);
    if (!cli_parse(cli, 2, G_MAXUINT, error))
        return false;
    const EmitKind *kind = emit_kind_find(cli->arguments[0], error);
    g_autoptr(Address) address = kind ? address_parse(cli->arguments[1], NULL, error) : NULL;
    EmitRequest request = { .kind = kind,
                            .address = address,
                            .options = &options,
                            .arguments = (const char *const *)cli->arguments + 2 };
    if (!address || !emit_check_request(&request, error) || !cli_open_host(cli, HOST_BLOBS, error))
        return false;

    g_autoptr(Target) target = target_new();
    g_autoptr(GPtrArray) list = NULL;
    if (emit_kind_runs_image(kind)
            ? !(list = served_list(&cli->host, address, &target_flags, error))
            : !target_flags_apply(&target_flags, target, error))
        return false;
    for (guint i = 0; list && i < list->len; i++) {
        const Served *served = list->pdata[i];
        request.image = i ? request.image : served->image;
        target->compat = served->target->compat;
        target_merge(target, served->target);
    }
    if (list && list->len > 1)
        request.platforms = list_platform_targets(cli, list);
    target_finish(target);
    request.target = target;
    if (!(cli->result = emit(&cli->host, &request, error)))
        return false;

    if (cli_prints_text(cli))
        fputs(json_get_text(cli->result, "text"), stdout);
    return true;
}
