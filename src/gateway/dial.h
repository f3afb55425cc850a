/* Connects to a destination, directly or through the company proxy. */
#pragma once

#include "gateway/connection.h"

enum dial_purpose {
    DIAL_HTTP,   /* plain HTTP/1, which a proxy takes as requests */
    DIAL_TUNNEL, /* TLS or HTTP/2, which it takes through CONNECT */
    DIAL_OTHER,  /* which goes directly if there is an address to go to */
};

struct dial;

/*
 * Calls `done` once, never before it returns; the dial is over by then. On success the connection has its `server_fd`;
 * a failure has been reported. NULL without memory.
 */
struct dial *dial_start(struct connection *connection, enum dial_purpose purpose,
                        void (*done)(void *context, bool connected), void *context);
void dial_cancel(struct dial *dial);
/* The Proxy-Authorization line, if the proxy has a login. */
void dial_add_proxy_login(const struct proxy *proxy, struct buf *out);
void dial_report_refusal(const struct connection *connection, const struct proxy *proxy, unsigned status);
