#include "builder/install/conda/pins.h"

#include "builder/cuda/version.h"
#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/pins.h"
#include "support/redact.h"
#include "support/text.h"

/* The channel's address, from that of one of its packages. */
static char *dup_channel_url(const json_t *record)
{
    g_autofree char *subdir = g_path_get_dirname(json_get_text(record, "url") ?: "");
    g_autofree char *channel = g_path_get_dirname(subdir);
    return url_without_credentials(channel);
}

static json_t *pin_of_record(const CondaSession *session, const json_t *record)
{
    g_autofree char *url = dup_channel_url(record);
    g_autofree char *channel = conda_channels_dup_name(session->channels, url);
    json_t *pin = json_pack(
        "{s:O?, s:O?, s:O?, s:s, s:O?}", "name", json_object_get(record, "name"), "version",
        json_object_get(record, "version"), "build", json_object_get(record, "build"), "channel",
        channel, "subdir", json_object_get(record, "subdir"));
    if (g_str_has_suffix(json_get_text(record, "url") ?: "", ".tar.bz2"))
        json_object_set_new(pin, "format", json_string("tar.bz2"));
    json_object_set(pin, "size", json_object_get(record, "size"));
    for (const char *const *hash = STRINGS("sha256", "md5"); *hash; hash++) {
        if (json_string_length(json_object_get(record, *hash)))
            json_object_set(pin, *hash, json_object_get(record, *hash));
    }
    return pin;
}

static json_t *pins_of_urls(const CondaSession *session)
{
    json_t *pins = json_deep_copy(session->input->urls), *pin;
    size_t i;
    json_array_foreach (pins, i, pin) {
        g_autofree char *name =
            conda_channels_dup_name(session->channels, json_get_text(pin, "channel"));
        json_object_set_new(pin, "channel", json_text(name));
        if (g_str_equal(json_get_text(pin, "format"), "conda"))
            json_object_del(pin, "format");
    }
    return pins;
}

json_t *conda_look_up(const CondaSession *session, const json_t *pins, GStrv channels,
                      GError **error)
{
    g_auto(GStrv) args = g_strdupv((GStrv)STRINGS("search"));
    size_t i;
    json_t *item;
    json_array_foreach (pins, i, item) {
        if (!pins_find(pins, json_get_text(item, "name")))
            continue;
        if (!conda_pin_check(item, error))
            return NULL;
        g_autofree char *spec = conda_package_dup_spec(item);
        strv_append(&args, spec);
    }
    if (!args[1])
        return json_array();
    MicromambaCall call = { (const char *const *)args, (const char *const *)channels };
    json_auto_t *answer = micromamba_ask(session, &call, error);
    if (!answer)
        return NULL;

    json_t *records = json_array();
    json_array_foreach (json_object_get(json_object_get(answer, "result"), "pkgs"), i, item) {
        const char *name = json_get_text(item, "name");
        if (!conda_same_build(item, pins_find(pins, name)) || pins_find(records, name))
            continue;
        g_autofree char *url = dup_channel_url(item);
        json_object_set_new(item, "channel", json_text(url));
        json_object_set(item, "requested_spec", json_object_get(pins_find(pins, name), "spec"));
        json_array_append(records, item);
    }
    return records;
}

GStrv conda_pins_dup_channels(const CondaSession *session, const json_t *pins)
{
    GStrv urls = g_new0(char *, 1);
    size_t i;
    json_t *pin;
    json_array_foreach (pins, i, pin) {
        const char *name = json_get_text(pin, "channel");
        g_autofree char *url = name ? conda_channels_dup_url(session->channels, name, NULL) : NULL;
        if (url && !g_strv_contains((const char *const *)urls, url))
            strv_append(&urls, url);
    }
    return urls;
}

/*
 * A new minor version of Python moves site-packages, and with it every noarch package. And
 * micromamba cannot work in a prefix that has pip or uv but, for the moment, no Python.
 */
static bool must_relink(const json_t *record, const json_t *old_python, const json_t *new_python)
{
    if (!old_python || conda_same_build(old_python, new_python))
        return false;
    Version minor = version_cut(version_scan(json_get_text(old_python, "version")), 2);
    return g_strv_contains(STRINGS("pip", "uv"), json_get_text(record, "name")) ||
           (g_strcmp0(json_get_text(record, "noarch"), "python") == 0 &&
            !version_has_prefix(version_scan(json_get_text(new_python, "version")), minor));
}

static void note_spec(json_t *pin, GStrv specs)
{
    for (; *specs; specs++) {
        g_autofree char *bare = url_without_credentials(*specs);
        g_autofree char *spec = redact_path_tokens(bare);
        if (conda_specs_name(STRINGS(spec), json_get_text(pin, "name")))
            json_object_set_new(pin, "spec", json_text(spec));
    }
}

json_t *conda_pin_changes(const CondaSession *session, const json_t *before, const json_t *after)
{
    json_t *pins = json_array(), *record;
    size_t i;
    json_array_foreach (after, i, record) {
        if (conda_same_build(record, pins_find(before, json_get_text(record, "name"))) &&
            !must_relink(record, pins_find(before, "python"), pins_find(after, "python")))
            continue;
        json_t *pin = pin_of_record(session, record);
        note_spec(pin, session->input->specs);
        json_array_append_new(pins, pin);
    }
    json_array_foreach (before, i, record) {
        const char *name = json_get_text(record, "name");
        if (!pins_find(after, name))
            json_object_set_new(pins_add(pins, name, json_get_text(record, "version")), "removed",
                                json_true());
    }
    pins_sort(pins);
    return pins;
}

json_t *conda_pin_urls(const CondaSession *session, GError **error)
{
    json_auto_t *pins = pins_of_urls(session);
    json_auto_t *unhashed = json_array();
    size_t i;
    json_t *item;
    json_array_foreach (pins, i, item) {
        if (!json_object_get(item, "sha256") && !json_object_get(item, "md5"))
            json_array_append(unhashed, item);
    }
    g_auto(GStrv) channels = conda_pins_dup_channels(session, unhashed);
    json_auto_t *records = conda_look_up(session, unhashed, channels, error);
    if (!records)
        return NULL;
    json_array_foreach (unhashed, i, item) {
        const json_t *record = pins_find(records, json_get_text(item, "name"));
        if (!record) {
            error_set(error, ERROR_FAILED, "channel '%s' does not list %s %s",
                      json_get_text(item, "channel"), json_get_text(item, "name"),
                      json_get_text(item, "version"));
            error_hint(error, "end its URL with '#' and the package's SHA-256");
            return NULL;
        }
        json_auto_t *found = pin_of_record(session, record);
        json_object_del(found, "format");
        json_object_update_missing(item, found);
    }
    return g_steal_pointer(&pins);
}
