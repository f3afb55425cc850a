#include "spec/credential.h"

#define SCHEMES "Bearer Basic Token Bot Key ApiKey Api-Key OAuth SSWS DPoP Negotiate"

static bool is_scheme_like(struct span word)
{
    for (size_t i = 0; i < word.len; i++)
        if (!ascii_is_alpha(word.data[i]) && word.data[i] != '-')
            return false;
    return true;
}

struct span credential_bare(struct span value)
{
    struct span whole = span_trim(value), word = span_until(whole, " \t"), rest = span_trim(span_skip(whole, word.len));

    /* Many services have a scheme of their own. Before one long word, that cannot be the start of a passphrase. */
    bool is_one_key =
        rest.len >= CREDENTIAL_MIN_BYTES && rest.len > word.len && span_until(rest, " \t").len == rest.len;
    return rest.len && (span_among_nocase(word, SCHEMES) || (is_one_key && is_scheme_like(word))) ? rest : whole;
}
