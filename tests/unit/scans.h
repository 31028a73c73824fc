/* Makes inventories from a few lines each, with no files behind them. */
#pragma once

#include "builder/inventory/inventory_parts.h"
#include "support/text.h"

/*
 * Each line is one entry, and "---" starts the next layer. The first layer is the base.
 *
 *   path/ [MODE]      a directory         -path       a whiteout
 *   path -> target    a symbolic link     !path       an opaque directory
 *   path == target    a hardlink          path: text  a file with this content
 *   path elf K=V ...  an x86-64 library of 1000 bytes
 *
 * The keys are soname, rpath, runpath, needs, opens, defines, exports, wants (LIBRARY@VERSION),
 * imports (LIBRARY@SYMBOL), machine, sm (with @13 if CUDA 13 wrote it), ptx (CAPABILITY@VERSION)
 * and defect, and with no value dlopen, program and stub. Those for lists may repeat.
 */
Inventory *inventory_of_lines(const char *const *lines);
#define INVENTORY(...) inventory_of_lines(STRINGS(__VA_ARGS__))
