#include "builder/install/pip/requirement.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "support/text.h"

#define NAME "[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
#define EXTRAS "\\[[\\w\\s.,-]*\\]"
#define VERSION "(?:===?|[<>!~]=|[<>])\\s*[\\w.*+!-]+"
#define VERSIONS "\\(?\\s*" VERSION "(?:\\s*,\\s*" VERSION ")*\\s*,?\\s*\\)?"
#define ARCHIVE "\\.(whl|zip|tar|tgz|tar\\.(gz|bz2|xz))"

/* The groups of the first match, from index 1, with "" for those that took no part; or NULL. */
static GStrv split_by(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, text, 0, &match))
        return NULL;
    GStrv groups = g_match_info_fetch_all(match);
    while ((int)g_strv_length(groups) <= g_regex_get_capture_count(regex))
        strv_append(&groups, "");
    return groups;
}

static char *normalise_name(const char *name)
{
    g_autofree char *lower = g_ascii_strdown(name, -1);
    return text_replace(lower, "[-_.]+", "-");
}

bool requirement_place_is_url(const char *place)
{
    return g_regex_match_simple("^(?!file:)([a-z][a-z0-9+.-]*://|\\$\\{)", place,
                                G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

bool requirement_path_is_archive(const char *path)
{
    return text_matches(path, ARCHIVE "$");
}

char *requirement_place_to_path(const char *place)
{
    g_auto(GStrv) url = split_by("^file:(?://(?:localhost)?)?([^#]*)", place);
    return (url ? g_uri_unescape_string(url[1], NULL) : NULL) ?: g_strdup(place);
}

char *requirement_path_to_url(const char *path, const char *context_dir)
{
    g_autofree char *absolute = g_canonicalize_filename(path, context_dir);
    g_autofree char *escaped = g_uri_escape_string(absolute, "/+", FALSE);
    return g_strconcat("file://", escaped, NULL);
}

static void set_place(PipRequirement *requirement, const char *place)
{
    g_auto(GStrv) egg = split_by("[#&]egg=(" NAME ")(" EXTRAS ")?", place);
    g_auto(GStrv) extras = split_by("^(.+)(" EXTRAS ")$", place);
    if (egg && !requirement->name)
        requirement->name = normalise_name(egg[1]);
    if (extras || (egg && *egg[2]))
        text_assign(&requirement->extras, extras ? extras[2] : egg[2]);
    if (extras)
        place = extras[1];

    if (requirement_place_is_url(place))
        requirement->url = g_strdup(place);
    else
        requirement->path = requirement_place_to_path(place);
}

static bool is_place(const char *text)
{
    return requirement_place_is_url(text) ||
           g_regex_match_simple("^\\.|^file:|/|" ARCHIVE "(\\[.*\\])?$", text, G_REGEX_RAW, 0);
}

static bool refuse_requirement(const char *text, GError **error)
{
    g_autofree char *shown = url_without_credentials(text);
    error_set(error, ERROR_USAGE, "'%s' is not a requirement", shown);
    if (strstr(text, "${"))
        return error_hint(error, "set that variable in the 'env' of the step or the recipe");
    if (g_regex_match_simple("^" NAME "\\s*=\\s*\\d", text, G_REGEX_RAW, 0))
        return error_hint(error, "pip writes NAME==VERSION; a single '=' is conda's form");
    return error_hint(error, "write NAME, NAME==VERSION, a URL or ./PATH, one to a line, and "
                             "start comments with '#'");
}

PipRequirement *requirement_parse(const char *text, GError **error)
{
    g_autoptr(PipRequirement) requirement = g_new0(PipRequirement, 1);
    /* A URL may hold a semicolon, so there a marker's has a space beside it. */
    g_auto(GStrv) halves = split_by(strstr(text, "://") ? "^\\s*(.*?)\\s*(?:(?:\\s;|;\\s)(.*))?$"
                                                        : "^\\s*(.*?)\\s*(?:;(.*))?$",
                                    text);
    const char *subject = halves ? halves[1] : "";
    requirement->marker = g_strstrip(g_strdup(halves ? halves[2] : ""));

    g_auto(GStrv) named =
        split_by("^(" NAME ")\\s*(" EXTRAS ")?\\s*(?:@\\s*(\\S.*)|(" VERSIONS "))?$", subject);
    if (named && (*named[3] || !is_place(subject))) {
        requirement->name = normalise_name(named[1]);
        requirement->extras = g_strdup(named[2]);
        requirement->versions = g_strdup(named[4]);
        if (*named[3])
            set_place(requirement, named[3]);
    } else if (is_place(subject)) {
        requirement->extras = g_strdup("");
        requirement->versions = g_strdup("");
        set_place(requirement, subject);
    } else {
        refuse_requirement(text, error);
        return NULL;
    }
    return g_steal_pointer(&requirement);
}

void requirement_free(PipRequirement *requirement)
{
    if (!requirement)
        return;
    g_free(requirement->name);
    g_free(requirement->extras);
    g_free(requirement->versions);
    g_free(requirement->marker);
    g_free(requirement->url);
    g_free(requirement->path);
    g_strfreev(requirement->hashes);
    g_free(requirement);
}

char *requirement_format(const PipRequirement *requirement, const char *context_dir)
{
    g_autofree char *place = requirement->path
                                 ? requirement_path_to_url(requirement->path, context_dir)
                                 : g_strdup(requirement->url);
    GString *line = g_string_new(requirement->editable ? "-e " : "");
    if (!place)
        g_string_append_printf(line, "%s%s%s", requirement->name, requirement->extras,
                               requirement->versions);
    else if (requirement->name && !requirement->editable)
        g_string_append_printf(line, "%s%s @ %s", requirement->name, requirement->extras, place);
    else
        g_string_append_printf(line, "%s%s", place, requirement->extras);
    if (*requirement->marker)
        g_string_append_printf(line, " ; %s", requirement->marker);
    return g_string_free(line, FALSE);
}
