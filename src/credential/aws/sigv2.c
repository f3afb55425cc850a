#include "credential/aws/sigv2.h"

#include "base/encoding.h"
#include "credential/aws/query.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

/* A bucket's name has at most 63 bytes. */
#define BUCKET_MAX_LABELS 32
/* The only parameters that this version signs. */
#define SUBRESOURCES \
    "accelerate acl analytics cors defaultObjectAcl delete inventory lifecycle location logging metrics notification " \
    "object-lock partNumber policy replication requestPayment response-cache-control response-content-disposition " \
    "response-content-encoding response-content-language response-content-type response-expires restore select " \
    "select-type storageClass tagging torrent uploadId uploads versionId versioning versions website"

unsigned sigv2_count_styles(const struct http_head *head)
{
    unsigned count = 0;

    for (struct span rest = head->authority; rest.len && count <= BUCKET_MAX_LABELS; count++)
        span_next(&rest, '.');
    return count;
}

/* Adds a header's values. A presigned URL may have them in its query instead. */
static void add_values(struct buf *out, const struct http_head *head, const struct aws_claim *claim, const char *name)
{
    size_t count = 0;

    for (size_t i = 0; i < head->field_count; i++)
        if (!head->fields[i].is_for_this_hop && span_is_nocase(head->fields[i].name, name))
            buf_printf(out, "%s%.*s", count++ ? "," : "", SPAN_ARG(span_trim(head->fields[i].value)));
    if (count == 0 && claim->is_presigned)
        aws_query_get(head, name, out);
    buf_add_char(out, '\n');
}

static void note_amz_name(struct strv *names, struct span name)
{
    if (!span_is_nocase(span_head(name, strlen("x-amz-")), "x-amz-") || strv_add(names, name) < 0)
        return;
    for (char *byte = names->items[names->count - 1]; *byte; byte++)
        *byte = ascii_lower(*byte);
}

static void add_amz_headers(struct buf *out, const struct http_head *head, const struct aws_claim *claim)
{
    AUTO_STRV struct strv names = { 0 };
    struct aws_parameter parameter;

    for (size_t i = 0; i < head->field_count; i++)
        if (!head->fields[i].is_for_this_hop)
            note_amz_name(&names, head->fields[i].name);
    for (struct span rest = aws_query_of(head); claim->is_presigned && aws_query_next(&rest, &parameter);)
        note_amz_name(&names, parameter.name);
    strv_sort(&names);
    for (size_t i = 0; i < names.count; i++) {
        if (i && strcmp(names.items[i - 1], names.items[i]) == 0)
            continue;
        buf_printf(out, "%s:", names.items[i]);
        add_values(out, head, claim, names.items[i]);
    }
    out->failed |= names.failed;
}

static void add_resource(struct buf *out, const struct http_head *head, unsigned bucket_labels)
{
    struct span host = head->authority;
    struct aws_parameter parameter;
    size_t count = 0;

    for (unsigned i = 0; i < bucket_labels; i++) {
        buf_add_char(out, i ? '.' : '/');
        buf_add(out, span_next(&host, '.'));
    }
    buf_add(out, span_until(head->target, "?"));
    FOR_EACH_PART (name, SPAN(SUBRESOURCES), ' ') {
        for (struct span rest = aws_query_of(head); aws_query_next(&rest, &parameter);) {
            if (!span_equal(parameter.name, name))
                continue;
            buf_add_char(out, count++ ? '&' : '?');
            percent_decode(out, parameter.whole);
        }
    }
}

void sigv2_add_text(struct buf *out, const struct http_head *head, const struct aws_claim *claim, unsigned style)
{
    buf_printf(out, "%.*s\n", SPAN_ARG(head->method));
    add_values(out, head, claim, "content-md5");
    add_values(out, head, claim, "content-type");
    if (claim->is_presigned)
        aws_query_get(head, "Expires", out);
    else if (!http_head_count(head, "x-amz-date"))
        buf_add(out, http_head_get(head, "date"));
    buf_add_char(out, '\n');
    add_amz_headers(out, head, claim);
    add_resource(out, head, style);
}

void sigv2_add_signature(struct buf *out, struct span secret, const struct buf *text)
{
    uint8_t digest[SHA_DIGEST_LENGTH] = { 0 };

    out->failed |= text->failed || !HMAC(EVP_sha1(), secret.data, (int)secret.len, (const uint8_t *)buf_string(text),
                                         buf_len(text), digest, NULL);
    base64_encode(out, span_make(digest, sizeof(digest)));
}
