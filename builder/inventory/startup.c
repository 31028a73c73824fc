#include "builder/inventory/startup.h"

#include "image/config.h"
#include "support/text.h"

/* That of nvidia/cuda and all that is built on it. It prints a banner. */
#define NVIDIA_ENTRYPOINT "/opt/nvidia/nvidia_entrypoint.sh"

static const InventoryFile *find_word(const Inventory *inventory, const json_t *config,
                                      const char *word)
{
    if (!strchr(word, '/'))
        return inventory_find_program(inventory, config_get_env(config, "PATH"), word);
    const char *folder = *word == '/' ? NULL : config_get_text(config, "WorkingDir");
    g_autofree char *path = g_build_filename("/", folder ?: "", word, NULL);
    return inventory_find(inventory, path);
}

const InventoryFile *startup_find_program(const Inventory *inventory, const json_t *config)
{
    const char *word = json_string_value(json_array_get(config_get(config, "Entrypoint"), 0)
                                             ?: json_array_get(config_get(config, "Cmd"), 0));
    return word ? find_word(inventory, config, word) : NULL;
}

static bool is_wrapper(const InventoryFile *file)
{
    if (!file || file->kind != ENTRY_FILE || !(file->mode & 0111))
        return false;
    if (!file->binary)
        return !g_str_equal(file->path, NVIDIA_ENTRYPOINT);
    return g_strv_contains(
        STRINGS("sh", "bash", "dash", "zsh", "busybox", "env", "mamba", "micromamba", "pixi"),
        file->name);
}

bool startup_may_set_variables(const Inventory *inventory, const json_t *config)
{
    /* Any word, since an init program such as tini often comes first. */
    g_auto(GStrv) words = json_to_strv(config_get(config, "Entrypoint"));
    for (char **word = words; *word; word++)
        if (is_wrapper(find_word(inventory, config, *word)))
            return true;
    return false;
}
