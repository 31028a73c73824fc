#include "cmd/served.h"

#include "builder/pull/locate.h"
#include "image/config.h"
#include "image/index.h"

static void served_free(void *item)
{
    image_free(((Served *)item)->image);
    target_free(((Served *)item)->target);
    g_free(item);
}

/* Consumes `image`, which may be NULL. */
static Served *add_served(GPtrArray *list, Image *image, TargetFlags *flags, GError **error)
{
    if (!image)
        return NULL;
    Served *served = g_new0(Served, 1);
    *served = (Served){ image, target_from_config(image->config) };
    g_ptr_array_add(list, served);
    return target_flags_apply(flags, served->target, error) ? served : NULL;
}

/* The flags' nodes now stand in the image's target, beside what that knew of drivers. */
static void keep_part(Served *served, const Target *given, guint index)
{
    memcpy(served->target->platforms, given->platforms, sizeof given->platforms);
    served->target->has_x86_hosts = given->has_x86_hosts;
    g_autoptr(GPtrArray) parts = target_split(served->target);
    target_free(served->target);
    served->target = g_ptr_array_steal_index(parts, index);
}

static bool add_recorded(GPtrArray *list, Image *found, TargetFlags *flags, GError **error)
{
    /* A mirror may hold only some images of an index. */
    g_autoptr(GPtrArray) images =
        config_get_label(found->config, TARGET_LABEL) ? index_list_images(found, NULL) : NULL;
    for (guint i = 0; images && i < images->len; i++) {
        Image *image = images->pdata[i];
        image->pin = found->pin;
        if (config_get_label(image->config, TARGET_LABEL) &&
            !add_served(list, image_share(image), flags, error))
            return false;
    }
    return list->len || add_served(list, image_share(found), flags, error);
}

GPtrArray *served_list(const Host *host, const Address *address, TargetFlags *flags, GError **error)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func(served_free);
    g_autoptr(Target) given = target_new();
    if (!target_flags_apply(flags, given, error))
        return NULL;
    g_autoptr(GArray) gpus = target_dup_gpus(given);
    if (!gpus->len && !flags->platforms) {
        g_autoptr(Image) found = locate_image(host, address, NULL, error);
        return found && add_recorded(list, found, flags, error) ? g_steal_pointer(&list) : NULL;
    }
    g_autoptr(GPtrArray) parts = target_split(given);
    for (guint i = 0; i < parts->len; i++) {
        Served *served = add_served(
            list, locate_image(host, address, target_get_platform(parts->pdata[i]), error), flags,
            error);
        if (!served)
            return NULL;
        if (parts->len > 1 || flags->platforms)
            keep_part(served, given, i);
    }
    return g_steal_pointer(&list);
}
