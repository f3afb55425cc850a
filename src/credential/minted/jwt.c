#include "credential/minted/jwt.h"

#include "base/encoding.h"
#include "base/json_scan.h"

#define SIGNATURE_MIN_BYTES 16

static bool is_encoded_object(struct span part)
{
    return span_starts(part, "ey") && span_is_word(part, "-_=");
}

struct span jwt_signature(struct span value)
{
    struct span header = span_next(&value, '.'), claims = span_next(&value, '.');
    bool is_signed = value.len >= SIGNATURE_MIN_BYTES && span_is_word(value, "-_=");

    return is_signed && span_starts(header, "eyJ") && is_encoded_object(header) && is_encoded_object(claims) ? value
                                                                                                             : SPAN("");
}

void jwt_add_placeholder(struct buf *out, struct span jwt, struct span filler)
{
    size_t len = jwt_signature(jwt).len;

    buf_add(out, span_head(jwt, jwt.len - len));
    buf_add(out, filler);
    if (len < filler.len)
        len = (filler.len + 3) / 4 * 4;
    /* "A" is zero, which a strict decoder demands of the last digit's spare bits. */
    for (size_t i = filler.len; i < len; i++)
        buf_add_char(out, i + 1 < len && filler.len ? filler.data[i % filler.len] : 'A');
}

uint64_t jwt_expiry(struct span value)
{
    AUTO_BUF struct buf claims = { 0 };
    struct json_token token;
    uint64_t seconds;

    if (!jwt_signature(value).len)
        return 0;
    span_next(&value, '.');
    if (!base64_decode(&claims, span_next(&value, '.')))
        return 0;

    struct json_scanner scanner = { .rest = buf_span(&claims) };
    while (json_scan_next(&scanner, &token) == 1)
        if (token.depth == 1 && json_text_is(token.key, "exp"))
            return span_to_number(span_until(token.text, "."), UINT32_MAX, &seconds) ? seconds : 0;
    return 0;
}
