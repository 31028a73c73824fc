#include "builder/install/install.h"

#include "support/text.h"

const Installer *const installers[] = { &apt_installer, &conda_installer, &pip_installer,
                                        &r_installer, NULL };

void install_request_clear(InstallRequest *request)
{
    g_strfreev(request->packages);
    g_free(request->file);
    g_strfreev(request->channels);
    g_free(request->prefix);
    g_strfreev(request->args);
    g_strfreev(request->extras);
    g_strfreev(request->groups);
    g_free(request->environment);
    g_free(request->project);
    *request = (InstallRequest){ 0 };
}

json_t *install_request_describe(const InstallRequest *request, const InstallContext *context,
                                 GError **error)
{
    json_auto_t *inputs =
        json_pack("{s:[o, o, o, o, o]}", request->installer->name,
                  json_from_strv((const char *const *)request->packages), json_text(request->file),
                  json_from_strv((const char *const *)request->channels),
                  json_text(request->prefix), json_from_strv((const char *const *)request->args));
    json_t *described = json_ensure_object(inputs, "described");
    if (request->extras || request->groups || request->environment)
        json_object_set_new(described, "part",
                            json_pack("[o, o, o]",
                                      json_from_strv((const char *const *)request->extras),
                                      json_from_strv((const char *const *)request->groups),
                                      json_text(request->environment)));
    return request->installer->describe(request, context, described, error)
               ? g_steal_pointer(&inputs)
               : NULL;
}

bool install_check_versions(const InstallContext *context, const json_t *current, GError **error)
{
    json_auto_t *changed = pins_list_changed(context->pins, current);
    if (!json_array_size(changed))
        return true;
    g_autoptr(GString) mismatch = g_string_new("the locked versions cannot be had, only ");
    PINS_FOR_EACH (pin, changed)
        g_string_append_printf(mismatch, "%s%s %s (locked: %s)", pin.index ? ", " : "", pin.name,
                               pins_find(current, pin.name).version, pin.version);
    if (g_strcmp0(*context->mismatch, mismatch->str) == 0)
        return true;
    text_assign(context->mismatch, mismatch->str);
    error_set(error, ERROR_USAGE, "%s", mismatch->str);
    return error_hint(error, "run 'cukiln lock --update %s', or use a dated snapshot as the mirror",
                      pins_get(changed, 0).name);
}
