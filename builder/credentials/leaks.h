/*
 * The rule `credential`: finds what an image would give away, and refuses it unless it is waived.
 *
 * Leaks are a JSON array. They hold names and no values, so a step's record can keep them, and a
 * step that comes from a cache is judged without its files.
 */
#pragma once

#include "builder/check/policy.h"
#include "builder/credentials/suspects.h"

/* The suspects that a step wrote to its tree. Reads nothing if there are none. */
json_t *leaks_in_tree(const Suspects *suspects, const Tree *tree, GError **error);
json_t *leaks_in_entries(const Suspects *suspects, const Tree *tree, const GPtrArray *entries,
                         GError **error);
/* Credentials in an image's config and annotations, but for those that its base had. */
json_t *leaks_in_config(const Suspects *suspects, const json_t *config, const json_t *base_config,
                        const json_t *annotations);

/* Fails with ERROR_VERDICT. `leaks` may be NULL. */
bool leaks_refuse(const json_t *leaks, const CheckPolicy *policy, GError **error);
