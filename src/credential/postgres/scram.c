#include "credential/postgres/scram.h"

#include "base/encoding.h"

#include <openssl/hmac.h>

#define BOUND_HEADER "p=tls-server-end-point,,"
#define FAULT_MALFORMED "its SCRAM message is malformed"
#define FAULT_MEMORY "the gateway is short of memory"

void scram_free(struct scram *scram)
{
    buf_free(&scram->channel);
    buf_free(&scram->nonce);
    buf_free(&scram->transcript);
    buf_free(&scram->salt);
    explicit_bzero(scram, sizeof(*scram));
}

static bool has_failed(const struct scram *scram)
{
    return scram->channel.failed || scram->nonce.failed || scram->transcript.failed || scram->salt.failed;
}

/* Takes the attribute `name` off the front of a message. False if another is there. */
static bool take(struct span *rest, const char *name, struct span *value)
{
    if (!span_starts(*rest, name))
        return false;
    *value = span_skip(span_next(rest, ','), strlen(name));
    return true;
}

static bool is_nonce(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((uint8_t)text.data[i] <= ' ' || (uint8_t)text.data[i] > '~')
            return false;
    return text.len;
}

static bool hmac(const uint8_t key[SALTED_KEY_BYTES], struct span text, uint8_t out[SALTED_KEY_BYTES])
{
    return HMAC(EVP_sha256(), key, SALTED_KEY_BYTES, (const uint8_t *)text.data, text.len, out, NULL);
}

/* What each side shows of its key, for one transcript. */
struct scram_evidence {
    uint8_t proof[SALTED_KEY_BYTES], signature[SALTED_KEY_BYTES];
};

static bool make_evidence(const struct scram *scram, const uint8_t key[SALTED_KEY_BYTES], struct scram_evidence *out)
{
    struct {
        uint8_t client[SALTED_KEY_BYTES], stored[SALTED_KEY_BYTES], server[SALTED_KEY_BYTES];
    } keys;
    struct span transcript = buf_span(&scram->transcript);
    bool is_made = !has_failed(scram) && hmac(key, SPAN("Client Key"), keys.client) &&
                   EVP_Digest(keys.client, SALTED_KEY_BYTES, keys.stored, NULL, EVP_sha256(), NULL) &&
                   hmac(keys.stored, transcript, out->proof) && hmac(key, SPAN("Server Key"), keys.server) &&
                   hmac(keys.server, transcript, out->signature);

    for (size_t i = 0; is_made && i < SALTED_KEY_BYTES; i++)
        out->proof[i] ^= keys.client[i];
    explicit_bzero(&keys, sizeof(keys));
    return is_made;
}

/* Adds what was written to `out` since it had `start` bytes to the transcript. */
static void record(struct scram *scram, const char *separator, struct buf *out, size_t start)
{
    buf_add_string(&scram->transcript, separator);
    buf_add(&scram->transcript, span_skip(buf_span(out), start));
    out->failed |= has_failed(scram);
}

void scram_write_hello(struct scram *scram, struct span nonce, struct span binding, bool is_bound, struct buf *out)
{
    const char *header = is_bound ? BOUND_HEADER : binding.len ? "y,," : "n,,";

    buf_add_string(&scram->channel, header);
    buf_add(&scram->channel, span_head(binding, is_bound ? binding.len : 0));
    buf_add(&scram->nonce, nonce);
    buf_add_string(out, header);

    /* Postgres takes the user from the startup packet. */
    size_t start = buf_len(out);
    buf_printf(out, "n=,r=%.*s", SPAN_ARG(nonce));
    record(scram, "", out, start);
}

const char *scram_read_challenge(struct scram *scram, struct span message)
{
    struct span rest = message, nonce, salt, count;
    uint64_t iterations;

    if (!take(&rest, "r=", &nonce) || !take(&rest, "s=", &salt) || !take(&rest, "i=", &count) || !is_nonce(nonce) ||
        !base64_decode(&scram->salt, salt) || buf_len(&scram->salt) == 0)
        return FAULT_MALFORMED;
    if (nonce.len <= buf_len(&scram->nonce) || !span_starts(nonce, buf_string(&scram->nonce)))
        return "its SCRAM challenge is not for this login";
    if (!span_to_number(count, SCRAM_MAX_ITERATIONS, &iterations) || iterations == 0)
        return "it asks for SCRAM iterations outside 1 to 1000000; lower scram_iterations, and set the password again";
    scram->iterations = (uint32_t)iterations;
    buf_clear(&scram->nonce);
    buf_add(&scram->nonce, nonce);
    buf_add_char(&scram->transcript, ',');
    buf_add(&scram->transcript, message);
    return has_failed(scram) ? FAULT_MEMORY : NULL;
}

void scram_write_proof(struct scram *scram, const uint8_t key[SALTED_KEY_BYTES], struct buf *out)
{
    struct scram_evidence evidence;
    size_t start = buf_len(out);

    buf_add_string(out, "c=");
    base64_encode(out, buf_span(&scram->channel));
    buf_printf(out, ",r=%s", buf_string(&scram->nonce));
    record(scram, ",", out, start);
    if (out->failed || !make_evidence(scram, key, &evidence)) {
        out->failed = true;
        return;
    }
    buf_add_string(out, ",p=");
    base64_encode(out, span_make(evidence.proof, SALTED_KEY_BYTES));
    memcpy(scram->awaited, evidence.signature, SALTED_KEY_BYTES);
}

static bool decode_digest(struct span text, uint8_t out[SALTED_KEY_BYTES])
{
    AUTO_BUF struct buf bytes = { 0 };

    if (!base64_decode(&bytes, text) || buf_len(&bytes) != SALTED_KEY_BYTES)
        return false;
    memcpy(out, buf_string(&bytes), SALTED_KEY_BYTES);
    return true;
}

bool scram_is_signed(const struct scram *scram, struct span message)
{
    uint8_t signature[SALTED_KEY_BYTES];
    struct span text;

    return take(&message, "v=", &text) && decode_digest(text, signature) &&
           CRYPTO_memcmp(signature, scram->awaited, SALTED_KEY_BYTES) == 0;
}

const char *scram_read_hello(struct scram *scram, struct span mechanism, struct span message, struct span binding)
{
    bool is_bound = binding.len && span_is(mechanism, SCRAM_BOUND);
    const char *header = is_bound ? BOUND_HEADER : span_starts(message, "y") ? "y,," : "n,,";
    struct span bare = span_skip(message, strlen(header)), rest = bare, user, nonce;

    if (!is_bound && !span_is(mechanism, SCRAM_PLAIN))
        return "it chose a way to log in that was not offered";
    if (!span_starts(message, header) || !take(&rest, "n=", &user) || !take(&rest, "r=", &nonce) || !is_nonce(nonce))
        return FAULT_MALFORMED;
    if (header[0] == 'y' && binding.len)
        return "it says that no channel binding was offered, though it was";
    buf_add_string(&scram->channel, header);
    buf_add(&scram->channel, span_head(binding, is_bound ? binding.len : 0));
    buf_add(&scram->nonce, nonce);
    buf_add(&scram->transcript, bare);
    return has_failed(scram) ? FAULT_MEMORY : NULL;
}

void scram_write_challenge(struct scram *scram, struct span nonce, struct span salt, uint32_t iterations,
                           struct buf *out)
{
    size_t start = buf_len(out);

    buf_add(&scram->nonce, nonce);
    buf_printf(out, "r=%s,s=", buf_string(&scram->nonce));
    base64_encode(out, salt);
    buf_printf(out, ",i=%u", iterations);
    record(scram, ",", out, start);
}

const char *scram_read_proof(struct scram *scram, struct span message)
{
    AUTO_BUF struct buf channel = { 0 };
    struct span last = span_take_last(&message, ','), rest = message, encoded, nonce, proof;

    if (!take(&rest, "c=", &encoded) || !take(&rest, "r=", &nonce) || !take(&last, "p=", &proof) ||
        !base64_decode(&channel, encoded) || !decode_digest(proof, scram->awaited))
        return FAULT_MALFORMED;
    if (!span_equal(buf_span(&channel), buf_span(&scram->channel)) || !span_equal(nonce, buf_span(&scram->nonce)))
        return "its SCRAM proof is for another login or another channel";
    buf_add_char(&scram->transcript, ',');
    buf_add(&scram->transcript, message);
    return has_failed(scram) ? FAULT_MEMORY : NULL;
}

bool scram_is_proved(const struct scram *scram, const uint8_t key[SALTED_KEY_BYTES], struct buf *out)
{
    struct scram_evidence evidence;
    bool is_made = make_evidence(scram, key, &evidence);

    out->failed |= !is_made;
    if (!is_made || CRYPTO_memcmp(evidence.proof, scram->awaited, SALTED_KEY_BYTES) != 0)
        return false;
    buf_add_string(out, "v=");
    base64_encode(out, span_make(evidence.signature, SALTED_KEY_BYTES));
    return true;
}
