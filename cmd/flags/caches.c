#include "cmd/flags/caches.h"

#include "builder/publish/registry_cache.h"
#include "cmd/transfer.h"
#include "support/fields.h"
#include "support/text.h"

/* One spelling for each tag of a registry or a layout. */
static char *identify_place(const Address *address)
{
    if (address->reference)
        return reference_to_text(address->reference);
    g_autofree char *path = g_canonicalize_filename(address->path, NULL);
    return g_strconcat(path, ":", address->tag ?: DEFAULT_TAG, NULL);
}

static bool check_cache_to(const Address *cache, const GPtrArray *images, GError **error)
{
    g_autofree char *place = identify_place(cache);
    bool is_taken = cache->reference && *cache->reference->digest.text;
    for (guint i = 0; i < images->len; i++) {
        g_autofree char *other = identify_place(images->pdata[i]);
        is_taken |= g_str_equal(place, other);
    }
    if (!is_taken)
        return true;
    error_set(error, ERROR_USAGE, "'%s' names an image", cache->text);
    return error_hint(error, "give the cache a tag of its own, such as :cache");
}

/* A cache on Docker Hub may leave out the host where the image's name has the same owner. */
static bool shares_owner(const Address *cache, const GPtrArray *names)
{
    for (guint i = 0; i < names->len; i++) {
        const Reference *name = ((Address *)names->pdata[i])->reference;
        if (g_str_equal(name->host, DOCKER_HUB) &&
            strncmp(cache->text, name->path, strcspn(name->path, "/") + 1) == 0)
            return true;
    }
    return false;
}

static bool refuse_type(const char *type, GError **error)
{
    error_set(error, ERROR_USAGE, "cukiln has no cache of type=%s", type);
    return error_hint(
        error, "use type=registry,ref=HOST/NAME:cache, or type=local with a folder that CI keeps");
}

/* The other fields tune BuildKit's own format. `*address` stays NULL for type=inline. */
static bool read_fields(const char *text, bool is_written, BuildOutputs *outputs, Address **address,
                        GError **error)
{
    json_auto_t *fields = fields_parse(text, error);
    if (!fields)
        return false;
    const char *type = json_get_text(fields, "type") ?: "registry",
               *mode = json_get_text(fields, "mode") ?: "min";
    if (!g_strv_contains(STRINGS("min", "max"), mode))
        return error_set(error, ERROR_USAGE, "mode is min or max, not '%s'", mode);
    if (g_str_equal(type, "inline")) {
        outputs->attaches_cache |= is_written;
        return true;
    }
    bool is_local = g_str_equal(type, "local");
    if (!is_local && !g_str_equal(type, "registry"))
        return refuse_type(type, error);
    const char *key = !is_local    ? "ref"
                      : is_written ? "dest"
                                   : "src",
               *place = json_get_text(fields, key);
    if (!place || !*place)
        return error_set(error, ERROR_USAGE, "type=%s needs %s=", type, key);
    outputs->caches_all_stages |= is_written && g_str_equal(mode, "max");
    *address = is_local ? address_of_path(ADDRESS_OCI_LAYOUT, place, json_get_text(fields, "tag"))
                        : registry_cache_address_parse(place, error);
    /* The steps' files must not reach Docker Hub for want of a host. */
    return *address && (!is_written ||
                        destination_check(*address, shares_owner(*address, outputs->names), error));
}

static bool add_cache(const char *text, bool is_written, BuildOutputs *outputs, GError **error)
{
    g_autoptr(Address) address = NULL;
    if (text_matches(text, "^\"?[\\w-]+=")
            ? !read_fields(text, is_written, outputs, &address, error)
            : !(address = registry_cache_address_parse(text, error)) ||
                  !destination_check(address, !is_written || shares_owner(address, outputs->names),
                                     error))
        return false;
    if (address && is_written &&
        (!check_cache_to(address, outputs->names, error) ||
         !check_cache_to(address, outputs->destinations, error)))
        return false;
    if (address)
        g_ptr_array_add(is_written ? outputs->caches_to : outputs->caches_from,
                        g_steal_pointer(&address));
    return true;
}

bool cache_flags_read(GStrv from, GStrv to, BuildOutputs *outputs, GError **error)
{
    for (; from && *from; from++) {
        if (**from && !add_cache(*from, false, outputs, error))
            return error_wrap(error, "--cache-from");
    }
    for (; to && *to; to++) {
        if (**to && !add_cache(*to, true, outputs, error))
            return error_wrap(error, "--cache-to");
    }
    return true;
}
