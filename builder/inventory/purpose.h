/*
 * What an image is for: the packages that its steps asked for, and what its command starts.
 *
 * A package counts as asked for if a step installed it, and either the history names it or no other
 * package needs it. Installers' own marks cannot tell, since uv gives one to every wheel.
 */
#pragma once

#include "builder/inventory/loader.h"

typedef struct {
    GPtrArray *packages; /* of InventoryPackage: conda's and pip's */
    /* The command is a program that loads GPU code, or has some beside it, as a plug-in may be. */
    bool starts_gpu_program;
    const Inventory *inventory;
} Purpose;

/* Borrows from the inventory. `config` is the image's. */
Purpose *purpose_find(const Inventory *inventory, const json_t *config);
void purpose_free(Purpose *purpose);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Purpose, purpose_free)

/* Either pointer may be NULL. */
bool purpose_includes(const Purpose *purpose, const InventoryPackage *package);

typedef struct {
    const char *title; /* NULL if there is none */
    CompilerNeed need;
} CompilerUser;

/* Of the packages that were asked for, the one that needs this compiler of packages.txt most. */
CompilerUser purpose_find_compiler_user(const Purpose *purpose, const char *compiler);

/* Whether something else is evidently what uses the GPU, so that this CPU build may be meant. */
bool purpose_allows_cpu_build(const Purpose *purpose, const Framework *framework);

/* Its row in packages.txt, or NULL. `package` may be NULL. */
const PackageRow *package_find_row(const InventoryPackage *package);
/* In its own files, or in those of its engine. */
bool package_has_kernels(const Inventory *inventory, const InventoryPackage *package);
/* Whether the package names this one among its requirements, even for an extra. */
bool package_mentions(const Package *package, const char *name);
/* Whether it needs this one whatever extras are asked for. */
bool package_requires(const Package *package, const char *name);
/* bitsandbytes and its kin ship one library for each CUDA version, and load the one that fits. */
bool file_is_one_of_many_builds(const InventoryFile *file);
bool file_is_python_module(const InventoryFile *file);
/* Whether the file is compiled against a framework, and so serves only some of its operations. */
bool binary_extends_framework(const Binary *binary);

/* Whether a step installed it from a folder. The image is then for what it requires. */
bool package_is_local(const Inventory *inventory, const Package *package);
