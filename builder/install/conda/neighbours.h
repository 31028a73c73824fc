/*
 * The Python packages that a conda step meets and conda does not own.
 *
 * They are those that pip put into the prefix, and those of the Python that the prefix's is about
 * to hide on PATH. If that one has packages of its own, the prefix joins it: its Python is of the
 * same minor version, and finds them too.
 */
#pragma once

#include "builder/install/conda/session.h"
#include "builder/install/python_site.h"

typedef struct {
    Package *package;
    bool foreign;   /* not conda's */
    bool inside;    /* in the prefix */
    GStrv pinned;   /* the versions that pip steps asked for; may be NULL, as may the next */
    GStrv required; /* the versions that foreign packages need */
    bool held;      /* no other version will do */
} Neighbour;

typedef struct {
    GHashTable *packages; /* name on an index -> the Neighbour that an import finds */
    char *hidden;         /* the other Python; NULL if PATH has none but the prefix's */
    PythonSite site;      /* of that one */
    bool joins;
    Version python; /* the minor version that the foreign packages are for; may be unknown */
} CondaNeighbours;

/* Before the step changes anything. */
CondaNeighbours *conda_neighbours_find(const CondaSession *session, GError **error);
void conda_neighbours_free(CondaNeighbours *neighbours);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CondaNeighbours, conda_neighbours_free)

/* In the prefix's folder of packages, the file that joins it. Its first line names the Python. */
#define CONDA_JOIN_FILE "zz-cukiln-base.pth"

/* The prefix's folder of Python packages, or NULL. */
char *conda_find_site(const CondaSession *session);
/* Of Package: the prefix's conda packages, with their files. */
GPtrArray *conda_list_packages(const CondaSession *session);
/* Whether it is one of Python's own installers, which every environment has a copy of. */
bool neighbour_is_tool(const Neighbour *neighbour);
