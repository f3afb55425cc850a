#include "image/worker/unpack.h"

#include "base/fd.h"
#include "base/tree.h"
#include "image/limits.h"
#include "image/worker/layer_cursor.h"
#include "image/worker/tar_reader.h"

#include <archive_entry.h>
#include <sys/xattr.h>

/* What AUFS kept for itself, and old Dockers left in layers. */
#define AUFS_PREFIX ".wh..wh."

/* The functions below return negative errnos, of which explain() gives some a meaning of its own. */
struct unpacker {
    struct tar_reader *reader;
    const struct owners *owners;
    struct layer_cursor cursor;
    struct archive_entry *entry;
    struct unpacked *result;
};

static uint32_t owner_or_root(const struct id_range *range, la_int64_t id)
{
    uint32_t on_host;

    return id > 0 && id <= OWNERS_MAX_ID && owners_to_host(range, (uint32_t)id, &on_host) ? (uint32_t)id : 0;
}

/* The owner comes first, since a change of it clears the set-id bits. */
static int set_status(const struct unpacker *unpacker, const char *name)
{
    struct archive_entry *entry = unpacker->entry;
    struct timespec time = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    uid_t uid = owner_or_root(&unpacker->owners->users, archive_entry_uid(entry));
    gid_t gid = owner_or_root(&unpacker->owners->groups, archive_entry_gid(entry));
    int fd = unpacker->cursor.fd;

    if (fchownat(fd, name, uid, gid, AT_SYMLINK_NOFOLLOW) < 0 ||
        (archive_entry_filetype(entry) != AE_IFLNK &&
         fchmodat(fd, name, archive_entry_perm(entry) & ALLPERMS, 0) < 0) ||
        utimensat(fd, name, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return 0;
}

static int set_attributes(struct archive_entry *entry, int fd)
{
    const char *name;
    const void *value;
    size_t len;

    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
        if (attribute_is_kept(name) && fsetxattr(fd, name, value, len, 0) < 0 && errno != ENOTSUP)
            return -errno;
    return 0;
}

static int write_data(struct unpacker *unpacker, int fd)
{
    la_int64_t size = archive_entry_size(unpacker->entry), at, end = 0;
    const void *bytes;
    size_t len;
    int r;

    if (size < 0)
        return -EBADMSG;
    if (!archive_entry_sparse_count(unpacker->entry) && (uint64_t)size > LIMIT_TAR_BYTES)
        return -EOVERFLOW;
    while ((r = archive_read_data_block(unpacker->reader->tar, &bytes, &len, &at)) == ARCHIVE_OK) {
        if (len == 0)
            continue;
        if (at < end || at > size || len > (uint64_t)(size - at))
            return -EBADMSG;
        if (at != end && lseek(fd, at, SEEK_SET) < 0)
            return -errno;
        if ((r = fd_write_all(fd, span_make(bytes, len))) < 0)
            return r;
        end = at + (la_int64_t)len;
        unpacker->result->bytes += len;
    }
    if (r != ARCHIVE_EOF)
        return -EBADMSG;
    return end != size && ftruncate(fd, size) < 0 ? -errno : 0;
}

static int make_file(struct unpacker *unpacker, const char *name)
{
    AUTO_CLOSE int fd = openat(unpacker->cursor.fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int r = fd < 0 ? -errno : write_data(unpacker, fd);

    return r < 0 ? r : set_attributes(unpacker->entry, fd);
}

static int make_folder(struct unpacker *unpacker, const char *name)
{
    int r = layer_cursor_make_folder(&unpacker->cursor, name);

    if (r < 0 || archive_entry_xattr_count(unpacker->entry) == 0)
        return r;

    AUTO_CLOSE int fd = tree_open_folder(unpacker->cursor.fd, name);
    return fd < 0 ? fd : set_attributes(unpacker->entry, fd);
}

/* -EEXIST if something is in the way, and then none of the entry's data has been read. */
static int make(struct unpacker *unpacker, const char *name)
{
    const char *target = archive_entry_symlink(unpacker->entry);

    switch (archive_entry_filetype(unpacker->entry)) {
    case AE_IFDIR:
        return make_folder(unpacker, name);
    case AE_IFLNK:
        return symlinkat(target ? target : "", unpacker->cursor.fd, name) < 0 ? -errno : 0;
    case AE_IFIFO:
        return mknodat(unpacker->cursor.fd, name, S_IFIFO | 0600, 0) < 0 ? -errno : 0;
    default:
        return make_file(unpacker, name);
    }
}

static int make_or_replace(struct unpacker *unpacker, const char *name)
{
    int r = make(unpacker, name);

    if (r == -EEXIST && (r = tree_remove(unpacker->cursor.fd, name)) == 0)
        r = make(unpacker, name);
    return r < 0 ? r : set_status(unpacker, name);
}

static int make_hard_link(struct unpacker *unpacker, const char *name)
{
    struct stat status, existing;
    char path[PATH_MAX];
    const char *target;
    int r = layer_cursor_clean(archive_entry_hardlink(unpacker->entry), path), to_fd = unpacker->cursor.fd;

    if (r < 0)
        return r;

    const char *folder = layer_cursor_split(path, &target);
    /* A builder that links equal files links an empty one to a whiteout. */
    if (span_starts(span_of(target), WHITEOUT_PREFIX))
        return make_or_replace(unpacker, name);

    AUTO_CLOSE int from_fd = layer_cursor_open(&unpacker->cursor, folder);
    if (from_fd == -EXDEV)
        return from_fd;
    if (from_fd < 0 || fstatat(from_fd, target, &status, AT_SYMLINK_NOFOLLOW) < 0 || S_ISDIR(status.st_mode) ||
        S_ISCHR(status.st_mode))
        return -ENOLINK;
    if (fstatat(to_fd, name, &existing, AT_SYMLINK_NOFOLLOW) == 0 && existing.st_ino == status.st_ino)
        return 0;
    if ((r = tree_remove(to_fd, name)) < 0)
        return r;
    return linkat(from_fd, target, to_fd, name, 0) == 0 ? 0 : errno == EMLINK ? -ERANGE : -errno;
}

static int apply_whiteout(struct unpacker *unpacker, const char *name)
{
    struct stat here, root;
    const char *hidden = name + strlen(WHITEOUT_PREFIX);

    if (strcmp(name, WHITEOUT_OPAQUE) != 0) {
        if (!hidden[0] || span_among(span_of(hidden), ". .."))
            return -EXDEV;
        return span_starts(span_of(name), AUFS_PREFIX) ? 0 : layer_cursor_hide(&unpacker->cursor, hidden);
    }
    if (fstat(unpacker->cursor.fd, &here) < 0 || fstat(unpacker->cursor.root_fd, &root) < 0)
        return -errno;
    if (here.st_ino != root.st_ino)
        return layer_cursor_hide(&unpacker->cursor, ".");
    unpacker->result->hides_lower = true;
    return 0;
}

static int apply(struct unpacker *unpacker)
{
    mode_t type = archive_entry_filetype(unpacker->entry);
    char path[PATH_MAX];
    const char *name;
    int r = layer_cursor_clean(archive_entry_pathname(unpacker->entry), path);

    if (r < 0)
        return r;

    /* The root stays as it is, and what lies in a whiteout is gone with it. */
    const char *folder = layer_cursor_split(path, &name);
    if (!name[0] || span_starts(span_of(folder), WHITEOUT_PREFIX) || strstr(folder, "/" WHITEOUT_PREFIX))
        return 0;
    if ((r = layer_cursor_enter(&unpacker->cursor, folder)) < 0)
        return r;
    if (span_starts(span_of(name), WHITEOUT_PREFIX))
        return apply_whiteout(unpacker, name);
    if (archive_entry_hardlink(unpacker->entry))
        return make_hard_link(unpacker, name);
    return type == AE_IFCHR || type == AE_IFBLK || type == AE_IFSOCK ? 0 : make_or_replace(unpacker, name);
}

static int explain(const struct unpacker *unpacker, int r, struct error *error)
{
    const char *path = span_of(archive_entry_pathname(unpacker->entry)).data;

    switch (-r) {
    case EBADMSG:
        return tar_reader_refuse(unpacker->reader, error);
    case EXDEV:
        return error_refuse(error,
                            "the entry %.200s leaves the root, by its path or through a link; do not trust this "
                            "image",
                            path);
    case ENOLINK:
        return error_refuse(error, "the entry %.200s is a hard link to no file of its layer; build the image again",
                            path);
    case EMLINK:
        return error_refuse(error, "the entry %.200s lies more than %d folders deep; build the image without it", path,
                            LIMIT_PATH_DEPTH);
    case EOVERFLOW:
        return error_refuse(error, "the entry %.200s is larger than %d GiB; build the image without it", path,
                            LIMIT_TAR_GIB);
    case ENOSPC:
    case EDQUOT:
        return error_set(error, r, "unpack %.200s; free some space in the store, as with 'hushbox image prune'", path);
    case ENOTSUP:
        return error_set(error, r, "unpack %.200s; set HUSHBOX_HOME to a disk with extended attributes", path);
    default:
        return error_set(error, r, "unpack %.200s; build the image without it", path);
    }
}

static int apply_all(struct unpacker *unpacker, struct error *error)
{
    int r;

    for (size_t count = 1; (r = tar_reader_next(unpacker->reader, &unpacker->entry, error)) > 0; count++) {
        if (count + unpacker->cursor.implied > LIMIT_TAR_ENTRIES)
            return error_refuse(error, "the tar has more than %d entries; make a smaller one", LIMIT_TAR_ENTRIES);
        if ((r = apply(unpacker)) < 0)
            return explain(unpacker, r, error);
    }
    return r;
}

int unpack(int input_fd, int root_fd, const struct owners *owners, struct unpacked *out, struct error *error)
{
    AUTO_TAR_READER struct tar_reader reader = { 0 };
    struct unpacker unpacker = { &reader, owners, { .root_fd = root_fd, .fd = -1 }, .result = out };
    int fd = fcntl(input_fd, F_DUPFD_CLOEXEC, 0);
    int r = fd < 0 ? error_set(error, -errno, "copy a descriptor") : tar_reader_open(&reader, fd, error);

    *out = (struct unpacked){ 0 };
    if (r == 0)
        r = apply_all(&unpacker, error);
    layer_cursor_leave(&unpacker.cursor);
    if (r < 0)
        return r;
    out->has_end = archive_filter_bytes(reader.tar, 0) > archive_read_header_position(reader.tar);
    if ((r = tar_reader_finish(&reader, &out->diff_id, error)) < 0)
        return r;
    /* A decompressor stops at padding that it does not know. */
    while (read(input_fd, reader.block, TAR_READER_BLOCK_BYTES) > 0)
        continue;
    return 0;
}
