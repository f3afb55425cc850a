#include "backend/remote/protocol.h"

#define VERSION_MAX_BYTES 64
#define ERRNO_MASK 0xfff

void remote_request_free(struct remote_request *request)
{
    strv_free(&request->options);
}

void remote_put_request(struct buf *out, const struct remote_request *request)
{
    wire_put_u32(out, request->flags);
    wire_put_blob(out, request->id);
    wire_put_blob(out, request->name);
    wire_put_strv(out, &request->options);
}

bool remote_get_request(struct reader *reader, struct remote_request *out)
{
    out->flags = wire_get_u32(reader);
    out->id = wire_get_blob(reader);
    out->name = wire_get_blob(reader);
    wire_get_strv(reader, &out->options);
    return !reader->failed;
}

void remote_facts_free(struct remote_facts *facts)
{
    strv_free(&facts->variables);
    strv_free(&facts->image);
    strv_free(&facts->protected);
}

void remote_put_facts(struct buf *out, const struct remote_facts *facts)
{
    wire_put_u32(out, facts->uid);
    wire_put_u32(out, facts->gid);
    wire_put_u16(out, (uint16_t)facts->redirect_errno);
    wire_put_u8(out, facts->has_root);
    wire_put_u8(out, facts->has_one_id);
    wire_put_u8(out, facts->takes_promises);
    wire_put_u8(out, facts->caches_writes);
    wire_put_blob(out, span_of(facts->backend));
    wire_put_blob(out, span_of(facts->home));
    wire_put_blob(out, span_of(facts->folder));
    wire_put_strv(out, &facts->variables);
    wire_put_strv(out, &facts->image);
    wire_put_strv(out, &facts->protected);
}

bool remote_get_facts(struct reader *reader, struct remote_facts *out)
{
    out->uid = wire_get_u32(reader);
    out->gid = wire_get_u32(reader);
    out->redirect_errno = wire_get_u16(reader) & ERRNO_MASK;
    out->has_root = wire_get_u8(reader);
    out->has_one_id = wire_get_u8(reader);
    out->takes_promises = wire_get_u8(reader);
    out->caches_writes = wire_get_u8(reader);

    bool fit = span_copy(wire_get_blob(reader), out->backend, sizeof(out->backend)) &&
               span_copy(wire_get_blob(reader), out->home, sizeof(out->home)) &&
               span_copy(wire_get_blob(reader), out->folder, sizeof(out->folder));
    wire_get_strv(reader, &out->variables);
    wire_get_strv(reader, &out->image);
    wire_get_strv(reader, &out->protected);
    return fit && out->protected.count <= REMOTE_MAX_RANGES && !reader->failed && out->home[0] == '/' &&
           out->folder[0] == '/';
}

void remote_put_answer(struct frame_io *frame_io, int code, struct buf *answer, const struct error *error)
{
    if (code < 0) {
        buf_clear(answer);
        buf_add_string(answer, error->message);
    }
    frame_io_add(frame_io, code < 0 ? REMOTE_REFUSED : REMOTE_DONE, answer);
}

bool remote_find_greeting(struct span text, struct span *version, struct span *rest)
{
    for (*rest = text; span_has(*rest, '\n');) {
        *version = span_next(rest, '\n');
        if (span_eat(version, REMOTE_GREETING) && version->len <= VERSION_MAX_BYTES)
            return true;
    }
    return false;
}
