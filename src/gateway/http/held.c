#include "gateway/http/held.h"

#include "gateway/limits.h"

_Static_assert(LIMIT_HELD_BODY_BYTES / MIB == 32, "REASON_HELD_TOO_LARGE names this");

static size_t total_bytes;

struct held_message *held_new(const struct http_head *head)
{
    struct held_message *held = malloc(sizeof(*held));

    if (!held)
        return NULL;
    memset(held, 0, offsetof(struct held_message, head));
    http_head_copy(&held->head, head, &held->head_text);
    held->is_sized = http_head_count(head, "content-length");
    if (held->head.scratch.failed)
        held_drop(&held);
    return held;
}

void held_drop(struct held_message **held)
{
    if (!*held)
        return;
    total_bytes -= (*held)->counted_bytes;
    http_head_free(&(*held)->head);
    buf_free(&(*held)->head_text);
    buf_free(&(*held)->body);
    free(TAKE(*held));
}

void held_read_body(struct held_message *held, size_t max_bytes)
{
    struct http_head *head = &held->head;

    held->stage = HELD_READING;
    held->max_bytes = max_bytes;
    held->owes_continue = head->method.len && !head->is_http10 && http_head_lists(head, "expect", "100-continue");
    if (held->owes_continue)
        http_head_remove(head, "expect");
}

int held_check_size(struct held_message *held)
{
    size_t len = buf_len(&held->body);

    if (held->is_for_hook) {
        total_bytes += len - held->counted_bytes;
        held->counted_bytes = len;
    }
    return len > held->max_bytes ? -EFBIG : held->is_for_hook && total_bytes > LIMIT_HELD_BYTES ? -ENOBUFS : 0;
}

void held_correct_length(struct held_message *held)
{
    AUTO_BUF struct buf digits = { 0 };

    held->head.scratch.failed |= held->body.failed;
    if (!held->is_sized)
        return;
    buf_printf(&digits, "%zu", buf_len(&held->body));
    http_head_remove(&held->head, "content-length");
    http_head_add(&held->head, SPAN("Content-Length"), http_head_keep(&held->head, &digits));
}
