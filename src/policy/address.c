#include "policy/address.h"

#include <arpa/inet.h>
#include <endian.h>
#include <stdio.h>

#define V4_OFFSET 12
#define V4_PREFIX_BITS 96U

struct address address_from_v4(const void *four_bytes)
{
    struct address address = { .bytes = { [10] = 0xff, 0xff } };

    memcpy(address.bytes + V4_OFFSET, four_bytes, 4);
    return address;
}

bool address_is_v4(const struct address *address)
{
    static const uint8_t mapped[V4_OFFSET] = { [10] = 0xff, 0xff };

    return memcmp(address->bytes, mapped, sizeof(mapped)) == 0;
}

struct span address_bytes(const struct address *address)
{
    return span_skip(span_make(address->bytes, sizeof(address->bytes)), address_is_v4(address) ? V4_OFFSET : 0);
}

bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool address_is_loopback(const struct address *address)
{
    static const struct address six = { .bytes[15] = 1 };

    return address_is_v4(address) ? address->bytes[V4_OFFSET] == IN_LOOPBACKNET : address_equal(address, &six);
}

static struct span unbracket(struct span text)
{
    bool bracketed = span_starts(text, "[") && span_ends(text, "]") && span_has(text, ':');

    return bracketed ? span_make(text.data + 1, text.len - 2) : text;
}

bool address_parse(struct span text, struct address *out)
{
    char string[INET6_ADDRSTRLEN];
    struct in_addr v4;

    if (!span_copy(unbracket(text), string, sizeof(string)))
        return false;
    if (inet_pton(AF_INET, string, &v4) != 1)
        return inet_pton(AF_INET6, string, out->bytes) == 1;
    *out = address_from_v4(&v4);
    return true;
}

struct address address_constant(const char *constant)
{
    struct address address = { 0 };

    address_parse(span_of(constant), &address);
    return address;
}

struct address_text address_text(const struct address *address)
{
    struct address_text out;

    if (address_is_v4(address))
        inet_ntop(AF_INET, address->bytes + V4_OFFSET, out.text, sizeof(out.text));
    else
        inet_ntop(AF_INET6, address->bytes, out.text, sizeof(out.text));
    return out;
}

struct address_text address_host_text(const struct address *address)
{
    struct address_text bare = address_text(address), out;

    if (address_is_v4(address))
        return bare;
    snprintf(out.text, sizeof(out.text), "[%.*s]", INET6_ADDRSTRLEN, bare.text);
    return out;
}

static struct address masked(struct address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof(address.bytes); i++)
        address.bytes[i] &= (uint8_t)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
    return address;
}

bool network_parse(struct span text, struct network *out)
{
    struct span rest = unbracket(text);
    bool has_bits = span_has(rest, '/');
    struct span host = span_next(&rest, '/');
    unsigned implied = span_has(host, ':') ? 0 : V4_PREFIX_BITS;
    uint64_t bits = 128 - implied;

    if (!address_parse(host, &out->base) || (has_bits && !span_to_number(rest, 128 - implied, &bits)))
        return false;
    out->bits = implied + (unsigned)bits;
    out->base = masked(out->base, out->bits);
    return true;
}

struct address_text network_text(const struct network *network)
{
    struct address_text out = address_text(&network->base);
    size_t len = strlen(out.text);

    snprintf(out.text + len, sizeof(out.text) - len, "/%u",
             network->bits - (address_is_v4(&network->base) ? V4_PREFIX_BITS : 0));
    return out;
}

/* How many leading bits two addresses share. */
static unsigned common_bits(const struct address *a, const struct address *b)
{
    uint64_t left[2], right[2];

    memcpy(left, a->bytes, sizeof(left));
    memcpy(right, b->bytes, sizeof(right));
    for (unsigned i = 0; i < 2; i++)
        if (left[i] != right[i])
            return 64 * i + (unsigned)__builtin_clzll(be64toh(left[i] ^ right[i]));
    return 128;
}

bool network_has(const struct network *network, const struct address *address)
{
    return common_bits(address, &network->base) >= network->bits &&
           address_is_v4(address) == address_is_v4(&network->base);
}

bool network_contains(const struct network *outer, const struct network *inner)
{
    return outer->bits <= inner->bits && network_has(outer, &inner->base);
}

size_t network_forms(const struct network *network, struct network out[NETWORK_MAX_FORMS])
{
    static const struct {
        struct address prefix;
        unsigned offset;
    } embeddings[NETWORK_MAX_FORMS - 1] = {
        { { { 0 } }, 12 },
        { { { [8] = 0xff, 0xff } }, 12 },
        { { { 0x00, 0x64, 0xff, 0x9b } }, 12 },
        { { { 0x20, 0x02 } }, 2 },
    };

    out[0] = *network;
    if (!address_is_v4(&network->base))
        return 1;
    for (size_t i = 1; i < NETWORK_MAX_FORMS; i++) {
        out[i].base = embeddings[i - 1].prefix;
        out[i].bits = network->bits - V4_PREFIX_BITS + 8 * embeddings[i - 1].offset;
        memcpy(out[i].base.bytes + embeddings[i - 1].offset, network->base.bytes + V4_OFFSET, 4);
    }
    return NETWORK_MAX_FORMS;
}

bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *out)
{
    union socket_address copy;

    if (socket_address->sa_family == AF_INET) {
        memcpy(&copy, socket_address, sizeof(copy.v4));
        *out = (struct endpoint){ address_from_v4(&copy.v4.sin_addr), ntohs(copy.v4.sin_port) };
        return true;
    }
    if (socket_address->sa_family != AF_INET6)
        return false;
    memcpy(&copy, socket_address, sizeof(copy.v6));
    memcpy(out->address.bytes, &copy.v6.sin6_addr, sizeof(out->address.bytes));
    out->port = ntohs(copy.v6.sin6_port);
    return true;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out)
{
    memset(out, 0, sizeof(*out));
    if (address_is_v4(&endpoint->address)) {
        out->v4.sin_family = AF_INET;
        out->v4.sin_port = htons(endpoint->port);
        memcpy(&out->v4.sin_addr, endpoint->address.bytes + V4_OFFSET, 4);
        return sizeof(out->v4);
    }
    out->v6.sin6_family = AF_INET6;
    out->v6.sin6_port = htons(endpoint->port);
    memcpy(&out->v6.sin6_addr, endpoint->address.bytes, sizeof(endpoint->address.bytes));
    return sizeof(out->v6);
}
