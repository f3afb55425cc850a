#include "gateway/scrub/encoded.h"

#include "gateway/limits.h"
#include "gateway/scrub/decoder.h"

#define ZLIB_CONST
#include <zlib.h>

#define INPUT_PIECE_BYTES (64 * KIB)
#define GZIP_WINDOW_BITS (16 + 15)
#define GZIP_MEMORY_LEVEL 8

struct encoded {
    struct decoder *decoder; /* NULL once the body has turned out not to decode */
    bool decoder_has_more;
    /* `raw_search` looks at the body's own bytes, since a header or a comment in the body decodes to nothing. */
    struct replace_stream decoded_search, raw_search;
    bool has_raw_match;
    struct buf held, decoded, searched;
    uint64_t decoded_bytes, searched_bytes;

    /* The first `held_bytes` that are held decode to no more than `decoded_bytes`. */
    struct {
        size_t held_bytes;
        uint64_t decoded_bytes;
    } mark;

    struct buf passed;     /* the last bytes that were released */
    size_t repeated_bytes; /* how many of `passed` the raw search has yet to give out again */

    bool may_rewrite; /* nothing has been released, and `searched` has the whole decoded body so far */
    bool is_rewriting;
    z_stream gzip;
};

struct encoded *encoded_new(struct span encoding, const struct replacer *replacer, bool may_rewrite)
{
    AUTO_FREE struct encoded *encoded = calloc(1, sizeof(*encoded));

    if (!encoded || !(encoded->decoder = decoder_new(encoding)))
        return NULL;
    encoded->decoded_search = encoded->raw_search = (struct replace_stream){ .replacer = replacer, .fixed = true };
    encoded->may_rewrite = may_rewrite;
    return TAKE(encoded);
}

void encoded_free(struct encoded *encoded)
{
    if (!encoded)
        return;
    if (encoded->is_rewriting)
        deflateEnd(&encoded->gzip);
    decoder_free(encoded->decoder);
    replace_stream_free(&encoded->decoded_search);
    replace_stream_free(&encoded->raw_search);
    buf_free(&encoded->held);
    buf_free(&encoded->passed);
    buf_free(&encoded->decoded);
    buf_free(&encoded->searched);
    free(encoded);
}

bool encoded_has_matched(const struct encoded *encoded)
{
    return encoded->decoded_search.replaced || encoded->raw_search.replaced || encoded->has_raw_match;
}

/* Packs the scrubbed body as gzip without compression, so that the length says nothing of the content. */
static int rewrite(struct encoded *encoded, bool is_last, struct buf *out)
{
    z_stream *gzip = &encoded->gzip;

    if (!encoded->is_rewriting && deflateInit2(gzip, Z_NO_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
                                               Z_DEFAULT_STRATEGY) != Z_OK)
        return -ENOMEM;
    encoded->is_rewriting = true;
    gzip->next_in = (const Bytef *)buf_string(&encoded->searched);
    gzip->avail_in = (uInt)buf_len(&encoded->searched);
    do {
        if (!(gzip->next_out = (Bytef *)buf_reserve(out, DECODER_PIECE_BYTES)))
            return -ENOMEM;
        gzip->avail_out = DECODER_PIECE_BYTES;
        if (deflate(gzip, is_last ? Z_FINISH : Z_SYNC_FLUSH) == Z_STREAM_ERROR)
            return -EBADMSG;
        buf_commit(out, DECODER_PIECE_BYTES - gzip->avail_out);
    } while (gzip->avail_out == 0);
    buf_clear(&encoded->searched);
    buf_clear(&encoded->held);
    return 0;
}

/* With `is_last`, nothing more will be decoded. */
static int search(struct encoded *encoded, struct span raw, bool is_last)
{
    size_t before = buf_len(&encoded->searched);

    replace_feed(&encoded->decoded_search, buf_span(&encoded->decoded), &encoded->searched);
    if (is_last)
        replace_flush(&encoded->decoded_search, &encoded->searched);
    encoded->decoded_bytes += buf_len(&encoded->decoded);
    encoded->searched_bytes += buf_len(&encoded->searched) - before;

    /* Only the raw search's count of matches is used, so its output goes to the spent `decoded`. */
    replace_feed(&encoded->raw_search, raw, &encoded->decoded);
    /* Bytes that the raw search holds back may be released regardless, so check them now as a whole text. */
    encoded->has_raw_match |=
        raw.len && replace_whole(encoded->raw_search.replacer, buf_span(&encoded->raw_search.held), &encoded->decoded);
    buf_clear(&encoded->decoded);
    buf_add(&encoded->held, raw);
    return encoded->held.failed || encoded->decoded.failed || encoded->searched.failed ? -ENOMEM : 0;
}

static void release_marked(struct encoded *encoded, struct buf *out)
{
    if (encoded->mark.held_bytes == 0 || encoded->mark.decoded_bytes > encoded->searched_bytes)
        return;

    struct span bytes = span_head(buf_span(&encoded->held), encoded->mark.held_bytes);
    size_t margin = replacer_margin(encoded->raw_search.replacer);

    buf_add(out, bytes);
    buf_add(&encoded->passed, span_skip(bytes, bytes.len - MIN(bytes.len, margin)));
    buf_consume(&encoded->passed, buf_len(&encoded->passed) - MIN(buf_len(&encoded->passed), margin));
    buf_consume(&encoded->held, encoded->mark.held_bytes);
    encoded->mark.held_bytes = 0;
    encoded->may_rewrite = false;
}

static int conclude_matched(struct encoded *encoded, bool is_last, struct buf *out)
{
    return encoded->may_rewrite ? rewrite(encoded, is_last, out) : -EPERM;
}

static int pass_as_archive(struct encoded *encoded, struct span bytes, bool is_last, struct buf *out)
{
    replace_feed(&encoded->raw_search, bytes, &encoded->decoded);
    if (is_last)
        replace_flush(&encoded->raw_search, &encoded->decoded);

    size_t repeated = MIN(encoded->repeated_bytes, buf_len(&encoded->decoded));
    encoded->repeated_bytes -= repeated;
    buf_add(out, span_skip(buf_span(&encoded->decoded), repeated));
    buf_clear(&encoded->decoded);
    return encoded->decoded.failed ? -ENOMEM : buf_status(out);
}

/* For a body that does not decode. The raw search restarts in `passed`, as a value may begin before `held`. */
static int stop_decoding(struct encoded *encoded, bool is_last, struct buf *out)
{
    const struct replacer *replacer = encoded->raw_search.replacer;
    int r = encoded->passed.failed ? -ENOMEM : search(encoded, SPAN(""), true);

    if (r < 0 || encoded->decoded_search.replaced || encoded->is_rewriting)
        return r < 0 ? r : -EPERM;
    decoder_free(TAKE(encoded->decoder));
    replace_stream_free(&encoded->raw_search);
    encoded->raw_search = (struct replace_stream){ .replacer = replacer, .fixed = true };
    encoded->repeated_bytes = buf_len(&encoded->passed);
    replace_feed(&encoded->raw_search, buf_span(&encoded->passed), &encoded->decoded);
    r = pass_as_archive(encoded, buf_span(&encoded->held), is_last, out);
    buf_free(&encoded->held);
    return r;
}

static int decode(struct encoded *encoded, struct span *in, struct buf *out)
{
    /* Drain the decoder before feeding it: only then is it known what the input so far decodes to. */
    struct span piece = span_head(*in, encoded->decoder_has_more ? 0 : INPUT_PIECE_BYTES), left = piece;
    int more = decoder_run(encoded->decoder, &left, &encoded->decoded);
    bool has_decoded = encoded->decoder_has_more || buf_len(&encoded->decoded);
    int r = more == -ENOMEM ? more : search(encoded, span_head(piece, piece.len - left.len), false);

    *in = span_skip(*in, piece.len - left.len);
    if (r < 0)
        return r;
    if (more < 0 || buf_len(&encoded->held) > LIMIT_UNSEARCHED_BYTES)
        return stop_decoding(encoded, false, out);
    encoded->decoder_has_more = more;
    if (encoded_has_matched(encoded))
        return (r = conclude_matched(encoded, false, out)) < 0 ? r : more;

    release_marked(encoded, out);
    if (has_decoded && !more && encoded->mark.held_bytes == 0) {
        encoded->mark.held_bytes = buf_len(&encoded->held);
        encoded->mark.decoded_bytes = encoded->decoded_bytes;
        release_marked(encoded, out);
    }
    encoded->may_rewrite &= buf_len(&encoded->searched) <= LIMIT_UNSEARCHED_BYTES;
    if (!encoded->may_rewrite)
        buf_clear(&encoded->searched);
    return out->failed ? -ENOMEM : more;
}

int encoded_run(struct encoded *encoded, struct span *in, struct buf *out)
{
    struct span piece = span_head(*in, INPUT_PIECE_BYTES);

    if (encoded->decoder)
        return decode(encoded, in, out);
    *in = span_skip(*in, piece.len);
    return pass_as_archive(encoded, piece, false, out);
}

int encoded_finish(struct encoded *encoded, struct buf *out)
{
    if (!encoded->decoder)
        return pass_as_archive(encoded, SPAN(""), true, out);
    if (!decoder_is_complete(encoded->decoder))
        return stop_decoding(encoded, true, out);

    int r = search(encoded, SPAN(""), true);
    if (r < 0 || encoded_has_matched(encoded))
        return r < 0 ? r : conclude_matched(encoded, true, out);
    buf_add(out, buf_span(&encoded->held));
    return buf_status(out);
}
