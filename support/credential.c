#include "support/credential.h"

#include <string.h>

/* A regular expression, compiled on first use. */
typedef struct {
    const char *source;
    GRegex *compiled;
} Pattern;

static const GRegex *compile(Pattern *pattern)
{
    if (g_once_init_enter(&pattern->compiled))
        g_once_init_leave(&pattern->compiled,
                          g_regex_new(pattern->source,
                                      G_REGEX_RAW | G_REGEX_MULTILINE | G_REGEX_OPTIMIZE, 0, NULL));
    return pattern->compiled;
}

#define MATCHES(source, text)                                                                      \
    ({                                                                                             \
        static Pattern pattern_ = { source };                                                      \
        g_regex_match(compile(&pattern_), text, 0, NULL);                                          \
    })

#define UUID "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
#define DIGEST "[0-9a-f]{40}(?:[0-9a-f]{20}(?:[0-9a-f]{4})?)?"
/* Such as "manylinux2014", "DeepSpeed", "TensorRT" and "20240131". */
#define WORD "(?:(?:[A-Z]{0,5}[a-z]{2,20}+\\d{0,4}+){1,3}[A-Z]{0,4}\\d{0,4}[a-z]?|\\d{1,14})"

bool credential_is_opaque(const char *word)
{
    return MATCHES(UUID "|(?<![[:alnum:]])(?!(?:" WORD "|" DIGEST ")(?![[:alnum:]]))[[:alnum:]]{8}",
                   word);
}

bool credential_is_distinctive(const char *value)
{
    return strlen(value) >= 16 || (strlen(value) >= 8 && !MATCHES("\\A[A-Z]?[a-z_-]*\\z", value) &&
                                   !MATCHES("\\A[\\d.]*\\z", value));
}

static bool is_placeholder(const char *value)
{
    /* A reference to the value, a gap for it, or a file that holds it. */
    return MATCHES("\\A[$<\\[{(%!`@/~]|\\A\\.\\.?/|\\$[{(A-Z]|\\{\\{|\\*\\*\\*|\\.\\.\\.", value) ||
           MATCHES(
               "(?i)xxxx|00000000|12345678|abcdefgh|example|placeholder|change.?(me|this|it)|dummy"
               "|redacted|(?<![a-z])(your|insert|replace|enter|todo|here)(?![a-z])|\\Ayour",
               value) ||
           MATCHES("(?i)\\A(\\d{0,6}|true|false|yes|no|on|off|none|null|empty|x-oauth-basic"
                   "|((my|a|the|some|super|test|dev|db|api|access|auth|user|root|admin|secret|token"
                   "|key|pass(word|wd)?|pwd?|default|local|personal|github|gitlab|hf)[_-]?){1,4}+"
                   "(123?4?|1)?)\\z",
                   value);
}

/* Judges of a match. `name` is what the value belongs to, and may be empty. */

static bool is_filled_in(G_GNUC_UNUSED const char *name, const char *value)
{
    return !is_placeholder(value);
}

static bool is_random(G_GNUC_UNUSED const char *name, const char *value)
{
    return !is_placeholder(value) && (credential_is_opaque(value) || MATCHES(DIGEST, value));
}

static bool is_path_token(G_GNUC_UNUSED const char *name, const char *value)
{
    /* Azure's public feeds are named by UUID. */
    return !is_placeholder(value) && credential_is_opaque(value) && !MATCHES(UUID, value);
}

static bool is_password(const char *user, const char *value)
{
    return !g_str_equal(user, value) && !is_placeholder(value);
}

static bool is_key_body(G_GNUC_UNUSED const char *name, const char *value)
{
    return !MATCHES("\\A(?i:xxxx|your)", value);
}

static bool is_secret_setting(const char *name, const char *value)
{
    if (MATCHES("(?i)public|publishable|(?<![a-z])(pad|[be]os|unk|mask|sep|cls|stop|start|end|image"
                "|use|no|gpg|pgp|apt|cache|site)[_-]?(token|key|auth)\\z",
                name) ||
        is_placeholder(value) || strstr(value, "://"))
        return false;
    /* A package's version, or code, as in token=os.environ["HF_TOKEN"]. */
    if (MATCHES("\\A(=|\\d+\\.[\\d*]|[A-Za-z_.]+[(\\[]|(self|args|os|config|settings)\\.)", value))
        return false;
    if (MATCHES("(?i)(\\A|[_.-])(key|auth|pat|key-data)\\z", name))
        return MATCHES("(?i)(api|secret|access|private|account)[_-]key\\z", name)
                   ? !MATCHES("\\A[a-z_-]{0,15}\\z", value)
                   : strlen(value) >= 12 && is_random(name, value) &&
                         !MATCHES("\\A[0-9A-F]{16,40}\\z|\\.\\w{2,4}\\z", value);
    /* The name of a Kubernetes Secret. */
    if (MATCHES("(?i)secret\\z", name) &&
        MATCHES("\\A[a-z]+(-([a-z]+\\d{0,2}|\\d{1,4}))+\\z", value))
        return false;
    /* A plain word is the default that an image documents, as in POSTGRES_PASSWORD=postgres. */
    return MATCHES("(?i)(token|secret|passw(or)?d|passphrase|(api|secret|access|account)key"
                   "|[_.-]pass|_pwd|_psw|_creds)\\z",
                   name) &&
           !MATCHES("\\A[a-z]{0,12}\\z", value);
}

/* In code, words that are joined, or have no digit, are a name. */
static bool is_random_setting(const char *name, const char *value)
{
    return MATCHES("[[:alnum:]]{16}|" UUID, value) &&
           MATCHES("\\d.*[A-Za-z]|[A-Za-z].*\\d", value) && is_random(name, value) &&
           (strchr(name, '(') || is_secret_setting(name, value));
}

typedef struct {
    CredentialScope scope;
    const char *kind;
    bool (*judge)(const char *name, const char *value);
    Pattern pattern; /* has a group called "value", and may have one called "name" */
} Form;

#define NAME "(?<![\\w.-])(?<name>[\\w.-]{3,80}+)"
#define VALUE                                                                                      \
    "(?|\"(?<value>[^\"\\r\\n]++)\"|'(?<value>[^'\\r\\n]++)'|(?<value>[^\\s\"',;&)\\\\]{1,4096}+)" \
    ")"
#define LOGIN "(?<name>[^/\\s:\"']{0,200}+):(?<value>[^/\\s\"']{1,2000})@[\\w\\[$]"
#define URL_PART "[^/\\s\"'?#]"

/* Where two find the same text, the earlier names it. */
static Form forms[] = {
    { CREDENTIALS_IN_TEXT,
      "a private key",
      is_key_body,
      { "-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\\s|\\\\[rn]){1,80}+"
        "(?:[\\w-]++: [^\\n]*+\\s++){0,4}+"
        "(?<value>[[:alnum:]+/][[:alnum:]+/=\\s\\\\]*?)(?:\\s|\\\\[rn]){0,80}+-----END" } },
    { CREDENTIALS_IN_TEXT,
      "a private key",
      is_key_body,
      { "^Private-Lines: \\d++\\s++(?<value>[[:alnum:]+/=]++)" } },
    { CREDENTIALS_IN_EXAMPLE,
      "an access token",
      is_filled_in,
      { "(?<![\\w+/-])(?<value>hf_[A-Za-z]{34}|gh[pousr]_[[:alnum:]]{36}|github_pat_\\w{82}"
        "|gl(?:pat|dt)-[\\w-]{20,}+|pypi-AgE[\\w-]{50,}+|npm_[[:alnum:]]{36}|nvapi-[\\w-]{60,}+"
        "|dckr_pat_[\\w-]{27}|sk-(?:ant|proj)-[\\w-]{80,}+|xox[bp]-\\d{9,}+-[\\w-]{24,}+)"
        "(?![\\w-])" } },
    { CREDENTIALS_IN_CODE,
      "a password or token",
      is_random_setting,
      { "(?<![\\w.-])(?<name>(?:[A-Z\\d_]{1,60}_)?(?:API_KEY|ACCESS_KEY|TOKEN|SECRET|PASSWORD|PSW)"
        "|(?:[a-z]{1,20}_)?(?:api_key|password)|[a-z]{2,20}\\.login\\(key)"
        "[\"'\\]]{0,2}+[ \\t]*+[=:][ \\t]*+[\"']?(?<value>[\\w+/=-]{16,200}+)(?![^\\s\"',;)])" } },
    { CREDENTIALS_IN_TEXT, "a login in an address", is_password, { "(?i:https?|ftp)://" LOGIN } },
    { CREDENTIALS_IN_COMMAND, "a login in an address", is_password, { "://" LOGIN } },
    /* Sentry's keys are meant to be shipped. */
    { CREDENTIALS_IN_TEXT,
      "a token in an address",
      is_random,
      { "(?i:https?)://(?<value>[\\w.%=-]{8,}+)(?::x-oauth-basic|:)?@(?![\\w.-]*sentry)" } },
    { CREDENTIALS_IN_TEXT,
      "a token in an address",
      is_random,
      { "://" URL_PART "++/t/(?<value>[\\w-]++)/(?!\\d)" } },
    { CREDENTIALS_IN_COMMAND,
      "a token in an address",
      is_filled_in,
      { "[?&](?i:[\\w-]{0,20}(?:token|signature|secret|password|api_?key)|sig)="
        "(?<value>[^&\\s\"'#]++)" } },
    { CREDENTIALS_IN_TEXT,
      "a token in an index's address",
      is_path_token,
      { "(?i:index(?:[_-]url)?|find[_-]links|channel_alias)[\"' =:]{1,6}+https?://" URL_PART
        "++/(?:" URL_PART "{0,7}+/|" WORD "/){0,4}+(?<value>[\\w-]++)/" } },
    { CREDENTIALS_IN_TEXT,
      "an HTTP header with a login",
      is_random,
      { "(?i:authorization: *+(?:bearer|basic|token)|(?:private-token|job-token|x-api-key):) *+"
        "(?<value>[\\w.~+/=-]{8,}+)" } },
    { CREDENTIALS_IN_COMMAND, "a password or token", is_secret_setting, { NAME "=(?=" VALUE ")" } },
    { CREDENTIALS_IN_COMMAND,
      "a password or token",
      is_secret_setting,
      { "\\A" NAME " " VALUE "\\z" } },
    { CREDENTIALS_IN_COMMAND,
      "a password or token",
      is_secret_setting,
      { "(?<!\\S)(?<name>--[\\w-]{3,40}+) ++(?!-)" VALUE } },
    { CREDENTIALS_IN_COMMAND,
      "a login",
      is_password,
      { "\\bcurl [^\\n|;&]{0,200}?(?<= )(?:-u|--user)[ =]*+[\"']?(?<name>[^\\s:]{1,200}+):"
        "(?<value>[^\\s\"']++)" } },
    { CREDENTIALS_IN_SETTINGS,
      "a password or token",
      is_secret_setting,
      { NAME "[\"']?[ \\t]*+[=:][ \\t]*+(?=" VALUE ")" } },
    { CREDENTIALS_IN_COMMAND,
      "a password",
      is_filled_in,
      { "(?<!\\S)(?:login|machine)\\s++\\S++\\s++password\\s++" VALUE } },
};

static void add_unless_known(GArray *found, Credential credential)
{
    guint place = found->len;
    while (place && g_array_index(found, Credential, place - 1).start >=
                        credential.start + credential.length)
        place--;
    const Credential *before = place ? &g_array_index(found, Credential, place - 1) : NULL;
    if (!before || before->start + before->length <= credential.start)
        g_array_insert_val(found, place, credential);
}

static void find_form(Form *form, const char *text, GArray *found)
{
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(compile(&form->pattern), text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch_named(match, "name");
        g_autofree char *value = g_match_info_fetch_named(match, "value");
        int start, end;
        if (form->judge(name ?: "", value) &&
            g_match_info_fetch_named_pos(match, "value", &start, &end))
            add_unless_known(found,
                             (Credential){ (size_t)start, (size_t)(end - start), form->kind });
    }
}

GArray *credential_find_all(const char *text, CredentialScope scope)
{
    GArray *found = g_array_new(FALSE, FALSE, sizeof(Credential));
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        if (forms[i].scope <= scope)
            find_form(&forms[i], text, found);
    }
    return found;
}
