/*
 * An image in the making: a base, the snapshots of the steps so far, and the config.
 *
 * Every change to the files goes through working_image_apply(), which is the step cache. Nothing is
 * downloaded or unpacked until a step that runs a program misses it, or somebody asks for the root
 * filesystem.
 */
#pragma once

#include "builder/credentials/leaks.h"
#include "builder/host/host.h"
#include "builder/inventory/inventory.h"
#include "builder/slim/options.h"
#include "builder/steps/snapshot.h"

typedef struct {
    const Host *host;
    bool no_cache;
    Image *base;
    guint base_tree_count; /* more than the base's layers, if it was bootstrapped */
    json_t *config;
    json_t *annotations;     /* for the manifest */
    GPtrArray *snapshots;    /* of Snapshot */
    GStrv settings;          /* for the history: a Dockerfile's, since the last snapshot */
    const SlimOptions *slim; /* for the steps to come; NULL leaves their files alone */
    json_t *slimmed;         /* the summary (slim/summary.h) so far */
    json_t *local_packages;  /* that the last step has left for the next, as in InstallContext */
    json_t *new_packages;    /* an action may set it, for Snapshot.packages */
    Suspects *suspects;      /* the whole build's; NULL until the base is ready */
    /* Set if the snapshots become layers. A step that wrote a credential then fails. */
    const CheckPolicy *leak_policy;
    /* A later step will need the files below, so an outline of them would save nothing. */
    bool runs_later;
    bool has_leaks; /* a step wrote a credential, and no policy stopped it */
    GArray *used_records[RECORD_KIND_COUNT]; /* of Digest: their keys, perhaps repeated */

    /* The rest is private. */
    Digest top; /* names all the files so far */
    Rootfs *rootfs;
    Rootfs *outline;
    Inventory *inventory;
    bool forgoes_cache; /* for the step under way */
    Tree *failed_draft;
    char *failed_title;
} WorkingImage;

/* Consumes `base`. */
WorkingImage *working_image_new(const Host *host, Image *base, bool no_cache);
/* One that goes on from where `parent` is now, and apart from it. */
WorkingImage *working_image_fork(const WorkingImage *parent, GError **error);
/* Before any step. Consumes `base`, which differs from the old one in its layers alone. */
void working_image_replace_base(WorkingImage *working, Image *base);
void working_image_free(WorkingImage *working);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WorkingImage, working_image_free)

/* A copy of the config, with the steps so far in its history. */
json_t *working_image_dup_config(const WorkingImage *working);
/* Of Digest: the base's trees, and then those of the steps that changed a file. */
GArray *working_image_list_tree_ids(const WorkingImage *working);

/* Has --cache-to send this record, if its kind is TRAVELS_IF_USED. Steps note their own. */
void working_image_note_record(WorkingImage *working, RecordKind kind, const Digest *key);
/* The same for all that another stage has noted. */
void working_image_note_records_of(WorkingImage *working, const WorkingImage *other);

/* These five are borrowed, and hold until the next step. Weights may be placeholders in each. */
const Rootfs *working_image_get_rootfs(WorkingImage *working, GError **error);
/* The same, but on a host that allows no placeholders, weights are empty files. */
const Rootfs *working_image_get_software(WorkingImage *working, GError **error);
/* The same, but any large file may be a placeholder (store/placeholders.h). */
const Rootfs *working_image_get_lazy_rootfs(WorkingImage *working, GError **error);
/* The same, but with outlines (outline.h) for trees that are not here. Nothing can run in it. */
const Rootfs *working_image_get_outline(WorkingImage *working, GError **error);
/* Needs only the trees that were never scanned. */
const Inventory *working_image_get_inventory(WorkingImage *working, GError **error);
/* Frees its memory until it is asked for again. */
void working_image_drop_inventory(WorkingImage *working);

/* Applies the leak policy. A stage that has none is marked, which keeps it out of caches. */
bool working_image_admit_leaks(WorkingImage *working, const json_t *leaks, GError **error);

/* Fills `draft`. It may set variables in the working image's config, which are cached with the
 * files.
 */
typedef bool (*StepAction)(const Rootfs *below, Tree *draft, void *context, GError **error);

/* Runs `action`, unless it has run on the same files and variables with the same `inputs`. */
bool working_image_apply(WorkingImage *working, const char *title, const json_t *inputs,
                         StepAction action, void *context, GError **error);
/* The same for one that is unlikely to open the large files below. */
bool working_image_apply_lazily(WorkingImage *working, const char *title, const json_t *inputs,
                                StepAction action, void *context, GError **error);
/* The same for an action to which an outline of the files below is enough. */
bool working_image_apply_to_outline(WorkingImage *working, const char *title, const json_t *inputs,
                                    StepAction action, void *context, GError **error);

/*
 * Adds layers of weights (of Layer). They go right above the base, so that a node keeps them when a
 * step changes, unless an earlier step would then hide one of their files.
 */
bool working_image_add_weights(WorkingImage *working, const char *title, GPtrArray *layers,
                               GError **error);

/*
 * For an action that met other files than its inputs describe, as context_confirm() tells. Its
 * result serves this build alone.
 */
void working_image_forgo_cache(WorkingImage *working, const GError *reason);

/* After an action has failed, makes what it had written the last snapshot. No key leads to that. */
bool working_image_keep_failed_step(WorkingImage *working, GError **error);

/* Fails, with ERROR_USAGE, if this host cannot run the image's programs, even under QEMU. */
bool working_image_prepare_to_run(const WorkingImage *working, GError **error);
