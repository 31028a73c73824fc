#include "builder/install/apt_settings.h"

#include <string.h>
#include <sys/stat.h>

#include "builder/install/index_auth.h"
#include "builder/install/pins.h"
#include "support/embed.h"
#include "support/file.h"
#include "support/progress.h"
#include "support/spawn.h"
#include "support/text.h"

EMBED_FILE(apt_config, "builder/install/data/apt.conf");

/* Debian's or Ubuntu's own archive. Debian keeps security updates in another, beside it. */
#define ARCHIVE_URL                                                                                \
    "\\bhttps?://([^/\\s]+\\.)?(debian|ubuntu)\\.\\w+/"                                            \
    "(debian|ubuntu)(-ports|(?<security>-security))?/?(?!\\S)"

static bool write_text(int dir, const char *path, const char *text, GError **error)
{
    return file_write(dir, path, text, strlen(text), 0600, error);
}

/* Many sites give their proxy to apt alone. A host without apt has nothing to lend. */
static void append_host_proxies(GString *config)
{
    const char *const *argv = STRINGS("apt-config", "dump", "--no-empty", "Acquire::http::Proxy",
                                      "Acquire::https::Proxy");
    g_auto(SpawnResult) settings = { 0 };
    if (spawn_try(&(Spawn){ argv }, &settings, NULL))
        g_string_append(config, settings.output);
}

/* Unlike the other installers, apt ignores a machine over plain HTTP unless it is named so. */
static bool write_logins(int dir, const char *netrc, GError **error)
{
    g_autofree char *plain =
        text_replace(netrc, "(?<!\\S)machine\\s+(?=[^/\\s]+\\s)", "machine http://");
    g_autofree char *both = g_strconcat(plain, "\n", netrc, "\n", NULL);
    return write_text(dir, "auth.conf", both, error);
}

/* apt decodes a source before splitting it, so a '/' in a password would end the host's name. */
static char *move_login(const char *mirror, GString *netrc)
{
    g_auto(GStrv) parts =
        g_regex_split_simple("(?<=://)([^/\\s:]*):?([^/\\s]*)@([^/\\s]+)", mirror, G_REGEX_RAW, 0);
    if (g_strv_length(parts) < 4)
        return g_strdup(mirror);
    g_autofree char *user = g_uri_unescape_string(parts[1], NULL);
    g_autofree char *password = g_uri_unescape_string(parts[2], NULL);
    g_string_append_printf(netrc, "machine %s", parts[3]);
    if (*parts[1])
        g_string_append_printf(netrc, " login %s", user ?: parts[1]);
    if (*parts[2])
        g_string_append_printf(netrc, " password %s", password ?: parts[2]);
    g_string_append_c(netrc, '\n');
    return g_strconcat(parts[0], parts[3], parts[4], NULL);
}

typedef struct {
    GPtrArray *urls; /* of mirrors, with no slash at the end */
    GRegex *archive;
    bool found_archive;
} Redirection;

static gboolean append_mirror(const GMatchInfo *match, GString *result, void *url)
{
    g_autofree char *security = g_match_info_fetch_named(match, "security");
    g_string_append_printf(result, "%s%s", (char *)url, security ?: "");
    return FALSE;
}

/* Repeats each of the distribution's entries for each mirror, with its suites and key. */
static char *redirect_sources(Redirection *redirection, const char *text, const char *separator)
{
    g_autofree char *bare = text_replace(text, "(?m)^#.*\n?", "");
    g_auto(GStrv) entries = g_strsplit(bare, separator, -1);
    g_autoptr(GPtrArray) kept = text_array_new();
    for (char **entry = entries; *entry; entry++) {
        if (!g_regex_match(redirection->archive, *entry, 0, NULL)) {
            g_ptr_array_add(kept, g_strdup(*entry));
            continue;
        }
        redirection->found_archive = true;
        for (guint i = 0; i < redirection->urls->len; i++)
            g_ptr_array_add(kept,
                            g_regex_replace_eval(redirection->archive, *entry, -1, 0, 0,
                                                 append_mirror, redirection->urls->pdata[i], NULL));
    }
    return text_array_join(kept, separator);
}

static bool write_image_sources(int dir, const Rootfs *rootfs, GPtrArray *urls, GError **error)
{
    g_autoptr(GRegex) archive = g_regex_new(ARCHIVE_URL, G_REGEX_RAW, 0, NULL);
    Redirection redirection = { urls, archive };
    g_autoptr(GPtrArray) files = rootfs_glob(rootfs, "/etc/apt/sources.list");
    g_ptr_array_extend_and_steal(files, rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.list"));
    g_ptr_array_extend_and_steal(files, rootfs_glob(rootfs, "/etc/apt/sources.list.d/*.sources"));
    for (guint i = 0; i < files->len; i++) {
        g_autofree char *text = rootfs_read_text(rootfs, files->pdata[i], error);
        if (!text)
            return false;
        bool stanzas = g_str_has_suffix(files->pdata[i], ".sources");
        g_autofree char *redirected = redirect_sources(&redirection, text, stanzas ? "\n\n" : "\n");
        g_autofree char *path =
            g_strdup_printf("sources/%u-%s", i, strrchr(files->pdata[i], '/') + 1);
        if (!write_text(dir, path, redirected, error))
            return false;
    }
    if (urls->len && !redirection.found_archive)
        progress_warn(
            "the apt mirror is not used, because the image's sources do not name Debian's "
            "or Ubuntu's archive; give it as 'deb URL SUITE COMPONENT'");
    return true;
}

/* A mirror is the URL of a copy of the distribution's archive, or a line of sources.list. */
static bool write_sources(int dir, const Sandbox *sandbox, const char *const *mirrors,
                          GString *netrc, GError **error)
{
    g_autoptr(GPtrArray) urls = text_array_new();
    g_autoptr(GString) lines = g_string_new(NULL);
    for (; *mirrors; mirrors++) {
        g_autofree char *expanded = index_auth_expand(sandbox, *mirrors, error);
        if (!expanded)
            return error_wrap(error, "the apt mirror");
        g_autofree char *mirror = move_login(expanded, netrc);
        if (g_str_has_prefix(mirror, "deb "))
            g_string_append_printf(lines, "%s\n", mirror);
        else
            g_ptr_array_add(urls,
                            g_strndup(mirror, strlen(mirror) - g_str_has_suffix(mirror, "/")));
    }
    return write_text(dir, "sources.list", lines->str, error) &&
           write_image_sources(dir, sandbox->rootfs, urls, error);
}

bool apt_settings_write(int dir, const Sandbox *sandbox, GError **error)
{
    for (const char *const *name = STRINGS("lists", "cache", "log", "sources"); *name; name++) {
        if (mkdirat(dir, *name, 0755) < 0)
            return error_errno(error, "cannot make apt's folder '%s'", *name);
    }
    g_autoptr(GString) config = g_string_new(apt_config);
    g_string_append(config, "Acquire::https::CaInfo \"" SANDBOX_CA_BUNDLE "\";\n");
    append_host_proxies(config);

    g_autoptr(GString) netrc = g_string_new(NULL);
    const char *const *mirrors = network_get_mirrors(sandbox->network, "apt");
    if (*mirrors) {
        if (!write_sources(dir, sandbox, mirrors, netrc, error))
            return false;
        g_string_append(config, "Dir::Etc::SourceList \"" APT_LENT_DIR "/sources.list\";\n"
                                "Dir::Etc::SourceParts \"" APT_LENT_DIR "/sources\";\n");
    }
    if (index_auth_get_netrc(sandbox)) {
        g_autofree char *secret = index_auth_expand(sandbox, "${netrc}", NULL);
        g_string_append(netrc, secret);
    }
    if (netrc->len)
        g_string_append(config, "Dir::Etc::netrc \"" APT_LENT_DIR "/auth.conf\";\n");
    return write_logins(dir, netrc->str, error) && write_text(dir, "apt.conf", config->str, error);
}

bool apt_settings_write_pins(int dir, const Rootfs *rootfs, const json_t *pins, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *name = text_make_printable(pin.name);
        g_autofree char *version = text_make_printable(pin.version);
        /* Above a target release's priority, and below what would downgrade a package. */
        g_string_append_printf(text, "Package: %s\nPin: version %s\nPin-Priority: 999\n\n", name,
                               version);
    }
    g_autofree char *own = rootfs_read_text(rootfs, "/etc/apt/preferences", NULL);
    return write_text(dir, "preferences", g_string_append(text, own ?: "")->str, error);
}
