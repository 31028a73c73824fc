/* The copy step, with the meaning of a Dockerfile's COPY and ADD. It runs nothing in the image. */
#pragma once

#include "builder/recipe/plan.h"
#include "builder/steps/working_image.h"

/* All that a step can take files from. */
typedef struct {
    const Host *host;
    const Plan *plan;
    const struct BuildOptions *options;
    GHashTable *working_images; /* Stage -> WorkingImage */
    WorkingImage *own;          /* that of the step's stage */
} Supply;

typedef struct {
    const CopyRequest *request;
    const Supply *supply;
    GStrv env; /* NULL if the request has no variables left to expand */
    const char *workdir;
    const char *user;  /* owns the files unless the request has a chown; may be NULL */
    bool is_for_mount; /* so times stay, and a folder keeps its own owner and mode */
} CopyStep;

bool copy_apply(WorkingImage *working, const CopyStep *step, const char *title, GError **error);

/* The same in parts, for copies that go elsewhere than into the image. */
typedef struct Copy Copy;

/* Finds or fetches the sources. Borrows the request. */
Copy *copy_gather(const CopyStep *step, GError **error);
void copy_free(Copy *copy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Copy, copy_free)

/* For cache keys: all that decides what copy_write() does. */
json_t *copy_describe(const Copy *copy, GError **error);
bool copy_write(const Copy *copy, const Rootfs *below, Tree *draft, GError **error);
/* After writing: whether that was what copy_describe() described. If not, the step is not cached.
 */
bool copy_confirm(const Copy *copy, WorkingImage *working);
