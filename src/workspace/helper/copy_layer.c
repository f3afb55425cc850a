#include "workspace/helper/copy_layer.h"

#include "base/fd.h"
#include "base/flush.h"
#include "base/tree.h"
#include "base/walk.h"
#include "proto/helper.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* A temporary folder beside the copy. It has a link to each hard-linked file, named by the original's inode. */
#define LINKS_FOLDER "links"
#define CHUNK_BYTES (64 * MIB)

struct layer_copy {
    int links_fd;
    uint64_t bytes;
    struct flush flush;
};

static int copy_range(int from_fd, int to_fd, off_t at, off_t end)
{
    static char bytes[256 * KIB];
    bool in_kernel = true;

    while (at < end && !helper_is_abandoned()) {
        size_t len = MIN((size_t)(end - at), CHUNK_BYTES);
        off_t from_at = at, to_at = at;
        ssize_t n = in_kernel ? copy_file_range(from_fd, &from_at, to_fd, &to_at, len, 0) : -1;

        in_kernel = n >= 0;
        if (n < 0 && (n = pread(from_fd, bytes, MIN(len, sizeof(bytes)), at)) > 0)
            n = pwrite(to_fd, bytes, (size_t)n, at);
        if (n <= 0)
            return n < 0 ? -errno : 0;
        at += n;
    }
    return at < end ? -ECANCELED : 0;
}

static int copy_data(struct layer_copy *copy, int from_fd, int to_fd, off_t size)
{
    for (off_t at = 0, end; (at = lseek(from_fd, at, SEEK_DATA)) >= 0 && at < size; at = end) {
        end = lseek(from_fd, at, SEEK_HOLE);
        end = end <= at ? size : MIN(end, size);

        int r = copy_range(from_fd, to_fd, at, end);
        if (r < 0)
            return r;
        copy->bytes += (uint64_t)(end - at);
    }
    return ftruncate(to_fd, size) < 0 ? -errno : 0;
}

/* Of overlayfs's attributes only the opaque mark is kept, as the others describe one mount. */
static int copy_attributes(int from_fd, int to_fd)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t len = flistxattr(from_fd, names, sizeof(names)), size;

    for (const char *name = names; name < names + MAX(len, 0); name += strlen(name) + 1) {
        bool is_kept = span_starts(span_of(name), "user.overlay.")
                           ? strcmp(name, FOLDER_OPAQUE_ATTRIBUTE) == 0
                           : span_starts(span_of(name), "user.") || span_starts(span_of(name), "system.posix_acl");

        if (is_kept && (size = fgetxattr(from_fd, name, value, sizeof(value))) >= 0 &&
            fsetxattr(to_fd, name, value, (size_t)size, 0) < 0)
            return -errno;
    }
    return 0;
}

/* No guest can reach the copy, so it is safe to change its files by name. */
static int copy_status(int to_dir_fd, const char *name, const struct stat *status)
{
    const struct timespec times[] = { status->st_atim, status->st_mtim };

    if ((fchownat(to_dir_fd, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != EINVAL) ||
        (!S_ISLNK(status->st_mode) && fchmodat(to_dir_fd, name, status->st_mode & ALLPERMS, 0) < 0) ||
        utimensat(to_dir_fd, name, times, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return 0;
}

static int copy_file(struct layer_copy *copy, int from_dir_fd, int to_dir_fd, const char *name)
{
    AUTO_CLOSE int from_fd = tree_open(from_dir_fd, name, O_RDONLY | O_NONBLOCK);
    struct stat status;
    char inode[32];
    int r;

    if (from_fd < 0 || fstat(from_fd, &status) < 0)
        return from_fd < 0 ? from_fd : -errno;
    snprintf(inode, sizeof(inode), "%llu", (unsigned long long)status.st_ino);
    if (status.st_nlink > 1 && linkat(copy->links_fd, inode, to_dir_fd, name, 0) == 0)
        return 0;

    AUTO_CLOSE int to_fd = openat(to_dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to_fd < 0 || (status.st_nlink > 1 && linkat(to_dir_fd, name, copy->links_fd, inode, 0) < 0 && errno != EEXIST))
        return -errno;
    flush_add(&copy->flush, to_fd);
    return (r = copy_data(copy, from_fd, to_fd, status.st_size)) < 0 ? r : copy_attributes(from_fd, to_fd);
}

static int copy_link(int from_dir_fd, int to_dir_fd, const char *name)
{
    static char target[PATH_MAX];
    ssize_t len = readlinkat(from_dir_fd, name, target, sizeof(target) - 1);

    if (len < 0)
        return -errno;
    target[len] = '\0';
    return symlinkat(target, to_dir_fd, name) < 0 ? -errno : 0;
}

static int copy_folder(struct layer_copy *copy, const struct walk_entry *entry, int to_dir_fd)
{
    AUTO_CLOSE int from_fd = tree_open_folder(entry->folder->fd, entry->name);

    if (from_fd < 0)
        return from_fd;

    AUTO_CLOSE int to_fd =
        mkdirat(to_dir_fd, entry->name, 0700) < 0 ? -errno : tree_open_folder(to_dir_fd, entry->name);
    if (to_fd < 0)
        return to_fd;
    flush_add(&copy->flush, to_fd);

    int r = walk_into(entry, from_fd, -1, &to_fd);
    return r < 0 ? r : helper_is_abandoned() ? -ECANCELED : copy_attributes(from_fd, to_fd);
}

/* The context of a folder is the descriptor of its copy. */
static int copy_entry(struct layer_copy *copy, const struct walk_entry *entry)
{
    int from_dir_fd = entry->folder->fd, to_dir_fd = *(const int *)entry->folder->context;
    const char *name = entry->name;
    struct stat status;
    int r;

    if (fstatat(from_dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        r = copy_folder(copy, entry, to_dir_fd);
    else if (S_ISREG(status.st_mode))
        r = copy_file(copy, from_dir_fd, to_dir_fd, name);
    else if (S_ISLNK(status.st_mode))
        r = copy_link(from_dir_fd, to_dir_fd, name);
    else if (S_ISFIFO(status.st_mode))
        r = mknodat(to_dir_fd, name, S_IFIFO, 0) < 0 ? -errno : 0;
    else /* a socket becomes a whiteout too, since it may hide a lower file */
        r = folder_add_whiteout(to_dir_fd, name);
    return r < 0 ? r : copy_status(to_dir_fd, name, &status);
}

static int visit_entry(struct walk *walk, const struct walk_entry *entry)
{
    int r = copy_entry(walk->context, entry);

    /* A guest that could not be paused may have removed the file since its folder was listed. */
    return r == -ENOENT && entry->listed ? 0 : r;
}

int copy_layer_run(struct tree_request *request, struct error *error)
{
    int from_fd = request->task.changes_fd, to_fd = request->task.output_fd;
    struct layer_copy copy = { .links_fd = -1 };
    AUTO_WALK struct walk walk = { .visit = visit_entry, .context = &copy };

    int r = owners_enter(&request->owners, error);
    if (r < 0)
        return r;
    r = copy.links_fd = mkdirat(to_fd, LINKS_FOLDER, 0700) < 0 ? -errno : tree_open_folder(to_fd, LINKS_FOLDER);
    if (r >= 0 && (r = walk_one(&walk, from_fd, FOLDER_FILES, &to_fd)) == 0)
        r = tree_remove(to_fd, LINKS_FOLDER);
    /* Flush before the store records the layer: the record would otherwise name files of zeros after a power cut. */
    flush_add_folder(&copy.flush, to_fd);
    if (r == 0)
        r = flush_wait(&copy.flush);
    flush_free(&copy.flush);
    if (r == -EMLINK)
        r = error_refuse(error, "the sandbox has folders more than %d deep, at %.200s; remove them", WALK_MAX_DEPTH,
                         buf_string(&walk.path));
    else if (r < 0)
        r = error_set(error, r, "copy the sandbox's %.200s%s", buf_len(&walk.path) ? buf_string(&walk.path) : "files",
                      r == -ENOSPC ? "; free some space in the store" : "");
    request->result.layer_bytes = copy.bytes;
    fd_close(&copy.links_fd);
    return r;
}
