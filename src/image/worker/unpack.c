#include "image/worker/unpack.h"

#include "base/fd.h"
#include "base/tree.h"
#include "image/limits.h"
#include "store/folder.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <zlib.h>

#define TAR_BLOCK_BYTES 512
#define TAR_READER_BLOCK_BYTES (256 * KIB)
/* What AUFS kept for itself, and old Dockers left in layers. */
#define AUFS_PREFIX ".wh..wh."

/* A zeroed reader is closed. */
struct tar_reader {
    gzFile gzip;
    struct archive *plain; /* undoes any other compression */
    struct archive *tar;
    struct hash hash; /* of the plain bytes */
    bool is_padded, is_too_large;
    const char *fault; /* what is wrong with the gzip, or NULL */
    char *block;
};

struct layer_cursor {
    int root_fd; /* borrowed */
    int fd;      /* of the current folder, or -1 */
    char path[PATH_MAX];
    struct timespec time;
    size_t implied; /* folders that had no entry of their own */
};

struct unpacker {
    struct tar_reader *reader;
    const struct owners *owners;
    struct layer_cursor cursor;
    struct archive_entry *entry;
    struct unpacked *result;
};

/* A tar, from a descriptor that has it plain or in gzip, zstd, xz or bzip2: its first bytes tell which. */

static void tar_reader_close(struct tar_reader *reader)
{
    archive_read_free(TAKE(reader->tar));
    archive_read_free(TAKE(reader->plain));
    if (reader->gzip)
        gzclose(TAKE(reader->gzip));
    hash_free(&reader->hash);
    free(TAKE(reader->block));
}

/* libarchive reads gzip too, but does not check its checksum. zlib passes on what is not gzip. */
static la_ssize_t read_gzip(struct archive *archive, void *context, const void **out)
{
    struct tar_reader *reader = context;
    int n = gzread(reader->gzip, reader->block, TAR_READER_BLOCK_BYTES), code;

    (void)archive;
    *out = reader->block;
    gzerror(reader->gzip, &code);
    if (code == Z_OK)
        return n;
    reader->fault = code == Z_BUF_ERROR ? "its gzip is cut short" : "its gzip is not valid";
    return ARCHIVE_FATAL;
}

static la_ssize_t read_plain(struct archive *archive, void *context, const void **out)
{
    static const char zeros[TAR_BLOCK_BYTES];
    struct tar_reader *reader = context;
    la_int64_t offset;
    size_t len = 0;
    int r = reader->is_padded ? ARCHIVE_EOF : ARCHIVE_OK;

    (void)archive;
    while (r == ARCHIVE_OK && len == 0)
        r = archive_read_data_block(reader->plain, out, &len, &offset);
    if (r == ARCHIVE_OK) {
        hash_add(&reader->hash, span_make(*out, len));
        reader->is_too_large = reader->hash.bytes > LIMIT_TAR_BYTES;
        return reader->is_too_large ? ARCHIVE_FATAL : (la_ssize_t)len;
    }
    if (r != ARCHIVE_EOF)
        return ARCHIVE_FATAL;

    /* Pad the last block: some builders stop at the last file's last byte, and Docker accepts such a tar. */
    len = reader->is_padded ? 0 : -reader->hash.bytes % TAR_BLOCK_BYTES;
    reader->is_padded = true;
    *out = zeros;
    return (la_ssize_t)len;
}

/* Explains a failed read of `tar`. */
static int tar_reader_refuse(const struct tar_reader *reader, struct error *error)
{
    const char *fault = reader->fault ? reader->fault : archive_error_string(reader->plain);

    if (reader->is_too_large)
        return error_refuse(error, "the tar is larger than %d GiB; make a smaller one", LIMIT_TAR_GIB);
    if (!fault)
        fault = archive_error_string(reader->tar);
    return error_refuse(error, "this is no tar, or a damaged one: %.200s; make or copy it again",
                        fault ? fault : "it cannot be read");
}

/* Takes over `fd`. */
static int tar_reader_open(struct tar_reader *reader, int fd, struct error *error)
{
    struct archive_entry *entry;

    if (!(reader->gzip = gzdopen(fd, "rb")))
        close(fd);
    if (!reader->gzip || gzbuffer(reader->gzip, TAR_READER_BLOCK_BYTES / 2) < 0 ||
        !(reader->block = malloc(TAR_READER_BLOCK_BYTES)) || !(reader->plain = archive_read_new()) ||
        !(reader->tar = archive_read_new()))
        return error_memory(error);
    archive_read_support_filter_zstd(reader->plain);
    archive_read_support_filter_xz(reader->plain);
    archive_read_support_filter_bzip2(reader->plain);
    archive_read_support_format_raw(reader->plain);
    archive_read_support_format_empty(reader->plain);
    archive_read_support_format_tar(reader->tar);
    archive_read_support_format_empty(reader->tar);

    int r = archive_read_open(reader->plain, reader, NULL, read_gzip, NULL);
    if (r == ARCHIVE_OK)
        r = archive_read_next_header(reader->plain, &entry);
    reader->is_padded = r == ARCHIVE_EOF;
    if (r < ARCHIVE_OK || archive_read_open(reader->tar, reader, NULL, read_plain, NULL) != ARCHIVE_OK)
        return tar_reader_refuse(reader, error);
    return 0;
}

/* Returns 1 with the next entry, or 0 at the end. */
static int tar_reader_next(struct tar_reader *reader, struct archive_entry **out, struct error *error)
{
    int r = archive_read_next_header(reader->tar, out);

    /* In the C locale, a name outside ASCII gives this warning and keeps its bytes. A UTF-8 locale would alter them. */
    if (r == ARCHIVE_OK || (r == ARCHIVE_WARN && archive_errno(reader->tar) == EILSEQ))
        return 1;
    return r == ARCHIVE_EOF ? 0 : tar_reader_refuse(reader, error);
}

/* Reads what follows the last entry, which the digest covers too. */
static int tar_reader_finish(struct tar_reader *reader, struct image_digest *out, struct error *error)
{
    const void *bytes;
    la_ssize_t n;

    while ((n = read_plain(NULL, reader, &bytes)) > 0)
        continue;
    return n < 0 ? tar_reader_refuse(reader, error) : hash_finish(&reader->hash, out, error);
}

/*
 * The folder of a layer into which a tar's entries are being unpacked. No path and no link leads out of the layer's
 * root, and a folder keeps its time whatever is added to it later. Failures are negative errnos; -EXDEV is a way out of
 * the root.
 */

/* An entry's path without "." and spare slashes, in PATH_MAX bytes. -EMLINK if it is too deep. */
static int layer_cursor_clean(const char *raw, char *out)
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

/* Cuts a clean path in two, and returns its folder. */
static const char *layer_cursor_split(char *path, const char **name)
{
    char *slash = strrchr(path, '/');

    *name = slash ? slash + 1 : path;
    if (!slash)
        return "";
    *slash = '\0';
    return path;
}

/* Opens a folder that exists, and leaves the current one as it is. */
static int layer_cursor_open(const struct layer_cursor *cursor, const char *path)
{
    return tree_open_beneath(cursor->root_fd, path, O_RDONLY | O_DIRECTORY);
}

static int layer_cursor_leave(struct layer_cursor *cursor)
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

/* In the current folder: keeps a folder of that name, and replaces anything else. */
static int layer_cursor_make_folder(const struct layer_cursor *cursor, const char *name)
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

/* Hides what lower layers have under a name in the current folder, but nothing of this layer. */
static int layer_cursor_hide(const struct layer_cursor *cursor, const char *name)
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

/* Makes `path` the current folder, and creates the folder first if need be. */
static int layer_cursor_enter(struct layer_cursor *cursor, const char *path)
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

/* Applying entries. These functions return negative errnos, of which explain() gives some a meaning of its own. */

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

    /* Skip the root, which stays as it is, and any entry below a whiteout, which is gone with the whiteout. */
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
    AUTO(tar_reader_close) struct tar_reader reader = { 0 };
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
    /* Drain the input, as a decompressor stops at padding that it does not know. */
    while (read(input_fd, reader.block, TAR_READER_BLOCK_BYTES) > 0)
        continue;
    return 0;
}
