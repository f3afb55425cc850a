#include "proto/agent_frames.h"

#define ERRNO_MASK 0xfff

void window_size_put(struct buf *out, const struct window_size *size)
{
    wire_put_u16(out, size->rows);
    wire_put_u16(out, size->columns);
}

int window_size_get(struct span body, struct window_size *out)
{
    struct reader reader = reader_of(body);

    out->rows = wire_get_u16(&reader);
    out->columns = wire_get_u16(&reader);
    return body_end(&reader);
}

void frame_file_put(struct buf *out, const struct frame_file *file)
{
    wire_put_blob(out, file->name);
    wire_put_blob(out, file->content);
    wire_put_u32(out, file->owner);
}

int frame_file_get(struct span body, struct frame_file *out)
{
    struct reader reader = reader_of(body);

    out->name = wire_get_blob(&reader);
    out->content = wire_get_blob(&reader);
    out->owner = wire_get_u32(&reader);
    return body_end(&reader);
}

void frame_environment_put(struct buf *out, const struct strv *variables)
{
    wire_put_strv(out, variables);
}

int frame_environment_get(struct span body, struct strv *out)
{
    struct reader reader = reader_of(body);

    wire_get_strv(&reader, out);
    return body_end(&reader);
}

void frame_exec_put(struct buf *out, const struct frame_exec *exec)
{
    wire_put_strv(out, &exec->argv);
    wire_put_blob(out, span_of(exec->folder));
    wire_put_blob(out, span_of(exec->user));
    wire_put_u32(out, exec->flags);
    window_size_put(out, &exec->size);
}

int frame_exec_get(struct span body, struct frame_exec *out)
{
    struct reader reader = reader_of(body);

    wire_get_strv(&reader, &out->argv);
    out->folder = span_dup(wire_get_blob(&reader));
    out->user = span_dup(wire_get_blob(&reader));
    out->flags = wire_get_u32(&reader);
    if (reader.failed || out->argv.count == 0 || !out->folder || !out->user)
        return -EPROTO;
    return window_size_get(reader.rest, &out->size);
}

void frame_exec_free(struct frame_exec *exec)
{
    strv_free(&exec->argv);
    free(exec->folder);
    free(exec->user);
}

void frame_connect_put(struct buf *out, const struct frame_connect *request)
{
    wire_put_u16(out, request->port);
    wire_put_u8(out, request->is_outsider);
}

int frame_connect_get(struct span body, struct frame_connect *out)
{
    struct reader reader = reader_of(body);

    out->port = wire_get_u16(&reader);
    out->is_outsider = wire_get_u8(&reader);
    return body_end(&reader);
}

void frame_failed_put(struct buf *out, const struct frame_failed *failed)
{
    wire_put_u32(out, failed->stage);
    wire_put_u32(out, (uint32_t)failed->code);
}

int frame_failed_get(struct span body, struct frame_failed *out)
{
    struct reader reader = reader_of(body);
    uint32_t stage = wire_get_u32(&reader);

    out->stage = stage <= STAGE_EXEC ? stage : STAGE_SETUP;
    out->code = (int)(wire_get_u32(&reader) & ERRNO_MASK);
    return body_end(&reader);
}

void frame_exited_put(struct buf *out, const struct frame_exited *exited)
{
    wire_put_u8(out, exited->by_signal);
    wire_put_u8(out, exited->number);
}

int frame_exited_get(struct span body, struct frame_exited *out)
{
    struct reader reader = reader_of(body);

    out->by_signal = wire_get_u8(&reader);
    out->number = wire_get_u8(&reader);
    return body_end(&reader);
}

void builtin_entry_put(struct buf *out, const struct builtin_entry *entry)
{
    wire_put_u32(out, entry->mode);
    wire_put_u64(out, entry->bytes);
    wire_put_u64(out, entry->modified_seconds);
    wire_put_blob(out, span_of(entry->name));
}

int builtin_entry_get(struct span *listing, struct builtin_entry *out)
{
    struct reader reader = reader_of(*listing);

    out->mode = wire_get_u32(&reader);
    out->bytes = wire_get_u64(&reader);
    out->modified_seconds = wire_get_u64(&reader);
    if (!span_copy(wire_get_blob(&reader), out->name, sizeof(out->name)) || reader.failed)
        return -EPROTO;
    *listing = reader.rest;
    return 0;
}

void builtin_usage_put(struct buf *out, const struct builtin_usage *usage)
{
    wire_put_u64(out, usage->processes);
    wire_put_u64(out, usage->resident_bytes);
    wire_put_u64(out, usage->cpu_ms);
}

int builtin_usage_get(struct span body, struct builtin_usage *out)
{
    struct reader reader = reader_of(body);

    out->processes = wire_get_u64(&reader) & INT64_MAX;
    out->resident_bytes = wire_get_u64(&reader) & INT64_MAX;
    out->cpu_ms = wire_get_u64(&reader) & INT64_MAX;
    return body_end(&reader);
}
