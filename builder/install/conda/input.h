/* Reads what a conda step asks for: its fields or its arguments, and the file that it names. */
#pragma once

#include "builder/install/conda/locks.h"

/* The lists are never NULL. ${ID} in them is not expanded. */
typedef struct {
    GStrv specs;
    GStrv channels;
    bool only_these_channels; /* "nodefaults" or --override-channels */
    json_t *urls;             /* pins read from an explicit list; "channel" is as written */
    GStrv pip;                /* an environment file's pip section, as lines of requirements */
    GStrv variables;          /* its variables, as NAME=VALUE */
    char *name;               /* its prefix or name, which cukiln does not follow; may be NULL */
    /* The rest is zero unless the file is a project's lock. Its conda pins are then `urls` too. */
    ProjectFormat format;
    char *lock_path; /* in the context */
    YamlNode *lock;
    LockedEnvironment locked;
    const Target *target; /* whose platform a lock is read for; borrowed, and may be NULL */
} CondaInput;

/*
 * The file is an environment.yml, a lock, an explicit list of URLs, or one spec on each line. Uses
 * no network. Mistakes are ERROR_USAGE and name their line.
 */
CondaInput *conda_input_read(const InstallRequest *request, const Target *target, Inputs *inputs,
                             GError **error);
CondaInput *conda_input_parse_environment(const char *path, const char *text, GError **error);
void conda_input_free(CondaInput *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CondaInput, conda_input_free)

/*
 * Adds to `request` what a string such as "-c pytorch torchvision 'numpy<2'" asks for, and leaves
 * none of its lists NULL. Quotes work as in a shell; nothing else does. Fails with ERROR_USAGE.
 */
bool conda_request_parse(const char *text, InstallRequest *request, GError **error);
