#include "credential/aws/export.h"

#include "base/encoding.h"
#include "base/json_scan.h"

static struct buf *find_member(struct aws_export *key, struct span name)
{
    if (json_text_is(name, "AccessKeyId"))
        return &key->id;
    if (json_text_is(name, "SecretAccessKey"))
        return &key->secret;
    return json_text_is(name, "SessionToken") || json_text_is(name, "Token") ? &key->token : NULL;
}

bool aws_export_read(struct span text, struct aws_export *out)
{
    struct json_scanner scanner = { .rest = text };
    struct json_token token;
    bool has_secret = false;
    int r;

    if (!span_starts(text, "{"))
        return false;
    while ((r = json_scan_next(&scanner, &token)) > 0) {
        struct buf *member = token.type == JSON_TOKEN_STRING ? find_member(out, token.key) : NULL;

        if (!member || token.text.len == 0)
            continue;
        if (buf_len(member))
            return false;
        json_unescape(member, token.text);
        has_secret |= member == &out->secret;
    }
    return r == 0 && has_secret;
}

void aws_export_write(const struct aws_export *key, struct buf *out)
{
    buf_add_string(out, "{\"AccessKeyId\":\"");
    json_escape(out, buf_span(&key->id));
    buf_add_string(out, "\",\"SecretAccessKey\":\"");
    json_escape(out, buf_span(&key->secret));
    buf_add_string(out, "\",\"SessionToken\":\"");
    json_escape(out, buf_span(&key->token));
    buf_add_string(out, "\"}");
    out->failed |= aws_export_has_failed(key);
}

void aws_export_free(struct aws_export *key)
{
    buf_free(&key->id);
    buf_free(&key->secret);
    buf_free(&key->token);
}
