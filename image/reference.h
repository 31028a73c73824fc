/* Names of images: in a registry (Reference), and anywhere that a user can point to (Address). */
#pragma once

#include "support/digest.h"

#define DOCKER_HUB "docker.io"
#define DOCKER_HUB_SERVER "registry-1.docker.io"
#define DEFAULT_TAG "latest"

typedef struct {
    char *host;    /* "docker.io" when none was given */
    char *path;    /* with "library/" where Docker Hub implies it */
    char *tag;     /* NULL when none was given */
    Digest digest; /* empty when none was given; wins over the tag */
} Reference;

/* Fails with ERROR_USAGE, and hints at the nearest valid spelling where there is one. */
Reference *reference_parse(const char *text, GError **error);
void reference_free(Reference *reference);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reference, reference_free)

/* "host/path" */
char *reference_dup_repository(const Reference *reference);
/* The digest, else the tag, else "latest". */
const char *reference_get_version(const Reference *reference);
/* "host/path:tag" or "host/path@digest": the one spelling, under which the store keeps tags. */
char *reference_to_text(const Reference *reference);

/* HOST or HOST:PORT, in lowercase. */
bool reference_is_host(const char *text);
bool reference_is_tag(const char *text);
/* In lowercase, and with one name for Docker Hub. */
char *reference_normalize_host(const char *host);

typedef enum {
    ADDRESS_REFERENCE,      /* REF: the store first, then the registry */
    ADDRESS_REGISTRY,       /* docker://REF */
    ADDRESS_OCI_LAYOUT,     /* oci:DIR[:TAG] */
    ADDRESS_OCI_ARCHIVE,    /* oci-archive:FILE[:TAG] */
    ADDRESS_DOCKER_ARCHIVE, /* docker-archive:FILE */
    ADDRESS_ROOTFS,         /* rootfs:DIR */
} AddressKind;

typedef struct {
    AddressKind kind;
    char *text;           /* as the user wrote it */
    Reference *reference; /* of the first two kinds */
    char *path;           /* of the others */
    char *tag;            /* within a layout or archive, or a digest there; may be NULL */
    bool is_untagged;     /* as a destination: the image is known there by its digest alone */
} Address;

/* A relative path is taken from `directory`, or from the working directory if that is NULL. */
Address *address_parse(const char *text, const char *directory, GError **error);
/* For a path that may hold a colon. `tag` may be NULL. */
Address *address_of_path(AddressKind kind, const char *path, const char *tag);
void address_free(Address *address);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Address, address_free)
