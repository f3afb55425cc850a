/* The DNS messages that a guest sends and gets. */
#pragma once

#include "base/wire.h"
#include "policy/name.h"

#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28
#define DNS_CLASS_INTERNET 1
#define DNS_LABEL_MAX_BYTES 63
#define DNS_RECORD_HEAD_BYTES 12 /* with a pointer for its name */
#define DNS_QUESTION_MAX_BYTES (NAME_MAX_BYTES + 6)
/* With the longest question and EDNS, that many of either family still fit in 512 bytes. */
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

struct dns_record {
    uint16_t type, class;
    uint32_t ttl;
    struct span data;
};

/* One that is not compressed. Returns whether it is a host name. */
bool dns_read_plain_name(struct reader *reader, struct name *out);
void dns_skip_name(struct reader *reader);
struct dns_record dns_read_record(struct reader *reader);

/* DNS_OK, another code for one that gets that answer, or -1 for one that gets none. */
int dns_parse_query(struct span bytes, struct dns_query *out);
/* Of `addresses`, those of the family that was asked for. */
void dns_write_reply(const struct dns_query *query, enum dns_code code, const struct address *addresses, size_t count,
                     struct buf *out);
/* `records` is as in struct records. If they do not fit, the reply says that it is truncated. */
void dns_write_records(const struct dns_query *query, enum dns_code code, struct span records, struct buf *out);
