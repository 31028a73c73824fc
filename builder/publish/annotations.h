/*
 * The manifest's annotations that say where an image came from, and the user's own.
 *
 * They are part of the image's digest, so they hold nothing that differs between two checkouts of
 * one commit: no credentials, no paths of this host, and one spelling of the repository's address.
 */
#pragma once

#include "image/image.h"
#include "support/json.h"

#define ANNOTATION_TITLE "org.opencontainers.image.title"
#define ANNOTATION_DESCRIPTION "org.opencontainers.image.description"
#define ANNOTATION_VERSION "org.opencontainers.image.version"
#define ANNOTATION_SOURCE "org.opencontainers.image.source"
#define ANNOTATION_REVISION "org.opencontainers.image.revision"
#define ANNOTATION_BASE_NAME "org.opencontainers.image.base.name"
#define ANNOTATION_BASE_DIGEST "org.opencontainers.image.base.digest"

/* Those that describe the image itself, and that other builders write as labels. */
#define DESCRIBING_ANNOTATIONS                                                                     \
    STRINGS(ANNOTATION_TITLE, ANNOTATION_DESCRIPTION, ANNOTATION_VERSION, ANNOTATION_SOURCE,       \
            ANNOTATION_REVISION)

/*
 * The source and the revision, as an object; empty unless `folder` is part of a Git commit. Call
 * it before entering the user namespace, where Git would see other owners and read every file.
 */
json_t *annotations_from_git(const char *folder);
/* A remote's address as a web page's, or NULL if it would mean nothing on another host. */
char *git_remote_to_source(const char *remote);

/* Takes the describing ones from the labels, where those are not the base's. */
void annotations_follow_labels(json_t *annotations, const json_t *config,
                               const json_t *base_config);
/* Applies NAME=VALUE settings, of which an empty one removes the name. `settings` may be NULL. */
void annotations_set(json_t *annotations, GStrv settings);

/*
 * An annotation or, in another builder's image, else the label of that name. May be NULL. Labels
 * pass from a base to the image, and would have every image on Ubuntu entitled "ubuntu".
 */
const char *annotations_look_up(const Image *image, const char *name);
