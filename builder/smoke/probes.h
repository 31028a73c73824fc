/* What the tests and the smoke test share: trying frameworks and commands in an image. */
#pragma once

#include "builder/inventory/purpose.h"
#include "builder/smoke/probe_runner.h"
#include "builder/smoke/smoke.h"

typedef struct {
    const Host *host;
    const Rootfs *rootfs; /* an outline, if there are only imports to try */
    const json_t *config;
    const Inventory *inventory;
    const CheckPolicy *policy;
    bool is_test;          /* and not the smoke test */
    WorkingImage *working; /* in a build's tests; else NULL */
    bool in_place;         /* `rootfs` is the root that cukiln itself runs in */
    const Purpose *purpose;
    BuildFile file;               /* in the tests */
    const SmokeReport *rehearsal; /* likewise; may be NULL */
} Smoke;

/* One script that imports something. In the tests it runs offline, and is remembered. */
typedef struct {
    const char *const *argv;
    const char *folder;  /* what is imported, which belongs to the key */
    const char *setting; /* what else does; may be NULL */

    /* These start as zero. */
    json_t *output;
    Outcome outcome;
    bool cached;
    Digest key;
} ImportRun;

/* Whether `output` could be taken from a record. */
bool import_run_recall(const Smoke *smoke, const ProbeRunner *runner, ImportRun *run);
/* Recalls it, or else runs it. */
bool import_run_start(const Smoke *smoke, ProbeRunner *runner, ImportRun *run, GError **error);
/*
 * The same for a script that takes a list under `key` and the target's GPUs, with the Python on
 * PATH. Leaves `output` NULL if the list is empty or there is no such Python.
 */
bool import_run_ask(const Smoke *smoke, ProbeRunner *runner, const char *script, const char *key,
                    json_t *list, ImportRun *run, GError **error);
/* Not for a failure, which says too little about what it depended on, and may not recur. */
bool import_run_remember(const Smoke *smoke, const ProbeRunner *runner, const ImportRun *run,
                         GError **error);
void import_run_clear(ImportRun *run);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ImportRun, import_run_clear)

bool smoke_skip(SmokeReport *report, const char *reason);

/* Why the image's programs cannot run on this host, or NULL. */
char *smoke_describe_foreign_platform(const json_t *config);
/* Why the image's programs cannot run here even under QEMU, or NULL. */
char *smoke_prepare_to_run(const Smoke *smoke);

bool smoke_has_target(const json_t *config);

ProbeResult *smoke_framework_result_new(const Framework *framework);

/* Whether it only came along with another, so that its failure is a warning. */
bool smoke_can_do_without(const Smoke *smoke, const Framework *framework);

/* Computes with each framework in the smoke test, and otherwise imports it. */
bool smoke_try_frameworks(const Smoke *smoke, ProbeRunner *runner, bool needs_cuda,
                          SmokeReport *report, GError **error);

/* The packages that the image is for and that have or need native code, frameworks apart. */
json_t *smoke_list_packages(const Smoke *smoke);
bool smoke_try_packages(const Smoke *smoke, ProbeRunner *runner, json_t *packages,
                        SmokeReport *report, GError **error);

/* For a package whose import gave this error. */
char *smoke_advise_on_import(const Smoke *smoke, const Package *package, const char *reason);

/* The names of the compilers that its workloads run, if it has a target. */
json_t *smoke_list_compilers(const Smoke *smoke);
bool smoke_try_compilers(const Smoke *smoke, ProbeRunner *runner, json_t *names,
                         SmokeReport *report, GError **error);

bool smoke_run_commands(const Smoke *smoke, const ProbeRunner *runner, const char *const *commands,
                        SmokeReport *report, GError **error);

/* Makes the report say `failed` too, when something else than a probe did. */
bool smoke_abandon(SmokeReport *report, GError **error);
