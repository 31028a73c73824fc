/*
 * Remembers that an image passed the check, the rehearsal and the imports. Building it again then
 * needs no inventory, which is most of the work of a build that changes nothing.
 */
#pragma once

#include "builder/check/report.h"
#include "builder/smoke/report.h"
#include "builder/steps/working_image.h"

/* Covers the files, the configs, the program and its tables. `settings` is all the rest. */
Digest verdict_cache_make_key(const WorkingImage *working, const json_t *settings);

/* If the verdict is known, fills in the reports and shows them as progress. */
bool verdict_cache_recall(const Store *store, const Digest *key, Report **check,
                          SmokeReport *rehearsal, SmokeReport *test);

/* Does nothing if another run of a probe might end differently. */
bool verdict_cache_remember(const Store *store, const Digest *key, const Report *check,
                            const SmokeReport *rehearsal, const SmokeReport *test, GError **error);
