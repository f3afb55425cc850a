#include "gateway/http/http1.h"
#include "unit.h"

#define LINE "POST / HTTP/1.1\r\n"

static void a_request_is_taken_only_when_whole(void **state)
{
    static const char *const rows[][4] = {
        { "GET /a?b HTTP/1.1\r\nHost:a\r\nX: \t b c \r\nY:\r\n\r\n", "", "/a?b", "Host: a\r\nX: b c\r\nY: \r\n" },
        { "\r\nOPTIONS * HTTP/1.0\r\n\r\n", "", "*", "" },
        { "GET HTTP://a.test:8?b HTTP/1.1\r\n\r\n", "a.test:8", "/?b", "" },
        { "CONNECT a.test:443 HTTP/1.1\r\n\r\n", "a.test:443", "", "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t len = 0, whole = strlen(rows[i][0]); len <= whole; len++) {
            AUTO_HEAD struct http_head head;
            AUTO_BUF struct buf fields = { 0 };

            http_head_init(&head);
            assert_int_equal(http1_parse_request(span_make(rows[i][0], len), &head), len < whole ? 0 : whole);
            if (len < whole)
                continue;
            check(span_is(head.authority, rows[i][1]) && span_is(head.target, rows[i][2]), "%s", rows[i][0]);
            http1_write_fields(&fields, &head);
            assert_holds(&fields, span_of(rows[i][3]));
        }
    }
}

static void a_request_that_readers_could_disagree_on_is_refused(void **state)
{
    static const struct span rows[] = {
        BYTES("GET / HTTP/1.1\n\n"),
        BYTES("GET  / HTTP/1.1\r\n\r\n"),
        BYTES("GET\t/ HTTP/1.1\r\n\r\n"),
        BYTES("GET /a\tb HTTP/1.1\r\n\r\n"),
        BYTES("GET /a b HTTP/1.1\r\n\r\n"),
        BYTES("GET / HTTP/1.1 \r\n\r\n"),
        BYTES("GET / http/1.1\r\n\r\n"),
        BYTES("GET / HTTP/1.2\r\n\r\n"),
        BYTES("GET /\r\n\r\n"),
        BYTES("GET a.test HTTP/1.1\r\n\r\n"),
        BYTES("\r\n\r\n" LINE "\r\n"),
        BYTES(LINE "A : b\r\n\r\n"),
        BYTES(LINE "A: b\r\n c\r\n\r\n"),
        BYTES(LINE " A: b\r\n\r\n"),
        BYTES(LINE ": b\r\n\r\n"),
        BYTES(LINE "A\r\n\r\n"),
        BYTES(LINE "A: b\rC: d\r\n\r\n"),
        BYTES(LINE "A: b\nC: d\r\n\r\n"),
        BYTES(LINE "A: b\0\r\n\r\n"),
        BYTES(LINE "A: \x0b\r\n\r\n"),
        BYTES(LINE "A\xa0: b\r\n\r\n"),
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HEAD struct http_head head;

        http_head_init(&head);
        check(http1_parse_request(rows[i], &head) == -EBADMSG, "%s", rows[i].data);
    }
}

static void a_response_may_be_a_little_sloppy(void **state)
{
    static const struct {
        const char *text;
        unsigned status; /* 0 if refused */
    } rows[] = {
        { "HTTP/1.1 200 Very well\r\n\r\n", 200 },
        { "HTTP/1.0 404\nA: b\n\n", 404 },
        { "HTTP/1.1 099 x\r\n\r\n" },
        { "HTTP/1.1 2000\r\n\r\n" },
        { "HTTP/1.1 200 a\rb\r\n\r\n" },
        { "HTTP/1.1 200\r\nA: b\r\n c\r\n\r\n" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HEAD struct http_head head;

        http_head_init(&head);
        ssize_t len = http1_parse_response(span_of(rows[i].text), &head);
        check(rows[i].status ? len > 0 && head.status == rows[i].status : len == -EBADMSG, "%s", rows[i].text);
    }
}

static void a_head_has_limits(void **state)
{
    static const struct {
        const char *piece;
        size_t most;
    } rows[] = { { "A: b\r\n", LIMIT_HEAD_FIELDS - 1 }, { "A", LIMIT_HEAD_BYTES - sizeof(LINE "Z:\r\n\r\n") + 1 } };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t extra = 0; extra <= 1; extra++) {
            AUTO_HEAD struct http_head head;
            AUTO_BUF struct buf text = { 0 };

            http_head_init(&head);
            buf_add_string(&text, LINE);
            add_repeated(&text, rows[i].piece, rows[i].most + extra);
            buf_add_string(&text, "Z:\r\n\r\n");
            assert_int_equal(http1_parse_request(buf_span(&text), &head), extra ? -EMSGSIZE : (ssize_t)buf_len(&text));
        }
    }
}

static void only_so_many_names_in_connection_count(void **state)
{
    for (size_t extra = 0; extra <= 1; extra++) {
        AUTO_HEAD struct http_head head;
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf fields = { 0 };

        http_head_init(&head);
        buf_add_string(&text, LINE);
        add_repeated(&text, "Connection: a\r\n", LIMIT_HOP_NAMES - 1 + extra);
        buf_add_string(&text, "Connection: b, close\r\nB: 1\r\n\r\n");
        assert_true(http1_parse_request(buf_span(&text), &head) > 0);
        assert_false(http1_take_hop_fields(&head));
        http1_write_fields(&fields, &head);
        assert_holds(&fields, span_of(extra ? "B: 1\r\n" : ""));
    }
}

static void a_body_is_framed_beyond_doubt_or_not_at_all(void **state)
{
    static const struct {
        const char *head;
        bool is_clear;
        enum body_kind kind;
        uint64_t left;
    } rows[] = {
        { LINE, true, BODY_SIZED, 0 },
        { LINE "content-LENGTH: 12\r\n", true, BODY_SIZED, 12 },
        { LINE "Content-Length: 0\r\n", true, BODY_SIZED, 0 },
        { LINE "Transfer-Encoding: Chunked\r\n", true, BODY_CHUNKED, 0 },
        { "HTTP/1.1 200\r\n", true, BODY_UNTIL_CLOSE, UINT64_MAX },
        { "HTTP/1.1 200\r\nContent-Length: 010\r\n", true, BODY_SIZED, 10 },
        { "HTTP/1.1 200\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n" },
        { LINE "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n" },
        { LINE "Content-Length: 1\r\nContent-Length: 1\r\n" },
        { LINE "Content-Length: 1, 1\r\n" },
        { LINE "Content-Length: +1\r\n" },
        { LINE "Content-Length: 010\r\n" },
        { LINE "Content-Length:\r\n" },
        { LINE "Content-Length: 18446744073709551617\r\n" },
        { LINE "Content_Length: 1\r\n" },
        { LINE "Content-Length: 1\r\nTransfer_Encoding: chunked\r\n" },
        { LINE "Transfer-Encoding: gzip, chunked\r\n" },
        { LINE "Transfer-Encoding: identity\r\n" },
        { LINE "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n" },
        { "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HEAD struct http_head head;
        AUTO_BUF struct buf text = { 0 };
        struct http1_body body;

        http_head_init(&head);
        buf_printf(&text, "%s\r\n", rows[i].head);
        assert_true((rows[i].head[0] == 'H' ? http1_parse_response : http1_parse_request)(buf_span(&text), &head) > 0);
        check(http1_find_body(&head, &body) == rows[i].is_clear, "%s", rows[i].head);
        check(!rows[i].is_clear || (body.kind == rows[i].kind && body.left == rows[i].left), "%s", rows[i].head);
    }
}

static enum body_next read_chunks(struct span text, size_t step, struct buf *out)
{
    struct http1_body body = { .kind = BODY_CHUNKED };

    for (struct span arrived = span_head(text, 0);;) {
        enum body_next next = http1_body_next(&body, &arrived);

        if (next == BODY_DATA) {
            buf_add_char(out, arrived.data[0]);
            body.left--;
            arrived = span_skip(arrived, 1);
        } else if (next == BODY_NEEDS_MORE && text.len) {
            arrived.len += MIN(step, text.len);
            text = span_skip(text, step);
        } else {
            return next;
        }
    }
}

static void chunks_read_the_same_however_they_arrive(void **state)
{
    static const struct {
        const char *text, *data;
        enum body_next end;
    } rows[] = {
        { "2\r\nhi\r\n00A;a=\"b\"\r\n\r\n0\r\n\r\n123\r\n0\r\n", "hi\r\n0\r\n\r\n123", BODY_TRAILERS },
        { "2\r\nhi\r\n", "hi", BODY_NEEDS_MORE },
        { "2\r\nhi!\r\n", "hi", BODY_BROKEN },
        { "2\r\nhi\n0\r\n", "hi", BODY_BROKEN },
        { "2\nhi\r\n", "", BODY_BROKEN },
        { "2;a\nb\r\nhi\r\n", "", BODY_BROKEN },
        { "2;a\rb\r\nhi\r\n", "", BODY_BROKEN },
        { "\r\n", "", BODY_BROKEN },
        { " 2\r\n", "", BODY_BROKEN },
        { "-2\r\n", "", BODY_BROKEN },
        { "0x2\r\n", "", BODY_BROKEN },
        { "10000000000000002\r\nhi\r\n", "", BODY_BROKEN },
    };
    AUTO_BUF struct buf endless = { 0 };
    AUTO_BUF struct buf data = { 0 };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t step = 1; step <= strlen(rows[i].text); step++) {
            buf_clear(&data);
            check(read_chunks(span_of(rows[i].text), step, &data) == rows[i].end, "%s", rows[i].text);
            assert_holds(&data, span_of(rows[i].data));
        }
    }
    add_repeated(&endless, "0", 5000);
    assert_int_equal(read_chunks(buf_span(&endless), 100, &data), BODY_BROKEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_taken_only_when_whole),
        cmocka_unit_test(a_request_that_readers_could_disagree_on_is_refused),
        cmocka_unit_test(a_response_may_be_a_little_sloppy),
        cmocka_unit_test(a_head_has_limits),
        cmocka_unit_test(only_so_many_names_in_connection_count),
        cmocka_unit_test(a_body_is_framed_beyond_doubt_or_not_at_all),
        cmocka_unit_test(chunks_read_the_same_however_they_arrive),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
