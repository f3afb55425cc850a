#include "gateway/dns/records.h"

#include "base/wire.h"
#include "gateway/dns/wire.h"
#include "gateway/limits.h"

#define POINTER_MARK 0xc0
#define WIRE_NAME_MAX_BYTES 255

/* The fields up to the last name: a digit for that many bytes, "s" for a string and "n" for a name. */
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

/* A pointer must lead further back than the last did, so that they make no loop. */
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
