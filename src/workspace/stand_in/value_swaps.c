#include "workspace/stand_in/value_swaps.h"

void value_swaps_free(struct value_swaps *swaps)
{
    FOR_EACH (struct value_swap, swap, swaps->items, swaps->count)
        free(swap->placeholder);
    free(swaps->items);
    *swaps = (struct value_swaps){ 0 };
}

int value_swaps_add(struct value_swaps *swaps, struct span placeholder, uint64_t offset, uint64_t len)
{
    AUTO_FREE char *copy = calloc(1, placeholder.len + 1);
    struct value_swap *swap = copy ? APPEND(swaps->items, swaps->count) : NULL;

    if (!swap)
        return -ENOMEM;
    memcpy(copy, placeholder.data, placeholder.len);
    *swap = (struct value_swap){ TAKE(copy), offset, len, placeholder.len };
    return 0;
}

bool value_swaps_has(const struct value_swaps *swaps, struct span placeholder)
{
    FOR_EACH (const struct value_swap, swap, swaps->items, swaps->count)
        if (span_equal(span_make(swap->placeholder, swap->placeholder_len), placeholder))
            return true;
    return false;
}

void value_swaps_put(struct buf *out, const struct value_swaps *swaps)
{
    wire_put_u32(out, (uint32_t)swaps->count);
    FOR_EACH (const struct value_swap, swap, swaps->items, swaps->count) {
        wire_put_blob(out, span_make(swap->placeholder, swap->placeholder_len));
        wire_put_u64(out, swap->offset);
        wire_put_u64(out, swap->len);
    }
}

void value_swaps_get(struct reader *reader, struct value_swaps *out)
{
    for (uint32_t count = wire_get_u32(reader); count && !reader->failed; count--) {
        struct span placeholder = wire_get_blob(reader);
        uint64_t offset = wire_get_u64(reader), len = wire_get_u64(reader);

        if (reader->failed || !placeholder.len || value_swaps_add(out, placeholder, offset, len) < 0)
            reader->failed = true;
    }
}

static int compare_placeholders(const void *a, const void *b)
{
    const struct value_swap *x = a, *y = b;
    int order = memcmp(x->placeholder, y->placeholder, MIN(x->placeholder_len, y->placeholder_len));

    if (order == 0 && x->placeholder_len == y->placeholder_len)
        return (x->offset > y->offset) - (x->offset < y->offset);
    return order ? order : x->placeholder_len < y->placeholder_len ? -1 : 1;
}

/* The first of the swaps from `low` up to `high` whose byte at `at` is not below `byte`. One that ends there is. */
static size_t find_bound(const struct value_swap *sorted, size_t low, size_t high, size_t at, int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (at >= sorted[middle].placeholder_len || (uint8_t)sorted[middle].placeholder[at] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest placeholder that starts `text`, or NULL. */
static const struct value_swap *find_longest(const struct value_swap *sorted, size_t count, struct span text)
{
    const struct value_swap *found = NULL;

    for (size_t at = 0, low = 0, high = count; at < text.len && low < high; at++) {
        low = find_bound(sorted, low, high, at, (uint8_t)text.data[at]);
        high = find_bound(sorted, low, high, at, (uint8_t)text.data[at] + 1);
        if (low < high && sorted[low].placeholder_len == at + 1)
            found = &sorted[low];
    }
    return found;
}

int value_swaps_undo(const struct value_swaps *swaps, struct span edited, struct span original, struct buf *out)
{
    AUTO_FREE struct value_swap *sorted = calloc(swaps->count + 1, sizeof(*sorted));
    bool may_start[256] = { 0 };
    size_t copied = 0;

    if (!sorted)
        return -ENOMEM;
    for (size_t i = 0; i < swaps->count; i++) {
        sorted[i] = swaps->items[i];
        if (sorted[i].offset > original.len || sorted[i].len > original.len - sorted[i].offset)
            return -EINVAL;
        may_start[(uint8_t)sorted[i].placeholder[0]] = true;
    }
    SORT(sorted, swaps->count, compare_placeholders);
    for (size_t at = 0; at < edited.len;) {
        const struct value_swap *swap =
            may_start[(uint8_t)edited.data[at]] ? find_longest(sorted, swaps->count, span_skip(edited, at)) : NULL;

        if (!swap) {
            at++;
            continue;
        }
        buf_add(out, span_make(edited.data + copied, at - copied));
        buf_add(out, span_make(original.data + swap->offset, swap->len));
        copied = at += swap->placeholder_len;
    }
    buf_add(out, span_skip(edited, copied));
    return buf_status(out);
}
