#include "backend/kubernetes/helper_protocol.h"

#include "backend/remote/protocol.h"
#include "proto/spec_message.h"

void kubernetes_put_request(struct buf *out, const struct spec *spec, const struct kubernetes_request *request)
{
    spec_put(out, spec, FOR_BACKEND_HELPER);
    wire_put_blob(out, request->image);
    wire_put_blob(out, request->digest);
    wire_put_blob(out, request->workspace);
    wire_put_u8(out, request->has_claim);
}

int kubernetes_get_request(struct reader *reader, struct spec *spec, struct kubernetes_request *out,
                           struct error *error)
{
    int r = spec_get_compiled(reader, spec, error);

    out->image = wire_get_blob(reader);
    out->digest = wire_get_blob(reader);
    out->workspace = wire_get_blob(reader);
    out->has_claim = wire_get_u8(reader);
    return r == 0 && reader->failed ? error_set(error, -EPROTO, "read the request") : r;
}

int kubernetes_get_folder(const struct message *request)
{
    size_t stream_count = request->type == KUBERNETES_START ? REMOTE_STREAM_COUNT : 0;

    return request->fd_count > stream_count ? request->fds[stream_count] : -1;
}

void kubernetes_put_started(struct buf *out, const struct kubernetes_started *started)
{
    wire_put_blob(out, started->pod);
    wire_put_blob(out, started->image);
    wire_put_blob(out, started->digest);
    wire_put_u8(out, started->is_locked);
    wire_put_strv(out, &started->ranges);
}

bool kubernetes_get_started(struct reader *reader, struct kubernetes_started *out)
{
    out->pod = wire_get_blob(reader);
    out->image = wire_get_blob(reader);
    out->digest = wire_get_blob(reader);
    out->is_locked = wire_get_u8(reader);
    wire_get_strv(reader, &out->ranges);
    return !reader->failed;
}

void kubernetes_put_check(struct buf *out, const char *name, bool works, const char *detail)
{
    wire_put_u8(out, works);
    wire_put_blob(out, span_of(name));
    wire_put_blob(out, span_head(span_of(detail), ERROR_MAX_BYTES - 1));
}

bool kubernetes_get_check(struct reader *reader, struct kubernetes_check *out)
{
    out->works = wire_get_u8(reader);
    return span_copy(wire_get_blob(reader), out->name, sizeof(out->name)) &&
           span_copy(wire_get_blob(reader), out->detail, sizeof(out->detail)) && !reader->failed;
}
