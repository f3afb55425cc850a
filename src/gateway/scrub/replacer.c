#include "base/encoding.h"
#include "base/text.h"
#include "gateway/scrub/patterns.h"

#define MAX_ESCAPE_LAYERS 2
/* The most that one byte grows under those layers, as encoders write them: \u0025XX. */
#define ESCAPED_MAX_BYTES 8

enum escape {
    ESCAPE_NONE,
    ESCAPE_PERCENT,
    ESCAPE_FORM, /* percent, with "+" for a space */
    ESCAPE_JSON,
};

/* A run of the text, perhaps unescaped. */
struct view {
    struct span bytes;
    size_t base;             /* where it starts in the text */
    const uint32_t *origins; /* for each byte and for the end, the offset from `base`; NULL if nothing was unescaped */
    enum escape outermost;
    int layers;
};

struct match {
    size_t start, end;
    const struct pattern *pattern;
    int lead, tail; /* the values of the digits at its edges, or -1 */
    enum escape outermost;
    int layers;
};

struct search {
    const struct replacer *replacer;
    struct match *matches;
    size_t count;
    bool failed;
};

static size_t origin(const struct view *view, size_t at)
{
    return view->base + (view->origins ? view->origins[at] : at);
}

static bool equal_in_constant_time(const char *a, const char *b, size_t len)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < len; i++)
        difference |= (uint8_t)(a[i] ^ b[i]);
    return difference == 0;
}

static void try_patterns(struct search *search, const struct view *view, size_t at, size_t window, uint64_t hash)
{
    const struct replacer *replacer = search->replacer;

    for (uint32_t p = replacer->buckets[hash_top(hash, BUCKET_BITS)]; p; p = replacer->patterns[p - 1].next) {
        const struct pattern *pattern = &replacer->patterns[p - 1];
        size_t end = at + pattern->from.len;

        if (pattern->hash != hash || pattern->window != window || end > view->bytes.len ||
            !equal_in_constant_time(view->bytes.data + at, pattern->from.data, pattern->from.len))
            continue;
        int lead = pattern->lead.mask && at ? base64_value(view->bytes.data[at - 1]) : -1;
        int tail = pattern->tail.mask && end < view->bytes.len ? base64_value(view->bytes.data[end]) : -1;
        struct match *match = APPEND(search->matches, search->count);
        if (match)
            *match = (struct match){ origin(view, at - (lead >= 0)),
                                     origin(view, end + (tail >= 0)),
                                     pattern,
                                     lead,
                                     tail,
                                     view->outermost,
                                     view->layers };
        search->failed |= !match;
    }
}

static void scan(struct search *search, const struct view *view)
{
    const struct replacer *replacer = search->replacer;
    const char *bytes = view->bytes.data;

    for (const struct window *window = replacer->windows; window < replacer->windows + replacer->window_count;
         window++) {
        uint64_t hash = 0;

        if (window->len > view->bytes.len)
            continue;
        for (size_t i = 0; i < window->len - 1; i++)
            hash = hash_step(replacer, hash, bytes[i]);
        for (size_t at = 0; at + window->len <= view->bytes.len; at++) {
            hash = hash_step(replacer, hash, bytes[at + window->len - 1]);
            size_t bit = hash_top(hash, FILTER_BITS);
            if (replacer->maybe[bit / 64] >> bit % 64 & 1)
                try_patterns(search, view, at, window->len, hash);
            hash -= (uint8_t)bytes[at] * window->leaving_factor;
        }
    }
}

static int read_hex4(struct span text)
{
    int value = 0;

    if (text.len < 6 || !span_starts(text, "\\u"))
        return -1;
    for (size_t i = 2; i < 6; i++) {
        if (ascii_hex(text.data[i]) < 0)
            return -1;
        value = value * 16 + ascii_hex(text.data[i]);
    }
    return value;
}

/* Adds what the start of `text` stands for, and returns how much of it that took. */
static size_t unescape_one(struct span text, enum escape escape, struct buf *out)
{
    static const char letters[] = "\"\\/'bfnrt", meanings[] = "\"\\/'\b\f\n\r\t";
    int value = escape == ESCAPE_JSON ? read_hex4(text) : percent_peek(text);

    if (value >= 0 && escape != ESCAPE_JSON) {
        buf_add_char(out, (char)value);
        return 3;
    }
    if (value >= 0) {
        int low = value >= 0xd800 && value < 0xdc00 ? read_hex4(span_skip(text, 6)) : -1;
        bool is_pair = low >= 0xdc00 && low < 0xe000;

        utf8_add(out, (uint32_t)(is_pair ? ((value - 0xd7c0) << 10) + (low & 0x3ff) : value));
        return is_pair ? 12 : 6;
    }
    if (escape == ESCAPE_JSON && text.len >= 2 && text.data[0] == '\\' && ascii_in(text.data[1], letters)) {
        buf_add_char(out, meanings[strchr(letters, text.data[1]) - letters]);
        return 2;
    }
    buf_add_char(out, (char)(escape == ESCAPE_FORM && text.data[0] == '+' ? ' ' : text.data[0]));
    return 1;
}

static void search_view(struct search *search, const struct view *view, int layers_left);

static void search_unescaped(struct search *search, const struct view *view, enum escape escape, int layers_left)
{
    AUTO_FREE uint32_t *origins = reallocarray(NULL, view->bytes.len + 1, sizeof(*origins));
    AUTO_BUF struct buf bytes = { 0 };
    size_t at = 0, len = 0;

    if (!origins || !buf_reserve(&bytes, view->bytes.len)) {
        search->failed = true;
        return;
    }
    while (at < view->bytes.len) {
        size_t taken = unescape_one(span_skip(view->bytes, at), escape, &bytes);

        while (len < buf_len(&bytes))
            origins[len++] = (uint32_t)(origin(view, at) - view->base);
        at += taken;
    }
    origins[len] = (uint32_t)(origin(view, at) - view->base);
    if (len < view->bytes.len || escape == ESCAPE_FORM)
        search_view(search,
                    &(struct view){ buf_span(&bytes), view->base, origins, view->outermost ? view->outermost : escape,
                                    view->layers + 1 },
                    layers_left);
}

static void search_view(struct search *search, const struct view *view, int layers_left)
{
    if (view->bytes.len < search->replacer->shortest)
        return;
    scan(search, view);
    if (layers_left && span_has(view->bytes, '%'))
        search_unescaped(search, view, ESCAPE_PERCENT, layers_left - 1);
    if (layers_left && search->replacer->has_space && span_has(view->bytes, '+'))
        search_unescaped(search, view, ESCAPE_FORM, layers_left - 1);
    if (layers_left && span_has(view->bytes, '\\'))
        search_unescaped(search, view, ESCAPE_JSON, layers_left - 1);
}

static int compare_matches(const void *left, const void *right)
{
    const struct match *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    /* A value also shows under a layer that only its neighbours have. */
    if (a->layers != b->layers)
        return a->layers - b->layers;
    if (a->outermost != b->outermost)
        return (int)a->outermost - (int)b->outermost;
    return (a->pattern > b->pattern) - (a->pattern < b->pattern);
}

/* Only a long enough run of token bytes can hold a value, so most text is passed over in strides. */
static void search_text(struct search *search, struct span text)
{
    const struct replacer *replacer = search->replacer;
    const uint8_t *bytes = (const uint8_t *)text.data;

    for (size_t start = 0; start < text.len && replacer->shortest <= text.len - start;) {
        size_t end = start + replacer->shortest, back = end;

        while (back > start && replacer->in_token[bytes[back - 1]])
            back--;
        if (back > start) {
            start = back;
            continue;
        }
        while (end < text.len && replacer->in_token[bytes[end]])
            end++;
        search_view(search, &(struct view){ .bytes = span_make(bytes + start, end - start), .base = start },
                    replacer->unescapes ? MAX_ESCAPE_LAYERS : 0);
        start = end + 1;
    }
    if (search->count > 1)
        qsort(search->matches, search->count, sizeof(*search->matches), compare_matches);
}

static void add_edge(struct buf *out, int digit, struct edge edge, bool url_alphabet)
{
    if (digit >= 0)
        buf_add_char(out, base64_digit((unsigned)(digit & ~edge.mask) | edge.bits, url_alphabet));
}

static void add_replacement(const struct match *match, struct buf *out)
{
    add_edge(out, match->lead, match->pattern->lead, match->pattern->url_alphabet);
    buf_add(out, match->pattern->to);
    add_edge(out, match->tail, match->pattern->tail, match->pattern->url_alphabet);
}

/* Fills `len` bytes, by escaping as the value was escaped, so that it still reads as the replacement. */
static void add_fitted_replacement(const struct match *match, size_t len, struct buf *out)
{
    AUTO_BUF struct buf plain = { 0 };
    size_t end = buf_len(out) + len, growth = match->outermost == ESCAPE_JSON ? 5 : 2;

    add_replacement(match, &plain);
    out->failed |= plain.failed;
    struct span rest = span_head(buf_span(&plain), len);
    for (; match->outermost && rest.len && buf_len(out) + growth + rest.len <= end && !out->failed;
         rest = span_skip(rest, 1))
        buf_printf(out, match->outermost == ESCAPE_JSON ? "\\u%04x" : "%%%02X", (uint8_t)rest.data[0]);
    buf_add(out, rest);
    while (buf_len(out) < end && !out->failed)
        buf_add_char(out, '_');
}

/* Writes `text` up to `cut`, or further if a match reaches past that. Returns how much of it that took. */
static size_t write_replaced(const struct search *search, struct span text, size_t cut, bool fixed, struct buf *out)
{
    size_t done = 0;

    out->failed |= search->failed;
    for (size_t i = 0; i < search->count && search->matches[i].start < MAX(cut, done); i++) {
        struct match match = search->matches[i];

        if (match.end <= done)
            continue;
        /* Two values that touch share a digit in base64, and the first has written it. */
        if (match.start < done)
            match.lead = -1;
        buf_add(out, span_skip(span_head(text, match.start), done));
        if (fixed)
            add_fitted_replacement(&match, match.end - MAX(match.start, done), out);
        else
            add_replacement(&match, out);
        done = match.end;
    }
    buf_add(out, span_skip(span_head(text, cut), done));
    return MAX(cut, done);
}

static size_t pass_on(struct replace_stream *stream, struct span text, size_t cut, struct buf *out)
{
    struct search search = { .replacer = stream->replacer };

    if (cut)
        search_text(&search, text);
    size_t taken = write_replaced(&search, text, cut, stream->fixed, out);
    for (size_t i = 0; i < search.count; i++)
        stream->replaced += search.matches[i].start < taken;
    free(search.matches);
    return taken;
}

size_t replacer_margin(const struct replacer *replacer)
{
    return MIN((replacer->longest + 2) * ESCAPED_MAX_BYTES, REPLACER_MARGIN_MAX_BYTES);
}

/* The trailing run of token bytes, up to the longest form and a digit at each edge. */
static size_t bytes_to_hold(const struct replacer *replacer, struct span text)
{
    size_t plain = replacer->longest + 2, len = 0;
    bool has_escapes = false;

    while (len < MIN(text.len, plain * ESCAPED_MAX_BYTES) &&
           replacer->in_token[(uint8_t)text.data[text.len - len - 1]]) {
        struct span before = span_head(text, text.len - len);

        /* Even a value of several lines does not hold up an event stream. */
        if (text.data[before.len - 1] == '\n' && !replacer->has_blank_line &&
            (span_ends(before, "\n\n") || span_ends(before, "\n\r\n")))
            break;
        has_escapes |= text.data[before.len - 1] == '%' || text.data[before.len - 1] == '\\';
        len++;
    }
    return has_escapes && replacer->unescapes ? len : MIN(len, plain);
}

/* The length of the backslash, plain or percent-encoded, that ends `text`; or 0. */
static size_t last_backslash_len(struct span text)
{
    if (span_ends(text, "\\"))
        return 1;
    return text.len >= 3 && percent_peek(span_skip(text, text.len - 3)) == '\\' ? 3 : 0;
}

/* Backslashes pair up, under each layer. Cut between the two of a pair, the second would eat a value's first byte. */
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

void replace_feed(struct replace_stream *stream, struct span bytes, struct buf *out)
{
    bool was_holding = buf_len(&stream->held);

    if (was_holding) {
        buf_add(&stream->held, bytes);
        bytes = buf_span(&stream->held);
    }
    size_t cut = bytes.len - bytes_to_hold(stream->replacer, bytes);
    size_t taken = pass_on(stream, bytes, stream->replacer->unescapes ? cut_between_escapes(bytes, cut) : cut, out);
    if (was_holding)
        buf_consume(&stream->held, taken);
    else
        buf_add(&stream->held, span_skip(bytes, taken));
    out->failed |= stream->held.failed;
}

void replace_flush(struct replace_stream *stream, struct buf *out)
{
    pass_on(stream, buf_span(&stream->held), buf_len(&stream->held), out);
    buf_clear(&stream->held);
}

void replace_stream_free(struct replace_stream *stream)
{
    buf_free(&stream->held);
}

bool replace_whole(const struct replacer *replacer, struct span text, struct buf *out)
{
    struct search search = { .replacer = replacer };

    search_text(&search, text);
    if (search.count || search.failed)
        write_replaced(&search, text, text.len, false, out);
    free(search.matches);
    return search.count || search.failed;
}
