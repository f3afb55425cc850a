#include "gateway/scrub/text_search.h"

/* Stands for a byte that has been matched. It is in no loan. */
#define BLANKED '\x7f'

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

static bool equal_in_constant_time(const char *text, const struct form *form, const struct pattern *pattern)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < pattern->len; i++)
        difference |= (uint8_t)(text[i] ^ form_byte(form, pattern->start + i));
    return difference == 0;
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
            !equal_in_constant_time(view->bytes.data + start, form, pattern))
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

struct matches search_text(const struct replacer *replacer, struct span text)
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
