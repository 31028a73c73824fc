/* What cukiln needs to know of conda's specs, such as "pytorch::pytorch=2.*=*cuda*", and URLs. */
#pragma once

#include "builder/install/pins.h"

/* In lower case. Also reads a package's dependencies. */
char *conda_spec_dup_name(const char *spec);
/* What stands before "::", less any subdir; NULL if there is no such part. */
char *conda_spec_dup_channel(const char *spec);
/* Whether any spec is for this package. */
bool conda_specs_name(const char *const *specs, const char *name);

/* Whether it is the address of one package, as explicit lists hold them. */
bool conda_spec_is_url(const char *spec);
/* Reads CHANNEL/SUBDIR/NAME-VERSION-BUILD.conda[#HASH] into a pin. Fails with ERROR_USAGE. */
json_t *conda_url_to_pin(const char *url, GError **error);

/* NAME-VERSION-BUILD, of a pin or a record. */
char *conda_package_dup_id(Pin package);
/* A spec for that very build. */
char *conda_package_dup_spec(Pin package);
bool conda_is_python_code(Pin package);
/* Where the pinned package is, given its channel's address. */
char *conda_pin_dup_url(Pin pin, const char *channel_url);
/* Refuses a pin that lacks a field, or whose fields could lead out of a folder. */
bool conda_pin_check(Pin pin, GError **error);
