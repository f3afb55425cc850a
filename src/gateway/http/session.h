/*
 * A connection whose requests are read. Each guest connection has its own connection to the server, in the same version
 * of HTTP, so closes, resets and back-pressure pass through unchanged.
 */
#pragma once

#include "gateway/connection.h"

#include <openssl/ssl.h>

/* Nothing more is put in `out` while it holds this much, and so the other side is slowed down. */
#define LINK_FULL_BYTES (64 * KIB)
/* Replaces LINK_FULL_BYTES for the few links of large transfers, and is how much such a link reads at once. */
#define LINK_BULK_BYTES (512 * KIB)

enum link_end {
    LINK_OPEN,
    LINK_CLOSED,
    LINK_DROPPED, /* closed without TLS's close_notify */
    LINK_RESET,
};

/* One side of a session: a socket, perhaps under TLS, between two queues. */
struct link {
    int fd;   /* borrowed */
    SSL *ssl; /* owned; may be NULL */
    struct buf in, out;
    bool is_starved; /* the engine needs more input before it can use what `in` holds */

    enum link_end input_end;  /* nothing more will be added to `in` */
    enum link_end output_end; /* set it to end the output once `out` is written */
    bool output_is_over;
    bool is_deaf;   /* writing failed, so `out` is thrown away */
    bool was_reset; /* a write met ECONNRESET, so the next read will see only an end */

    uint64_t read_bytes;
    bool may_read_bulk; /* a large transfer may take the bulk buffers */
    bool reads_bulk;
    bool writes_bulk; /* the session's other link reads in bulk */

    struct event *readable, *writable;
    bool may_read, is_write_blocked;
};

static inline bool link_is_full(const struct link *link)
{
    return buf_len(&link->out) >= (link->writes_bulk ? LINK_BULK_BYTES : LINK_FULL_BYTES);
}

static inline bool link_is_drained(const struct link *link)
{
    return link->input_end && buf_len(&link->in) == 0;
}

/* Takes over `ssl`, whose handshake then runs as the link is read. Nothing may be put in `out` until it is over. */
static inline void link_start_tls(struct link *link, SSL *ssl)
{
    link->ssl = ssl;
    link->may_read = true;
}

struct exchange;

struct session {
    struct connection *connection;
    struct link guest, server;
    bool is_in_head; /* set by the engine while a request's head has begun and not ended */

    const struct engine *engine;
    void *state;
    struct event *deadline, *again;
    uint64_t started_ms;
    bool is_ending, has_failed, was_in_head, is_lingering;
};

/* One version of HTTP, or Postgres. It does no I/O: it only takes from the links' `in` and adds to their `out`. */
struct engine {
    void *(*start)(struct session *session);
    /* Returns whether the engine made progress. */
    bool (*step)(void *state);
    void (*free)(void *state);
    /* How many bytes of the guest's requests have yet to reach the server's `out`. May be NULL. */
    size_t (*count_held)(const void *state);
    /* A hook of the exchange has stopped waiting. NULL if the engine has no exchanges. */
    void (*resume)(struct exchange *exchange, bool of_response);
};

extern const struct engine http1_engine, http2_engine, unknown_engine;

/* Takes over the connection, and the two TLS ends, which are NULL for plain HTTP. */
void session_start(struct connection *connection, SSL *guest, SSL *server, const struct engine *engine);
/* Called by an engine, which is not stepped again. Queued output is still written, and then the guest sees `how`. */
void session_end(struct session *session, enum link_end how);
/* Ends the session for want of memory. Data may be missing, so both sides see a reset, even after session_end(). */
void session_fail(struct session *session);
/* Called from the event loop: calls the engine's `resume`, and schedules a turn to write the engine's output. */
void session_resume(struct session *session, struct exchange *exchange, bool of_response);
