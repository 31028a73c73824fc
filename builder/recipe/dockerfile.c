/* A Dockerfile's stages: where each begins, what it starts from, and what --from names. */
#include <string.h>

#include "builder/cuda/query.h"
#include "builder/cuda/target.h"
#include "builder/recipe/dockerfile_parts.h"
#include "builder/recipe/recipe.h"
#include "builder/store/host_path.h"
#include "support/text.h"

#define GRANT_VARIABLE "CUKILN_LOCAL_IMAGES"

static void section_free(DockerfileSection *section)
{
    g_ptr_array_unref(section->instructions);
    json_decref(section->config);
    g_strfreev(section->arguments);
    g_free(section);
}

void dockerfile_free(Dockerfile *dockerfile)
{
    if (!dockerfile)
        return;
    g_clear_pointer(&dockerfile->instructions, g_ptr_array_unref);
    g_ptr_array_unref(dockerfile->sections);
    g_strfreev(dockerfile->given);
    g_strfreev(dockerfile->globals);
    g_strfreev(dockerfile->contexts);
    g_free(dockerfile);
}

static bool blame_line(const Plan *plan, const Instruction *instruction, GError **error)
{
    error_wrap(error, "%s:%d", plan->file, instruction->line);
    error_recode(error, ERROR_USAGE);
    return error_locate(error, NULL, instruction->line);
}

static bool begin_section(Plan *plan, const Instruction *from, GError **error)
{
    GPtrArray *sections = plan->dockerfile->sections;
    g_auto(GStrv) words = dockerfile_split_blanks(from->rest);
    if (words[1] && (g_strv_length(words) != 3 || g_ascii_strcasecmp(words[1], "AS") != 0))
        return error_set(error, ERROR_USAGE, "write 'FROM IMAGE' or 'FROM IMAGE AS NAME'");
    if (!plan_check_stage_name(plan, words[1] ? words[2] : NULL, error))
        return false;
    DockerfileSection *section = g_new0(DockerfileSection, 1);
    *section = (DockerfileSection){ plan_add_stage(plan), from, g_ptr_array_new() };
    section->stage->name =
        words[1] ? g_ascii_strdown(words[2], -1) : g_strdup_printf("%u", sections->len);
    section->stage->base.position = (Position){ from->line };
    section->stage->base.text = g_strdup(words[0]);
    g_ptr_array_add(sections, section);
    return true;
}

static bool file_instruction(Plan *plan, Instruction *instruction, GError **error)
{
    const GPtrArray *sections = plan->dockerfile->sections;
    if (g_str_equal(instruction->keyword, "FROM"))
        return begin_section(plan, instruction, error);
    if (sections->len)
        g_ptr_array_add(((DockerfileSection *)sections->pdata[sections->len - 1])->instructions,
                        instruction);
    return sections->len || g_str_equal(instruction->keyword, "ARG") ||
           error_set(error, ERROR_USAGE, "only ARG can come before the first FROM, not %s",
                     instruction->keyword);
}

bool dockerfile_read(const char *text, Plan *plan, GError **error)
{
    Dockerfile *dockerfile = plan->dockerfile = g_new0(Dockerfile, 1);
    dockerfile->sections = g_ptr_array_new_with_free_func((GDestroyNotify)section_free);
    dockerfile->instructions = dockerfile_parse(text, plan->file, &dockerfile->escape, error);
    if (!dockerfile->instructions)
        return false;
    for (guint i = 0; i < dockerfile->instructions->len; i++) {
        if (!file_instruction(plan, dockerfile->instructions->pdata[i], error))
            return blame_line(plan, dockerfile->instructions->pdata[i], error);
    }
    return dockerfile->sections->len ||
           error_set(error, ERROR_USAGE, "'%s' has no FROM line", plan->file);
}

bool dockerfile_declare(const Dockerfile *dockerfile, const Instruction *instruction,
                        Expander *expander, GStrv *arguments, GError **error)
{
    g_auto(GStrv) words = dockerfile_split_words(instruction->rest, dockerfile->escape);
    for (char **word = words; *word; word++) {
        g_auto(GStrv) parts = g_strsplit(*word, "=", 2);
        if (!*parts[0])
            return error_set(error, ERROR_USAGE, "a name is missing before '='");
        g_autofree char *value =
            g_strdup(g_environ_getenv(dockerfile->given, parts[0])
                         ?: (parts[1] ? NULL : g_environ_getenv(dockerfile->globals, parts[0])));
        if (!value && parts[1] && !(value = expander_expand(expander, parts[1], error)))
            return false;
        if (value) {
            if (!growth_add(expander->growth, strlen(value), error))
                return false;
            *arguments = g_environ_setenv(*arguments, parts[0], value, TRUE);
            expander->variables = g_environ_setenv(expander->variables, parts[0], value, TRUE);
        }
    }
    return true;
}

static void predefine(Dockerfile *dockerfile, const char *prefix, const char *name,
                      const char *value)
{
    g_autofree char *full = g_strconcat(prefix, name, NULL);
    dockerfile->globals = g_environ_setenv(
        dockerfile->globals, full, g_environ_getenv(dockerfile->given, full) ?: value, TRUE);
}

static void predefine_platform(Dockerfile *dockerfile, const char *prefix, const Platform *platform)
{
    g_autofree char *text = platform_to_text(platform);
    predefine(dockerfile, prefix, "PLATFORM", text);
    predefine(dockerfile, prefix, "OS", platform->os);
    predefine(dockerfile, prefix, "OSVERSION", "");
    predefine(dockerfile, prefix, "ARCH", platform->architecture);
    predefine(dockerfile, prefix, "VARIANT", platform->variant);
}

static bool take_options(Plan *plan, const PlanOptions *options, GError **error)
{
    Dockerfile *dockerfile = plan->dockerfile;
    for (char **argument = options->arguments; argument && *argument; argument++) {
        g_auto(GStrv) parts = g_strsplit(*argument, "=", 2);
        if (!parts[0] || !*parts[0])
            return error_set(error, ERROR_USAGE, "--build-arg takes NAME=VALUE or NAME");
        const char *value = parts[1] ?: g_getenv(parts[0]);
        if (!value)
            continue;
        plan->arguments = g_environ_setenv(plan->arguments, parts[0], value, TRUE);
        dockerfile->given = g_environ_setenv(dockerfile->given, parts[0], value, TRUE);
        if (g_regex_match_simple("^(https?|ftp|all|no)_proxy$", parts[0],
                                 G_REGEX_CASELESS | G_REGEX_RAW, 0)) {
            g_autofree char *lower = g_ascii_strdown(parts[0], -1);
            g_autofree char *upper = g_ascii_strup(parts[0], -1);
            plan->proxies = g_environ_setenv(plan->proxies, lower, value, TRUE);
            plan->proxies = g_environ_setenv(plan->proxies, upper, value, TRUE);
        }
    }
    for (char **context = options->contexts; context && *context; context++) {
        if (!g_regex_match_simple("^[^=]+=.", *context, G_REGEX_RAW, 0))
            return error_set(error, ERROR_USAGE, "--build-context '%s' is not NAME=PLACE",
                             *context);
        strv_append(&dockerfile->contexts, *context);
    }
    return true;
}

static char *dup_image_key(const char *name)
{
    g_autoptr(Reference) reference = reference_parse(name, NULL);
    return reference ? reference_to_text(reference) : g_ascii_strdown(name, -1);
}

/* What --build-context puts in the place of a stage or an image, or NULL. */
static const char *find_context(const Dockerfile *dockerfile, const char *name)
{
    g_autofree char *key = dup_image_key(name);
    const char *place = NULL;
    for (char **context = dockerfile->contexts; context && *context; context++) {
        g_autofree char *given = g_strndup(*context, strcspn(*context, "="));
        g_autofree char *given_key = dup_image_key(given);
        place = g_str_equal(key, given_key) ? strchr(*context, '=') + 1 : place;
    }
    return place;
}

static bool is_folder_place(const char *place)
{
    return !strstr(place, "://") && !g_str_has_prefix(place, "git@");
}

static bool set_image(Base *base, const char *name, const char *folder, GError **error)
{
    if (!*name) {
        error_set(error, ERROR_USAGE, "'%s' is empty", base->text);
        return error_hint(error, "pass --build-arg, or give the ARG a default above every FROM");
    }
    g_autofree char *text = g_strdup(name);
    text_assign(&base->text, text);
    if (!recipe_parse_base(text, folder, base, error))
        return false;
    /* A recipe's base with no tag asks for a choice among the tags. */
    if (base->query && !base->query->pattern && !base_query_is_exact(base->query))
        base->query->reference->tag = g_strdup(DEFAULT_TAG);
    return true;
}

static bool set_place(Base *base, const char *place, GError **error)
{
    const char *rest = strstr(place, "://");
    g_autofree char *image = is_folder_place(place) ? g_strconcat("rootfs:", place, NULL)
                             : g_str_has_prefix(place, "docker-image://") ? g_strdup(rest + 3)
                             : g_str_has_prefix(place, "oci-layout://")
                                 ? g_strconcat("oci:", rest + 3, NULL)
                                 : NULL;
    if (image)
        return set_image(base, image, NULL, error);
    error_set(error, ERROR_USAGE, "a URL is not supported as a --build-context");
    return error_hint(error, "give a folder, docker-image://REF or oci-layout://DIR[:TAG]");
}

static bool is_granted(const char *path)
{
    g_auto(GStrv) folders = g_strsplit(g_getenv(GRANT_VARIABLE) ?: "", ":", -1);
    for (char **folder = folders; *folder; folder++) {
        if (**folder && host_path_is_within(*folder, path))
            return true;
    }
    return false;
}

/* For an image that the file names itself, and not through --build-context. */
static bool check_local_image(const Plan *plan, const Base *base, bool is_trigger, GError **error)
{
    if (base->kind != BASE_LOCAL)
        return true;
    /* Not even within the context, where it would see what .dockerignore hides. */
    if (is_trigger) {
        error_set(error, ERROR_USAGE, "a trigger cannot read '%s' from this host", base->text);
        return error_hint(error, "if you trust the base, pass --build-context '%s=FOLDER'",
                          base->text);
    }
    const char *path = base->address->path;
    if (host_path_is_within(plan->context_dir, path) || is_granted(path))
        return true;
    error_set(error, ERROR_USAGE, "'%s' lies outside the build context", base->text);
    return error_hint(error,
                      "write a NAME in its place and pass --build-context NAME=FOLDER or "
                      "NAME=oci-layout://FOLDER; or allow it with " GRANT_VARIABLE "=%s",
                      path);
}

static bool bind_base(const Plan *plan, const DockerfileSection *section, Expander *expander,
                      GError **error)
{
    Base *base = &section->stage->base;
    const char *flag = instruction_get_flag(section->from, "platform");
    g_autofree char *platform = expander_expand(expander, flag ?: "", error);
    g_autofree char *name = platform ? expander_expand(expander, base->text, error) : NULL;
    if (!name || (*platform && !platform_parse(platform, &base->platform, error)))
        return false;

    const char *replacement = find_context(plan->dockerfile, section->stage->name);
    if (replacement) {
        g_ptr_array_set_size(section->instructions, 0);
        return set_place(base, replacement, error);
    }
    Stage *parent = g_ascii_isdigit(*name) ? NULL : plan_find_stage(plan, name);
    if (parent && parent->base.position.line < base->position.line) {
        base->kind = BASE_STAGE;
        base->stage = parent;
        text_assign(&base->text, name);
        return true;
    }
    const char *place = find_context(plan->dockerfile, name);
    if (place)
        return set_place(base, place, error);
    return set_image(base, name, plan->context_dir, error) &&
           check_local_image(plan, base, false, error);
}

static bool bind_stages(Plan *plan, Expander *expander, GError **error)
{
    Dockerfile *dockerfile = plan->dockerfile;
    for (Instruction **at = (Instruction **)dockerfile->instructions->pdata;
         g_str_equal((*at)->keyword, "ARG"); at++) {
        if (!dockerfile_declare(dockerfile, *at, expander, &dockerfile->globals, error))
            return blame_line(plan, *at, error);
    }
    for (guint i = 0; i < dockerfile->sections->len; i++) {
        const DockerfileSection *section = dockerfile->sections->pdata[i];
        bind_base(plan, section, expander, &section->stage->base.mistake);
    }
    return true;
}

bool dockerfile_bind(Plan *plan, const PlanOptions *options, const Platform *platform,
                     GError **error)
{
    Dockerfile *dockerfile = plan->dockerfile;
    if (!take_options(plan, options, error))
        return false;
    Platform host = platform_of_host();
    predefine_platform(dockerfile, "BUILD", &host);
    predefine_platform(dockerfile, "TARGET", platform ?: &host);
    predefine(dockerfile, "TARGET", "STAGE",
              g_ascii_isdigit(*plan->goal->name) ? "default" : plan->goal->name);
    Expander expander = { g_strdupv(dockerfile->globals), dockerfile->escape, &dockerfile->growth };
    bool bound = bind_stages(plan, &expander, error);
    g_strfreev(expander.variables);
    return bound;
}

/* An image that is only copied from is a stage too, with no operations. */
static bool add_image_stage(const Translation *translation, const char *name, const char *place,
                            FileOrigin *origin, GError **error)
{
    if (!plan_check_stage_name(translation->plan, NULL, error))
        return false;
    Stage *stage = origin->stage = plan_add_stage(translation->plan);
    stage->name = g_strdup(name);
    stage->is_implied = true;
    stage->base.position = translation->operation->position;
    stage->base.text = g_strdup("--from");
    if (place)
        return set_place(&stage->base, place, error);
    return set_image(&stage->base, name, translation->plan->context_dir, error) &&
           check_local_image(translation->plan, &stage->base, translation->is_trigger, error);
}

bool dockerfile_find_origin(const Translation *translation, const char *name, FileOrigin *origin,
                            GError **error)
{
    if (!*name) {
        error_set(error, ERROR_USAGE, "'from' is empty, so it names no stage or image");
        return error_hint(error, "declare its variable with ARG in this stage, and give it a "
                                 "value; to take files from the context, leave 'from' out");
    }
    const Dockerfile *dockerfile = translation->plan->dockerfile;
    const char *place = find_context(dockerfile, name);
    if (place && is_folder_place(place)) {
        origin->folder = g_strdup(place);
        return true;
    }
    guint64 index;
    if (!g_ascii_string_to_unsigned(name, 10, 0, G_MAXUINT64, &index, NULL))
        origin->stage = plan_find_stage(translation->plan, name);
    else if (index < dockerfile->sections->len)
        origin->stage = ((DockerfileSection *)dockerfile->sections->pdata[index])->stage;
    else
        return error_set(error, ERROR_USAGE, "there is no stage %s; they count from 0", name);

    if (!origin->stage)
        return add_image_stage(translation, name, place, origin, error);
    return origin->stage->is_implied ||
           origin->stage->base.position.line < translation->section->from->line ||
           error_set(error, ERROR_USAGE, "the stage '%s' must come before this one", name);
}
