/*
 * What `inspect` and `diff` say: first as JSON, whose fields docs/inspect.md lists, and from that
 * as a page. A difference is drawn from two descriptions, and so knows nothing that they do not.
 */
#pragma once

#include "builder/inventory/inventory.h"
#include "support/page.h"

/* With no `inventory`, only what the manifest and the config tell. */
json_t *inspect_image(const char *name, const Image *image, const Inventory *inventory);
json_t *inspect_compare(const json_t *old, const json_t *new);
/* What a node with the old layers must pull and unpack. Each layer needs a digest and a size. */
json_t *inspect_describe_update(const json_t *old, const json_t *new);

char *inspect_lay_out_image(const json_t *description, PageStyle style);
char *inspect_lay_out_difference(const json_t *difference, PageStyle style);
