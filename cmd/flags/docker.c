#include "cmd/flags/docker.h"

#include "support/text.h"

/* There is no daemon, container or cgroup for these to steer. */
static const char *const *const idle_switches = STRINGS(
    "--rm", "--force-rm", "--layers", "--compress", "--debug", "-D", "--disable-content-trust");
static const char *const *const idle_values =
    STRINGS("--builder", "--allow", "--memory", "-m", "--memory-swap", "--cpu-shares", "-c",
            "--cpu-period", "--cpu-quota", "--cpuset-cpus", "--cpuset-mems");

static const char *const synonyms[][2] = {
    { "--pull-always", "--pull" },
    { "--pull=always", "--pull" },
    { "--pull=newer", "--pull" },
    { "--pull=missing", "--pull=false" },
    { "--pull-never", "--offline" },
    { "--pull=never", "--offline" },
    { "--provenance", "--provenance=true" },
    { "--tls-verify", NULL },
    { "--tls-verify=true", NULL },
};

static const char *const refusals[][2] = {
    { "--squash|--squash-all", "for one layer, end with 'FROM scratch' and 'COPY --from=STAGE / "
                               "/'; lend secrets with --secret" },
    { "--call|--check|--print", "--dry-run checks the file and prints its plan" },
    { "--cgroup-parent|--cgroupns", "start cukiln in that cgroup, as systemd-run does" },
    { "--security-opt|--cap-add|--cap-drop|--userns|--device|--gpus",
      "steps run with Docker's usual capabilities and no devices; 'cukiln smoke' uses a GPU" },
    { "--volume|-v",
      "use 'RUN --mount=type=bind' with --build-context NAME=FOLDER, or type=cache" },
    { "--arch|--os|--variant|--all-platforms",
      "use --platform, as in --platform linux/amd64,linux/arm64" },
    { "--manifest", "-t names the index when --platform has several" },
    { "--tls-verify|--cert-dir", "use --insecure-registry HOST for plain HTTP, or --ca-file FILE" },
    { "--authfile|--creds", "use 'cukiln login', or set REGISTRY_AUTH_FILE" },
    { "--timestamp|--source-date-epoch", "set SOURCE_DATE_EPOCH" },
    { "--env", "write ENV in the Dockerfile, and set it with --build-arg" },
    { "--build-arg-file", "give each with --build-arg" },
    { "--ignorefile", "name it after the Dockerfile, as Dockerfile.dockerignore" },
    { "--dns|--dns-search|--dns-option", "steps use the host's resolver; --add-host adds a name" },
};

static bool refuse(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++) {
        g_auto(GStrv) names = g_strsplit(refusals[i][0], "|", -1);
        if (g_strv_contains((const char *const *)names, name)) {
            error_set(error, ERROR_USAGE, "cukiln has no %s", name);
            return error_hint(error, "%s", refusals[i][1]);
        }
    }
    return true;
}

static const GOptionEntry *find_flag_with_value(const GArray *flags, const char *word)
{
    for (guint i = 0; i < flags->len; i++) {
        const GOptionEntry *flag = &g_array_index(flags, GOptionEntry, i);
        if (flag->arg != G_OPTION_ARG_NONE && word[0] == '-' && word[1] &&
            (word[1] == '-' ? g_str_equal(word + 2, flag->long_name) : word[1] == flag->short_name))
            return flag;
    }
    return NULL;
}

/* Docker's take a value, where cukiln's may stand alone. */
static bool takes_next(const char *word, const char *next)
{
    return g_strv_contains(STRINGS("--provenance", "--sbom"), word) && next &&
           text_matches(next,
                        "(?i)^(true|false|0|1|(mode|generator|disabled|builder-id|version)=.*)$");
}

/* Moves `*next` past what it has read. */
static bool translate_flag(char ***next, const GArray *flags, GStrv *translated, GError **error)
{
    const char *word = *(*next)++;
    g_autofree char *name = g_strndup(word, strcspn(word, "="));
    if (takes_next(word, **next)) {
        g_autofree char *joined = g_strconcat(word, "=", *(*next)++, NULL);
        strv_append(translated, joined);
        return true;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++) {
        if (g_str_equal(word, synonyms[i][0])) {
            strv_append(translated, synonyms[i][1]);
            return true;
        }
    }
    if (g_strv_contains(idle_values, word) && **next)
        ++*next;
    if (g_strv_contains(idle_values, name) || g_strv_contains(idle_switches, name))
        return true;

    const GOptionEntry *flag = find_flag_with_value(flags, word);
    /* GOption cannot read -tNAME or -t=NAME, and takes -fq for two flags. */
    bool is_joined = flag && word[1] != '-' && word[2] && !text_matches(word, "^-[tfoq]{2,}$");
    g_autofree char *spelt =
        is_joined ? g_strconcat("--", flag->long_name, "=", word + 2 + (word[2] == '='), NULL)
                  : g_strdup(word);
    strv_append(translated, spelt);
    if (flag && !is_joined && **next)
        strv_append(translated, *(*next)++);
    return refuse(name, error);
}

bool docker_flags_translate(GStrv *arguments, const GArray *flags, GError **error)
{
    g_auto(GStrv) translated = NULL;
    char **next = *arguments;
    while (*next && !g_str_equal(*next, "--")) {
        if (!translate_flag(&next, flags, &translated, error))
            return false;
    }
    strv_extend(&translated, (const char *const *)next);
    g_strfreev(*arguments);
    *arguments = g_steal_pointer(&translated);
    return true;
}
