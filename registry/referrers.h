/* An image's referrers in a registry: through the referrers API, or else through their tag. */
#pragma once

#include "image/referrer.h"
#include "registry/repository.h"

typedef struct Endpoint Endpoint;
typedef struct HttpResponse HttpResponse;

/* Lists a manifest that has just been put, if it has a subject and `answer` leaves that to us. */
bool referrers_record(Endpoint *endpoint, GBytes *manifest_bytes, const HttpResponse *answer,
                      GError **error);

/* As an index's "manifests", or empty. `type` is NULL, or a filter that a registry may ignore. */
json_t *referrers_list(Repository *repository, const Digest *subject, const char *type,
                       GError **error);
