#include "gateway/dns/wire.h"

#include "gateway/limits.h"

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

#define POINTER_MARK 0xc0
#define WIRE_NAME_MAX_BYTES 255

/* RFC 6335 gives a service's name 15 bytes. */
#define SERVICE_LABEL_MAX_BYTES 16
#define PROTOCOLS "_tcp _udp _tls _sctp"
#define LABELS_MAX_BYTES (SERVICE_LABEL_MAX_BYTES + sizeof("._sctp."))

struct dns_record {
    uint16_t type, class;
    uint32_t ttl;
    struct span data;
};

/* Reads an uncompressed name, and returns whether it is a valid host name. */
static bool dns_read_plain_name(struct reader *reader, struct name *out)
{
    char dotted[DNS_QUESTION_MAX_BYTES];
    size_t len = 0;
    bool is_host_name = true;

    for (uint8_t size; (size = wire_get_u8(reader));) {
        struct span label = wire_get_bytes(reader, size);

        /* The limit on a label's size also refuses compression pointers. */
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

/* Compression is refused in the question, since no name precedes it for a pointer to refer to. */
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
static void dns_skip_name(struct reader *reader)
{
    uint8_t size;

    while ((size = wire_get_u8(reader)) && size <= DNS_LABEL_MAX_BYTES)
        wire_get_bytes(reader, size);
    if (size)
        wire_get_u8(reader);
}

static struct dns_record dns_read_record(struct reader *reader)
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

/* The EDNS record holds the upper bits of the reply's code. */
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

    /* A client could take some of the records for all of them, so it gets none, and asks again over TCP. */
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

/* A type's fields up to its last name: a digit for that many bytes, "s" for a string, "n" for a name. Or NULL. */
static const char *layout_of(uint16_t type)
{
    static const struct {
        uint16_t type;
        const char *layout;
    } types[] = {
        { 2, "n" },      /* NS */
        { 5, "n" },      /* CNAME */
        { 6, "nn" },     /* SOA */
        { 15, "2n" },    /* MX */
        { 16, "" },      /* TXT */
        { 33, "6n" },    /* SRV */
        { 35, "4sssn" }, /* NAPTR */
        { 44, "" },      /* SSHFP */
        { 256, "" },     /* URI */
        { 257, "" },     /* CAA */
    };

    for (size_t i = 0; i < COUNT(types); i++)
        if (types[i].type == type)
            return types[i].layout;
    return NULL;
}

bool records_are_resolved(uint16_t type)
{
    return layout_of(type);
}

/* Copies a name, expanding compression. Each pointer must lead further back than the last, which rules out loops. */
static void copy_name(struct span reply, struct reader *reader, struct buf *out)
{
    struct reader elsewhere, *from = reader;
    size_t len = 1, limit = reader->failed ? 0 : (size_t)(reader->rest.data - reply.data);

    for (uint8_t size; !reader->failed && (size = wire_get_u8(from));) {
        if (size >= POINTER_MARK) {
            size_t at = (size_t)(size - POINTER_MARK) << 8 | wire_get_u8(from);

            reader->failed |= from->failed || at >= limit;
            elsewhere = reader_of(span_skip(reply, limit = at));
            from = &elsewhere;
        } else {
            reader->failed |= size > DNS_LABEL_MAX_BYTES || (len += size + 1U) > WIRE_NAME_MAX_BYTES;
            wire_put_u8(out, size);
            buf_add(out, wire_get_bytes(from, size));
        }
    }
    reader->failed |= from->failed;
    wire_put_u8(out, 0);
}

static void read_name(struct span reply, struct reader at, struct name *out)
{
    AUTO_BUF struct buf labels = { 0 };

    copy_name(reply, &at, &labels);

    struct reader reader = reader_of(buf_span(&labels));
    if (at.failed || !dns_read_plain_name(&reader, out))
        *out = (struct name){ "" };
}

static bool copy_data(struct span reply, struct span data, const char *layout, struct buf *out)
{
    struct reader reader = reader_of(data);

    for (const char *field = layout; *field && !reader.failed; field++) {
        if (*field == 'n') {
            copy_name(reply, &reader, out);
            continue;
        }
        uint8_t len = *field == 's' ? wire_get_u8(&reader) : (uint8_t)(*field - '0');

        if (*field == 's')
            wire_put_u8(out, len);
        buf_add(out, wire_get_bytes(&reader, len));
    }
    buf_add(out, reader.rest);
    return !reader.failed;
}

int records_read(struct span reply, uint16_t type, struct records *out)
{
    struct reader reader = reader_of(span_skip(reply, 4));
    uint16_t question_count = wire_get_u16(&reader), answer_count = wire_get_u16(&reader);
    size_t total = 0;

    buf_free(&out->bytes);
    out->ttl = UINT32_MAX;
    out->name = (struct name){ "" };
    wire_get_u32(&reader);
    while (question_count-- && !reader.failed) {
        dns_skip_name(&reader);
        wire_get_u32(&reader);
    }
    while (answer_count-- && !reader.failed) {
        AUTO_BUF struct buf copy = { 0 };
        struct reader start = reader;
        struct dns_record record = dns_read_record(&reader);

        if (reader.failed || record.type != type || record.class != DNS_CLASS_INTERNET)
            continue;
        if (total == 0)
            read_name(reply, start, &out->name);
        reader.failed = !copy_data(reply, record.data, layout_of(type), &copy);
        if ((total += DNS_RECORD_HEAD_BYTES + buf_len(&copy)) > LIMIT_RECORDS_BYTES)
            return -EMSGSIZE;
        wire_put_u16(&out->bytes, (uint16_t)buf_len(&copy));
        buf_add(&out->bytes, buf_span(&copy));
        out->bytes.failed |= copy.failed;
        out->ttl = MIN(out->ttl, record.ttl);
    }
    return reader.failed ? -EBADMSG : buf_status(&out->bytes);
}

bool service_owner(const struct name *name, struct name *out)
{
    struct span rest = span_of(name->text), service = span_next(&rest, '.');

    if (!span_starts(service, "_") || service.len > SERVICE_LABEL_MAX_BYTES)
        return false;
    if (span_among(span_until(rest, "."), PROTOCOLS))
        span_next(&rest, '.');
    return name_parse(rest, out);
}

bool service_admit(const struct name *name, const struct name *owner)
{
    static char seen[LIMIT_SERVICE_LABELS][LABELS_MAX_BYTES];
    struct span labels = span_make(name->text, strlen(name->text) - strlen(owner->text));

    for (size_t i = 0; i < COUNT(seen); i++)
        if (seen[i][0] ? span_is(labels, seen[i]) : span_copy(labels, seen[i], sizeof(seen[i])))
            return true;
    return false;
}
