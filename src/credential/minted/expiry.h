/* The ways in which a reply says when a credential expires. Both give seconds since 1970, or 0 for a text that fails.
 */
#pragma once

#include "base/span.h"

/* For a count of seconds from `now`, where 0 means never. */
uint64_t expiry_after(struct span text, uint64_t now);
/* For seconds or milliseconds since 1970, perhaps as 1.7E9, or a time of RFC 3339. */
uint64_t expiry_at(struct span text);
