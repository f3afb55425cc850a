#include "credential/aws/swapped_body.h"

#include "base/encoding.h"

static const struct spec_secret *find_swapped(const struct hook_call *call, size_t index)
{
    const struct spec_secret *secret = spec_find_secret(call->spec, span_of(call->used->items[index]));

    return secret && secret->value && (secret->places & PLACE_BODY) ? secret : NULL;
}

bool aws_body_may_be_swapped(const struct hook_call *call)
{
    for (size_t i = 0; i < call->used->count && call->has_body; i++)
        if (find_swapped(call, i))
            return true;
    return false;
}

void aws_body_undo_swaps(const struct hook_call *call, struct buf *out)
{
    static void (*const encoders[])(struct buf *, struct span) = { buf_add, json_escape, percent_encode };

    buf_add(out, buf_span(call->body));
    for (size_t i = 0; i < call->used->count; i++) {
        const struct spec_secret *secret = find_swapped(call, i);

        for (size_t e = 0; secret && e < COUNT(encoders); e++) {
            AUTO_BUF struct buf value = { 0 };

            encoders[e](&value, secret_expose(secret->value));
            buf_replace(out, buf_span(&value), span_of(secret->placeholder));
        }
    }
}
