/*
 * Byte ranges of a body that is scrubbed. The edge of a range could split a value, and two ranges join to the whole. So
 * the server is asked for a margin on each side, and the margins are cut off once they have been searched.
 */
#pragma once

#include "net/http_head.h"

/* Zeroed, nothing was asked for and nothing is trimmed. */
struct range {
    bool is_widened, is_suffix;
    uint64_t first, last; /* as the guest asked; a suffix has its length in `last` */
    uint64_t margin;

    bool starts_late; /* the response's body lacks the start of the whole */
    bool trims;
    uint64_t skip_bytes, keep_bytes;
};

/* Whether the request's signature covers a Range that range_widen() would change. */
bool range_is_signed(const struct http_head *request);
/* Adds the margins to the request's Range. */
void range_widen(struct range *range, struct http_head *request, size_t margin);
/* Rewrites the response's head for the range that the guest asked for. False for a part that lacks its margins. */
bool range_narrow(struct range *range, struct http_head *response);
/* Returns the part of the body's next bytes that lies in the guest's range. */
struct span range_trim(struct range *range, struct span bytes);
