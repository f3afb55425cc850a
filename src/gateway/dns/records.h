/* Records other than addresses: which types a guest may ask for, and what it gets of a name server's reply. */
#pragma once

#include "base/buf.h"
#include "policy/name.h"

/* Each is a length of 16 bits and its data, in which no name is compressed. Zeroed, there are none. */
struct records {
    struct buf bytes;
    uint32_t ttl;     /* the least */
    struct name name; /* the first one's, after the search list and any alias; empty if that is no host name */
};

/* Not HTTPS and SVCB, which would send a client to ECH, to QUIC or to addresses that were never vetted. */
bool records_are_resolved(uint16_t type);
/*
 * Takes the answers of that type, and nothing from the other sections. Returns 0, -EBADMSG, -ENOMEM, or -EMSGSIZE past
 * LIMIT_RECORDS_BYTES.
 */
int records_read(struct span reply, uint16_t type, struct records *out);
