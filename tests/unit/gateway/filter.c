#include "gateway/scrub/filter.h"
#include "base/wire.h"
#include "gateway/limits.h"
#include "unit.h"

#include <brotli/encode.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

#define VALUE "sk-made-up"
#define STAND_IN "sk-hushbox"

/* "raw" is deflate without zlib's header. */
static const char *const encodings[] = { "gzip", "deflate", "raw", "br", "zstd" };

static const struct replacer *scrubber(void)
{
    static struct replacer *replacer;

    if (!replacer)
        assert_int_equal(replacer_add_all_forms(replacer = replacer_new(), SPAN(VALUE), SPAN(STAND_IN)), 0);
    return replacer;
}

static void add_encoded(struct buf *out, const char *encoding, struct span plain)
{
    size_t len = MIB;
    uint8_t *room = (uint8_t *)buf_reserve(out, len);
    const uint8_t *bytes = (const uint8_t *)plain.data;

    if (strcmp(encoding, "br") == 0) {
        assert_true(BrotliEncoderCompress(4, 22, BROTLI_MODE_GENERIC, plain.len, bytes, &len, room));
    } else if (strcmp(encoding, "zstd") == 0) {
        assert_false(ZSTD_isError(len = ZSTD_compress(room, len, bytes, plain.len, 1)));
    } else {
        z_stream zlib = { .next_in = bytes, .avail_in = (uInt)plain.len, .next_out = room, .avail_out = (uInt)len };
        int window = strcmp(encoding, "gzip") == 0 ? 31 : strcmp(encoding, "raw") == 0 ? -15 : 15;

        assert_int_equal(deflateInit2(&zlib, 6, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY), Z_OK);
        assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
        len = zlib.total_out;
        deflateEnd(&zlib);
    }
    buf_commit(out, len);
}

static void add_encoded_zeros(struct buf *out, const char *encoding, size_t len)
{
    AUTO_FREE char *zeros = calloc(1, len);

    add_encoded(out, encoding, span_make(zeros, len));
}

static struct filter decoding(const char *encoding, bool may_rewrite)
{
    struct span name = span_of(strcmp(encoding, "raw") ? encoding : "deflate");

    return (struct filter){ .stream = { scrubber(), .fixed = true },
                            .encoded = encoded_new(name, scrubber(), may_rewrite) };
}

static struct filter framed(enum framing framing)
{
    return (struct filter){ .stream = { scrubber(), .fixed = framing == FRAMING_GRPC }, .framing = framing };
}

struct outcome {
    int result;
    size_t total_bytes, most_bytes_at_once;
};

/* Feeds `step` bytes at a time, finishes, and frees the filter. `out` may be NULL. */
static struct outcome run(struct filter filter, struct span in, size_t step, struct buf *out)
{
    struct outcome outcome = { 0 };
    AUTO_BUF struct buf piece = { 0 };
    int r = 0;

    for (bool is_finished = false; r == 0 && !is_finished; in = span_skip(in, step)) {
        struct span given = span_head(in, step);

        is_finished = in.len == 0;
        do {
            buf_clear(&piece);
            r = is_finished ? filter_finish(&filter, &piece) : filter_run(&filter, &given, &piece);
            outcome.total_bytes += buf_len(&piece);
            outcome.most_bytes_at_once = MAX(outcome.most_bytes_at_once, buf_len(&piece));
            if (out)
                buf_add(out, buf_span(&piece));
        } while (r > 0 || (r == 0 && given.len));
    }
    filter_free(&filter);
    outcome.result = r;
    return outcome;
}

/* As much as can be decoded of what a guest was given. */
static void add_decoded(struct buf *out, const char *encoding, struct span encoded)
{
    struct decoder *decoder = decoder_new(span_of(strcmp(encoding, "raw") ? encoding : "deflate"));

    for (int r = 0; r > 0 || (r == 0 && encoded.len);)
        r = decoder_run(decoder, &encoded, out);
    decoder_free(decoder);
}

static void add_words(struct buf *out, size_t count, unsigned *seed)
{
    while (count--)
        buf_printf(out, "%x\n", (unsigned)rand_r(seed));
}

static void an_encoded_body_keeps_its_bytes_and_is_cut_before_a_value(void **state)
{
    unsigned seed = 1;

    for (size_t round = 0; round < 12 * COUNT(encodings); round++) {
        const char *encoding = encodings[round % COUNT(encodings)];
        bool has_value = round / COUNT(encodings) % 2;
        size_t step = (size_t)1 << rand_r(&seed) % 18;
        AUTO_BUF struct buf plain = { 0 };
        AUTO_BUF struct buf encoded = { 0 };
        AUTO_BUF struct buf out = { 0 };
        AUTO_BUF struct buf read = { 0 };

        add_words(&plain, (size_t)rand_r(&seed) % (step < 64 ? 300 : 30000), &seed);
        buf_add_string(&plain, has_value ? VALUE "\n" : "sk-other\n");
        add_words(&plain, 100, &seed);
        add_encoded(&encoded, encoding, buf_span(&plain));

        int r = run(decoding(encoding, false), buf_span(&encoded), step, &out).result;
        add_decoded(&read, encoding, buf_span(&out));
        check(r == (has_value ? -EPERM : 0), "round %zu", round);
        check(span_equal(buf_span(&out), span_head(buf_span(&encoded), has_value ? buf_len(&out) : SIZE_MAX)),
              "round %zu", round);
        check(span_contains(buf_span(&read), SPAN("sk")) == !has_value, "round %zu", round);
    }
}

static void a_value_is_found_across_members_and_in_what_decodes_to_nothing(void **state)
{
    static const char *const rows[] = { "gzip", "zstd" };
    AUTO_BUF struct buf skipped = { 0 };
    AUTO_BUF struct buf out = { 0 };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf encoded = { 0 };

        add_encoded(&encoded, rows[i], span_head(SPAN(VALUE), 5));
        add_encoded(&encoded, rows[i], span_skip(SPAN(VALUE), 5));
        assert_int_equal(run(decoding(rows[i], false), buf_span(&encoded), 1, &out).result, -EPERM);
        assert_int_equal(buf_len(&out), 0);
    }
    buf_printf(&skipped, "\x50\x2a\x4d\x18%c%c%c%c" VALUE, (int)strlen(VALUE), 0, 0, 0);
    assert_int_equal(run(decoding("zstd", false), buf_span(&skipped), 1, &out).result, -EPERM);
    assert_int_equal(buf_len(&out), 0);
}

static void gzip_that_was_asked_for_is_scrubbed_and_packed_again(void **state)
{
    AUTO_BUF struct buf encoded = { 0 };
    AUTO_BUF struct buf out = { 0 };
    AUTO_BUF struct buf read = { 0 };

    add_encoded(&encoded, "gzip", SPAN("key: " VALUE "\n"));
    assert_int_equal(run(decoding("gzip", true), buf_span(&encoded), SIZE_MAX, &out).result, 0);
    add_decoded(&read, "gzip", buf_span(&out));
    assert_holds(&read, SPAN("key: " STAND_IN "\n"));
}

static void what_is_not_as_its_label_says_passes_as_an_archive(void **state)
{
    for (size_t i = 0; i < COUNT(encodings); i++) {
        AUTO_BUF struct buf encoded = { 0 };

        add_encoded(&encoded, encodings[i], SPAN("some text\n"));
        buf_add_string(&encoded, "\xff\xff and a tail");
        for (size_t len = 1; len <= buf_len(&encoded); len++) {
            AUTO_BUF struct buf out = { 0 };

            check(run(decoding(encodings[i], false), span_head(buf_span(&encoded), len), 3, &out).result == 0,
                  "%zu bytes of %s", len, encodings[i]);
            assert_holds(&out, span_head(buf_span(&encoded), len));
        }

        AUTO_BUF struct buf out = { 0 };
        buf_add_string(&encoded, " " VALUE);
        run(decoding(encodings[i], false), buf_span(&encoded), 3, &out);
        check(span_ends(buf_span(&out), STAND_IN), "%s", encodings[i]);
    }
}

static void a_bomb_is_searched_a_piece_at_a_time(void **state)
{
    for (size_t i = 0; i < COUNT(encodings); i++) {
        AUTO(filter_free) struct filter filter = decoding(encodings[i], true);
        AUTO_BUF struct buf bomb = { 0 };
        AUTO_BUF struct buf out = { 0 };
        size_t calls = 0;

        add_encoded_zeros(&bomb, encodings[i], 16 * MIB);
        for (struct span rest = buf_span(&bomb); filter_run(&filter, &rest, &out) > 0 || rest.len;)
            calls++;
        check(filter_finish(&filter, &out) == 0 && calls >= 16 * MIB / DECODER_PIECE_BYTES - 1, "%s", encodings[i]);
        assert_holds(&out, buf_span(&bomb));
    }
}

static int decode_empty(struct span frame)
{
    struct decoder *decoder = decoder_new(SPAN("zstd"));
    AUTO_BUF struct buf out = { 0 };
    int r = 0;

    while (r == 0 && frame.len)
        r = decoder_run(decoder, &frame, &out);
    decoder_free(decoder);
    return r;
}

static void decoders_and_their_windows_are_limited(void **state)
{
    struct decoder *decoders[LIMIT_DECODERS];

    /* Empty frames that ask for windows of 16 and of 32 MiB. */
    assert_int_equal(decode_empty(SPAN("\x28\xb5\x2f\xfd\0\x70\1\0\0")), 0);
    assert_int_equal(decode_empty(SPAN("\x28\xb5\x2f\xfd\0\x78\1\0\0")), -EBADMSG);
    assert_null(decoder_new(SPAN("compress")));
    for (size_t i = 0; i < COUNT(decoders); i++)
        assert_non_null(decoders[i] = decoder_new(SPAN("GZip")));
    assert_null(decoder_new(SPAN("gzip")));
    for (size_t i = 0; i < COUNT(decoders); i++)
        decoder_free(decoders[i]);
}

static void frames_are_scrubbed_or_refused_at_every_border(void **state)
{
    static const struct {
        enum framing framing;
        struct span in, out; /* no `out` if refused */
    } rows[] = {
        { FRAMING_GRPC, BYTES("\0\0\0\0\x0a" VALUE "\0\0\0\0\0\x80\0\0\0\x0a" VALUE),
          BYTES("\0\0\0\0\x0a" STAND_IN "\0\0\0\0\0\x80\0\0\0\x0a" STAND_IN) },
        { FRAMING_GRPC, BYTES(VALUE) },
        { FRAMING_GRPC, BYTES("\0\0\0\0" VALUE " and so on") },
        { FRAMING_GRPC, BYTES("\0" VALUE " and so on") },
        { FRAMING_GRPC, BYTES("\1\0\0\0\x0a" VALUE) },
        { FRAMING_GRPC, BYTES("\0\0\0") },
        { FRAMING_WEBSOCKET, BYTES("\x81\x0a" VALUE "\x82\0"), BYTES("\x81\x0a" STAND_IN "\x82\0") },
        { FRAMING_WEBSOCKET, BYTES("\x82\x7f\0\0\0\0\0\0\0\x0a" VALUE), BYTES("\x82\x0a" STAND_IN) },
        { FRAMING_WEBSOCKET, BYTES("\1\7k sk-ma\x89\x0a" VALUE "\0\2de\x80\3-up"),
          BYTES("\1\2k \x89\x0a" STAND_IN "\x80\x0a" STAND_IN) },
        { FRAMING_WEBSOCKET, BYTES("\xc1\x0a" VALUE) },
        { FRAMING_WEBSOCKET, BYTES("\x80\x0a" VALUE) },
        { FRAMING_WEBSOCKET, BYTES("\1\1x\x81\1x") },
        { FRAMING_WEBSOCKET, BYTES("\x09\0") },
        { FRAMING_WEBSOCKET, BYTES("\x82\x7f\x80\0\0\0\0\0\0\0") },
        { FRAMING_WEBSOCKET, BYTES("\x89\x7e\0\x7e") },
        { FRAMING_WEBSOCKET, BYTES("\1\1x") },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t step = 1; step <= rows[i].in.len; step++) {
            AUTO_BUF struct buf out = { 0 };
            int r = run(framed(rows[i].framing), rows[i].in, step, &out).result;

            check(rows[i].out.len ? r == 0 && span_equal(buf_span(&out), rows[i].out) : r == -EBADMSG, "row %zu", i);
            check(!span_contains(buf_span(&out), SPAN(VALUE)), "row %zu", i);
        }
    }
}

static void add_event(struct buf *out, const char *payload)
{
    size_t start = buf_len(out);

    wire_put_u32(out, (uint32_t)strlen(payload) + 16);
    wire_put_u32(out, 0);
    wire_put_u32(out, (uint32_t)crc32(0, (const uint8_t *)buf_string(out) + start, 8));
    buf_add_string(out, payload);
    wire_put_u32(out, (uint32_t)crc32_z(0, (const uint8_t *)buf_string(out) + start, buf_len(out) - start));
}

static void an_aws_event_passes_at_once_and_with_a_true_crc(void **state)
{
    static const char *const payloads[][2] = {
        { "", "" }, { "a " VALUE, "a " STAND_IN }, { "sk-made", "sk-made" }, { VALUE "!", STAND_IN "!" }
    };
    struct filter filter = { .stream = { scrubber(), .fixed = true }, .framing = FRAMING_AWS_EVENTS };

    for (size_t i = 0; i < 40 * COUNT(payloads); i++) {
        AUTO_BUF struct buf in = { 0 };
        AUTO_BUF struct buf expected = { 0 };
        AUTO_BUF struct buf out = { 0 };
        size_t step = 1 + i / COUNT(payloads);

        add_event(&in, payloads[i % COUNT(payloads)][0]);
        add_event(&expected, payloads[i % COUNT(payloads)][1]);
        for (struct span rest = buf_span(&in); rest.len; rest = span_skip(rest, step))
            assert_int_equal(filter_run(&filter, (struct span[]){ span_head(rest, step) }, &out), 0);
        check(span_equal(buf_span(&out), buf_span(&expected)), "case %zu", i);
    }
    assert_int_equal(run(filter,
                         SPAN("\0\0\0\x0f"
                              "12345678"),
                         1, NULL)
                         .result,
                     -EBADMSG);
}

static void an_aws_event_cannot_split_a_value(void **state)
{
    struct filter filter = { .stream = { scrubber(), .fixed = true }, .framing = FRAMING_AWS_EVENTS };
    AUTO_BUF struct buf out = { 0 };

    assert_int_equal(run(filter,
                         SPAN("\0\0\0\x10"
                              "12345678" VALUE " and so on and on"),
                         1, &out)
                         .result,
                     -EBADMSG);
    assert_holds(&out, SPAN("\0\0\0\x10"
                            "12345678sk-m"));
}

static void a_chained_replacer_finds_the_values_of_both(void **state)
{
    struct replacer *own = replacer_new();

    assert_int_equal(
        replacer_add_all_forms(own, SPAN("a-signature-of-one-request"), SPAN("the-signature-of-the-guest")), 0);
    replacer_chain(own, scrubber());
    for (size_t step = 1; step < 60; step++) {
        AUTO_BUF struct buf out = { 0 };

        run((struct filter){ .stream = { own } }, SPAN(VALUE "a-signature-of-one-request " VALUE), step, &out);
        assert_holds(&out, SPAN(STAND_IN "the-signature-of-the-guest " STAND_IN));
    }
    replacer_free(own);
}

static void nothing_is_held_past_the_end_of_a_message(void **state)
{
    static const struct span rows[] = {
        [FRAMING_GRPC] = BYTES("\0\0\0\0\5sk-ma"),
        [FRAMING_WEBSOCKET] = BYTES("\x81\5sk-ma"),
    };

    for (enum framing framing = FRAMING_GRPC; framing <= FRAMING_WEBSOCKET; framing++) {
        AUTO(filter_free) struct filter filter = framed(framing);
        AUTO_BUF struct buf out = { 0 };
        struct span in = rows[framing];

        assert_int_equal(filter_run(&filter, &in, &out), 0);
        assert_holds(&out, rows[framing]);
    }
}

static void a_masked_frame_is_read_and_masked_again(void **state)
{
    AUTO_BUF struct buf in = { 0 };
    AUTO_BUF struct buf out = { 0 };

    buf_add_string(&in, "\x81\x8aMASK");
    for (size_t i = 0; i < strlen(VALUE); i++)
        buf_add_char(&in, (char)(VALUE[i] ^ "MASK"[i % 4]));
    assert_int_equal(run(framed(FRAMING_WEBSOCKET), buf_span(&in), 3, &out).result, 0);
    assert_true(buf_len(&out) == buf_len(&in) && span_starts(buf_span(&out), "\x81\x8a"));
    for (size_t i = 0; i < strlen(VALUE); i++)
        assert_int_equal(buf_string(&out)[6 + i] ^ buf_string(&out)[2 + i % 4], STAND_IN[i]);
}

static void a_long_websocket_frame_is_not_gathered(void **state)
{
    AUTO_BUF struct buf in = { 0 };

    buf_add_string(&in, "\x82\x7f");
    wire_put_u64(&in, 4 * MIB);
    add_repeated(&in, "0123456 89abcdef", 4 * MIB / 16);
    struct outcome outcome = run(framed(FRAMING_WEBSOCKET), buf_span(&in), SIZE_MAX, NULL);
    assert_true(outcome.result == 0 && outcome.total_bytes > 4 * MIB && outcome.most_bytes_at_once < MIB);
}

static struct outcome run_compressed_messages(const struct buf *message, size_t count, struct buf *out)
{
    struct filter filter = framed(FRAMING_GRPC);
    AUTO_BUF struct buf messages = { 0 };

    while (count--) {
        wire_put_u8(&messages, 1);
        wire_put_blob(&messages, buf_span(message));
    }
    span_copy(SPAN("br"), filter.message_encoding, sizeof(filter.message_encoding));
    return run(filter, buf_span(&messages), SIZE_MAX, out);
}

static void compressed_grpc_messages_are_inflated_one_at_a_time(void **state)
{
    AUTO_BUF struct buf small = { 0 };
    AUTO_BUF struct buf large = { 0 };
    AUTO_BUF struct buf too_large = { 0 };

    add_encoded(&small, "br", SPAN(VALUE));
    add_encoded_zeros(&large, "br", MIB);
    add_encoded_zeros(&too_large, "br", LIMIT_COMPRESSED_MESSAGE_BYTES + 1);

    AUTO_BUF struct buf out = { 0 };
    struct outcome outcome = run_compressed_messages(&large, 8, NULL);
    assert_true(outcome.result == 0 && outcome.total_bytes == 8 * (5 + MIB));
    assert_int_equal(outcome.most_bytes_at_once, 5 + MIB);
    assert_int_equal(run_compressed_messages(&too_large, 1, NULL).result, -EMSGSIZE);
    assert_int_equal(run_compressed_messages(&small, 2, &out).result, 0);
    assert_holds(&out, SPAN("\0\0\0\0\x0a" STAND_IN "\0\0\0\0\x0a" STAND_IN));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_encoded_body_keeps_its_bytes_and_is_cut_before_a_value),
        cmocka_unit_test(a_value_is_found_across_members_and_in_what_decodes_to_nothing),
        cmocka_unit_test(gzip_that_was_asked_for_is_scrubbed_and_packed_again),
        cmocka_unit_test(what_is_not_as_its_label_says_passes_as_an_archive),
        cmocka_unit_test(a_bomb_is_searched_a_piece_at_a_time),
        cmocka_unit_test(decoders_and_their_windows_are_limited),
        cmocka_unit_test(frames_are_scrubbed_or_refused_at_every_border),
        cmocka_unit_test(nothing_is_held_past_the_end_of_a_message),
        cmocka_unit_test(an_aws_event_passes_at_once_and_with_a_true_crc),
        cmocka_unit_test(an_aws_event_cannot_split_a_value),
        cmocka_unit_test(a_chained_replacer_finds_the_values_of_both),
        cmocka_unit_test(a_masked_frame_is_read_and_masked_again),
        cmocka_unit_test(a_long_websocket_frame_is_not_gathered),
        cmocka_unit_test(compressed_grpc_messages_are_inflated_one_at_a_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
