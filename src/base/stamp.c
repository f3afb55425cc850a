#include "base/stamp.h"

#include "base/clock.h"
#include "base/fd.h"

#include <poll.h>
#include <sys/syscall.h>

/* The agent's C library comes without statx(). */
#ifndef STATX_BASIC_STATS
#include <linux/stat.h>
#endif

/* How long a file system may go on giving out the same time: a kernel's tick, or FAT's two seconds. */
#define FINE_TICK_MS 20
#define COARSE_TICK_MS (2000 + FINE_TICK_MS)

static uint64_t nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

int stamp_take(int dir_fd, const char *name, struct stamp *out)
{
    struct statx status;

    *out = (struct stamp){ 0 };
    if (syscall(SYS_statx, dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH, STATX_BASIC_STATS,
                &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    *out = (struct stamp){
        .mode = status.stx_mode & STAMP_MODE_BITS,
        .inode = status.stx_ino,
        .size = status.stx_size,
        .modified_ns = nanoseconds(status.stx_mtime),
        .changed_ns = nanoseconds(status.stx_ctime),
        .is_linked = status.stx_nlink > 1,
        .is_whiteout = S_ISCHR(status.stx_mode) && !status.stx_rdev_major && !status.stx_rdev_minor,
        .is_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
    };
    return 0;
}

bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
    return a->mode == b->mode && a->inode == b->inode && a->size == b->size && a->modified_ns == b->modified_ns &&
           (a->changed_ns == b->changed_ns || a->is_linked || b->is_linked);
}

void stamp_put(struct buf *out, const struct stamp *stamp)
{
    wire_put_u32(out, stamp->mode);
    wire_put_u64(out, stamp->inode);
    wire_put_u64(out, stamp->size);
    wire_put_u64(out, stamp->modified_ns);
    wire_put_u64(out, stamp->changed_ns);
}

struct stamp stamp_get(struct reader *reader)
{
    struct stamp stamp = { .mode = wire_get_u32(reader) & STAMP_MODE_BITS };

    stamp.inode = wire_get_u64(reader);
    stamp.size = wire_get_u64(reader);
    stamp.modified_ns = wire_get_u64(reader);
    stamp.changed_ns = wire_get_u64(reader);
    return stamp;
}

uint64_t stamp_raise_safe_time(const struct stamp *stamp, uint64_t safe_ms)
{
    uint64_t own_ms = stamp->changed_ns / 1000000 + (stamp->changed_ns % 1000000000 ? FINE_TICK_MS : COARSE_TICK_MS);

    /* A time far ahead is another clock's, and cannot be waited for. */
    return !S_ISDIR(stamp->mode) && own_ms > safe_ms && own_ms <= clock_wall_ms() + COARSE_TICK_MS ? own_ms : safe_ms;
}

void stamp_await_safe_time(uint64_t safe_ms)
{
    uint64_t now_ms = clock_wall_ms();

    if (safe_ms > now_ms)
        poll(NULL, 0, (int)MIN(safe_ms - now_ms, COARSE_TICK_MS));
}
