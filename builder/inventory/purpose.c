#include "builder/inventory/purpose.h"

#include <string.h>

#include "builder/inventory/coverage.h"
#include "image/config.h"
#include "support/root.h"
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

/* What follows the word "extra" in its marker, or NULL. */
static const char *find_extra(const char *requirement)
{
    const char *marker = strstr(strchrnul(requirement, ';'), "extra");
    return marker ? marker + strlen("extra") : NULL;
}

static bool has_requirement(const Package *package, const char *name, bool even_for_extra)
{
    for (guint i = 0; i < package->requirements->len; i++) {
        const char *requirement = package->requirements->pdata[i];
        g_autofree char *required = dup_name(requirement);
        if (g_str_equal(required, name) && (even_for_extra || !find_extra(requirement)))
            return true;
    }
    return false;
}

bool package_mentions(const Package *package, const char *name)
{
    return has_requirement(package, name, true);
}

bool package_requires(const Package *package, const char *name)
{
    return has_requirement(package, name, false);
}

const PackageRow *package_find_row(const InventoryPackage *package)
{
    g_autofree char *name = dup_name(package ? package->package->name : "");
    TABLE_FOREACH (PackageRow, row, TABLE_PACKAGES)
        if (g_str_equal(row->name, name))
            return row;
    return NULL;
}

static char *dup_name_with_extra(const char *name, const char *extra)
{
    g_autofree char *package = dup_name(name), *option = dup_name(extra + strspn(extra, " ='\""));
    return g_strconcat(package, " ", option, NULL);
}

/* Adds the name, and "NAME EXTRA" for each extra that it asks for. */
static void add_requirement(GHashTable *names, const char *requirement)
{
    g_hash_table_add(names, dup_name(requirement));
    const char *rest = requirement + strspn(requirement, NAME_CHARACTERS " ");
    for (char before = '['; *rest == before; before = ',') {
        g_hash_table_add(names, dup_name_with_extra(requirement, ++rest));
        rest += strspn(rest, NAME_CHARACTERS " ");
    }
}

static void add_requirements_of(GHashTable *names, const Package *package)
{
    g_autofree char *own = dup_name(package->name);
    for (guint i = 0; i < package->requirements->len; i++) {
        const char *requirement = package->requirements->pdata[i];
        const char *marker = find_extra(requirement);
        g_autofree char *extra = marker ? dup_name_with_extra(own, marker) : NULL;
        if (!extra || g_hash_table_contains(names, extra))
            add_requirement(names, requirement);
    }
}

bool package_is_local(const Inventory *inventory, const Package *package)
{
    g_autofree char *folder = root_dup_parent(package->metadata);
    return package->origin == ORIGIN_PIP &&
           inventory_find_in(inventory, inventory_find(inventory, folder), "LOCAL");
}

/* What other packages need. An extra that none of them asks for is one that the user asked for. */
static GHashTable *list_dependencies(const Inventory *inventory)
{
    GHashTable *names = name_set_new();
    for (guint known = G_MAXUINT; known != g_hash_table_size(names);) {
        known = g_hash_table_size(names);
        for (guint i = 0; i < inventory->packages->len; i++) {
            const Package *package = ((InventoryPackage *)inventory->packages->pdata[i])->package;
            if (!package_is_local(inventory, package))
                add_requirements_of(names, package);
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

/* Such as conda's faiss-gpu, which has no files but its record. */
static bool is_metapackage(const Package *package)
{
    for (guint i = 0; i < package->files->len; i++) {
        const char *path = package->files->pdata[i];
        if (!g_str_equal(path, package->metadata) && !strstr(path, ".dist-info/"))
            return false;
    }
    return package->origin == ORIGIN_CONDA || package->files->len > 1;
}

/* Whether `other` does the work of `asked`, as its engine or as a part of a metapackage. */
static bool stands_for(const InventoryPackage *asked, const InventoryPackage *other)
{
    const PackageRow *row = package_find_row(asked);
    g_autofree char *name = dup_name(other->package->name);
    return (row && row->engines && g_strv_contains((const char *const *)row->engines, name)) ||
           (package_mentions(asked->package, name) && is_metapackage(asked->package));
}

bool package_has_kernels(const Inventory *inventory, const InventoryPackage *package)
{
    for (guint i = 0; i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        if (file->owner && has_kernels(file) &&
            (file->owner == package || stands_for(package, file->owner)))
            return true;
    }
    return false;
}

static void add_engines(Purpose *purpose, const Inventory *inventory)
{
    for (guint i = 0; i < purpose->packages->len; i++) {
        const InventoryPackage *asked = purpose->packages->pdata[i];
        if (!package_find_row(asked) && !is_metapackage(asked->package))
            continue;
        for (guint j = 0; j < inventory->packages->len; j++) {
            InventoryPackage *other = inventory->packages->pdata[j];
            if (other->package->origin == asked->package->origin && stands_for(asked, other) &&
                !purpose_includes(purpose, other))
                g_ptr_array_add(purpose->packages, other);
        }
    }
}

Purpose *purpose_find(const Inventory *inventory, const json_t *config)
{
    Purpose *purpose = g_new(Purpose, 1);
    *purpose = (Purpose){ g_ptr_array_new(), starts_gpu_program(inventory, config), inventory };
    g_autoptr(GHashTable) dependencies = list_dependencies(inventory);
    g_autoptr(GHashTable) named = list_named(config);
    for (guint i = 0; i < inventory->packages->len; i++) {
        const Package *package = ((InventoryPackage *)inventory->packages->pdata[i])->package;
        if (package_is_local(inventory, package))
            add_requirements_of(named, package);
    }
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
    add_engines(purpose, inventory);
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

static bool has_cuda_sources(const Package *package)
{
    for (guint i = 0; i < package->files->len; i++)
        if (g_str_has_suffix(package->files->pdata[i], ".cu"))
            return true;
    return false;
}

/* Without a row, its requirements tell that it compiles, but not how much depends on that. */
static bool seems_to_use(const Package *package, const char *compiler)
{
    if (g_str_equal(compiler, "cc"))
        return package_requires(package, "triton") && !g_str_has_suffix(package->name, "torch");
    return g_str_equal(compiler, "nvcc") && package_requires(package, "ninja") &&
           has_cuda_sources(package);
}

CompilerUser purpose_find_compiler_user(const Purpose *purpose, const char *compiler)
{
    CompilerUser most = { 0 };
    for (guint i = 0; i < purpose->packages->len; i++) {
        const InventoryPackage *asked = purpose->packages->pdata[i];
        const PackageRow *row = package_find_row(asked);
        CompilerUser user = { row ? row->title : asked->package->name,
                              row ? row->need : NEED_SOME };
        bool uses =
            row ? g_strcmp0(row->compiler, compiler) == 0 : seems_to_use(asked->package, compiler);
        if (uses && (!most.title || user.need > most.need) &&
            !(g_str_equal(compiler, "nvcc") && package_has_kernels(purpose->inventory, asked)))
            most = user;
    }
    return most;
}

bool file_is_one_of_many_builds(const InventoryFile *file)
{
    return g_regex_match_simple("[_-]cu(da)?1[0-9]", file->name, G_REGEX_RAW, 0);
}

bool file_is_python_module(const InventoryFile *file)
{
    return strstr(file->name, ".cpython-") || g_str_has_suffix(file->name, ".abi3.so");
}

bool binary_extends_framework(const Binary *binary)
{
    for (guint i = 0; i < binary->needed->len; i++)
        if (name_has_prefix_in(binary->needed->pdata[i],
                               STRINGS("libtorch", "libc10", "libtensorflow_framework")))
            return true;
    return false;
}

bool purpose_allows_cpu_build(const Purpose *purpose, const Framework *framework)
{
    const Inventory *inventory = purpose->inventory;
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
