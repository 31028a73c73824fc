/* RUN, with its mounts and heredocs. */
#include <string.h>

#include "builder/recipe/dockerfile_parts.h"
#include "builder/sandbox/sandbox.h"
#include "image/config.h"
#include "support/size.h"
#include "support/text.h"

#define SCRIPT_DIR "/dev/pipes"

static const struct MountType {
    const char *name;
    RunMountKind kind;
    const char *options;
    const char *unsupported; /* though BuildKit has them */
} mount_types[] = {
    { "bind", MOUNT_BIND, "type target source from ro rw", "" },
    { "cache", MOUNT_CACHE, "type target id sharing from source ro rw mode uid gid", "" },
    { "tmpfs", MOUNT_TMPFS, "type target size rw", "ro" },
    { "secret", MOUNT_SECRET, "type target id source env required mode uid gid ro", "" },
    { "ssh", MOUNT_SSH, "type target id required", "mode uid gid" },
};

static const char *usual_spelling(const char *option)
{
    static const char *const aliases[][2] = {
        { "src", "source" },  { "dst", "target" },   { "destination", "target" },
        { "readonly", "ro" }, { "readwrite", "rw" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
        if (g_str_equal(option, aliases[i][0]))
            return aliases[i][1];
    }
    return option;
}

/* Gives NAME=VALUE strings, for g_environ_getenv(). */
static GStrv read_options(Translation *translation, const char *text, GError **error)
{
    g_auto(GStrv) options = g_new0(char *, 1);
    g_auto(GStrv) fields = g_strsplit(text, ",", -1);
    for (char **field = fields; *field; field++) {
        g_autofree char *name = g_ascii_strdown(*field, (gssize)strcspn(*field, "="));
        g_autofree char *value =
            expander_expand(&translation->expander, instruction_flag_value(*field, name), error);
        if (!value)
            return NULL;
        options = g_environ_setenv(options, usual_spelling(name), value, TRUE);
    }
    return g_steal_pointer(&options);
}

static bool check_options(const struct MountType *type, GStrv options, GError **error)
{
    g_auto(GStrv) known = g_strsplit(type->options, " ", -1);
    g_auto(GStrv) unsupported = g_strsplit(type->unsupported, " ", -1);
    for (char **option = options; *option; option++) {
        g_autofree char *name = g_strndup(*option, strcspn(*option, "="));
        if (g_strv_contains((const char *const *)known, name))
            continue;
        error_set(error, ERROR_USAGE,
                  g_strv_contains((const char *const *)unsupported, name)
                      ? "'%s' is not supported on a %s mount"
                      : "'%s' is no option of a %s mount",
                  name, type->name);
        return error_hint(error, "these are: %s", type->options);
    }
    return true;
}

static const struct MountType *find_mount_type(GStrv options, GError **error)
{
    const char *name = g_environ_getenv(options, "type") ?: "bind";
    for (size_t i = 0; i < G_N_ELEMENTS(mount_types); i++) {
        if (g_ascii_strcasecmp(name, mount_types[i].name) == 0)
            return check_options(&mount_types[i], options, error) ? &mount_types[i] : NULL;
    }
    error_set(error, ERROR_USAGE, "a mount's type is bind, cache, secret, ssh or tmpfs, not '%s'",
              name);
    return NULL;
}

static bool read_number(GStrv options, const char *name, unsigned base, unsigned *value,
                        GError **error)
{
    const char *text = g_environ_getenv(options, name);
    guint64 number = *value;
    if (text && !g_ascii_string_to_unsigned(text, base, 0, G_MAXINT32, &number, NULL))
        return error_set(error, ERROR_USAGE, "a mount's %s is a number, not '%s'", name, text);
    *value = (unsigned)number;
    return true;
}

/* Here Docker's 1g and 1gb mean 1GiB. */
static bool read_size(GStrv options, RunMount *mount, GError **error)
{
    const char *text = g_environ_getenv(options, "size");
    if (!text)
        return true;
    g_autofree char *binary = text_replace(text, "(?i)([kmgt])b?$", "\\1i");
    return size_parse(binary, &mount->size, NULL) ||
           error_set(error, ERROR_USAGE, "'%s' is not a size, such as 512m or 2g", text);
}

static bool read_access(GStrv options, RunMount *mount, GError **error)
{
    const char *sharing = g_environ_getenv(options, "sharing") ?: "shared";
    if (!g_strv_contains(STRINGS("shared", "private", "locked"), sharing))
        return error_set(error, ERROR_USAGE, "sharing is shared, private or locked");
    mount->exclusive = !g_str_equal(sharing, "shared");
    mount->mode = mount->kind == MOUNT_SECRET ? 0400 : 0755;
    bool read_only = mount->kind == MOUNT_BIND || mount->kind == MOUNT_SECRET;
    if (!dockerfile_read_switch("ro", g_environ_getenv(options, "ro"), &read_only, error))
        return false;
    mount->writable = !read_only;
    return dockerfile_read_switch("rw", g_environ_getenv(options, "rw"), &mount->writable, error) &&
           dockerfile_read_switch("required", g_environ_getenv(options, "required"),
                                  &mount->required, error) &&
           read_number(options, "mode", 8, &mount->mode, error) &&
           read_number(options, "uid", 10, &mount->uid, error) &&
           read_number(options, "gid", 10, &mount->gid, error);
}

static char *dup_option(GStrv options, const char *name)
{
    const char *value = g_environ_getenv(options, name);
    return value && *value ? g_strdup(value) : NULL;
}

static bool name_secret(RunMount *mount, GError **error)
{
    if (mount->source)
        text_assign(&mount->id, mount->source);
    if (!mount->id && !mount->target)
        return error_set(error, ERROR_USAGE, "a secret mount needs an id or a target");
    mount->id = mount->id ?: g_path_get_basename(mount->target);
    if (!mount->target && !mount->variable)
        mount->target = g_build_path("/", SANDBOX_SECRETS_DIR, mount->id, NULL);
    return true;
}

static bool place_mount(const Translation *translation, RunMount *mount, GError **error)
{
    if (mount->kind == MOUNT_SECRET && !name_secret(mount, error))
        return false;
    if (mount->kind == MOUNT_SSH) {
        mount->id = mount->id ?: g_strdup("default");
        mount->target =
            mount->target ?: g_build_path("/", SANDBOX_MOUNT_DIR, "ssh", mount->id, NULL);
    }
    if (!mount->target)
        return mount->variable || error_set(error, ERROR_USAGE, "a mount needs a target");
    g_autofree char *workdir = g_canonicalize_filename(
        config_get_text(translation->section->config, "WorkingDir") ?: "/", "/");
    g_autofree char *target = g_canonicalize_filename(mount->target, workdir);
    if (!growth_add(translation->expander.growth, strlen(target), error))
        return false;
    text_assign(&mount->target, target);
    mount->id = mount->id ?: g_strdup(target);
    return target[strspn(target, "/")] ||
           error_set(error, ERROR_USAGE, "a mount's target cannot be '/'");
}

/* A cache starts either empty, with an owner and a mode, or as a copy of some files. */
static bool check_cache_start(GStrv options, bool has_from, GError **error)
{
    for (const char *const *name = has_from ? STRINGS("mode", "uid", "gid") : STRINGS("source");
         *name; name++) {
        if (g_environ_getenv(options, *name))
            return error_set(error, ERROR_USAGE, "'%s' is not supported on a cache mount %s 'from'",
                             *name, has_from ? "with" : "without");
    }
    return true;
}

static bool read_mount(Translation *translation, const char *text, GError **error)
{
    g_auto(GStrv) options = read_options(translation, text, error);
    const struct MountType *type = options ? find_mount_type(options, error) : NULL;
    if (!type)
        return false;
    RunMount *mount = operation_add_mount(translation->operation, type->kind);
    mount->target = dup_option(options, "target");
    mount->source = dup_option(options, "source");
    mount->id = dup_option(options, "id");
    mount->variable = dup_option(options, "env");
    if (type->kind != MOUNT_SECRET && strpbrk(mount->source ?: "", "*?"))
        return error_set(error, ERROR_USAGE, "a mount's source cannot have wildcards");
    if (strchr(mount->variable ?: "", '='))
        return error_set(error, ERROR_USAGE, "'env' takes only the name of a variable");
    const char *from = g_environ_getenv(options, "from");
    return (type->kind != MOUNT_CACHE || check_cache_start(options, from != NULL, error)) &&
           (!from || dockerfile_find_origin(translation, from, &mount->from, error)) &&
           read_access(options, mount, error) && read_size(options, mount, error) &&
           place_mount(translation, mount, error);
}

static bool read_run_flags(Translation *translation, GError **error)
{
    const Instruction *instruction = translation->instruction;
    const char *network = instruction_get_flag(instruction, "network") ?: "default";
    const char *security = instruction_get_flag(instruction, "security") ?: "sandbox";
    if (!g_strv_contains(STRINGS("default", "host", "none"), network))
        return error_set(error, ERROR_USAGE, "--network is default, host or none");
    translation->operation->offline = g_str_equal(network, "none");
    if (!g_str_equal(security, "sandbox"))
        return error_set(error, ERROR_USAGE, "--security=%s is not supported", security);
    if (instruction_get_flag(instruction, "device")) {
        error_set(error, ERROR_USAGE, "--device is not supported");
        return error_hint(error, "steps run without a GPU; name one with --gpu to compile for it");
    }
    for (char **flag = instruction->flags; *flag; flag++) {
        const char *mount = instruction_flag_value(*flag, "mount");
        if (mount && !read_mount(translation, mount, error))
            return false;
    }
    return true;
}

/* A heredoc that stands alone is the script. Otherwise the shell reads the heredocs itself. */
static char *dup_script(const Translation *translation)
{
    const Instruction *instruction = translation->instruction;
    const Heredoc *heredoc = instruction->heredocs->pdata[0];
    if (!g_str_equal(instruction->rest, heredoc->marker))
        return instruction_append_heredocs(instruction, instruction->rest);
    char *content = heredoc_dup_content(heredoc);
    if (!g_str_has_prefix(content, "#!"))
        return content;
    RunMount *mount = operation_add_mount(translation->operation, MOUNT_SCRIPT);
    mount->source = content;
    mount->mode = 0755;
    mount->target = g_build_path("/", SCRIPT_DIR, heredoc->name, NULL);
    return g_shell_quote(mount->target);
}

bool translate_run(Translation *translation, GError **error)
{
    Operation *operation = translation->operation;
    const Instruction *instruction = translation->instruction;
    if (!read_run_flags(translation, error))
        return false;
    operation->user = g_strdup(config_get_text(translation->section->config, "User"));
    strv_extend(&operation->env, (const char *const *)translation->section->arguments);

    g_autofree char *script = instruction->heredocs->len ? dup_script(translation) : NULL;
    g_auto(GStrv) argv = script ? translation_dup_shell_argv(translation, script)
                                : translation_dup_argv(translation, instruction->rest, error);
    strv_extend(&operation->argv, (const char *const *)argv);
    return argv && (*argv || error_set(error, ERROR_USAGE, "it names no program"));
}
