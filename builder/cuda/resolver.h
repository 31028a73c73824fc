/* Chooses among a repository's tags. It does no I/O: the caller reads the configs that it asks for.
 */
#pragma once

#include "builder/cuda/needs.h"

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
