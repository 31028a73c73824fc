/*
 * A recipe's `any-uid`: makes the image work for a user ID that it does not know, in group 0.
 *
 * A layer can change a folder's mode for the price of a tar header, but a file's only by holding
 * the file again. So folders are opened at any depth, and files only where there are few. Whoever
 * can write to a folder can still add, delete and replace its files, and installers do just that.
 */
#pragma once

#include "builder/steps/working_image.h"

/* `writable` holds paths, which may have variables in them. The home folder is added. */
bool any_uid_apply(WorkingImage *working, GStrv writable, GError **error);
