#include "workspace/review/layer_edit.h"

#include "base/fd.h"
#include "base/listing.h"
#include "base/tree.h"
#include "store/folder.h"

#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#define SCRATCH_NAME "unmasked"

/* Gives the layer's folder an entry that hides each of the host's. */
static int hide_each(int fd, int host_fd)
{
    AUTO_LISTING struct listing hosts = { 0 };
    int r = host_fd < 0 ? 0 : listing_read(host_fd, ".", 0, 0, &hosts);

    for (size_t i = 0; i < hosts.count && r == 0; i++) {
        AUTO_CLOSE int inner_fd = tree_open_folder(fd, hosts.items[i].name);

        if (inner_fd >= 0)
            r = fsetxattr(inner_fd, FOLDER_OPAQUE_ATTRIBUTE, "y", 1, 0) < 0 ? -errno : 0;
        else if (inner_fd == -ENOENT)
            r = folder_add_whiteout(fd, hosts.items[i].name);
        else if (inner_fd != -ENOTDIR)
            r = inner_fd;
    }
    return r;
}

/* Turns an opaque folder into one that hides the host's entries one by one. */
static int split_opaque(int fd, int host_fd)
{
    char mark = 0;
    int r;

    if (fgetxattr(fd, FOLDER_OPAQUE_ATTRIBUTE, &mark, 1) < 0)
        return errno == ENODATA || errno == ENOTSUP ? 0 : -errno;
    if (mark != 'y' || (r = hide_each(fd, host_fd)) < 0)
        return mark != 'y' ? 0 : r;
    return fremovexattr(fd, FOLDER_OPAQUE_ATTRIBUTE) < 0 ? -errno : 0;
}

/* Turns the whiteout of a folder into a folder of whiteouts. */
static int split_whiteout(const struct layer_edit *edit, int dir_fd, const char *name, int host_fd)
{
    struct stat host, parent;
    int r = tree_remove(edit->scratch_fd, SCRATCH_NAME);

    if (r < 0 || fstat(host_fd, &host) < 0 || fstat(dir_fd, &parent) < 0 ||
        mkdirat(edit->scratch_fd, SCRATCH_NAME, 0700) < 0)
        return r < 0 ? r : -errno;

    AUTO_CLOSE int fd = tree_open_folder(edit->scratch_fd, SCRATCH_NAME);
    if ((r = fd < 0 ? fd : hide_each(fd, host_fd)) < 0)
        return r;
    if (fchown(fd, parent.st_uid, parent.st_gid) < 0 || fchmod(fd, host.st_mode & ACCESSPERMS) < 0 ||
        renameat2(edit->scratch_fd, SCRATCH_NAME, dir_fd, name, RENAME_EXCHANGE) < 0)
        return -errno;
    return tree_remove(edit->scratch_fd, SCRATCH_NAME);
}

/* A folder of the layer, and the host's at the same path, which is negative if there is none. */
struct folder_pair {
    int fd, host_fd;
};

static void folder_pair_close(struct folder_pair *pair)
{
    fd_close(&pair->fd);
    fd_close(&pair->host_fd);
}

/* Moves `pair` to the folder `name`, and has that hide nothing wholesale. -ENOENT if the layer can have nothing there.
 */
static int enter(const struct layer_edit *edit, struct folder_pair *pair, const char *name)
{
    AUTO_CLOSE int host_fd = pair->host_fd < 0 ? -ENOENT : tree_open(pair->host_fd, name, O_PATH | O_DIRECTORY);
    struct stamp stamp;
    int r = stamp_take(pair->fd, name, &stamp);

    if (host_fd < 0 && host_fd != -ENOENT && host_fd != -ENOTDIR && host_fd != -ELOOP)
        return host_fd;
    if (r < 0 || (stamp.is_whiteout && host_fd >= 0 && (r = split_whiteout(edit, pair->fd, name, host_fd)) < 0))
        return r;

    AUTO_CLOSE int fd = tree_open_folder(pair->fd, name);
    if ((r = fd < 0 ? fd : split_opaque(fd, host_fd)) < 0)
        return r == -ENOTDIR ? -ENOENT : r;
    folder_pair_close(pair);
    *pair = (struct folder_pair){ fd_take(&fd), fd_take(&host_fd) };
    return 0;
}

/* Opens the folder that has `path`, and takes the stamp of that. `name` holds NAME_MAX + 1 bytes. */
static int reach(const struct layer_edit *edit, const char *path, struct folder_pair *pair, char *name,
                 struct stamp *stamp)
{
    int r = 0;

    if ((pair->fd = fcntl(edit->layer_fd, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (edit->host_fd >= 0 && (pair->host_fd = fcntl(edit->host_fd, F_DUPFD_CLOEXEC, 0)) < 0))
        return -errno;
    for (struct span rest = span_of(path); rest.len && r == 0;) {
        if (!span_copy(span_next(&rest, '/'), name, NAME_MAX + 1))
            return -ENOENT;
        r = rest.len ? enter(edit, pair, name) : stamp_take(pair->fd, name, stamp);
    }
    return r == 0 && !stamp->mode ? -ENOENT : r;
}

static int drop_all(int layer_fd)
{
    AUTO_STRV struct strv names = { 0 };
    int r = tree_list(layer_fd, &names);

    for (size_t i = 0; i < names.count && r == 0; i++)
        r = tree_remove(layer_fd, names.items[i]);
    return r;
}

int layer_edit_drop(const struct layer_edit *edit, const char *path)
{
    AUTO(folder_pair_close) struct folder_pair pair = { -1, -1 };
    struct stamp stamp = { 0 };
    char name[NAME_MAX + 1];
    int r;

    if (!path[0])
        return drop_all(edit->layer_fd);
    if ((r = reach(edit, path, &pair, name, &stamp)) < 0)
        return r == -ENOENT ? 0 : r;
    return tree_remove(pair.fd, name);
}

int layer_edit_undelete(const struct layer_edit *edit, const char *path)
{
    AUTO_CLOSE int fd = -1;
    char name[NAME_MAX + 1];

    FOR_EACH_PART (part, span_of(path), '/') {
        int dir_fd = fd < 0 ? edit->layer_fd : fd;
        struct stamp stamp = { 0 };
        int r = span_copy(part, name, sizeof(name)) ? stamp_take(dir_fd, name, &stamp) : 0;

        if (r == 0 && stamp.is_whiteout && unlinkat(dir_fd, name, 0) < 0)
            r = -errno;
        if (r < 0 || !S_ISDIR(stamp.mode))
            return r == -ENOENT ? 0 : r;
        if ((r = tree_open_folder(dir_fd, name)) < 0)
            return r;
        fd_close(&fd);
        fd = r;
        if (fremovexattr(fd, FOLDER_OPAQUE_ATTRIBUTE) < 0 && errno != ENODATA && errno != ENOTSUP)
            return -errno;
    }
    return 0;
}

int layer_edit_settle(const struct layer_edit *edit, const char *path, const struct stamp *stamp)
{
    AUTO(folder_pair_close) struct folder_pair pair = { -1, -1 };
    struct stamp now = { 0 };
    char name[NAME_MAX + 1];
    int r;

    if ((r = reach(edit, path, &pair, name, &now)) < 0)
        return r == -ENOENT ? 1 : r;
    if (!S_ISDIR(now.mode)) {
        if (stamp->mode ? !stamp_equal(&now, stamp) : !now.is_whiteout)
            return 0;
        return unlinkat(pair.fd, name, 0) == 0 || errno == ENOENT ? 1 : -errno;
    }

    AUTO_CLOSE int dir_fd = fcntl(pair.fd, F_DUPFD_CLOEXEC, 0);
    if ((r = dir_fd < 0 ? -errno : enter(edit, &pair, name)) == 0 && unlinkat(dir_fd, name, AT_REMOVEDIR) < 0)
        r = -errno;
    return r == 0 || r == -ENOENT ? 1 : r == -ENOTEMPTY || r == -EEXIST ? 0 : r;
}
