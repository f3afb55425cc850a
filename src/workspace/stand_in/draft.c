#include "workspace/stand_in/draft.h"

#include "base/encoding.h"
#include "spec/key_shapes.h"

#define MARK KEY_SHAPES_PLACEHOLDER_MARK
/* With the mark that makes 32, which is valid base64 and the length of many keys. */
#define RANDOM_BYTES 25
#define RANDOM_MIN_BYTES 16
#define SOUGHT_MIN_BYTES 8
#define SEPARATORS " \t\r\n,;:/.="

void draft_free(struct stand_in_draft *draft)
{
    free(draft->edits);
    buf_free(&draft->replacements);
}

static struct span original_of(const struct stand_in_draft *draft, struct span part)
{
    return span_make(draft->original.data + (part.data - draft->text.data), part.len);
}

bool draft_has_brokered(const struct stand_in_draft *draft, struct span part)
{
    return !span_equal(part, original_of(draft, part));
}

/* Whether the original is a login in base64, as in npm's _auth, whose password is brokered. */
static bool is_brokered_login(const struct stand_in_draft *draft, struct span part)
{
    AUTO_BUF struct buf login = { 0 };
    bool is_base64 = base64_decode(&login, original_of(draft, part));
    struct span password = buf_span(&login), user = span_next(&password, ':');

    return is_base64 && key_shapes_is_words(user) && password.len >= KEY_SHAPES_MIN_BYTES &&
           value_mask_placeholder_of(draft->values, password).len;
}

bool draft_is_placeholder(const struct stand_in_draft *draft, struct span part)
{
    struct span rest = span_skip(part, key_shapes_prefix(part).len);

    if (value_mask_placeholder_of(draft->values, original_of(draft, part)).len)
        return true;
    if (draft_has_brokered(draft, part))
        return value_swaps_has(draft->brokered, part) || is_brokered_login(draft, part);
    return span_starts(rest, MARK) && rest.len >= strlen(MARK) + RANDOM_MIN_BYTES && span_is_word(rest, "");
}

/* Makes an edit whose replacement is what `replacements` has from `text_at` on. */
static void add_edit(struct stand_in_draft *draft, struct span part, size_t text_at)
{
    size_t start = (size_t)(part.data - draft->text.data);
    struct draft_edit edit = { start, start + part.len, text_at, buf_len(&draft->replacements) - text_at };

    if (draft->edit_count == DRAFT_MAX_PLACEHOLDERS)
        draft->failure = -E2BIG;
    else if (draft->replacements.failed || !PUSH(draft->edits, draft->edit_count, edit))
        draft->failure = -ENOMEM;
}

/* SplitMix64. Nothing here is secret: the numbers need only differ. */
static uint64_t next_number(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15ULL;

    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    return z ^ z >> 31;
}

void draft_replace(struct stand_in_draft *draft, struct span name, struct span part, struct span before,
                   struct span after)
{
    size_t text_at = buf_len(&draft->replacements);
    uint64_t state = span_hash(draft->seed, span_head(name, 256));
    uint16_t use = draft->uses[span_hash(SPAN_HASH_START, span_head(name, 256)) % COUNT(draft->uses)]++;

    if (draft->failure || !part.len)
        return;
    state = span_hash(state, span_make(&use, sizeof(use)));
    buf_add(&draft->replacements, before);
    buf_add_string(&draft->replacements, MARK);
    for (size_t i = 0; i < RANDOM_BYTES; i++)
        buf_add_char(&draft->replacements, base64_digit((unsigned)(next_number(&state) % 62), false));
    buf_add(&draft->replacements, after);
    add_edit(draft, part, text_at);
}

static void hide_beside_brokered(struct stand_in_draft *draft, struct span name, struct span part)
{
    span_eat_all(&part, SEPARATORS);
    while (part.len && ascii_in(part.data[part.len - 1], SEPARATORS))
        part.len--;
    draft_replace(draft, name, part, SPAN(""), SPAN(""));
}

/* Takes what precedes the first brokered value's placeholder out of `rest`, and that too. */
static struct span take_to_brokered(const struct stand_in_draft *draft, struct span *rest)
{
    struct span before = *rest, after = span_skip(*rest, rest->len);

    FOR_EACH (const struct value_swap, swap, draft->brokered->items, draft->brokered->count) {
        struct span left = span_head(*rest, before.len + swap->placeholder_len), found;

        if (span_cut(&left, span_make(swap->placeholder, swap->placeholder_len), &found) &&
            (found.len < before.len || left.data > after.data)) {
            before = found;
            after = span_after(*rest, span_head(left, 0));
        }
    }
    *rest = after;
    return before;
}

void draft_hide(struct stand_in_draft *draft, struct span name, struct span part)
{
    struct span own = value_mask_placeholder_of(draft->values, original_of(draft, part));

    if (draft->failure || !part.len)
        return;
    if (own.len && !span_equal(own, part)) {
        buf_add(&draft->replacements, own);
        add_edit(draft, part, buf_len(&draft->replacements) - own.len);
    } else if (draft_is_placeholder(draft, part)) {
        return;
    } else if (!draft_has_brokered(draft, part)) {
        draft_replace(draft, name, part, key_shapes_prefix(part), SPAN(""));
    } else {
        for (size_t i = 0; part.len; i++)
            hide_beside_brokered(draft, name,
                                 i < DRAFT_MAX_SOUGHT ? take_to_brokered(draft, &part) : span_next(&part, '\0'));
    }
}

void draft_seek_copies(struct stand_in_draft *draft, struct span part)
{
    if (part.len >= SOUGHT_MIN_BYTES && draft->sought_count < DRAFT_MAX_SOUGHT && !draft_has_brokered(draft, part))
        draft->sought[draft->sought_count++] = part;
}

static void hide_copies(struct stand_in_draft *draft)
{
    FOR_EACH (const struct span, part, draft->sought, draft->sought_count)
        for (struct span rest = draft->text; !draft->failure && span_cut(&rest, *part, NULL);)
            if (rest.data - part->len != part->data)
                draft_hide(draft, SPAN(""), span_make(rest.data - part->len, part->len));
}

/* By start, then the longest, then the first that was made. */
static int compare_edits(const void *a, const void *b)
{
    const struct draft_edit *x = a, *y = b;

    if (x->start != y->start)
        return x->start < y->start ? -1 : 1;
    if (x->end != y->end)
        return x->end > y->end ? -1 : 1;
    return (x->text_at > y->text_at) - (x->text_at < y->text_at);
}

int draft_finish(struct stand_in_draft *draft, struct buf *content, struct value_swaps *swaps)
{
    size_t copied = 0;

    hide_copies(draft);
    SORT(draft->edits, draft->edit_count, compare_edits);
    for (size_t i = 0; i < draft->edit_count && !draft->failure;) {
        struct draft_edit edit = draft->edits[i];
        struct span text = span_make(buf_string(&draft->replacements) + edit.text_at, edit.text_len);

        /* An edit takes in those that overlap it. */
        while (++i < draft->edit_count && draft->edits[i].start < edit.end)
            edit.end = MAX(edit.end, draft->edits[i].end);
        buf_add(content, span_skip(span_head(draft->text, edit.start), copied));
        buf_add(content, text);
        copied = edit.end;
        draft->failure = value_swaps_add(swaps, text, edit.start, edit.end - edit.start);
    }
    buf_add(content, span_skip(draft->text, copied));
    return draft->failure ? draft->failure : buf_status(content);
}
