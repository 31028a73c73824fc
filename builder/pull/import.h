/* Makes an image of one layer from a directory: what rootfs:DIR names. */
#pragma once

#include "builder/host/host.h"

/* The layer goes into the store, and is packed again only when the directory has changed. */
Image *import_directory(const Host *host, const char *dir, const Platform *wanted, GError **error);
