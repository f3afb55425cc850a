/* How much of a stream must wait for what follows depends on classes of bytes and on lengths, never on a match. */
#pragma once

#include "gateway/scrub/replacer.h"

/* Where the trailing bytes start that may begin a value. A finished line that a peer may await is seldom held. */
size_t holdback_start(const struct replacer *replacer, struct span text, bool may_be_awaited);
/* Where the tail of `text` starts that must be searched again with the next bytes, as a value may begin in it. */
size_t holdback_context(const struct replacer *replacer, struct span text);
