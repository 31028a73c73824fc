#include "image/reference.h"

#include <string.h>

#include "support/text.h"

#define LABEL "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
#define HOST_PATTERN "(" LABEL "(\\." LABEL ")*|\\[[0-9a-f:]+\\])(:[0-9]{1,5})?"
#define COMPONENT "[a-z0-9]++((\\.|__|_|-++)[a-z0-9]++)*"
#define PATH_PATTERN COMPONENT "(/" COMPONENT ")*"

enum {
    LONGEST_HOST = 253 + sizeof ":65535" - 1,
    LONGEST_PATH = 255,
    LONGEST_REFERENCE = 1024,
};

static bool matches(const char *pattern, const char *text)
{
    g_autofree char *whole = g_strdup_printf("\\A%s\\z", pattern);
    return g_regex_match_simple(whole, text, G_REGEX_RAW, 0);
}

bool reference_is_host(const char *text)
{
    return strlen(text) <= LONGEST_HOST && matches(HOST_PATTERN, text);
}

bool reference_is_tag(const char *text)
{
    return matches("[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", text);
}

char *reference_normalize_host(const char *host)
{
    g_autofree char *lower = g_ascii_strdown(host, -1);
    bool is_hub = g_strv_contains(STRINGS("index.docker.io", DOCKER_HUB_SERVER), lower);
    return g_strdup(is_hub ? DOCKER_HUB : lower);
}

/* Ends a string at `separator`, which may be NULL, and gives what followed. */
static char *cut_at(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

static bool check_parts(const Reference *reference, GError **error)
{
    if (!reference_is_host(reference->host))
        return error_set(error, ERROR_USAGE, "'%s' is not HOST or HOST:PORT", reference->host);
    if (strlen(reference->path) > LONGEST_PATH)
        return error_set(error, ERROR_USAGE, "the name is longer than %d characters", LONGEST_PATH);
    if (!matches(PATH_PATTERN, reference->path))
        return error_set(error, ERROR_USAGE,
                         "a name is lowercase letters and digits, joined by '.', '_', '-' or '/'");
    if (reference->tag && !reference_is_tag(reference->tag))
        return error_set(error, ERROR_USAGE,
                         "a tag is 1 to 128 letters, digits, '_', '.' and '-', and starts with "
                         "neither of the last two");
    return true;
}

static Reference *split_reference(const char *text, GError **error)
{
    g_autoptr(Reference) reference = g_new0(Reference, 1);
    g_autofree char *name = g_strdup(text);
    const char *digest = cut_at(strchr(name, '@'));
    if (digest && !digest_parse(digest, &reference->digest, error))
        return NULL;
    reference->tag = g_strdup(cut_at(strchr(strrchr(name, '/') ?: name, ':')));
    if (matches("[0-9a-f]{64}", name)) {
        error_set(error, ERROR_USAGE, "it is a bare image ID");
        error_hint(error, "write a digest as NAME@sha256:%s", name);
        return NULL;
    }

    bool has_host = matches("(localhost|[^/]*[.:][^/]*)/.*", name);
    const char *path = has_host ? cut_at(strchr(name, '/')) : name;
    reference->host = reference_normalize_host(has_host ? name : DOCKER_HUB);
    bool is_official = g_str_equal(reference->host, DOCKER_HUB) && !strchr(path, '/');
    reference->path = g_strconcat(is_official ? "library/" : "", path, NULL);
    return check_parts(reference, error) ? g_steal_pointer(&reference) : NULL;
}

/* Undoes the usual slips: a URL or a command pasted whole, capitals, and stray punctuation. */
static char *mend_reference(const char *text)
{
    static const char *const repairs[][2] = {
        { "^\\s*((docker|podman) pull |FROM )?\\s*([a-z]+://)?|[\\s/:@]+$", "" },
        { "^hub\\.docker\\.com/(r|_)/", "" },
        { "/+", "/" },
        { ":+", ":" },
        { "[:@](sha256:)?([0-9a-fA-F]{64})$", "@sha256:\\L\\2" },
        { "^(.*/)?[^:@]*", "\\L\\0" },
    };
    char *mended = g_utf8_make_valid(text, -1);
    for (size_t i = 0; mended && i < G_N_ELEMENTS(repairs); i++) {
        g_autoptr(GRegex) slip = g_regex_new(repairs[i][0], 0, 0, NULL);
        g_autofree char *before = mended;
        mended = g_regex_replace(slip, before, -1, 0, repairs[i][1], 0, NULL);
    }
    return mended;
}

static bool may_quote(const char *text, GError **error)
{
    if (strlen(text) > LONGEST_REFERENCE)
        return error_set(error, ERROR_USAGE, "the image reference is longer than %d characters",
                         LONGEST_REFERENCE);
    const char *colon = strchr(text, ':'), *at = colon ? strchr(colon, '@') : NULL;
    if (at && strchr(at, '/')) {
        error_set(error, ERROR_USAGE, "an image reference cannot hold a user name and password");
        return error_hint(error, "save them with 'cukiln login'");
    }
    return true;
}

Reference *reference_parse(const char *text, GError **error)
{
    if (!may_quote(text, error))
        return NULL;
    Reference *reference = split_reference(text, error);
    if (reference)
        return reference;

    error_wrap(error, "'%s' is not an image reference", text);
    error_recode(error, ERROR_USAGE);
    g_autofree char *mended = mend_reference(text);
    g_autoptr(Reference) valid = mended ? split_reference(mended, NULL) : NULL;
    if (valid)
        error_hint(error, "did you mean '%s'?", mended);
    return NULL;
}

void reference_free(Reference *reference)
{
    if (!reference)
        return;
    g_free(reference->host);
    g_free(reference->path);
    g_free(reference->tag);
    g_free(reference);
}

char *reference_dup_repository(const Reference *reference)
{
    return g_strconcat(reference->host, "/", reference->path, NULL);
}

const char *reference_get_version(const Reference *reference)
{
    return *reference->digest.text ? reference->digest.text : reference->tag ?: DEFAULT_TAG;
}

char *reference_to_text(const Reference *reference)
{
    return g_strconcat(reference->host, "/", reference->path, *reference->digest.text ? "@" : ":",
                       reference_get_version(reference), NULL);
}

static const char *const address_prefixes[] = {
    [ADDRESS_REFERENCE] = "",
    [ADDRESS_REGISTRY] = "docker://",
    [ADDRESS_OCI_LAYOUT] = "oci:",
    [ADDRESS_OCI_ARCHIVE] = "oci-archive:",
    [ADDRESS_DOCKER_ARCHIVE] = "docker-archive:",
    [ADDRESS_ROOTFS] = "rootfs:",
    NULL,
};

static AddressKind kind_of_address(const char *text)
{
    for (AddressKind kind = ADDRESS_REGISTRY; address_prefixes[kind]; kind++) {
        if (g_str_has_prefix(text, address_prefixes[kind]))
            return kind;
    }
    return ADDRESS_REFERENCE;
}

/* What is no reference may be a path, with a misspelt prefix or with none. */
static void hint_at_prefix(const char *text, GError **error)
{
    const char *path = strchr(text, ':');
    g_autofree char *typed = g_strndup(text, path ? (size_t)(++path - text) : 0);
    const char *nearest = text_nearest(typed, address_prefixes + ADDRESS_OCI_LAYOUT);
    if (path && nearest)
        error_hint(error, "did you mean '%s%s'?", nearest, path);
    if (*text == '/' || *text == '.')
        error_hint(error, "a path needs oci:, oci-archive:, docker-archive: or rootfs: before it");
}

Address *address_parse(const char *text, const char *directory, GError **error)
{
    g_autoptr(Address) address = g_new0(Address, 1);
    address->kind = kind_of_address(text);
    address->text = g_strdup(text);
    g_autofree char *rest = g_strdup(text + strlen(address_prefixes[address->kind]));

    if (address->kind == ADDRESS_REFERENCE || address->kind == ADDRESS_REGISTRY) {
        address->reference = reference_parse(rest, error);
        if (address->reference)
            return g_steal_pointer(&address);
        hint_at_prefix(text, error);
        return NULL;
    }

    /* As in skopeo, the first colon ends the path, since a tag here may be a whole reference. */
    char *pin = address->kind == ADDRESS_OCI_LAYOUT ? strstr(rest, "@sha256:") : NULL;
    char *end = pin && pin < strchr(rest, ':') ? pin : strchr(rest, ':');
    const char *tag = address->kind == ADDRESS_ROOTFS ? NULL : cut_at(end);
    if (!*rest) {
        error_set(error, ERROR_USAGE, "'%s' names no path", text);
        return NULL;
    }
    if (tag && !matches("[A-Za-z0-9_][A-Za-z0-9_.:@/+-]*", tag)) {
        error_set(error, ERROR_USAGE, "'%s' is not a tag, in '%s'", tag, text);
        error_hint(error, "the path ends at the first colon, and a tag follows it");
        return NULL;
    }
    g_autofree char *base = g_canonicalize_filename(directory ?: ".", NULL);
    address->path = g_canonicalize_filename(rest, base);
    address->tag = g_strdup(tag);
    return g_steal_pointer(&address);
}

Address *address_of_path(AddressKind kind, const char *path, const char *tag)
{
    Address address = { kind,
                        g_strconcat(address_prefixes[kind], path, tag ? ":" : NULL, tag, NULL),
                        .path = g_canonicalize_filename(path, NULL), .tag = g_strdup(tag) };
    return g_memdup2(&address, sizeof address);
}

void address_free(Address *address)
{
    if (!address)
        return;
    g_free(address->text);
    reference_free(address->reference);
    g_free(address->path);
    g_free(address->tag);
    g_free(address);
}
