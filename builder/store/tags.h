/* The names of the images in a store. A name is what reference_to_text() gives. */
#pragma once

#include "builder/store/store.h"

/* Who says what the name means. */
typedef enum {
    TAG_UNKNOWN,  /* 0.1.0 wrote it */
    TAG_LOCAL,    /* the store: the image was built or named here, and not pushed under this name */
    TAG_REGISTRY, /* the registry; the store has what that said when it was pulled or pushed */
} TagAuthority;

typedef struct {
    Digest manifest; /* or an index, if the store has all its images */
    TagAuthority authority;
    Digest index;    /* what the registry had under this name, if that was an index; else empty */
    bool is_partial; /* the source had other platforms, and nobody chose this one */
} Tag;

bool tag_write(const Store *store, const char *name, const Tag *tag, GError **error);
/* These three fail with ERROR_NOT_FOUND for an unknown name. */
bool tag_load(const Store *store, const char *name, Tag *tag, GError **error);
/* The same, and then the image that it names: of an index, the host's or else the first. */
Image *tag_load_image(const Store *store, const char *name, GError **error);
bool tag_remove(const Store *store, const char *name, GError **error);
/* Every name, sorted. */
GPtrArray *tag_list(const Store *store, GError **error);
