#include "credential/aws/form.h"

#include "credential/aws/keys.h"
#include "credential/foreign/setting.h"

/* More than a field's name and a key id take. */
#define TAIL_BYTES 512

bool aws_form_may_be_signed(const struct hook_call *call)
{
    if (!call->has_body || !span_is_nocase(call->head->method, "POST"))
        return false;
    FOR_EACH (const struct http_field, field, call->head->fields, call->head->field_count)
        if (span_is_nocase(field->name, "content-type") && span_contains_nocase(field->value, "multipart/form-data"))
            return aws_keys_survey(call, SPAN("")).has_aws_key;
    return false;
}

bool aws_form_is_signed(const struct hook_call *call, struct buf *tail, struct span in)
{
    buf_add(tail, in);
    for (struct span rest = buf_span(tail); span_cut(&rest, SPAN("form-data;"), NULL);) {
        span_eat_all(&rest, " ");
        if (!span_eat(&rest, "name=\"x-amz-credential\"") && !span_eat(&rest, "name=\"AWSAccessKeyId\""))
            continue;

        struct span value = span_head(rest, TAIL_BYTES);
        if (foreign_is_blocked(call->spec) ||
            (span_cut(&value, SPAN("\r\n\r\n"), NULL) && aws_keys_survey(call, span_until(value, "/\r")).has_id))
            return true;
    }
    buf_consume(tail, buf_len(tail) - MIN(buf_len(tail), TAIL_BYTES));
    return false;
}
