#include "workspace/stand_in/value_forms.h"

#include "base/encoding.h"
#include "base/text.h"
#include "base/wire.h"
#include "credential/random_blocks.h"
#include "spec/key_shapes.h"

#define PADDING 'x'
#define INDENT_MAX_BYTES 12

/* One spelling, as it is made. */
struct form_maker {
    struct value_forms *out;
    struct span value, placeholder;
    size_t random_start, random_end; /* in `value` */
    struct buf from, to;
    bool failed;
};

void value_forms_free(struct value_forms *forms)
{
    free(forms->items);
    buf_free(&forms->from);
    buf_free(&forms->to);
    *forms = (struct value_forms){ 0 };
}

void value_forms_tell_apart(char *placeholder, size_t len, size_t number)
{
    for (size_t changed = 0; len-- && changed < 4;) {
        if (!ascii_is_alnum(placeholder[len]))
            continue;
        placeholder[len] = base64_digit((unsigned)(number % 62), false);
        number /= 62;
        changed++;
    }
}

/* A cut keeps the end, which is random, if the start would be little but a prefix and the mark. */
static void add_fitted(struct buf *out, struct span placeholder, size_t len)
{
    size_t shared = key_shapes_prefix(placeholder).len + strlen(KEY_SHAPES_PLACEHOLDER_MARK);

    if (len < placeholder.len && len < shared + KEY_SHAPES_MIN_BYTES)
        placeholder = span_skip(placeholder, placeholder.len - len);
    buf_add(out, span_head(placeholder, len));
    for (size_t i = placeholder.len; i < len; i++)
        buf_add_char(out, PADDING);
}

static bool has_form(const struct value_forms *forms, const struct buf *all, struct span text)
{
    FOR_EACH (const struct value_form, form, forms->items, forms->count)
        if (span_equal(span_make(buf_string(all) + form->at, form->len), text))
            return true;
    return false;
}

/* Takes `from` and `to` out of the maker. With an empty `to`, the placeholder is cut or padded. */
static void finish_form(struct form_maker *maker, struct value_form form)
{
    struct value_forms *out = maker->out;

    form.at = buf_len(&out->from);
    form.len = buf_len(&maker->from);
    form.random_start = maker->random_start * form.len / MAX(maker->value.len, 1);
    form.random_end = maker->random_end * form.len / MAX(maker->value.len, 1);
    if (!buf_len(&maker->to))
        add_fitted(&maker->to, maker->placeholder, form.len);
    maker->failed |= maker->from.failed || maker->to.failed || out->from.failed || out->to.failed;
    if (!maker->failed && !has_form(out, &out->from, buf_span(&maker->from))) {
        /* The first and last digits of base64 are not all the value's, so they stay. */
        if (has_form(out, &out->to, buf_span(&maker->to)))
            value_forms_tell_apart(maker->to.memory + maker->to.start, form.len - 1, out->count);
        buf_add(&out->from, buf_span(&maker->from));
        buf_add(&out->to, buf_span(&maker->to));
        maker->failed = !PUSH(out->items, out->count, form);
    }
    buf_clear(&maker->from);
    buf_clear(&maker->to);
}

struct base64_style {
    size_t offset; /* of the value in a group of three bytes */
    size_t columns;
    bool is_url;
};

/* Every digit that has a bit of `bytes`. The neighbours' bits are 0. */
static void spell_base64(struct buf *out, struct span bytes, struct base64_style style)
{
    unsigned group = 0, bits = (unsigned)(8 * style.offset % 6);
    size_t digits = 0;

    while (bytes.len || bits) {
        if (bits < 6) {
            group = (group << 8 | (bytes.len ? (uint8_t)bytes.data[0] : 0)) & 0xffff;
            bits += 8;
            /* Past the end, only enough zeros to fill the digit. */
            group >>= bytes.len ? 0 : bits - 6;
            bits = bytes.len ? bits : 6;
            bytes = span_skip(bytes, 1);
        }
        if (style.columns && digits && digits % style.columns == 0)
            buf_add_char(out, '\n');
        bits -= 6;
        buf_add_char(out, base64_digit(group >> bits, style.is_url));
        digits++;
    }
}

static void add_base64(struct form_maker *maker, struct span fitted, struct base64_style style)
{
    size_t lead_bits = 8 * style.offset % 6, tail_bits = 8 * (style.offset + maker->value.len) % 6;

    spell_base64(&maker->from, maker->value, style);
    spell_base64(&maker->to, fitted, style);
    finish_form(maker, (struct value_form){ .lead_mask = (uint8_t)(lead_bits ? 0x3f >> lead_bits : 0),
                                            .tail_mask = (uint8_t)(0x3f << (6 - tail_bits) & 0x3f) });
}

static void spell_hex(struct buf *out, struct span bytes, const char *digits)
{
    for (size_t i = 0; i < 2 * bytes.len; i++)
        buf_add_char(out, digits[(uint8_t)bytes.data[i / 2] >> (i % 2 ? 0 : 4) & 0xf]);
}

static void add_hex(struct form_maker *maker, struct span fitted, const char *digits)
{
    spell_hex(&maker->from, maker->value, digits);
    spell_hex(&maker->to, fitted, digits);
    finish_form(maker, (struct value_form){ .is_wide = true });
}

/* ASCII is spelled without the NUL at its edge, and is then the same in both byte orders. */
static void add_utf16(struct form_maker *maker, bool is_big_endian)
{
    AUTO_BUF struct buf fitted = { 0 };

    text_encode_utf16(&maker->from, maker->value, is_big_endian);
    add_fitted(&fitted, maker->placeholder, buf_len(&maker->from) / 2);
    text_encode_utf16(&maker->to, buf_span(&fitted), is_big_endian);
    maker->failed |= fitted.failed;
    if (buf_len(&fitted) == maker->value.len) {
        buf_consume(&maker->from, is_big_endian);
        buf_consume(&maker->to, is_big_endian);
        buf_truncate(&maker->from, 2 * maker->value.len - 1);
        buf_truncate(&maker->to, 2 * maker->value.len - 1);
    }
    if (buf_len(&maker->from) < KEY_SHAPES_MIN_BYTES) {
        buf_clear(&maker->from);
        buf_clear(&maker->to);
        return;
    }
    finish_form(maker, (struct value_form){ .is_wide = true });
}

/* The placeholder gets as many escapes as the value, so that it decodes to itself. */
static void add_percent(struct form_maker *maker, struct span fitted, const char *kept, const char *digits)
{
    for (size_t i = 0; i < maker->value.len; i++) {
        char c = maker->value.data[i];

        if (percent_is_unreserved(c) || ascii_in(c, kept)) {
            buf_add_char(&maker->from, c == ' ' ? '+' : c);
            continue;
        }
        buf_add_char(&maker->from, '%');
        spell_hex(&maker->from, span_make(&c, 1), digits);
    }

    size_t plain = fitted.len - (buf_len(&maker->from) - fitted.len) / 2;
    buf_add(&maker->to, span_head(fitted, plain));
    for (size_t i = plain; i < fitted.len; i++) {
        buf_add_char(&maker->to, '%');
        spell_hex(&maker->to, span_make(fitted.data + i, 1), digits);
    }
    finish_form(maker, (struct value_form){ 0 });
}

struct json_style {
    const char *escaped; /* beyond what JSON demands */
    bool is_ascii, is_upper;
};

static void add_json(struct form_maker *maker, struct json_style style)
{
    static const char meanings[] = "\"\\/\b\f\n\r\t", escapes[] = "\"\\/bfnrt";
    size_t len;

    for (struct span rest = maker->value; rest.len; rest = span_skip(rest, len)) {
        AUTO_BUF struct buf units = { 0 };
        char c = rest.data[0];
        bool is_asked = ascii_in(c, style.escaped);

        len = MAX(utf8_decode(rest, &(uint32_t){ 0 }), 1);
        if (ascii_in(c, meanings) && (c != '/' || is_asked))
            buf_printf(&maker->from, "\\%c", escapes[strchr(meanings, c) - meanings]);
        else if (is_asked || (uint8_t)c < ' ' || (len > 1 && style.is_ascii))
            text_encode_utf16(&units, span_head(rest, len), true);
        else
            buf_add(&maker->from, span_head(rest, len));
        for (struct reader reader = reader_of(buf_span(&units)); reader.rest.len;)
            buf_printf(&maker->from, style.is_upper ? "\\u%04X" : "\\u%04x", wire_get_u16(&reader));
        maker->failed |= units.failed;
    }
    finish_form(maker, (struct value_form){ 0 });
}

static void add_replaced(struct form_maker *maker, struct span from, struct span to)
{
    buf_add(&maker->from, maker->value);
    buf_replace(&maker->from, from, to);
    finish_form(maker, (struct value_form){ 0 });
}

/* Finds the longest run of random blocks. */
static void find_random_part(struct form_maker *maker)
{
    AUTO_FREE uint32_t *blocks = reallocarray(NULL, maker->value.len, sizeof(*blocks));
    size_t count = blocks ? random_blocks_choose(maker->value, blocks) : 0;

    maker->failed |= !blocks;
    maker->random_start = maker->random_end = 0;
    for (size_t i = 0, start = 0; i < count; i++) {
        if (i == 0 || blocks[i] > blocks[i - 1] + RANDOM_BLOCK_BYTES)
            start = blocks[i];
        if (blocks[i] + RANDOM_BLOCK_BYTES - start > maker->random_end - maker->random_start) {
            maker->random_start = start;
            maker->random_end = blocks[i] + RANDOM_BLOCK_BYTES;
        }
    }
}

static void add_all(struct form_maker *maker, struct span value)
{
    static const char lower[] = "0123456789abcdef", upper[] = "0123456789ABCDEF";
    /* What encoders leave alone: none; Python's; JavaScript's; a form's; and in a URL's login. */
    static const char *const kept[] = { "", "/", "!'()*", " ", " *", "!$&'()*+,;=" };
    /* The plainest, and those of PHP, Python, Go, Gson and .NET. */
    static const struct json_style json[] = {
        { "" }, { "/", true }, { "", true }, { "<>&" }, { "<>&='" }, { "<>&+'`", true, true },
    };
    AUTO_BUF struct buf text = { 0 };

    maker->value = value;
    find_random_part(maker);
    add_fitted(&text, maker->placeholder, value.len);
    if ((maker->failed |= text.failed))
        return;

    struct span fitted = buf_span(&text);
    buf_add(&maker->from, value);
    finish_form(maker, (struct value_form){ 0 });
    for (size_t i = 0; i < 6; i++)
        add_base64(maker, fitted, (struct base64_style){ .offset = i / 2, .is_url = i % 2 });
    /* As `base64` and `openssl` wrap it. */
    add_base64(maker, fitted, (struct base64_style){ .columns = 76 });
    add_base64(maker, fitted, (struct base64_style){ .columns = 64 });
    add_hex(maker, fitted, lower);
    add_hex(maker, fitted, upper);
    add_utf16(maker, false);
    add_utf16(maker, true);
    for (size_t i = 0; i < 2 * COUNT(kept); i++)
        add_percent(maker, fitted, kept[i / 2], i % 2 ? lower : upper);
    for (size_t i = 0; i < COUNT(json); i++)
        add_json(maker, json[i]);
    add_replaced(maker, SPAN("&"), SPAN("&amp;"));
    add_replaced(maker, SPAN("$"), SPAN("$$"));
    add_replaced(maker, SPAN("$"), SPAN("\\$"));
    /* A value of several lines, with other line ends or in a block of YAML. */
    add_replaced(maker, SPAN("\n"), SPAN("\r\n"));
    for (size_t indent = 2; indent <= INDENT_MAX_BYTES; indent += 2)
        add_replaced(maker, SPAN("\n"), span_head(SPAN("\n            "), 1 + indent));
}

int value_forms_make(struct span value, struct span placeholder, struct value_forms *out)
{
    struct form_maker maker = { .out = out, .placeholder = placeholder };
    struct span whole = span_trim(value), bare = key_shapes_bare(value);

    if (whole.len >= KEY_SHAPES_MIN_BYTES)
        add_all(&maker, whole);
    if (bare.len >= KEY_SHAPES_MIN_BYTES && bare.len < whole.len)
        add_all(&maker, bare);
    buf_free(&maker.from);
    buf_free(&maker.to);
    return maker.failed || out->from.failed || out->to.failed ? -ENOMEM : 0;
}
