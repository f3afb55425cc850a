/* Tells from a connection's first bytes what it speaks and, for TLS, whom it asks for. */
#pragma once

#include "policy/name.h"

enum sniffed {
    SNIFFED_TOO_LITTLE,
    SNIFFED_TLS,
    SNIFFED_BROKEN_TLS,
    SNIFFED_HTTP1,
    SNIFFED_HTTP2,
    SNIFFED_SSH,
    SNIFFED_OTHER,
};

struct hello {
    struct name server_name; /* empty if there is none, or it is an address */
    bool offers_http1, offers_http2;
};

/* On a web port, any word is taken for the start of a method; elsewhere only the usual ones are. */
enum sniffed sniff(struct span bytes, bool is_web_port, struct hello *hello);
