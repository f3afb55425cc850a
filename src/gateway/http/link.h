/* One side of a connection whose requests are read: a socket, perhaps under TLS, between two queues. */
#pragma once

#include "gateway/gateway.h"

#include <openssl/ssl.h>

/* Nothing more is put in `out` while it holds this much, and so the other side is slowed down. */
#define LINK_FULL_BYTES (64 * KIB)
/* The same for the few links of large transfers, and how much those read at once. */
#define LINK_BULK_BYTES (512 * KIB)

enum link_end {
    LINK_OPEN,
    LINK_CLOSED,
    LINK_DROPPED, /* closed without TLS's own farewell */
    LINK_RESET,
};

struct link {
    int fd;   /* borrowed */
    SSL *ssl; /* owned; may be NULL */
    struct buf in, out;
    bool is_starved; /* set by the reader of `in`, which can do nothing with what is there */

    enum link_end input_end;  /* nothing more will be added to `in` */
    enum link_end output_end; /* set it to end the output once `out` is written */
    bool output_is_over;
    bool is_deaf;   /* writing failed, so `out` is thrown away */
    bool was_reset; /* a write was told so, and the read that follows will see only an end */

    uint64_t read_bytes;
    bool may_read_bulk; /* set it to let a large transfer have the buffers */
    bool reads_bulk;
    bool writes_bulk; /* set it if the other side reads so */

    struct event *readable, *writable;
    bool may_read, is_write_blocked;
};

/* Takes over `ssl`. `on_ready` must pass what it is told to link_notice(). */
bool link_init(struct link *link, struct event_base *base, int fd, SSL *ssl, event_callback_fn on_ready, void *context);
void link_free(struct link *link);
void link_notice(struct link *link, short what);
/* Both return whether anything changed. link_write() adds the bytes written to `*count`. */
bool link_read(struct link *link);
bool link_write(struct link *link, uint64_t *count);
/* Whether link_read() has work that no event may announce: TLS can hold bytes that have left the socket. */
bool link_may_read(const struct link *link);
/* Waits for whatever would let it go on. */
void link_watch(struct link *link);

static inline bool link_is_full(const struct link *link)
{
    return buf_len(&link->out) >= (link->writes_bulk ? LINK_BULK_BYTES : LINK_FULL_BYTES);
}

static inline bool link_has_failed(const struct link *link)
{
    return link->in.failed || link->out.failed;
}

static inline bool link_is_drained(const struct link *link)
{
    return link->input_end && buf_len(&link->in) == 0;
}
