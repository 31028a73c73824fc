/* --load: hands a built image to the host's Docker or Podman. */
#pragma once

#include "builder/build.h"

/* The program's path. Ask before the build, so that its absence costs none. */
char *load_find_engine(GError **error);
/* Of several platforms it loads the host's, since only some of Docker's stores hold an index. */
bool load_image(const char *engine, const BuildRequest *request, const BuildResult *result,
                GError **error);
