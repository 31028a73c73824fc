/*
 * The Python packages that a conda step meets and conda does not own.
 *
 * They are those that pip put into the prefix, and those of the Python that the prefix's is about
 * to hide on PATH. If that one has packages of its own, the prefix inherits them: its Python is of
 * the same minor version, and finds them too.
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
} ExistingPackage;

typedef struct {
    GHashTable *packages; /* name on an index -> the ExistingPackage that an import finds */
    char *hidden;         /* the other Python; NULL if PATH has none but the prefix's */
    PythonSite site;      /* of that one */
    bool inherits;
    Version python; /* the minor version that the foreign packages are for; may be unknown */
} ExistingPackages;

/* Before the step changes anything. */
ExistingPackages *existing_packages_find(const CondaSession *session, GError **error);
void existing_packages_free(ExistingPackages *existing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ExistingPackages, existing_packages_free)

/* The file that adds inherited packages to the prefix's. Its first line names their Python. */
#define CONDA_PTH_FILE "zz-cukiln-base.pth"

/* The prefix's folder of Python packages, or NULL. */
char *conda_find_site(const CondaSession *session);
/* Of Package: the prefix's conda packages, with their files. */
GPtrArray *conda_list_packages(const CondaSession *session);
/* Whether it is one of Python's own installers, which every environment has a copy of. */
bool existing_package_is_tool(const ExistingPackage *entry);
