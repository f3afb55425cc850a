#include "base/flush.h"

#include "base/fd.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

void flush_free(struct flush *flush)
{
    while (flush->count)
        fd_close(&flush->entries[--flush->count].fd);
}

/* EINVAL is from a file system that has nothing to flush. */
static void note(struct flush *flush, int result)
{
    if (result < 0 && errno != EINVAL && !flush->failure)
        flush->failure = -errno;
}

static void flush_entries(struct flush *flush)
{
    FOR_EACH (const struct flush_entry, entry, flush->entries, flush->count)
        note(flush, entry->is_whole ? syncfs(entry->fd) : fsync(entry->fd));
    flush_free(flush);
}

/* 9p and FUSE hand the data to their server, but only fsync() has the server flush it. */
static bool obeys_syncfs(int fd)
{
    struct statfs status;

    return fstatfs(fd, &status) == 0 && status.f_type != V9FS_MAGIC && status.f_type != FUSE_SUPER_MAGIC;
}

/* Keeps only a device's oldest entry, as syncfs() reports just the failures since its descriptor was opened. */
static bool merge_device(struct flush *flush, dev_t device)
{
    bool has_merged = false;
    size_t kept = 0;

    for (size_t i = 0; i < flush->count; i++) {
        struct flush_entry entry = flush->entries[i];

        if (entry.device == device && has_merged) {
            fd_close(&entry.fd);
            continue;
        }
        if (entry.device == device)
            has_merged = entry.is_whole = true;
        flush->entries[kept++] = entry;
    }
    flush->count = kept;
    return has_merged;
}

void flush_add(struct flush *flush, int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0) {
        note(flush, -1);
        return;
    }
    FOR_EACH (const struct flush_entry, entry, flush->entries, flush->count)
        if (entry->device == status.st_dev && (entry->is_whole || entry->inode == status.st_ino))
            return;
    if (flush->count == FLUSH_MAX_SINGLES) {
        if (obeys_syncfs(fd) && merge_device(flush, status.st_dev))
            return;
        flush_entries(flush);
    }

    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        note(flush, fsync(fd));
    else
        flush->entries[flush->count++] = (struct flush_entry){ copy, status.st_dev, status.st_ino, false };
}

void flush_add_folder(struct flush *flush, int dir_fd)
{
    AUTO_CLOSE int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0)
        flush_add(flush, fd);
    else if (errno != EACCES) /* a folder that can only be written to cannot be flushed */
        note(flush, -1);
}

int flush_wait(struct flush *flush)
{
    /* With every file's data on its way, the first fsync() commits the journal for the rest. */
    for (size_t i = 0; i < flush->count && flush->count > 1; i++)
        sync_file_range(flush->entries[i].fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    flush_entries(flush);

    int r = flush->failure;
    flush->failure = 0;
    return r;
}

int flush_folder(int dir_fd)
{
    struct flush flush = { 0 };

    flush_add_folder(&flush, dir_fd);
    return flush_wait(&flush);
}
