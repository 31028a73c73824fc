/* in-toto statements about a build, which are attached to its image or index. See
 * docs/provenance.md. */
#pragma once

#include "builder/lock/lock.h"
#include "builder/publish/publish.h"

#define MEDIA_IN_TOTO "application/vnd.in-toto+json"
#define PREDICATE_PROVENANCE "https://slsa.dev/provenance/v1"
#define PREDICATE_VERDICT "urn:cukiln:verdict:v1"

/* Consumes `predicate`. `subjects` holds {name, digest}, as attestation_describe_digest() gives it.
 */
json_t *attestation_new(json_t *subjects, const char *type, json_t *predicate);
/* in-toto's DigestSet. */
json_t *attestation_describe_digest(const Digest *digest);
/* Adds a lock's bases, packages and models to SLSA's list of resolved dependencies. */
void attestation_add_dependencies(json_t *dependencies, const Lock *lock, const char *platform);

/* In the store, where gc keeps them while the subject has a tag. */
bool attestations_keep(const Store *store, const Digest *subject, json_t *statements,
                       GError **error);
/* Those of the store, or NULL. */
json_t *attestations_recall(const Store *store, const Digest *subject);
/* Before publisher_finish(). `statements` may be NULL. */
void attestations_add(Publisher *publisher, const Descriptor *subject, const json_t *statements);
