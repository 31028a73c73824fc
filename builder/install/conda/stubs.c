#include "builder/install/conda/stubs.h"

#include <string.h>

#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "support/text.h"

CondaStubs conda_stubs_new(const ExistingPackages *existing)
{
    return (CondaStubs){ existing, json_array(), json_object() };
}

void conda_stubs_clear(CondaStubs *stubs)
{
    json_decref(stubs->records);
    json_decref(stubs->constrained);
}

static bool meets_all(const char *version, GStrv specifiers)
{
    for (; specifiers && *specifiers; specifiers++) {
        if (!python_version_meets(version, *specifiers))
            return false;
    }
    return true;
}

/* Its build says "cuda" for the packages that ask for such a build of a framework. */
static json_t *make_record(const char *name, const Package *package)
{
    g_autofree char *version = g_strndup(package->version, strcspn(package->version, "+"));
    const char *build = strstr(package->version, "+cpu") ? "cpu_pypi" : "cuda_pypi";
    return json_pack("{s:s, s:o, s:s, s:i, s:s, s:s, s:[]}", "name", name, "version",
                     json_text(g_strdelimit(version, "-", '_')), "build", build, "build_number", 0,
                     "channel", "pypi", "subdir", "noarch", "depends");
}

static const ExistingPackage *get_existing(const CondaStubs *stubs, const json_t *name)
{
    return g_hash_table_lookup(stubs->existing->packages, json_string_value(name));
}

bool conda_stubs_learn(CondaStubs *stubs, const json_t *before, const json_t *after)
{
    size_t known = json_object_size(stubs->constrained);
    PINS_FOR_EACH (record, after) {
        const char *name = record.name, *version = record.version;
        g_autofree char *indexed = python_dup_index_name(name);
        const ExistingPackage *entry = g_hash_table_lookup(stubs->existing->packages, indexed);
        if (!entry || !conda_record_needs(record, "python") ||
            json_object_get(stubs->constrained, name) ||
            conda_same_build(record, pins_find(before, name)))
            continue;
        if (entry->foreign && g_ascii_isdigit(*entry->package->version))
            json_array_append_new(stubs->records, make_record(name, entry->package));
        else if (meets_all(version, entry->pinned) && meets_all(version, entry->required))
            continue;
        json_object_set_new(stubs->constrained, name, json_text(indexed));
    }
    return json_object_size(stubs->constrained) > known;
}

bool conda_stubs_relax(CondaStubs *stubs)
{
    if (json_array_size(stubs->records) && !stubs->loose)
        return stubs->loose = true;
    /* Only to learn which Python the step wants, for conda_check_python() to name. */
    if (!json_object_size(stubs->constrained) && stubs->existing->python.count &&
        !stubs->any_python)
        return stubs->any_python = true;
    return false;
}

/* conda writes versions as pip does, but for "==1.*", "===", local labels and spaces. */
static void add_specifiers(GStrv *constraints, const char *name, GStrv specifiers)
{
    for (; specifiers && *specifiers; specifiers++) {
        g_autofree char *versions =
            text_replace(*specifiers, "\\s|\\+[^,]*|=(?===)|==(?=[^,]*\\*)", "");
        g_autofree char *constraint = g_strconcat(name, " ", versions, NULL);
        strv_append(constraints, constraint);
    }
}

static void add_constraints_for(const CondaStubs *stubs, const char *name,
                                const ExistingPackage *entry, GStrv *constraints)
{
    Pin record = pins_find(stubs->records, name);
    if (record.json && (!stubs->loose || entry->held)) {
        g_autofree char *exact = conda_package_dup_spec(record);
        strv_append(constraints, exact);
        return;
    }
    add_specifiers(constraints, name, entry->pinned);
    add_specifiers(constraints, name, entry->required);
    /* What was compiled against NumPy 1 fails with NumPy 2, and seldom says so. */
    if (record.json && g_str_equal(name, "numpy")) {
        g_autofree char *major =
            g_strdup_printf("numpy %u.*", version_scan(entry->package->version).field[0]);
        strv_append(constraints, major);
    }
}

void conda_stubs_add_constraints(const CondaStubs *stubs, const json_t *before, GStrv *constraints)
{
    Version python = stubs->existing->python;
    const char *installed = pins_find(before, "python").version;
    if (python.count && !stubs->any_python &&
        (!installed || version_has_prefix(version_scan(installed), python))) {
        g_autofree char *minor = g_strdup_printf("python %s.*", version_format(python).text);
        strv_append(constraints, minor);
    }
    const char *name;
    json_t *indexed;
    json_object_foreach (stubs->constrained, name, indexed)
        add_constraints_for(stubs, name, get_existing(stubs, indexed), constraints);
    /* pip's torch has its own, so what is compiled against conda's would load a second one. */
    if (pins_have(stubs->records, "pytorch") && !pins_have(before, "libtorch"))
        strv_append(constraints, "libtorch <0");
}

void conda_stubs_withdraw(const CondaStubs *stubs, const json_t *before, json_t *after)
{
    for (size_t i = json_array_size(after); i-- > 0;) {
        Pin record = pins_get(after, i);
        if (!conda_same_build(record, pins_find(stubs->records, record.name)))
            continue;
        if (pins_have(before, record.name))
            json_array_set(after, i, pins_find(before, record.name).json);
        else
            json_array_remove(after, i);
    }
}

void conda_stubs_explain(const CondaStubs *stubs, GError **error)
{
    g_autoptr(GPtrArray) blamed = text_array_new();
    const char *name;
    json_t *indexed;
    json_object_foreach (stubs->constrained, name, indexed) {
        const Package *package = get_existing(stubs, indexed)->package;
        g_autofree char *text = g_strdup_printf("%s %s", package->name, package->version);
        if (strstr((*error)->message, name) || strstr((*error)->message, package->name))
            text_array_add_once(blamed, text);
    }
    if (!blamed->len)
        return;
    g_autofree char *list = text_array_join(blamed, ", ");
    error_wrap(error, "the step does not fit what pip has installed or pinned (%s)", list);
    error_hint(error, "install these packages with a pip step instead, or change that version in "
                      "a pip step before this one");
}
