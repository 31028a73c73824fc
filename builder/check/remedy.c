#include "builder/check/remedy.h"

#include "image/config.h"
#include "support/text.h"

char *remedy_join(const char *advice, char *snippet)
{
    g_autofree char *lines = snippet;
    return g_strjoin(":\n", advice, lines, NULL);
}

static char *format_command(const char *command, const char *argument)
{
    g_autofree char *quoted = snippet_quote(argument);
    return g_strjoin(" ", command, quoted, NULL);
}

char *remedy_command(const char *advice, const char *command, const char *argument)
{
    return remedy_join(advice, format_command(command, argument));
}

char *remedy_step(const Check *check, const char *advice, const char *command, const char *argument)
{
    g_autofree char *line = format_command(command, argument);
    return remedy_join(advice, snippet_run(&check->file, line));
}

char *remedy_set_variable(const Check *check, const char *advice, const char *name,
                          const char *value)
{
    return remedy_join(advice, snippet_set_variable(&check->file, name, value));
}

char *remedy_leave_library_path(const Check *check, const char *path)
{
    g_autofree char *folder_path = g_path_get_dirname(path);
    const InventoryFile *folder = inventory_find(check->inventory, folder_path);
    g_auto(GStrv) all =
        g_strsplit_set(config_get_env(check->config, "LD_LIBRARY_PATH") ?: "", ":;", -1);
    g_autoptr(GPtrArray) kept = text_array_new();
    for (char **entry = all; *entry; entry++)
        if (**entry && inventory_find(check->inventory, *entry) != folder)
            text_array_add_once(kept, *entry);
    g_autofree char *value = text_array_join(kept, ":");
    return remedy_set_variable(check, "take its folder off the search path", "LD_LIBRARY_PATH",
                               value);
}

char *remedy_prepend_library_path(const Check *check, const char *folders)
{
    g_autofree char *both =
        g_strjoin(":", folders, config_get_env(check->config, "LD_LIBRARY_PATH"), NULL);
    g_auto(GStrv) all = g_strsplit(both, ":", -1);
    g_autoptr(GPtrArray) kept = text_array_new();
    for (char **entry = all; *entry; entry++)
        if (**entry)
            text_array_add_once(kept, *entry);
    g_autofree char *value = text_array_join(kept, ":");
    return snippet_set_variable(&check->file, "LD_LIBRARY_PATH", value);
}

char *remedy_enter_library_path(const Check *check, const char *folders)
{
    return remedy_join("the image has it; put its folder on the search path",
                       remedy_prepend_library_path(check, folders));
}

PackageOrigin remedy_get_installer(const InventoryFile *file)
{
    return file && file->owner ? file->owner->package->origin : ORIGIN_OTHER;
}
