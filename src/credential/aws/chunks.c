#include "credential/aws/chunks.h"

#include <openssl/crypto.h>

#define CHUNK_MARK ";chunk-signature="
#define TRAILER_MARK "x-amz-trailer-signature:"
#define HASH_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

#define REASON_MALFORMED "its signed chunks are malformed or cut short"
#define REASON_FORGED "a chunk or its trailer is not signed with the placeholder that signed the request"

_Static_assert(LIMIT_AWS_CHUNK_BYTES / MIB == 16, "a reason names this");

static size_t total_bytes;

static void release_chunk(struct aws_chunks *chunks)
{
    total_bytes -= chunks->chunk_bytes;
    chunks->chunk_bytes = 0;
    /* Room that is no longer counted is not kept, unless it is of the usual size. */
    if (buf_len(&chunks->held) > 128 * KIB)
        buf_free(&chunks->held);
    buf_clear(&chunks->held);
}

void aws_chunks_free(struct aws_chunks *chunks)
{
    release_chunk(chunks);
    sigv4_key_wipe(&chunks->real.key);
    buf_free(&chunks->guest.signature);
    buf_free(&chunks->real.signature);
    buf_free(&chunks->line);
    buf_free(&chunks->held);
}

static void extend(struct aws_chain *chain, const struct aws_claim *claim, bool is_trailer, const struct buf *hash)
{
    AUTO_BUF struct buf text = { 0 };

    buf_printf(&text, SIGV4_ALGORITHM "-%s\n%s\n%s\n%s\n%s%s", is_trailer ? "TRAILER" : "PAYLOAD",
               buf_string(&claim->stamp), buf_string(&claim->scope), buf_string(&chain->signature),
               is_trailer ? "" : HASH_OF_NOTHING "\n", buf_string(hash));
    text.failed |= hash->failed;
    buf_clear(&chain->signature);
    sigv4_add_signature(&chain->signature, &chain->key, &text);
}

/* The line without its end, which is CRLF, or in a trailer may be LF. */
static struct span line_content(const struct aws_chunks *chunks)
{
    return span_without_suffix(span_without_suffix(buf_span(&chunks->line), "\n"), "\r");
}

/* Checks the signature that ends the line against what is held, and adds the line with the real one. */
static bool sign_line(struct aws_chunks *chunks, bool is_trailer, struct buf *out)
{
    struct span content = line_content(chunks), start = span_head(content, content.len - SIGV4_HEX_BYTES);
    AUTO_BUF struct buf hash = { 0 };

    sigv4_add_hash(&hash, buf_span(&chunks->held));
    hash.failed |= chunks->held.failed;
    extend(&chunks->guest, chunks->claim, is_trailer, &hash);
    extend(&chunks->real, chunks->claim, is_trailer, &hash);
    out->failed |= chunks->guest.signature.failed || chunks->real.signature.failed;
    if (out->failed ||
        CRYPTO_memcmp(start.data + start.len, buf_string(&chunks->guest.signature), SIGV4_HEX_BYTES) != 0)
        return false;
    buf_add(out, start);
    buf_add(out, buf_span(&chunks->real.signature));
    buf_add(out, span_skip(buf_span(&chunks->line), content.len));
    return true;
}

static const char *end_chunk(struct aws_chunks *chunks, struct buf *out)
{
    if (!sign_line(chunks, false, out))
        return REASON_FORGED;
    buf_add(out, buf_span(&chunks->held));
    chunks->place = chunks->chunk_bytes ? AWS_AFTER_CHUNK : chunks->has_trailer ? AWS_IN_TRAILER : AWS_AT_END;
    release_chunk(chunks);
    buf_clear(&chunks->line);
    return NULL;
}

static const char *begin_chunk(struct aws_chunks *chunks, struct buf *out)
{
    struct span rest = line_content(chunks), digits = span_eat_all(&rest, "0123456789abcdefABCDEF");
    size_t len = 0;

    if (digits.len == 0 || !span_eat(&rest, CHUNK_MARK) || rest.len != SIGV4_HEX_BYTES)
        return REASON_MALFORMED;
    for (size_t i = 0; i < digits.len; i++)
        if ((len = 16 * len + (size_t)ascii_hex(digits.data[i])) > LIMIT_AWS_CHUNK_BYTES)
            return "a signed chunk is past the limit of 16 MiB; send smaller ones";
    if (total_bytes + len > LIMIT_AWS_CHUNKS_BYTES)
        return "too many signed chunks are being held; send smaller ones, or fewer at once";
    total_bytes += chunks->chunk_bytes = len;
    chunks->place = AWS_IN_CHUNK;
    return len ? NULL : end_chunk(chunks, out);
}

/* The trailer's fields go on at once. The server believes them only if the signature follows. */
static const char *take_line(struct aws_chunks *chunks, struct buf *out)
{
    struct span content = line_content(chunks), signature = content;

    if (chunks->place == AWS_AT_CHUNK_LINE)
        return begin_chunk(chunks, out);
    if (chunks->place != AWS_AFTER_CHUNK && (chunks->trailer_bytes += buf_len(&chunks->line)) > LIMIT_AWS_TRAILER_BYTES)
        return REASON_MALFORMED;
    if (chunks->place != AWS_IN_TRAILER && content.len)
        return REASON_MALFORMED;
    if (span_eat(&signature, TRAILER_MARK)) {
        if (span_trim(signature).len != SIGV4_HEX_BYTES || !sign_line(chunks, true, out))
            return REASON_FORGED;
        chunks->place = AWS_AT_END;
    } else {
        if (content.len) {
            buf_add(&chunks->held, content);
            buf_add_char(&chunks->held, '\n');
        }
        buf_add(out, buf_span(&chunks->line));
    }
    if (chunks->place == AWS_AFTER_CHUNK)
        chunks->place = AWS_AT_CHUNK_LINE;
    buf_clear(&chunks->line);
    return NULL;
}

static const char *take_some(struct aws_chunks *chunks, struct span *in, struct buf *out)
{
    bool in_chunk = chunks->place == AWS_IN_CHUNK;
    struct span piece =
        span_head(*in, in_chunk ? chunks->chunk_bytes - buf_len(&chunks->held) : span_until(*in, "\n").len + 1);

    *in = span_skip(*in, piece.len);
    buf_add(in_chunk ? &chunks->held : &chunks->line, piece);
    out->failed |= chunks->held.failed || chunks->line.failed;
    if (out->failed)
        return NULL;
    if (in_chunk)
        return buf_len(&chunks->held) == chunks->chunk_bytes ? end_chunk(chunks, out) : NULL;
    if (buf_len(&chunks->line) > LIMIT_AWS_TRAILER_BYTES)
        return REASON_MALFORMED;
    return span_ends(piece, "\n") ? take_line(chunks, out) : NULL;
}

const char *aws_chunks_pass(struct aws_chunks *chunks, struct span in, bool is_last, struct buf *out)
{
    const char *reason = NULL;

    while (in.len && !reason && !out->failed)
        reason = take_some(chunks, &in, out);
    if (out->failed) /* which is for the caller to report */
        return NULL;
    return !reason && is_last && (chunks->place != AWS_AT_END || buf_len(&chunks->line)) ? REASON_MALFORMED : reason;
}
