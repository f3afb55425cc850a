#include "gateway/scrub/text_view.h"

#include "base/encoding.h"
#include "base/text.h"
#include "gateway/scrub/patterns.h"

#define NOTHING (-1)
#define CODE_POINT_MAX 0x10ffff

/* What an escape stands for. */
struct unescaped {
    size_t len; /* 0 if the text is not an escape */
    int value;  /* a byte, a code point or NOTHING */
    bool is_code_point;
};

static int read_number(struct span digits, int base)
{
    int value = 0;

    for (size_t i = 0; i < digits.len; i++) {
        int digit = ascii_hex(digits.data[i]);

        if (digit < 0 || digit >= base || (value = value * base + digit) > CODE_POINT_MAX)
            return -1;
    }
    return digits.len ? value : -1;
}

static int read_json_unit(struct span text)
{
    return text.len >= 6 && span_starts(text, "\\u") ? read_number(span_make(text.data + 2, 4), 16) : -1;
}

static struct unescaped read_json(struct span text)
{
    static const char letters[] = "\"\\/'bfnrt", meanings[] = "\"\\/'\b\f\n\r\t";
    int value = read_json_unit(text);
    int low = value >= 0xd800 && value < 0xdc00 ? read_json_unit(span_skip(text, 6)) : -1;

    if (low >= 0xdc00 && low < 0xe000)
        return (struct unescaped){ 12, ((value - 0xd7c0) << 10) + (low & 0x3ff), true };
    if (value >= 0)
        return (struct unescaped){ 6, value, true };
    if (text.len >= 2 && ascii_in(text.data[1], letters))
        return (struct unescaped){ 2, meanings[strchr(letters, text.data[1]) - letters] };
    return (struct unescaped){ 0 };
}

static struct unescaped read_html(struct span text)
{
    /* Each name follows the byte that it stands for. */
    static const char *const entities[] = {
        "&amp",   "<lt",    ">gt",     "\"quot", "'apos",   "+plus",   "/sol",      "=equals", "_lowbar", ".period",
        ",comma", ":colon", ";semi",   "!excl",  "?quest",  "#num",    "$dollar",   "%percnt", "@commat", "*ast",
        "(lpar",  ")rpar",  "[lsqb",   "]rsqb",  "[lbrack", "]rbrack", "{lcub",     "}rcub",   "{lbrace", "}rbrace",
        "\\bsol", "|vert",  "|verbar", "^Hat",   "`grave",  "\tTab",   "\nNewLine",
    };
    struct span rest = span_skip(span_head(text, ESCAPE_MAX_BYTES), 1), name = span_until(rest, ";");
    size_t len = name.len + 2;

    if (name.len == rest.len || name.len == 0)
        return (struct unescaped){ 0 };
    if (span_eat(&name, "#")) {
        int base = span_eat(&name, "x") ? 16 : 10, value = read_number(name, base);

        return (struct unescaped){ value < 0 ? 0 : len, value, true };
    }
    for (size_t i = 0; i < COUNT(entities); i++)
        if (name.data[0] == entities[i][1] && span_is(name, entities[i] + 1))
            return (struct unescaped){ len, entities[i][0] };
    return (struct unescaped){ 0 };
}

/* Reads the escape at the start of `text`, whose first byte is one that can begin an escape. */
static struct unescaped read_escape(struct span text)
{
    switch (text.data[0]) {
    case '%':
        return (struct unescaped){ percent_peek(text) < 0 ? 0 : 3, percent_peek(text) };
    case '\\':
        return read_json(text);
    case '&':
        return read_html(text);
    case '+':
        return (struct unescaped){ 1, ' ' };
    default:
        return (struct unescaped){ 1, NOTHING };
    }
}

static struct unescaped read_line_end(struct span text, size_t at)
{
    size_t len = span_starts(span_skip(text, at), "\r\n") ? 2 : 1;
    bool is_blank = (at && is_line_end(text.data[at - 1])) || (at + len < text.len && is_line_end(text.data[at + len]));

    return (struct unescaped){ is_blank ? 0 : len, NOTHING };
}

/* The first place from `at` on that has `byte`, or the length. */
static size_t find(struct span text, size_t at, char byte)
{
    const char *found = at < text.len ? memchr(text.data + at, byte, text.len - at) : NULL;

    return found ? (size_t)(found - text.data) : text.len;
}

int view_undo(const struct text_view *parent, enum escape escape, struct view_memory *memory, struct text_view *out)
{
    static const char first_bytes[][2] = {
        [ESCAPE_PERCENT] = { '%', '%' }, [ESCAPE_FORM] = { '%', '+' },   [ESCAPE_JSON] = { '\\', '\\' },
        [ESCAPE_HTML] = { '&', '&' },    [ESCAPE_WIDE] = { '\0', '\0' }, [ESCAPE_LINES] = { '\n', '\r' },
    };
    const char *first = first_bytes[escape];
    struct span text = parent->bytes;
    size_t next[2] = { find(text, 0, first[0]), first[1] == first[0] ? text.len : find(text, 0, first[1]) }, done = 0;

    if (MIN(next[0], next[1]) == text.len)
        return 0;
    buf_clear(&memory->bytes);
    buf_clear(&memory->shifts);
    buf_reserve(&memory->bytes, text.len);
    for (size_t at; (at = MIN(next[0], next[1])) < text.len;) {
        struct unescaped reading = escape == ESCAPE_LINES ? read_line_end(text, at) : read_escape(span_skip(text, at));

        if (reading.len) {
            buf_add(&memory->bytes, span_make(text.data + done, at - done));

            struct shift shift = { (uint32_t)buf_len(&memory->bytes), 0, (uint32_t)at, (uint32_t)reading.len };
            if (reading.is_code_point)
                utf8_add(&memory->bytes, (uint32_t)reading.value);
            else if (reading.value != NOTHING)
                buf_add_char(&memory->bytes, (char)reading.value);
            shift.len = (uint32_t)buf_len(&memory->bytes) - shift.at;
            buf_add(&memory->shifts, span_make(&shift, sizeof(shift)));
            done = at + reading.len;
        }
        for (size_t i = 0, after = MAX(done, at + 1); i < COUNT(next); i++)
            if (next[i] < after)
                next[i] = find(text, after, first[i]);
    }
    if (done)
        buf_add(&memory->bytes, span_skip(text, done));
    if (memory->bytes.failed || memory->shifts.failed)
        return -ENOMEM;

    bool leaves_out = escape >= ESCAPE_WIDE;
    *out = (struct text_view){
        .bytes = buf_span(&memory->bytes),
        .parent = parent,
        .shifts = (const void *)buf_string(&memory->shifts),
        .shift_count = buf_len(&memory->shifts) / sizeof(struct shift),
        .escape = escape,
        .outermost = parent->outermost || leaves_out ? parent->outermost : escape,
        .layers = parent->layers + !leaves_out,
        .has_gaps = parent->has_gaps || leaves_out,
    };
    return done != 0;
}

/* The first or the last of the parent's bytes that the byte at `at` stands for. */
static size_t place_in_parent(const struct text_view *view, size_t at, bool last)
{
    size_t low = 0, high = view->shift_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (view->shifts[middle].at <= at)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return at;

    const struct shift *shift = &view->shifts[low - 1];
    if (at < shift->at + shift->len)
        return shift->parent_at + (last ? shift->parent_len - 1 : 0);
    return shift->parent_at + shift->parent_len + (at - shift->at - shift->len);
}

size_t place_in_text(const struct text_view *view, size_t at, bool last)
{
    for (; view->parent; view = view->parent)
        at = place_in_parent(view, at, last);
    return view->base + at;
}

bool view_is_in_escape(const struct text_view *view, size_t at)
{
    /* No escape is read across a line end. */
    if (view->escape == ESCAPE_LINES) {
        at = place_in_parent(view, at, false);
        view = view->parent;
    }
    for (size_t back = 0; back <= MIN(at, ESCAPE_MAX_BYTES - 1); back++)
        if (ascii_in(view->bytes.data[at - back], "%\\&") && read_escape(span_skip(view->bytes, at - back)).len > back)
            return true;
    return false;
}
