/* Which of a repository's files a model step takes. docs/models.md states the rules. */
#pragma once

#include <stdint.h>

#include "builder/models/request.h"

/* Takes the others out of `files`, an array of {path, size}, and says so. Fails if none remains. */
bool model_choose_files(const ModelRequest *request, json_t *files, GError **error);
/* The bytes of those that a GPU would have to hold. */
uint64_t model_sum_weights(const json_t *files);
