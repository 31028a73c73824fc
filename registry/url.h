/* URLs, taken apart by libcurl's own parser, so that what is checked is what is contacted. */
#pragma once

#include "support/error.h"

typedef struct {
    bool is_https; /* else it is plain HTTP */
    char *host;    /* in lowercase; an IPv6 address keeps its brackets */
    char *port;
    char *authority; /* HOST or HOST:PORT: all that a message may show, since queries hold keys */
} Origin;

Origin *origin_of_url(const char *url, GError **error);
void origin_free(Origin *origin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Origin, origin_free)

bool origin_is_loopback(const Origin *origin);
/* Whether scheme, host and port are the same. */
bool url_has_same_origin(const char *a, const char *b);

/* The address's own login, as the value of an Authorization header. NULL if it has none. */
char *url_dup_authorization(const char *url);

/* Where `link`, which may be relative, leads from `base`. */
char *url_resolve(const char *base, const char *link, GError **error);
/* Appends NAME=VALUE to the query, leaving what is there byte for byte. */
void url_add_parameter(GString *url, const char *name, const char *value);
