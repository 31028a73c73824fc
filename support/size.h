/* Byte counts as people write them. */
#pragma once

#include <stdint.h>

#include "support/error.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Reads "6GB", "1.5 GiB", "500m" or "1024". GB and G are decimal; GiB and Gi are binary. */
bool size_parse(const char *text, uint64_t *bytes, GError **error);

typedef struct {
    char text[16];
} SizeText;

/* Decimal, as registries show sizes: "4.09 GB". Pass size_format(n).text straight to printf. */
SizeText size_format(uint64_t bytes);
/* As memory is counted: "22.0 MiB", "79.5 GiB". */
SizeText size_format_binary(uint64_t bytes);
