/*
 * Finds what a target issues in its replies. A guest can have a server repeat text of the guest's choosing, so only the
 * places where servers put credentials are read: never a list, a stream, a file, a page or the inside of a sentence.
 */
#pragma once

#include "net/http_head.h"

#define LIMIT_ISSUING_BODY_BYTES (32 * KIB)
#define LIMIT_LFS_BATCH_BYTES MIB
#define LIMIT_ISSUED_PER_REPLY 512

enum reply_syntax {
    REPLY_UNREAD,
    REPLY_JSON,
    REPLY_LFS_BATCH, /* git-lfs is told which headers to send for each object */
    REPLY_FORM,
    REPLY_WORDS, /* XML or plain text */
};

struct issued_search {
    bool was_post, had_secret; /* the request */
    void (*take)(void *context, struct span value);
    void *context;
    size_t count;
};

void replies_search_head(struct issued_search *search, const struct http_head *head);
enum reply_syntax replies_syntax_of_body(const struct issued_search *search, const struct http_head *head);
/* A longer body is not read. */
size_t replies_max_bytes(enum reply_syntax syntax);
void replies_search_body(struct issued_search *search, enum reply_syntax syntax, struct span body);
