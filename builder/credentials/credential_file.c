#include "builder/credentials/credential_file.h"

#include <string.h>

#include "support/size.h"
#include "support/text.h"

#define LARGEST_FILE (256 * KIB)

typedef enum {
    FILE_PUBLIC,
    FILE_EXAMPLE,
    FILE_TEST,
    FILE_BARE_TOKEN,
    FILE_PGPASS,
    FILE_SETTINGS,
    FILE_TEXT,
    FILE_CODE,
    FILE_OTHER,
} FileKind;

#define LEAF(names) "(?:\\A|/)(?:" names ")\\z"
#define NAMED(words) "(?:\\A|[/_.-])(?:" words ")(?:[_.-][^/]*)?\\z"

/* The first that matches a path decides. */
static const char *const patterns[FILE_OTHER] = {
    [FILE_PUBLIC] = "(?:\\A|/)(?:(?:site|dist)-packages|node_modules|third[_-]?party|conda-meta)/"
                    "|(?:\\A|/)\\.git/(?:objects|hooks|refs|lfs)/"
                    "|(?:\\A|/)(?:examples?|samples?|demos?|docs?|[^/]*\\.whl)/.*\\.(?:pem|key)\\z",
    [FILE_EXAMPLE] = NAMED("examples?|samples?|template|tmpl|tpl|dist|j2|dummy|snakeoil"),
    [FILE_TEST] = "(?:\\A|[/_.-])(?:tests?|testing|test_?(?:data|suite|certs|keys)|fixtures?"
                  "|dummyserver)_*/|" NAMED("tests?"),
    [FILE_BARE_TOKEN] = LEAF("\\.?huggingface/token|\\.vault-token|\\.?(?:hf|api|access)[_-]token"
                             "(?:\\.txt)?|\\.token"),
    [FILE_PGPASS] = LEAF("\\.pgpass"),
    [FILE_SETTINGS] = LEAF(
        "\\.env(?:rc|[._-][^/]*)?|[^/]*\\.env|[._]?netrc|\\.pypirc|pip\\.(?:conf|ini)|uv\\.toml"
        "|\\.?(?:conda|mamba)rc|\\.(?:npm|yarn)rc(?:\\.yml)?|\\.Renviron|\\.git-credentials"
        "|\\.gitconfig|\\.git/(?:.*/)?config(?:\\.worktree)?|\\.hg/hgrc|\\.dvc/config\\.local"
        "|\\.aws/(?:config|.*\\.json)|\\.?credentials(?:\\.(?:json|toml|ya?ml|ini))?"
        "|\\.s3cfg|\\.boto|\\.passwd-s3fs|rclone\\.conf|\\.azure/.*\\.json|clouds\\.yaml"
        "|application_default_credentials\\.json|client_secret[^/]*\\.json|kaggle\\.json"
        "|\\.docker/config\\.json|\\.dockercfg|auth\\.(?:json|toml|conf)|\\.kube/config"
        "|[^/]*kubeconfig(?:\\.ya?ml)?|gh/hosts\\.yml|huggingface/stored_tokens|\\.ngc/config"
        "|\\.databrickscfg|\\.my\\.cnf|\\.?secrets\\.(?:toml|json)|\\.secrets|\\.terraformrc"),
    [FILE_TEXT] = LEAF("\\.?[^./]+|(?:Docker|Container)file[^/]*|id_[^/]*|[^/]*\\.(?:pem|key|p8|ppk"
                       "|asc|priv|bak|old|txt|in|json|ya?ml|toml|ini|cfg|conf|lock|list|sources"
                       "|properties|sh|bash|sbatch|slurm|token|secret|tfvars|dockerfile)"),
    [FILE_CODE] = "\\.(?:py|ipynb|r)\\z",
};

static bool is_of_kind(const char *path, FileKind kind)
{
    static GRegex *compiled[FILE_OTHER];
    if (g_once_init_enter(&compiled[kind]))
        g_once_init_leave(&compiled[kind],
                          g_regex_new(patterns[kind],
                                      G_REGEX_RAW | G_REGEX_CASELESS | G_REGEX_OPTIMIZE, 0, NULL));
    return g_regex_match(compiled[kind], path, 0, NULL);
}

static FileKind classify(const char *path)
{
    FileKind kind = 0;
    while (kind < FILE_OTHER && !is_of_kind(path, kind))
        kind++;
    /* These have made-up passwords and keys, but may hold a real token: test.py often evaluates. */
    if (kind == FILE_TEST || kind == FILE_EXAMPLE)
        return is_of_kind(path, FILE_CODE) || g_str_has_suffix(path, ".sh") ||
                       (kind == FILE_TEST && is_of_kind(path, FILE_SETTINGS))
                   ? FILE_EXAMPLE
                   : FILE_PUBLIC;
    return kind;
}

bool credential_file_is_candidate(const char *path, uint64_t size)
{
    FileKind kind = size && size <= LARGEST_FILE ? classify(path) : FILE_OTHER;
    return kind != FILE_PUBLIC && kind != FILE_OTHER;
}

bool credential_file_may_lie_in(const char *path)
{
    g_autofree char *inside = g_strconcat(path, "/", NULL);
    return !is_of_kind(inside, FILE_PUBLIC) && !is_of_kind(inside, FILE_TEST);
}

const char *credential_text_read(const char *text, CredentialScope scope, GPtrArray *values)
{
    g_autoptr(GArray) found = credential_find_all(text, scope);
    for (guint i = 0; i < found->len; i++) {
        const Credential *credential = &g_array_index(found, Credential, i);
        g_ptr_array_add(values, g_strndup(text + credential->start, credential->length));
    }
    return found->len ? g_array_index(found, Credential, 0).kind : NULL;
}

/* Windows PowerShell's `>` writes UTF-16. Any other file with a NUL is read only up to there. */
static char *dup_text(GBytes *content)
{
    gsize size;
    const char *data = g_bytes_get_data(content, &size) ?: "";
    bool is_wide = size >= 2 && (!memcmp(data, "\xff\xfe", 2) || !memcmp(data, "\xfe\xff", 2));
    return (is_wide ? g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, NULL, NULL) : NULL)
               ?: g_strndup(data, size);
}

/* Where a value stands alone or last on its line, the file's name says what it is. */
static const char *read_last_fields(const char *text, GPtrArray *values)
{
    const char *kind = NULL;
    g_auto(GStrv) lines = text_split_lines(text);
    for (char **line = lines; *line; line++) {
        const char *colon = strrchr(g_strstrip(*line), ':');
        g_autofree char *setting = g_strconcat("token=", colon ? colon + 1 : *line, NULL);
        if (**line != '#')
            kind = credential_text_read(setting, CREDENTIALS_IN_COMMAND, values) ?: kind;
    }
    return kind;
}

const char *credential_file_read(const char *path, GBytes *content, GPtrArray *values)
{
    g_autofree char *text = dup_text(content);
    switch (classify(path)) {
    case FILE_BARE_TOKEN:
    case FILE_PGPASS:
        return read_last_fields(text, values);
    case FILE_SETTINGS:
        return credential_text_read(text, CREDENTIALS_IN_SETTINGS, values);
    case FILE_TEXT:
        return credential_text_read(text, CREDENTIALS_IN_TEXT, values);
    case FILE_EXAMPLE:
        return credential_text_read(text, CREDENTIALS_IN_EXAMPLE, values);
    case FILE_CODE:
        return credential_text_read(text, CREDENTIALS_IN_CODE, values);
    default:
        return NULL;
    }
}
