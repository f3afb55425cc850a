#include "base/text.h"

#include <stdio.h>
#include <time.h>

size_t utf8_decode(struct span s, uint32_t *code_point)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };

    if (s.len == 0)
        return 0;
    uint8_t first = (uint8_t)s.data[0];
    size_t len = first < 0x80 ? 1 : first < 0xc0 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf8 ? 4 : 0;
    if (len == 0 || len > s.len)
        return 0;

    uint32_t value = len == 1 ? first : first & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if ((s.data[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (s.data[i] & 0x3f);
    }
    if (value < smallest[len] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000))
        return 0;
    *code_point = value;
    return len;
}

void utf8_add(struct buf *out, uint32_t code_point)
{
    static const uint32_t lead[] = { 0, 0xc0, 0xe0, 0xf0 };
    unsigned more = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;

    buf_add_char(out, (char)(lead[more] | code_point >> (6 * more)));
    while (more--)
        buf_add_char(out, (char)(0x80 | (code_point >> (6 * more) & 0x3f)));
}

static bool is_plain(uint32_t c)
{
    return c >= 0x20 && !(c >= 0x7f && c < 0xa0) && c != 0x61c && !(c >= 0x200b && c <= 0x200f) &&
           !(c >= 0x2028 && c <= 0x202e) && !(c >= 0x2066 && c <= 0x2069) && c != 0xfeff;
}

void text_plain(struct span s, char *out, size_t size)
{
    size_t at = 0;

    while (s.len && at + sizeof("\\xNN") <= size) {
        uint32_t c = 0;
        size_t len = utf8_decode(s, &c);

        if (len && is_plain(c)) {
            memcpy(out + at, s.data, len);
            at += len;
        } else {
            at += (size_t)snprintf(out + at, size - at, "\\x%02x", (uint8_t)s.data[0]);
            len = 1;
        }
        s = span_skip(s, len);
    }
    out[at] = '\0';
}

void text_add_plain(struct buf *out, struct span s)
{
    size_t size = 4 * s.len + sizeof("\\xNN");
    char *room = buf_reserve(out, size);

    if (room) {
        text_plain(s, room, size);
        buf_commit(out, strlen(room));
    }
}

void text_add_for_shell(struct buf *out, const char *word)
{
    bool is_plain = span_is_word(span_of(word), "/._-+");

    buf_add_string(out, is_plain ? "" : "'");
    for (const char *c = word; *c; c++)
        buf_add(out, *c == '\'' ? SPAN("'\\''") : span_make(c, 1));
    buf_add_string(out, is_plain ? "" : "'");
}

void text_add_quoted(struct buf *out, struct span s)
{
    buf_add_char(out, '"');
    while (s.len) {
        uint32_t c = 0xfffd;
        size_t len = utf8_decode(s, &c);

        if (c == '"' || c == '\\')
            buf_printf(out, "\\%c", (char)c);
        else if (c >= 0x20 && c < 0x7f)
            buf_add_char(out, (char)c);
        else if (c < 0x10000)
            buf_printf(out, "\\u%04x", c);
        else
            buf_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
        s = span_skip(s, MAX(len, 1));
    }
    buf_add_char(out, '"');
}

static void add_unit(struct buf *out, uint32_t unit, bool is_big_endian)
{
    buf_add_char(out, (char)(is_big_endian ? unit >> 8 : unit));
    buf_add_char(out, (char)(is_big_endian ? unit : unit >> 8));
}

void text_encode_utf16(struct buf *out, struct span s, bool is_big_endian)
{
    for (size_t len; s.len; s = span_skip(s, MAX(len, 1))) {
        uint32_t point;

        if (!(len = utf8_decode(s, &point)))
            point = 0xfffd;
        if (point >= 0x10000)
            add_unit(out, 0xd7c0 + (point >> 10), is_big_endian);
        add_unit(out, point < 0x10000 ? point : 0xdc00 | (point & 0x3ff), is_big_endian);
    }
}

static uint32_t peek_unit(struct span s, bool is_big_endian)
{
    return s.len < 2 ? 0 : (uint32_t)(uint8_t)s.data[!is_big_endian] << 8 | (uint8_t)s.data[is_big_endian];
}

/* Not iconv(): it loads a library, which a confined process cannot, and it has buffers that it never wipes. */
bool text_decode_utf16(struct buf *out, struct span s, bool is_big_endian)
{
    for (; s.len; s = span_skip(s, 2)) {
        uint32_t point = peek_unit(s, is_big_endian), low = peek_unit(span_skip(s, 2), is_big_endian);

        if (point >> 10 == 0x36 && low >> 10 == 0x37) {
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
            s = span_skip(s, 2);
        } else if (s.len < 2 || point >> 11 == 0x1b) {
            return false;
        }
        utf8_add(out, point);
    }
    return true;
}

int text_decode_file(struct span bytes, struct buf *out)
{
    AUTO_BUF struct buf converted = { 0 };

    if (span_starts(bytes, UTF16_MARK_LITTLE) || span_starts(bytes, UTF16_MARK_BIG)) {
        /* A fault becomes a NUL, which is refused below. */
        if (!text_decode_utf16(&converted, bytes, span_starts(bytes, UTF16_MARK_BIG)))
            buf_add_char(&converted, '\0');
        if (converted.failed)
            return -ENOMEM;
        bytes = buf_span(&converted);
    }
    while (span_eat(&bytes, BYTE_ORDER_MARK))
        continue;
    for (size_t i = 0; i < bytes.len; i++) {
        if (bytes.data[i] == '\0')
            return -EILSEQ;
        if (bytes.data[i] != '\r')
            buf_add_char(out, bytes.data[i]);
        else if (i + 1 == bytes.len || bytes.data[i + 1] != '\n')
            buf_add_char(out, '\n');
    }
    return buf_status(out);
}

size_t text_line_at(struct span prefix)
{
    size_t line = 1;

    for (size_t i = 0; i < prefix.len; i++)
        line += prefix.data[i] == '\n';
    return line;
}

size_t text_distance(struct span a, struct span b)
{
    size_t row[64];

    if (b.len >= COUNT(row))
        return SIZE_MAX;
    for (size_t j = 0; j <= b.len; j++)
        row[j] = j;
    for (size_t i = 0; i < a.len; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= b.len; j++) {
            size_t replace = diagonal + (a.data[i] != b.data[j - 1]);

            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[b.len];
}

void text_add_time(struct buf *out, uint64_t wall_ms)
{
    time_t seconds = (time_t)(wall_ms / 1000);
    struct tm parts;
    char stamp[32] = "";

    if (gmtime_r(&seconds, &parts))
        strftime(stamp, sizeof(stamp), "%Y-%m-%dT%H:%M:%S", &parts);
    buf_printf(out, "%s.%03uZ", stamp, (unsigned)(wall_ms % 1000));
}
