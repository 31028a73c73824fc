/*
 * A Plan: what a recipe or Dockerfile asks for, checked for form but not yet carried out.
 *
 * Load it, finish its target, bind it, and then let plan_schedule() say which stages are needed.
 * Variables depend on the base: a recipe's stay unexpanded, and a Dockerfile's stages get their
 * operations only when scheduled. Lists and tables are never NULL unless marked so; strings are
 * NULL when the file does not give them.
 */
#pragma once

#include "builder/install/install.h"
#include "builder/models/request.h"
#include "image/reference.h"

typedef struct CheckPolicy CheckPolicy;
typedef struct BaseQuery BaseQuery;
typedef struct Dockerfile Dockerfile;
typedef struct SlimOptions SlimOptions;
typedef struct Stage Stage;

/* A place in Plan.file, counted from 1. */
typedef struct {
    int line;
    int column; /* 0 in a Dockerfile */
} Position;

typedef enum {
    BASE_SCRATCH,
    BASE_BOOTSTRAP,
    BASE_LOCAL,    /* oci:, oci-archive:, docker-archive: or rootfs: */
    BASE_REGISTRY, /* a tag, a digest, or a choice among tags */
    BASE_STAGE,
} BaseKind;

typedef struct {
    BaseKind kind;
    Position position;
    char *text;         /* as written */
    char *distribution; /* BASE_BOOTSTRAP */
    char *suite;        /* BASE_BOOTSTRAP */
    Address *address;   /* BASE_LOCAL */
    BaseQuery *query;   /* BASE_REGISTRY */
    Stage *stage;       /* BASE_STAGE */
    Platform platform;  /* FROM --platform, else all zeros */
    GError *mistake;    /* in a FROM line; it counts only if the stage is needed */
} Base;

void base_clear(Base *base);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Base, base_clear)

/* Where files come from: a stage, a named context, or with neither the build context. */
typedef struct {
    Stage *stage;
    char *folder;
} FileOrigin;

typedef enum {
    SOURCE_PATH, /* or pattern, within the origin */
    SOURCE_TEXT, /* a heredoc */
    SOURCE_URL,
    SOURCE_GIT,
} SourceKind;

typedef struct {
    SourceKind kind;
    char *name;
    char *text;  /* SOURCE_TEXT */
    bool unpack; /* if it is a tar archive */
} CopySource;

/* The fields after `destination` are the flags of COPY and ADD. */
typedef struct {
    GPtrArray *sources; /* of CopySource; NULL until one is added */
    char *destination;
    FileOrigin from;
    char *chown;
    char *chmod;
    char *checksum;
    GStrv excludes; /* may be NULL */
    bool link, parents, keep_git_dir;
    bool chmods_new_folders; /* those made on the way to the destination, as in BuildKit */
} CopyRequest;

CopySource *copy_request_add(CopyRequest *request, SourceKind kind, const char *name);
void copy_request_clear(CopyRequest *request);

typedef enum {
    MOUNT_BIND,
    MOUNT_CACHE,
    MOUNT_TMPFS,
    MOUNT_SECRET,
    MOUNT_SSH,
    MOUNT_SCRIPT, /* a heredoc that runs as a file */
} RunMountKind;

typedef struct {
    RunMountKind kind;
    char *target; /* absolute; NULL for a secret that is only a variable */
    char *source; /* a path within `from`, or a script's text */
    FileOrigin from;
    char *id;       /* of a cache, secret or SSH agent */
    char *variable; /* receives a secret */
    uint64_t size;  /* of a tmpfs; 0 if not given */
    unsigned mode, uid, gid;
    bool writable, required, exclusive;
} RunMount;

/* Changes to the image's config. */
typedef struct {
    GStrv env;    /* NAME=VALUE, in order; a value may refer to variables */
    GStrv labels; /* NAME=VALUE */
    GStrv expose; /* PORT/PROTOCOL */
    char *user;
    char *workdir;
    GStrv entrypoint; /* NULL keeps the base's */
    GStrv cmd;        /* NULL keeps the base's, unless the entrypoint is set */
    GStrv any_uid;    /* the paths that any user may write to; NULL unless this is `any-uid` */
    /* A Dockerfile uses only these two. */
    json_t *exact; /* replaces the config's members of the same names */
    bool makes_workdir;
} Settings;

typedef enum {
    OPERATION_EXEC,
    OPERATION_COPY,
    OPERATION_INSTALL,
    OPERATION_PROJECT, /* adds the code of the project whose needs the one before has installed */
    OPERATION_MODEL,
    OPERATION_CONFIGURE,
} OperationKind;

typedef struct {
    OperationKind kind;
    Position position;
    char *title;     /* one line, for progress, errors and the image's history; may be NULL */
    bool is_literal; /* its variables are expanded already */
    /* These four hold for this operation only. */
    char *user;
    char *workdir;
    GStrv env;
    GStrv secrets;
    union {
        struct {
            GStrv argv;
            GPtrArray *mounts; /* of RunMount */
            bool offline;
        };
        CopyRequest copy;
        InstallRequest install;
        const InstallRequest *project; /* of the operation before */
        ModelRequest model;
        Settings settings;
    };
} Operation;

struct Stage {
    char *name; /* its number in a Dockerfile that gives none; NULL for a recipe's image */
    Base base;
    GPtrArray *operations; /* of Operation */
    bool is_implied;       /* by a --from that names an image */
};

typedef struct {
    char *file;
    char *context_dir;
    GPtrArray *stages;      /* of Stage, as written, followed by those implied */
    Stage *goal;            /* the image: the last that is written, unless --target names another */
    Dockerfile *dockerfile; /* NULL for a recipe */
    char *piped;            /* its text, if that came from standard input */
    GStrv arguments;        /* NAME=VALUE: each --build-arg; may be NULL */
    GStrv proxies; /* NAME=VALUE: build arguments that are no part of any cache key; may be NULL */
    Target *written_target; /* the recipe's, to which a command applies its flags */
    CheckPolicy *check;
    SlimOptions *slim;
    GStrv test;  /* shell commands */
    GStrv smoke; /* shell commands */
    GStrv tags;
    GStrv annotations; /* NAME=VALUE; may be NULL */
    char *python;
    char *compression;
    GHashTable *mirrors; /* as in Network */
} Plan;

/* For parsers. The plan owns its stages, and a stage its operations. */
Stage *plan_add_stage(const Plan *plan);
void stage_free(Stage *stage);
/* Whatever its case. NULL if there is none. */
Stage *plan_find_stage(const Plan *plan, const char *name);
/* Says that there is no such stage, and which there are. Returns false. */
bool plan_refuse_stage(const Plan *plan, const char *name, GError **error);
/* Fails if a new stage cannot have this name, which may be NULL. */
bool plan_check_stage_name(const Plan *plan, const char *name, GError **error);
Operation *stage_add_operation(Stage *stage, OperationKind kind, Position position);
void operation_set_title(Operation *operation, const char *kind, const char *details);
RunMount *operation_add_mount(Operation *operation, RunMountKind kind);
/* Puts a step's place and title before its error. Returns false. */
bool plan_blame(const Plan *plan, Position position, const char *title, GError **error);

/* The rest is in load.c. */
Plan *plan_new(const char *context_dir, const char *file);
void plan_free(Plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plan, plan_free)

/*
 * Reads `file`, or if that is NULL the one in `context_dir` (NULL: the working directory).
 * A name that ends in .yaml, .yml or .json is a recipe's; any other, and "-", a Dockerfile's.
 * Mistakes are ERROR_USAGE.
 */
Plan *plan_load(const char *context_dir, const char *file, GError **error);

/* The same file once more, unbound, as for another platform. */
Plan *plan_reload(const Plan *first, GError **error);

/* The path of the folder's Dockerfile, under any of its usual names, or NULL. */
char *plan_find_dockerfile(const char *folder);

#define PLAN_STDIN "<stdin>" /* Plan.file, for "-" */

/* What the command line says. Each may be NULL. */
typedef struct {
    char *stage;
    GStrv arguments; /* NAME=VALUE or NAME */
    GStrv contexts;  /* NAME=PLACE */
} PlanOptions;

/* Chooses the goal and works out a Dockerfile's bases. A NULL `platform` is the host's. */
bool plan_bind(Plan *plan, const PlanOptions *options, const Platform *platform, GError **error);
