/* IP addresses and networks. IPv4 is held in its mapped form, so each address has exactly one value. */
#pragma once

#include "base/span.h"

#include <netinet/in.h>

struct address {
    uint8_t bytes[16];
};

struct network {
    struct address base; /* no bits set past the prefix */
    unsigned bits;       /* of all 128, for IPv4 too */
};

struct endpoint {
    struct address address;
    uint16_t port;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returned by value, so that it can be used inside a call: address_text(&a).text. */
struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct address address_from_v4(const void *four_bytes);
bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
/* The 4 or 16 bytes that go in a packet. */
struct span address_bytes(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);
/* Dotted quads in plain decimal, and IPv6 with or without brackets. */
bool address_parse(struct span text, struct address *out);
/* Parses an address that is a constant in the source, and so cannot be malformed. */
struct address address_constant(const char *constant);
struct address_text address_text(const struct address *address);
/* As in a URL: IPv6 in brackets. */
struct address_text address_host_text(const struct address *address);

/* ADDRESS or ADDRESS/BITS. */
bool network_parse(struct span text, struct network *out);
struct address_text network_text(const struct network *network);
/* An IPv6 network, even ::/0, holds no IPv4 address. */
bool network_has(const struct network *network, const struct address *address);
bool network_contains(const struct network *outer, const struct network *inner);

#define NETWORK_MAX_FORMS 5
/* The network and, for IPv4, the IPv6 ones that embed it: compatible, translated, NAT64 and 6to4. Returns how many. */
size_t network_forms(const struct network *network, struct network out[NETWORK_MAX_FORMS]);

bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *out);
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out);
