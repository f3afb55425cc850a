#include "backend/vm/protocol.h"

#include "proto/spec_message.h"

void vm_request_free(struct vm_request *request)
{
    spec_free(&request->spec);
    strv_free(&request->apt_variables);
}

void vm_put_request(struct buf *out, const struct vm_request *request)
{
    spec_put(out, &request->spec, FOR_BACKEND_HELPER);
    wire_put_strv(out, &request->apt_variables);
    wire_put_blob(out, span_of(request->kernel));
}

int vm_get_request(struct reader *reader, struct vm_request *out, struct error *error)
{
    int r = spec_get_compiled(reader, &out->spec, error);

    wire_get_strv(reader, &out->apt_variables);
    if (r == 0 && (!span_copy(wire_get_blob(reader), out->kernel, sizeof(out->kernel)) || reader->failed))
        return error_set(error, -EPROTO, "read the request");
    return r;
}
