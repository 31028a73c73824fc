/*
 * What an image is for: the packages that its steps asked for, and what its command starts.
 *
 * A package counts as asked for if a step installed it, and either the history names it or no other
 * package mentions it. Installers' own marks cannot tell, since uv gives one to every wheel.
 */
#pragma once

#include "builder/inventory/loader.h"

typedef struct {
    GPtrArray *packages; /* of InventoryPackage: conda's and pip's, largest first */
    /* The command is a program that loads GPU code, or has some beside it, as a plug-in may be. */
    bool starts_gpu_program;
} Purpose;

/* Borrows from the inventory. `config` is the image's. */
Purpose *purpose_find(const Inventory *inventory, const json_t *config);
void purpose_free(Purpose *purpose);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Purpose, purpose_free)

/* Either pointer may be NULL. */
bool purpose_includes(const Purpose *purpose, const InventoryPackage *package);
/* By its name in lower case, with dashes. NULL unless it was asked for. */
const InventoryPackage *purpose_find_package(const Purpose *purpose, const char *name);

/* Whether something else is evidently what uses the GPU, so that this CPU build may be meant. */
bool purpose_allows_cpu_build(const Purpose *purpose, const Inventory *inventory,
                              const Framework *framework);

/* Whether the package names this one among its requirements, even for an extra. */
bool package_mentions(const Package *package, const char *name);
/* Whether the file is compiled against a framework, and so serves only some of its operations. */
bool binary_extends_framework(const Binary *binary);
