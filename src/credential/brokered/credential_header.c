#include "credential/brokered/credential_header.h"

#define CREDENTIAL_WORDS "authorization authorisation authentication authenticate authn authz oauth oauth2 cookie"
/* Each counts alone, or joined to one of the qualifiers before it, as in "apikey" and "accesstoken". */
#define JOINING_WORDS "auth key token secret"
#define QUALIFIERS \
    "access account admin api app application auth bearer client csrf developer license master private refresh " \
    "secret security service session subscription user xsrf"
/* With one of these, a key or a token names or describes something, as in "Idempotency-Key" and "X-Amz-Meta-Key". */
#define OTHER_USES \
    "cache continuation correlation cursor dedup dedupe deduplication idempotence idempotency idempotent kms label " \
    "lease lock message meta name next object ordering page pagination partition public redirect request routing row " \
    "shard sort surrogate sync tag tagging tags title trace url websocket"

static bool take_any_suffix(struct span *word, struct span suffixes)
{
    FOR_EACH_PART (suffix, suffixes, ' ') {
        if (word->len >= suffix.len && span_equal_nocase(span_skip(*word, word->len - suffix.len), suffix)) {
            word->len -= suffix.len;
            return true;
        }
    }
    return false;
}

static bool is_credential_word(struct span word)
{
    return span_among_nocase(word, CREDENTIAL_WORDS) ||
           (take_any_suffix(&word, SPAN(JOINING_WORDS)) && (word.len == 0 || take_any_suffix(&word, SPAN(QUALIFIERS))));
}

bool header_carries_credentials(struct span name)
{
    bool has_credential_word = false;

    /* Nearly every request has this header, so it skips the word lists. */
    if (span_is_nocase(name, "authorization"))
        return true;
    while (name.len) {
        struct span word = span_until(name, "-_.");

        name = span_skip(name, word.len + 1);
        if (span_among_nocase(word, OTHER_USES))
            return false;
        has_credential_word |= is_credential_word(word);
    }
    return has_credential_word;
}
