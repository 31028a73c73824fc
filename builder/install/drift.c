#include "builder/install/drift.h"

#include "builder/install/pins.h"
#include "support/text.h"

json_t *drift_list(const json_t *pins, const json_t *current)
{
    json_t *drifted = json_array(), *pin;
    size_t i;
    json_array_foreach (pins, i, pin) {
        const char *version = pins_get_version(current, json_get_text(pin, "name"));
        if (version && g_strcmp0(version, json_get_text(pin, "version")) != 0)
            json_array_append(drifted, pin);
    }
    return drifted;
}

bool drift_accept(const InstallContext *context, const json_t *current, GError **error)
{
    json_auto_t *drifted = drift_list(context->pins, current);
    if (!json_array_size(drifted))
        return true;
    g_autoptr(GPtrArray) changes = text_array_new();
    size_t i;
    json_t *pin;
    json_array_foreach (drifted, i, pin) {
        const char *name = json_get_text(pin, "name");
        g_ptr_array_add(changes,
                        g_strdup_printf("%s %s (locked: %s)", name, pins_get_version(current, name),
                                        json_get_text(pin, "version")));
    }
    g_autofree char *list = text_array_join(changes, ", ");
    g_autofree char *drift = g_strconcat("the locked versions cannot be had, only ", list, NULL);
    if (g_strcmp0(*context->drift, drift) == 0)
        return true;
    text_assign(context->drift, drift);
    error_set(error, ERROR_USAGE, "%s", drift);
    return error_hint(error, "run 'cukiln lock --update %s', or use a dated snapshot as the mirror",
                      json_get_text(json_array_get(drifted, 0), "name"));
}
