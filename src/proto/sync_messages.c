#include "proto/sync_messages.h"

#include <limits.h>

int sync_path_put(struct frame_io *io, enum sync_frame request, const char *path)
{
    AUTO_BUF struct buf body = { 0 };

    buf_add_string(&body, path);
    return frame_io_put(io, (uint8_t)request, &body);
}

int sync_path_get(struct frame_io *io, char *path)
{
    struct reader body;
    int type = frame_io_get(io, &body);

    return type > 0 && (type > SYNC_FRAME_GO || !span_copy(body.rest, path, PATH_MAX)) ? -EPROTO : type;
}

void sync_status_put(struct frame_io *io, int code, const struct stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u16(&body, (uint16_t)code);
    stamp_put(&body, stamp ? stamp : &(struct stamp){ 0 });
    frame_io_add(io, SYNC_FRAME_STATUS, &body);
}

static int parse_status(int type, struct reader *body, int *code, struct stamp *stamp)
{
    *code = wire_get_u16(body);
    *stamp = stamp_get(body);
    return type < 0 ? type : type != SYNC_FRAME_STATUS || body->failed ? -EPROTO : 0;
}

int sync_status_get(struct frame_io *io, int *code, struct stamp *stamp)
{
    struct reader body;
    int type = frame_io_get(io, &body);

    return parse_status(type, &body, code, stamp);
}

int sync_entry_put(struct frame_io *io, const char *name, const struct stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    stamp_put(&body, stamp);
    buf_add_string(&body, name);
    return frame_io_put(io, SYNC_FRAME_ENTRY, &body);
}

int sync_entry_get(struct frame_io *io, struct span *name, struct stamp *stamp, int *code)
{
    struct reader body;
    int type = frame_io_get(io, &body);

    if (type != SYNC_FRAME_ENTRY)
        return parse_status(type, &body, code, stamp);
    *stamp = stamp_get(&body);
    *name = body.rest;
    return body.failed || !stamp_is_copyable(stamp) ? -EPROTO : 1;
}
