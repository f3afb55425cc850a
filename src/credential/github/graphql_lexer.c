#include "credential/github/graphql_lexer.h"

#include "base/encoding.h"
#include "base/json_scan.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define BLOCK_QUOTE "\"\"\""
#define UNIT_BYTES (sizeof("\\u0000") - 1)
#define BRACED_MAX_DIGITS 8

static void skip_ignored(struct graphql_lexer *lexer)
{
    for (;;) {
        buf_add(lexer->plain, span_eat_all(&lexer->rest, " \t\r\n,"));
        if (span_eat(&lexer->rest, BYTE_ORDER_MARK))
            buf_add_char(lexer->plain, ' ');
        else if (span_starts(lexer->rest, "#"))
            span_take_until(&lexer->rest, "\r\n");
        else
            return;
    }
}

static bool eat_number(struct span *rest)
{
    span_eat(rest, "-");
    if (!span_eat(rest, "0") && span_eat_all(rest, DIGITS).len == 0)
        return false;
    if (span_eat(rest, ".") && span_eat_all(rest, DIGITS).len == 0)
        return false;
    if (span_eat(rest, "e")) {
        (void)(span_eat(rest, "+") || span_eat(rest, "-"));
        if (span_eat_all(rest, DIGITS).len == 0)
            return false;
    }
    return span_word(span_head(*rest, 1), "_.").len == 0;
}

static bool is_surrogate(uint32_t code_point)
{
    return code_point >= 0xd800 && code_point <= 0xdfff;
}

static bool take_braced_escape(struct span *rest, struct buf *out)
{
    struct span digits = span_eat_all(rest, DIGITS "abcdefABCDEF");
    uint32_t code_point = 0;

    if (digits.len == 0 || digits.len > BRACED_MAX_DIGITS || !span_eat(rest, "}"))
        return false;
    for (size_t i = 0; i < digits.len; i++)
        code_point = code_point * 16 + (uint32_t)ascii_hex(digits.data[i]);
    if (code_point > 0x10ffff || is_surrogate(code_point))
        return false;
    utf8_add(out, code_point);
    return true;
}

/* The escapes are JSON's, with "\u{...}" and without lone surrogates. */
static bool take_escape(struct span *rest, struct buf *out)
{
    int unit = json_peek_unit(*rest), low = json_peek_unit(span_skip(*rest, UNIT_BYTES));
    size_t len = unit < 0 ? 2 : is_surrogate((uint32_t)unit) ? 2 * UNIT_BYTES : UNIT_BYTES;

    if (span_starts(*rest, "\\u{")) {
        *rest = span_skip(*rest, strlen("\\u{"));
        return take_braced_escape(rest, out);
    }
    if (unit < 0 && (rest->len < 2 || !ascii_in(rest->data[1], "\"\\/bfnrt")))
        return false;
    if (len == 2 * UNIT_BYTES && (unit > 0xdbff || low < 0xdc00 || low > 0xdfff))
        return false;
    json_unescape(out, span_head(*rest, len));
    *rest = span_skip(*rest, len);
    return true;
}

static bool take_string(struct span *rest, struct buf *out)
{
    for (;;) {
        buf_add(out, span_take_until(rest, "\"\\\r\n"));
        if (!span_starts(*rest, "\\"))
            return span_eat(rest, "\"");
        if (!take_escape(rest, out))
            return false;
    }
}

/* The first line keeps its indent, and the others lose what they have in common. Blank lines at either end go. */
static void add_dedented(struct buf *out, struct span raw)
{
    size_t common = SIZE_MAX, kept = 0;

    for (struct span rest = span_skip(raw, span_until(raw, "\n").len); rest.len;) {
        struct span line = span_next(&rest, '\n');
        size_t indent = span_eat_all(&line, " \t").len;

        common = line.len ? MIN(common, indent) : common;
    }
    FOR_EACH_PART (line, raw, '\n') {
        bool is_blank = span_trim(line).len == 0;

        if (is_blank && kept == 0)
            continue;
        buf_add_string(out, kept ? "\n" : "");
        buf_add(out, line.data == raw.data ? line : span_skip(line, common));
        kept = is_blank ? kept : buf_len(out);
    }
    buf_truncate(out, kept);
}

static bool take_block_string(struct span *rest, struct buf *out)
{
    AUTO_BUF struct buf raw = { 0 };

    while (!span_eat(rest, BLOCK_QUOTE)) {
        if (rest->len == 0)
            return false;
        if (span_eat(rest, "\\" BLOCK_QUOTE)) {
            buf_add_string(&raw, BLOCK_QUOTE);
        } else if (span_eat(rest, "\r\n") || span_eat(rest, "\r")) {
            buf_add_char(&raw, '\n');
        } else {
            buf_add_char(&raw, rest->data[0]);
            *rest = span_skip(*rest, 1);
        }
    }
    add_dedented(out, buf_span(&raw));
    out->failed |= raw.failed;
    return true;
}

static enum graphql_token take_token(struct span *rest, struct buf *decoded)
{
    if (rest->len == 0)
        return GRAPHQL_TOKEN_END;
    if (span_eat(rest, BLOCK_QUOTE))
        return take_block_string(rest, decoded) ? GRAPHQL_TOKEN_STRING : GRAPHQL_TOKEN_FAULT;
    if (span_eat(rest, "\""))
        return take_string(rest, decoded) ? GRAPHQL_TOKEN_STRING : GRAPHQL_TOKEN_FAULT;
    if (span_eat(rest, "..."))
        return GRAPHQL_TOKEN_SIGN;

    char first = rest->data[0];
    if (first == '-' || ascii_is_digit(first))
        return eat_number(rest) ? GRAPHQL_TOKEN_NUMBER : GRAPHQL_TOKEN_FAULT;

    size_t len = span_word(*rest, "_").len;
    *rest = span_skip(*rest, MAX(len, 1));
    if (len)
        return len <= GRAPHQL_NAME_MAX_BYTES ? GRAPHQL_TOKEN_NAME : GRAPHQL_TOKEN_FAULT;
    return ascii_in(first, "!$():=@[]{}") ? GRAPHQL_TOKEN_SIGN : GRAPHQL_TOKEN_FAULT;
}

void graphql_lexer_next(struct graphql_lexer *lexer)
{
    if (lexer->token == GRAPHQL_TOKEN_FAULT)
        return;
    skip_ignored(lexer);
    buf_clear(&lexer->decoded);

    struct span written = lexer->rest;
    lexer->token = take_token(&lexer->rest, &lexer->decoded);
    written.len -= lexer->rest.len;
    lexer->text = lexer->token == GRAPHQL_TOKEN_STRING ? buf_span(&lexer->decoded) : written;
    if (span_starts(written, BLOCK_QUOTE)) {
        /* The spaces keep its quotes from joining those of a neighbour. */
        buf_add_string(lexer->plain, " \"");
        json_escape(lexer->plain, lexer->text);
        buf_add_string(lexer->plain, "\" ");
    } else {
        buf_add(lexer->plain, written);
    }
    lexer->plain->failed |= lexer->decoded.failed;
}
