#include "image/worker/layer_cursor.h"

#include "base/fd.h"
#include "base/tree.h"
#include "image/limits.h"
#include "store/folder.h"

#include <sys/stat.h>
#include <sys/xattr.h>

int layer_cursor_clean(const char *raw, char *out)
{
    size_t len = 0, depth = 0;

    FOR_EACH_PART (part, span_of(raw), '/') {
        if (part.len == 0 || span_is(part, "."))
            continue;
        if (span_is(part, ".."))
            return -EXDEV;
        if (++depth > LIMIT_PATH_DEPTH)
            return -EMLINK;
        if (len)
            out[len++] = '/';
        if (!span_copy(part, out + len, PATH_MAX - len))
            return -ENAMETOOLONG;
        len += part.len;
    }
    out[len] = '\0';
    return 0;
}

const char *layer_cursor_split(char *path, const char **name)
{
    char *slash = strrchr(path, '/');

    *name = slash ? slash + 1 : path;
    if (!slash)
        return "";
    *slash = '\0';
    return path;
}

int layer_cursor_open(const struct layer_cursor *cursor, const char *path)
{
    return tree_open_beneath(cursor->root_fd, path, O_RDONLY | O_DIRECTORY);
}

int layer_cursor_leave(struct layer_cursor *cursor)
{
    AUTO_CLOSE int fd = fd_take(&cursor->fd);

    return fd >= 0 && futimens(fd, (struct timespec[]){ cursor->time, cursor->time }) < 0 ? -errno : 0;
}

/* Takes over `fd`, which may be the negative errno of opening it. */
static int settle(struct layer_cursor *cursor, int fd)
{
    AUTO_CLOSE int next_fd = fd;
    struct stat status;
    int r = fd < 0 ? fd : layer_cursor_leave(cursor);

    if (r < 0 || fstat(fd, &status) < 0)
        return r < 0 ? r : -errno;
    cursor->time = status.st_mtim;
    cursor->fd = fd_take(&next_fd);
    return 0;
}

static int make_opaque(const struct layer_cursor *cursor, const char *name)
{
    AUTO_CLOSE int fd = tree_open_folder(cursor->fd, name);

    return fd < 0 ? fd : fsetxattr(fd, FOLDER_OPAQUE_ATTRIBUTE, "y", 1, 0) < 0 ? -errno : 0;
}

int layer_cursor_make_folder(const struct layer_cursor *cursor, const char *name)
{
    struct stat status;

    if (mkdirat(cursor->fd, name, 0755) == 0)
        return 0;
    if (errno != EEXIST || fstatat(cursor->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return 0;
    /* The file that was there hid any folder of a lower layer, so the new folder must be opaque. */
    return unlinkat(cursor->fd, name, 0) < 0 || mkdirat(cursor->fd, name, 0755) < 0 ? -errno
                                                                                    : make_opaque(cursor, name);
}

int layer_cursor_hide(const struct layer_cursor *cursor, const char *name)
{
    struct stat status;

    if (fstatat(cursor->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return S_ISDIR(status.st_mode) ? make_opaque(cursor, name) : 0;
    return folder_add_whiteout(cursor->fd, name);
}

static int imply_folder(struct layer_cursor *cursor, const char *name)
{
    struct stat status;

    /* An implied folder replaces a whiteout, but no file. */
    if (fstatat(cursor->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISCHR(status.st_mode))
        return -ENOTDIR;
    cursor->implied++;
    return layer_cursor_make_folder(cursor, name);
}

/* Enters each folder on the way to cursor->path. */
static int descend(struct layer_cursor *cursor)
{
    int r = settle(cursor, layer_cursor_open(cursor, ""));

    for (char *name = cursor->path, *end; r == 0 && *name; name = *end ? end + 1 : end) {
        end = strchrnul(name, '/');

        char separator = *end;
        *end = '\0';
        r = settle(cursor, layer_cursor_open(cursor, cursor->path));
        if ((r == -ENOENT || r == -ENOTDIR) && (r = imply_folder(cursor, name)) == 0)
            r = settle(cursor, tree_open_folder(cursor->fd, name));
        *end = separator;
    }
    return r;
}

int layer_cursor_enter(struct layer_cursor *cursor, const char *path)
{
    if (cursor->fd >= 0 && strcmp(cursor->path, path) == 0)
        return 0;
    if (!span_copy(span_of(path), cursor->path, sizeof(cursor->path)))
        return -ENAMETOOLONG;

    int r = settle(cursor, layer_cursor_open(cursor, path));
    if (r == -ENOENT || r == -ENOTDIR)
        r = descend(cursor);
    if (r < 0)
        layer_cursor_leave(cursor);
    return r;
}
