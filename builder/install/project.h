/*
 * The files in which a project declares or locks its own needs, and which tool each belongs to.
 *
 * A step that reads one installs only what the project depends on, and lists the local packages in
 * InstallContext.local_packages. The operation after it adds those, so editing code repeats little.
 */
#pragma once

#include "builder/install/install.h"

typedef enum {
    PROJECT_NONE,
    PROJECT_PYPROJECT,
    PROJECT_UV,
    PROJECT_POETRY,
    PROJECT_PYLOCK,
    PROJECT_PIXI,
    PROJECT_CONDA_LOCK,
    PROJECT_RENV,
} ProjectFormat;

typedef struct {
    const char *name;    /* the file's usual one */
    const char *pattern; /* for all its names */
    const Installer *installer;
    const char *const *keys; /* of a step, that choose a part of it */
    bool has_code;           /* its tool runs code in the file's folder, so the image needs that */
    const char *renew;       /* the command that locks it again */
    const char *add;         /* the one that also adds a Python requirement; may be NULL */
} ProjectTool;

enum {
    PROJECT_MOST_BYTES = 32 << 20
};
#define PROJECT_HOME "/app"
/* In a step's description: what only the project's lock decides, so cukiln's leaves it out. */
#define PROJECT_LOCK_KEY "project_lock"

/* By the file's name alone. `path` may be NULL. */
ProjectFormat project_format_of(const char *path);
const ProjectTool *project_get_tool(ProjectFormat format);
/* Refuses a format that no step reads, with the command that converts it. */
bool project_check_file(const char *path, GError **error);
/* Also refuses another installer's file, and keys that do not go with the file. */
bool project_check_request(const InstallRequest *request, GError **error);

/* The path in the context of what `folder` calls `name`. NULL if it is missing or outside. */
char *project_find(Inputs *inputs, const char *folder, const char *name);
/* With plain line ends. Fails with ERROR_USAGE. */
char *project_read(Inputs *inputs, const char *path, GError **error);
/* Adds the digests of these files, which may be NULL, to a step's description. */
bool project_describe(Inputs *inputs, const GPtrArray *files, json_t *description, GError **error);
/* Says that `lock` does not match its manifest, and how to renew it. Returns false. */
bool project_refuse_stale(ProjectFormat format, const char *lock, const char *cause,
                          GError **error);
