#include "backend/vm/boot_layout.h"

void boot_layout_put(struct buf *out, const struct boot_layout *layout)
{
    wire_put_blob(out, layout->seed);
    wire_put_u64(out, layout->wall_ms);
    wire_put_u32(out, layout->uid);
    wire_put_u32(out, layout->gid);
    wire_put_u32(out, layout->umask);
    wire_put_u8(out, layout->has_root);
    wire_put_blob(out, layout->steps);
}

bool boot_layout_get(struct reader *reader, struct boot_layout *out)
{
    out->seed = wire_get_blob(reader);
    out->wall_ms = wire_get_u64(reader);
    out->uid = wire_get_u32(reader);
    out->gid = wire_get_u32(reader);
    out->umask = wire_get_u32(reader);
    out->has_root = wire_get_u8(reader);
    out->steps = wire_get_blob(reader);
    return !reader->failed && out->seed.len == LAYOUT_SEED_BYTES;
}

void boot_layout_put_step(struct buf *steps, enum boot_layout_step_kind kind, const char *path, struct span detail)
{
    wire_put_u8(steps, (uint8_t)kind);
    wire_put_blob(steps, span_of(path));
    wire_put_blob(steps, detail);
}

bool boot_layout_get_step(struct reader *steps, struct boot_layout_step *out)
{
    out->kind = wire_get_u8(steps);

    bool fits = span_copy(wire_get_blob(steps), out->path, sizeof(out->path));
    out->detail = wire_get_blob(steps);
    return fits && !steps->failed;
}
