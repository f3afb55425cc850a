/* An encoded body keeps its own bytes, and what a guest can decode of them never has the value. */
#include "scrubbing.h"

#define MAX_DECODED_BYTES (256 * KIB)

static bool decode(struct span name, struct span input, struct buf *out)
{
    struct decoder *decoder = decoder_new(name);

    for (int r = 0; buf_len(out) < MAX_DECODED_BYTES && (r > 0 || (r == 0 && input.len));)
        r = decoder_run(decoder, &input, out);
    decoder_free(decoder);
    return buf_len(out) < MAX_DECODED_BYTES;
}

static void fuzz(struct span input)
{
    static const char *const names[] = { "gzip", "deflate", "br", "zstd" };
    uint8_t settings = take_byte(&input);
    struct span name = span_of(names[settings % COUNT(names)]);
    bool may_rewrite = settings % 8 == 4;
    AUTO_BUF struct buf decoded = { 0 };
    AUTO_BUF struct buf out = { 0 };

    if (!decode(name, input, &decoded))
        return;

    struct filter filter = { .stream = { scrubber(), .fixed = true },
                             .encoded = encoded_new(name, scrubber(), may_rewrite) };
    int r = filter_all(&filter, input, 1 + settings / 8U, &out);
    REQUIRE(r == 0 || r == -EPERM);
    REQUIRE(r < 0 || may_rewrite || buf_len(&out) == input.len);
    buf_clear(&decoded);
    decode(name, buf_span(&out), &decoded);
    REQUIRE(!span_contains(buf_span(&decoded), SPAN(VALUE)) && !span_contains(buf_span(&out), SPAN(VALUE)));
}
