#include "base/wire.h"
#include "gateway/limits.h"
#include "gateway/protocol.h"
#include "unit.h"

#define NAME "\0\0\0\x0b\0\x09\0\0\6X.test"
#define PROTOCOLS "\0\x10\0\5\0\3\2h2"

static void add_hello(struct span extensions, size_t record_bytes, struct buf *out)
{
    AUTO_BUF struct buf hello = { 0 };

    wire_put_u32(&hello, (uint32_t)(0x01000000 + 43 + extensions.len));
    add_repeated(&hello, "\3", 2 + 32);
    buf_add(&hello, SPAN("\0\0\2\x13\1\1\0"));
    wire_put_u16(&hello, (uint16_t)extensions.len);
    buf_add(&hello, extensions);
    for (struct span rest = buf_span(&hello); rest.len; rest = span_skip(rest, record_bytes)) {
        buf_add_string(out, "\x16\3\1");
        wire_put_u16(out, (uint16_t)MIN(rest.len, record_bytes));
        buf_add(out, span_head(rest, record_bytes));
    }
}

static void a_hello_names_exactly_one_server_however_it_is_split(void **state)
{
    static const struct {
        struct span extensions;
        const char *name; /* NULL if it is broken */
    } rows[] = {
        { BYTES(PROTOCOLS NAME), "x.test" },
        { BYTES(PROTOCOLS), "" },
        { BYTES(PROTOCOLS "\0\0\0\x0e\0\x0c\0\0\t192.0.2.7"), "" },
        { BYTES(NAME NAME) },
        { BYTES("\0\0\0\x0a\0\x08\0\0\1x\0\0\1y") },
        { BYTES("\0\0\0\x08\0\6\0\0\3x\0y") },
        { BYTES("\0\0\0\6\0\4\1\0\1x") },
        { BYTES(NAME "\0\x10\0\5") },
    };
    static const size_t record_sizes[] = { 1, 3, 50, 16384 };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t s = 0; s < COUNT(record_sizes); s++) {
            AUTO_BUF struct buf bytes = { 0 };
            struct hello hello;

            add_hello(rows[i].extensions, record_sizes[s], &bytes);
            for (size_t len = 0; len < buf_len(&bytes); len++)
                check(sniff(span_head(buf_span(&bytes), len), false, &hello) == SNIFFED_TOO_LITTLE, "row %zu", i);
            check(sniff(buf_span(&bytes), false, &hello) == (rows[i].name ? SNIFFED_TLS : SNIFFED_BROKEN_TLS),
                  "row %zu", i);
            check(!rows[i].name ||
                      (!strcmp(hello.server_name.text, rows[i].name) && hello.offers_http2 && !hello.offers_http1),
                  "row %zu", i);
        }
    }
}

static void protocols_are_told_by_their_first_line(void **state)
{
    static const struct {
        struct span bytes;
        enum sniffed on_web_port, elsewhere;
    } rows[] = {
        { BYTES("GET / HTTP/1.1\r\n"), SNIFFED_HTTP1, SNIFFED_HTTP1 },
        { BYTES("\r\n\nodd\t/ http/9\n"), SNIFFED_HTTP1, SNIFFED_HTTP1 },
        { BYTES("PRI * HTTP/2.0\r\n"), SNIFFED_HTTP2, SNIFFED_HTTP2 },
        { BYTES("GE"), SNIFFED_TOO_LITTLE, SNIFFED_TOO_LITTLE },
        { BYTES("PROPFIND /"), SNIFFED_TOO_LITTLE, SNIFFED_OTHER },
        { BYTES("SSH-2.0-OpenSSH_9.2p1 Debian\r\n"), SNIFFED_SSH, SNIFFED_SSH },
        { BYTES("SSH-2.0-x+y"), SNIFFED_TOO_LITTLE, SNIFFED_OTHER },
        { BYTES("SSH-2.0-x / HTTP/1.1\r\nHost: other.test\r\n"), SNIFFED_HTTP1, SNIFFED_HTTP1 },
        { BYTES("GET key\r\n"), SNIFFED_OTHER, SNIFFED_OTHER },
        { BYTES("\0\0\0\x08"), SNIFFED_OTHER, SNIFFED_OTHER },
        { BYTES("\x16\3\1\0\0"), SNIFFED_BROKEN_TLS, SNIFFED_BROKEN_TLS },
        { BYTES("\x16\3\1\0\1\2"), SNIFFED_BROKEN_TLS, SNIFFED_BROKEN_TLS },
        { BYTES("\x16\3\1\0\1\1\x17\3\1\0\1x"), SNIFFED_BROKEN_TLS, SNIFFED_BROKEN_TLS },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct hello hello;

        check(sniff(rows[i].bytes, true, &hello) == rows[i].on_web_port, "row %zu", i);
        check(sniff(rows[i].bytes, false, &hello) == rows[i].elsewhere, "row %zu", i);
    }
}

static void padding_does_not_put_off_the_verdict(void **state)
{
    static const struct {
        const char *start;
        enum sniffed verdict;
    } rows[] = { { "GET /", SNIFFED_HTTP1 },
                 { "SSH-2.0-", SNIFFED_HTTP1 },
                 { "\x16\3\1\xff\xff", SNIFFED_BROKEN_TLS } };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf bytes = { 0 };
        struct hello hello;

        buf_add_string(&bytes, rows[i].start);
        add_repeated(&bytes, "x", LIMIT_HELLO_BYTES - buf_len(&bytes));
        check(sniff(buf_span(&bytes), true, &hello) == rows[i].verdict, "row %zu", i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_names_exactly_one_server_however_it_is_split),
        cmocka_unit_test(protocols_are_told_by_their_first_line),
        cmocka_unit_test(padding_does_not_put_off_the_verdict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
