/* How much of a stream must wait for what follows. It depends on classes of bytes and on lengths, never on a match. */
#pragma once

#include "gateway/scrub/replacer.h"

/* Where the trailing bytes start that may be the beginning of a value. A line that may be awaited seldom waits. */
size_t holdback_start(const struct replacer *replacer, struct span text, bool may_be_awaited);
/* Where the bytes start that a value which goes on after `text` may have begun in, though they have been passed on. */
size_t holdback_context(const struct replacer *replacer, struct span text);
