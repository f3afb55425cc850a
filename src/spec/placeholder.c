#include "spec/placeholder.h"

#include "base/encoding.h"

/* 95 bits: no text contains a placeholder by chance. */
#define RANDOM_MIN_BYTES 16
#define MARK "hushbox"

static const char public_prefixes[] =
    "sk-ant-api03- sk-ant-admin01- sk-ant-oat01- sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk- "
    "sk_live_ sk_test_ rk_live_ rk_test_ pk_live_ pk_test_ whsec_ github_pat_ ghp_ gho_ ghu_ ghs_ ghr_ "
    "glpat- gldt- glrt- glsa_ glc_ xoxb- xoxp- xoxa- xoxr- xoxe- xapp- npm_ pypi- hf_ gsk_ xai- pplx- r8_ nvapi- "
    "tvly- AIza ya29. AKIA ASIA SG. dop_v1_ shpat_ shpss_ lin_api_ ntn_ dckr_pat_ hvs. sntrys_ sbp_ tskey-";

static struct span public_prefix(struct span value)
{
    struct span longest = SPAN("");

    for (struct span rest = span_of(public_prefixes); rest.len;) {
        struct span prefix = span_next(&rest, ' ');

        if (prefix.len > longest.len && prefix.len < value.len && span_equal(span_head(value, prefix.len), prefix))
            longest = prefix;
    }
    return longest;
}

int placeholder_make(const struct secret *secret, char **out)
{
    struct span prefix = public_prefix(secret_expose(secret));
    size_t len = secret_len(secret);
    AUTO_BUF struct buf text = { 0 };

    if (len < prefix.len + RANDOM_MIN_BYTES)
        while (len < prefix.len + strlen(MARK) + RANDOM_MIN_BYTES)
            len += 3;
    buf_add(&text, prefix);
    if (len >= prefix.len + strlen(MARK) + RANDOM_MIN_BYTES)
        buf_add_string(&text, MARK);
    while (buf_len(&text) < len && !text.failed) {
        uint8_t bytes[64];
        int r = random_fill(bytes, sizeof(bytes));

        if (r < 0)
            return r;
        for (size_t i = 0; i < sizeof(bytes) && buf_len(&text) < len; i++)
            if (bytes[i] % 64 < 62)
                buf_add_char(&text, base64_digit(bytes[i], false));
    }
    *out = buf_take_string(&text);
    return *out ? 0 : -ENOMEM;
}

bool placeholder_is_valid(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!percent_is_unreserved(text.data[i]))
            return false;
    return text.len >= RANDOM_MIN_BYTES && text.len <= SECRET_MAX_BYTES;
}

/* As in npm_config_userconfig, which only starts like a token. */
static bool is_words(struct span text)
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

bool credential_like_value(struct span text)
{
    struct span prefix = public_prefix(text);
    size_t run = 0, digits = 0;

    if (prefix.len && text.len >= prefix.len + RANDOM_MIN_BYTES && !is_words(span_skip(text, prefix.len)))
        return true;
    for (size_t i = 0; i < text.len; i++) {
        run = ascii_is_alnum(text.data[i]) ? run + 1 : 0;
        digits = run ? digits + ascii_is_digit(text.data[i]) : 0;
        if (run >= RANDOM_MIN_BYTES && digits >= 2 && digits < run)
            return true;
    }
    return false;
}

bool credential_like_entry(struct span name, struct span value)
{
    struct span after_scheme = span_skip(value, span_until(value, "/").len + 2), host = span_until(after_scheme, "/");

    if (value.len == 0 || span_contains(value, SPAN("{{")))
        return false;
    if (span_contains(value, SPAN("://")) && span_has(host, '@') && span_has(span_until(host, "@"), ':'))
        return true;
    while (name.len)
        if (span_among_nocase(span_next(&name, '_'), "key apikey token secret password passwd pass pat credentials"))
            return true;
    return public_prefix(value).len && credential_like_value(value);
}
