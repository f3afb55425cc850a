#include "credential/aws/sigv4.h"

#include "base/encoding.h"
#include "credential/aws/query.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

enum path_style {
    PATH_AS_WRITTEN,   /* S3's clients, which have encoded it once */
    PATH_ENCODED_ANEW, /* S3 itself, which decodes it first */
    PATH_NORMALISED,   /* the other services: without dots and double slashes, and encoded a second time */
    PATH_ENCODED_AGAIN,
    PATH_STYLE_COUNT
};

enum query_style {
    QUERY_ENCODED_ANEW,
    QUERY_PLUS_IS_SPACE,
    QUERY_ONLY_SORTED,
    QUERY_AS_WRITTEN,
    QUERY_STYLE_COUNT
};

static bool mac(struct span key, struct span text, uint8_t out[SHA256_DIGEST_LENGTH])
{
    return HMAC(EVP_sha256(), key.data, (int)key.len, (const uint8_t *)text.data, text.len, out, NULL);
}

void sigv4_key_derive(struct sigv4_key *key, struct span secret, const struct aws_claim *claim)
{
    AUTO_BUF struct buf last = { 0 };

    buf_add_string(&last, "AWS4");
    buf_add(&last, secret);
    FOR_EACH_PART (part, buf_span(&claim->scope), '/') {
        last.failed |= !mac(buf_span(&last), part, key->bytes);
        buf_clear(&last);
        buf_add(&last, span_make(key->bytes, sizeof(key->bytes)));
    }
    key->failed = last.failed;
}

void sigv4_key_wipe(struct sigv4_key *key)
{
    explicit_bzero(key->bytes, sizeof(key->bytes));
}

static void add_hex(struct buf *out, const uint8_t digest[SHA256_DIGEST_LENGTH])
{
    char digits[SIGV4_HEX_BYTES + 1];

    hex_encode(digits, span_make(digest, SHA256_DIGEST_LENGTH));
    buf_add_string(out, digits);
}

void sigv4_add_hash(struct buf *out, struct span bytes)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };

    out->failed |= !SHA256((const uint8_t *)bytes.data, bytes.len, digest);
    add_hex(out, digest);
}

void sigv4_add_signature(struct buf *out, const struct sigv4_key *key, const struct buf *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };

    out->failed |=
        key->failed || text->failed || !mac(span_make(key->bytes, sizeof(key->bytes)), buf_span(text), digest);
    add_hex(out, digest);
}

static void add_normalised(struct buf *out, struct span path)
{
    FOR_EACH_PART (segment, path, '/') {
        struct span kept = buf_span(out);

        if (span_is(segment, "..")) {
            span_take_last(&kept, '/');
            buf_truncate(out, kept.len);
        } else if (segment.len && !span_is(segment, ".")) {
            buf_printf(out, "/%.*s", SPAN_ARG(segment));
        }
    }
    if (buf_len(out) == 0 || span_ends(path, "/"))
        buf_add_char(out, '/');
}

static void add_path(struct buf *out, struct span path, enum path_style style)
{
    AUTO_BUF struct buf plain = { 0 };

    if (style == PATH_AS_WRITTEN)
        buf_add(out, path);
    else if (style == PATH_ENCODED_ANEW)
        percent_decode(&plain, path);
    else if (style == PATH_NORMALISED)
        add_normalised(&plain, path);
    else
        buf_add(&plain, path);
    percent_encode_except(out, buf_span(&plain), "/");
    out->failed |= plain.failed;
}

static void add_component(struct buf *out, struct span text, enum query_style style)
{
    if (style == QUERY_ONLY_SORTED) {
        buf_add(out, text);
        return;
    }
    for (int escaped; text.len; text = span_skip(text, escaped < 0 ? 1 : 3)) {
        escaped = percent_peek(text);

        char byte = (char)(escaped >= 0                                          ? escaped
                           : text.data[0] == '+' && style == QUERY_PLUS_IS_SPACE ? ' '
                                                                                 : text.data[0]);
        percent_encode(out, span_make(&byte, 1));
    }
}

static void add_query(struct buf *out, struct span query, enum query_style style, bool is_presigned, bool omits_token)
{
    AUTO_STRV struct strv pairs = { 0 };
    AUTO_BUF struct buf text = { 0 };
    struct aws_parameter parameter;

    while (aws_query_next(&query, &parameter)) {
        if ((is_presigned && aws_parameter_is(&parameter, "X-Amz-Signature")) ||
            (omits_token && aws_parameter_is(&parameter, "X-Amz-Security-Token")))
            continue;
        if (style != QUERY_AS_WRITTEN) {
            /* A space is below every byte of a target, so the pairs sort by name and then by value. */
            add_component(&text, parameter.name, style);
            buf_add_char(&text, ' ');
            add_component(&text, parameter.value, style);
        }
        strv_add(&pairs, style == QUERY_AS_WRITTEN ? parameter.whole : buf_span(&text));
        buf_clear(&text);
    }
    if (style != QUERY_AS_WRITTEN)
        strv_sort(&pairs);
    strv_join(&pairs, "&", &text);
    buf_replace(&text, SPAN(" "), SPAN("="));
    buf_add(out, buf_span(&text));
    out->failed |= pairs.failed || text.failed;
}

static void add_header(struct buf *out, const struct http_head *head, struct span name)
{
    size_t count = 0;

    buf_printf(out, "%.*s:", SPAN_ARG(name));
    for (size_t i = 0; i < head->field_count; i++) {
        if (!span_equal_nocase(head->fields[i].name, name))
            continue;
        buf_add_string(out, count++ ? "," : "");
        for (struct span rest = span_trim(head->fields[i].value); rest.len;) {
            buf_add(out, span_take_until(&rest, " \t"));
            buf_add_string(out, span_eat_all(&rest, " \t").len ? " " : "");
        }
    }
    if (count == 0 && span_among(name, "host :authority"))
        buf_add(out, head->authority);
    buf_add_char(out, '\n');
}

/* In a URL for IoT, the session token is added after signing. That doubles the styles. */
unsigned sigv4_count_styles(const struct aws_claim *claim)
{
    return PATH_STYLE_COUNT * QUERY_STYLE_COUNT * (claim->is_presigned ? 2 : 1);
}

void sigv4_add_text(struct buf *out, const struct http_head *head, const struct aws_claim *claim, unsigned style,
                    struct span payload)
{
    unsigned first_path = aws_claim_is_for_s3(claim) ? PATH_AS_WRITTEN : PATH_NORMALISED;
    AUTO_BUF struct buf request = { 0 };

    buf_printf(&request, "%.*s\n", SPAN_ARG(head->method));
    add_path(&request, span_until(head->target, "?"), (first_path + style) % PATH_STYLE_COUNT);
    buf_add_char(&request, '\n');
    add_query(&request, aws_query_of(head), style / PATH_STYLE_COUNT % QUERY_STYLE_COUNT, claim->is_presigned,
              style >= PATH_STYLE_COUNT * QUERY_STYLE_COUNT);
    buf_add_char(&request, '\n');
    FOR_EACH_PART (name, buf_span(&claim->signed_names), ';')
        add_header(&request, head, name);
    buf_printf(&request, "\n%s\n%.*s", buf_string(&claim->signed_names), SPAN_ARG(payload));

    buf_printf(out, SIGV4_ALGORITHM "\n%s\n%s\n", buf_string(&claim->stamp), buf_string(&claim->scope));
    sigv4_add_hash(out, buf_span(&request));
    out->failed |= request.failed;
}
