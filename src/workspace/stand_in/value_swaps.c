#include "workspace/stand_in/value_mask.h"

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
