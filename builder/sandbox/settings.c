#include "builder/sandbox/settings.h"

#include <sys/resource.h>

#include "support/progress.h"
#include "support/size.h"
#include "support/text.h"

#define HOST_NAME "[A-Za-z0-9_][A-Za-z0-9_.-]*"

void sandbox_settings_clear(SandboxSettings *settings)
{
    g_strfreev(settings->hosts);
    g_free(settings->hostname);
    g_clear_pointer(&settings->limits, g_array_unref);
}

static void add_host(SandboxSettings *settings, const char *address, const char *name)
{
    g_autofree char *line = g_strconcat(address, "\t", name, NULL);
    strv_append(&settings->hosts, line);
}

bool sandbox_settings_add_hosts(SandboxSettings *settings, const char *text, GError **error)
{
    g_auto(GStrv) pairs = g_strsplit(*text ? text : " ", ",", -1);
    for (char **pair = pairs; *pair; pair++) {
        g_autofree char *name = text_capture(*pair, "^(" HOST_NAME ")[:=]");
        g_autofree char *address = text_capture(*pair, "^[^:=]*[:=]\\[?([^\\]]*)\\]?\\z");
        /* Steps share the host's network. */
        if (g_strcmp0(address, "host-gateway") == 0)
            text_assign(&address, "127.0.0.1");
        if (!name || !address || !text_matches(address, "^[[:xdigit:].:]+\\z") ||
            !g_hostname_is_ip_address(address))
            return error_set(error, ERROR_USAGE, "'%s' is not NAME:ADDRESS, as db:10.0.0.7 is",
                             *pair);
        add_host(settings, address, name);
    }
    return true;
}

bool sandbox_settings_set_hostname(SandboxSettings *settings, const char *text, GError **error)
{
    if (!text_matches(text, "^" HOST_NAME "\\z") || strlen(text) > HOST_NAME_MAX)
        return error_set(error, ERROR_USAGE, "'%s' is not a host name", text);
    text_assign(&settings->hostname, text);
    add_host(settings, "127.0.0.1", text);
    return true;
}

/* To Docker, every unit is a power of 1024. */
bool sandbox_settings_set_shm_size(SandboxSettings *settings, const char *text, GError **error)
{
    g_autofree char *binary = text_replace(text, "(?i)([kmgt])i?b?$", "\\1iB");
    g_autofree char *with_unit = text_replace(binary, "(\\d)$", "\\1B");
    return g_str_equal(text, "0") || size_parse(with_unit, &settings->shm_size, NULL) ||
           error_set(error, ERROR_USAGE, "'%s' is not a size, as 2g is", text);
}

static bool parse_bound(const char *text, uint64_t *bound)
{
    *bound = RLIM_INFINITY;
    return g_strv_contains(STRINGS("-1", "unlimited"), text) ||
           g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT64, bound, NULL);
}

bool sandbox_settings_add_limit(SandboxSettings *settings, const char *text, GError **error)
{
    static const char *const names[RLIMIT_NLIMITS] = {
        [RLIMIT_CORE] = "core",         [RLIMIT_CPU] = "cpu",
        [RLIMIT_DATA] = "data",         [RLIMIT_FSIZE] = "fsize",
        [RLIMIT_LOCKS] = "locks",       [RLIMIT_MEMLOCK] = "memlock",
        [RLIMIT_MSGQUEUE] = "msgqueue", [RLIMIT_NICE] = "nice",
        [RLIMIT_NOFILE] = "nofile",     [RLIMIT_NPROC] = "nproc",
        [RLIMIT_RSS] = "rss",           [RLIMIT_RTPRIO] = "rtprio",
        [RLIMIT_RTTIME] = "rttime",     [RLIMIT_SIGPENDING] = "sigpending",
        [RLIMIT_STACK] = "stack",       [RLIMIT_AS] = "as",
    };
    g_auto(GStrv) parts = g_strsplit_set(text, "=:", 3);
    ResourceLimit limit = { 0 };
    while (limit.resource < RLIMIT_NLIMITS &&
           g_ascii_strcasecmp(names[limit.resource], parts[0] ?: ""))
        limit.resource++;
    if (limit.resource == RLIMIT_NLIMITS || !parts[1] || !parse_bound(parts[1], &limit.soft) ||
        !parse_bound(parts[2] ?: parts[1], &limit.hard) || limit.soft > limit.hard)
        return error_set(error, ERROR_USAGE, "'%s' is not NAME=SOFT[:HARD], as nofile=1024:4096 is",
                         text);

    /* Only the host's root may raise a hard limit, and most builds work within it. */
    struct rlimit now = { 0 };
    getrlimit((int)limit.resource, &now);
    if (limit.hard > now.rlim_max &&
        setrlimit((int)limit.resource, &(struct rlimit){ now.rlim_cur, limit.hard }) < 0) {
        progress_warn("this host allows %s up to %ju, so steps get no more", parts[0],
                      (uintmax_t)now.rlim_max);
        limit = (ResourceLimit){ limit.resource, MIN(limit.soft, now.rlim_max), now.rlim_max };
    }
    settings->limits = settings->limits ?: g_array_new(FALSE, FALSE, sizeof(ResourceLimit));
    g_array_append_val(settings->limits, limit);
    return true;
}
