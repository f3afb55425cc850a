#include "gateway/http/range.h"

#include "gateway/http/signature.h"

#include <inttypes.h>

/* Far above any file, and far enough below UINT64_MAX that adding a margin cannot overflow. */
#define OFFSET_MAX (1ULL << 62)

static bool parse_offset(struct span text, uint64_t *out)
{
    return span_to_number(span_trim(text), OFFSET_MAX, out);
}

/* Parses a single range: FIRST-LAST, FIRST- or -LENGTH. */
static bool parse_request(struct span text, struct range *range)
{
    bool has_dash = span_has(text, '-');
    struct span first = span_trim(span_next(&text, '-'));

    range->is_suffix = first.len == 0;
    range->last = OFFSET_MAX;
    if (!has_dash || (first.len && !parse_offset(first, &range->first)))
        return false;
    if ((range->is_suffix || span_trim(text).len) && !parse_offset(text, &range->last))
        return false;
    return range->is_suffix || range->first <= range->last;
}

static const char *field_name(const struct http_head *request)
{
    return http_head_count(request, "x-ms-range") ? "x-ms-range" : "range";
}

/* Other units count rows or pages, and a range that is written to says where the request's own body goes. */
static bool needs_margins(const struct http_head *request, struct span *asked)
{
    *asked = http_head_get(request, field_name(request));
    return span_eat(asked, "bytes=") && !span_is(*asked, "0-") && !span_among(request->method, "HEAD PUT PATCH");
}

bool range_is_signed(const struct http_head *request)
{
    return needs_margins(request, &(struct span){ 0 }) && signature_covers(request, "range");
}

void range_widen(struct range *range, struct http_head *request, size_t margin)
{
    const char *name = field_name(request);
    AUTO_BUF struct buf wider = { 0 };
    struct span asked;

    range->margin = margin;
    if (!needs_margins(request, &asked))
        return;
    http_head_remove(request, "range");
    http_head_remove(request, "x-ms-range");
    /* A request for several ranges goes on without Range, as HTTP lets a server answer with the whole body. */
    if (!(range->is_widened = parse_request(asked, range)))
        return;
    buf_add_string(&wider, "bytes=");
    if (!range->is_suffix)
        buf_printf(&wider, "%" PRIu64, range->first - MIN(range->first, margin));
    buf_add_char(&wider, '-');
    if (range->last < OFFSET_MAX || range->is_suffix)
        buf_printf(&wider, "%" PRIu64, range->last + margin);
    http_head_add(request, span_of(name), http_head_keep(request, &wider));
}

struct part {
    uint64_t first, end; /* `end` is past the last byte */
    uint64_t total;
    bool has_total;
};

/* FIRST-LAST/TOTAL, where the total may be "*". */
static bool parse_part(struct span text, struct part *part)
{
    struct span first = span_next(&text, '-'), last = span_next(&text, '/');

    part->has_total = !span_is(span_trim(text), "*");
    if (!parse_offset(first, &part->first) || !parse_offset(last, &part->end) ||
        (part->has_total && !parse_offset(text, &part->total)))
        return false;
    part->end++;
    return part->first < part->end && (!part->has_total || part->end <= part->total);
}

static void replace_field(struct http_head *head, const char *name, const struct buf *value)
{
    if (!http_head_count(head, name))
        return;
    http_head_remove(head, name);
    http_head_add(head, span_of(name), http_head_keep(head, value));
}

static void remove_prefixed(struct http_head *head, const char *prefix)
{
    size_t kept = 0;

    for (size_t i = 0; i < head->field_count; i++)
        if (!span_is_nocase(span_head(head->fields[i].name, strlen(prefix)), prefix))
            head->fields[kept++] = head->fields[i];
    head->field_count = kept;
}

static void describe_part(const struct part *part, struct http_head *response)
{
    AUTO_BUF struct buf span = { 0 };
    AUTO_BUF struct buf length = { 0 };

    if (part->first < part->end) {
        buf_printf(&span, "bytes %" PRIu64 "-%" PRIu64 "/", part->first, part->end - 1);
    } else {
        buf_add_string(&span, "bytes */");
        response->status = 416;
        response->reason = SPAN("Range Not Satisfiable");
    }
    if (part->has_total || response->status == 416)
        buf_printf(&span, "%" PRIu64, part->total);
    else
        buf_add_char(&span, '*');
    buf_printf(&length, "%" PRIu64, part->end - part->first);
    replace_field(response, "content-range", &span);
    replace_field(response, "content-length", &length);
    /* These digests cover the bytes that the server sent, margins included. */
    http_head_remove(response, "content-md5");
    http_head_remove(response, "content-digest");
    http_head_remove(response, "x-ms-content-crc64");
    /* S3 gives an object's checksum if the margins make the range all of it, and its SDKs check what they get. */
    remove_prefixed(response, "x-amz-checksum-");
}

bool range_narrow(struct range *range, struct http_head *response)
{
    struct span text = http_head_get(response, "content-range"), type = http_head_get(response, "content-type");
    struct part got = { 0 };

    if (response->status != 206 && !(response->status == 200 && range->is_widened))
        return true;
    if (!span_eat(&text, "bytes"))
        return !span_eat(&type, "multipart/byteranges") && (response->status != 206 || !range->is_widened);
    span_eat(&text, "=");
    if (!parse_part(text, &got))
        return false;
    range->starts_late = got.first != 0;
    if (!range->is_widened)
        range->last = OFFSET_MAX;
    /* A server that does not know the total has reached the end if it sends less than it was asked for. */
    if (!got.has_total)
        got.total = range->is_suffix || got.end <= range->last + range->margin ? got.end : OFFSET_MAX;

    struct part wanted = got;
    wanted.first = range->is_suffix ? got.total - MIN(got.total, range->last) : MIN(range->first, got.total);
    wanted.end = range->is_suffix ? got.total : MIN(range->last + 1, got.total);
    if (wanted.first < wanted.end) {
        /* A server may send less than was asked for, and then so do we. */
        if (got.end < got.total)
            wanted.end = MIN(wanted.end, got.end - MIN(got.end, range->margin));
        if (wanted.first >= wanted.end || (got.first && wanted.first < got.first + range->margin))
            return false;
    }
    if (wanted.first == got.first && wanted.end == got.end)
        return true;
    range->trims = true;
    range->skip_bytes = wanted.first - got.first;
    range->keep_bytes = wanted.end - wanted.first;
    describe_part(&wanted, response);
    return true;
}

struct span range_trim(struct range *range, struct span bytes)
{
    size_t skipped = (size_t)MIN(range->skip_bytes, bytes.len);
    struct span kept = span_head(span_skip(bytes, skipped), (size_t)MIN(range->keep_bytes, bytes.len));

    range->skip_bytes -= skipped;
    range->keep_bytes -= kept.len;
    return kept;
}
