/* What statx() says of a file: enough to tell later, without reading the file, that it has changed. */
#pragma once

#include "base/wire.h"

#include <sys/stat.h>

/* A zeroed stamp stands for no file. */
struct stamp {
    uint32_t mode; /* the type and the permissions; never set-id bits */
    uint64_t inode, size, modified_ns, changed_ns;
    bool is_linked; /* the file has other names, through which `changed_ns` moves too */
    bool is_whiteout, is_mount;
};

#define STAMP_MODE_BITS (S_IFMT | 0777)

/* An empty `name` is the descriptor itself. A missing file is no error, and gets a zeroed stamp. */
int stamp_take(int dir_fd, const char *name, struct stamp *out);
bool stamp_equal(const struct stamp *a, const struct stamp *b);
/* Leaves out the stamp's is_ flags. Baselines and sync states on disk have this layout, so it may not change. */
void stamp_put(struct buf *out, const struct stamp *stamp);
struct stamp stamp_get(struct reader *reader);

static inline bool stamp_is_copyable(const struct stamp *stamp)
{
    return S_ISREG(stamp->mode) || S_ISDIR(stamp->mode) || S_ISLNK(stamp->mode);
}

/*
 * A file system's clock ticks, so a file that changes twice in one tick keeps its stamp. This returns the time of day
 * from which on no change can leave a file with `stamp`, or `safe_ms` if that is later.
 */
uint64_t stamp_raise_safe_time(const struct stamp *stamp, uint64_t safe_ms);
void stamp_await_safe_time(uint64_t safe_ms);
