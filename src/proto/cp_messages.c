#include "proto/cp_messages.h"

#include "base/path.h"

#include <sys/stat.h>

void cp_task_identify(struct cp_task *task)
{
    char path[PATH_MAX];
    struct stat status;

    if (!path_join(path, "/", span_of(task->path)) ||
        (lstat(path, &status) < 0 && (!path_up(path) || lstat(path, &status) < 0)))
        status = (struct stat){ 0 };
    task->device = status.st_dev;
    task->inode = status.st_ino;
}

void cp_task_put(struct message *out, const struct cp_task *task)
{
    wire_put_u8(&out->body, task->is_out);
    body_put_string(&out->body, task->path);
    body_put_string(&out->body, task->name);
    wire_put_u64(&out->body, task->device);
    wire_put_u64(&out->body, task->inode);
    wire_put_u8(&out->body, task->lacks_values);
    message_add_copy(out, task->stream_fd);
}

int cp_task_get(const struct message *message, struct reader *body, struct cp_task *out)
{
    out->is_out = wire_get_u8(body);
    out->path = body_get_string(body, PATH_MAX);
    out->name = body_get_string(body, NAME_MAX);
    out->device = wire_get_u64(body);
    out->inode = wire_get_u64(body);
    out->lacks_values = wire_get_u8(body);
    out->stream_fd = message->fd_count == 1 ? message->fds[0] : -1;
    return body->failed || out->stream_fd < 0 || out->path[0] != '/' || strchr(out->name, '/') ? -EPROTO : 0;
}
