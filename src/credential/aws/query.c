#include "credential/aws/query.h"

#include "base/encoding.h"

struct span aws_query_of(const struct http_head *head)
{
    struct span query = head->target;

    span_next(&query, '?');
    return query;
}

bool aws_query_next(struct span *rest, struct aws_parameter *out)
{
    span_eat_all(rest, "&");
    out->value = out->whole = span_next(rest, '&');
    out->name = span_next(&out->value, '=');
    return out->whole.len;
}

bool aws_parameter_is(const struct aws_parameter *parameter, const char *name)
{
    struct span text = parameter->name;

    for (; text.len && *name; name++) {
        int escaped = percent_peek(text);

        if (ascii_lower((char)(escaped < 0 ? text.data[0] : escaped)) != ascii_lower(*name))
            return false;
        text = span_skip(text, escaped < 0 ? 1 : 3);
    }
    return text.len == 0 && !*name;
}

size_t aws_query_get(const struct http_head *head, const char *name, struct buf *value)
{
    struct aws_parameter parameter;
    size_t count = 0;

    for (struct span rest = aws_query_of(head); aws_query_next(&rest, &parameter);)
        if (aws_parameter_is(&parameter, name) && count++ == 0 && value)
            percent_decode(value, parameter.value);
    return count;
}

static void add_parameter(struct buf *target, char separator, struct span name, struct span value)
{
    buf_printf(target, "%c%.*s=", separator, SPAN_ARG(name));
    percent_encode(target, value);
}

/* With a NULL `value`, none is left. */
static void replace(struct http_head *head, const char *name, const struct span *value)
{
    AUTO_BUF struct buf target = { 0 };
    struct span path = span_until(head->target, "?");
    struct aws_parameter parameter;

    buf_add(&target, path);
    for (struct span rest = aws_query_of(head); aws_query_next(&rest, &parameter);) {
        char separator = buf_len(&target) == path.len ? '?' : '&';

        if (!aws_parameter_is(&parameter, name)) {
            buf_add_char(&target, separator);
            buf_add(&target, parameter.whole);
        } else if (value) {
            add_parameter(&target, separator, parameter.name, *TAKE(value));
        }
    }
    if (value)
        add_parameter(&target, buf_len(&target) == path.len ? '?' : '&', span_of(name), *value);
    head->target = http_head_keep(head, &target);
    head->target_holds_secret = true;
}

void aws_query_set(struct http_head *head, const char *name, struct span value)
{
    replace(head, name, &value);
}

void aws_query_remove(struct http_head *head, const char *name)
{
    replace(head, name, NULL);
}
