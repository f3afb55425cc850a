#include "base/span.h"

#include <stdlib.h>

int ascii_hex(char c)
{
    if (ascii_is_digit(c))
        return c - '0';
    c = ascii_lower(c);
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

bool span_equal_nocase(struct span a, struct span b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (ascii_lower(a.data[i]) != ascii_lower(b.data[i]))
            return false;
    return true;
}

bool span_is(struct span s, const char *string)
{
    return span_equal(s, span_of(string));
}

bool span_is_nocase(struct span s, const char *string)
{
    return span_equal_nocase(s, span_of(string));
}

bool span_starts(struct span s, const char *prefix)
{
    return span_is(span_head(s, strlen(prefix)), prefix);
}

bool span_ends(struct span s, const char *suffix)
{
    size_t len = strlen(suffix);

    return s.len >= len && span_is(span_skip(s, s.len - len), suffix);
}

bool span_has(struct span s, char c)
{
    return s.len && memchr(s.data, c, s.len);
}

bool span_contains(struct span s, struct span needle)
{
    return s.len && memmem(s.data, s.len, needle.data, needle.len);
}

bool span_contains_nocase(struct span s, const char *needle)
{
    struct span wanted = span_of(needle);

    for (size_t i = 0; i + wanted.len <= s.len; i++)
        if (span_equal_nocase(span_make(s.data + i, wanted.len), wanted))
            return true;
    return false;
}

static bool among(struct span s, const char *words, bool (*equal)(struct span, struct span))
{
    for (struct span rest = span_of(words); rest.len;)
        if (equal(s, span_next(&rest, ' ')))
            return true;
    return false;
}

bool span_among(struct span s, const char *words)
{
    return among(s, words, span_equal);
}

bool span_among_nocase(struct span s, const char *words)
{
    return among(s, words, span_equal_nocase);
}

bool span_eat(struct span *s, const char *prefix)
{
    size_t len = strlen(prefix);

    if (!span_is_nocase(span_head(*s, len), prefix))
        return false;
    *s = span_skip(*s, len);
    return true;
}

bool span_eat_ending(struct span *s, const char *endings)
{
    FOR_EACH_PART (ending, span_of(endings), ' ') {
        if (s->len >= ending.len && span_equal_nocase(span_skip(*s, s->len - ending.len), ending)) {
            s->len -= ending.len;
            return true;
        }
    }
    return false;
}

struct span span_eat_all(struct span *s, const char *set)
{
    struct span all = *s;

    while (s->len && ascii_in(s->data[0], set))
        *s = span_skip(*s, 1);
    return span_head(all, all.len - s->len);
}

struct span span_without_suffix(struct span s, const char *suffix)
{
    return span_ends(s, suffix) ? span_head(s, s.len - strlen(suffix)) : s;
}

struct span span_unquote(struct span s)
{
    bool is_quoted = s.len >= 2 && ascii_in(s.data[0], "\"'") && s.data[s.len - 1] == s.data[0];

    return is_quoted ? span_make(s.data + 1, s.len - 2) : s;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct span span_trim(struct span s)
{
    while (s.len && is_blank(s.data[0]))
        s = span_skip(s, 1);
    while (s.len && is_blank(s.data[s.len - 1]))
        s.len--;
    return s;
}

struct span span_next(struct span *rest, char separator)
{
    const char *at = rest->len ? memchr(rest->data, separator, rest->len) : NULL;
    struct span before = at ? span_head(*rest, (size_t)(at - rest->data)) : *rest;

    *rest = span_skip(*rest, before.len + 1);
    return before;
}

struct span span_next_of(struct span *rest, const char *separators)
{
    struct span before = span_until(*rest, separators);

    *rest = span_skip(*rest, before.len + 1);
    return before;
}

struct span span_take_last(struct span *rest, char separator)
{
    const char *at = rest->len ? memrchr(rest->data, separator, rest->len) : NULL;
    struct span last = at ? span_skip(*rest, (size_t)(at - rest->data) + 1) : *rest;

    rest->len = at ? (size_t)(at - rest->data) : 0;
    return last;
}

bool span_cut(struct span *rest, struct span mark, struct span *before)
{
    const char *at = rest->len && mark.len ? memmem(rest->data, rest->len, mark.data, mark.len) : NULL;

    if (!at)
        return false;
    if (before)
        *before = span_head(*rest, (size_t)(at - rest->data));
    *rest = span_skip(*rest, (size_t)(at - rest->data) + mark.len);
    return true;
}

struct span span_until(struct span s, const char *stop)
{
    size_t n = 0;

    while (n < s.len && !ascii_in(s.data[n], stop))
        n++;
    return span_head(s, n);
}

struct span span_take_until(struct span *rest, const char *stop)
{
    struct span taken = span_until(*rest, stop);

    *rest = span_skip(*rest, taken.len);
    return taken;
}

struct span span_word(struct span s, const char *signs)
{
    size_t n = 0;

    while (n < s.len && (ascii_is_alnum(s.data[n]) || ascii_in(s.data[n], signs)))
        n++;
    return span_head(s, n);
}

bool span_is_word(struct span s, const char *signs)
{
    return s.len && span_word(s, signs).len == s.len;
}

bool span_fits_in_header(struct span s)
{
    for (size_t i = 0; i < s.len; i++)
        if (((uint8_t)s.data[i] < ' ' && s.data[i] != '\t') || s.data[i] == 0x7f)
            return false;
    return true;
}

struct span span_last_line(struct span text)
{
    text = span_trim(text);
    return span_take_last(&text, '\n');
}

uint64_t span_hash(uint64_t hash, struct span s)
{
    for (size_t i = 0; i < s.len; i++)
        hash = (hash ^ (uint8_t)s.data[i]) * 0x100000001b3;
    return hash;
}

bool span_to_number(struct span s, uint64_t max, uint64_t *out)
{
    uint64_t value = 0;

    for (size_t i = 0; i < s.len; i++)
        if (!ascii_is_digit(s.data[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, s.data[i] - '0', &value))
            return false;
    if (s.len == 0 || value > max)
        return false;
    *out = value;
    return true;
}

bool span_copy(struct span s, char *out, size_t size)
{
    if (s.len >= size || span_has(s, '\0'))
        return false;
    if (s.len)
        memmove(out, s.data, s.len);
    out[s.len] = '\0';
    return true;
}

char *span_dup(struct span s)
{
    return strndup(s.len ? s.data : "", s.len);
}

bool span_glob(struct span pattern, struct span text, bool any_case)
{
    size_t p = 0, t = 0, after_star = 0, retry = 0;

    while (t < text.len) {
        if (p < pattern.len && pattern.data[p] == '*') {
            after_star = ++p;
            retry = t;
        } else if (p < pattern.len && (pattern.data[p] == text.data[t] ||
                                       (any_case && ascii_lower(pattern.data[p]) == ascii_lower(text.data[t])))) {
            p++;
            t++;
        } else if (after_star) {
            p = after_star;
            t = ++retry;
        } else {
            return false;
        }
    }
    while (p < pattern.len && pattern.data[p] == '*')
        p++;
    return p == pattern.len;
}
