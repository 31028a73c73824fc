#include "builder/install/conda/stand_ins.h"

#include <string.h>

#include "builder/install/conda/records.h"
#include "builder/install/conda/spec.h"
#include "support/text.h"

CondaStandIns conda_stand_ins_new(const CondaNeighbours *neighbours)
{
    return (CondaStandIns){ neighbours, json_array(), json_object() };
}

void conda_stand_ins_clear(CondaStandIns *stand_ins)
{
    json_decref(stand_ins->records);
    json_decref(stand_ins->contested);
}

static bool meets_all(const char *version, GStrv wishes)
{
    for (; wishes && *wishes; wishes++) {
        if (!python_version_meets(version, *wishes))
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

static const Neighbour *get_neighbour(const CondaStandIns *stand_ins, const json_t *name)
{
    return g_hash_table_lookup(stand_ins->neighbours->packages, json_string_value(name));
}

bool conda_stand_ins_learn(CondaStandIns *stand_ins, const json_t *before, const json_t *after)
{
    size_t known = json_object_size(stand_ins->contested);
    PINS_FOR_EACH (record, after) {
        const char *name = record.name, *version = record.version;
        g_autofree char *indexed = python_dup_index_name(name);
        const Neighbour *neighbour = g_hash_table_lookup(stand_ins->neighbours->packages, indexed);
        if (!neighbour || !conda_record_needs(record, "python") ||
            json_object_get(stand_ins->contested, name) ||
            conda_same_build(record, pins_find(before, name)))
            continue;
        if (neighbour->foreign && g_ascii_isdigit(*neighbour->package->version))
            json_array_append_new(stand_ins->records, make_record(name, neighbour->package));
        else if (meets_all(version, neighbour->pinned) && meets_all(version, neighbour->required))
            continue;
        json_object_set_new(stand_ins->contested, name, json_text(indexed));
    }
    return json_object_size(stand_ins->contested) > known;
}

bool conda_stand_ins_relax(CondaStandIns *stand_ins)
{
    if (json_array_size(stand_ins->records) && !stand_ins->loose)
        return stand_ins->loose = true;
    /* Only to learn which Python the step wants, for conda_join_check() to name. */
    if (!json_object_size(stand_ins->contested) && stand_ins->neighbours->python.count &&
        !stand_ins->any_python)
        return stand_ins->any_python = true;
    return false;
}

/* conda writes versions as pip does, but for "==1.*", "===", local labels and spaces. */
static void add_wishes(GStrv *constraints, const char *name, GStrv wishes)
{
    for (; wishes && *wishes; wishes++) {
        g_autofree char *versions =
            text_replace(*wishes, "\\s|\\+[^,]*|=(?===)|==(?=[^,]*\\*)", "");
        g_autofree char *constraint = g_strconcat(name, " ", versions, NULL);
        strv_append(constraints, constraint);
    }
}

static void add_constraints_for(const CondaStandIns *stand_ins, const char *name,
                                const Neighbour *neighbour, GStrv *constraints)
{
    Pin record = pins_find(stand_ins->records, name);
    if (record.json && (!stand_ins->loose || neighbour->held)) {
        g_autofree char *exact = conda_package_dup_spec(record);
        strv_append(constraints, exact);
        return;
    }
    add_wishes(constraints, name, neighbour->pinned);
    add_wishes(constraints, name, neighbour->required);
    /* What was compiled against NumPy 1 fails with NumPy 2, and seldom says so. */
    if (record.json && g_str_equal(name, "numpy")) {
        g_autofree char *major =
            g_strdup_printf("numpy %u.*", version_scan(neighbour->package->version).field[0]);
        strv_append(constraints, major);
    }
}

void conda_stand_ins_add_constraints(const CondaStandIns *stand_ins, const json_t *before,
                                     GStrv *constraints)
{
    Version python = stand_ins->neighbours->python;
    const char *installed = pins_find(before, "python").version;
    if (python.count && !stand_ins->any_python &&
        (!installed || version_has_prefix(version_scan(installed), python))) {
        g_autofree char *minor = g_strdup_printf("python %s.*", version_format(python).text);
        strv_append(constraints, minor);
    }
    const char *name;
    json_t *indexed;
    json_object_foreach (stand_ins->contested, name, indexed)
        add_constraints_for(stand_ins, name, get_neighbour(stand_ins, indexed), constraints);
    /* pip's torch has its own, so what is compiled against conda's would load a second one. */
    if (pins_have(stand_ins->records, "pytorch") && !pins_have(before, "libtorch"))
        strv_append(constraints, "libtorch <0");
}

void conda_stand_ins_withdraw(const CondaStandIns *stand_ins, const json_t *before, json_t *after)
{
    for (size_t i = json_array_size(after); i-- > 0;) {
        Pin record = pins_get(after, i);
        if (!conda_same_build(record, pins_find(stand_ins->records, record.name)))
            continue;
        if (pins_have(before, record.name))
            json_array_set(after, i, pins_find(before, record.name).json);
        else
            json_array_remove(after, i);
    }
}

void conda_stand_ins_explain(const CondaStandIns *stand_ins, GError **error)
{
    g_autoptr(GPtrArray) blamed = text_array_new();
    const char *name;
    json_t *indexed;
    json_object_foreach (stand_ins->contested, name, indexed) {
        const Package *package = get_neighbour(stand_ins, indexed)->package;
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
