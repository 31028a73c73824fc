/* Turns a stage's instructions into operations, one each, with every variable expanded. */
#include <string.h>

#include "builder/recipe/dockerfile_parts.h"
#include "image/config.h"
#include "support/text.h"

bool translation_expand_flag(Translation *translation, const char *name, char **value,
                             GError **error)
{
    const char *text = instruction_get_flag(translation->instruction, name);
    if (!text || !(*value = expander_expand(&translation->expander, text, error)))
        return !text;
    if (!**value)
        g_clear_pointer(value, g_free);
    return true;
}

GStrv translation_expand_list(Translation *translation, const char *text, GError **error)
{
    g_auto(GStrv) words = NULL;
    if (!dockerfile_read_list(text, &words, error))
        return NULL;
    words = words ?: dockerfile_split_blanks(text);
    for (char **word = words; *word; word++) {
        g_autofree char *expanded = expander_expand(&translation->expander, *word, error);
        if (!expanded)
            return NULL;
        text_assign(word, expanded);
    }
    return g_steal_pointer(&words);
}

GStrv translation_dup_shell_argv(const Translation *translation, const char *script)
{
    GStrv argv = json_to_strv(config_get(translation->section->config, "Shell"));
    if (!*argv)
        strv_extend(&argv, STRINGS("/bin/sh", "-c"));
    strv_append(&argv, script);
    return argv;
}

GStrv translation_dup_argv(const Translation *translation, const char *text, GError **error)
{
    g_auto(GStrv) argv = NULL;
    if (!dockerfile_read_list(text, &argv, error))
        return NULL;
    return g_steal_pointer(&argv) ?: translation_dup_shell_argv(translation, text);
}

bool dockerfile_read_switch(const char *name, const char *text, bool *value, GError **error)
{
    if (!text)
        return true;
    g_autofree char *word = g_ascii_strdown(text, -1);
    *value = g_strv_contains(STRINGS("", "true", "1"), word);
    return *value || g_strv_contains(STRINGS("false", "0"), word) ||
           error_set(error, ERROR_USAGE, "'%s' is true or false, not '%s'", name, text);
}

static void record_config(const DockerfileSection *section, Operation *operation)
{
    json_t *exact = operation->settings.exact = json_object();
    for (const char *const *key = STRINGS("config", "author"); *key; key++) {
        if (json_object_get(section->config, *key))
            json_object_set_new(exact, *key,
                                json_deep_copy(json_object_get(section->config, *key)));
    }
}

/* Roughly the memory that a copy takes. */
static size_t weigh(json_t *value)
{
    size_t weight = json_is_object(value) ? 256 : 64 + json_string_length(value), i;
    const char *key;
    json_t *item;
    json_array_foreach (value, i, item)
        weight += weigh(item);
    json_object_foreach (value, key, item)
        weight += strlen(key) + weigh(item);
    return weight;
}

/* An operation keeps its own copy of the settings, or of the user and the ARGs in force. */
static bool count_copies(Dockerfile *dockerfile, const DockerfileSection *section,
                         const Operation *operation, GError **error)
{
    size_t weight = operation->kind == OPERATION_CONFIGURE ? weigh(operation->settings.exact)
                                                           : strlen(operation->user ?: "");
    for (char **argument = section->arguments; argument && *argument; argument++)
        weight += 32 + strlen(*argument);
    return growth_add(&dockerfile->growth, weight, error);
}

static Operation *add_operation(const DockerfileSection *section, const Instruction *instruction,
                                bool is_trigger)
{
    const char *keyword = instruction->keyword;
    OperationKind kind = g_str_equal(keyword, "RUN")                        ? OPERATION_EXEC
                         : g_strv_contains(STRINGS("COPY", "ADD"), keyword) ? OPERATION_COPY
                                                                            : OPERATION_CONFIGURE;
    Position position = { is_trigger ? section->from->line : instruction->line };
    Operation *operation = stage_add_operation(section->stage, kind, position);
    operation->is_literal = true;
    g_autofree char *heading = g_strconcat(is_trigger ? "ONBUILD " : "", keyword, NULL);
    g_auto(GStrv) words = dockerfile_split_blanks(instruction->text);
    g_autofree char *details = g_strjoinv(" ", words);
    operation_set_title(operation, heading, details);
    return operation;
}

static bool translate_by_kind(Translation *translation, GError **error)
{
    Operation *operation = translation->operation;
    if (operation->kind == OPERATION_EXEC)
        return translate_run(translation, error);
    if (operation->kind == OPERATION_COPY)
        return translate_copy(translation, error);
    bool translated = translate_setting(translation, error);
    record_config(translation->section, operation);
    operation->settings.makes_workdir = g_str_equal(translation->instruction->keyword, "WORKDIR");
    return translated;
}

static bool translate_instruction(Translation *translation, const Instruction *instruction,
                                  bool is_trigger, GError **error)
{
    const DockerfileSection *section = translation->section;
    Operation *operation = translation->operation = add_operation(section, instruction, is_trigger);
    translation->instruction = instruction;
    Dockerfile *dockerfile = translation->plan->dockerfile;
    translation->is_trigger = is_trigger;
    translation->expander =
        (Expander){ config_dup_env(section->config), dockerfile->escape, &dockerfile->growth };
    env_overlay(&translation->expander.variables, (const char *const *)section->arguments);

    g_autoptr(GError) mistake = NULL;
    bool translated = translate_by_kind(translation, &mistake);
    g_strfreev(translation->expander.variables);
    if (translated || (section->base_is_unknown && translation->expander.met_unset)) {
        g_clear_error(&mistake);
        if (count_copies(dockerfile, section, operation, &mistake))
            return true;
    }
    g_propagate_error(error, g_steal_pointer(&mistake));
    error_recode(error, ERROR_USAGE);
    return plan_blame(translation->plan, operation->position, operation->title, error);
}

static bool translate_triggers(Translation *translation, GStrv triggers, GError **error)
{
    const Base *base = &translation->section->stage->base;
    for (char **trigger = triggers; *trigger; trigger++) {
        char escape;
        g_autoptr(GPtrArray) parsed = dockerfile_parse(*trigger, "its ONBUILD", &escape, error);
        if (!parsed)
            return plan_blame(translation->plan, base->position, base->text, error);
        for (guint i = 0; i < parsed->len; i++) {
            if (!translate_instruction(translation, parsed->pdata[i], true, error))
                return false;
        }
    }
    return true;
}

static DockerfileSection *find_section(const Dockerfile *dockerfile, const Stage *stage)
{
    for (guint i = 0; i < dockerfile->sections->len; i++) {
        DockerfileSection *section = dockerfile->sections->pdata[i];
        if (section->stage == stage)
            return section;
    }
    return NULL;
}

/* Returns the base's triggers, which its own children do not inherit. */
static GStrv inherit(DockerfileSection *section, const DockerfileSection *parent,
                     const json_t *base_config)
{
    section->config = json_deep_copy(parent ? parent->config : base_config) ?: json_object();
    section->arguments = parent ? g_strdupv(parent->arguments) : NULL;
    section->base_is_unknown = parent ? parent->base_is_unknown
                                      : !base_config && section->stage->base.kind != BASE_SCRATCH;
    GStrv triggers = json_to_strv(config_get(section->config, "OnBuild"));
    config_take(section->config, "OnBuild", NULL);
    if (!config_get_env(section->config, "PATH"))
        config_set_env(section->config, "PATH", DEFAULT_PATH);
    record_config(section, stage_add_operation(section->stage, OPERATION_CONFIGURE,
                                               section->stage->base.position));
    return triggers;
}

bool dockerfile_translate(const Plan *plan, Stage *stage, const json_t *base_config, GError **error)
{
    DockerfileSection *section = find_section(plan->dockerfile, stage);
    if (!section || section->config)
        return true;
    g_auto(GStrv) triggers =
        inherit(section, find_section(plan->dockerfile, stage->base.stage), base_config);
    if (!count_copies(plan->dockerfile, section, stage->operations->pdata[0], error))
        return plan_blame(plan, stage->base.position, stage->base.text, error);
    Translation translation = { plan, section };
    if (!translate_triggers(&translation, triggers, error))
        return false;
    for (guint i = 0; i < section->instructions->len; i++) {
        if (!translate_instruction(&translation, section->instructions->pdata[i], false, error))
            return false;
    }
    return true;
}
