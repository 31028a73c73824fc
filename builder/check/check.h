/*
 * Judges an image against a target and a policy, without running anything in it.
 *
 * A build calls check_inventory() on its trees, before any layer exists, and check_enforce().
 * Once the layers are written it calls check_sizes() and check_enforce() again.
 */
#pragma once

#include "builder/check/report.h"
#include "builder/check/snippet.h"
#include "builder/cuda/target.h"
#include "builder/inventory/inventory.h"

/* Borrowed for the call only. */
typedef struct {
    const Inventory *inventory; /* NULL judges the config alone */
    const json_t *config;
    const json_t *base_config; /* in a build, to tell what a step dropped; may be NULL */
    const Target *target;      /* may be empty, never NULL */
    const CheckPolicy *policy;
    Syntax syntax;     /* of the fixes */
    bool every_binary; /* the report's inventory lists each ELF file */
} CheckRequest;

Report *check_inventory(const CheckRequest *request);
/* Adds the image's size and the findings about it. `layers` is of Descriptor, base first. */
void check_sizes(Report *report, const GPtrArray *layers, const CheckPolicy *policy);

/* A limit on growth over another image: a size, or a percentage of that image. */
typedef struct {
    bool is_set;
    uint64_t bytes;
    double percent;
} GrowthLimit;

/* Reads "200MB", "5%" or "0". Fails with ERROR_USAGE. */
bool growth_limit_parse(const char *text, GrowthLimit *limit, GError **error);
/* After check_sizes(): adds the comparison with the image that `name` names. */
void check_growth(Report *report, const char *name, uint64_t baseline_size,
                  const GrowthLimit *limit, const CheckPolicy *policy);

/* Fails with ERROR_VERDICT, naming the rules, if the verdict reaches the policy's `fail_on`. */
bool check_enforce(const Report *report, const CheckPolicy *policy, GError **error);
