#include "credential/github/search.h"

#include "base/encoding.h"
#include "base/text.h"
#include "credential/github/repositories.h"

/* The old syntax may take @NAME for user:NAME, which adds to the repositories. */
static bool widens(struct span text)
{
    return span_starts(text, "@") || span_contains_nocase(text, "repo:") || span_contains_nocase(text, "org:") ||
           span_contains_nocase(text, "user:") || span_contains_nocase(text, "owner:");
}

/* A server might end a word at one of Unicode's other spaces, and find an OR behind it. */
static bool starts_with_wide_space(struct span text)
{
    uint32_t c;

    return utf8_decode(text, &c) &&
           (c == 0x85 || c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200b) || c == 0x2028 || c == 0x2029 ||
            c == 0x202f || c == 0x205f || c == 0x3000 || c == 0xfeff);
}

/*
 * Takes a word, with the spaces of its quoted parts. False for quotes that a server could pair in another way, or that
 * hold brackets, which it might then count.
 */
static bool take_word(struct span *rest, struct span *word)
{
    bool is_quoted = false;
    size_t len = 0;

    for (; len < rest->len && (is_quoted || !ascii_in(rest->data[len], " ()")); len++) {
        char c = rest->data[len];

        if ((uint8_t)c < ' ' || ascii_in(c, "\\()") || (!is_quoted && starts_with_wide_space(span_skip(*rest, len))))
            return false;
        if (c != '"')
            continue;
        if (is_quoted ? len + 1 < rest->len && !ascii_in(rest->data[len + 1], " ,)")
                      : len && !ascii_in(rest->data[len - 1], ":,-"))
            return false;
        is_quoted = !is_quoted;
    }
    *word = span_head(*rest, len);
    *rest = span_skip(*rest, len);
    return !is_quoted;
}

bool github_search_is_confined(const struct spec *spec, struct span text)
{
    bool is_confined = false, may_take_next = false;
    size_t depth = 0;

    for (span_eat_all(&text, " "); text.len; span_eat_all(&text, " ")) {
        struct span word;

        if (span_eat(&text, "(")) {
            depth++;
            continue;
        }
        if (span_eat(&text, ")")) {
            if (depth-- == 0)
                return false;
            continue;
        }
        if (!take_word(&text, &word) || span_is(word, "NOT") || (depth == 0 && span_is_nocase(word, "or")))
            return false;
        if (widens(word)) {
            if (!span_eat(&word, "repo:") || !github_is_named_in_full(spec, word))
                return false;
            is_confined |= depth == 0 && !may_take_next;
        }
        may_take_next = span_is_nocase(word, "not") || span_is(word, "-") || ascii_in(word.data[word.len - 1], ":,");
    }
    return is_confined && depth == 0;
}

bool github_search_url_is_confined(const struct spec *spec, struct span query)
{
    AUTO_BUF struct buf encoded = { 0 };
    AUTO_BUF struct buf text = { 0 };
    size_t count = 0;

    /* Some servers end a parameter at a semicolon. */
    if (span_has(query, ';'))
        return false;
    FOR_EACH_PART (parameter, query, '&') {
        struct span value = parameter, name = span_next(&value, '=');

        if (!span_among(name, "q advanced_search order page per_page sort"))
            return false;
        if (span_is(name, "q") && count++ == 0)
            buf_add(&encoded, value);
    }
    buf_replace(&encoded, SPAN("+"), SPAN(" "));
    percent_decode(&text, buf_span(&encoded));
    return count == 1 && !encoded.failed && !text.failed && github_search_is_confined(spec, buf_span(&text));
}
