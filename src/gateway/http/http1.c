#include "gateway/http/http1.h"

#define CHUNK_LINE_MAX_BYTES 4096
#define BODY_MAX_BYTES (1ULL << 62)

/* Servers often end lines with a bare LF, so responses may have one. A request with a bare LF is refused. */
struct lines {
    struct span bytes, rest;
    bool takes_bare_lf;
    int status; /* 1 while lines are whole and well ended, else what the parser returns */
};

static struct lines lines_of(struct span bytes, bool takes_bare_lf)
{
    return (struct lines){ bytes, span_head(bytes, LIMIT_HEAD_BYTES), takes_bare_lf, 1 };
}

static bool next_line(struct lines *lines, struct span *line)
{
    size_t left = lines->rest.len;

    *line = span_next(&lines->rest, '\n');
    if (line->len == left)
        lines->status = lines->bytes.len >= LIMIT_HEAD_BYTES ? -EMSGSIZE : 0;
    else if (line->len && line->data[line->len - 1] == '\r')
        line->len--;
    else if (!lines->takes_bare_lf)
        lines->status = -EBADMSG;
    if (lines->status == 1 && !span_fits_in_header(*line))
        lines->status = -EBADMSG;
    return lines->status == 1;
}

static ssize_t parse_fields(struct lines *lines, struct http_head *head)
{
    struct span line;

    while (next_line(lines, &line)) {
        if (line.len == 0)
            return lines->rest.data - lines->bytes.data;

        /* A token has no space, which refuses folded lines too. */
        struct span value = line, name = span_next(&value, ':');
        if (name.len == line.len || !http_is_token(name))
            return -EBADMSG;
        if (head->field_count == LIMIT_HEAD_FIELDS)
            return -EMSGSIZE;
        http_head_add(head, name, span_trim(value));
    }
    return lines->status;
}

static bool parse_version(struct span text, struct http_head *head)
{
    head->is_http10 = span_is(text, "HTTP/1.0");
    return head->is_http10 || span_is(text, "HTTP/1.1");
}

static bool parse_target(struct span text, struct http_head *head)
{
    AUTO_BUF struct buf rooted = { 0 };

    if (text.len == 0 || span_has(text, '\t'))
        return false;
    if (span_is(head->method, "CONNECT")) {
        head->authority = text;
        return true;
    }
    head->is_absolute = text.data[0] != '/' && (span_eat(&text, "http://") || span_eat(&text, "https://"));
    if (head->is_absolute) {
        head->authority = span_take_until(&text, "/?");
        if (text.len == 0 && span_is(head->method, "OPTIONS")) {
            text = SPAN("*");
        } else if (!span_starts(text, "/")) {
            buf_printf(&rooted, "/%.*s", SPAN_ARG(text));
            text = http_head_keep(head, &rooted);
        }
    }
    head->target = text;
    return span_starts(text, "/") || span_is(text, "*");
}

ssize_t http1_parse_request(struct span bytes, struct http_head *head)
{
    struct lines lines = lines_of(bytes, false);
    struct span line;

    http_head_init(head);
    /* Some clients send an empty line after a body. */
    if (!next_line(&lines, &line) || (line.len == 0 && !next_line(&lines, &line)))
        return lines.status;
    head->method = span_next(&line, ' ');
    if (!http_is_token(head->method) || !parse_target(span_next(&line, ' '), head) || !parse_version(line, head))
        return -EBADMSG;
    return parse_fields(&lines, head);
}

ssize_t http1_parse_response(struct span bytes, struct http_head *head)
{
    struct lines lines = lines_of(bytes, true);
    struct span line;
    uint64_t status;

    http_head_init(head);
    if (!next_line(&lines, &line))
        return lines.status;
    if (!parse_version(span_next(&line, ' '), head))
        return -EBADMSG;

    struct span digits = span_next(&line, ' ');
    if (digits.len != 3 || !span_to_number(digits, 999, &status) || status < 100)
        return -EBADMSG;
    head->status = (unsigned)status;
    head->reason = line;
    return parse_fields(&lines, head);
}

ssize_t http1_parse_trailers(struct span bytes, struct http_head *head)
{
    struct lines lines = lines_of(bytes, false);

    http_head_init(head);
    return parse_fields(&lines, head);
}

/* Some servers take "_" in a name for "-", and a leading zero for the mark of octal. */
static bool may_be_misread(const struct http_head *request)
{
    struct span length = http_head_get(request, "content-length");

    return http_head_count(request, "content_length") || http_head_count(request, "transfer_encoding") ||
           (length.len > 1 && length.data[0] == '0');
}

bool http1_find_body(const struct http_head *head, struct http1_body *out)
{
    size_t lengths = http_head_count(head, "content-length"), codings = http_head_count(head, "transfer-encoding");

    *out = (struct http1_body){ .kind = BODY_SIZED };
    if (lengths + codings > 1 || (!head->status && may_be_misread(head)))
        return false;
    if (lengths)
        return span_to_number(http_head_get(head, "content-length"), BODY_MAX_BYTES, &out->left);
    if (codings) {
        out->kind = BODY_CHUNKED;
        return !head->is_http10 && span_is_nocase(http_head_get(head, "transfer-encoding"), "chunked");
    }
    if (head->status)
        *out = (struct http1_body){ .kind = BODY_UNTIL_CLOSE, .left = UINT64_MAX };
    return true;
}

static void mark_for_this_hop(struct http_head *head, struct span name)
{
    /*
     * A sender must not be able to drop what routes, frames or labels its message. Keep-Alive holds for both hops, as
     * each of the guest's connections has one of its own to the server.
     */
    if (span_among_nocase(name, "keep-alive host content-length content-encoding"))
        return;
    for (size_t i = 0; i < head->field_count; i++)
        head->fields[i].is_for_this_hop |= span_equal_nocase(head->fields[i].name, name);
}

bool http1_take_hop_fields(struct http_head *head)
{
    bool keeps_alive = !http_head_lists(head, "connection", "close") &&
                       (!head->is_http10 || http_head_lists(head, "connection", "keep-alive"));

    /* The named fields are only marked, so that a Content-Type among them still decides how the body is read. */
    for (size_t i = 0, name_count = 0; i < head->field_count; i++)
        if (span_equal_nocase(head->fields[i].name, SPAN("connection")))
            for (struct span rest = head->fields[i].value; rest.len && name_count < LIMIT_HOP_NAMES; name_count++)
                mark_for_this_hop(head, span_trim(span_next(&rest, ',')));
    /* A guest's signature may cover these. */
    mark_for_this_hop(head, SPAN("connection"));
    mark_for_this_hop(head, SPAN("te"));
    mark_for_this_hop(head, SPAN("transfer-encoding"));
    return keeps_alive;
}

/* Chunk extensions are dropped. */
static bool parse_chunk_size(struct span line, uint64_t *size)
{
    size_t i = 0;

    for (*size = 0; i < line.len && ascii_hex(line.data[i]) >= 0 && *size < BODY_MAX_BYTES / 16; i++)
        *size = *size * 16 + (uint64_t)ascii_hex(line.data[i]);

    struct span rest = span_trim(span_skip(line, i));
    return i > 0 && (rest.len == 0 || rest.data[0] == ';');
}

enum body_next http1_body_next(struct http1_body *body, struct span *bytes)
{
    while (body->kind == BODY_CHUNKED && body->left == 0 && !body->at_trailers) {
        struct lines lines = lines_of(span_head(*bytes, CHUNK_LINE_MAX_BYTES), false);
        struct span line;

        if (!next_line(&lines, &line))
            return lines.status == 0 && bytes->len < CHUNK_LINE_MAX_BYTES ? BODY_NEEDS_MORE : BODY_BROKEN;
        if (body->in_chunk ? line.len != 0 : !parse_chunk_size(line, &body->left))
            return BODY_BROKEN;
        *bytes = span_skip(*bytes, line.len + 2);
        body->at_trailers = !body->in_chunk && body->left == 0;
        body->in_chunk = body->left != 0;
    }
    if (body->left == 0)
        return body->at_trailers ? BODY_TRAILERS : BODY_END;
    return bytes->len ? BODY_DATA : BODY_NEEDS_MORE;
}

void http1_write_fields(struct buf *out, const struct http_head *head)
{
    out->failed |= head->scratch.failed;
    for (size_t i = 0; i < head->field_count; i++) {
        if (head->fields[i].is_for_this_hop)
            continue;
        buf_add(out, head->fields[i].name);
        buf_add(out, SPAN(": "));
        buf_add(out, head->fields[i].value);
        buf_add(out, SPAN("\r\n"));
    }
}

void http1_write_chunk(struct buf *out, struct span data)
{
    if (data.len == 0)
        return;
    buf_printf(out, "%zx\r\n", data.len);
    buf_add(out, data);
    buf_add(out, SPAN("\r\n"));
}

static const char *reason_of(unsigned status)
{
    static const struct {
        unsigned status;
        const char *reason;
    } rows[] = {
        { 400, "Bad Request" },  { 403, "Forbidden" },           { 413, "Content Too Large" },
        { 414, "URI Too Long" }, { 421, "Misdirected Request" }, { 431, "Request Header Fields Too Large" },
        { 502, "Bad Gateway" },  { 503, "Service Unavailable" }, { 504, "Gateway Timeout" },
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        if (rows[i].status == status)
            return rows[i].reason;
    return status < 300 ? "OK" : "Refused";
}

void http1_write_answer(struct buf *out, const struct http_head *head, struct span body, bool is_to_head)
{
    buf_printf(out, "HTTP/1.1 %u %s\r\n", head->status, reason_of(head->status));
    http1_write_fields(out, head);
    buf_printf(out, "Content-Length: %zu\r\nConnection: close\r\n\r\n", body.len);
    if (!is_to_head)
        buf_add(out, body);
}
