/* A borrowed, bounded run of bytes: what every parser takes. Case and classes are ASCII, whatever the locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct span {
    const char *data;
    size_t len;
};

#define SPAN(literal) ((struct span){ "" literal, sizeof(literal) - 1 })
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* The arguments for "%.*s". */
#define SPAN_ARG(span) (int)(span).len, (span).data

static inline struct span span_make(const void *data, size_t len)
{
    return (struct span){ data, len };
}

/* NULL gives the empty span. */
static inline struct span span_of(const char *string)
{
    return string ? span_make(string, strlen(string)) : SPAN("");
}

/* span_head() and span_skip() clamp `n` to the span's length. */
static inline struct span span_head(struct span s, size_t n)
{
    return span_make(s.data, n < s.len ? n : s.len);
}

static inline struct span span_skip(struct span s, size_t n)
{
    return n < s.len ? span_make(s.data + n, s.len - n) : span_make(s.len ? s.data + s.len : s.data, 0);
}

static inline bool ascii_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_is_alpha(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static inline bool ascii_is_alnum(char c)
{
    return ascii_is_digit(c) || ascii_is_alpha(c);
}

static inline bool ascii_in(char c, const char *set)
{
    return c && strchr(set, c);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + 32 : c);
}

static inline char ascii_upper(char c)
{
    return (char)(c >= 'a' && c <= 'z' ? c - 32 : c);
}

/* The digit's value, or -1. */
int ascii_hex(char c);

bool span_equal(struct span a, struct span b);
bool span_equal_nocase(struct span a, struct span b);
bool span_is(struct span s, const char *string);
bool span_is_nocase(struct span s, const char *string);
bool span_starts(struct span s, const char *prefix);
bool span_ends(struct span s, const char *suffix);
bool span_has(struct span s, char c);
bool span_contains(struct span s, struct span needle);
bool span_contains_nocase(struct span s, const char *needle);
/* Whether all of `text` matches `pattern`, in which only "*" is special. */
bool span_glob(struct span pattern, struct span text, bool any_case);
/* Whether `s` is one of the space-separated `words`. */
bool span_among(struct span s, const char *words);
bool span_among_nocase(struct span s, const char *words);

/* Drops `prefix` from `s` if it is there, in any case. */
bool span_eat(struct span *s, const char *prefix);
/* Drops the first of the space-separated `endings` that `s` ends with, in any case. */
bool span_eat_ending(struct span *s, const char *endings);
/* Drops the leading bytes that are in `set`, and returns them. */
struct span span_eat_all(struct span *s, const char *set);
struct span span_without_suffix(struct span s, const char *suffix);
/* Returns `s` without the pair of single or double quotes around it, if it has such a pair. */
struct span span_unquote(struct span s);
/* Returns `s` without spaces, tabs and line ends at either end. */
struct span span_trim(struct span s);
/* Takes what precedes the first `separator` out of `rest`, with the separator; everything if there is none. */
struct span span_next(struct span *rest, char separator);
/* As span_next(), but splits at the first byte that is among `separators`. */
struct span span_next_of(struct span *rest, const char *separators);
/* As span_next(), but from the right: takes what follows the last `separator`. */
struct span span_take_last(struct span *rest, char separator);
/* Takes everything up to the end of the first `mark` out of `rest`, if there is one. `before` may be NULL. */
bool span_cut(struct span *rest, struct span mark, struct span *before);
/* Sets `part` to each span_next() of `text` in turn. */
#define FOR_EACH_PART(part, text, separator) \
    for (struct span part##_rest = (text), part; \
         part##_rest.len && ((part) = span_next(&part##_rest, separator), true);)
/* The leading bytes that are not in `stop`. */
struct span span_until(struct span s, const char *stop);
/* As span_until(), but also takes the returned bytes out of `rest`. */
struct span span_take_until(struct span *rest, const char *stop);
/* The leading bytes that are letters, digits or among `signs`. */
struct span span_word(struct span s, const char *signs);
/* Whether `s` is not empty, and has only letters, digits and bytes among `signs`. */
bool span_is_word(struct span s, const char *signs);
/* Whether `s` can stand in an HTTP field: no control byte but a tab. */
bool span_fits_in_header(struct span s);
/* The last line that is not blank, where a program that fails says why. */
struct span span_last_line(struct span text);

/* FNV-1a, continued from `hash`. It is for tables, and a guest can find collisions. */
#define SPAN_HASH_START 0xcbf29ce484222325ULL
uint64_t span_hash(uint64_t hash, struct span s);

/* Parses decimal digits. False if `s` is empty, has any other byte, or is more than `max`. */
bool span_to_number(struct span s, uint64_t max, uint64_t *out);
/* Copies with a terminator. False if it does not fit, or holds a NUL. */
bool span_copy(struct span s, char *out, size_t size);
char *span_dup(struct span s);
