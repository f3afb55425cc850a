#include "backend/ssh/protocol.h"

void ssh_put_request(struct buf *out, const struct ssh_request *request)
{
    wire_put_blob(out, request->url);
    wire_put_strv(out, &request->caller);
    wire_put_blob(out, request->workspace);
    wire_put_u8(out, (uint8_t)request->workspace_mode);
}

bool ssh_get_request(struct reader *reader, struct ssh_request *out)
{
    out->url = wire_get_blob(reader);
    wire_get_strv(reader, &out->caller);
    out->workspace = wire_get_blob(reader);
    out->workspace_mode = wire_get_u8(reader);
    return !reader->failed;
}
