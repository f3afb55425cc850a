/* DNS's syntax, without I/O: a guest's queries and their replies, a name server's records, and names of services. */
#pragma once

#include "base/wire.h"
#include "policy/name.h"

#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28
#define DNS_CLASS_INTERNET 1
#define DNS_LABEL_MAX_BYTES 63
#define DNS_RECORD_HEAD_BYTES 12 /* with a pointer for its name */
#define DNS_QUESTION_MAX_BYTES (NAME_MAX_BYTES + 6)
/* This many addresses of either family fit in 512 bytes, even with the longest question and EDNS. */
#define DNS_MAX_ANSWERS 8

enum dns_code {
    DNS_OK = 0,
    DNS_MALFORMED = 1,
    DNS_FAILED = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
    DNS_BAD_VERSION = 16, /* of EDNS */
};

struct dns_query {
    uint16_t id, flags, type;
    struct name name; /* empty if what was asked for is no host name */
    char question[DNS_QUESTION_MAX_BYTES];
    size_t question_len;
    bool has_edns;
    size_t reply_max_bytes; /* as parsed, for a datagram */
};

/* Returns DNS_OK, or the error code to answer the query with, or -1 if the query must get no answer. */
int dns_parse_query(struct span bytes, struct dns_query *out);
/* Writes a reply with only those `addresses` that are of the family that the query asked for. */
void dns_write_reply(const struct dns_query *query, enum dns_code code, const struct address *addresses, size_t count,
                     struct buf *out);
/* `records` is as in struct records. If they do not fit, the reply says that it is truncated. */
void dns_write_records(const struct dns_query *query, enum dns_code code, struct span records, struct buf *out);

/* Records other than addresses. Each is a 16-bit length and its data, in which no name is compressed. */
struct records {
    struct buf bytes;
    uint32_t ttl;     /* the lowest of the records' TTLs */
    struct name name; /* the first record's name, after the search list and any alias; empty if no host name */
};

/* Whether the gateway looks a type up. HTTPS and SVCB would lead a client to ECH, QUIC or unvetted addresses. */
bool records_are_resolved(uint16_t type);
/*
 * Takes the answers of that type, and nothing from the other sections. Returns 0, -EBADMSG, -ENOMEM, or -EMSGSIZE past
 * LIMIT_RECORDS_BYTES.
 */
int records_read(struct span reply, uint16_t type, struct records *out);

/*
 * Names such as _mongodb._tcp.NAME and _dmarc.NAME, which count as NAME's. The guest chooses those labels and NAME's
 * server reads them, so they are short, and a sandbox gets few different ones.
 * service_owner() gives NAME, or returns false if `name` has no such labels.
 */
bool service_owner(const struct name *name, struct name *out);
/* Remembers the labels that `name` has before `owner`. False if they are new and LIMIT_SERVICE_LABELS is reached. */
bool service_admit(const struct name *name, const struct name *owner);
