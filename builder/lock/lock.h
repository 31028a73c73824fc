/* The lock file: what a recipe's base and packages resolved to. docs/lock.md has the format. */
#pragma once

#include "support/digest.h"

typedef struct {
    char *title;
    char *installer;
    Digest inputs; /* of what the pins were solved for; they hold as long as this does */
    json_t *reads; /* and these: name -> digest, as inputs_get_reads() gives them */
    json_t *pins;
} LockedStep;

typedef struct {
    char *stage;          /* NULL for the file's last stage, whose lock holds the others */
    GPtrArray *stages;    /* of Lock */
    GPtrArray *platforms; /* of Lock: the first platform's holds those of the others */
    json_t *target;       /* as target_to_json() gives it */
    char *base;           /* what the recipe asks for */
    char *base_tag;       /* may be NULL */
    Digest base_digest;   /* empty for a base that is made here */
    GPtrArray *steps;     /* of LockedStep: those that install, in order */
    json_t *models;       /* their pins, as models/request.h describes them */
} Lock;

Lock *lock_new(void);
void lock_free(Lock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lock, lock_free)

/* These two take the outermost lock. The second accepts NULL, and may give it. */
Lock *lock_add_stage(Lock *lock, const char *name);
Lock *lock_find_stage(const Lock *lock, const char *name);
/* Adds a copy. Its `reads` may be NULL. */
void lock_add_step(Lock *lock, const LockedStep *step);

/* That of its target, else the host's. */
char *lock_dup_platform(const Lock *lock);

/* cukiln.lock for cukiln.yaml, and Dockerfile.lock for Dockerfile. */
char *lock_path_for(const char *recipe_file);

/* A missing file is ERROR_NOT_FOUND. Any other mistake, or a newer format, is ERROR_USAGE. */
Lock *lock_load(const char *path, GError **error);
/* One line for each package. */
char *lock_to_text(const Lock *lock);

/* Lists {name, installer, from, to}, with null for what is new or gone. `old` may be NULL. */
json_t *lock_list_changes(const Lock *old, const Lock *new);
