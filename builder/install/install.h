/*
 * The package installers, behind one interface.
 *
 * A step asks an installer to describe() a request, which gives the cache key, and on a
 * miss to install() it. `cukiln lock` asks it to solve() instead.
 */
#pragma once

#include "builder/install/inputs/inputs.h"
#include "builder/install/packed_packages.h"
#include "builder/install/pins.h"

/* In every cache key. Raise it when the same inputs come to give other files. */
#define STEP_SEMANTICS 4

typedef struct Target Target;
typedef struct Installer Installer;

/* What a step asks for. The first three lists are never NULL. */
typedef struct {
    const Installer *installer;
    GStrv packages;
    char *file;     /* a list of packages or a project's file, relative to the context */
    GStrv channels; /* conda */
    char *prefix;   /* conda: a path, or the name of an environment */
    GStrv args;     /* conda, pip: options */
    /* These four go with a project's file, and are NULL unless the recipe gives them. */
    GStrv extras, groups;
    char *environment;
    char *project; /* where its folder is copied to, or "false" to leave the project out */
    /* pip: where in the context relative paths in `packages` start; NULL for its top. Borrowed. */
    const char *folder;
} InstallRequest;

void install_request_clear(InstallRequest *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InstallRequest, install_request_clear)

/* Hears of each tree of newly installed packages, on any thread. The tree never changes again. */
typedef struct {
    void (*hear)(Tree *tree, const GPtrArray *entries, void *context); /* may be NULL */
    void *context;
} TreeListener;

typedef struct {
    /*
     * Ready to run in, with the step's variables and secrets. `user` is NULL unless the step names
     * one; copy the struct to change it. There is no draft yet in describe(), nor any rootfs.
     */
    Sandbox sandbox;
    Inputs *inputs; /* the only way to the context and the site's settings */
    /* The image's Env and User. install() may set variables in it, which the cache keeps. */
    json_t *config;
    const json_t *base_config;
    guint base_tree_count; /* how many of the rootfs's trees are the base's */
    const Target *target;  /* may be empty; NULL unless the installer `uses_target` */
    const char *python;    /* likewise, the recipe's `python`; may be NULL */
    unsigned jobs;
    bool no_cache;
    /* From the lock file, or NULL. install() installs exactly these; solve() keeps what it can. */
    const json_t *pins;
    /* In install(): the departure from `pins` that the key allows for, or the one met. */
    char **mismatch;
    /* In solve(): `pins` were made for another target, so those that concern CUDA do not hold. */
    bool retargeted;
    /* In solve(): installer's name -> pins of earlier steps that were solved but not installed. */
    const json_t *planned;
    /* In install(): a list that receives the folders of a project's local packages. */
    json_t *local_packages;
    InstalledPackages *installed; /* in install(), for the package cache to fill */
    TreeListener on_packages;
    /* Whether a project's lock that cannot suit the target stops the step, as the check would. */
    bool refuses_misfit;
} InstallContext;

struct Installer {
    const char *name;        /* the step's key in a recipe, and its "installer" in a lock file */
    const char *const *keys; /* the fields of InstallRequest that its map may set */
    const char *file_form; /* matches a package that must have been meant as `file`; may be NULL */
    bool uses_target;
    bool follows_pins; /* exactly. Otherwise its archive may have dropped them. */
    /* It installs the distribution's packages, which may add users, and compiles nothing. */
    bool is_system;

    /* The first three may be NULL. This reads a step that is one text, which is else split up. */
    bool (*parse_line)(const char *text, InstallRequest *request, GError **error);
    /* Catches, before any download, what is sure to fail. */
    bool (*check_package)(const char *text, GError **error);
    /* Whether `planned` is not enough for solve(), which needs that step's files. NULL: never. */
    bool (*must_run_before)(const InstallRequest *earlier, const InstallRequest *request,
                            const char *user);
    /*
     * Reads the context's files and asks for the site's settings, so that they are in the cache key
     * from the start. Adds to `description` whatever must make the lock file stale if it changes.
     * What can change without changing the pins, as a project's code does, goes under "sources".
     */
    bool (*describe)(const InstallRequest *request, const InstallContext *context,
                     json_t *description, GError **error);
    /* Returns the pins. What it leaves in the draft is discarded. */
    json_t *(*solve)(const InstallRequest *request, const InstallContext *context, GError **error);
    /* Leaves no cache, log or lent file in the draft. */
    bool (*install)(const InstallRequest *request, const InstallContext *context, GError **error);
};

extern const Installer apt_installer, conda_installer, pip_installer, r_installer;
/* Those, and then NULL. */
extern const Installer *const installers[];

/* The request's own fields, with what its installer's describe() adds under "described". */
json_t *install_request_describe(const InstallRequest *request, const InstallContext *context,
                                 GError **error);

/*
 * For an installer whose archive drops old versions. Fails with ERROR_USAGE if `current`, which it
 * is about to install, departs from the pins in any other way than `context->mismatch` says.
 */
bool install_check_versions(const InstallContext *context, const json_t *current, GError **error);
