#include "builder/install/conda/channels.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/redact.h"
#include "support/text.h"

struct CondaChannels {
    json_t *builtin;
    json_t *image;
    json_t *site;
    const Sandbox *sandbox;
    json_t *learnt; /* name -> URL */
};

CondaChannels *conda_channels_new(json_t *builtin, json_t *image, json_t *site,
                                  const Sandbox *sandbox)
{
    CondaChannels *channels = g_new0(CondaChannels, 1);
    *channels = (CondaChannels){ .builtin = json_incref(builtin),
                                 .image = json_incref(image),
                                 .site = json_incref(site),
                                 .sandbox = sandbox,
                                 .learnt = json_object() };
    return channels;
}

void conda_channels_free(CondaChannels *channels)
{
    if (!channels)
        return;
    json_decref(channels->builtin);
    json_decref(channels->image);
    json_decref(channels->site);
    json_decref(channels->learnt);
    g_free(channels);
}

static const json_t *get_setting(const CondaChannels *channels, const json_t *settings,
                                 const char *key)
{
    return json_object_get(settings, key) ?: json_object_get(channels->builtin, key);
}

static char *dup_trimmed(const char *url)
{
    size_t length = strlen(url);
    while (length && url[length - 1] == '/')
        length--;
    return g_strndup(url, length);
}

/* The channels that a name such as "defaults" stands for; NULL for an ordinary name. */
static const json_t *get_members(const CondaChannels *channels, const json_t *settings,
                                 const char *name)
{
    const json_t *members =
        json_object_get(json_object_get(settings, "custom_multichannels"), name);
    if (!members && g_str_equal(name, "defaults"))
        return get_setting(channels, settings, "default_channels");
    return members;
}

/* The member that "defaults/main" or "pkgs/main" means, or NULL. */
static const char *find_member(const CondaChannels *channels, const json_t *settings,
                               const char *name)
{
    const char *tail = strchr(name, '/');
    g_autofree char *head = g_strndup(name, strcspn(name, "/"));
    const json_t *members =
        tail ? get_members(channels, settings, g_str_equal(head, "pkgs") ? "defaults" : head)
             : NULL;
    size_t i;
    json_t *member;
    json_array_foreach (members, i, member) {
        g_autofree char *url = dup_trimmed(json_string_value(member) ?: "");
        if (strstr(url, "://") && g_str_has_suffix(url, tail))
            return json_string_value(member);
    }
    return NULL;
}

/* As micromamba does it. ${ID} stays. */
static char *resolve(const CondaChannels *channels, const json_t *settings, const char *name)
{
    if (strstr(name, "://") || g_str_has_prefix(name, "${"))
        return dup_trimmed(name);
    if (*name == '/')
        return g_build_path("/", "file:///", name, NULL);
    const json_t *mirrors = json_object_get(json_object_get(settings, "mirrored_channels"), name);
    const char *url =
        json_string_value(json_array_get(mirrors, 0)) ?: find_member(channels, settings, name);
    if (url)
        return dup_trimmed(url);

    const json_t *custom = json_object_get(settings, "custom_channels");
    g_autofree char *head = g_strndup(name, strcspn(name, "/"));
    const char *server = json_get_text(custom, name) ?: json_get_text(custom, head);
    g_autofree char *base = dup_trimmed(
        server ?: json_string_value(get_setting(channels, settings, "channel_alias")) ?: "");
    g_autofree char *joined = g_strconcat(base, "/", name, NULL);
    return dup_trimmed(joined);
}

static char *dup_public(const CondaChannels *channels, const char *url)
{
    g_autofree char *bare = url_without_credentials(url);
    g_autofree char *redacted = index_auth_redact(channels->sandbox, bare);
    g_autofree char *tokenless = redact_path_tokens(redacted);
    return dup_trimmed(tokenless);
}

/* The name under which these settings reach a URL without credentials, or NULL. */
static char *find_name(const CondaChannels *channels, const json_t *settings, const char *url)
{
    g_autofree char *leaf = g_path_get_basename(url);
    g_autofree char *member = g_strconcat("defaults/", leaf, NULL);
    g_autofree char *member_url = resolve(channels, settings, member);
    g_autofree char *public_member_url = dup_public(channels, member_url);
    if (g_str_equal(public_member_url, url))
        return g_steal_pointer(&member);

    const char *alias = json_string_value(get_setting(channels, settings, "channel_alias"));
    g_autofree char *server = dup_public(channels, alias ?: "");
    size_t length = strlen(server);
    return g_str_has_prefix(url, server) && url[length] == '/' ? g_strdup(url + length + 1) : NULL;
}

char *conda_channels_dup_name(const CondaChannels *channels, const char *url)
{
    g_autofree char *wanted = dup_public(channels, url);
    const char *name;
    json_t *learnt;
    json_object_foreach (channels->learnt, name, learnt) {
        g_autofree char *known = dup_public(channels, json_string_value(learnt));
        if (g_str_equal(known, wanted))
            return g_strdup(name);
    }
    return find_name(channels, channels->builtin, wanted)
               ?: find_name(channels, channels->site, wanted) ?: g_strdup(wanted);
}

static bool learn_one(CondaChannels *channels, const char *name, const char *written,
                      GError **error)
{
    g_autofree char *resolved = resolve(channels, channels->site, written);
    g_autofree char *url = index_auth_expand(channels->sandbox, resolved, error);
    if (!url)
        return false;
    g_autofree char *own_name = name ? g_strdup(name) : conda_channels_dup_name(channels, url);
    /* A plain address on the default server stands for its name, so that mirrors apply to it. */
    g_autofree char *public_url = dup_public(channels, url);
    if (!name && g_str_equal(public_url, url))
        return true;
    if (!json_object_get(channels->learnt, own_name))
        json_object_set_new(channels->learnt, own_name, json_string_nocheck(url));
    return true;
}

static bool is_address(const char *channel)
{
    return strstr(channel, "://") || *channel == '/';
}

bool conda_channels_learn(CondaChannels *channels, const char *written, GError **error)
{
    if (*written == '.') {
        error_set(error, ERROR_USAGE, "channel '%s' is a relative path", written);
        return error_hint(error, "copy the folder into the image, and give its absolute path");
    }
    const json_t *members = get_members(channels, channels->site, written);
    if (!members)
        return learn_one(channels, is_address(written) ? NULL : written, written, error);

    g_auto(GStrv) list = json_to_strv(members);
    for (char **member = list; *member; member++) {
        g_autofree char *leaf = g_path_get_basename(*member);
        g_autofree char *name = g_strconcat(written, "/", leaf, NULL);
        if (!learn_one(channels, is_address(*member) ? name : *member, *member, error))
            return false;
    }
    return true;
}

char *conda_channels_dup_url(const CondaChannels *channels, const char *name, GError **error)
{
    g_autofree char *public = dup_public(channels, name);
    const char *learnt =
        json_get_text(channels->learnt, name) ?: json_get_text(channels->learnt, public);
    if (learnt)
        return g_strdup(learnt);
    g_autofree char *resolved = resolve(channels, channels->site, name);
    return index_auth_expand(channels->sandbox, resolved, error);
}

char *conda_channels_dup_home(const CondaChannels *channels, const char *name)
{
    g_autofree char *url = resolve(channels, channels->image, name);
    return dup_public(channels, url);
}
