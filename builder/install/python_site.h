/*
 * The packages that a Python has, and what they ask of others, for conda and pip to respect.
 *
 * Versions that pip steps asked for are kept in PYTHON_PINS_FILE, in the folder of packages. Each
 * line is a name and, after a space, its versions as pip writes them, or "@" for a package that
 * came from a file or an address.
 */
#pragma once

#include "builder/cuda/version.h"
#include "builder/inventory/package.h"
#include "builder/sandbox/sandbox.h"

#define PYTHON_PINS_FILE "cukiln-pins.txt"

/* Compiles the bytecode of installed packages. It is both a program and a module. */
extern const char *const python_bytecode_script;

typedef struct {
    Version version; /* MAJOR.MINOR */
    GStrv folders;   /* of packages, in the order in which imports search them */
} PythonSite;

/* Asks the program. Its version is unknown, and it has no folders, if it does not answer. */
bool python_site_ask(PythonSite *site, const Sandbox *sandbox, const char *program, GError **error);
void python_site_clear(PythonSite *site);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PythonSite, python_site_clear)

/* The packages in one folder, with their requirements but not their files. */
GPtrArray *python_site_list(const Rootfs *rootfs, const char *folder);
/* The paths, from the root, that the package's RECORD lists; else those of its own metadata. */
GPtrArray *python_site_list_files(const Rootfs *rootfs, const Package *package);

/* In lower case and with dashes, as pip compares names. Owned. */
char *python_normalise_name(const char *name);
/* The name on a Python index of a conda package of Python code. Owned. */
char *python_dup_index_name(const char *conda_name);
/* Whether a version meets versions such as ">=1.2,!=1.3.*", judged by its leading numbers. */
bool python_version_meets(const char *version, const char *versions);
/* The first `python3` or `python` on this PATH (NULL: the default), or NULL. */
char *python_find_on_path(const Rootfs *rootfs, const char *search_path);
