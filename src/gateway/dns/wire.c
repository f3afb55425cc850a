#include "gateway/dns/wire.h"

#define FLAG_REPLY 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define CLASS_INTERNET 1
#define NAME_OF_QUESTION 0xc00c
#define TTL_SECONDS 30

int dns_parse_query(struct span bytes, struct dns_query *out)
{
    struct reader reader = reader_of(bytes);
    char dotted[DNS_QUESTION_MAX_BYTES];
    size_t len = 0;
    bool is_host_name = true;

    *out = (struct dns_query){ .id = wire_get_u16(&reader) };
    out->flags = wire_get_u16(&reader);
    uint16_t question_count = wire_get_u16(&reader);
    wire_get_bytes(&reader, 6);
    if (reader.failed || (out->flags & FLAG_REPLY))
        return -1;
    if ((out->flags & FLAG_OPCODE) || question_count != 1)
        return DNS_MALFORMED;

    struct span question = reader.rest;
    for (uint8_t size; (size = wire_get_u8(&reader));) {
        struct span label = wire_get_bytes(&reader, size);

        /* Which also refuses compression: a question has nothing to point to. */
        if (size > 63 || len + size > NAME_MAX_BYTES)
            return DNS_MALFORMED;
        is_host_name &= !span_has(label, '.');
        memcpy(dotted + len, label.data, label.len);
        len += label.len;
        dotted[len++] = '.';
    }
    out->type = wire_get_u16(&reader);
    if (wire_get_u16(&reader) != CLASS_INTERNET)
        return DNS_MALFORMED;
    out->question_len = question.len - reader.rest.len;
    memcpy(out->question, question.data, out->question_len);
    if (is_host_name)
        name_parse(span_make(dotted, len), &out->name);
    return DNS_OK;
}

void dns_write_reply(const struct dns_query *query, enum dns_code code, const struct address *addresses, size_t count,
                     struct buf *out)
{
    AUTO_BUF struct buf records = { 0 };
    uint16_t answers = 0;

    for (size_t i = 0; i < count && answers < DNS_MAX_ANSWERS; i++) {
        struct span bytes = address_bytes(&addresses[i]);

        if (query->type != (address_is_v4(&addresses[i]) ? DNS_TYPE_A : DNS_TYPE_AAAA))
            continue;
        wire_put_u16(&records, NAME_OF_QUESTION);
        wire_put_u16(&records, query->type);
        wire_put_u16(&records, CLASS_INTERNET);
        wire_put_u32(&records, TTL_SECONDS);
        wire_put_u16(&records, (uint16_t)bytes.len);
        buf_add(&records, bytes);
        answers++;
    }
    wire_put_u16(out, query->id);
    wire_put_u16(out, (uint16_t)(FLAG_REPLY | FLAG_RECURSION_AVAILABLE | code |
                                 (query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED))));
    wire_put_u16(out, query->question_len != 0);
    wire_put_u16(out, answers);
    wire_put_u32(out, 0);
    buf_add(out, span_make(query->question, query->question_len));
    buf_add(out, buf_span(&records));
    out->failed |= records.failed;
}
