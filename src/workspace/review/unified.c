/*
 * Myers's greedy search, in rounds of a bounded number of edits. A round that does not reach the end keeps the path
 * that got furthest, so the result is always right, and is the shortest for up to ROUND_EDITS changed lines.
 */
#include "workspace/review/unified.h"

#define CONTEXT_LINES 3
#define ROUND_EDITS 1024
/* Comparing this much of a line costs one more step. */
#define STEP_BYTES 64

struct diff_text {
    const char *bytes;
    int count;
    int *starts; /* of each line, and of the end */
    bool *is_changed;
};

struct edit_search {
    struct diff_text *a, *b;
    int a_at, b_at, a_end, b_end; /* what is still to be compared */
    size_t steps_left;
    int *reach; /* see reach_of() */
};

static void text_free(struct diff_text *text)
{
    free(text->starts);
    free(text->is_changed);
}

static int text_split(struct diff_text *text, struct span bytes)
{
    size_t most = 2;

    if (bytes.len > UNIFIED_MAX_BYTES)
        return -EFBIG;
    for (size_t i = 0; i < bytes.len; i++)
        most += bytes.data[i] == '\n';
    text->bytes = bytes.data;
    text->starts = calloc(most, sizeof(*text->starts));
    text->is_changed = calloc(most, sizeof(*text->is_changed));
    if (!text->starts || !text->is_changed)
        return -ENOMEM;
    for (size_t i = 0; i < bytes.len; i++)
        if (bytes.data[i] == '\n' || i + 1 == bytes.len)
            text->starts[++text->count] = (int)i + 1;
    return 0;
}

static struct span text_line(const struct diff_text *text, int at)
{
    return span_make(text->bytes + text->starts[at], (size_t)(text->starts[at + 1] - text->starts[at]));
}

static bool lines_match(struct edit_search *search, int a_at, int b_at)
{
    struct span a = text_line(search->a, a_at), b = text_line(search->b, b_at);
    size_t steps = 1 + (a.len == b.len ? a.len / STEP_BYTES : 0);

    search->steps_left -= MIN(steps, search->steps_left);
    return span_equal(a, b);
}

/* How many lines of `a` can be passed with `edits` edits, while passing `k` fewer of `b`; negative if impossible. */
static int *reach_of(const struct edit_search *search, int edits, int k)
{
    return &search->reach[edits * (edits + 1) / 2 + (k + edits) / 2];
}

/* Where the best last edit onto diagonal `k` ends, or -1. `*from` is the diagonal that it left. */
static int last_edit(const struct edit_search *search, int edits, int k, int *from)
{
    int added = k < edits ? *reach_of(search, edits - 1, k + 1) : -1;
    int removed = k > -edits ? *reach_of(search, edits - 1, k - 1) : -1;

    if (added - k > search->b_end - search->b_at)
        added = -1;
    removed = removed >= 0 && removed < search->a_end - search->a_at ? removed + 1 : -1;
    *from = removed > added ? k - 1 : k + 1;
    return MAX(added, removed);
}

/* Marks the edits of a path, and moves past it. */
static void take_path(struct edit_search *search, int edits, int k)
{
    int passed = *reach_of(search, edits, k), b_passed = passed - k;

    for (int from; edits > 0; edits--, k = from) {
        int x = last_edit(search, edits, k, &from);

        if (from < k)
            search->a->is_changed[search->a_at + x - 1] = true;
        else
            search->b->is_changed[search->b_at + x - k - 1] = true;
    }
    search->a_at += passed;
    search->b_at += b_passed;
}

static void search_round(struct edit_search *search)
{
    int a_len = search->a_end - search->a_at, b_len = search->b_end - search->b_at;
    int best = -1, best_edits = 0, best_k = 0, from;

    for (int edits = 0; edits <= ROUND_EDITS && best < a_len + b_len && search->steps_left; edits++) {
        for (int k = -edits; k <= edits && search->steps_left; k += 2) {
            int x = edits ? last_edit(search, edits, k, &from) : 0;

            search->steps_left--;
            while (x >= 0 && x < a_len && x - k < b_len && lines_match(search, search->a_at + x, search->b_at + x - k))
                x++;
            *reach_of(search, edits, k) = x;
            if (x >= 0 && 2 * x - k > best) {
                best = 2 * x - k;
                best_edits = edits;
                best_k = k;
            }
        }
    }
    take_path(search, best_edits, best_k);
}

static int mark_changes(struct diff_text *a, struct diff_text *b, size_t max_steps)
{
    AUTO_FREE int *reach = reallocarray(NULL, (ROUND_EDITS + 1) * (ROUND_EDITS + 2) / 2, sizeof(int));
    struct edit_search search = { a, b, 0, 0, a->count, b->count, max_steps, reach };

    if (!reach)
        return -ENOMEM;
    while (search.a_end && search.b_end && lines_match(&search, search.a_end - 1, search.b_end - 1)) {
        search.a_end--;
        search.b_end--;
    }
    while (search.a_at < search.a_end && search.b_at < search.b_end && search.steps_left)
        search_round(&search);
    while (search.a_at < search.a_end)
        a->is_changed[search.a_at++] = true;
    while (search.b_at < search.b_end)
        b->is_changed[search.b_at++] = true;
    return 0;
}

/* A place in both texts. `is_changed` is false one past the last line. */
struct diff_cursor {
    int a, b;
};

static int pass_unchanged(const struct diff_text *a, const struct diff_text *b, struct diff_cursor *at)
{
    int count = 0;

    for (; at->a < a->count && !a->is_changed[at->a] && !b->is_changed[at->b]; count++) {
        at->a++;
        at->b++;
    }
    return count;
}

static void add_line(struct buf *out, char sign, struct span line)
{
    buf_add_char(out, sign);
    buf_add(out, line);
    if (!span_ends(line, "\n"))
        buf_add_string(out, "\n\\ No newline at end of file\n");
}

static void add_hunk(struct buf *out, const struct diff_text *a, const struct diff_text *b, struct diff_cursor at,
                     struct diff_cursor end)
{
    buf_printf(out, "@@ -%d,%d +%d,%d @@\n", at.a + (end.a > at.a), end.a - at.a, at.b + (end.b > at.b), end.b - at.b);
    while (at.a < end.a || at.b < end.b) {
        if (a->is_changed[at.a]) {
            add_line(out, '-', text_line(a, at.a++));
        } else if (b->is_changed[at.b]) {
            add_line(out, '+', text_line(b, at.b++));
        } else {
            add_line(out, ' ', text_line(a, at.a++));
            at.b++;
        }
    }
}

int unified_add_hunks(struct buf *out, struct span before, struct span after, size_t max_steps)
{
    AUTO(text_free) struct diff_text a = { 0 };
    AUTO(text_free) struct diff_text b = { 0 };
    struct diff_cursor at = { 0, 0 };
    int r;

    if ((r = text_split(&a, before)) < 0 || (r = text_split(&b, after)) < 0 ||
        (r = mark_changes(&a, &b, max_steps)) < 0)
        return r;
    for (int gap = pass_unchanged(&a, &b, &at); at.a < a.count || at.b < b.count;) {
        struct diff_cursor start = { at.a - MIN(gap, CONTEXT_LINES), at.b - MIN(gap, CONTEXT_LINES) };

        do {
            while (a.is_changed[at.a])
                at.a++;
            while (b.is_changed[at.b])
                at.b++;
            gap = pass_unchanged(&a, &b, &at);
        } while (gap <= 2 * CONTEXT_LINES && (at.a < a.count || at.b < b.count));

        int excess = gap - MIN(gap, CONTEXT_LINES);
        add_hunk(out, &a, &b, start, (struct diff_cursor){ at.a - excess, at.b - excess });
    }
    return buf_status(out);
}
