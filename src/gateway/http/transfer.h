/* One HTTP/1 body on its way from one link to the other, through its filter, in new framing. */
#pragma once

#include "gateway/http/exchange.h"
#include "gateway/http/http1.h"

struct transfer {
    struct exchange *exchange;
    bool is_response;
    struct link *from;
    struct http1_body body;
    struct link *to;
    bool writes_chunks;

    bool filter_has_more;
    struct buf piece;
};

enum transfer_result {
    TRANSFER_WAITS,
    TRANSFER_MOVED,
    TRANSFER_DONE,
    TRANSFER_CUT,        /* the sender left before the end, or the session has failed */
    TRANSFER_UNREADABLE, /* its framing is broken */
    TRANSFER_REFUSED,    /* for what it has, which has been reported */
};

/*
 * Does a bounded amount of work. While the exchange holds the body, TRANSFER_DONE means that it is whole; the same
 * transfer goes on after the release, with the trailers.
 */
enum transfer_result transfer_step(struct transfer *transfer);
void transfer_free(struct transfer *transfer);
