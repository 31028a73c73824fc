#include "builder/install/pip/pins.h"

#include <string.h>

#include "builder/install/index_auth.h"
#include "builder/install/pip/index.h"
#include "builder/install/python_site.h"
#include "support/redact.h"
#include "support/root.h"
#include "support/text.h"

/* The strings that `key` has in a part of a pylock file. Tools write each plainly, on one line. */
static GStrv list_values(const char *toml, const char *key)
{
    g_autofree char *pattern = g_strdup_printf("(?<![\\w-])%s *= *(?|\"([^\"]*)\"|'([^']*)')", key);
    return text_capture_all(toml ?: "", pattern);
}

static char *dup_first_value(const char *toml, const char *key)
{
    g_auto(GStrv) values = list_values(toml, key);
    return g_strdup(values[0]);
}

/* Without what may grant access: user, password and query. Nor a fragment. */
static char *dup_public_url(const char *url)
{
    return text_replace(url, "(?<=://)(?!git@)[^/]*@|[?#].*", "");
}

/* Nor a token among a file's folders. A repository takes a login instead. */
static char *dup_tokenless_url(const char *url)
{
    g_autofree char *shown = dup_public_url(url);
    return g_str_has_prefix(url, "git+") ? g_steal_pointer(&shown) : redact_path_tokens(shown);
}

/* The address of a file or repository as the user wrote it, if they did. */
static char *find_written_url(const PipJob *job, const char *public_url)
{
    g_autofree char *wanted = dup_tokenless_url(public_url);
    const GPtrArray *lists[] = { job->asked->wanted, job->asked->constraints };
    for (size_t list = 0; list < G_N_ELEMENTS(lists); list++) {
        for (guint i = 0; i < lists[list]->len; i++) {
            const char *written = ((PipRequirement *)lists[list]->pdata[i])->url;
            if (!written)
                continue;
            g_autofree char *url =
                text_replace(written, "^(git\\+[^/]*//[^/]*/[^@#]*).*|#.*", "\\1");
            g_autofree char *shown = dup_tokenless_url(url);
            if (g_str_equal(shown, wanted))
                return g_steal_pointer(&url);
        }
    }
    return NULL;
}

char *pip_path_in_context(const char *path, const char *folder)
{
    g_autofree char *absolute = g_canonicalize_filename(path, folder);
    if (!root_contains(PIP_CONTEXT_DIR, absolute))
        return g_steal_pointer(&absolute);
    const char *inside = absolute + strlen(PIP_CONTEXT_DIR);
    return g_strdup(root_at(inside + (*inside == '/')));
}

static bool is_direct(const char *package)
{
    return text_matches(package, "(?m)^\\s*(\\[packages\\.)?(archive|directory|vcs) *[]=]");
}

static void read_place(const PipJob *job, const char *package, const char *folder, json_t *pin)
{
    g_autofree char *url = dup_first_value(package, "url");
    g_autofree char *path = dup_first_value(package, "path");
    g_autofree char *commit = dup_first_value(package, "commit-id");
    g_autofree char *subdirectory = dup_first_value(package, "subdirectory");
    if (path) {
        g_autofree char *inside = pip_path_in_context(path, folder);
        json_object_set_new(pin, "path", json_text(inside));
    } else if (url) {
        g_autofree char *redacted = index_auth_redact(&job->sandbox, url);
        g_autofree char *full = g_strconcat(commit ? "git+" : "", redacted, NULL);
        /* An address that came from a package cannot be restored, so its pin keeps the path. */
        g_autofree char *written = find_written_url(job, full);
        g_autofree char *shown = written ? dup_tokenless_url(full) : dup_public_url(full);
        json_object_set_new(pin, "url", json_text(shown));
    }
    if (commit)
        json_object_set_new(pin, "commit", json_text(commit));
    if (subdirectory)
        json_object_set_new(pin, "subdirectory", json_text(subdirectory));
    if (strstr(package, "editable = true"))
        json_object_set_new(pin, "editable", json_true());
}

/* All that --hash allows for a package; NULL if nothing was said. */
static GStrv list_allowed_hashes(const Requirements *asked, Pin pin)
{
    GStrv hashes = NULL;
    const GPtrArray *lists[] = { asked->wanted, asked->constraints };
    for (size_t list = 0; list < G_N_ELEMENTS(lists); list++) {
        for (guint i = 0; i < lists[list]->len; i++) {
            const PipRequirement *requirement = lists[list]->pdata[i];
            bool applies = requirement->name ? g_str_equal(requirement->name, pin.name)
                                             : (requirement->url ? pin.url : pin.path) != NULL;
            if (applies && requirement->hashes)
                strv_extend(&hashes, (const char *const *)requirement->hashes);
        }
    }
    return hashes;
}

static void add_hashes(GPtrArray *hashes, const char *toml, GStrv allowed)
{
    g_auto(GStrv) values = list_values(toml, "sha256");
    for (char **hash = values; *hash; hash++) {
        if (!allowed || g_strv_contains((const char *const *)allowed, *hash))
            text_array_add_once(hashes, *hash);
    }
}

static bool read_hashes(const PipJob *job, const char *package, json_t *pin, GError **error)
{
    const char *name = pin_of(pin).name, *version = pin_of(pin).version;
    g_auto(GStrv) allowed = list_allowed_hashes(job->asked, pin_of(pin));
    /* Neither can have one, and `uv export` lists them among those that do. */
    Pin place = pin_of(pin);
    bool has_no_file = place.commit || (place.path && !requirement_path_is_archive(place.path));
    if (job->asked->require_hashes && !allowed && !has_no_file) {
        error_set(error, ERROR_USAGE, "%s %s is needed, and has no --hash", name, version);
        return error_hint(error, "once one requirement has a hash, every package needs one");
    }
    /* Wheels come last, and a source distribution is installed only for want of them. */
    g_autoptr(GPtrArray) hashes = text_array_new();
    add_hashes(hashes, strstr(package, "\nwheels = "), allowed);
    if (!hashes->len)
        add_hashes(hashes, package, allowed);
    if (!hashes->len && allowed) {
        error_set(error, ERROR_FAILED, "no file of %s %s matches its --hash", name, version);
        return error_hint(error, "the file has changed, or the hashes are for another platform");
    }
    text_array_sort(hashes);
    g_ptr_array_add(hashes, NULL);
    if (hashes->pdata[0])
        json_object_set_new(pin, "sha256", json_from_strv((const char *const *)hashes->pdata));
    return true;
}

/* Of the smallest file that could be chosen. Only some indexes tell. */
static void read_size(const char *package, json_t *pin)
{
    static const char key[] = " size = ";
    json_int_t least = 0;
    for (const char *rest = strstr(package, "\nwheels = ") ?: package;
         (rest = strstr(rest, key));) {
        rest += strlen(key);
        json_int_t size = g_ascii_strtoll(rest, NULL, 10);
        least = least && least < size ? least : size;
    }
    if (least > 0)
        json_object_set_new(pin, "size", json_integer(least));
}

/* A file's hash follows its address. */
static void read_files(const PipJob *job, const char *package, const char *folder, json_t *pin)
{
    g_auto(GStrv) files =
        text_capture_all(package, "(?s)(?<![\\w-])((url|path) *=.*?)(?=[^\\w-](?2) *=|\\z)");
    for (guint i = 0; files[i]; i++) {
        g_autofree char *place = dup_first_value(files[i], "(?:url|path)");
        g_autofree char *hash = dup_first_value(files[i], "sha256");
        if (!place)
            continue;
        g_autofree char *url = *files[i] == 'p' ? requirement_path_to_url(place, folder)
                                                : index_auth_redact(&job->sandbox, place);
        json_object_set_new_nocheck(json_ensure_object(pin, "files"), url, json_text(hash));
    }
}

/* What comes from an index of the project's own must never be looked for on another. */
static void read_project_index(const PipJob *job, const char *package, json_t *pin)
{
    g_autofree char *public = text_replace(package, "(?<=://)[^/\"]*@|\\?[^\"]*(?=\")", "");
    g_autofree char *file = dup_first_value(public, "url");
    g_autofree char *place = file ? pip_index_dup_torch_name(job, file) : NULL;
    g_autofree char *torch =
        text_capture(place ?: "", "^(" TORCH_INDEXES "/(?:\\w+/)?(?:cu\\d+|cpu))/");
    if (torch)
        json_object_set_new(pin, "index", json_text(torch));
    else if (!file || (pyproject_names_indexes(job->project) && !pip_index_main_has(job, file)))
        read_files(job, public, PIP_DIR, pin);
}

static bool read_package(const PipJob *job, const char *package, json_t *pins, GError **error)
{
    g_autofree char *name = dup_first_value(package, "name");
    g_autofree char *version = dup_first_value(package, "version");
    bool direct = is_direct(package);
    if (!name)
        return error_set(error, ERROR_FAILED, "uv's solution holds a package with no name");
    if (!direct && !job->asked->reinstall &&
        (strstr(package, PIP_DIR "/present/") ||
         g_strcmp0(version, pip_job_get_present_version(job, name)) == 0))
        return true;

    if (g_regex_match_simple("-cp3\\d+-(cp3\\d+t?|abi3)-", package, G_REGEX_RAW, 0))
        json_object_set_new(job->compiled, name, json_true());
    json_t *pin = pins_add(pins, name, version ?: PIP_LOCAL_VERSION);
    if (direct)
        read_place(job, package, PIP_DIR, pin);
    else if (job->project)
        read_project_index(job, package, pin);
    read_size(package, pin);
    return read_hashes(job, package, pin, error);
}

GStrv pip_pylock_split(const char *pylock)
{
    g_autofree char *text = g_strconcat("\n", pylock, NULL);
    return g_regex_split_simple("\\n[ \\t]*\\[\\[ *packages *\\]\\]", text, G_REGEX_RAW, 0);
}

static bool read_locked_package(const PipJob *job, const char *whole, const char *folder,
                                json_t *pins, GError **error)
{
    /* Sizes and the package cache should not depend on the files for other systems. */
    g_autofree char *package = text_replace(
        whole, "(?m)^ *\\{.*-(win32|win_\\w+|(macosx|ios|android)_[\\w.]+)\\.whl\".*\\n", "");
    g_autofree char *name = text_capture(package, "(?m)^\\s*name *= *[\"']([\\w.-]+)[\"']");
    g_autofree char *version = text_capture(package, "(?m)^\\s*version *= *[\"']([\\w.+!-]+)[\"']");
    if (!name)
        return error_set(error, ERROR_USAGE, "a locked package has no valid name");
    g_autofree char *plain = python_normalise_name(name);
    json_t *pin = pins_add(pins, plain, version ?: PIP_LOCAL_VERSION);
    g_autofree char *index = dup_first_value(package, "index");
    if (is_direct(package))
        read_place(job, package, folder, pin);
    else
        read_files(job, package, folder, pin);
    json_object_del(pin, "editable");
    g_autofree char *torch = index ? pip_index_dup_torch_name(job, index) : NULL;
    if (torch)
        json_object_set_new(pin, "index", json_text(torch));
    read_size(package, pin);
    g_auto(GStrv) hashes = list_values(package, "sha256");
    if (*hashes)
        json_object_set_new(pin, "sha256", json_from_strv((const char *const *)hashes));
    return true;
}

json_t *pip_pins_from_lock(const PipJob *job, GStrv parts, const char *folder, GError **error)
{
    json_auto_t *pins = json_array();
    for (guint i = 1; parts[0] && parts[i]; i++) {
        if (!read_locked_package(job, parts[i], folder, pins, error))
            return NULL;
    }
    return g_steal_pointer(&pins);
}

json_t *pip_pins_from_pylock(const PipJob *job, const char *pylock, GError **error)
{
    json_auto_t *pins = json_array();
    g_auto(GStrv) parts = pip_pylock_split(pylock);
    for (guint i = 1; parts[0] && parts[i]; i++) {
        if (!read_package(job, parts[i], pins, error))
            return NULL;
    }
    pins_sort(pins);
    return json_incref(pins);
}

char *pip_pin_dup_home(const PipJob *job, Pin pin)
{
    return pin.path && *pin.path != '/' && pin.editable
               ? g_build_filename(job->prefix, "src", pin.name, NULL)
               : NULL;
}

char *pip_pin_format(const PipJob *job, Pin pin)
{
    GString *line = g_string_new(NULL);
    if (pin.path) {
        g_autofree char *home = pip_pin_dup_home(job, pin);
        g_autofree char *url = requirement_path_to_url(home ?: pin.path, PIP_CONTEXT_DIR);
        if (pin.editable)
            g_string_printf(line, "-e %s", url);
        else
            g_string_printf(line, "%s @ %s", pin.name, url);
    } else if (pin.url) {
        g_autofree char *written = find_written_url(job, pin.url);
        g_string_printf(line, "%s @ %s%s%s", pin.name, written ?: pin.url, pin.commit ? "@" : "",
                        pin.commit ?: "");
    } else {
        g_string_printf(line, "%s==%s", pin.name, pin.version);
    }
    if (pin.subdirectory)
        g_string_append_printf(line, "#subdirectory=%s", pin.subdirectory);
    g_auto(GStrv) hashes = json_to_strv(pin.hashes);
    for (char **hash = hashes; *hash; hash++)
        g_string_append_printf(line, " --hash=sha256:%s", *hash);
    return g_string_free(line, FALSE);
}
