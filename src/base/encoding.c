#include "base/encoding.h"

void hex_encode(char *out, struct span bytes)
{
    for (size_t i = 0; i < 2 * bytes.len; i++)
        *out++ = "0123456789abcdef"[(uint8_t)bytes.data[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    *out = '\0';
}

int base64_value(char digit)
{
    /* Each entry is the digit's value plus one, so that 0, the default, means "no digit". */
    /* clang-format off */
    static const uint8_t table[256] = {
        ['A'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26,
        ['a'] = 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52,
        ['0'] = 53, 54, 55, 56, 57, 58, 59, 60, 61, 62,
        ['+'] = 63, ['-'] = 63, ['/'] = 64, ['_'] = 64,
    };
    /* clang-format on */

    return table[(uint8_t)digit] - 1;
}

char base64_digit(unsigned value, bool url)
{
    value &= 63;
    if (url && value >= 62)
        return "-_"[value - 62];
    return "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[value];
}

void base64_encode(struct buf *out, struct span bytes)
{
    for (; bytes.len; bytes = span_skip(bytes, 3)) {
        char digits[4] = { '=', '=', '=', '=' };
        unsigned group = 0;

        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < bytes.len ? (uint8_t)bytes.data[i] : 0);
        for (size_t i = 0; i <= MIN(bytes.len, 3); i++)
            digits[i] = base64_digit(group >> (18 - 6 * i), false);
        buf_add(out, span_make(digits, sizeof(digits)));
    }
}

bool base64_decode(struct buf *out, struct span text)
{
    char *room = buf_reserve(out, text.len);
    unsigned group = 0, bits = 0;
    size_t len = 0;
    bool padded = false, valid = true;

    if (!room)
        return false;
    for (size_t i = 0; i < text.len && valid; i++) {
        int value = base64_value(text.data[i]);

        if (value < 0 || padded) {
            padded |= text.data[i] == '=';
            valid = ascii_in(text.data[i], "= \t\r\n");
            continue;
        }
        group = (group << 6 | (unsigned)value) & 0xffff;
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            room[len++] = (char)(group >> bits);
        }
    }
    buf_commit(out, len);
    return valid;
}

bool percent_is_unreserved(char c)
{
    return ascii_is_alnum(c) || ascii_in(c, "-._~");
}

void percent_encode(struct buf *out, struct span bytes)
{
    percent_encode_except(out, bytes, "");
}

void percent_encode_except(struct buf *out, struct span bytes, const char *kept)
{
    for (size_t i = 0; i < bytes.len; i++) {
        if (percent_is_unreserved(bytes.data[i]) || ascii_in(bytes.data[i], kept))
            buf_add_char(out, bytes.data[i]);
        else
            buf_printf(out, "%%%02X", (uint8_t)bytes.data[i]);
    }
}

int percent_peek(struct span text)
{
    if (text.len < 3 || text.data[0] != '%')
        return -1;
    int high = ascii_hex(text.data[1]), low = ascii_hex(text.data[2]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

void percent_decode(struct buf *out, struct span text)
{
    while (text.len) {
        int byte = percent_peek(text);

        buf_add_char(out, (char)(byte < 0 ? text.data[0] : byte));
        text = span_skip(text, byte < 0 ? 1 : 3);
    }
}

int json_peek_unit(struct span text)
{
    int unit = text.len >= 6 && span_starts(text, "\\u") ? 0 : -1;

    for (size_t i = 2; i < 6 && unit >= 0; i++)
        unit = ascii_hex(text.data[i]) < 0 ? -1 : unit * 16 + ascii_hex(text.data[i]);
    return unit;
}

void json_escape(struct buf *out, struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        char c = bytes.data[i];

        if (c == '"' || c == '\\')
            buf_printf(out, "\\%c", c);
        else if ((uint8_t)c < 0x20)
            buf_printf(out, "\\u%04x", (unsigned)c);
        else
            buf_add_char(out, c);
    }
}
