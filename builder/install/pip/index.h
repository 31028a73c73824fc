/*
 * The indexes that a pip step uses.
 *
 * The main one is the step's own, else the site's first mirror that answers, else the one that
 * pip's configuration names, else the client's default. Addresses keep their ${ID} here.
 */
#pragma once

#include "builder/install/pip/job.h"

/* NULL for the client's default. */
const char *pip_index_get_main(const PipJob *job);
GStrv pip_index_list_extras(const PipJob *job);
/* Appends the option lines of a requirements file. `torch_index` may be NULL. */
void pip_index_write_options(const PipJob *job, const char *torch_index, GString *file);
void pip_index_write_only(const PipJob *job, const char *index, GString *file);

/*
 * If `output` shows the failure of a mirror that is not the last, or of an index that the step can
 * do without, warns, stops using it and returns true. Without an index of the user's, a package of
 * the same name would come from another.
 */
bool pip_index_drop_failed(PipJob *job, const char *output);

/* Where to look for PyTorch's builds of a variant such as "cu126". Empty if there is nowhere. */
GStrv pip_index_list_torch(const PipJob *job, const char *variant);
/* Whether the step or pip's configuration names one of PyTorch's indexes. */
bool pip_index_names_torch(const PipJob *job);
