#include "builder/inventory/surplus.h"

#include "support/text.h"

bool surplus_includes(const FatbinCode *form, const GArray *gpus)
{
    for (guint i = 0; i < gpus->len; i++)
        if (gpu_code_runs_on(form->code, g_array_index(gpus, Gpu, i).capability))
            return false;
    return true;
}

uint64_t surplus_in_codes(const GArray *codes, const GArray *gpus)
{
    uint64_t size = 0;
    bool any_suits = false;
    for (guint i = 0; i < codes->len; i++) {
        const FatbinCode *form = &g_array_index(codes, FatbinCode, i);
        if (surplus_includes(form, gpus))
            size += form->size;
        else
            any_suits = true;
    }
    return any_suits ? size : 0;
}

static uint64_t surplus_in_groups(const GPtrArray *groups, const GArray *gpus)
{
    uint64_t size = 0;
    for (guint i = 0; i < groups->len; i++)
        size += surplus_in_codes(((const FatbinGroup *)groups->pdata[i])->codes, gpus);
    return size;
}

uint64_t surplus_in_binary(const Binary *binary, const GArray *gpus)
{
    if (!binary || binary->defect)
        return 0;
    return surplus_in_groups(binary->fatbins, gpus) +
           surplus_in_groups(binary->relocatable_fatbins, gpus);
}

/* docs/slim.md gives the evidence. */
const char *surplus_find_exemption(const char *name)
{
    bool is_driver = g_str_has_prefix(name, "libcuda.so") || g_str_has_prefix(name, "libnvidia-");
    return is_driver ? "it is part of the driver" : NULL;
}

static void add_saving(json_t *savings, const Inventory *inventory, const GArray *gpus)
{
    uint64_t in_steps = 0, in_all = 0;
    for (guint i = 0; i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        if (file->is_hardlink || surplus_find_exemption(file->name))
            continue;
        uint64_t size = surplus_in_binary(file->binary, gpus);
        in_steps += file->layer < inventory->base_layer_count ? 0 : size;
        in_all += size;
    }
    if (!in_all)
        return;
    json_t *names = json_array();
    for (guint i = 0; i < gpus->len; i++)
        json_array_append_new(names, json_text(g_array_index(gpus, Gpu, i).name));
    json_array_append_new(savings,
                          json_pack("{s:o, s:I, s:I}", "gpus", names, "size", (json_int_t)in_steps,
                                    "size_with_base", (json_int_t)in_all));
}

json_t *surplus_describe(const Inventory *inventory, const Target *target)
{
    json_t *savings = json_array();
    g_autoptr(GArray) gpus = target_dup_gpus(target);
    if (gpus->len) {
        add_saving(savings, inventory, gpus);
        return savings;
    }
    g_array_set_size(gpus, 1);
    for (const char *const *example = STRINGS("T4", "A100", "H100"); *example; example++)
        if (gpu_parse(*example, &g_array_index(gpus, Gpu, 0), NULL))
            add_saving(savings, inventory, gpus);
    return savings;
}
