/* What apt is lent for one step: a configuration, sources, credentials and room for its caches. */
#pragma once

#include "builder/sandbox/sandbox.h"

/* Where the folder must be mounted, writable. */
#define APT_LENT_DIR SANDBOX_MOUNT_DIR "/apt"
/* For apt-get's --config-file, which is read after the image's own settings. */
#define APT_LENT_CONFIG APT_LENT_DIR "/apt.conf"
#define APT_LENT_PREFERENCES APT_LENT_DIR "/preferences"

/* Fills the empty folder `dir`. */
bool apt_settings_write(int dir, const Sandbox *sandbox, GError **error);
/* Adds the file that makes apt choose these versions where it has them. `pins` may be NULL. */
bool apt_settings_write_pins(int dir, const Rootfs *rootfs, const json_t *pins, GError **error);
