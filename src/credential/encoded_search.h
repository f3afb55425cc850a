/*
 * Searches text for what it holds in base64, hex, percent or JSON escapes, or in one of those inside another.
 * It decodes a piece at a time and allocates nothing, so a search cannot fail.
 */
#pragma once

#include "base/span.h"

/* Whether `text` has one of the values, plain or encoded; `*index` says which. Empty values are skipped. */
bool encoded_search_value(struct span text, const struct span *values, size_t count, size_t *index);
/* Whether `text` has a key of a well-known shape, encoded. */
bool encoded_search_key(struct span text);
