/* Between conda's records and its pins, which are what a step changes in the environment. */
#pragma once

#include "builder/install/conda/session.h"

/* The pins that turn one environment's records into the other's. */
json_t *conda_pin_changes(const CondaSession *session, const json_t *before, const json_t *after);
/* The pins of the step's explicit list. Asks its channels only for hashes that it lacks. */
json_t *conda_pin_urls(const CondaSession *session, GError **error);

/* The records of those pins that these channels still have. */
json_t *conda_look_up(const CondaSession *session, const json_t *pins, GStrv channels,
                      GError **error);
/* The addresses of the pins' channels. */
GStrv conda_pins_dup_channels(const CondaSession *session, const json_t *pins);
