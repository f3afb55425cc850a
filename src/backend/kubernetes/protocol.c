#include "backend/kubernetes/protocol.h"

void pod_facts_free(struct pod_facts *facts)
{
    strv_free(&facts->variables);
}

void pod_put_facts(struct buf *out, const struct pod_facts *facts)
{
    wire_put_u32(out, facts->uid);
    wire_put_u32(out, facts->gid);
    wire_put_blob(out, span_of(facts->folder));
    wire_put_strv(out, &facts->variables);
    wire_put_u8(out, facts->is_copy_empty);
}

bool pod_get_facts(struct reader *reader, struct pod_facts *out)
{
    out->uid = wire_get_u32(reader);
    out->gid = wire_get_u32(reader);

    bool fits = span_copy(wire_get_blob(reader), out->folder, sizeof(out->folder));
    wire_get_strv(reader, &out->variables);
    out->is_copy_empty = wire_get_u8(reader);
    return fits && !reader->failed && out->folder[0] == '/';
}
