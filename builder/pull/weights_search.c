#include "builder/pull/weights_search.h"

#include "builder/pull/locate.h"
#include "builder/store/remote.h"

enum {
    MOST_OTHER_TAGS = 30 /* Docker Hub counts each as a pull */
};

/* Consumes `image`, which may be NULL. */
static void take_offer(const Store *store, const char *name, Image *image)
{
    g_autoptr(Image) own = image;
    g_autoptr(GPtrArray) blobs = own ? weights_learn(store, own->layers) : NULL;
    if (blobs && blobs->len)
        remote_take_offer(store, name, g_steal_pointer(&own->blobs), blobs);
}

static void search_repository(const Host *host, const WeightsOrder *order, const Address *address,
                              bool tries_other_tags)
{
    g_autoptr(Repository) repository = repository_open(address->reference, host->network, NULL);
    if (!repository)
        return;
    const char *version = reference_get_version(address->reference);
    take_offer(host->store, address->text,
               locate_in_repository(host, repository, version, NULL, NULL));
    g_autoptr(GPtrArray) tags = tries_other_tags && weights_lack_layers(order)
                                    ? repository_list_tags(repository, NULL)
                                    : NULL;
    /* Versions and dates sort the newest last. */
    for (guint i = 1; tags && i <= MIN(tags->len, MOST_OTHER_TAGS) && weights_lack_layers(order);
         i++)
        take_offer(host->store, address->text,
                   locate_in_repository(host, repository, tags->pdata[tags->len - i], NULL, NULL));
}

void weights_search(const Host *host, const WeightsOrder *order, const GPtrArray *addresses,
                    bool tries_other_tags)
{
    /* After a loss, the same place would be believed again. */
    if (order->no_cache || remote_count_withdrawals(host->store))
        return;
    for (guint i = 0; addresses && i < addresses->len && weights_lack_layers(order); i++) {
        const Address *address = addresses->pdata[i];
        if (address->reference && !host->offline)
            search_repository(host, order, address, tries_other_tags);
        else if (address->kind == ADDRESS_OCI_LAYOUT)
            take_offer(host->store, address->text, locate_image(host, address, NULL, NULL));
    }
}
