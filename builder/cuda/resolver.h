/* Chooses among a repository's tags. It does no I/O: the caller reads the configs. */
#pragma once

#include "builder/cuda/compat.h"
#include "builder/cuda/family.h"
#include "builder/cuda/query.h"

/* What a base must suit. */
typedef struct {
    const BaseQuery *query;
    const Target *target;
    VersionRange cuda;       /* the check's limit, beside the query's own */
    bool r_torch;            /* a step installs R's torch, which needs certain CUDA versions */
    Version r_torch_release; /* unknown: whichever the base's CRAN mirror serves */
    bool pull; /* an exact tag is looked up in the registry, even if the store has it */
} BaseNeeds;

/* Judges by the tag. What it cannot tell suits, until the config says otherwise. */
Fit base_needs_judge_tag(const BaseNeeds *needs, const TagFacts *facts);
/* Judges by the tag and the config, and corrects the CUDA version in `facts` from the config. */
Fit base_needs_judge_config(const BaseNeeds *needs, TagFacts *facts, const json_t *config);

/* Whether its CUDA version is a lower bound, and one of the later ones that it may have is out. */
bool base_needs_doubt_cuda(const BaseNeeds *needs, const TagFacts *facts);
/* Whether a CUDA version is out, and so is every later one. */
bool base_needs_older_cuda(const BaseNeeds *needs, Version cuda);

typedef struct {
    char *tag;
    char *reason;
} Rejection;

typedef struct {
    char *tag;          /* NULL for a bare digest, or if nothing fits */
    Version cuda;       /* unknown if neither the tag nor the config tells */
    bool cuda_is_guess; /* the release is newer than the tables, and its config is silent */
    Fit fit;
    GPtrArray *rejected; /* of Rejection, the most preferred first */
} TagChoice;

void tag_choice_clear(TagChoice *choice);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TagChoice, tag_choice_clear)

/*
 * Gives a tag's config, borrowed until the next call. ERROR_NOT_FOUND, for a tag that is gone or
 * lacks the platform, rejects that tag; any other error ends the search.
 */
typedef const json_t *(*ConfigReader)(const char *tag, void *context, GError **error);

/* Fails with ERROR_VERDICT and advice if no tag fits; `choice->rejected` is filled even then. */
bool resolver_choose(const BaseNeeds *needs, const GPtrArray *tags, ConfigReader read_config,
                     void *context, TagChoice *choice, GError **error);

/* Judges one image. `tag` may be NULL. */
void resolver_judge(const BaseNeeds *needs, const char *tag, const json_t *config,
                    TagChoice *choice);

/* Fails with ERROR_VERDICT and such advice, for an exact base's misfit. `tags` may be NULL. */
bool resolver_refuse(const BaseNeeds *needs, const Fit *fit, const GPtrArray *tags,
                     ConfigReader read_config, void *context, GError **error);
