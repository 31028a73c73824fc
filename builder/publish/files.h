/* Writes an image's files, and not the image: to a folder, or as one tar. */
#pragma once

#include "builder/host/host.h"

typedef struct {
    char *path;
    bool is_tar;
} FilesOutput;

/*
 * Several `images` (of Image) each get a folder, such as linux_amd64. In a folder the files belong
 * to the user, and replace those of the same names; whatever else is there stays.
 */
bool files_write(const Host *host, const GPtrArray *images, const FilesOutput *output,
                 GError **error);
