#include "proto/image_messages.h"

#include "spec/reference.h"

#include <limits.h>

void image_task_put(struct message *out, const struct image_task *task, const struct spec *spec)
{
    body_put_string(&out->body, task->user);
    body_put_string(&out->body, task->name);
    wire_put_strv(&out->body, &task->fields);
    if (out->type == IMAGE_PULL)
        spec_put(&out->body, spec, FOR_IMAGES);
    else
        message_add_copy(out, task->archive_fd);
    for (size_t i = 0; i < task->layer_count; i++)
        message_add_copy(out, task->layer_fds[i]);
}

static bool has_its_fds(const struct message *message)
{
    switch (message->type) {
    case IMAGE_PULL:
        return message->fd_count == 0;
    case IMAGE_IMPORT:
        return message->fd_count == 1;
    case WORK_UNPACK:
        return message->fd_count == 2;
    case IMAGE_EXPORT:
    case WORK_EXPORT:
        return message->fd_count >= 1 && message->fd_count <= 1 + IMAGE_TASK_MAX_LAYERS;
    default:
        return false;
    }
}

int image_task_get(const struct message *message, struct reader *body, struct image_task *out, struct spec *spec,
                   struct error *error)
{
    bool is_pull = message->type == IMAGE_PULL;
    int r;

    out->user = body_get_string(body, NAME_MAX);
    /* A pull's name has no limit in this message, as reference_parse() gives the better error for a long name. */
    out->name = body_get_string(body, is_pull ? SIZE_MAX : REFERENCE_MAX_BYTES);
    wire_get_strv(body, &out->fields);
    if (is_pull && !body->failed && (r = spec_get_compiled(body, spec, error)) < 0)
        return r;
    if (body_end(body) < 0 || !has_its_fds(message))
        return error_set(error, -EPROTO, "read the request");
    out->archive_fd = is_pull ? -1 : message->fds[0];
    out->layer_fds = message->fds + 1;
    out->layer_count = is_pull ? 0 : message->fd_count - 1;
    return 0;
}

void image_progress_put(struct buf *out, const struct image_progress *progress)
{
    wire_put_blob(out, progress->label);
    wire_put_u64(out, progress->done_bytes);
    wire_put_u64(out, progress->total_bytes);
}

int image_progress_get(struct span body, struct image_progress *out)
{
    struct reader reader = reader_of(body);

    out->label = wire_get_blob(&reader);
    out->done_bytes = wire_get_u64(&reader);
    out->total_bytes = wire_get_u64(&reader);
    return body_end(&reader);
}

void image_done_fields_put(struct buf *out, const struct strv *fields)
{
    wire_put_strv(out, fields);
}

int image_done_fields_get(struct span *body, struct strv *out)
{
    struct reader reader = reader_of(*body);

    wire_get_strv(&reader, out);
    *body = reader.rest;
    return reader.failed ? -EPROTO : 0;
}

void image_done_layer_put(struct buf *out, const struct image_done_layer *layer)
{
    wire_put_u32(out, layer->number);
    wire_put_blob(out, layer->digest);
    wire_put_u64(out, layer->bytes);
}

int image_done_layer_get(struct span *body, struct image_done_layer *out)
{
    struct reader reader = reader_of(*body);

    out->number = wire_get_u32(&reader);
    out->digest = wire_get_blob(&reader);
    out->bytes = wire_get_u64(&reader) & INT64_MAX;
    *body = reader.rest;
    return reader.failed || !digest_is_valid(out->digest) ? -EPROTO : 0;
}

void work_unpacked_put(struct buf *out, const struct work_unpacked *unpacked)
{
    wire_put_blob(out, unpacked->diff_id);
    wire_put_u64(out, unpacked->bytes);
    wire_put_u8(out, unpacked->hides_lower);
    wire_put_u8(out, unpacked->has_end);
}

int work_unpacked_get(struct span body, struct work_unpacked *out)
{
    struct reader reader = reader_of(body);

    out->diff_id = wire_get_blob(&reader);
    out->bytes = wire_get_u64(&reader);
    out->hides_lower = wire_get_u8(&reader);
    out->has_end = wire_get_u8(&reader);
    return digest_is_valid(out->diff_id) ? body_end(&reader) : -EPROTO;
}
