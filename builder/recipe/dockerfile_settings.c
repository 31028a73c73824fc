/* The instructions that change only the image's config, or the ARGs in force. */
#include <string.h>

#include "builder/recipe/dockerfile_parts.h"
#include "builder/recipe/recipe.h"
#include "image/config.h"
#include "support/text.h"

typedef void (*PairSetter)(DockerfileSection *section, const char *name, const char *value);

/* The config is JSON, which cannot hold other bytes. */
static bool require_utf8(const char *text, GError **error)
{
    if (g_utf8_validate(text, -1, NULL))
        return true;
    error_set(error, ERROR_USAGE, "an image's settings must be UTF-8, and this is not");
    return error_hint(error, "save the Dockerfile as UTF-8, and give build arguments in it");
}

static char *expand(Translation *translation, const char *text, GError **error)
{
    g_autofree char *expanded = expander_expand(&translation->expander, text, error);
    return expanded && require_utf8(expanded, error) ? g_steal_pointer(&expanded) : NULL;
}

static void set_variable(DockerfileSection *section, const char *name, const char *value)
{
    config_set_env(section->config, name, value);
    section->arguments = g_environ_unsetenv(section->arguments, name);
}

static void set_label(DockerfileSection *section, const char *name, const char *value)
{
    config_set_label(section->config, name, value);
}

static bool set_pair(Translation *translation, const char *text, size_t name_length,
                     const char *value_text, PairSetter set, GError **error)
{
    g_autofree char *written = g_strndup(text, name_length);
    g_autofree char *name = expand(translation, written, error);
    g_autofree char *value = name ? expand(translation, value_text, error) : NULL;
    if (!value)
        return false;
    if (!*name || strchr(name, '='))
        return error_set(error, ERROR_USAGE, "'%s' is not a name", name);
    set(translation->section, name, value);
    return true;
}

/* NAME=VALUE any number of times, or one NAME with the rest of the line as its value. */
static bool set_pairs(Translation *translation, PairSetter set, GError **error)
{
    const char *text = translation->instruction->rest;
    g_auto(GStrv) words = dockerfile_split_words(text, translation->expander.escape);
    if (!strchr(words[0], '=') && words[1]) {
        size_t length = strcspn(text, DOCKERFILE_BLANKS);
        return set_pair(translation, text, length,
                        text + length + strspn(text + length, DOCKERFILE_BLANKS), set, error);
    }
    for (char **word = words; *word; word++) {
        size_t length = strcspn(*word, "=");
        if (!(*word)[length]) {
            error_set(error, ERROR_USAGE, "'%s' is not NAME=VALUE", *word);
            return error_hint(error, "quote a value that has spaces");
        }
        if (!set_pair(translation, *word, length, *word + length + 1, set, error))
            return false;
    }
    return true;
}

static bool read_env(Translation *translation, GError **error)
{
    return set_pairs(translation, set_variable, error);
}

static bool read_label(Translation *translation, GError **error)
{
    return set_pairs(translation, set_label, error);
}

static bool read_arg(Translation *translation, GError **error)
{
    return dockerfile_declare(translation->plan->dockerfile, translation->instruction,
                              &translation->expander, &translation->section->arguments, error);
}

static bool set_argv(Translation *translation, const char *setting, GError **error)
{
    const char *text = translation->instruction->rest;
    g_auto(GStrv) argv = translation_dup_argv(translation, *text ? text : "[]", error);
    if (argv)
        config_take(translation->section->config, setting,
                    *argv ? json_from_strv((const char *const *)argv) : NULL);
    return argv != NULL;
}

static bool read_cmd(Translation *translation, GError **error)
{
    translation->has_own_cmd = true;
    return set_argv(translation, "Cmd", error);
}

static bool read_entrypoint(Translation *translation, GError **error)
{
    if (!translation->has_own_cmd)
        config_take(translation->section->config, "Cmd", NULL);
    return set_argv(translation, "Entrypoint", error);
}

static bool read_shell(Translation *translation, GError **error)
{
    g_auto(GStrv) list = NULL;
    if (!dockerfile_read_list(translation->instruction->rest, &list, NULL) || !list || !*list)
        return error_set(error, ERROR_USAGE, "write a JSON list, such as [\"/bin/bash\", \"-c\"]");
    return set_argv(translation, "Shell", error);
}

static bool set_text(Translation *translation, const char *setting, GError **error)
{
    g_autofree char *text = expand(translation, translation->instruction->rest, error);
    if (text)
        config_take(translation->section->config, setting, json_text(text));
    return text != NULL;
}

static bool read_user(Translation *translation, GError **error)
{
    return set_text(translation, "User", error);
}

static bool read_stopsignal(Translation *translation, GError **error)
{
    if (!set_text(translation, "StopSignal", error))
        return false;
    const char *signal = config_get_text(translation->section->config, "StopSignal") ?: "";
    return g_regex_match_simple(
               "^([1-9][0-9]?|(SIG)?(ABRT|ALRM|BUS|CH?LD|CONT|FPE|HUP|ILL|INT|IOT?|KILL|PIPE|POLL|"
               "PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|TERM|TRAP|TSTP|TTIN|TTOU|URG|USR[12]|VTALRM|"
               "WINCH|XCPU|XFSZ|RTMIN(\\+\\d+)?|RTMAX(-\\d+)?))$",
               signal, G_REGEX_CASELESS, 0) ||
           error_set(error, ERROR_USAGE, "'%s' is not a signal", signal);
}

static bool read_workdir(Translation *translation, GError **error)
{
    json_t *config = translation->section->config;
    g_autofree char *path = expand(translation, translation->instruction->rest, error);
    if (!path)
        return false;
    g_autofree char *joined = g_build_path(
        "/", "/", *path == '/' ? "" : config_get_text(config, "WorkingDir") ?: "", path, NULL);
    g_autofree char *clean = g_canonicalize_filename(joined + strspn(joined, "/"), "/");
    config_take(config, "WorkingDir", json_text(clean));
    return true;
}

static void add_to_set(json_t *config, const char *setting, GStrv members)
{
    for (; members && *members; members++) {
        json_t *set = json_ensure_object(json_ensure_object(config, "config"), setting);
        json_object_set_new(set, *members, json_object());
    }
}

static bool read_expose(Translation *translation, GError **error)
{
    g_autofree char *text = expand(translation, translation->instruction->rest, error);
    if (!text)
        return false;
    g_auto(GStrv) words = dockerfile_split_blanks(text);
    g_auto(GStrv) ports = NULL;
    for (char **word = words; *word; word++) {
        /* Of HOST:CONTAINER, an image keeps the second. */
        const char *colon = strrchr(*word, ':');
        if (!recipe_append_ports(colon && colon[1] ? colon + 1 : *word, &ports, error))
            return false;
    }
    add_to_set(translation->section->config, "ExposedPorts", ports);
    return true;
}

static bool read_volume(Translation *translation, GError **error)
{
    g_auto(GStrv) paths =
        translation_expand_list(translation, translation->instruction->rest, error);
    if (!paths)
        return false;
    if (g_strv_contains((const char *const *)paths, ""))
        return error_set(error, ERROR_USAGE, "a volume's path is empty");
    g_autofree char *all = g_strjoinv(" ", paths);
    if (!require_utf8(all, error))
        return false;
    add_to_set(translation->section->config, "Volumes", paths);
    return true;
}

static bool read_maintainer(Translation *translation, G_GNUC_UNUSED GError **error)
{
    json_object_set_new(translation->section->config, "author",
                        json_text(translation->instruction->rest));
    return true;
}

static bool read_onbuild(Translation *translation, GError **error)
{
    const Instruction *instruction = translation->instruction;
    g_autofree char *trigger = instruction_append_heredocs(instruction, instruction->rest);
    char escape;
    g_autoptr(GPtrArray) parsed = dockerfile_parse(trigger, "the trigger", &escape, error);
    if (!parsed)
        return false;
    const char *keyword = parsed->len ? ((Instruction *)parsed->pdata[0])->keyword : "a comment";
    if (!parsed->len || g_strv_contains(STRINGS("ONBUILD", "FROM", "MAINTAINER"), keyword))
        return error_set(error, ERROR_USAGE, "%s cannot be a trigger", keyword);
    json_t *config = translation->section->config;
    if (!config_get(config, "OnBuild"))
        config_take(config, "OnBuild", json_array());
    json_array_append_new(config_get(config, "OnBuild"), json_text(trigger));
    return true;
}

/* Such as 90s or 1m30s. Negative if it is none. */
static double parse_nanoseconds(const char *text)
{
    static const struct {
        const char *name;
        double nanoseconds;
    } units[] = { { "ns", 1 },  { "us", 1e3 }, { "ms", 1e6 },
                  { "s", 1e9 }, { "m", 60e9 }, { "h", 3600e9 } };
    if (!g_regex_match_simple("^(0|((\\d{1,6}(\\.\\d*)?|\\.\\d+)([num]?s|m|h))+)$", text,
                              G_REGEX_RAW, 0))
        return -1;
    double total = 0;
    for (char *unit; *text; text = unit + strspn(unit, "numsh")) {
        double number = g_ascii_strtod(text, &unit);
        for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
            if (g_str_has_prefix(unit, units[i].name)) {
                total += number * units[i].nanoseconds;
                break;
            }
        }
    }
    return total;
}

static bool read_health_flags(const Instruction *instruction, json_t *check, GError **error)
{
    static const char *const durations[][2] = { { "interval", "Interval" },
                                                { "timeout", "Timeout" },
                                                { "start-period", "StartPeriod" },
                                                { "start-interval", "StartInterval" } };
    for (size_t i = 0; i < G_N_ELEMENTS(durations); i++) {
        double time = parse_nanoseconds(instruction_get_flag(instruction, durations[i][0]) ?: "0");
        if (time != 0 && (time < 1e6 || time > 1e18))
            return error_set(error, ERROR_USAGE, "--%s takes a time of 1ms or more, such as 1m30s",
                             durations[i][0]);
        if (time != 0)
            json_object_set_new(check, durations[i][1], json_integer((json_int_t)time));
    }
    gint64 retries;
    if (!g_ascii_string_to_signed(instruction_get_flag(instruction, "retries") ?: "0", 10, 0,
                                  G_MAXINT32, &retries, NULL))
        return error_set(error, ERROR_USAGE, "--retries takes a count");
    if (retries)
        json_object_set_new(check, "Retries", json_integer(retries));
    return true;
}

static bool read_healthcheck(Translation *translation, GError **error)
{
    const char *text = translation->instruction->rest;
    json_t *check = json_pack("{s:[s]}", "Test", "NONE");
    config_take(translation->section->config, "Healthcheck", check);
    if (g_ascii_strcasecmp(text, "NONE") == 0)
        return true;
    if (!g_regex_match_simple("^CMD\\s", text, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return error_set(error, ERROR_USAGE, "write NONE, or CMD and a command");
    const char *command = text + strlen("CMD");
    command += strspn(command, DOCKERFILE_BLANKS);
    g_auto(GStrv) argv = NULL;
    if (!dockerfile_read_list(command, &argv, error))
        return false;
    json_t *test = json_from_strv(argv ? (const char *const *)argv : STRINGS(command));
    json_array_insert_new(test, 0, json_string(argv ? "CMD" : "CMD-SHELL"));
    json_object_set_new(check, "Test", test);
    return read_health_flags(translation->instruction, check, error);
}

bool translate_setting(Translation *translation, GError **error)
{
    static const struct {
        const char *keyword;
        bool (*read)(Translation *translation, GError **error);
    } settings[] = {
        { "ARG", read_arg },
        { "CMD", read_cmd },
        { "ENTRYPOINT", read_entrypoint },
        { "ENV", read_env },
        { "EXPOSE", read_expose },
        { "HEALTHCHECK", read_healthcheck },
        { "LABEL", read_label },
        { "MAINTAINER", read_maintainer },
        { "ONBUILD", read_onbuild },
        { "SHELL", read_shell },
        { "STOPSIGNAL", read_stopsignal },
        { "USER", read_user },
        { "VOLUME", read_volume },
        { "WORKDIR", read_workdir },
    };
    const char *keyword = translation->instruction->keyword;
    if (!g_str_equal(keyword, "ARG") && !require_utf8(translation->instruction->rest, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        if (g_str_equal(keyword, settings[i].keyword))
            return settings[i].read(translation, error);
    }
    return error_set(error, ERROR_USAGE, "%s cannot be a trigger", keyword);
}
