/* What must hold of the terminal's filter for any input. The unit test and the fuzzer share it. */
#pragma once

#include "base/text.h"
#include "cli/terminal/filter.h"

#define OWN_LINE "hushbox: a line"

/*
 * The whole life of a filter. `seed` chooses where the input is split; 0 leaves it whole, and 1 gives single bytes.
 * Our own line comes after `line_at` bytes.
 */
static inline void filter_in_pieces(struct span input, size_t line_at, uint32_t seed, struct buf *out)
{
    struct terminal_filter filter = { .rows = 24 };
    struct span halves[] = { span_head(input, line_at), span_skip(input, line_at) };
    uint32_t chance = seed;

    for (size_t i = 0; i < COUNT(halves); i++) {
        for (struct span rest = halves[i]; rest.len;) {
            chance = chance * 1103515245 + 12345;

            size_t len = seed == 0 ? rest.len : seed == 1 ? 1 : 1 + (chance >> 16) % 9;
            terminal_filter_pass(&filter, span_head(rest, len), out);
            rest = span_skip(rest, len);
        }
        if (i == 0)
            terminal_filter_say(&filter, SPAN(OWN_LINE), out);
    }
    terminal_filter_reset(&filter, out);
    terminal_filter_free(&filter);
}

/* These judge without the filter's own lexer. Each takes a sequence off `rest`, and says if it is harmless. */
static inline bool take_harmless_csi(struct span *rest)
{
    size_t len = 0;

    while (len < rest->len && rest->data[len] >= ' ' && rest->data[len] < '@')
        len++;
    if (len == rest->len)
        return false;

    char final = rest->data[len];
    struct span first = span_until(span_head(*rest, len), ";");
    *rest = span_skip(*rest, len + 1);
    return final == 't' ? span_among(first, "14 16 18 22 23")
                        : ascii_in(final, "@ABCDEFGHIJKLMPSTXZ`abcdefhlmnpqrsuxz");
}

static inline bool take_harmless_string(struct span *rest, bool is_osc)
{
    size_t len = 0;

    while (len < rest->len && (uint8_t)rest->data[len] >= ' ')
        len++;

    struct span body = span_head(*rest, len);
    *rest = span_skip(*rest, len);
    if (!span_eat(rest, ST) && !(is_osc && span_eat(rest, "\a")))
        return false;
    return is_osc ? span_among(span_until(body, ";"), "0 1 2 4 8 10 11 12 17 19 112")
                  : span_starts(body, "$q") || span_starts(body, "+q");
}

static inline bool take_harmless_sequence(struct span *rest)
{
    char kind = rest->len ? rest->data[0] : '\0';

    *rest = span_skip(*rest, 1);
    if (kind == '[')
        return take_harmless_csi(rest);
    if (kind == ']' || kind == 'P')
        return take_harmless_string(rest, kind == ']');
    if (kind == '(' || kind == ')')
        return span_eat(rest, "0") || span_eat(rest, "B");
    return ascii_in(kind, "78DEMc=>");
}

/* UTF-8 without C1, in which each sequence is whole, and of a kind that stays on the screen. */
static inline bool is_harmless(struct span output)
{
    uint32_t c = 0;

    for (struct span rest = output; rest.len;) {
        size_t len = utf8_decode(rest, &c);

        if (len == 0 || (c >= 0x7f && c < 0xa0) || (c < ' ' && !ascii_in((char)c, "\a\b\t\n\v\f\r\x0e\x0f\x1b")))
            return false;
        rest = span_skip(rest, len);
    }
    while (output.len) {
        span_next(&output, '\x1b');
        if (output.len ? !take_harmless_sequence(&output) : output.data[-1] == '\x1b')
            return false;
    }
    return true;
}

/* Whether a terminal that got this output has nothing left in force. */
static inline bool leaves_no_mode(struct span output)
{
    struct terminal_filter filter = { .rows = 24 };
    AUTO_BUF struct buf unused = { 0 };
    AUTO_BUF struct buf in_force = { 0 };

    terminal_filter_pass(&filter, output, &unused);
    filter.modes.main_keys.has_changed_base = filter.modes.alternate_keys.has_changed_base = false;
    modes_redo_all(&filter.modes, &in_force);
    terminal_filter_free(&filter);
    return buf_len(&in_force) == 0 && filter.modes.alternate_keys.depth == 0 && filter.modes.title_depth == 0;
}
