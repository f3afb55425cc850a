/* Host names. Each is made canonical once, and the canonical form is what gets matched, dialled and shown. */
#pragma once

#include "policy/address.h"

#define NAME_MAX_BYTES 253
/* What the guest calls the host's loopback. */
#define NAME_OF_HOST "host.hushbox.internal"

/* Lower case, no trailing dot, labels of letters, digits, "-" and "_". Empty for no name. */
struct name {
    char text[NAME_MAX_BYTES + 1];
};

/* False if `text` is no host name, or if a resolver might read it as an address, such as 0x7f.1. */
bool name_parse(struct span text, struct name *out);
bool name_equal(const struct name *a, const struct name *b);
/* Whether `name` lies below `parent`, at any depth. */
bool name_is_below(const char *name, const char *parent);

/* HOST[:PORT], as in a URL or a Host header. */
struct authority {
    struct name name; /* empty when the host is an address */
    struct address address;
    uint16_t port; /* 0 if not given */
};

bool authority_parse(struct span text, struct authority *out);
/* Splits HOST[:PORT], and returns whether there is a port. A bare IPv6 address has no port. */
bool authority_split(struct span text, struct span *host, struct span *port);
