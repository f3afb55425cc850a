/*
 * Runs whole conversations through the gateway, failing the Nth allocation for every N: that one alone, and then all
 * from it on. The linker sends the gateway's allocations here, and with them nghttp2's and libevent's.
 */
#include "gateway/report.h"
#include "gateway/update.h"
#include "peers.h"
#include "scarce.h"

#include <nghttp2/nghttp2.h>

#define VALUE "sk-made/up-0123456789"
#define PLACEHOLDER "sk-hushbox-0123456789abcdef"
#define OTHER_PLACEHOLDER "hushbox-for-another-host"
#define BASIC_OF_OTHER "Basic eDpodXNoYm94LWZvci1hbm90aGVyLWhvc3Q="
/* VALUE and a line end, in a stored block. */
#define DEFLATED "\x01\x16\x00\xe9\xff" VALUE "\n"
#define CLEAN_DEFLATED "\x01\x03\x00\xfc\xffok\n"
#define HOST "Host: api.test\r\n"
#define GET "GET / HTTP/1.1\r\n" HOST "\r\n"

/* In HTTP/2, "|" separates frames: "D" and data, or "H" and a field on each line. "$" alone ends the stream. */
struct conversation {
    const char *name;
    bool is_http2;
    struct span request, response;
    struct span sent, received; /* with enough memory; `received` may stop short for a refusal */
};

static void set_up_spec(struct spec *spec)
{
    static const struct {
        enum option_id id;
        const char *text;
    } options[] = {
        { OPTION_SECRET, "KEY@api.test" }, { OPTION_SECRET_IN, "KEY=body,query" },   { OPTION_SECRET, "OTHER@b.test" },
        { OPTION_ON_MISUSE, "block" },     { OPTION_DENY, "DELETE api.test/all/*" }, { OPTION_NO_WORKSPACE, "true" },
    };

    for (size_t i = 0; i < COUNT(options); i++)
        assert_int_equal(spec_set(spec, options[i].id, span_of(options[i].text), "/", NULL), 0);
    assert_int_equal(spec_compile(spec, NULL), 0);
    assert_false(secret_new(SPAN(VALUE), &spec->secrets[0].value) ||
                 secret_new(SPAN("another-made-up-value"), &spec->secrets[1].value));
    spec->secrets[0].placeholder = strdup(PLACEHOLDER);
    spec->secrets[1].placeholder = strdup(OTHER_PLACEHOLDER);
}

static int set_up(void **state)
{
    event_set_mem_functions(failing_malloc, failing_realloc, free);
    set_up_gateway();
    set_up_spec(&gateway.spec);
    return update_scrubber(&gateway);
}

static void start_session(struct peer *guest, struct peer *server, bool is_http2)
{
    SSL *to_guest, *to_server;
    struct connection *connection = connect_peers(guest, server, &to_guest, &to_server);

    allocations.is_armed = true;
    session_start(connection, to_guest, to_server, is_http2 ? &http2_engine : &http1_engine);
    allocations.is_armed = false;
}

static void run_gateway(void)
{
    ERR_clear_error();
    allocations.is_armed = true;
    for (int round = 0; round < 3; round++)
        event_base_loop(gateway.base, EVLOOP_NONBLOCK);
    allocations.is_armed = false;
}

static void add_frame(struct buf *out, uint8_t type, uint8_t flags, uint32_t id, struct span payload)
{
    wire_put_u32(out, (uint32_t)payload.len << 8 | type);
    wire_put_u8(out, flags);
    wire_put_u32(out, id);
    buf_add(out, payload);
}

static void write_http2(struct span text, struct buf *out)
{
    add_frame(out, NGHTTP2_SETTINGS, 0, 0, SPAN(""));
    while (text.len && !span_is(text, "$")) {
        struct span frame = span_next(&text, '|');
        uint8_t flags = span_is(text, "$") ? NGHTTP2_FLAG_END_STREAM : 0;
        AUTO_BUF struct buf block = { 0 };

        if (span_eat(&frame, "D")) {
            add_frame(out, NGHTTP2_DATA, flags, 1, frame);
            continue;
        }
        for (span_eat(&frame, "H"); frame.len;) {
            struct span value = span_next(&frame, '\n'), name = span_next(&value, ' ');

            buf_printf(&block, "%c%c%.*s%c%.*s", 0, (int)name.len, SPAN_ARG(name), (int)value.len, SPAN_ARG(value));
        }
        add_frame(out, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, 1, buf_span(&block));
    }
}

static void read_fields(nghttp2_hd_inflater *inflater, struct span block, struct buf *out)
{
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t n = nghttp2_hd_inflate_hd2(inflater, &field, &flags, (const uint8_t *)block.data, block.len, 1);

        assert_true(n >= 0);
        block = span_skip(block, (size_t)n);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            buf_printf(out, "%.*s %.*s\n", (int)field.namelen, field.name, (int)field.valuelen, field.value);
    }
    nghttp2_hd_inflate_end_headers(inflater);
}

/* Puts the text of its frames in the place of what the peer has received. */
static void read_http2(struct peer *peer)
{
    struct reader reader = reader_of(buf_span(&peer->bytes));
    nghttp2_hd_inflater *inflater;
    struct buf text = { 0 };

    assert_int_equal(nghttp2_hd_inflate_new(&inflater), 0);
    for (span_eat(&reader.rest, NGHTTP2_CLIENT_MAGIC); reader.rest.len;) {
        uint32_t first = wire_get_u32(&reader);
        uint8_t type = first & 0xff, flags = wire_get_u8(&reader);
        struct span payload = span_skip(wire_get_bytes(&reader, 4 + (first >> 8)), 4);

        if (type == NGHTTP2_RST_STREAM)
            peer->end = LINK_RESET;
        if (type != NGHTTP2_HEADERS && type != NGHTTP2_DATA)
            continue;
        buf_add_char(&text, type == NGHTTP2_DATA ? 'D' : 'H');
        if (type == NGHTTP2_DATA)
            buf_add(&text, payload);
        else
            read_fields(inflater, payload, &text);
        buf_add_string(&text, flags & NGHTTP2_FLAG_END_STREAM ? "|$" : "|");
    }
    nghttp2_hd_inflate_del(inflater);
    buf_free(&peer->bytes);
    peer->bytes = text;
}

static void say(const struct peer *peer, struct span text, bool is_http2, const char *preface)
{
    AUTO_BUF struct buf bytes = { 0 };

    buf_add_string(&bytes, is_http2 ? preface : "");
    if (is_http2)
        write_http2(text, &bytes);
    else
        buf_add(&bytes, text);
    SSL_write(peer->ssl, buf_string(&bytes), (int)buf_len(&bytes));
    run_gateway();
}

static bool is_start_of(const struct buf *part, struct span whole)
{
    return span_equal(buf_span(part), span_head(whole, buf_len(part)));
}

static bool is_refusal(struct span received)
{
    return (span_eat(&received, "HTTP/1.1 ") || span_eat(&received, "H:status ")) && received.data[0] >= '4';
}

static void judge(const struct conversation *wanted, const struct peer *guest, const struct peer *server, bool was_told)
{
    struct span received = buf_span(&guest->bytes);
    bool is_whole =
        span_equal(is_refusal(received) ? span_head(received, wanted->received.len) : received, wanted->received) &&
        span_equal(buf_span(&server->bytes), wanted->sent);
    bool is_cut = is_start_of(&guest->bytes, wanted->received) && guest->end == LINK_RESET;
    bool has_failed = allocations.failing && allocations.count >= allocations.failing;

    check((is_whole || (has_failed && (is_cut || is_refusal(received)) && (was_told || allocations.is_lasting))) &&
              is_start_of(&server->bytes, wanted->sent) && !span_contains(received, SPAN("made")),
          "%s, failing %zu%s: the server got '%s', the guest '%s'", wanted->name, allocations.failing,
          allocations.is_lasting ? " and on" : "", buf_string(&server->bytes), buf_string(&guest->bytes));
}

static void converse(const struct conversation *conversation)
{
    struct peer guest, server;

    allocations.count = 0;
    gateway.report = report_new(gateway.base, -1);
    start_session(&guest, &server, conversation->is_http2);
    say(&guest, conversation->request, conversation->is_http2, NGHTTP2_CLIENT_MAGIC);
    receive(&server);
    if (conversation->response.len && buf_len(&server.bytes)) {
        say(&server, conversation->response, conversation->is_http2, "");
        SSL_shutdown(server.ssl);
        run_gateway();
    }
    receive(&server);
    receive(&guest);
    if (conversation->is_http2) {
        read_http2(&server);
        read_http2(&guest);
    }
    judge(conversation, &guest, &server, was_keeper_told());
    hang_up(&guest);
    hang_up(&server);
    run_gateway();
    was_keeper_told();
    assert_int_equal(gateway.connection_count, 0);
    free(gateway.report);
}

static void fail_each_allocation(const struct conversation *rows, size_t count)
{
    for (const struct conversation *row = rows; row < rows + count; row++) {
        allocations.failing = 0;
        converse(row);

        size_t total = allocations.count;
        assert_true(total > 10);
        for (size_t n = 0; n < 2 * total; n++) {
            allocations.failing = 1 + n / 2;
            allocations.is_lasting = n % 2;
            converse(row);
        }
    }
}

static void what_passes_is_right_or_visibly_cut(void **state)
{
    static const struct conversation rows[] = {
        { "swaps", false,
          BYTES("POST /a/../%62?k=" PLACEHOLDER " HTTP/1.1\r\n" HOST "X-Key: " PLACEHOLDER
                "\r\nAccept-Encoding: gzip, lz4\r\nContent-Length: 27\r\n\r\n" PLACEHOLDER),
          BYTES("HTTP/1.1 200 " VALUE "\r\nContent-Length: 24\r\n\r\nsk-made%2Fup-0123456789\n"),
          BYTES("POST /b?k=sk-made%2Fup-0123456789 HTTP/1.1\r\n" HOST "X-Key: " VALUE
                "\r\nAccept-Encoding: identity\r\nContent-Length: 21\r\n\r\n" VALUE),
          BYTES("HTTP/1.1 200 " PLACEHOLDER "\r\nTransfer-Encoding: chunked\r\n\r\n1c\r\n" PLACEHOLDER
                "\n\r\n0\r\n\r\n") },
        { "Basic, chunks and trailers", false,
          BYTES("GET / HTTP/1.1\r\n" HOST "Authorization: Basic eDpzay1odXNoYm94LTAxMjM0NTY3ODlhYmNkZWY=\r\n\r\n"),
          BYTES("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\nsk-made\r\ne\r\n/up-0123456789\r\n0\r\n"
                "Seen: " VALUE "\r\n\r\n"),
          BYTES("GET / HTTP/1.1\r\n" HOST "Authorization: Basic eDpzay1tYWRlL3VwLTAxMjM0NTY3ODk=\r\n\r\n"),
          BYTES("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1b\r\n" PLACEHOLDER "\r\n0\r\nSeen: " PLACEHOLDER
                "\r\n\r\n") },
        { "compressed, until the close", false, BYTES(GET),
          BYTES("HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n\r\n" CLEAN_DEFLATED), BYTES(GET),
          BYTES("HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\nConnection: close\r\n\r\n" CLEAN_DEFLATED) },
        { "a range", false, BYTES("GET / HTTP/1.1\r\n" HOST "Range: bytes=3-\r\n\r\n"),
          BYTES("HTTP/1.1 206 OK\r\nContent-Range: bytes 0-20/21\r\nContent-Length: 21\r\n\r\n" VALUE),
          BYTES("GET / HTTP/1.1\r\n" HOST "range: bytes=0-\r\n\r\n"),
          BYTES("HTTP/1.1 206 OK\r\ncontent-range: bytes 3-20/21\r\ncontent-length: 18\r\n\r\nhushbox-0123456789") },
        { "WebSocket", false, BYTES("GET / HTTP/1.1\r\n" HOST "Upgrade: websocket\r\n\r\n"),
          BYTES("HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n\x89\x15" VALUE "\x81\x15" VALUE),
          BYTES("GET / HTTP/1.1\r\n" HOST "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"),
          BYTES("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x89\x15sk-hushbox-0123456789"
                "\x81\x1b" PLACEHOLDER) },
        { "gRPC", true,
          BYTES("H:method POST\n:scheme https\n:authority api.test\n:path /\nkey " PLACEHOLDER "\n|D" PLACEHOLDER "|$"),
          BYTES("H:status 200\ncontent-type application/grpc\ngrpc-encoding deflate\n|D\1\0\0\0\x1b" DEFLATED
                "|Hseen " VALUE "\n|$"),
          BYTES("H:method POST\n:scheme https\n:authority api.test\n:path /\nkey " VALUE "\n|D" VALUE "|$"),
          BYTES("H:status 200\ncontent-type application/grpc\ngrpc-encoding deflate\n|D\0\0\0\0\x16"
                "sk-hushbox-0123456789\n|Hseen " PLACEHOLDER "\n|$") },
    };

    fail_each_allocation(rows, COUNT(rows));
}

static void a_denial_stays_one(void **state)
{
    static const struct conversation rows[] = {
        { "a rule", false, BYTES("DELETE /x/%2e%2e/all/1 HTTP/1.1\r\n" HOST "\r\n"),
          .received = BYTES("HTTP/1.1 403") },
        { "an override", false, BYTES("POST /all/1?_method=DELETE HTTP/1.1\r\n" HOST "\r\n"),
          .received = BYTES("HTTP/1.1 403") },
        { "an override in a form", false,
          BYTES("POST /all/1 HTTP/1.1\r\n" HOST "Content-Length: 14\r\n\r\n_method=DELETE"),
          .received = BYTES("HTTP/1.1 403") },
        { "a misuse", false, BYTES("GET / HTTP/1.1\r\n" HOST "Authorization: " BASIC_OF_OTHER "\r\n\r\n"),
          .received = BYTES("HTTP/1.1 403") },
        { "a rule in HTTP/2", true, BYTES("H:method DELETE\n:scheme https\n:authority api.test\n:path /all/1\n|$"),
          .received = BYTES("H:status 403") },
    };

    fail_each_allocation(rows, COUNT(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_passes_is_right_or_visibly_cut),
        cmocka_unit_test(a_denial_stays_one),
    };

    return cmocka_run_group_tests(tests, set_up, NULL);
}
