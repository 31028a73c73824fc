#include "builder/install/conda/spec.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/text.h"

#define WORD "[\\w+!][\\w.+!]*"

/* An IPv6 address in a channel's URL has "::" too, so the last one counts. */
static const char *find_separator(const char *spec)
{
    return g_strrstr(spec, "::");
}

char *conda_spec_dup_name(const char *spec)
{
    const char *separator = find_separator(spec);
    const char *name = separator ? separator + 2 : spec;
    return g_ascii_strdown(name, (gssize)strcspn(name, " \t=<>!~[(;"));
}

char *conda_spec_dup_channel(const char *spec)
{
    const char *separator = find_separator(spec);
    if (!separator)
        return NULL;
    char *channel = g_strndup(spec, separator - spec);
    char *last = strrchr(channel, '/');
    if (last && g_strv_contains(STRINGS("/noarch", "/linux-64", "/linux-aarch64"), last))
        *last = '\0';
    return channel;
}

bool conda_specs_name(const char *const *specs, const char *name)
{
    for (; *specs; specs++) {
        g_autofree char *named = conda_spec_dup_name(*specs);
        if (g_str_equal(named, name))
            return true;
    }
    return false;
}

bool conda_spec_is_url(const char *spec)
{
    return g_regex_match_simple("://\\S*\\.(conda|tar\\.bz2)(#\\S*)?$", spec, 0, 0);
}

json_t *conda_url_to_pin(const char *url, GError **error)
{
    g_autoptr(GRegex) form =
        g_regex_new("^(?<channel>\\S+://\\S+)/(?<subdir>[\\w-]+)/(?<name>\\w[\\w.-]*)"
                    "-(?<version>[^-/]+)-(?<build>[^-/]+)\\.(?<format>conda|tar\\.bz2)"
                    "(?:#(?:(?:sha256:)?(?<sha256>[0-9a-f]{64})|(?<md5>[0-9a-f]{32})))?$",
                    0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(form, url, 0, &match)) {
        g_autofree char *shown = url_without_credentials(url);
        error_set(error, ERROR_USAGE, "'%s' is not the address of a conda package", shown);
        error_hint(error, "the form is CHANNEL/SUBDIR/NAME-VERSION-BUILD.conda#HASH");
        return NULL;
    }
    json_t *pin = json_object();
    for (const char *const *field =
             STRINGS("name", "version", "build", "channel", "subdir", "format", "sha256", "md5");
         *field; field++) {
        g_autofree char *text = g_match_info_fetch_named(match, *field);
        /* The "!" of an epoch and the "+" of a local version come encoded. */
        g_autofree char *decoded =
            text && !g_str_equal(*field, "channel") ? g_uri_unescape_string(text, "/") : NULL;
        if (text && *text)
            json_object_set_new(pin, *field, json_text(decoded ?: text));
    }
    return pin;
}

char *conda_package_dup_id(Pin package)
{
    return g_strdup_printf("%s-%s-%s", package.name ?: "", package.version ?: "",
                           package.build ?: "");
}

char *conda_package_dup_spec(Pin package)
{
    return g_strdup_printf("%s==%s=%s", package.name, package.version, package.build);
}

/* Only Python code has "py" in its build string: py312h7900ff3_0, pyhd8ed1ab_0. */
bool conda_is_python_code(Pin package)
{
    return package.build && strstr(package.build, "py");
}

char *conda_pin_dup_url(Pin pin, const char *channel_url)
{
    g_autofree char *id = conda_package_dup_id(pin);
    return g_strdup_printf("%s/%s/%s.%s", channel_url, pin.subdir, id, pin.format ?: "conda");
}

bool conda_pin_check(Pin pin, GError **error)
{
    static const struct {
        const char *field, *form;
        bool optional;
    } rules[] = {
        { "name", "^\\w[\\w.+-]*\\z" },
        { "version", "^" WORD "\\z" },
        { "build", "^[\\w.+!-]+\\z" },
        { "channel", "^\\S+\\z" },
        { "subdir", "^[\\w-]+\\z" },
        { "format", "^(conda|tar\\.bz2)\\z", true },
        { "sha256", "^[0-9a-f]{64}\\z", true },
        { "md5", "^[0-9a-f]{32}\\z", true },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
        const char *text = json_get_text(pin.json, rules[i].field);
        if (text ? !g_regex_match_simple(rules[i].form, text, 0, 0) : !rules[i].optional)
            return error_set(error, ERROR_USAGE, "conda package '%s' has no valid '%s'",
                             pin.name ?: "", rules[i].field);
    }
    return true;
}
