#include "credential/git_push/packet.h"
#include "credential/git_push/route.h"
#include "credential/git_push/upload.h"
#include "unit.h"

#define ZLIB_CONST
#include <zlib.h>

#define ZERO "0000000000000000000000000000000000000000"
#define ID "1234567890abcdef1234567890ABCDEF12345678"
#define LONG_ID ID "123456789012345678901234"
#define MOVE ID " " ID " "
#define CERTIFICATE "push-cert\0 report-status|certificate version 0.1\n|pusher a\n|nonce 1\n|\n|"
#define SIGNATURE "-----BEGIN PGP SIGNATURE-----\n|\n|iQEz\n|"

static void patterns_match_whole_valid_refs(void **state)
{
    static const struct {
        char *patterns;
        const char *ref;
        bool may_write, may_delete;
    } rows[] = {
        { "agent/*", "refs/heads/agent/a/b", true },
        { "agent/*", "refs/heads/agent" },
        { "agent/*", "refs/heads/Agent/a" },
        { "agent/*", "refs/Heads/agent/a" },
        { "agent/*", "refs/tags/agent/a" },
        { "agent/*", "agent/a" },
        { "agent/*", "refs/heads/agent/../main" },
        { "agent/*", "refs/heads/agent//a" },
        { "agent/*", "refs/heads/agent/a\\b" },
        { "agent/*", "refs/heads/agent/a b" },
        { "agent/*", "refs/heads/agent/a\n" },
        { "agent/*", "refs/heads/agent/a.lock" },
        { "agent/*", "refs/heads/agent/*" },
        { "main", "refs/heads/main2" },
        { "*", "refs/heads/main", true },
        { "*", "refs/for/main" },
        { "refs/*", "refs/notes/commits", true },
        { "refs/*", "HEAD" },
        { ":a", "refs/heads/a", false, true },
        { "b, refs/tags/v* ,:refs/tags/v1", "refs/tags/v1", true, true },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        const struct strv lists = { (char *[]){ rows[i].patterns, NULL }, 1 };

        check(git_ref_is_listed(&lists, span_of(rows[i].ref), REF_WRITE) == rows[i].may_write &&
                  git_ref_is_listed(&lists, span_of(rows[i].ref), REF_DELETE) == rows[i].may_delete,
              "row %zu", i);
    }
    FOR_EACH_PART (pattern, SPAN("+a !a ^a a? a[bc] a:b : ::a /a a/ a..b"), ' ')
        check(!git_ref_pattern_is_valid(pattern), "%.*s", SPAN_ARG(pattern));
}

/* "|" ends a packet, and an empty one is a flush. What follows the last "|" is added as it is. */
static void add_packets(struct buf *out, struct span text)
{
    while (span_has(text, '|')) {
        struct span data = span_next(&text, '|');

        if (data.len)
            git_packet_add(out, SPAN(""), data);
        else
            buf_add_string(out, GIT_PACKET_FLUSH);
    }
    buf_add(out, text);
}

static void add_gzip(struct buf *out, struct span text)
{
    z_stream stream = { .next_in = (const uint8_t *)text.data, .avail_in = (uInt)text.len, .avail_out = 256 * KIB };

    stream.next_out = (uint8_t *)buf_reserve(out, stream.avail_out);
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buf_commit(out, stream.total_out);
    deflateEnd(&stream);
}

/* `refs` gets each ref and a blank, with a colon before one that is deleted. */
static enum push_reading read_in_pieces(struct span body, size_t piece_bytes, struct buf *refs)
{
    AUTO(push_upload_free) struct push_upload upload = { 0 };
    enum push_reading result = PUSH_INCOMPLETE;
    struct push_command command;
    size_t given = 0;

    for (; result == PUSH_INCOMPLETE; given += piece_bytes)
        result = push_upload_take(&upload, span_head(span_skip(body, given), piece_bytes), given >= body.len);
    if (result == PUSH_COMPLETE || result == PUSH_NONE)
        assert_holds(&upload.held, span_head(body, given));
    for (struct span rest = buf_span(&upload.commands.list);
         result == PUSH_COMPLETE && push_command_next(&rest, &command);)
        buf_printf(refs, "%s%.*s ", command.change == REF_DELETE ? ":" : "", SPAN_ARG(command.ref));
    buf_add_string(refs, result == PUSH_COMPLETE && upload.commands.asks_to_merge ? "merge" : "");
    return result;
}

static const struct {
    struct span packets;
    const char *refs; /* NULL if it is malformed */
} bodies[] = {
    { BYTES("|"), "" },
    { BYTES(MOVE "a\0 report-status\n|" ID " " ZERO " b\n||PACK"), "a :b " },
    { BYTES("shallow " ID "\n|" LONG_ID " " LONG_ID " a||"), "a " },
    { BYTES(MOVE "a\0push-options||ci.skip||PACK"), "a " },
    { BYTES(MOVE "a\0push-options||mr.auto_merge||PACK"), "a merge" },
    { BYTES(MOVE "refs/for/a%topic=b,submit||PACK"), "refs/for/a%topic=b,submit merge" },
    { BYTES(MOVE "refs/for/submit%topic=submit||PACK"), "refs/for/submit%topic=submit " },
    { BYTES(MOVE "refs/heads/a%submit||PACK"), "refs/heads/a%submit " },
    { BYTES(CERTIFICATE MOVE "a\n|" SIGNATURE "push-cert-end\n||PACK"), "a " },
    { BYTES("|" MOVE "a||") },
    { BYTES(MOVE "a|") },
    { BYTES(MOVE "a|0001") },
    { BYTES(MOVE "a|0004") },
    { BYTES(MOVE "a|fff1") },
    { BYTES(MOVE "a|+060") },
    { BYTES(" 058" MOVE "a|") },
    { BYTES(MOVE "||") },
    { BYTES(ID " " LONG_ID " a||") },
    { BYTES(ID "_" ID "_a||") },
    { BYTES(MOVE "a|" MOVE "b\0push-options||") },
    { BYTES(MOVE "a|push-cert\0||") },
    { BYTES("shallow " ID "\n" MOVE "a||") },
    { BYTES(CERTIFICATE MOVE "a\n" MOVE "b\n|" SIGNATURE "push-cert-end\n||") },
    { BYTES(CERTIFICATE MOVE "a|b\n|" SIGNATURE "push-cert-end\n||") },
    { BYTES(CERTIFICATE MOVE "a\n|" SIGNATURE MOVE "b\n|" SIGNATURE "push-cert-end\n||") },
    { BYTES(CERTIFICATE MOVE "a\n|" SIGNATURE "push-cert-end\n|" MOVE "b||") },
    { BYTES(CERTIFICATE MOVE "a\n||") },
    { BYTES("push-cert\0|" MOVE "a\n|\n|push-cert-end\n||") },
};

static void commands_are_read_alike_in_any_pieces_and_in_gzip(void **state)
{
    static const size_t sizes[] = { 1, 7, MIB };

    for (size_t i = 0; i < COUNT(bodies); i++) {
        AUTO_BUF struct buf plain = { 0 };
        AUTO_BUF struct buf packed = { 0 };

        add_packets(&plain, bodies[i].packets);
        add_gzip(&packed, buf_span(&plain));
        for (size_t way = 0; way < 2 * COUNT(sizes); way++) {
            AUTO_BUF struct buf refs = { 0 };
            enum push_reading result = read_in_pieces(buf_span(way % 2 ? &packed : &plain), sizes[way / 2], &refs);

            check(result == (bodies[i].refs ? PUSH_COMPLETE : PUSH_MALFORMED), "row %zu, way %zu", i, way);
            assert_holds(&refs, span_of(bodies[i].refs));
        }
    }
}

static void a_damaged_body_reads_the_same_however_it_is_split(void **state)
{
    unsigned seed = 1;

    for (int round = 0; round < 3000; round++) {
        AUTO_BUF struct buf body = { 0 };
        AUTO_BUF struct buf whole = { 0 };
        AUTO_BUF struct buf split = { 0 };

        add_packets(&body, bodies[(size_t)rand_r(&seed) % COUNT(bodies)].packets);
        body.memory[(size_t)rand_r(&seed) % buf_len(&body)] = "0a \n\0-"[rand_r(&seed) % 6];
        check(read_in_pieces(buf_span(&body), MIB, &whole) ==
                  read_in_pieces(buf_span(&body), 1 + (size_t)rand_r(&seed) % 50, &split),
              "round %d", round);
        assert_holds(&split, buf_span(&whole));
    }
}

static void gzip_hides_nothing_and_is_limited(void **state)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf members = { 0 };
    AUTO_BUF struct buf twice = { 0 };
    AUTO_BUF struct buf bomb = { 0 };
    AUTO_BUF struct buf refs = { 0 };

    assert_int_equal(read_in_pieces(SPAN("{}"), 1, &refs), PUSH_NONE);
    add_packets(&text, SPAN(MOVE "a||"));
    add_gzip(&members, SPAN(""));
    add_gzip(&members, buf_span(&text));
    assert_int_equal(read_in_pieces(buf_span(&members), 1, &refs), PUSH_MALFORMED);
    add_gzip(&twice, buf_span(&members));
    assert_int_equal(read_in_pieces(buf_span(&twice), 1, &refs), PUSH_MALFORMED);
    buf_clear(&text);
    add_repeated(&text, "0034shallow " ID, LIMIT_PUSH_COMMANDS_BYTES / 50);
    add_gzip(&bomb, buf_span(&text));
    assert_int_equal(read_in_pieces(buf_span(&bomb), MIB, &refs), PUSH_TOO_LARGE);
}

static void a_ref_in_a_url_is_found_in_any_spelling(void **state)
{
    static const struct {
        const char *method, *target, *field, *value;
        const char *ref; /* NULL if none is changed, and empty if it cannot be judged */
    } rows[] = {
        { "GET", "/a/raw/refs/heads/main/x?method=1" },
        { "POST", "/refs/heads/git-upload-pack" },
        { "PUT", "/docs/refs/index.md" },
        { "PATCH", "/git/refs/heads/a%2Fb?x", .ref = "refs/heads/a/b" },
        { "DELETE", "/a.git/refs/tags/v1", .ref = "refs/tags/v1" },
        { "DELETE", "/a.git/refs/", .ref = "" },
        { "PATCH", "/git/refs/heads/a/..%2Fmain", .ref = "" },
        { "PUT", "/a.git/REFS//%68eads/a", .ref = "" },
        { "LOCK", "/a.git/info/refs", .ref = "" },
        { "PUT", "/a.git/packed-refs", .ref = "" },
        { "POST", "/a.git/refs/heads/a?_method=PUT", .ref = "" },
        { "PATCH", "/git/refs/heads/a", "X_HTTP_Method_Override", "DELETE", "" },
        { "PUT", "/", "X-Rewrite-URL", "/a.git/refs/heads/a", "" },
        { "COPY", "/a", "Destination", "https://a.test/a.git/refs/heads/a", "" },
        { "COPY", "/a", "Destination", "https://a.test/b" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HEAD struct http_head head;
        AUTO_BUF struct buf ref = { 0 };
        enum ref_change change;

        http_head_init(&head);
        head.method = span_of(rows[i].method);
        head.target = span_of(rows[i].target);
        if (rows[i].field)
            http_head_add(&head, span_of(rows[i].field), span_of(rows[i].value));
        check(push_route_changes_ref(&head, &ref, &change) == (rows[i].ref != NULL), "row %zu", i);
        assert_holds(&ref, span_of(rows[i].ref));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_whole_valid_refs),
        cmocka_unit_test(commands_are_read_alike_in_any_pieces_and_in_gzip),
        cmocka_unit_test(a_damaged_body_reads_the_same_however_it_is_split),
        cmocka_unit_test(gzip_hides_nothing_and_is_limited),
        cmocka_unit_test(a_ref_in_a_url_is_found_in_any_spelling),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
