#include <stdio.h>

#include "builder/host/config.h"
#include "builder/init/init.h"
#include "builder/recipe/plan.h"
#include "cmd/commands.h"
#include "cmd/flags/target.h"

/* `build` prefers cukiln.yaml, which must not come to hide the other spelling. */
static char *choose_path(const char *folder)
{
    g_autofree char *short_form = g_build_filename(folder ?: "", "cukiln.yml", NULL);
    g_autofree char *usual = g_build_filename(folder ?: "", "cukiln.yaml", NULL);
    bool has_short_form = access(short_form, F_OK) == 0 && access(usual, F_OK) != 0;
    return g_strdup(has_short_form ? short_form : usual);
}

static bool check_hides_nothing(const char *folder, GError **error)
{
    g_autofree char *dockerfile = plan_find_dockerfile(folder ?: ".");
    if (!dockerfile)
        return true;
    error_set(error, ERROR_USAGE, "'cukiln build' reads '%s' as it is, and a recipe would hide it",
              dockerfile);
    return error_hint(error, "build it with no recipe; or -f FILE writes one under another name, "
                             "and --force writes it all the same");
}

bool cmd_init(Cli *cli, GError **error)
{
    char *file = NULL, *base = NULL;
    GStrv sources = NULL, tags = NULL;
    gboolean force = FALSE;
    TargetFlags target_flags = { 0 };
    cli_add_flags(cli,
                  FLAGS(FLAG_LIST("from", 0, &sources, "FILE",
                                  "A lock file, a list of packages or Helm values"),
                        FLAG_VALUE("base", 0, &base, "BASE", "Start from this image"),
                        FLAG_LIST("tag", 't', &tags, "REF", "Name the image in the recipe"),
                        FLAG_VALUE("file", 'f', &file, "FILE",
                                   "Write here, not to DIR/cukiln.yaml; - prints"),
                        FLAG_SWITCH("force", 0, &force, "Replace a recipe, or hide a Dockerfile")));
    target_flags_add(&target_flags, cli);
    if (!cli_parse(cli, 0, 1, error) ||
        (!file && !force && !check_hides_nothing(cli->arguments[0], error)))
        return false;
    g_autoptr(HostConfig) host = host_config_load(error);
    g_autoptr(Target) target = target_new();
    if (!host || !host_config_load_tables(host, error) ||
        !target_flags_apply(&target_flags, target, error))
        return false;

    const char *folder = cli->arguments[0];
    g_autofree char *text = init_compose(&(InitRequest){ .folder = folder ?: ".",
                                                         .sources = (const char *const *)sources,
                                                         .base = base,
                                                         .tags = (const char *const *)tags,
                                                         .target = target },
                                         error);
    bool only_prints = g_strcmp0(file, "-") == 0;
    g_autofree char *path = only_prints ? NULL : file ? g_strdup(file) : choose_path(folder);
    if (!text || (path && !init_save(path, text, force, error)))
        return false;

    cli->result = json_pack("{s:o, s:o}", "file", json_text(path), "text", json_text(text));
    if (!cli_prints_text(cli))
        return true;
    if (only_prints)
        fputs(text, stdout);
    else
        printf("wrote %s\n", path);
    return true;
}
