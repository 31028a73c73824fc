/*
 * The Python project that a pip step installs: where its manifests and its lock file are.
 *
 * uv and Poetry read the files. Here they are only searched for the other local projects that they
 * name, so that a step gets those manifests, and is not repeated when other code changes.
 */
#pragma once

#include "builder/install/pip/requirements.h"
#include "builder/install/project.h"

/* Paths are in the context. */
typedef struct {
    ProjectFormat format; /* of the lock, or of the tool that must resolve it */
    char *folder;
    char *lock;       /* NULL if it has none */
    char *lock_text;  /* "" then */
    char *manifest;   /* the text of its pyproject.toml and uv.toml; may be empty */
    GPtrArray *files; /* the manifests and the lock. What must be whole is in Requirements.paths. */
    bool is_step_file; /* and not a package of the step, as in "pip: [.]" */
    GStrv extras, groups;
} PyProject;

/* Sets `*found` to NULL if the step has no project with settings for uv or a lock file. */
bool pyproject_find(const InstallRequest *request, Inputs *inputs, Requirements *asked,
                    PyProject **found, GError **error);
void pyproject_free(PyProject *project);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PyProject, pyproject_free)

/* Whether the lock alone decides what the step installs. `project` may be NULL. */
bool pyproject_is_followed(const PyProject *project);
/* Whether its tool would install the project itself, as opposed to running it in place. */
bool pyproject_is_package(const PyProject *project);
/* Whether it chooses indexes of its own. `project` may be NULL. */
bool pyproject_names_indexes(const PyProject *project);

/* Whether the Python that a manifest or a pylock.toml asks for, if it does, may be this one. */
bool pyproject_allows_python(const char *text, const char *version);
/* Fails with ERROR_USAGE if not. `project` may be NULL. */
bool pyproject_check_python(const PyProject *project, const char *version, GError **error);

/* Adds to `files` and `whole` what a tool needs of the local projects that `text` names. */
bool pyproject_add_named(Inputs *inputs, const char *folder, const char *text, GPtrArray *files,
                         GPtrArray *whole, GError **error);
/* The lines of one table of a manifest, such as "tool.uv.sources"; "" if it has none. */
char *pyproject_dup_table(const char *manifest, const char *name);
