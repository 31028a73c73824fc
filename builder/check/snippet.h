/*
 * Lines to add at the end of the file that an image is built from, in that file's own syntax.
 *
 * Each function returns owned text without a last line end. Those that install return NULL if the
 * image has no such installer.
 */
#pragma once

#include "builder/inventory/inventory.h"

typedef enum {
    SYNTAX_OF_HISTORY, /* a recipe's if the image's last step was one's, else a Dockerfile's */
    SYNTAX_RECIPE,
    SYNTAX_DOCKERFILE,
} Syntax;

typedef struct {
    const Inventory *inventory; /* may be NULL, but not for what installs */
    const json_t *config;
    Syntax syntax;
} BuildFile;

char *snippet_set_variable(const BuildFile *file, const char *name, const char *value);
/* Runs a shell command as root. */
char *snippet_run(const BuildFile *file, const char *command);

typedef struct {
    const char *const *install;
    const char *const *remove; /* may be NULL */
    bool reinstall;            /* even if the installed release meets the requirement */
    const char *torch_variant; /* if the build is on one of PyTorch's indexes; else NULL */
} PipChange;

char *snippet_pip(const BuildFile *file, const PipChange *change);
/* `cuda`, if known, is what the solver must take the driver to serve. */
char *snippet_conda(const BuildFile *file, const char *const *specs, Version cuda);
/* The same packages by their names in Debian and Ubuntu, and as dnf takes them. */
char *snippet_system(const BuildFile *file, const char *const *debs, const char *const *rpms);

/* For the shell, if it needs that. */
char *snippet_quote(const char *word);
