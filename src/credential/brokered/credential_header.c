#include "credential/brokered/credential_header.h"

#include "base/encoding.h"

#define CREDENTIAL_WORDS "authorization authorisation authentication authenticate authn authz oauth oauth2 cookie"
/* Each counts alone, or joined to one of the qualifiers before it, as in "apikey" and "accesstoken". */
#define JOINING_WORDS "auth key token secret"
#define QUALIFIERS \
    "access account admin api app application auth bearer client csrf developer license master private refresh " \
    "secret security service session subscription user xsrf"
/* Beside any of these words, "key" or "token" is no credential, as in "Idempotency-Key" and "X-Amz-Meta-Key". */
#define OTHER_USES \
    "cache continuation correlation cursor dedup dedupe deduplication idempotence idempotency idempotent kms label " \
    "lease lock message meta name next object ordering page pagination partition public redirect request routing row " \
    "shard sort surrogate sync tag tagging tags title trace url websocket"

static bool is_credential_word(struct span word)
{
    return span_among_nocase(word, CREDENTIAL_WORDS) ||
           (span_eat_ending(&word, JOINING_WORDS) && (word.len == 0 || span_eat_ending(&word, QUALIFIERS)));
}

bool header_carries_credentials(struct span name)
{
    bool has_credential_word = false;

    /* Nearly every request has this header, so it skips the word lists. */
    if (span_is_nocase(name, "authorization"))
        return true;
    while (name.len) {
        struct span word = span_next_of(&name, "-_.");

        if (span_among_nocase(word, OTHER_USES))
            return false;
        has_credential_word |= is_credential_word(word);
    }
    return has_credential_word;
}

bool header_takes_secret(struct span name, const struct spec_secret *secret)
{
    /* The server answers Sec-WebSocket-Key with its hash, in which no scrubbing would find the value. */
    if (span_is_nocase(name, "sec-websocket-key") || span_is_nocase(name, "host"))
        return false;
    for (size_t i = 0; i < secret->headers.count; i++)
        if (span_is_nocase(name, secret->headers.items[i]))
            return true;
    return header_carries_credentials(name);
}

struct span header_open(const struct http_field *field, struct buf *login)
{
    struct span digits = field->value;

    if (span_eat(&digits, "Basic ") && base64_decode(login, digits))
        return buf_span(login);
    buf_clear(login);
    return field->value;
}

void header_put_swapped(struct http_head *head, struct http_field *field, const struct buf *swapped, bool is_basic)
{
    AUTO_BUF struct buf basic = { 0 };

    if (is_basic) {
        buf_add_string(&basic, "Basic ");
        base64_encode(&basic, buf_span(swapped));
        basic.failed |= swapped->failed;
    }
    field->value = http_head_keep(head, is_basic ? &basic : swapped);
    field->holds_secret = true;
}
