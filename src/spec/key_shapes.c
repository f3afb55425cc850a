#include "spec/key_shapes.h"

#define SCHEMES "Bearer Basic Token Bot Key ApiKey Api-Key OAuth SSWS DPoP Negotiate"
/* The least that must follow the prefix of a well-known key. */
#define KEY_MIN_BYTES 16
#define PEM_SAMPLE_BYTES 256
#define WORD_MAX_BYTES 19
/* A change is a step between letters and digits, or to upper case. Random text has one for about every two bytes. */
#define WORD_MAX_CHANGES 2
#define WORDS_MAX_CHANGES 4

static const char public_prefixes[] =
    "sk-ant-api03- sk-ant-admin01- sk-ant-oat01- sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk- "
    "sk_live_ sk_test_ rk_live_ rk_test_ pk_live_ pk_test_ whsec_ github_pat_ ghp_ gho_ ghu_ ghs_ ghr_ "
    "glpat- gldt- glrt- glsa_ glc_ xoxb- xoxp- xoxa- xoxr- xoxe- xapp- npm_ pypi- hf_ gsk_ xai- pplx- r8_ nvapi- "
    "tvly- AIza ya29. AKIA ASIA SG. dop_v1_ shpat_ shpss_ lin_api_ ntn_ dckr_pat_ hvs. sntrys_ sbp_ tskey-";

struct span key_shapes_prefix(struct span value)
{
    struct span longest = SPAN("");

    FOR_EACH_PART (prefix, span_of(public_prefixes), ' ')
        if (prefix.len > longest.len && prefix.len < value.len && span_equal(span_head(value, prefix.len), prefix))
            longest = prefix;
    return longest;
}

static bool is_scheme_like(struct span word)
{
    for (size_t i = 0; i < word.len; i++)
        if (!ascii_is_alpha(word.data[i]) && word.data[i] != '-')
            return false;
    return true;
}

struct span key_shapes_bare(struct span value)
{
    struct span whole = span_trim(value);

    if (!span_has(whole, ' ') && !span_has(whole, '\t'))
        return whole;

    struct span word = span_until(whole, " \t"), rest = span_trim(span_skip(whole, word.len));
    /* Many services have a scheme of their own. A word before one long word is a scheme, not a passphrase's start. */
    bool is_one_key =
        rest.len >= KEY_SHAPES_MIN_BYTES && rest.len > word.len && span_until(rest, " \t").len == rest.len;
    return rest.len && (span_among_nocase(word, SCHEMES) || (is_one_key && is_scheme_like(word))) ? rest : whole;
}

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

bool key_shapes_is_words(struct span text)
{
    size_t len = 0, changes = 0, all_changes = 0;
    bool has_digit = false;

    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];

        if (!ascii_is_alnum(c)) {
            len = changes = 0;
            has_digit = false;
            continue;
        }
        bool is_change = len++ && (ascii_is_digit(c) != ascii_is_digit(text.data[i - 1]) ||
                                   (is_lower(text.data[i - 1]) && !is_lower(c)));
        changes += is_change;
        all_changes += is_change;
        has_digit |= ascii_is_digit(c);
        if (changes > WORD_MAX_CHANGES || len > WORD_MAX_BYTES || (has_digit && len >= KEY_MIN_BYTES))
            return false;
    }
    return all_changes <= WORDS_MAX_CHANGES;
}

/* Tells a name such as npm_config_userconfig, which merely starts like a token, from a key. */
static bool is_snake_case(struct span text)
{
    bool has_lower = false, has_upper = false;

    for (size_t i = 0; i < text.len; i++) {
        if (!ascii_is_alpha(text.data[i]) && text.data[i] != '_')
            return false;
        has_lower |= text.data[i] != ascii_upper(text.data[i]);
        has_upper |= text.data[i] != ascii_lower(text.data[i]);
    }
    return span_has(text, '_') && has_lower != has_upper;
}

bool key_shapes_like_value(struct span text)
{
    struct span prefix = key_shapes_prefix(text);
    size_t run = 0, digits = 0;

    if (prefix.len && text.len >= prefix.len + KEY_MIN_BYTES && !is_snake_case(span_skip(text, prefix.len)))
        return true;
    for (size_t i = 0; i < text.len; i++) {
        run = ascii_is_alnum(text.data[i]) ? run + 1 : 0;
        digits = run ? digits + ascii_is_digit(text.data[i]) : 0;
        if (run >= KEY_MIN_BYTES && digits >= 2 && digits < run)
            return true;
    }
    return false;
}

static bool is_prefixed_key(struct span token)
{
    struct span prefix = token.len > KEY_MIN_BYTES ? key_shapes_prefix(token) : SPAN("");
    struct span rest = span_skip(token, prefix.len);

    if (!prefix.len || rest.len < KEY_MIN_BYTES || span_starts(prefix, "pk_") ||
        span_starts(rest, KEY_SHAPES_PLACEHOLDER_MARK))
        return false;
    /* AWS key ids are in capitals and may have no digit, so they could pass for words. */
    if (span_among(prefix, "AKIA ASIA"))
        return span_word(rest, "").len >= KEY_MIN_BYTES;
    return !key_shapes_is_words(rest);
}

static bool is_jwt(struct span token)
{
    struct span header = span_next(&token, '.'), claims = span_next(&token, '.');

    return span_starts(header, "eyJ") && span_starts(claims, "eyJ") && token.len >= KEY_MIN_BYTES;
}

static bool find_private_key(struct span text, const char *end_of_label, struct span *key)
{
    if (!span_cut(&text, span_of(end_of_label), NULL))
        return false;
    *key = text;
    return !key_shapes_is_words(span_head(*key, PEM_SAMPLE_BYTES));
}

bool key_shapes_find_key(struct span text, struct span *key)
{
    for (struct span rest = text; rest.len;) {
        struct span token = span_word(rest, "-_.");

        *key = token;
        if (is_prefixed_key(token) || is_jwt(token))
            return true;
        rest = span_skip(rest, token.len + 1);
        if (!span_is_nocase(token, "Bearer"))
            continue;
        *key = span_word(rest, "-_.~+/=");
        if (key->len >= KEY_MIN_BYTES && !key_shapes_is_words(*key) &&
            !span_contains(*key, SPAN(KEY_SHAPES_PLACEHOLDER_MARK)))
            return true;
    }
    return find_private_key(text, "PRIVATE KEY-----", key) || find_private_key(text, "PRIVATE KEY BLOCK-----", key);
}
