#include "builder/install/conda/locks.h"

#include <string.h>

#include "builder/install/conda/cuda.h"
#include "builder/install/conda/spec.h"
#include "builder/install/index_auth.h"
#include "builder/install/pip/pins.h"
#include "builder/install/pip/variants.h"
#include "builder/install/python_site.h"
#include "support/text.h"

enum {
    OLDEST_PIXI_VERSION = 4,
    NEWEST_PIXI_VERSION = 7,
};

void locked_environment_clear(LockedEnvironment *environment)
{
    json_decref(environment->conda);
    json_decref(environment->pip);
    *environment = (LockedEnvironment){ 0 };
}

YamlNode *conda_lock_parse(const char *path, const char *text, GError **error)
{
    return yaml_node_parse_large(path, text, PROJECT_MOST_BYTES / YAML_MOST_BYTES, error);
}

ProjectFormat conda_lock_get_format(const YamlNode *root)
{
    if (yaml_node_get(root, "environments") && yaml_node_get(root, "version"))
        return PROJECT_PIXI;
    return yaml_node_get(root, "metadata") && yaml_node_get(root, "package") ? PROJECT_CONDA_LOCK
                                                                             : PROJECT_NONE;
}

/* `hashes` is the map that has them. */
static bool add_conda(json_t *pins, const YamlNode *url, const YamlNode *hashes, GError **error)
{
    if (!url->text || !conda_spec_is_url(url->text)) {
        yaml_node_fail(url, error, "this conda package is built from source or lies in a folder");
        return error_hint(error, "publish it in a channel, and lock the project again");
    }
    json_auto_t *pin = conda_url_to_pin(url->text, error);
    for (const char *const *key = STRINGS("sha256", "md5"); pin && *key; key++) {
        const char *hash = yaml_node_get_text(hashes, *key);
        if (hash && *hash)
            json_object_set_new(pin, *key, json_text(hash));
    }
    const char *size = yaml_node_get_text(hashes, "size");
    if (pin && size)
        json_object_set_new(
            pin, "size", json_integer(CLAMP(g_ascii_strtoll(size, NULL, 10), 0, G_MAXINT64 >> 16)));
    if (!pin || !conda_pin_check(pin_of(pin), error))
        return yaml_node_blame(url, error);
    if (!pins_have(pins, pin_of(pin).name))
        json_array_append(pins, pin);
    return true;
}

/* pixi ends the address with ?OPTIONS#COMMIT, and conda-lock with @COMMIT. */
static bool read_repository(json_t *pin, const char *url)
{
    g_autofree char *commit = text_capture(url, "[#@]([0-9a-f]{7,64})(?:$|#)");
    g_autofree char *bare = text_replace(url, "(@[0-9a-f]{7,64})?([?#].*)?$", "");
    g_autofree char *escaped = text_capture(url, "[?&#]subdirectory=([^&#]+)");
    g_autofree char *folder = escaped ? g_uri_unescape_string(escaped, " \n") : NULL;
    json_object_set_new(pin, "url", json_text(bare));
    json_object_set_new(pin, "commit", json_text(commit));
    if (folder)
        json_object_set_new(pin, "subdirectory", json_text(folder));
    return commit != NULL;
}

static bool add_pip(json_t *pins, const YamlNode *place, const YamlNode *package,
                    const YamlNode *hashes, GError **error)
{
    const char *name = yaml_node_get_text(package, "name") ?: "";
    const char *version = yaml_node_get_text(package, "version") ?: PIP_LOCAL_VERSION;
    const char *hash = yaml_node_get_text(hashes, "sha256");
    g_autofree char *url = text_replace(place->text ?: "", "^direct\\+", "");
    if (!text_matches(name, "^\\w[\\w.-]*\\z") || !text_matches(version, "^[\\w.+!-]+\\z") ||
        !text_matches(url, "^([^:\\n]+|[a-z+]+://\\S+)\\z"))
        return yaml_node_fail(place, error,
                              "this Python package has no valid name, version or address");
    g_autofree char *plain = python_normalise_name(name);
    if (pins_have(pins, plain))
        return true;
    json_t *pin = pins_add(pins, plain, version);
    if (g_str_has_prefix(url, "git+"))
        return read_repository(pin, url) || yaml_node_fail(place, error, "this names no commit");
    if (!strstr(url, "://"))
        return json_object_set_new(pin, "path", json_text(url)) == 0;
    g_autofree char *file = text_replace(url, "#.*", "");
    g_autofree char *digits = text_capture(hash ?: url, "(?:^|sha256[=:])([0-9a-f]{64})\\z");
    json_object_set_new_nocheck(json_ensure_object(pin, "files"), file, json_text(digits));
    if (digits)
        json_object_set_new(pin, "sha256", json_pack("[s]", digits));
    return true;
}

static bool refuse_choice(const YamlNode *place, const char *kind, const char *name, GStrv known,
                          const char *remedy, GError **error)
{
    g_autofree char *all = known ? g_strjoinv(", ", known) : g_strdup("none");
    yaml_node_fail(place, error, "there is no %s '%s', only: %s", kind, name, all);
    return error_hint(error, "%s", remedy);
}

/* pixi */

static GStrv list_keys(const YamlNode *map)
{
    GStrv keys = NULL;
    YAML_FOR_EACH (value, map && map->kind == YAML_MAP ? map : NULL)
        strv_append(&keys, value->key->text);
    return keys;
}

/* From version 7, a platform may have a name of its own. */
static const YamlNode *find_platform(const YamlNode *root, const char *subdir,
                                     const YamlNode *lists)
{
    const YamlNode *found = yaml_node_get(lists, subdir);
    YAML_FOR_EACH (platform, yaml_node_get(root, "platforms")) {
        if (!found && g_strcmp0(yaml_node_get_text(platform, "subdir"), subdir) == 0)
            found = yaml_node_get(lists, yaml_node_get_text(platform, "name") ?: "");
    }
    return found;
}

/* Before version 6, the address is under "url" or "path". */
static GHashTable *index_packages(const YamlNode *root)
{
    GHashTable *packages = g_hash_table_new(g_str_hash, g_str_equal);
    YAML_FOR_EACH (package, yaml_node_get(root, "packages")) {
        for (const char *const *key = STRINGS("conda", "pypi", "url", "path"); *key; key++) {
            if (yaml_node_get_text(package, *key))
                g_hash_table_insert(packages, (char *)yaml_node_get_text(package, *key),
                                    (YamlNode *)package);
        }
    }
    return packages;
}

static bool read_pixi(const YamlNode *root, const char *subdir, const char *name,
                      LockedEnvironment *environment, GError **error)
{
    unsigned version = version_scan(yaml_node_get_text(root, "version")).field[0];
    if (version < OLDEST_PIXI_VERSION || version > NEWEST_PIXI_VERSION) {
        yaml_node_fail(root, error, "cukiln reads versions %d to %d of pixi.lock, and not %u",
                       OLDEST_PIXI_VERSION, NEWEST_PIXI_VERSION, version);
        return error_hint(error,
                          version < OLDEST_PIXI_VERSION ? "run 'pixi lock'" : "update cukiln");
    }
    const YamlNode *all = yaml_node_get(root, "environments"), *own = yaml_node_get(all, name);
    const YamlNode *list = find_platform(root, subdir, yaml_node_get(own, "packages"));
    g_auto(GStrv) known = list_keys(own ? yaml_node_get(own, "packages") : all);
    if (!own)
        return refuse_choice(all, "environment", name, known, "name one in 'environment'", error);
    if (!list)
        return refuse_choice(own, "platform", subdir, known,
                             "add it with 'pixi workspace platform add'", error);
    g_autoptr(GHashTable) packages = index_packages(root);
    YAML_FOR_EACH (item, list) {
        const YamlNode *pypi = yaml_node_get(item, "pypi");
        const YamlNode *place = pypi ?: yaml_node_get(item, "conda") ?: item;
        const YamlNode *package = g_hash_table_lookup(packages, place->text ?: "");
        if (!package && place != item)
            return yaml_node_fail(place, error, "'packages' lacks this one; run 'pixi lock'");
        if (pypi ? !add_pip(environment->pip, place, package, package, error)
                 : !add_conda(environment->conda, place, package, error))
            return false;
    }
    return true;
}

/* conda-lock */

static GStrv list_categories(const YamlNode *package)
{
    GStrv categories = NULL;
    const YamlNode *said =
        yaml_node_get(package, "categories") ?: yaml_node_get(package, "category");
    if (!said || !yaml_node_read_texts(said, &categories, NULL))
        strv_append(&categories, "main");
    return categories;
}

static bool read_conda_lock(const YamlNode *root, const char *subdir, GStrv groups,
                            LockedEnvironment *environment, GError **error)
{
    if (g_strcmp0(yaml_node_get_text(root, "version") ?: "1", "1") != 0)
        return yaml_node_fail(root, error, "cukiln reads only version 1 of conda-lock's format");
    g_auto(GStrv) known = g_new0(char *, 1);
    YAML_FOR_EACH (package, yaml_node_get(root, "package")) {
        if (g_strcmp0(yaml_node_get_text(package, "platform"), subdir) != 0)
            continue;
        g_auto(GStrv) categories = list_categories(package);
        bool is_wanted = false;
        for (char **category = categories; *category; category++) {
            is_wanted |= g_str_equal(*category, "main") ||
                         (groups && g_strv_contains((const char *const *)groups, *category));
            if (!g_strv_contains((const char *const *)known, *category))
                strv_append(&known, *category);
        }
        const YamlNode *url = yaml_node_get(package, "url") ?: package;
        const YamlNode *hashes = yaml_node_get(package, "hash");
        if (is_wanted && (g_strcmp0(yaml_node_get_text(package, "manager"), "pip") == 0
                              ? !add_pip(environment->pip, url, package, hashes, error)
                              : !add_conda(environment->conda, url, hashes, error)))
            return false;
    }
    if (!*known) {
        yaml_node_fail(root, error, "it has no packages for %s", subdir);
        return error_hint(error, "run 'conda-lock lock -p %s'", subdir);
    }
    for (char **group = groups; group && *group; group++) {
        if (!g_strv_contains((const char *const *)known, *group))
            return refuse_choice(root, "category", *group, known, "name those in 'groups'", error);
    }
    return true;
}

bool conda_lock_read(const YamlNode *root, const Target *target, const char *name, GStrv groups,
                     LockedEnvironment *environment, GError **error)
{
    const char *subdir = target_get_cpu(target)->conda_subdir;
    *environment = (LockedEnvironment){ json_array(), json_array() };
    bool ok = conda_lock_get_format(root) == PROJECT_PIXI
                  ? read_pixi(root, subdir, name ?: "default", environment, error)
                  : read_conda_lock(root, subdir, groups, environment, error);
    pins_sort(environment->conda);
    pins_sort(environment->pip);
    return ok;
}

/* The target */

static bool has_cuda(const LockedEnvironment *environment)
{
    return conda_records_cuda(environment->conda).count || pip_pins_have_cuda(environment->pip);
}

Fit conda_lock_judge(const LockedEnvironment *environment, const Target *target, Pin *culprit)
{
    Version cuda = conda_records_cuda(environment->conda);
    PINS_FOR_EACH (pin, environment->conda) {
        Fit fit = { .suits = true };
        if (conda_is_selector(pin) && cuda.count)
            fit = cuda_fit_target(cuda, target, MIN(target->compat, COMPAT_MINOR));
        else if (conda_is_framework(pin) && strstr(pin.build, "cpu") && !has_cuda(environment))
            fit = fit_refusal("it has no CUDA");
        *culprit = pin;
        if (!fit.suits)
            return fit;
    }
    return pip_judge_pins(environment->pip, target, culprit);
}

/* The newest CUDA wins, and then the fewest packages, since the others add tools for developers. */
const char *conda_lock_choose_environment(const YamlNode *root, const Target *target)
{
    const char *best = NULL;
    Version best_cuda = { 0 };
    size_t best_count = 0;
    const YamlNode *all = yaml_node_get(root, "environments");
    YAML_FOR_EACH (each, all && all->kind == YAML_MAP ? all : NULL) {
        g_auto(LockedEnvironment) environment = { 0 };
        if (!conda_lock_read(root, target, each->key->text, NULL, &environment, NULL) ||
            !has_cuda(&environment) || !conda_lock_judge(&environment, target, &(Pin){ 0 }).suits)
            continue;
        if (g_str_equal(each->key->text, "default"))
            return each->key->text;
        Version cuda = version_cut(conda_records_cuda(environment.conda), 1);
        size_t count = json_array_size(environment.conda) + json_array_size(environment.pip);
        int order = version_compare(cuda, best_cuda);
        if (best && (order < 0 || (order == 0 && count >= best_count)))
            continue;
        best = each->key->text;
        best_cuda = cuda;
        best_count = count;
    }
    return best;
}
