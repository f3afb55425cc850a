#include "gateway/dns/wire.h"

#define FLAG_REPLY 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_TRUNCATED 0x0200
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define NAME_OF_QUESTION 0xc00c
#define TTL_SECONDS 30
#define TYPE_EDNS 41
#define HEADER_BYTES 12
#define EDNS_BYTES 11
#define PLAIN_DATAGRAM_BYTES 512
#define EDNS_DATAGRAM_BYTES 1232

bool dns_read_plain_name(struct reader *reader, struct name *out)
{
    char dotted[DNS_QUESTION_MAX_BYTES];
    size_t len = 0;
    bool is_host_name = true;

    for (uint8_t size; (size = wire_get_u8(reader));) {
        struct span label = wire_get_bytes(reader, size);

        /* Which also refuses compression. */
        reader->failed |= size > DNS_LABEL_MAX_BYTES || len + size > NAME_MAX_BYTES;
        if (reader->failed)
            return false;
        is_host_name &= !span_has(label, '.');
        memcpy(dotted + len, label.data, label.len);
        len += label.len;
        dotted[len++] = '.';
    }
    return is_host_name && !reader->failed && name_parse(span_make(dotted, len), out);
}

/* A question has nothing before it that its name could point to. */
static enum dns_code read_question(struct reader *reader, struct dns_query *out)
{
    struct span question = reader->rest;
    struct name name;
    bool is_host_name = dns_read_plain_name(reader, &name);

    out->type = wire_get_u16(reader);
    uint16_t class = wire_get_u16(reader);
    if (reader->failed)
        return DNS_MALFORMED;
    out->question_len = question.len - reader->rest.len;
    memcpy(out->question, question.data, out->question_len);
    if (is_host_name && class == DNS_CLASS_INTERNET)
        out->name = name;
    return class == DNS_CLASS_INTERNET ? DNS_OK : DNS_NOT_IMPLEMENTED;
}

/* A name ends with an empty label, or with a pointer of two bytes. */
void dns_skip_name(struct reader *reader)
{
    uint8_t size;

    while ((size = wire_get_u8(reader)) && size <= DNS_LABEL_MAX_BYTES)
        wire_get_bytes(reader, size);
    if (size)
        wire_get_u8(reader);
}

struct dns_record dns_read_record(struct reader *reader)
{
    struct dns_record record;

    dns_skip_name(reader);
    record.type = wire_get_u16(reader);
    record.class = wire_get_u16(reader);
    record.ttl = wire_get_u32(reader);
    record.data = wire_get_bytes(reader, wire_get_u16(reader));
    return record;
}

/* Of the records after the question, only EDNS's matters, and none of its options. */
static enum dns_code read_records(struct reader *reader, size_t count, struct dns_query *out)
{
    size_t edns_count = 0;
    uint8_t version = 0;

    while (count-- && !reader->failed) {
        struct dns_record record = dns_read_record(reader);

        if (record.type == TYPE_EDNS) {
            edns_count++;
            version = (uint8_t)(record.ttl >> 16);
            out->reply_max_bytes = MAX(PLAIN_DATAGRAM_BYTES, MIN(record.class, EDNS_DATAGRAM_BYTES));
        }
    }
    out->has_edns = edns_count;
    return reader->failed || edns_count > 1 ? DNS_MALFORMED : version ? DNS_BAD_VERSION : DNS_OK;
}

int dns_parse_query(struct span bytes, struct dns_query *out)
{
    struct reader reader = reader_of(bytes);
    size_t record_count = 0;

    *out = (struct dns_query){ .id = wire_get_u16(&reader), .reply_max_bytes = PLAIN_DATAGRAM_BYTES };
    out->flags = wire_get_u16(&reader);
    uint16_t question_count = wire_get_u16(&reader);
    for (int section = 0; section < 3; section++)
        record_count += wire_get_u16(&reader);
    if (reader.failed || (out->flags & FLAG_REPLY))
        return -1;
    if (out->flags & FLAG_OPCODE)
        return DNS_NOT_IMPLEMENTED;

    enum dns_code code = question_count == 1 ? read_question(&reader, out) : DNS_MALFORMED;
    enum dns_code of_records = code == DNS_MALFORMED ? code : read_records(&reader, record_count, out);
    return (int)(of_records == DNS_OK ? code : of_records);
}

/* It carries the upper bits of the code. */
static void write_edns(enum dns_code code, struct buf *out)
{
    wire_put_u8(out, 0);
    wire_put_u16(out, TYPE_EDNS);
    wire_put_u16(out, EDNS_DATAGRAM_BYTES);
    wire_put_u32(out, (uint32_t)code >> 4 << 24);
    wire_put_u16(out, 0);
}

void dns_write_records(const struct dns_query *query, enum dns_code code, struct span records, struct buf *out)
{
    AUTO_BUF struct buf answers = { 0 };
    uint16_t count = 0;

    for (struct reader reader = reader_of(records); reader.rest.len && !reader.failed; count++) {
        struct span data = wire_get_bytes(&reader, wire_get_u16(&reader));

        wire_put_u16(&answers, NAME_OF_QUESTION);
        wire_put_u16(&answers, query->type);
        wire_put_u16(&answers, DNS_CLASS_INTERNET);
        wire_put_u32(&answers, TTL_SECONDS);
        wire_put_u16(&answers, (uint16_t)data.len);
        buf_add(&answers, data);
    }

    /* A part could be taken for the whole, so the client gets none, and asks again over TCP. */
    bool fits = HEADER_BYTES + query->question_len + buf_len(&answers) + (query->has_edns ? EDNS_BYTES : 0) <=
                query->reply_max_bytes;
    wire_put_u16(out, query->id);
    wire_put_u16(out, (uint16_t)(FLAG_REPLY | FLAG_RECURSION_AVAILABLE | (fits ? 0 : FLAG_TRUNCATED) | (code & 0x0f) |
                                 (query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED))));
    wire_put_u16(out, query->question_len != 0);
    wire_put_u16(out, fits ? count : 0);
    wire_put_u16(out, 0);
    wire_put_u16(out, query->has_edns);
    buf_add(out, span_make(query->question, query->question_len));
    if (fits)
        buf_add(out, buf_span(&answers));
    if (query->has_edns)
        write_edns(code, out);
    out->failed |= answers.failed;
}

void dns_write_reply(const struct dns_query *query, enum dns_code code, const struct address *addresses, size_t count,
                     struct buf *out)
{
    AUTO_BUF struct buf records = { 0 };

    for (size_t i = 0, answers = 0; i < count && answers < DNS_MAX_ANSWERS; i++) {
        struct span bytes = address_bytes(&addresses[i]);

        if (query->type != (address_is_v4(&addresses[i]) ? DNS_TYPE_A : DNS_TYPE_AAAA))
            continue;
        wire_put_u16(&records, (uint16_t)bytes.len);
        buf_add(&records, bytes);
        answers++;
    }
    dns_write_records(query, code, buf_span(&records), out);
    out->failed |= records.failed;
}
