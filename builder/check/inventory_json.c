/* An inventory as `check --json` shows it. docs/inventory.md has the fields. */
#include "builder/check/summary.h"

json_t *version_to_json(Version version)
{
    return json_text(version.count ? version_format(version).text : NULL);
}

static json_t *describe_file(const Inventory *inventory, const InventoryFile *file)
{
    return json_pack("{s:o, s:s, s:o}", "path", json_text(file->path), "origin",
                     origin_get_name(inventory_get_origin(inventory, file)), "package",
                     json_text(file->owner ? file->owner->package->name : NULL));
}

static json_t *describe_library(const Inventory *inventory, const CudaLibrary *library)
{
    json_t *object = json_pack("{s:s, s:o}", "name", library->name, "version",
                               version_to_json(library->version));
    json_object_update_new(object, describe_file(inventory, library->file));
    if (library->file->binary->is_stub)
        json_object_set_new(object, "stub", json_true());
    return object;
}

static json_t *describe_loads(const LinkMap *map)
{
    json_t *loads = json_array();
    for (guint i = 0; i < map->loaded->len; i++) {
        const Loaded *loaded = map->loaded->pdata[i];
        json_array_append_new(loads,
                              json_pack("{s:o, s:o, s:s, s:b}", "name", json_text(loaded->name),
                                        "path", json_text(loaded->file ? loaded->file->path : NULL),
                                        "from", route_get_name(loaded->route), "required",
                                        loaded->need == LOAD_REQUIRED));
    }
    return loads;
}

static json_t *describe_framework(const Inventory *inventory, const Framework *framework)
{
    static const char *const flavours[] = {
        [FRAMEWORK_FOR_CUDA] = "cuda",
        [FRAMEWORK_FOR_CPU] = "cpu",
        [FRAMEWORK_INCOMPLETE] = "incomplete",
    };
    json_t *object =
        json_pack("{s:s, s:o, s:s, s:o, s:o, s:o}", "name", framework->row->name, "version",
                  json_text(framework->version), "build", flavours[framework->flavour], "cuda",
                  version_to_json(framework->cuda), "cudnn", version_to_json(framework->cudnn),
                  "interpreter", json_text(framework->interpreter));
    json_object_update_new(object, describe_file(inventory, framework->marker));
    json_object_set_new(object, "path", json_text(framework->folder->path));
    return object;
}

static json_t *describe_fatbins(const Binary *binary)
{
    json_t *groups = json_array();
    for (guint i = 0; i < binary->fatbins->len; i++) {
        const FatbinGroup *group = binary->fatbins->pdata[i];
        json_t *codes = json_array();
        Version newest_ptx = { 0 };
        for (guint j = 0; j < group->codes->len; j++) {
            const FatbinCode *form = &g_array_index(group->codes, FatbinCode, j);
            g_autofree char *name = fatbin_code_to_text(form);
            json_array_append_new(codes, json_string(name));
            if (version_compare(form->ptx_isa, newest_ptx) > 0)
                newest_ptx = form->ptx_isa;
        }
        json_array_append_new(groups,
                              json_pack("{s:o, s:o, s:i, s:I}", "code", codes, "ptx_isa",
                                        version_to_json(newest_ptx), "containers",
                                        group->containers, "size", (json_int_t)group->size));
    }
    return groups;
}

static json_t *describe_unmet(const LinkMap *map)
{
    json_t *list = json_array();
    for (guint i = 0; i < map->unmet->len; i++) {
        const Unmet *unmet = &g_array_index(map->unmet, Unmet, i);
        json_array_append_new(list,
                              json_pack("{s:o, s:o, s:o}", unmet->is_symbol ? "symbol" : "version",
                                        json_text(unmet->name), "library",
                                        json_text(unmet->library->file->path), "needed_by",
                                        json_text(unmet->user->file->path)));
    }
    return list;
}

static json_t *describe_binary(const Inventory *inventory, const Loader *loader,
                               const InventoryFile *file)
{
    json_t *object = describe_file(inventory, file);
    json_object_set_new(object, "defect", json_text(file->binary->defect));
    json_object_set_new(object, "fatbins", describe_fatbins(file->binary));
    if (loader_accepts(loader, file->binary)) {
        g_autoptr(LinkMap) map = link_map_of_file(loader, file);
        json_object_set_new(object, "loads", describe_loads(map));
        json_object_set_new(object, "unmet", describe_unmet(map));
    }
    return object;
}

json_t *inventory_to_json(const Inventory *inventory, const Loader *loader, bool every_binary)
{
    json_t *libraries = json_array(), *frameworks = json_array();
    json_t *object = json_pack("{s:o, s:o}", "libraries", libraries, "frameworks", frameworks);
    for (guint i = 0; i < inventory->libraries->len; i++)
        json_array_append_new(libraries,
                              describe_library(inventory, inventory->libraries->pdata[i]));
    for (guint i = 0; i < inventory->frameworks->len; i++) {
        json_t *framework = describe_framework(inventory, inventory->frameworks->pdata[i]);
        json_array_append_new(frameworks, framework);
        if (!every_binary)
            continue;
        g_autoptr(LinkMap) map = link_map_of_framework(loader, inventory->frameworks->pdata[i]);
        json_object_set_new(framework, "loads", describe_loads(map));
        json_object_set_new(framework, "unmet", describe_unmet(map));
    }
    if (every_binary) {
        json_t *binaries = json_array();
        json_object_set_new(object, "binaries", binaries);
        for (guint i = 0; i < inventory->binaries->len; i++)
            json_array_append_new(
                binaries, describe_binary(inventory, loader, inventory->binaries->pdata[i]));
    }
    return object;
}
