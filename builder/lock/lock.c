#include "builder/lock/lock.h"

#include <stdlib.h>
#include <string.h>

#include "builder/cuda/target.h"
#include "builder/install/pins.h"
#include "builder/models/request.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

#define LOCK_FORMAT 1
#define LARGEST_LOCK (16 * MIB)

static void locked_step_free(void *item)
{
    LockedStep *step = item;
    g_free(step->title);
    g_free(step->installer);
    json_decref(step->reads);
    json_decref(step->pins);
    g_free(step);
}

Lock *lock_new(void)
{
    Lock *lock = g_new0(Lock, 1);
    lock->steps = g_ptr_array_new_with_free_func(locked_step_free);
    lock->models = json_array();
    lock->stages = g_ptr_array_new_with_free_func((GDestroyNotify)lock_free);
    lock->platforms = g_ptr_array_new_with_free_func((GDestroyNotify)lock_free);
    return lock;
}

void lock_free(Lock *lock)
{
    if (!lock)
        return;
    g_free(lock->stage);
    g_ptr_array_unref(lock->stages);
    g_ptr_array_unref(lock->platforms);
    json_decref(lock->target);
    g_free(lock->base);
    g_free(lock->base_tag);
    g_ptr_array_unref(lock->steps);
    json_decref(lock->models);
    g_free(lock);
}

Lock *lock_add_stage(Lock *lock, const char *name)
{
    Lock *stage = lock_new();
    stage->stage = g_strdup(name);
    stage->target = json_incref(lock->target);
    g_ptr_array_add(lock->stages, stage);
    return stage;
}

Lock *lock_find_stage(const Lock *lock, const char *name)
{
    for (guint i = 0; lock && i < lock->stages->len; i++) {
        Lock *stage = lock->stages->pdata[i];
        if (g_str_equal(stage->stage, name))
            return stage;
    }
    return NULL;
}

void lock_add_step(Lock *lock, const LockedStep *step)
{
    LockedStep *copy = g_new0(LockedStep, 1);
    *copy = (LockedStep){
        .title = g_strdup(step->title),
        .installer = g_strdup(step->installer),
        .inputs = step->inputs,
        .reads = json_is_object(step->reads) ? json_deep_copy(step->reads) : json_object(),
        .pins = json_deep_copy(step->pins),
    };
    g_ptr_array_add(lock->steps, copy);
}

char *lock_dup_platform(const Lock *lock)
{
    g_autoptr(Target) target = target_from_json(lock->target, NULL);
    Platform host = platform_of_host();
    return platform_to_text((target ? target_get_platform(target) : NULL) ?: &host);
}

char *lock_path_for(const char *recipe_file)
{
    size_t length = strlen(recipe_file);
    if (g_regex_match_simple("\\.ya?ml$", recipe_file, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        length = strrchr(recipe_file, '.') - recipe_file;
    return g_strdup_printf("%.*s.lock", (int)length, recipe_file);
}

static bool read_step(Lock *lock, const json_t *step, GError **error)
{
    const char *title = json_get_text(step, "step"), *installer = json_get_text(step, "installer");
    json_t *pins = json_object_get(step, "packages");
    if (!title || !installer || !json_is_array(pins))
        return error_set(error, ERROR_USAGE, "a step lacks 'step', 'installer' or 'packages'");
    PINS_FOR_EACH (pin, pins) {
        if (!pin.name || !pin.version)
            return error_set(error, ERROR_USAGE, "package %zu of '%s' lacks its name or version",
                             pin.index + 1, title);
    }
    Digest inputs;
    if (!digest_parse(json_get_text(step, "inputs"), &inputs, error))
        return error_wrap(error, "the inputs of '%s'", title);
    lock_add_step(lock, &(LockedStep){ .title = (char *)title,
                                       .installer = (char *)installer,
                                       .inputs = inputs,
                                       .reads = json_object_get(step, "reads"),
                                       .pins = pins });
    return true;
}

static bool read_pins(Lock *lock, const json_t *stage, GError **error)
{
    const json_t *base = json_object_get(stage, "base"), *steps = json_object_get(stage, "steps");
    if (!json_get_text(base, "request") || !json_is_array(steps))
        return error_set(error, ERROR_USAGE, "it lacks 'base' or 'steps'");
    lock->base = g_strdup(json_get_text(base, "request"));
    lock->base_tag = g_strdup(json_get_text(base, "tag"));
    if (json_object_get(base, "digest") &&
        !digest_parse(json_get_text(base, "digest"), &lock->base_digest, error))
        return error_wrap(error, "its base");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (!read_step(lock, json_array_get(steps, i), error))
            return false;
    }
    json_array_extend(lock->models, json_object_get(stage, "models"));
    for (size_t i = 0; i < json_array_size(lock->models); i++) {
        if (!model_pin_check(json_array_get(lock->models, i), error))
            return error_wrap(error, "its model %zu", i + 1);
    }
    return true;
}

static bool read_platform(Lock *lock, const json_t *root, GError **error)
{
    lock->target = json_incref(json_object_get(root, "target"));
    const char *name;
    json_t *stage;
    json_object_foreach (json_object_get(root, "stages"), name, stage) {
        if (!read_pins(lock_add_stage(lock, name), stage, error))
            return error_wrap(error, "its stage '%s'", name);
    }
    return read_pins(lock, root, error);
}

static bool read_lock(Lock *lock, const char *text, GError **error)
{
    text = text_skip_byte_order_mark(text);
    if (strstr(text, "\n<<<<<<<")) {
        error_set(error, ERROR_USAGE, "it has an unresolved merge conflict");
        return error_hint(error, "take either side, then run 'cukiln lock'");
    }
    json_auto_t *root = json_parse(text, strlen(text), error);
    if (!root)
        return false;
    json_int_t format = json_get_integer(root, "format");
    if (format > LOCK_FORMAT) {
        error_set(error, ERROR_USAGE, "it has format %lld, and this cukiln reads up to %d", format,
                  LOCK_FORMAT);
        return error_hint(error, "use a newer cukiln");
    }
    if (format < 1)
        return error_set(error, ERROR_USAGE, "it lacks 'format', 'base' or 'steps'");
    const char *name;
    json_t *other;
    json_object_foreach (json_object_get(root, "platforms"), name, other) {
        g_ptr_array_add(lock->platforms, lock_new());
        if (!read_platform(lock->platforms->pdata[lock->platforms->len - 1], other, error))
            return error_wrap(error, "its platform '%s'", name);
    }
    return read_platform(lock, root, error);
}

Lock *lock_load(const char *path, GError **error)
{
    g_autofree char *text = file_read_text(AT_FDCWD, path, LARGEST_LOCK, error);
    if (!text) {
        if (error && error_is(*error, ERROR_FAILED))
            error_recode(error, ERROR_USAGE);
        return NULL;
    }
    g_autoptr(Lock) lock = lock_new();
    if (read_lock(lock, text, error))
        return g_steal_pointer(&lock);
    error_recode(error, ERROR_USAGE);
    error_wrap(error, "cannot read '%s'", path);
    error_hint(error, "restore it, or delete it and run 'cukiln lock'");
    return NULL;
}

static void append_value(GString *text, const char *before, const json_t *value, const char *after)
{
    char *line = json_dumps(value ?: json_null(), JSON_ENCODE_ANY);
    g_string_append_printf(text, "%s%s%s", before, line, after);
    free(line);
}

static void append_text(GString *text, const char *before, const char *value, const char *after)
{
    json_auto_t *string = json_text(value);
    append_value(text, before, string, after);
}

static void append_step(GString *text, const LockedStep *step)
{
    append_text(text, "\n    {\n      \"step\": ", step->title, ",\n");
    append_text(text, "      \"installer\": ", step->installer, ",\n");
    append_text(text, "      \"inputs\": ", step->inputs.text, ",\n");
    if (json_object_size(step->reads))
        append_value(text, "      \"reads\": ", step->reads, ",\n");
    g_string_append(text, "      \"packages\": [");
    for (size_t i = 0; i < json_array_size(step->pins); i++)
        append_value(text, i ? ",\n        " : "\n        ", json_array_get(step->pins, i), "");
    g_string_append(text, "\n      ]\n    }");
}

static void append_model(GString *text, json_t *model)
{
    g_string_append(text, "\n    {");
    const char *key;
    json_t *value;
    json_object_foreach (model, key, value) {
        if (g_str_equal(key, "files"))
            continue;
        append_text(text, "\n      ", key, ": ");
        append_value(text, "", value, ",");
    }
    g_string_append(text, "\n      \"files\": [");
    const json_t *files = json_object_get(model, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        append_value(text, i ? ",\n        " : "\n        ", json_array_get(files, i), "");
    g_string_append(text, "\n      ]\n    }");
}

static void append_pins(GString *text, const Lock *lock)
{
    append_text(text, "  \"base\": {\n    \"request\": ", lock->base, "");
    if (lock->base_tag)
        append_text(text, ",\n    \"tag\": ", lock->base_tag, "");
    if (*lock->base_digest.text)
        append_text(text, ",\n    \"digest\": ", lock->base_digest.text, "");
    g_string_append(text, "\n  },\n  \"steps\": [");
    for (guint i = 0; i < lock->steps->len; i++) {
        g_string_append(text, i ? "," : "");
        append_step(text, lock->steps->pdata[i]);
    }
    for (size_t i = 0; i < json_array_size(lock->models); i++) {
        g_string_append(text, i ? "," : "\n  ],\n  \"models\": [");
        append_model(text, json_array_get(lock->models, i));
    }
    g_string_append(text, "\n  ]");
}

/* The first member opens `object`, and the last closes it. */
static void append_member(GString *text, const char *object, guint index, guint count,
                          const char *name, GString *content)
{
    if (!index)
        g_string_append_printf(text, ",\n  \"%s\": {", object);
    g_string_replace(g_string_prepend_c(content, '\n'), "\n", "\n    ", 0);
    append_text(text, index ? ",\n    " : "\n    ", name, ": {");
    g_string_append_printf(text, "%s\n    }%s", content->str, index + 1 == count ? "\n  }" : "");
}

static void append_platform(GString *text, const Lock *lock)
{
    append_value(text, "  \"target\": ", lock->target, ",\n");
    append_pins(text, lock);
    for (guint i = 0; i < lock->stages->len; i++) {
        const Lock *stage = lock->stages->pdata[i];
        g_autoptr(GString) content = g_string_new(NULL);
        append_pins(content, stage);
        append_member(text, "stages", i, lock->stages->len, stage->stage, content);
    }
}

char *lock_to_text(const Lock *lock)
{
    GString *text = g_string_new("{\n  \"format\": " G_STRINGIFY(LOCK_FORMAT) ",\n");
    append_platform(text, lock);
    for (guint i = 0; i < lock->platforms->len; i++) {
        g_autofree char *name = lock_dup_platform(lock->platforms->pdata[i]);
        g_autoptr(GString) content = g_string_new(NULL);
        append_platform(content, lock->platforms->pdata[i]);
        append_member(text, "platforms", i, lock->platforms->len, name, content);
    }
    return g_string_free(g_string_append(text, "\n}\n"), FALSE);
}

/* Installer -> the packages that the whole recipe ends with. */
static json_t *gather_pins(const Lock *lock)
{
    json_t *table = json_object();
    for (guint i = 0; lock && i < lock->steps->len; i++) {
        const LockedStep *step = lock->steps->pdata[i];
        pins_group_by_installer(table, step->pins, step->installer);
    }
    json_auto_t *models = json_array();
    for (size_t i = 0; lock && i < json_array_size(lock->models); i++) {
        const json_t *model = json_array_get(lock->models, i);
        const json_t *files = json_object_get(model, "files");
        g_autofree char *count = g_strdup_printf("in %zu files", json_array_size(files));
        const char *version =
            json_get_text(model, "revision") ?: json_get_text(json_array_get(files, 0), "sha256");
        json_object_set_new(pins_add(models, json_get_text(model, "name"), version ?: ""), "build",
                            json_string(count));
    }
    if (json_array_size(models))
        pins_group_by_installer(table, models, "model");
    return table;
}

/* The version, and whatever else it takes to tell the pin from `other`. */
static json_t *describe_pin(Pin pin, Pin other)
{
    if (g_strcmp0(pin.version, other.version) != 0)
        return json_text(pin.version);
    const char *const details[][2] = { { pin.build, other.build },
                                       { pin.channel, other.channel },
                                       { pin.sha256, other.sha256 } };
    for (size_t i = 0; i < G_N_ELEMENTS(details); i++) {
        if (details[i][0] && g_strcmp0(details[i][0], details[i][1]) != 0)
            return json_sprintf("%s %s", pin.version, details[i][0]);
    }
    return json_text(pin.version);
}

static void add_change(json_t *changes, const char *name, const char *installer, json_t *from,
                       json_t *to)
{
    json_auto_t *change = json_pack("{s:s, s:s?, s:o, s:o}", "name", name, "installer", installer,
                                    "from", from, "to", to);
    if (!json_equal(from, to))
        json_array_append(changes, change);
}

static json_t *describe_base(const Lock *lock)
{
    if (!lock)
        return json_null();
    if (!*lock->base_digest.text)
        return json_text(lock->base);
    return json_sprintf("%s%s%s", lock->base_tag ?: "", lock->base_tag ? "@" : "",
                        lock->base_digest.text);
}

static void add_changes(json_t *changes, const Lock *old, const Lock *new)
{
    g_autofree char *base = g_strjoin(" of ", "base", new->stage, NULL);
    add_change(changes, base, NULL, describe_base(old), describe_base(new));

    json_auto_t *before = gather_pins(old);
    json_auto_t *after = gather_pins(new);
    json_auto_t *either = json_copy(after);
    json_object_update_missing(either, before);
    const char *installer;
    json_t *pins;
    json_object_foreach (either, installer, pins) {
        json_auto_t *named = json_copy(pins);
        pins_merge(named, json_object_get(before, installer));
        PINS_FOR_EACH (pin, named) {
            Pin from = pins_find(json_object_get(before, installer), pin.name);
            Pin to = pins_find(json_object_get(after, installer), pin.name);
            add_change(changes, pin.name, installer, describe_pin(from, to),
                       describe_pin(to, from));
        }
    }
}

json_t *lock_list_changes(const Lock *old, const Lock *new)
{
    json_t *changes = json_array();
    add_changes(changes, old, new);
    for (guint i = 0; i < new->stages->len; i++) {
        const Lock *stage = new->stages->pdata[i];
        add_changes(changes, lock_find_stage(old, stage->stage), stage);
    }
    return changes;
}
