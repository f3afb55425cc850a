#include "base/json_scan.h"

#include "base/encoding.h"
#include "base/text.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define ESCAPE_LETTERS "\"\\/bfnrt"
#define ESCAPED_BYTES "\"\\/\b\f\n\r\t"
#define UNIT_BYTES (sizeof("\\u0000") - 1)

static bool eat_char(struct span *rest, char c)
{
    if (rest->len == 0 || rest->data[0] != c)
        return false;
    *rest = span_skip(*rest, 1);
    return true;
}

/* Takes `c` if it comes next after any blanks. */
static bool eat_sign(struct span *rest, char c)
{
    span_eat_all(rest, BLANKS);
    return eat_char(rest, c);
}

static bool take_string(struct span *rest, struct span *out)
{
    if (!eat_sign(rest, '"'))
        return false;
    for (size_t i = 0; i < rest->len && (uint8_t)rest->data[i] >= ' '; i++) {
        if (rest->data[i] == '"') {
            *out = span_head(*rest, i);
            *rest = span_skip(*rest, i + 1);
            return true;
        }
        if (rest->data[i] != '\\')
            continue;
        if (json_peek_unit(span_skip(*rest, i)) < 0 &&
            !(i + 1 < rest->len && ascii_in(rest->data[i + 1], ESCAPE_LETTERS)))
            return false;
        i++;
    }
    return false;
}

static bool eat_number(struct span *rest)
{
    eat_char(rest, '-');
    if (!eat_char(rest, '0') && span_eat_all(rest, DIGITS).len == 0)
        return false;
    if (eat_char(rest, '.') && span_eat_all(rest, DIGITS).len == 0)
        return false;
    if (!eat_char(rest, 'e') && !eat_char(rest, 'E'))
        return true;
    if (!eat_char(rest, '+'))
        eat_char(rest, '-');
    return span_eat_all(rest, DIGITS).len;
}

static bool take_other(struct span *rest, struct span *out)
{
    struct span start = *rest, word = span_word(start, "");

    if (span_among(word, "true false null"))
        *rest = span_skip(start, word.len);
    else if (!eat_number(rest))
        return false;
    *out = span_head(start, start.len - rest->len);
    return true;
}

static int take_value(struct json_scanner *scanner, struct json_token *out)
{
    struct span *rest = &scanner->rest;

    span_eat_all(rest, BLANKS);
    out->text = span_head(*rest, 1);
    scanner->has_value = !eat_char(rest, '{') && !eat_char(rest, '[');
    if (scanner->has_value) {
        out->type = span_is(out->text, "\"") ? JSON_TOKEN_STRING : JSON_TOKEN_OTHER;
        return (out->type == JSON_TOKEN_STRING ? take_string : take_other)(rest, &out->text) ? 1 : -EINVAL;
    }
    if (scanner->depth == JSON_SCAN_MAX_DEPTH)
        return -E2BIG;

    uint8_t *bits = &scanner->is_object[scanner->depth / 8], bit = (uint8_t)(1 << scanner->depth % 8);
    out->type = span_is(out->text, "{") ? JSON_TOKEN_OBJECT : JSON_TOKEN_ARRAY;
    *bits = out->type == JSON_TOKEN_OBJECT ? *bits | bit : *bits & (uint8_t)~bit;
    scanner->depth++;
    return 1;
}

int json_scan_next(struct json_scanner *scanner, struct json_token *out)
{
    struct span *rest = &scanner->rest;

    span_eat_all(rest, BLANKS);
    *out = (struct json_token){ JSON_TOKEN_END, SPAN(""), span_head(*rest, 1), scanner->depth };
    if (scanner->depth == 0)
        return !scanner->has_value ? take_value(scanner, out) : rest->len ? -EINVAL : 0;

    bool is_in_object = scanner->is_object[(scanner->depth - 1) / 8] >> (scanner->depth - 1) % 8 & 1;
    if (eat_char(rest, is_in_object ? '}' : ']')) {
        out->depth = --scanner->depth;
        scanner->has_value = true;
        return 1;
    }
    if ((scanner->has_value && !eat_char(rest, ',')) ||
        (is_in_object && !(take_string(rest, &out->key) && eat_sign(rest, ':'))))
        return -EINVAL;
    return take_value(scanner, out);
}

/* Takes the escape at the start of `rest`, and returns its code point. */
static uint32_t take_escape(struct span *rest)
{
    int unit = json_peek_unit(*rest), low = json_peek_unit(span_skip(*rest, UNIT_BYTES));

    if (unit < 0) {
        const char *letter = rest->len > 1 && rest->data[1] ? strchr(ESCAPE_LETTERS, rest->data[1]) : NULL;

        *rest = span_skip(*rest, 2);
        return letter ? (uint8_t)ESCAPED_BYTES[letter - ESCAPE_LETTERS] : 0xfffd;
    }
    *rest = span_skip(*rest, UNIT_BYTES);
    if (unit < 0xd800 || unit > 0xdfff)
        return (uint32_t)unit;
    if (unit > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return 0xfffd;
    *rest = span_skip(*rest, UNIT_BYTES);
    return (uint32_t)(0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00));
}

void json_unescape(struct buf *out, struct span text)
{
    while (text.len) {
        buf_add(out, span_take_until(&text, "\\"));
        if (text.len)
            utf8_add(out, take_escape(&text));
    }
}

bool json_text_is(struct span text, const char *wanted)
{
    for (; text.len && *wanted; wanted++)
        if (text.data[0] == '\\' ? take_escape(&text) != (uint8_t)*wanted : !eat_char(&text, *wanted))
            return false;
    return text.len == 0 && !*wanted;
}
