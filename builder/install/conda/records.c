#include "builder/install/conda/records.h"

#include <string.h>

#include "builder/cuda/version.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "support/redact.h"
#include "support/text.h"

/* The history lists each command's specs in Python's notation, or in JSON. The latest counts. */
static void read_requested_specs(const Rootfs *rootfs, const char *folder, const json_t *records)
{
    g_autofree char *path = g_build_filename(folder, "history", NULL);
    g_autofree char *history = rootfs_read_text(rootfs, path, NULL);
    g_auto(GStrv) lines = text_split_lines(history ?: "");
    g_autoptr(GRegex) quoted = g_regex_new("(['\"])((?:\\\\.|(?!\\1).)+)\\1", G_REGEX_RAW, 0, NULL);
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(*line, "# update specs:"))
            continue;
        g_autoptr(GMatchInfo) match = NULL;
        for (bool found = g_regex_match(quoted, *line, 0, &match); found;
             found = g_match_info_next(match, NULL)) {
            g_autofree char *escaped = g_match_info_fetch(match, 2);
            g_autofree char *spec = g_strcompress(escaped);
            g_autofree char *name = conda_spec_dup_name(spec);
            json_object_set_new(pins_find(records, name).json, "requested_spec", json_text(spec));
        }
    }
}

json_t *conda_records_read(const Rootfs *rootfs, const char *prefix, GError **error)
{
    json_auto_t *records = json_array();
    g_autofree char *folder = g_build_filename(prefix, "conda-meta", NULL);
    g_autoptr(GPtrArray) names = rootfs_list(rootfs, folder, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        if (!g_str_has_suffix(names->pdata[i], ".json"))
            continue;
        g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
        g_autofree char *text = rootfs_read_text(rootfs, path, error);
        json_auto_t *record = text ? json_parse(text, strlen(text), error) : NULL;
        if (!record) {
            error_wrap(error, "cannot read the image's '%s'", path);
            return NULL;
        }
        json_object_del(record, "files");
        json_object_del(record, "paths_data");
        if (pin_of(record).name && pin_of(record).version)
            json_array_append(records, record);
    }
    pins_sort(records);
    read_requested_specs(rootfs, folder, records);
    return g_steal_pointer(&records);
}

/* `unseen` maps names to records, and loses each as it is visited, which also ends cycles. */
static void visit(json_t *unseen, const char *name, json_t *closure)
{
    json_auto_t *record = json_incref(json_object_get(unseen, name));
    if (!record)
        return;
    json_object_del(unseen, name);
    g_auto(GStrv) needs = json_to_strv(json_object_get(record, "depends"));
    for (char **need = needs; *need; need++) {
        g_autofree char *needed = conda_spec_dup_name(*need);
        visit(unseen, needed, closure);
    }
    json_array_append(closure, record);
}

json_t *conda_records_closure(const json_t *records, const char *const *names)
{
    json_auto_t *unseen = json_object();
    PINS_FOR_EACH (record, records)
        json_object_set(unseen, record.name, record.json);
    json_t *closure = json_array();
    for (; *names; names++) {
        g_autofree char *name = conda_spec_dup_name(*names);
        visit(unseen, name, closure);
    }
    return closure;
}

GStrv conda_records_dup_names(const json_t *records)
{
    GStrv names = g_new0(char *, 1);
    PINS_FOR_EACH (record, records)
        strv_append(&names, record.name);
    return names;
}

bool conda_record_needs(Pin record, const char *name)
{
    g_auto(GStrv) needs = json_to_strv(json_object_get(record.json, "depends"));
    return conda_specs_name((const char *const *)needs, name);
}

bool conda_same_build(Pin a, Pin b)
{
    g_autofree char *left = conda_package_dup_id(a), *right = conda_package_dup_id(b);
    bool both_hashed = a.sha256 && *a.sha256 && b.sha256 && *b.sha256;
    return a.json && b.json && g_str_equal(left, right) &&
           (!both_hashed || g_str_equal(a.sha256, b.sha256));
}

/* The channel's address, from that of one of its packages. */
static char *dup_channel_url(Pin record)
{
    g_autofree char *subdir = g_path_get_dirname(record.url ?: "");
    g_autofree char *channel = g_path_get_dirname(subdir);
    return url_without_credentials(channel);
}

static json_t *pin_of_record(const CondaSession *session, Pin record)
{
    g_autofree char *url = dup_channel_url(record);
    g_autofree char *channel = conda_channels_dup_name(session->channels, url);
    json_t *pin =
        json_pack("{s:s?, s:s?, s:s?, s:s, s:s?}", "name", record.name, "version", record.version,
                  "build", record.build, "channel", channel, "subdir", record.subdir);
    if (g_str_has_suffix(record.url ?: "", ".tar.bz2"))
        json_object_set_new(pin, "format", json_string("tar.bz2"));
    json_object_set(pin, "size", json_object_get(record.json, "size"));
    for (const char *const *hash = STRINGS("sha256", "md5"); *hash; hash++) {
        if (json_string_length(json_object_get(record.json, *hash)))
            json_object_set(pin, *hash, json_object_get(record.json, *hash));
    }
    return pin;
}

static json_t *pins_of_urls(const CondaSession *session)
{
    json_t *pins = json_deep_copy(session->input->urls);
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *name = conda_channels_dup_name(session->channels, pin.channel);
        json_object_set_new(pin.json, "channel", json_text(name));
        if (g_str_equal(pin.format, "conda"))
            json_object_del(pin.json, "format");
    }
    return pins;
}

json_t *conda_look_up(const CondaSession *session, const json_t *pins, GStrv channels,
                      GError **error)
{
    g_auto(GStrv) args = g_strdupv((GStrv)STRINGS("search"));
    PINS_FOR_EACH (pin, pins) {
        if (pin.removed)
            continue;
        if (!conda_pin_check(pin, error))
            return NULL;
        g_autofree char *spec = conda_package_dup_spec(pin);
        strv_append(&args, spec);
    }
    if (!args[1])
        return json_array();
    MicromambaCall call = { (const char *const *)args, (const char *const *)channels };
    json_auto_t *answer = micromamba_ask(session, &call, error);
    if (!answer)
        return NULL;

    json_t *records = json_array();
    PINS_FOR_EACH (record, json_object_get(json_object_get(answer, "result"), "pkgs")) {
        Pin pin = pins_find(pins, record.name);
        if (!conda_same_build(record, pin) || pins_have(records, record.name))
            continue;
        g_autofree char *url = dup_channel_url(record);
        json_object_set_new(record.json, "channel", json_text(url));
        if (pin.spec)
            json_object_set_new(record.json, "requested_spec", json_text(pin.spec));
        json_array_append(records, record.json);
    }
    return records;
}

GStrv conda_pins_dup_channels(const CondaSession *session, const json_t *pins)
{
    GStrv urls = g_new0(char *, 1);
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *url =
            pin.channel ? conda_channels_dup_url(session->channels, pin.channel, NULL) : NULL;
        if (url && !g_strv_contains((const char *const *)urls, url))
            strv_append(&urls, url);
    }
    return urls;
}

/*
 * A new minor version of Python moves site-packages, and with it every noarch package. And
 * micromamba cannot work in a prefix that has pip or uv but, for the moment, no Python.
 */
static bool must_relink(Pin record, Pin old_python, Pin new_python)
{
    if (!old_python.json || conda_same_build(old_python, new_python))
        return false;
    Version minor = version_cut(version_scan(old_python.version), 2);
    return g_strv_contains(STRINGS("pip", "uv"), record.name) ||
           (g_strcmp0(json_get_text(record.json, "noarch"), "python") == 0 &&
            !version_has_prefix(version_scan(new_python.version), minor));
}

static void note_spec(json_t *pin, GStrv specs)
{
    for (; *specs; specs++) {
        g_autofree char *bare = url_without_credentials(*specs);
        g_autofree char *spec = redact_path_tokens(bare);
        if (conda_specs_name(STRINGS(spec), pin_of(pin).name))
            json_object_set_new(pin, "spec", json_text(spec));
    }
}

json_t *conda_pin_changes(const CondaSession *session, const json_t *before, const json_t *after)
{
    json_t *pins = json_array();
    PINS_FOR_EACH (record, after) {
        if (conda_same_build(record, pins_find(before, record.name)) &&
            !must_relink(record, pins_find(before, "python"), pins_find(after, "python")))
            continue;
        json_t *pin = pin_of_record(session, record);
        note_spec(pin, session->input->specs);
        json_array_append_new(pins, pin);
    }
    PINS_FOR_EACH (record, before) {
        if (!pins_have(after, record.name))
            json_object_set_new(pins_add(pins, record.name, record.version), "removed",
                                json_true());
    }
    pins_sort(pins);
    return pins;
}

json_t *conda_pin_urls(const CondaSession *session, GError **error)
{
    json_auto_t *pins = pins_of_urls(session);
    json_auto_t *unhashed = json_array();
    PINS_FOR_EACH (pin, pins) {
        if (!pin.sha256 && !pin.md5)
            json_array_append(unhashed, pin.json);
    }
    g_auto(GStrv) channels = conda_pins_dup_channels(session, unhashed);
    json_auto_t *records = conda_look_up(session, unhashed, channels, error);
    if (!records)
        return NULL;
    PINS_FOR_EACH (pin, unhashed) {
        Pin record = pins_find(records, pin.name);
        if (!record.json) {
            error_set(error, ERROR_FAILED, "channel '%s' does not list %s %s", pin.channel,
                      pin.name, pin.version);
            error_hint(error, "end its URL with '#' and the package's SHA-256");
            return NULL;
        }
        json_auto_t *found = pin_of_record(session, record);
        json_object_del(found, "format");
        json_object_update_missing(pin.json, found);
    }
    return g_steal_pointer(&pins);
}
