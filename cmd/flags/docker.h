/* The flags of Docker's and Podman's builds that are spelt otherwise here, mean nothing, or are
 * refused. */
#pragma once

#include "support/error.h"

/* Comes before cli_parse(). `flags` holds the command's GOptionEntry. */
bool docker_flags_translate(GStrv *arguments, const GArray *flags, GError **error);
