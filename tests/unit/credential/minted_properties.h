/* What holds for any reply, whatever its bytes. The unit test and the fuzzer both ask. */
#pragma once

#include "credential/minted/capture.h"
#include "credential/minted/expiry.h"
#include "credential/minted/jwt.h"
#include "credential/minted/member_watch.h"

static bool fields_lie_in_order(struct span text, enum field_syntax syntax)
{
    struct field_reader reader = fields_begin(text, syntax);
    const char *end = text.data;

    for (struct named_field field; fields_next(&reader, &field) == 1; end = field.value.data + field.value.len) {
        AUTO_BUF struct buf value = { 0 };

        field_unescape(&value, field.value, syntax);
        if (field.value.data < end || field.value.data + field.value.len > text.data + text.len ||
            buf_len(&value) > field.value.len)
            return false;
    }
    return true;
}

/* In pieces of `step` bytes, the watch finds the outermost members that the reader of whole texts finds. */
static bool watch_agrees_with_reader(struct span text, size_t step)
{
    struct field_reader reader = fields_begin(text, FIELDS_IN_JSON);
    struct member_watch watch = { 0 };
    AUTO_BUF struct buf read = { 0 };
    AUTO_BUF struct buf watched = { 0 };
    struct named_field field;
    int r;

    while ((r = fields_next(&reader, &field)) == 1)
        if (field.is_top && field.name.text[0])
            buf_printf(&read, "%s %d,", field.name.text, field.is_text);
    for (; text.len; text = span_skip(text, step)) {
        for (struct span piece = span_head(text, step); piece.len;) {
            enum watch_event event = member_watch_next(&watch, &piece);

            if ((event == WATCH_TEXT_MEMBER || event == WATCH_OTHER_MEMBER) && watch.name.text[0])
                buf_printf(&watched, "%s %d,", watch.name.text, event == WATCH_TEXT_MEMBER);
        }
    }
    return r < 0 || span_equal(buf_span(&read), buf_span(&watched));
}

/* A text changes only if something is taken from it, and then has nothing more to take. */
static bool capture_is_final(struct span text, const struct purpose *purpose)
{
    static const struct spec spec;
    struct capture_job job = { &spec, "KEY", purpose }, again = job;
    AUTO_BUF struct buf once = { 0 };
    AUTO_BUF struct buf twice = { 0 };
    bool holds = capture_body(&job, text, &once) || job.count || span_equal(buf_span(&once), text);

    /* An AWS key's placeholders are not told from a key. */
    if (!capture_body(&again, buf_span(&once), &twice) && job.count && purpose->is_read && !purpose->asks_aws)
        holds &= again.count == 0;
    minted_forget_all();
    return holds;
}

static bool properties_hold(struct span text, uint8_t choice)
{
    struct purpose purpose = {
        .is_read = choice & 1, .is_about_login = choice & 2, .asks_for_token = choice & 4, .asks_aws = choice & 8
    };

    return fields_lie_in_order(text, FIELDS_IN_FORM) && fields_lie_in_order(text, FIELDS_IN_JSON) &&
           fields_lie_in_order(text, FIELDS_IN_XML) && watch_agrees_with_reader(text, 1 + (choice >> 4)) &&
           capture_is_final(text, &purpose) && expiry_at(text) <= UINT32_MAX && jwt_expiry(text) <= UINT32_MAX;
}
