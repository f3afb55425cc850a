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

/* False for anything else, and for text that a resolver might read as an address, such as 0x7f.1. */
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
/* Splits at the colon before the port, if there is one; a bare IPv6 address has none. Returns whether there is. */
bool authority_split(struct span text, struct span *host, struct span *port);
