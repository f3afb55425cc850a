/* What the far side says in a form of its own. No I/O. */
#include "backend/remote/remote.h"

#define VERSION_MAX_BYTES 64
#define ERRNO_MASK 0xfff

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
    wire_put_blob(out, span_of(facts->home));
    wire_put_blob(out, span_of(facts->folder));
    wire_put_strv(out, &facts->variables);
    wire_put_strv(out, &facts->image);
    wire_put_u8(out, facts->is_pod);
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

    bool fit = span_copy(wire_get_blob(reader), out->home, sizeof(out->home)) &&
               span_copy(wire_get_blob(reader), out->folder, sizeof(out->folder));
    wire_get_strv(reader, &out->variables);
    wire_get_strv(reader, &out->image);
    out->is_pod = wire_get_u8(reader);
    wire_get_strv(reader, &out->protected);
    return fit && out->protected.count <= REMOTE_MAX_RANGES && !reader->failed && out->home[0] == '/' &&
           out->folder[0] == '/';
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
