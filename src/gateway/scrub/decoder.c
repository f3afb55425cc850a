#include "gateway/scrub/decoder.h"

#include "gateway/limits.h"

#include <brotli/decode.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

#define ZLIB_WINDOW_BITS 15
#define ZLIB_ANY_HEADER 32

struct decoder {
    enum {
        GZIP,
        DEFLATE,
        BROTLI,
        ZSTD
    } kind;
    z_stream zlib;
    bool zlib_is_open;
    BrotliDecoderState *brotli;
    ZSTD_DCtx *zstd;
    size_t zstd_wanted; /* how much input zstd wants to finish its current block */
    bool is_midway;
    bool has_ended; /* a stream has ended; gzip and zstd may go on with another member */
};

/* What one call of a library works on, and what it leaves. */
struct work {
    struct span in;
    char *out;
    size_t out_len;
};

static size_t decoder_count;

struct decoder *decoder_new(struct span name)
{
    struct decoder *decoder = NULL;

    if (!span_among_nocase(name, DECODER_NAMES) || decoder_count == LIMIT_DECODERS ||
        !(decoder = calloc(1, sizeof(*decoder))))
        return NULL;
    decoder_count++;
    decoder->kind = span_is_nocase(name, "br")        ? BROTLI
                    : span_is_nocase(name, "zstd")    ? ZSTD
                    : span_is_nocase(name, "deflate") ? DEFLATE
                                                      : GZIP;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    if (decoder->zlib_is_open)
        inflateEnd(&decoder->zlib);
    if (decoder->brotli)
        BrotliDecoderDestroyInstance(decoder->brotli);
    ZSTD_freeDCtx(decoder->zstd);
    decoder_count--;
    free(decoder);
}

/* run_zlib(), run_brotli() and run_zstd() return 1 at the end of a stream, 0 before the end, or -1. */

static int run_zlib(struct decoder *decoder, struct work *work)
{
    z_stream *zlib = &decoder->zlib;

    if (!decoder->zlib_is_open) {
        /* "deflate" is meant to have zlib's header, and often comes without. */
        uint8_t first = (uint8_t)work->in.data[0];
        bool is_raw = decoder->kind == DEFLATE && !((first & 0x0f) == Z_DEFLATED && first < 0x80);

        if (inflateInit2(zlib, is_raw ? -ZLIB_WINDOW_BITS : ZLIB_WINDOW_BITS + ZLIB_ANY_HEADER) != Z_OK)
            return -1;
        decoder->zlib_is_open = true;
    }
    zlib->next_in = (const Bytef *)work->in.data;
    zlib->avail_in = (uInt)MIN(work->in.len, MIB);
    zlib->next_out = (Bytef *)work->out;
    zlib->avail_out = DECODER_PIECE_BYTES;

    int status = inflate(zlib, Z_SYNC_FLUSH);
    work->in = span_skip(work->in, MIN(work->in.len, MIB) - zlib->avail_in);
    work->out_len = DECODER_PIECE_BYTES - zlib->avail_out;
    if (status == Z_STREAM_END)
        return inflateReset(zlib) == Z_OK ? 1 : -1;
    return status == Z_OK || status == Z_BUF_ERROR ? 0 : -1;
}

static int run_brotli(struct decoder *decoder, struct work *work)
{
    const uint8_t *in = (const uint8_t *)work->in.data;
    uint8_t *out = (uint8_t *)work->out;
    size_t in_left = work->in.len, room = DECODER_PIECE_BYTES;

    if (decoder->has_ended || (!decoder->brotli && !(decoder->brotli = BrotliDecoderCreateInstance(NULL, NULL, NULL))))
        return -1;
    BrotliDecoderResult result = BrotliDecoderDecompressStream(decoder->brotli, &in_left, &in, &room, &out, NULL);
    work->in = span_skip(work->in, work->in.len - in_left);
    work->out_len = DECODER_PIECE_BYTES - room;
    return result == BROTLI_DECODER_RESULT_ERROR ? -1 : result == BROTLI_DECODER_RESULT_SUCCESS;
}

static int run_zstd(struct decoder *decoder, struct work *work)
{
    /* Given more input, zstd would take the start of the next block and keep that undecoded. */
    ZSTD_inBuffer in = { work->in.data, MIN(work->in.len, MAX(decoder->zstd_wanted, 1)), 0 };
    ZSTD_outBuffer out = { work->out, DECODER_PIECE_BYTES, 0 };

    if (!decoder->zstd &&
        (!(decoder->zstd = ZSTD_createDCtx()) ||
         ZSTD_isError(ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, LIMIT_DECODER_WINDOW_LOG))))
        return -1;
    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);
    work->in = span_skip(work->in, in.pos);
    work->out_len = out.pos;
    decoder->zstd_wanted = result;
    return ZSTD_isError(result) ? -1 : result == 0;
}

int decoder_run(struct decoder *decoder, struct span *in, struct buf *out)
{
    if (in->len == 0 && !decoder->is_midway)
        return 0;

    struct work work = { *in, buf_reserve(out, DECODER_PIECE_BYTES), 0 };
    if (!work.out)
        return -ENOMEM;
    int r = (decoder->kind == BROTLI ? run_brotli : decoder->kind == ZSTD ? run_zstd : run_zlib)(decoder, &work);
    buf_commit(out, work.out_len);
    *in = work.in;
    if (r < 0)
        return -EBADMSG;
    decoder->is_midway = r == 0;
    decoder->has_ended |= r == 1;
    return decoder->is_midway && work.out_len == DECODER_PIECE_BYTES;
}

bool decoder_is_complete(const struct decoder *decoder)
{
    return !decoder->is_midway;
}
