#include "credential/foreign/field_name.h"

#include "base/macro.h"
#include "credential/brokered/credential_header.h"

/* Beside these words, a token or a key proves something about the client or the data, and opens no account. */
#define OTHER_PROOFS \
    "attestation captcha challenge cookie csrf csrftoken device encryption hcaptcha recaptcha requirements " \
    "sentinel session turnstile verification waf xsrf"
/* Last words that make a header a remark on a credential, as in Npm-Auth-Type and X-Auth-Email. */
#define REMARKS \
    "algorithm app client date email expires expiry flow hash id kind login md5 method mode nonce provider realm " \
    "region required scheme scope scopes sha256 sign signature source status tenant time timestamp ttl type user " \
    "username version"
/* The first two are of use only with a signature, which is judged. The others make a request idempotent. */
#define OTHER_FIELDS "x-amz-security-token x-amz-s3session-token x-amz-client-token x-amzn-client-token"

/* Every credential's name has one of these, and few others do, so most headers are spared the lists of words. */
static bool has_stem(struct span name)
{
    for (; name.len; name = span_skip(name, 1)) {
        char first = ascii_lower(name.data[0]);
        const char *stem = first == 'a'   ? "auth"
                           : first == 'k' ? "key"
                           : first == 't' ? "token"
                           : first == 's' ? "secret"
                           : first == 'c' ? "cookie"
                                          : NULL;

        if (stem && span_eat(&name, stem))
            return true;
    }
    return false;
}

enum field_role foreign_role_of_field(struct span name)
{
    struct span word = SPAN("");

    if (span_is_nocase(name, "authorization") || span_is_nocase(name, "x-api-key"))
        return FIELD_NAMES_ACCOUNT;
    if (span_is_nocase(name, "cookie"))
        return FIELD_COOKIES;
    if (!has_stem(name) || span_among_nocase(name, OTHER_FIELDS) || !header_carries_credentials(name))
        return FIELD_PLAIN;
    while (name.len)
        if (span_among_nocase(word = span_next_of(&name, "-_."), OTHER_PROOFS))
            return FIELD_MAY_CARRY;
    return span_among_nocase(word, REMARKS) ? FIELD_MAY_CARRY : FIELD_NAMES_ACCOUNT;
}

void foreign_drop_accounts(struct http_head *trailers)
{
    size_t kept = 0;

    for (size_t i = 0; i < trailers->field_count; i++)
        if (foreign_role_of_field(trailers->fields[i].name) != FIELD_NAMES_ACCOUNT)
            trailers->fields[kept++] = trailers->fields[i];
    trailers->field_count = kept;
}
