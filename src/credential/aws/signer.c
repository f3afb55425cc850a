#include "credential/aws/signer.h"

#include "base/clock.h"
#include "credential/aws/query.h"
#include "credential/aws/sigv2.h"
#include "credential/aws/sigv4.h"
#include "spec/key_shapes.h"

#include <inttypes.h>
#include <openssl/crypto.h>

void aws_proof_free(struct aws_proof *proof)
{
    buf_free(&proof->placeholder);
    buf_free(&proof->payload);
}

static void add_text(struct buf *out, const struct http_head *head, const struct aws_claim *claim, unsigned style,
                     struct span payload)
{
    if (claim->scheme == AWS_SIGV2)
        sigv2_add_text(out, head, claim, style);
    else
        sigv4_add_text(out, head, claim, style, payload);
}

static void add_signature(struct buf *out, const struct aws_claim *claim, struct span secret, const struct buf *text)
{
    AUTO(sigv4_key_wipe) struct sigv4_key key = { 0 };

    if (claim->scheme == AWS_SIGV2) {
        sigv2_add_signature(out, secret, text);
    } else {
        sigv4_key_derive(&key, secret, claim);
        sigv4_add_signature(out, &key, text);
    }
}

static bool find_signing_key(struct hook_call *call, const struct aws_claim *claim, const struct buf *text,
                             struct buf *placeholder)
{
    FOR_EACH_AWS_KEY (key, call, buf_span(&claim->id)) {
        AUTO_BUF struct buf expected = { 0 };

        add_signature(&expected, claim, key.placeholder, text);
        call->head->scratch.failed |= expected.failed;
        if (!expected.failed && buf_len(&expected) == buf_len(&claim->signature) &&
            CRYPTO_memcmp(buf_string(&expected), buf_string(&claim->signature), buf_len(&expected)) == 0) {
            buf_add(placeholder, key.placeholder);
            return true;
        }
    }
    return false;
}

bool aws_verify(struct hook_call *call, const struct http_head *written, const struct aws_claim *claim,
                struct span payload, struct aws_proof *out)
{
    unsigned count = claim->scheme == AWS_SIGV2 ? sigv2_count_styles(written) : sigv4_count_styles(claim);
    AUTO_STRV struct strv tried = { 0 };

    for (out->style = 0; out->style < count; out->style++) {
        AUTO_BUF struct buf text = { 0 };

        /* For most requests, most styles come to the same. */
        add_text(&text, written, claim, out->style, payload);
        if (strv_has_span(&tried, buf_span(&text)))
            continue;
        if (find_signing_key(call, claim, &text, &out->placeholder)) {
            buf_add(&out->payload, payload);
            call->head->scratch.failed |= out->placeholder.failed || out->payload.failed;
            return true;
        }
        strv_add(&tried, buf_span(&text));
    }
    return false;
}

static void set_secret_field(struct http_head *head, const char *name, const struct buf *value)
{
    http_head_remove(head, name);
    http_head_add(head, span_of(name), http_head_keep(head, value));
    head->fields[head->field_count - 1].holds_secret = true;
}

/* A guest can presign with any placeholder, and must not get any secret into a URL by calling it an id or a token. */
static bool may_go_in_query(const struct spec_secret *secret)
{
    struct span name = span_of(secret->name);

    return (secret->places & PLACE_QUERY) || span_eat_ending(&name, "ACCESS_KEY_ID SESSION_TOKEN SECURITY_TOKEN");
}

/* Replaces `text` with the value that it is the placeholder of, if it is one. */
static bool swap_whole(struct hook_call *call, struct buf *text, bool in_query)
{
    const struct spec_secret *secret = aws_find_swapped(call, buf_span(text));
    AUTO_BUF struct buf advice = { 0 };

    if (!secret)
        return false;
    if (in_query && !may_go_in_query(secret)) {
        buf_printf(&advice, "the placeholder of %s went unswapped; if it belongs there, add --secret-in %s=query",
                   secret->name, secret->name);
        call->gateway->notice(call, buf_string(&advice));
        return false;
    }
    buf_clear(text);
    buf_add(text, secret_expose(secret->value));
    call->gateway->note_use(call, secret->name);
    return true;
}

/*
 * The key's own token replaces whatever the guest has, which may be from before a rotation. Returns the name of a
 * header that the guest did not send, and that must be signed too; or the empty span.
 */
static struct span put_token(struct hook_call *call, const struct aws_key *key, bool is_presigned)
{
    struct http_head *head = call->head;
    bool is_express =
        http_head_count(head, "x-amz-s3session-token") || aws_query_get(head, "x-amz-s3session-token", NULL);
    const char *field = is_express ? "x-amz-s3session-token" : "x-amz-security-token";
    bool had_field = http_head_count(head, field), in_query = is_presigned && !had_field;
    AUTO_BUF struct buf token = { 0 };

    if (key->token.len)
        buf_add(&token, key->token);
    else if (in_query)
        aws_query_get(head, field, &token);
    else
        buf_add(&token, http_head_get(head, field));

    bool is_real = key->token.len || swap_whole(call, &token, in_query);
    head->scratch.failed |= token.failed;
    if (!is_real && span_starts(buf_span(&token), KEY_SHAPES_PLACEHOLDER_MARK))
        (in_query ? aws_query_remove : http_head_remove)(head, field);
    else if (is_real && in_query)
        aws_query_set(head, is_express ? "X-Amz-S3session-Token" : "X-Amz-Security-Token", buf_span(&token));
    else if (is_real)
        set_secret_field(head, field, &token);
    return is_real && !in_query && !had_field ? span_of(field) : SPAN("");
}

static bool reaches_server(const struct http_head *head, struct span name)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (span_equal_nocase(head->fields[i].name, name))
            return !head->fields[i].is_for_this_hop;
    return span_among(name, "host :authority");
}

/* Leaves out the headers that the gateway has dropped, and takes in the one that it has added. */
static void update_signed_names(struct aws_claim *claim, const struct http_head *head, struct span added)
{
    AUTO_STRV struct strv names = { 0 };

    FOR_EACH_PART (name, buf_span(&claim->signed_names), ';')
        if (reaches_server(head, name))
            strv_add(&names, name);
    if (added.len && !strv_has_span(&names, added)) {
        strv_add(&names, added);
        strv_sort(&names);
    }
    buf_clear(&claim->signed_names);
    strv_join(&names, ";", &claim->signed_names);
    claim->signed_names.failed |= names.failed;
}

/* The guest's own expiry stands if it is sooner, so the server refuses a URL that is out of date. */
static void shorten_expiry(struct http_head *head, const struct aws_claim *claim)
{
    uint64_t latest = clock_wall_ms() / 1000 + LIMIT_AWS_SIGNATURE_SECONDS;
    AUTO_BUF struct buf number = { 0 };

    if (claim->expires_at <= latest)
        return;
    buf_printf(&number, "%" PRIu64, latest - claim->signed_at);
    aws_query_set(head, claim->scheme == AWS_SIGV2 ? "Expires" : "X-Amz-Expires", buf_span(&number));
    head->scratch.failed |= number.failed;
}

static void put_query_fields(struct http_head *head, const struct aws_claim *claim)
{
    AUTO_BUF struct buf credential = { 0 };

    shorten_expiry(head, claim);
    if (claim->scheme == AWS_SIGV2) {
        aws_query_set(head, "AWSAccessKeyId", buf_span(&claim->id));
        return;
    }
    buf_printf(&credential, "%s/%s", buf_string(&claim->id), buf_string(&claim->scope));
    aws_query_set(head, "X-Amz-Credential", buf_span(&credential));
    aws_query_set(head, "X-Amz-SignedHeaders", buf_span(&claim->signed_names));
    head->scratch.failed |= credential.failed;
}

static void put_signature(struct http_head *head, const struct aws_claim *claim, const struct buf *signature)
{
    AUTO_BUF struct buf value = { 0 };

    if (claim->is_presigned) {
        aws_query_set(head, claim->scheme == AWS_SIGV2 ? "Signature" : "X-Amz-Signature", buf_span(signature));
        return;
    }
    if (claim->scheme == AWS_SIGV2)
        buf_printf(&value, "AWS %s:", buf_string(&claim->id));
    else
        buf_printf(&value, SIGV4_ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=", buf_string(&claim->id),
                   buf_string(&claim->scope), buf_string(&claim->signed_names));
    buf_add(&value, buf_span(signature));
    set_secret_field(head, "authorization", &value);
}

void aws_sign(struct hook_call *call, const struct aws_key *key, struct aws_claim *claim, const struct aws_proof *proof,
              struct buf *signature)
{
    struct http_head *head = call->head;
    AUTO_BUF struct buf text = { 0 };

    call->gateway->note_use(call, key->owner);
    if (key->id.len) {
        buf_clear(&claim->id);
        buf_add(&claim->id, key->id);
    } else {
        swap_whole(call, &claim->id, claim->is_presigned);
    }

    struct span added = put_token(call, key, claim->is_presigned);
    update_signed_names(claim, head, added);
    if (claim->is_presigned)
        put_query_fields(head, claim);
    add_text(&text, head, claim, proof->style, buf_span(&proof->payload));
    add_signature(signature, claim, key->secret, &text);
    put_signature(head, claim, signature);
    call->gateway->scrub_from_reply(call, buf_span(signature), buf_span(&claim->signature));
    head->scratch.failed |= signature->failed || claim->id.failed || claim->signed_names.failed;
}
