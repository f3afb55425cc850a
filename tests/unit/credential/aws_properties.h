/* What holds of AWS's parsers for any input. The unit test and the fuzzer share it. */
#pragma once

#include "credential/aws/chunks.h"
#include "credential/aws/errors.h"
#include "credential/aws/export.h"
#include "credential/aws/query.h"
#include "credential/aws/sigv2.h"

/* The example of a chunked upload in S3's manual. */
#define EXAMPLE_SECRET "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
#define EXAMPLE_STAMP "20130524T000000Z"
#define EXAMPLE_SCOPE "20130524/us-east-1/s3/aws4_request"
#define EXAMPLE_SEED "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9"

/* A target, and then "name:value" on each further line. */
static inline void read_request(struct span text, struct http_head *head)
{
    http_head_init(head);
    head->method = SPAN("PUT");
    head->authority = SPAN("s3.amazonaws.com");
    head->target = span_next(&text, '\n');
    while (text.len && head->field_count < LIMIT_HEAD_FIELDS) {
        struct span value = span_next(&text, '\n'), name = span_next(&value, ':');

        http_head_add(head, name, value);
    }
}

/* The guest has signed as in the example, and `secret` signs anew. Returns why the body is refused, or NULL. */
static inline const char *pass_chunks(struct span body, bool has_trailer, const char *secret, size_t step,
                                      struct buf *out)
{
    AUTO_AWS_CLAIM struct aws_claim claim = { 0 };
    AUTO(aws_chunks_free) struct aws_chunks chunks = { &claim, .has_trailer = has_trailer };
    const char *reason = NULL;

    buf_add_string(&claim.stamp, EXAMPLE_STAMP);
    buf_add_string(&claim.scope, EXAMPLE_SCOPE);
    buf_add_string(&chunks.guest.signature, EXAMPLE_SEED);
    buf_add_string(&chunks.real.signature, EXAMPLE_SEED);
    sigv4_key_derive(&chunks.guest.key, SPAN(EXAMPLE_SECRET), &claim);
    sigv4_key_derive(&chunks.real.key, span_of(secret), &claim);
    for (; body.len && !reason; body = span_skip(body, step))
        reason = aws_chunks_pass(&chunks, span_head(body, step), false, out);
    return reason ? reason : aws_chunks_pass(&chunks, SPAN(""), true, out);
}

/* With the same key on both sides, what passes is a start of the body, and all of it unless that is refused. */
static inline bool chunks_are_sound(struct span body, bool has_trailer, size_t step)
{
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };
    bool is_refused = pass_chunks(body, has_trailer, EXAMPLE_SECRET, SIZE_MAX, &whole);

    return is_refused == !!pass_chunks(body, has_trailer, EXAMPLE_SECRET, step, &pieces) &&
           span_equal(buf_span(&whole), buf_span(&pieces)) &&
           span_equal(buf_span(&whole), is_refused ? span_head(body, buf_len(&whole)) : body);
}

/* No guest can add a line to the text that is signed, and a parameter that is set is then the only one. */
static inline bool request_is_sound(struct span text, unsigned style)
{
    AUTO_HEAD struct http_head head;
    AUTO_AWS_CLAIM struct aws_claim claim = { 0 };
    AUTO_BUF struct buf signed_text = { 0 };
    AUTO_BUF struct buf value = { 0 };
    size_t lines = 0;

    read_request(text, &head);
    aws_claim_read(&head, &claim);
    aws_error_form_of(&head, &claim);
    if (claim.scheme == AWS_SIGV2)
        sigv2_add_text(&signed_text, &head, &claim, style % sigv2_count_styles(&head));
    if (claim.scheme == AWS_SIGV4) {
        sigv4_add_text(&signed_text, &head, &claim, style % sigv4_count_styles(&claim), SPAN(SIGV4_UNSIGNED_PAYLOAD));
        FOR_EACH_PART (line, buf_span(&signed_text), '\n')
            lines += line.len != 0;
    }
    if (span_has(head.target, '\0')) /* which no engine lets in */
        return true;
    aws_query_set(&head, "Signature", SPAN("a&b= +%"));
    return (claim.scheme != AWS_SIGV4 || lines == 4) && aws_query_get(&head, "signature", &value) == 1 &&
           span_is(buf_span(&value), "a&b= +%");
}

static inline bool export_is_sound(struct span text)
{
    AUTO_AWS_EXPORT struct aws_export key = { 0 };
    AUTO_AWS_EXPORT struct aws_export again = { 0 };
    AUTO_BUF struct buf written = { 0 };

    if (!aws_export_read(text, &key))
        return true;
    aws_export_write(&key, &written);
    return aws_export_read(buf_span(&written), &again) && span_equal(buf_span(&key.id), buf_span(&again.id)) &&
           span_equal(buf_span(&key.secret), buf_span(&again.secret)) &&
           span_equal(buf_span(&key.token), buf_span(&again.token));
}

static inline bool error_is_sound(struct span text)
{
    AUTO_BUF struct buf body = { 0 };

    buf_add(&body, text);
    aws_error_drop_bytes(&body);
    for (struct span rest = buf_span(&body); span_cut(&rest, SPAN("<CanonicalRequestBytes>"), NULL);)
        if (span_until(rest, "<").len)
            return false;
    return true;
}
