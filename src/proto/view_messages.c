#include "proto/view_messages.h"

void view_start_put(struct message *out, const struct view_start *start)
{
    wire_put_strv(&out->body, &start->roots);
    wire_put_u32(&out->body, start->uid);
    wire_put_u32(&out->body, start->gid);
    wire_put_blob(&out->body, start->git_excludes);
    message_add_copy(out, start->attach_fd);
    if (start->record_fd >= 0)
        message_add_copy(out, start->record_fd);
}

int view_start_get(struct message *message, struct reader *body, struct view_start *out)
{
    wire_get_strv(body, &out->roots);
    out->uid = wire_get_u32(body);
    out->gid = wire_get_u32(body);
    out->git_excludes = wire_get_blob(body);
    out->attach_fd = message_take_fd(message, 0);
    out->record_fd = message_take_fd(message, 1);
    return body->failed || out->attach_fd < 0 ? -EPROTO : 0;
}
