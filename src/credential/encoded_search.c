#include "credential/encoded_search.h"

#include "base/encoding.h"
#include "spec/key_shapes.h"

#define DEPTH_MAX 2
/* Of a longer value only the end is sought, as that is where keys of one kind differ. */
#define SOUGHT_MAX_BYTES ((size_t)128)
#define PIECE_BYTES (8 * KIB)
/* Pieces overlap by room for a value encoded twice: six bytes for each in JSON, and three for each of those. */
#define OVERLAP_BYTES (18 * SOUGHT_MAX_BYTES)

struct encoded_search {
    bool (*finds)(struct encoded_search *search, struct span decoded);
    bool seeks_binary; /* otherwise only runs of ASCII text are kept, which saves most of the work */
    const struct span *values;
    size_t count, found;
};

/* Decoding never lengthens a text, so one piece fits. */
struct decoded_piece {
    struct encoded_search *search;
    size_t len, run_start, used;
    char bytes[PIECE_BYTES];
};

static bool is_text(uint8_t byte)
{
    return (byte >= ' ' && byte < 0x7f) || byte == '\t' || byte == '\n' || byte == '\r';
}

static bool is_all_text(struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        if (!is_text((uint8_t)bytes.data[i]))
            return false;
    return true;
}

static void put(struct decoded_piece *out, unsigned byte)
{
    bool ends_run = !out->search->seeks_binary && !is_text((uint8_t)byte);

    if (ends_run && out->len - out->run_start < KEY_SHAPES_MIN_BYTES) {
        out->len = out->run_start;
        return;
    }
    out->bytes[out->len++] = (char)byte;
    out->used = MAX(out->used, out->len);
    if (ends_run)
        out->run_start = out->len;
}

/* Decodes base64 or hex, skipping other bytes such as line ends and colons. `skipped` digits set the alignment. */
static void read_digits(struct span text, int (*value_of)(char), unsigned width, unsigned skipped,
                        struct decoded_piece *out)
{
    unsigned group = 0, bits = 0;

    for (size_t i = 0; i < text.len; i++) {
        int value = value_of(text.data[i]);

        if (value < 0)
            continue;
        if (skipped) {
            skipped--;
            continue;
        }
        group = (group << width | (unsigned)value) & 0xffff;
        bits += width;
        if (bits >= 8) {
            bits -= 8;
            put(out, group >> bits);
        }
    }
}

static void read_percent(struct span text, bool is_form, struct decoded_piece *out)
{
    while (text.len) {
        int byte = percent_peek(text);

        put(out, byte >= 0 ? (unsigned)byte : is_form && text.data[0] == '+' ? ' ' : (uint8_t)text.data[0]);
        text = span_skip(text, byte < 0 ? 1 : 3);
    }
}

static void put_utf8(struct decoded_piece *out, unsigned code)
{
    static const unsigned leads[] = { 0, 0xc0, 0xe0, 0xf0 };
    unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;

    put(out, leads[more] | code >> 6 * more);
    while (more--)
        put(out, 0x80 | (code >> 6 * more & 0x3f));
}

static void read_json(struct span text, struct decoded_piece *out)
{
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";

    while (text.len) {
        int unit = json_peek_unit(text), low = unit >> 10 == 0x36 ? json_peek_unit(span_skip(text, 6)) : -1;
        size_t taken = 1;

        if (low >> 10 == 0x37) {
            put_utf8(out, 0x10000 + (unsigned)((unit & 0x3ff) << 10 | (low & 0x3ff)));
            taken = 12;
        } else if (unit >= 0) {
            put_utf8(out, (unsigned)unit);
            taken = 6;
        } else if (text.len > 1 && text.data[0] == '\\' && ascii_in(text.data[1], escapes)) {
            put(out, (uint8_t)meanings[strchr(escapes, text.data[1]) - escapes]);
            taken = 2;
        } else {
            put(out, (uint8_t)text.data[0]);
        }
        text = span_skip(text, taken);
    }
}

enum way {
    WAY_BASE64, /* and one more for each of three further offsets */
    WAY_HEX = WAY_BASE64 + 4,
    WAY_PERCENT = WAY_HEX + 2,
    WAY_FORM,
    WAY_JSON,
    WAY_COUNT
};

static bool search_piece(struct encoded_search *search, struct span text, unsigned depth)
{
    struct decoded_piece out;
    bool found = false;

    out.search = search;
    out.used = 0;
    for (unsigned way = 0; way < WAY_COUNT && !found; way++) {
        out.len = out.run_start = 0;
        if (way < WAY_HEX)
            read_digits(text, base64_value, 6, way - WAY_BASE64, &out);
        else if (way < WAY_PERCENT)
            read_digits(text, ascii_hex, 4, way - WAY_HEX, &out);
        else if (way == WAY_JSON && span_has(text, '\\'))
            read_json(text, &out);
        else if (way != WAY_JSON && span_has(text, way == WAY_FORM ? '+' : '%'))
            read_percent(text, way == WAY_FORM, &out);

        struct span decoded = span_make(out.bytes, out.len);
        found = decoded.len >= KEY_SHAPES_MIN_BYTES &&
                (search->finds(search, decoded) || (depth < DEPTH_MAX && search_piece(search, decoded, depth + 1)));
    }
    explicit_bzero(out.bytes, out.used);
    return found;
}

static bool search_text(struct encoded_search *search, struct span text)
{
    for (; text.len > PIECE_BYTES; text = span_skip(text, PIECE_BYTES - OVERLAP_BYTES))
        if (search_piece(search, span_head(text, PIECE_BYTES), 1))
            return true;
    return text.len >= KEY_SHAPES_MIN_BYTES && search_piece(search, text, 1);
}

static bool finds_value(struct encoded_search *search, struct span decoded)
{
    for (search->found = 0; search->found < search->count; search->found++) {
        struct span value = search->values[search->found];

        if (value.len >= KEY_SHAPES_MIN_BYTES &&
            span_contains(decoded, span_skip(value, value.len - MIN(value.len, SOUGHT_MAX_BYTES))))
            return true;
    }
    return false;
}

bool encoded_search_value(struct span text, const struct span *values, size_t count, size_t *index)
{
    struct encoded_search search = { finds_value, .values = values, .count = count };

    for (*index = 0; *index < count; ++*index)
        if (values[*index].len && span_contains(text, values[*index]))
            return true;
    for (size_t i = 0; i < count && text.len >= KEY_SHAPES_MIN_BYTES; i++)
        search.seeks_binary |= !is_all_text(values[i]);

    bool found = count && search_text(&search, text);
    *index = search.found;
    return found;
}

static bool finds_key(struct encoded_search *search, struct span decoded)
{
    (void)search;
    return key_shapes_find_key(decoded, &(struct span){ 0 });
}

bool encoded_search_key(struct span text)
{
    return search_text(&(struct encoded_search){ finds_key }, text);
}
