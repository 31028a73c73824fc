#include "registry/credentials.h"

#include <string.h>

#include "registry/auth_file.h"
#include "registry/credential_helper.h"
#include "support/progress.h"
#include "support/text.h"

char *credentials_encode(const char *user, const char *password)
{
    g_autofree char *pair = g_strconcat(user, ":", password, NULL);
    return g_base64_encode((const guchar *)pair, strlen(pair));
}

static char *dup_unless_empty(const char *text)
{
    return text && *text ? g_strdup(text) : NULL;
}

Credentials *credentials_new(const char *user, const char *secret, const char *source)
{
    Credentials *credentials = g_new0(Credentials, 1);
    credentials->user = dup_unless_empty(user);
    credentials->source = g_strdup(source);
    if (g_strcmp0(user, IDENTITY_USER) == 0) {
        credentials->identity_token = dup_unless_empty(secret);
    } else if (secret && *secret) {
        g_autofree char *encoded = credentials_encode(user ?: "", secret);
        credentials->password = g_strdup(secret);
        credentials->basic = g_strconcat("Basic ", encoded, NULL);
    }
    return credentials;
}

static Credentials *decode_pair(const char *encoded, const char *source, GError **error)
{
    gsize length;
    g_autofree char *decoded = (char *)g_base64_decode(encoded, &length);
    g_autofree char *text = g_strndup(decoded, length);
    /* `echo USER:PASSWORD | base64` leaves a line end. Google's JSON keys have others inside. */
    text_drop_line_ends(text);
    g_auto(GStrv) pair = g_strsplit(text, ":", 2);
    if (g_strv_length(pair) == 2)
        return credentials_new(pair[0], pair[1], source);
    error_set(error, ERROR_USAGE, "'auth' is not USER:PASSWORD in base64");
    return NULL;
}

static Credentials *read_entry(const json_t *entry, const char *source, GError **error)
{
    const char *encoded = json_get_text(entry, "auth");
    g_autoptr(Credentials) credentials =
        encoded && *encoded ? decode_pair(encoded, source, error)
                            : credentials_new(json_get_text(entry, "username"),
                                              json_get_text(entry, "password"), source);
    if (!credentials)
        return NULL;
    if (!credentials->identity_token)
        credentials->identity_token = dup_unless_empty(json_get_text(entry, "identitytoken"));
    credentials->access_token = dup_unless_empty(json_get_text(entry, "registrytoken"));
    if (credentials->access_token && strpbrk(credentials->access_token, "\r\n")) {
        error_set(error, ERROR_USAGE, "'registrytoken' has a line end in it");
        return NULL;
    }
    return g_steal_pointer(&credentials);
}

/* A broken helper, such as a desktop's in a copied config, must not block public images. */
static Credentials *try_helper(const char *program, const char *host)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *user = NULL;
    g_autofree char *secret = NULL;
    if (!credential_helper_get(program, auth_file_key_of(host), &user, &secret, &error))
        progress_warn("%s gave no credentials for %s: %s", program, host, error->message);
    return secret ? credentials_new(user, secret, program) : NULL;
}

static Credentials *find_in_config(const json_t *config, const char *source, const char *name,
                                   GError **error)
{
    g_autofree char *host = g_strndup(name, strcspn(name, "/"));
    g_autofree char *program = auth_file_dup_helper(config, host);
    Credentials *credentials = program ? try_helper(program, host) : NULL;
    if (!credentials)
        credentials = read_entry(auth_file_find_entry(config, name), source, error);
    if (!credentials) {
        error_wrap(error, "%s: the entry for %s", source, host);
        error_hint(error, "run 'cukiln login %s' again", host);
    }
    return credentials;
}

/* A file that `sudo docker login` has left to root must not block public images either. */
static json_t *read_if_allowed(const char *place, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_t *config = auth_file_read(place, &failure);
    if (error_is(failure, ERROR_DENIED)) {
        progress_warn("%s, so its logins are not used", failure->message);
        return json_object();
    }
    if (failure)
        error_take(error, &failure);
    return config;
}

Credentials *credentials_find(const char *name, GError **error)
{
    g_auto(GStrv) places = auth_file_list_places();
    for (char **place = places; *place; place++) {
        json_auto_t *config = read_if_allowed(*place, error);
        g_autoptr(Credentials) found = config ? find_in_config(config, *place, name, error) : NULL;
        if (!found || !credentials_are_anonymous(found))
            return g_steal_pointer(&found);
    }
    g_autofree char *usual = auth_file_dup_own_path();
    return credentials_new(NULL, NULL, usual);
}

void credentials_free(Credentials *credentials)
{
    if (!credentials)
        return;
    g_free(credentials->user);
    g_free(credentials->password);
    g_free(credentials->basic);
    g_free(credentials->identity_token);
    g_free(credentials->access_token);
    g_free(credentials->source);
    g_free(credentials);
}

bool credentials_are_anonymous(const Credentials *credentials)
{
    return !credentials->basic && !credentials->identity_token && !credentials->access_token;
}

bool credentials_equal(const Credentials *a, const Credentials *b)
{
    return g_strcmp0(a->basic, b->basic) == 0 &&
           g_strcmp0(a->identity_token, b->identity_token) == 0 &&
           g_strcmp0(a->access_token, b->access_token) == 0;
}
