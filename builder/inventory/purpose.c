#include "builder/inventory/purpose.h"

#include <string.h>

#include "builder/inventory/coverage.h"
#include "image/config.h"
#include "support/text.h"

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

/* The name that the text starts with, as installers compare it. */
static char *dup_name(const char *text)
{
    return g_strdelimit(g_ascii_strdown(text, (gssize)strspn(text, NAME_CHARACTERS)), "._", '-');
}

static GHashTable *name_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

bool package_mentions(const Package *package, const char *name)
{
    for (guint i = 0; i < package->requirements->len; i++) {
        g_autofree char *required = dup_name(package->requirements->pdata[i]);
        if (g_str_equal(required, name))
            return true;
    }
    return false;
}

static GHashTable *list_dependencies(const Inventory *inventory)
{
    GHashTable *names = name_set_new();
    for (guint i = 0; i < inventory->packages->len; i++) {
        const Package *package = ((InventoryPackage *)inventory->packages->pdata[i])->package;
        g_autofree char *own = dup_name(package->name);
        for (guint j = 0; j < package->requirements->len; j++) {
            g_autofree char *name = dup_name(package->requirements->pdata[j]);
            /* An extra may stand for several others of the same package. */
            if (!g_str_equal(name, own))
                g_hash_table_add(names, g_steal_pointer(&name));
        }
    }
    return names;
}

/* The words of the steps that call an installer. */
static GHashTable *list_named(const json_t *config)
{
    GHashTable *names = name_set_new();
    size_t i;
    const json_t *step;
    json_array_foreach (json_object_get(config, "history"), i, step) {
        const char *command = json_get_text(step, "created_by") ?: "";
        if (!g_regex_match_simple("\\b(pip3?|conda|(micro)?mamba|uv|pixi|poetry)\\b", command,
                                  G_REGEX_RAW, 0))
            continue;
        g_auto(GStrv) words = g_strsplit_set(command, " \t\n\"':", -1);
        for (char **word = words; *word; word++)
            g_hash_table_add(names, dup_name(*word));
    }
    return names;
}

/* The packages that own a program of the command, or the module after its -m. */
static GHashTable *list_started(const Inventory *inventory, const json_t *config)
{
    GHashTable *names = name_set_new();
    g_auto(GStrv) words = json_to_strv(config_get(config, "Entrypoint"));
    g_auto(GStrv) arguments = json_to_strv(config_get(config, "Cmd"));
    strv_extend(&words, (const char *const *)arguments);
    const InventoryFile *program = startup_find_program(inventory, config);
    if (program && program->owner)
        g_hash_table_add(names, dup_name(program->owner->package->name));
    for (char **word = words; *word && word[1]; word++) {
        g_autofree char *module = g_strndup(word[1], strcspn(word[1], "."));
        if (g_str_equal(*word, "-m"))
            g_hash_table_add(names, dup_name(module));
    }
    return names;
}

static bool has_kernels(const InventoryFile *file)
{
    return file && file->binary && coverage_has_kernels(file->binary);
}

static bool starts_gpu_program(const Inventory *inventory, const json_t *config)
{
    const InventoryFile *program = startup_find_program(inventory, config);
    if (!program || !program->binary)
        return false;
    g_autoptr(Loader) loader = loader_new(inventory, config);
    g_autoptr(LinkMap) map = link_map_of_file(loader, program);
    for (guint i = 0; i < map->loaded->len; i++)
        if (has_kernels(((Loaded *)map->loaded->pdata[i])->file))
            return true;
    const GPtrArray *siblings = program->parent->children;
    for (guint i = 0; i < siblings->len; i++)
        if (has_kernels(siblings->pdata[i]) &&
            !((InventoryFile *)siblings->pdata[i])->binary->interpreter)
            return true;
    return false;
}

Purpose *purpose_find(const Inventory *inventory, const json_t *config)
{
    Purpose *purpose = g_new(Purpose, 1);
    *purpose = (Purpose){ g_ptr_array_new(), starts_gpu_program(inventory, config) };
    g_autoptr(GHashTable) dependencies = list_dependencies(inventory);
    g_autoptr(GHashTable) named = list_named(config);
    g_autoptr(GHashTable) started = list_started(inventory, config);
    for (guint i = 0; i < inventory->packages->len; i++) {
        InventoryPackage *installed = inventory->packages->pdata[i];
        PackageOrigin origin = installed->package->origin;
        g_autofree char *name = dup_name(installed->package->name);
        bool is_asked = !installed->in_base && (g_hash_table_contains(named, name) ||
                                                !g_hash_table_contains(dependencies, name));
        if ((origin == ORIGIN_PIP || origin == ORIGIN_CONDA) &&
            (is_asked || g_hash_table_contains(started, name)))
            g_ptr_array_add(purpose->packages, installed);
    }
    return purpose;
}

void purpose_free(Purpose *purpose)
{
    if (purpose)
        g_ptr_array_unref(purpose->packages);
    g_free(purpose);
}

bool purpose_includes(const Purpose *purpose, const InventoryPackage *package)
{
    return purpose && package && g_ptr_array_find(purpose->packages, package, NULL);
}

const InventoryPackage *purpose_find_package(const Purpose *purpose, const char *name)
{
    for (guint i = 0; i < purpose->packages->len; i++) {
        const InventoryPackage *installed = purpose->packages->pdata[i];
        g_autofree char *own = dup_name(installed->package->name);
        if (g_str_equal(own, name))
            return installed;
    }
    return NULL;
}

bool binary_extends_framework(const Binary *binary)
{
    for (guint i = 0; i < binary->needed->len; i++)
        if (name_has_prefix_in(binary->needed->pdata[i],
                               STRINGS("libtorch", "libc10", "libtensorflow_framework")))
            return true;
    return false;
}

bool purpose_allows_cpu_build(const Purpose *purpose, const Inventory *inventory,
                              const Framework *framework)
{
    if (purpose->starts_gpu_program)
        return true;
    if (purpose_includes(purpose, framework->marker->owner))
        return false;
    for (guint i = 0; i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        /* A package that requires the framework, as bitsandbytes does, needs its GPU build. */
        if (has_kernels(file) && purpose_includes(purpose, file->owner) &&
            !library_find(file->name) && !binary_extends_framework(file->binary) &&
            !package_mentions(file->owner->package, framework->row->name) &&
            !(framework->marker->owner &&
              package_mentions(file->owner->package, framework->marker->owner->package->name)))
            return true;
    }
    return false;
}
