#include "builder/steps/weights_step.h"

#include "builder/pull/weights_search.h"

bool weights_step_apply(const BuildOptions *options, WorkingImage *working, const char *title,
                        WeightsOrder order, const Rootfs *below, GError **error)
{
    order.store = options->host->store;
    order.no_cache = working->no_cache;
    order.packer = working->leak_policy ? options->packer : NULL;
    weights_search(options->host, &order, options->caches, false);
    weights_search(options->host, &order, options->destinations, true);
    g_autoptr(GPtrArray) layers = weights_make_layers(&order, error);
    return layers && (!below || weights_restore_folders(&order, below, layers, error)) &&
           working_image_add_weights(working, title, layers, error);
}

bool weights_step_screen(WorkingImage *working, const Tree *tree, const GPtrArray *entries,
                         GError **error)
{
    if (!working->suspects)
        return true;
    json_auto_t *leaks = leaks_in_entries(working->suspects, tree, entries, error);
    return leaks && working_image_admit_leaks(working, leaks, error);
}
