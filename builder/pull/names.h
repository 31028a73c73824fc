/*
 * Who says what a name means: its registry, unless the image was built or named here and never
 * pushed under it. What a registry last said is kept, for --offline.
 */
#pragma once

#include "builder/store/tags.h"
#include "image/reference.h"

/* Whether the store's `tag` for this reference holds, whatever the registry says. */
bool name_is_local(const Store *store, const Reference *reference, const Tag *tag);

/* Hands the name over to the registry, which now has `digest` under it. */
void name_note_push(const Store *store, const Reference *reference, const Digest *digest);

void name_remember(const Store *store, const Reference *reference, const Digest *digest);
bool name_recall(const Store *store, const Reference *reference, Digest *digest);
