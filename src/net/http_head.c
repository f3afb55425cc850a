#include "net/http_head.h"

void http_head_init(struct http_head *head)
{
    memset(head, 0, offsetof(struct http_head, fields));
}

void http_head_free(struct http_head *head)
{
    strv_free(&head->scratch);
}

static void move_into(struct buf *text, struct span *part)
{
    buf_add(text, *part);
    *part = text->failed ? SPAN("") : span_skip(buf_span(text), buf_len(text) - part->len);
}

void http_head_copy(struct http_head *to, const struct http_head *from, struct buf *text)
{
    struct span *parts[] = { &to->method, &to->authority, &to->target, &to->reason };
    size_t len = 0;

    memcpy(to, from, offsetof(struct http_head, fields) + from->field_count * sizeof(*from->fields));
    for (size_t i = 0; i < COUNT(parts); i++)
        len += parts[i]->len;
    for (size_t i = 0; i < to->field_count; i++)
        len += to->fields[i].name.len + to->fields[i].value.len;
    /* Reserve all the room at once, as growing the buffer would move what has already been copied. */
    buf_reserve(text, len);
    for (size_t i = 0; i < COUNT(parts); i++)
        move_into(text, parts[i]);
    for (size_t i = 0; i < to->field_count; i++) {
        move_into(text, &to->fields[i].name);
        move_into(text, &to->fields[i].value);
    }
    to->scratch = (struct strv){ .failed = from->scratch.failed || text->failed };
}

struct span http_head_keep(struct http_head *head, const struct buf *text)
{
    head->scratch.failed |= text->failed;
    if (strv_add(&head->scratch, buf_span(text)) < 0)
        return SPAN("");
    return span_of(head->scratch.items[head->scratch.count - 1]);
}

struct span http_head_status(const struct http_head *head, char digits[HTTP_STATUS_DIGITS])
{
    for (unsigned i = HTTP_STATUS_DIGITS, rest = head->status; i--; rest /= 10)
        digits[i] = (char)('0' + rest % 10);
    return span_make(digits, HTTP_STATUS_DIGITS);
}

static bool is_named(const struct http_field *field, struct span name)
{
    return field->name.len == name.len && span_equal_nocase(field->name, name);
}

size_t http_head_count(const struct http_head *head, const char *name)
{
    struct span wanted = span_of(name);
    size_t count = 0;

    for (size_t i = 0; i < head->field_count; i++)
        count += is_named(&head->fields[i], wanted);
    return count;
}

struct span http_head_get(const struct http_head *head, const char *name)
{
    struct span wanted = span_of(name);

    for (size_t i = 0; i < head->field_count; i++)
        if (is_named(&head->fields[i], wanted))
            return head->fields[i].value;
    return SPAN("");
}

bool http_head_lists(const struct http_head *head, const char *name, const char *token)
{
    struct span wanted = span_of(name);

    for (size_t i = 0; i < head->field_count; i++)
        for (struct span rest = head->fields[i].value; rest.len && is_named(&head->fields[i], wanted);)
            if (span_is_nocase(span_trim(span_next(&rest, ',')), token))
                return true;
    return false;
}

void http_head_add(struct http_head *head, struct span name, struct span value)
{
    if (head->field_count == COUNT(head->fields))
        head->scratch.failed = true;
    else
        head->fields[head->field_count++] = (struct http_field){ name, value };
}

void http_head_remove(struct http_head *head, const char *name)
{
    struct span wanted = span_of(name);
    size_t kept = 0;

    while (kept < head->field_count && !is_named(&head->fields[kept], wanted))
        kept++;
    for (size_t i = kept; i < head->field_count; i++)
        if (!is_named(&head->fields[i], wanted))
            head->fields[kept++] = head->fields[i];
    head->field_count = kept;
}

bool http_is_token(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!ascii_is_alnum(text.data[i]) && text.data[i] != '-' && !ascii_in(text.data[i], "!#$%&'*+.^_`|~"))
            return false;
    return text.len;
}
