#include "credential/minted/member_watch.h"

#define BLANKS " \t\r\n"

static void take_string(struct member_watch *watch, struct span *in)
{
    size_t len = 0;

    for (; len < in->len; len++) {
        if (watch->in_escape)
            watch->in_escape = false;
        else if (in->data[len] == '\\')
            watch->in_escape = true;
        else if (in->data[len] == '"')
            break;
    }
    if (!watch->in_value) {
        size_t kept = MIN(len, sizeof(watch->key) - watch->key_len);

        memcpy(watch->key + watch->key_len, in->data, kept);
        watch->key_len += kept;
    }
    watch->in_string = len == in->len;
    *in = span_skip(*in, len + 1);
}

/* Takes a byte outside strings, and returns whether it ends the outermost object. */
static bool take_sign(struct member_watch *watch, char sign)
{
    if (watch->depth == 0 && sign != '{') {
        watch->is_over = !ascii_in(sign, BLANKS BYTE_ORDER_MARK);
    } else if (sign == '"') {
        watch->in_string = true;
    } else if (sign == '{' || sign == '[') {
        watch->depth++;
    } else if (sign == '}' || sign == ']') {
        watch->in_value &= --watch->depth != 0;
        return watch->depth == 0;
    } else if (watch->depth == 1 && (sign == ':' || sign == ',')) {
        watch->in_value = watch->awaits_value = sign == ':';
    }
    return false;
}

enum watch_event member_watch_next(struct member_watch *watch, struct span *in)
{
    while (in->len && !watch->is_over) {
        char sign = in->data[0];

        if (watch->in_string) {
            take_string(watch, in);
            continue;
        }
        if (watch->awaits_value && !ascii_in(sign, BLANKS)) {
            watch->name = field_name_of(span_make(watch->key, watch->key_len), FIELDS_IN_JSON);
            watch->key_len = 0;
            watch->awaits_value = false;
            return sign == '"' ? WATCH_TEXT_MEMBER : WATCH_OTHER_MEMBER;
        }
        *in = span_skip(*in, 1);
        if (take_sign(watch, sign))
            return WATCH_OBJECT_END;
    }
    *in = span_skip(*in, in->len);
    return WATCH_NEEDS_MORE;
}
