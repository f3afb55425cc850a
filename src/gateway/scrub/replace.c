#include "gateway/scrub/replace.h"

#include "base/encoding.h"
#include "base/text.h"
#include "gateway/scrub/patterns.h"

/* The longest escape that is read: a surrogate pair in JSON. */
#define ESCAPE_MAX_BYTES 12

#define NOTHING (-1)
#define CODE_POINT_MAX 0x10ffff

#define MAX_ESCAPE_LAYERS 2

/* The most that one byte grows under two layers, as encoders write them: \u0026#x2F; and the like. */
#define ESCAPED_MAX_BYTES 12
/* The widths at which encoders wrap base64. */
#define WRAP_MIN_DIGITS 60
#define WRAP_MAX_DIGITS 76
#define BLANK_LINES_MAX_BYTES 8

/* What is searched at once, which bounds the memory that its matches take. */
#define SLICE_BYTES (64 * KIB)
/* Stands for a byte that has been matched. It is in no loan. */
#define BLANKED '\x7f'

enum escape {
    ESCAPE_NONE,
    ESCAPE_PERCENT,
    ESCAPE_FORM, /* percent, with "+" for a space */
    ESCAPE_JSON,
    ESCAPE_HTML,
    /* These two only leave bytes out. */
    ESCAPE_WIDE,  /* the NULs of UTF-16 */
    ESCAPE_LINES, /* the line ends of wrapped text, but no blank line */
};

/* Where an escape was undone. */
struct shift {
    uint32_t at, len;
    uint32_t parent_at, parent_len;
};

/* A run of text as it reads with one kind of escape undone, and the way back from each of its bytes to the text. */
struct text_view {
    struct span bytes;
    const struct text_view *parent; /* NULL for the run itself */
    size_t base;                    /* where the run starts in the text */
    const struct shift *shifts;
    size_t shift_count;
    enum escape escape, outermost;
    int layers;
    bool has_gaps; /* bytes were left out, which must stay where they are */
};

/* The buffers behind a text_view. They start zeroed, and are reused for one view after another. */
struct view_memory {
    struct buf bytes, shifts;
};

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

/* Makes a view of `parent` with `escape` undone. Returns 1, 0 if `parent` has no such escape, or -ENOMEM. */
static int view_undo(const struct text_view *parent, enum escape escape, struct view_memory *memory,
                     struct text_view *out)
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

/* As place_in_parent(), but through every parent, back to the original text. */
static size_t place_in_text(const struct text_view *view, size_t at, bool last)
{
    for (; view->parent; view = view->parent)
        at = place_in_parent(view, at, last);
    return view->base + at;
}

/* Whether the byte at `at` is part of an escape that the view has left as it is. */
static bool view_is_in_escape(const struct text_view *view, size_t at)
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

/* A match of a whole form, or of one byte: partial values, and values with gaps, are replaced byte by byte. */
struct text_match {
    size_t start, end;
    const struct form *form; /* NULL for one byte */
    char byte;               /* the replacement for that one byte */
    int lead, tail;          /* the values of the digits at a form's edges, or -1 */
    enum escape outermost;
    int layers;
    uint32_t loan;
};

struct matches {
    struct text_match *items; /* by their starts, the longest first; they may overlap */
    size_t count;
    bool failed; /* for want of memory */
};

struct text_search {
    const struct replacer *replacer;
    uint32_t first_loan; /* older values are not sought */
    struct matches found;
    struct matches proofs; /* of loans: the bytes that were compared, without those that are replaced with them */
    /* For UTF-16, each layer of escapes, and line ends. */
    struct view_memory memory[1 + MAX_ESCAPE_LAYERS + 1];
};

/* Where a form would lie in a view. It may start before the view does. */
struct placing {
    const struct text_view *view;
    const struct form *form;
    ptrdiff_t origin;
    size_t covered; /* the view's bytes before this offset already have matches */
};

static bool equal_in_constant_time(const char *a, const char *b, size_t len)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < len; i++)
        difference |= (uint8_t)(a[i] ^ b[i]);
    return difference == 0;
}

/* The digit of base64 at one of a form's edges, with the replacement's bits for the value's. */
static char edge_digit(const struct form *form, bool is_lead, int digit)
{
    struct edge edge = is_lead ? form->lead : form->tail;

    return base64_digit((unsigned)(digit & ~edge.mask) | (edge.bits & edge.mask), form->url_alphabet);
}

static void add_match(struct matches *matches, const struct placing *placing, struct text_match match)
{
    match.outermost = placing->view->outermost;
    match.layers = placing->view->layers;
    match.loan = placing->form->loan;
    matches->failed |= !PUSH(matches->items, matches->count, match);
}

static void match_whole(struct text_search *search, struct placing *placing)
{
    const struct text_view *view = placing->view;
    const struct form *form = placing->form;
    size_t at = (size_t)placing->origin, end = at + form->from.len;
    struct text_match match = {
        .form = form,
        .lead = form->lead.mask && at ? base64_value(view->bytes.data[at - 1]) : -1,
        .tail = form->tail.mask && end < view->bytes.len ? base64_value(view->bytes.data[end]) : -1,
    };

    placing->covered = end + (match.tail >= 0);
    match.end = place_in_text(view, placing->covered - 1, true) + 1;
    match.start = place_in_text(view, at - (match.lead >= 0), false);
    add_match(&search->found, placing, match);
}

/* Whether the byte at `at` could be the form's, by class alone: comparing bytes would let a guest test guesses. */
static bool could_belong(const struct placing *placing, size_t at)
{
    const struct form *form = placing->form;
    ptrdiff_t index = (ptrdiff_t)at - placing->origin, len = (ptrdiff_t)form->from.len;
    char byte = placing->view->bytes.data[at];

    return index >= -(form->lead.mask != 0) && index < len + (form->tail.mask != 0) && class_of(byte) & form->classes &&
           byte && !is_line_end(byte) && !view_is_in_escape(placing->view, at);
}

static char replacement_at(const struct placing *placing, size_t at)
{
    const struct form *form = placing->form;
    ptrdiff_t index = (ptrdiff_t)at - placing->origin;

    if (index < 0 || (index == (ptrdiff_t)form->from.len && form->to.len <= form->from.len))
        return edge_digit(form, index < 0, base64_value(placing->view->bytes.data[at]));
    return (char)((size_t)index < form->to.len ? form->to.data[index] : '_');
}

/* Each byte from `start` up to `end`, and of the run around them, becomes the replacement's byte at that place. */
static void match_piece(struct text_search *search, struct placing *placing, size_t start, size_t end)
{
    const struct text_view *view = placing->view;
    size_t reach = placing->form->digit_bits ? 8 * REACH_BYTES / placing->form->digit_bits : 0;

    for (size_t left = reach; left && start > placing->covered && could_belong(placing, start - 1); left--)
        start--;
    for (size_t left = reach; left && end < view->bytes.len && (end < placing->covered || could_belong(placing, end));
         left--)
        end++;
    for (size_t at = MAX(start, placing->covered); at < end; at++)
        add_match(&search->found, placing,
                  (struct text_match){ place_in_text(view, at, false), place_in_text(view, at, true) + 1,
                                       .byte = replacement_at(placing, at) });
    placing->covered = MAX(placing->covered, end);
}

/* `last` is where the previous match lay, so that a value's many blocks do not each cover the same bytes. */
static void try_patterns(struct text_search *search, struct placing *last, size_t at, size_t window, uint64_t hash)
{
    const struct replacer *replacer = search->replacer;
    const struct text_view *view = last->view;

    for (uint32_t p = replacer->buckets[hash_bit(replacer, hash) / 64]; p; p = replacer->patterns[p - 1].next) {
        const struct pattern *pattern = &replacer->patterns[p - 1];
        size_t before = pattern->hashed_at - pattern->start, start = at - before;

        if (pattern->hash != hash || pattern->window != window || at < before || pattern->len > view->bytes.len - start)
            continue;

        const struct form *form = &replacer->forms[pattern->form];
        ptrdiff_t origin = (ptrdiff_t)start - pattern->start;
        if (!form->from.len || form->loan < search->first_loan ||
            !equal_in_constant_time(view->bytes.data + start, form->from.data + pattern->start, pattern->len))
            continue;
        if (last->form != form || last->origin != origin || !pattern->is_block)
            *last = (struct placing){ view, form, origin };
        if (form->loan)
            add_match(&search->proofs, last,
                      (struct text_match){ place_in_text(view, start, false),
                                           place_in_text(view, start + pattern->len - 1, true) + 1 });
        if (pattern->is_block || view->has_gaps)
            match_piece(search, last, start, start + pattern->len);
        else
            match_whole(search, last);
    }
}

/* The first place from `at` up to `end` whose window may be a pattern's, or `end`. This is the hot loop. */
static inline size_t skip_misses(const struct replacer *replacer, const char *bytes, size_t at, size_t end,
                                 size_t window)
{
    for (; at < end; at++) {
        size_t bit = hash_bit(replacer, hash_window(replacer, bytes + at, window));

        if (replacer->maybe[bit / 64] >> bit % 64 & 1)
            break;
    }
    return at;
}

/* Tries the patterns on each window of the view that starts from `start` up to `end`. */
static void scan(struct text_search *search, const struct text_view *view, size_t start, size_t end)
{
    const struct replacer *replacer = search->replacer;
    const char *bytes = view->bytes.data;

    for (uint32_t windows = replacer->windows; windows; windows &= windows - 1) {
        size_t window = (size_t)__builtin_ctz(windows);
        size_t stop = window > view->bytes.len ? 0 : MIN(end, view->bytes.len - window + 1);
        struct placing last = { view };

        for (size_t at = start; at < stop; at++) {
            /* With a constant, the compiler makes a window two loads. */
            at = window == WINDOW_BYTES           ? skip_misses(replacer, bytes, at, stop, WINDOW_BYTES)
                 : window == KEY_SHAPES_MIN_BYTES ? skip_misses(replacer, bytes, at, stop, KEY_SHAPES_MIN_BYTES)
                                                  : skip_misses(replacer, bytes, at, stop, window);
            if (at < stop)
                try_patterns(search, &last, at, window, hash_window(replacer, bytes + at, window));
        }
    }
}

/* Scans only near the escapes that were undone. Elsewhere the view equals its parent, which has been searched. */
static void scan_around_shifts(struct text_search *search, const struct text_view *view)
{
    size_t margin = search->replacer->longest + ESCAPE_MAX_BYTES;

    for (size_t i = 0; i < view->shift_count;) {
        size_t start = view->shifts[i].at - MIN(view->shifts[i].at, margin), end = 0;

        do
            end = view->shifts[i].at + view->shifts[i].len + margin;
        while (++i < view->shift_count && view->shifts[i].at <= end + margin);
        scan(search, view, start, end);
    }
}

static void search_below(struct text_search *search, const struct text_view *parent, struct view_memory *memory)
{
    for (enum escape escape = ESCAPE_PERCENT; escape <= ESCAPE_LINES; escape++) {
        struct text_view view;

        if ((escape < ESCAPE_WIDE && parent->layers == MAX_ESCAPE_LAYERS) ||
            (escape == ESCAPE_WIDE && parent->parent) ||
            (escape == ESCAPE_FORM && !(search->replacer->has_space && span_has(parent->bytes, '+'))))
            continue;

        int r = view_undo(parent, escape, memory, &view);
        search->found.failed |= r < 0;
        if (r <= 0 || view.bytes.len < search->replacer->shortest)
            continue;
        scan_around_shifts(search, &view);
        if (escape != ESCAPE_LINES)
            search_below(search, &view, memory + 1);
    }
}

static int compare_matches(const void *left, const void *right)
{
    const struct text_match *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    if (!a->form != !b->form)
        return a->form ? -1 : 1;
    /* Prefer fewer layers: a value also matches in a view that undid only its neighbours' escapes. */
    if (a->layers != b->layers)
        return a->layers - b->layers;
    if (a->outermost != b->outermost)
        return (int)a->outermost - (int)b->outermost;
    return a->form ? (a->form > b->form) - (a->form < b->form) : a->byte - b->byte;
}

/* The lowest membership of four bytes, found without a branch for each byte, which could not be predicted. */
static inline int least_of_four(const struct replacer *replacer, const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text, *in = replacer->in_token;

    return in[bytes[0]] & in[bytes[1]] & in[bytes[2]] & in[bytes[3]];
}

/* The end of the run of token bytes that goes on at `at`. */
static size_t end_of_run(const struct replacer *replacer, struct span text, size_t at)
{
    for (;; at++) {
        while (text.len - at >= 4 && least_of_four(replacer, text.data + at) == IN_TOKEN)
            at += 4;
        if (at == text.len || !is_in_token(replacer, text, at))
            return at;
    }
}

/* Only a long enough run of token bytes can hold a value, so most text is passed over in strides. */
static void search_runs(struct text_search *search, struct span text)
{
    const struct replacer *replacer = search->replacer;

    for (size_t start = 0; start < text.len && replacer->shortest <= text.len - start;) {
        size_t end = start + replacer->shortest, back = end;

        if (replacer->shortest >= 4 && least_of_four(replacer, text.data + end - 4) == NOT_IN_TOKEN) {
            start = end - 3;
            continue;
        }
        while (back > start && is_in_token(replacer, text, back - 1))
            back--;
        if (back > start) {
            start = back;
            continue;
        }
        end = end_of_run(replacer, text, end);

        struct text_view run = { .bytes = span_make(text.data + start, end - start), .base = start };
        scan(search, &run, 0, run.bytes.len);
        if (replacer->unescapes)
            search_below(search, &run, search->memory);
        start = end + 1;
    }
}

static void search_again(struct text_search *search, const struct replacer *replacer, struct span text)
{
    search->found.count = search->proofs.count = 0;
    for (search->replacer = replacer; search->replacer; search->replacer = search->replacer->also)
        search_runs(search, text);
    search->found.failed |= search->proofs.failed;
    SORT(search->found.items, search->found.count, compare_matches);
}

/* Whether a loan's match overlaps that of another value. */
static bool is_contested(const struct matches *matches)
{
    const struct text_match *furthest = NULL;

    FOR_EACH (const struct text_match, match, matches->items, matches->count) {
        if (furthest && match->start < furthest->end && match->loan != furthest->loan)
            return true;
        if (!furthest || match->end > furthest->end)
            furthest = match;
    }
    return false;
}

/*
 * A guest that can have a server mint a text of its choice could make that end in a guess at the start of a value, and
 * see whether it is replaced. So the values are sought one by one, the oldest first, each in what the older have left.
 */
static void settle_contest(struct text_search *search, const struct replacer *replacer, struct span text)
{
    AUTO_BUF struct buf left = { 0 };
    struct matches kept = { 0 };

    buf_add(&left, text);
    while (search->found.count && !(kept.failed |= search->found.failed || left.failed)) {
        uint32_t oldest = UINT32_MAX;

        FOR_EACH (const struct text_match, match, search->found.items, search->found.count)
            oldest = MIN(oldest, match->loan);
        FOR_EACH (const struct text_match, match, search->found.items, search->found.count)
            kept.failed |= match->loan == oldest && !PUSH(kept.items, kept.count, *match);

        const struct matches *blanked = oldest ? &search->proofs : &search->found;
        FOR_EACH (const struct text_match, match, blanked->items, blanked->count)
            if (match->loan == oldest)
                memset(left.memory + match->start, BLANKED, match->end - match->start);
        search->first_loan = oldest + 1;
        search_again(search, replacer, buf_span(&left));
    }
    kept.failed |= search->found.failed;
    free(search->found.items);
    search->found = kept;
    SORT(search->found.items, search->found.count, compare_matches);
}

/* The caller frees the result's `items`. */
static struct matches search_text(const struct replacer *replacer, struct span text)
{
    struct text_search search = { 0 };

    search_again(&search, replacer, text);
    if (search.proofs.count && is_contested(&search.found))
        settle_contest(&search, replacer, text);
    for (size_t i = 0; i < COUNT(search.memory); i++) {
        buf_free(&search.memory[i].bytes);
        buf_free(&search.memory[i].shifts);
    }
    free(search.proofs.items);
    return search.found;
}

/* How much of a stream must wait for what follows depends on classes of bytes and on lengths, never on a match. */

/* A line of hex is more likely a digest, which its reader may be waiting for. */
static bool ends_in_wrapped_base64(struct span text)
{
    size_t len = 0;
    bool is_hex = true;

    for (; len < MIN(text.len, WRAP_MAX_DIGITS + 1) && base64_value(text.data[text.len - len - 1]) >= 0; len++)
        is_hex &= ascii_hex(text.data[text.len - len - 1]) >= 0;
    return len >= WRAP_MIN_DIGITS && len <= WRAP_MAX_DIGITS && !is_hex;
}

/* The length, up to 63, of the run that the line end at `at` follows. No value goes on after a length of 0. */
static size_t line_length(const struct replacer *replacer, struct span text, size_t at)
{
    size_t end = at - (at && text.data[at - 1] == '\r' && text.data[at] == '\n'), len = 0;

    while (replacer->has_blank_line && end && at - end < BLANK_LINES_MAX_BYTES && is_line_end(text.data[end - 1]))
        end--;
    while (len < MIN(end, 63) && is_in_token(replacer, text, end - len - 1) && !is_line_end(text.data[end - len - 1]))
        len++;
    return len;
}

/*
 * A sender that pauses after a line may be waiting for the answer, so the line is passed on, unless a value is likely
 * to continue on the next line. If a value does continue, the rest of the value is still found.
 */
static bool ends_in_awaited_line(const struct replacer *replacer, struct span text)
{
    text.len -= text.len && text.data[text.len - 1] == '\0'; /* as in UTF-16 */
    if (text.len == 0 || !is_line_end(text.data[text.len - 1]))
        return false;

    size_t len = line_length(replacer, text, text.len - 1);
    text.len -= span_ends(text, "\r\n") ? 2 : 1;
    return len == 0 || !(replacer->line_lengths >> len & 1 || ends_in_wrapped_base64(text));
}

/* Goes back over the trailing token bytes until they are sure to read as `wanted` bytes, however they are escaped. */
static size_t go_back(const struct replacer *replacer, struct span text, size_t wanted)
{
    size_t at = text.len, limit = text.len - MIN(text.len, wanted * ESCAPED_MAX_BYTES);

    for (; wanted && at > limit && is_in_token(replacer, text, at - 1); at--) {
        char byte = text.data[at - 1];

        if (is_line_end(byte) && line_length(replacer, text, at - 1) == 0)
            break;
        if (replacer->unescapes && (byte == '%' || byte == '\\' || byte == '&'))
            wanted += ESCAPED_MAX_BYTES;
        else if (!replacer->unescapes || (byte && !is_line_end(byte)))
            wanted--;
    }
    return at;
}

/* How many unescaped bytes one match can span, with room for an escape that is cut at either end. */
static size_t reach_of(const struct replacer *replacer)
{
    return replacer->longest + (replacer->unescapes ? 2 * ESCAPE_MAX_BYTES : 0);
}

size_t replacer_margin(const struct replacer *replacer)
{
    size_t reach = 0;

    for (; replacer; replacer = replacer->also)
        reach = MAX(reach, reach_of(replacer));
    return MIN(reach * ESCAPED_MAX_BYTES, REPLACER_MARGIN_MAX_BYTES);
}

/* Where the trailing bytes start that may begin a value. A finished line that a peer may await is seldom held. */
static size_t holdback_start(const struct replacer *replacer, struct span text, bool may_be_awaited)
{
    size_t start = text.len;

    for (; replacer; replacer = replacer->also) {
        size_t own = may_be_awaited && ends_in_awaited_line(replacer, text)
                         ? text.len
                         : go_back(replacer, text, reach_of(replacer));

        start = MIN(start, own);
    }
    return start;
}

/* The length of the backslash, plain or percent-encoded, that ends `text`; or 0. */
static size_t last_backslash_len(struct span text)
{
    if (span_ends(text, "\\"))
        return 1;
    return text.len >= 3 && percent_peek(span_skip(text, text.len - 3)) == '\\' ? 3 : 0;
}

/* Moves `cut` back out of an escape. If it split a pair of backslashes, the second would eat a value's first byte. */
static size_t cut_between_escapes(struct span text, size_t cut)
{
    size_t count = 0;

    for (size_t back = 1; back <= MIN(cut, 2); back++)
        if (percent_peek(span_skip(text, cut - back)) >= 0) {
            cut -= back;
            break;
        }
    for (size_t at = cut, len; (len = last_backslash_len(span_head(text, at))); at -= len)
        count++;
    for (count %= 1 << MAX_ESCAPE_LAYERS; count; count--)
        cut -= last_backslash_len(span_head(text, cut));
    return cut;
}

/* Where the tail of `text` starts that must be searched again with the next bytes, as a value may begin in it. */
static size_t holdback_context(const struct replacer *replacer, struct span text)
{
    size_t start = text.len;

    for (; replacer; replacer = replacer->also) {
        /* The context is also long enough to tell whether the next line end is in wrapped base64. */
        size_t wanted = MAX(reach_of(replacer), WRAP_MAX_DIGITS + 1);
        size_t own = replacer->unescapes ? cut_between_escapes(text, go_back(replacer, text, wanted)) : text.len;

        start = MIN(start, own);
    }
    return start;
}

static void add_replacement(const struct text_match *match, struct buf *out)
{
    if (!match->form) {
        buf_add_char(out, match->byte);
        return;
    }
    if (match->lead >= 0)
        buf_add_char(out, edge_digit(match->form, true, match->lead));
    buf_add(out, match->form->to);
    if (match->tail >= 0)
        buf_add_char(out, edge_digit(match->form, false, match->tail));
}

/* Writes `byte` as an escape that takes at most `room` extra bytes. Returns false if no such escape exists. */
static bool add_escaped(struct buf *out, enum escape escape, uint8_t byte, size_t room)
{
    if (escape == ESCAPE_JSON && room >= 5)
        buf_printf(out, "\\u%04x", byte);
    else if (escape == ESCAPE_HTML && room >= (byte < 100 ? 4 : 5))
        buf_printf(out, "&#%0*u;", (int)(room < 8 ? room - 2 : 2), byte);
    else if ((escape == ESCAPE_PERCENT || escape == ESCAPE_FORM) && room >= 2)
        buf_printf(out, "%%%02X", byte);
    else
        return false;
    return !out->failed;
}

/* Writes exactly `len` bytes. The replacement is stretched with the value's own kind of escape, then with "_". */
static void add_fitted_replacement(const struct text_match *match, size_t len, struct buf *out)
{
    AUTO_BUF struct buf plain = { 0 };
    size_t end = buf_len(out) + len;

    add_replacement(match, &plain);
    out->failed |= plain.failed;
    struct span rest = span_head(buf_span(&plain), len);
    while (rest.len && add_escaped(out, match->outermost, (uint8_t)rest.data[0], end - buf_len(out) - rest.len))
        rest = span_skip(rest, 1);
    buf_add(out, rest);
    while (buf_len(out) < end && !out->failed)
        buf_add_char(out, '_');
}

/* Writes what has not been passed of `text`, up to `cut` or to the end of a match that starts before that. */
static void write_replaced(struct replace_stream *stream, const struct matches *matches, struct span text, size_t cut,
                           struct buf *out)
{
    size_t done = stream->passed;

    out->failed |= matches->failed;
    for (size_t i = 0; i < matches->count && matches->items[i].start < cut; i++) {
        struct text_match match = matches->items[i];

        if (match.end <= done)
            continue;
        /* Two values that touch share a digit in base64, and the first has written it. */
        if (match.start < done)
            match.lead = -1;
        buf_add(out, span_skip(span_head(text, match.start), done));
        if (stream->fixed)
            add_fitted_replacement(&match, match.end - MAX(match.start, done), out);
        else
            add_replacement(&match, out);
        done = match.end;
        stream->replaced++;
    }
    buf_add(out, span_skip(span_head(text, cut), done));
    stream->passed = MAX(cut, done);
}

static void pass_on(struct replace_stream *stream, struct span text, size_t cut, struct buf *out)
{
    if (cut <= stream->passed)
        return;

    struct matches matches = search_text(stream->replacer, text);
    write_replaced(stream, &matches, text, cut, out);
    free(matches.items);
}

static void feed_slice(struct replace_stream *stream, struct span bytes, bool is_last, struct buf *out)
{
    bool was_holding = buf_len(&stream->held);

    if (was_holding) {
        buf_add(&stream->held, bytes);
        bytes = buf_span(&stream->held);
    }
    /* A body of fixed length is no conversation, so no peer is waiting for its last line. */
    pass_on(stream, bytes, holdback_start(stream->replacer, bytes, is_last && !stream->fixed), out);

    size_t dropped = holdback_context(stream->replacer, span_head(bytes, stream->passed));
    if (was_holding)
        buf_consume(&stream->held, dropped);
    else
        buf_add(&stream->held, span_skip(bytes, dropped));
    stream->passed -= dropped;
    out->failed |= stream->held.failed;
}

void replace_feed(struct replace_stream *stream, struct span bytes, struct buf *out)
{
    for (; bytes.len && !out->failed; bytes = span_skip(bytes, SLICE_BYTES))
        feed_slice(stream, span_head(bytes, SLICE_BYTES), bytes.len <= SLICE_BYTES, out);
}

void replace_flush(struct replace_stream *stream, struct buf *out)
{
    pass_on(stream, buf_span(&stream->held), buf_len(&stream->held), out);
    buf_clear(&stream->held);
    stream->passed = 0;
}

void replace_stream_free(struct replace_stream *stream)
{
    buf_free(&stream->held);
    stream->passed = 0;
}

bool replace_whole(const struct replacer *replacer, struct span text, struct buf *out)
{
    struct matches matches = search_text(replacer, text);

    if (matches.count || matches.failed)
        write_replaced(&(struct replace_stream){ replacer }, &matches, text, text.len, out);
    free(matches.items);
    return matches.count || matches.failed;
}
