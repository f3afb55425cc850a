/* A decoder gives a bounded piece at a time, never stalls, and gives the same however its input is split. */
#include "gateway/scrub/decoder.h"
#include "fuzz.h"

#define MAX_OUTPUT_BYTES (256 * KIB)

static bool decode(const char *name, struct span input, size_t step, struct buf *out)
{
    struct decoder *decoder = decoder_new(span_of(name));
    int r = 0;

    REQUIRE(decoder);
    for (; input.len && r == 0; input = span_skip(input, step)) {
        for (struct span piece = span_head(input, step); r > 0 || (r == 0 && piece.len);) {
            size_t before = buf_len(out);

            r = before > MAX_OUTPUT_BYTES ? -EFBIG : decoder_run(decoder, &piece, out);
            REQUIRE(buf_len(out) - before <= DECODER_PIECE_BYTES);
        }
    }
    bool is_whole = r == 0 && decoder_is_complete(decoder);
    decoder_free(decoder);
    return is_whole;
}

static void fuzz(struct span input)
{
    static const char *const names[] = { "gzip", "deflate", "br", "zstd" };
    uint8_t settings = take_byte(&input);
    const char *name = names[settings % COUNT(names)];
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };

    if (decode(name, input, SIZE_MAX, &whole) && decode(name, input, 1 + settings / COUNT(names), &pieces))
        REQUIRE(same(&whole, &pieces));
}
