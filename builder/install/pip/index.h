/*
 * The indexes that a pip step uses.
 *
 * The main one is the step's own, else the site's first mirror that answers, else the one that
 * pip's configuration names, else the client's default. Addresses keep their ${ID} here.
 */
#pragma once

#include "builder/install/pip/job.h"

#define TORCH_INDEXES "https://download.pytorch.org/whl"

/* NULL for the client's default. */
const char *pip_index_get_main(const PipJob *job);
GStrv pip_index_list_extras(const PipJob *job);
/* Appends the option lines of a requirements file. `torch_index` may be NULL. */
void pip_index_write_options(const PipJob *job, const char *torch_index, bool with_site,
                             GString *file);
void pip_index_write_only(const PipJob *job, const char *index, GString *file);
/* Appends an index's table to a uv.toml, with its secrets expanded. */
void pip_index_write_setting(const PipJob *job, const char *index, bool is_default, GString *file);
bool pip_index_is_named_in(const PipJob *job, const char *index, const char *text);

/* A project's manifest, with the site's mirror in place of PyTorch's indexes. */
char *pip_index_redirect(const PipJob *job, const char *manifest);
/* Whether a file's address shows that it is from the main index. */
bool pip_index_main_has(const PipJob *job, const char *file);
/* PyTorch's own address for a place on its indexes or their mirror; NULL for any other. */
char *pip_index_dup_torch_name(const PipJob *job, const char *index);
/*
 * If the site mirrors the place of a locked file, the index to look for it on, where "" is the main
 * one. Otherwise NULL. `index` is the one that the lock names, and may be NULL.
 */
char *pip_index_dup_mirrored(const PipJob *job, const char *file, const char *index);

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
