/*
 * Scrubs what a Postgres server sends, as it streams past. Each column, each field of an error and each string is
 * searched by itself and keeps its length, so no length or terminator of the protocol can change.
 */
#pragma once

#include "gateway/postgres/messages.h"
#include "gateway/scrub/replace.h"

/* Zero it before the first byte of a message. */
struct results {
    struct replace_stream stream;
    char type;
    uint32_t message_left; /* 0 between messages */
    bool is_in_text;
    uint32_t text_left;  /* of a text that has a length; others end at a NUL */
    uint8_t unread_left; /* bytes before the first text, which are numbers */
};

/*
 * Takes what it can from `in`, which leaves at most a part of a header. `scrubber` may be NULL. Returns false if the
 * lengths do not add up.
 */
bool results_scrub(struct results *results, const struct replacer *scrubber, struct span *in, struct buf *out);
void results_free(struct results *results);
