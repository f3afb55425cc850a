/* Connects to a destination, directly or through the company proxy. */
#pragma once

#include "gateway/connection.h"

enum dial_purpose {
    DIAL_HTTP,   /* plain HTTP/1, which a proxy takes as requests */
    DIAL_TUNNEL, /* TLS or HTTP/2, which a proxy takes through CONNECT */
    DIAL_OTHER,  /* any other protocol, which bypasses the proxy if the real address is known */
};

struct dial;

/*
 * Calls `done` once, from the event loop, after freeing the dial. On success the connection has its `server_fd`; a
 * failure has been reported. Returns NULL without memory.
 */
struct dial *dial_start(struct connection *connection, enum dial_purpose purpose,
                        void (*done)(void *context, bool connected), void *context);
void dial_cancel(struct dial *dial);
/* Adds the Proxy-Authorization line, if the proxy has a login. */
void dial_add_proxy_login(const struct proxy *proxy, struct buf *out);
void dial_report_refusal(const struct connection *connection, const struct proxy *proxy, unsigned status);
