#include "backend/kubernetes/guest/rootfs_delta.h"

#include "base/fd.h"
#include "base/tree.h"
#include "backend/kubernetes/protocol.h"

#define CHUNK_BYTES (64 * KIB)
#define MODE_BITS 07777
#define NS_PER_SECOND 1000000000

enum kind {
    KIND_FOLDER = 1,  /* name; its entries follow, and KIND_END */
    KIND_PASSAGE = 2, /* the same, for one that has not changed itself, or is another user's */
    KIND_FILE = 3,    /* name; KIND_DATA follows, and KIND_END */
    KIND_LINK = 4,    /* name, a NUL, the target */
    KIND_GONE = 5,    /* name */
    KIND_DATA = 6,
    KIND_END = 7,
};

struct record {
    enum kind kind;
    mode_t mode;
    struct timespec times[2];
    struct span bytes; /* valid until the next is read */
};

struct rootfs_delta {
    struct frame_io *frame_io;
    struct buf path; /* for errors */
    bool has_ended;
};

static bool is_mount(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_in_root(dir_fd, name, O_PATH | O_NOFOLLOW);

    return fd == -EXDEV;
}

/* With no capabilities, even root is held to the modes of its own files. Returns whether it changed this one's. */
static bool unlock(int dir_fd, const char *name, const struct stat *status, mode_t needed)
{
    return status->st_uid == geteuid() && (status->st_mode & needed) != needed &&
           fchmodat(dir_fd, name, (status->st_mode & MODE_BITS) | needed, AT_SYMLINK_NOFOLLOW) == 0;
}

static int put(struct rootfs_delta *rootfs_delta, enum kind kind, const struct stat *status, struct span bytes)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u8(&body, (uint8_t)kind);
    wire_put_u32(&body, status->st_mode & MODE_BITS);
    wire_put_u64(&body, (uint64_t)MAX(status->st_mtim.tv_sec, 0) * NS_PER_SECOND + (uint64_t)status->st_mtim.tv_nsec);
    buf_add(&body, bytes);
    return frame_io_put(rootfs_delta->frame_io, POD_ROOTFS_DELTA, &body);
}

/* No program can set a file's ctime. */
static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_size == b->st_size && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static int save_link(struct rootfs_delta *rootfs_delta, int dir_fd, const char *name, const struct stat *status)
{
    static char bytes[NAME_MAX + 1 + PATH_MAX];
    size_t name_bytes = strlen(name) + 1;
    ssize_t n = readlinkat(dir_fd, name, bytes + name_bytes, PATH_MAX - 1);

    memcpy(bytes, name, name_bytes);
    return n < 0 ? -errno : put(rootfs_delta, KIND_LINK, status, span_make(bytes, name_bytes + (size_t)n));
}

static int save_file(struct rootfs_delta *rootfs_delta, int dir_fd, const char *name, const struct stat *status)
{
    static char chunk[CHUNK_BYTES];
    AUTO_CLOSE int fd = tree_open(dir_fd, name, O_RDONLY | O_NONBLOCK);
    int r = fd < 0 ? fd : put(rootfs_delta, KIND_FILE, status, span_of(name));
    ssize_t n = 1;

    for (off_t left = status->st_size; r == 0 && left > 0 && n > 0; left -= n)
        r = (n = read(fd, chunk, sizeof(chunk))) < 0 ? -errno
                                                     : put(rootfs_delta, KIND_DATA, status, span_make(chunk, (size_t)n));
    return r < 0 ? r : put(rootfs_delta, KIND_END, status, SPAN(""));
}

static int save_entries(struct rootfs_delta *rootfs_delta, int dir_fd, int image_fd, unsigned depth);

static int save_folder(struct rootfs_delta *rootfs_delta, int dir_fd, int image_fd, const char *name, const struct stat *status,
                       enum kind kind, unsigned depth)
{
    AUTO_CLOSE int fd = depth == ROOTFS_DELTA_MAX_DEPTH ? -EMLINK : tree_open_folder(dir_fd, name);
    AUTO_CLOSE int original_fd = tree_open_folder(image_fd, name);
    int r;

    if (fd < 0 || (r = faccessat(fd, ".", X_OK, 0) < 0 ? -errno : put(rootfs_delta, kind, status, span_of(name))) < 0)
        return fd < 0 ? fd : r;
    return save_entries(rootfs_delta, fd, original_fd, depth + 1);
}

static int save_entry(struct rootfs_delta *rootfs_delta, int dir_fd, int image_fd, const char *name, unsigned depth)
{
    struct stat status = { 0 }, original = { 0 };
    bool was_there = fstatat(image_fd, name, &original, AT_SYMLINK_NOFOLLOW) == 0;

    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -errno;

    bool is_folder = S_ISDIR(status.st_mode), is_changed = !is_same(&status, &original);
    if ((!is_changed && !is_folder) || is_mount(dir_fd, name) || (was_there && is_mount(image_fd, name)))
        return 0;
    if (S_ISLNK(status.st_mode))
        return save_link(rootfs_delta, dir_fd, name, &status);
    if (!is_folder && !S_ISREG(status.st_mode))
        return was_there ? put(rootfs_delta, KIND_GONE, &status, span_of(name)) : 0;

    bool is_ours = status.st_uid == geteuid();
    bool is_unlocked = unlock(dir_fd, name, &status, is_folder ? S_IRUSR | S_IXUSR : S_IRUSR);
    int r = is_folder ? save_folder(rootfs_delta, dir_fd, image_fd, name, &status,
                                    is_changed && is_ours ? KIND_FOLDER : KIND_PASSAGE, depth)
                      : save_file(rootfs_delta, dir_fd, name, &status);
    if (is_unlocked && fchmodat(dir_fd, name, status.st_mode & MODE_BITS, AT_SYMLINK_NOFOLLOW) < 0 && r == 0)
        r = -errno;
    /* The guest cannot read it either. Or it could not be paused, and has removed it. */
    return (r == -EACCES && !is_ours) || r == -ENOENT ? 0 : r;
}

static int save_entries(struct rootfs_delta *rootfs_delta, int dir_fd, int image_fd, unsigned depth)
{
    AUTO_STRV struct strv names = { 0 };
    size_t path_len = buf_len(&rootfs_delta->path);
    int r = tree_list(dir_fd, &names);

    /* Each list is sorted into the other. */
    if ((r < 0 && r != -ENOENT) || (image_fd >= 0 && (r = tree_list(image_fd, &names)) == -ENOMEM))
        return r;
    for (size_t i = 0; i < names.count; i++) {
        if (i && strcmp(names.items[i], names.items[i - 1]) == 0)
            continue;
        buf_printf(&rootfs_delta->path, "/%s", names.items[i]);
        if ((r = save_entry(rootfs_delta, dir_fd, image_fd, names.items[i], depth)) < 0)
            return r;
        buf_truncate(&rootfs_delta->path, path_len);
    }
    return put(rootfs_delta, KIND_END, &(struct stat){ 0 }, SPAN(""));
}

int rootfs_delta_save(struct frame_io *frame_io, int root_fd, int image_fd, struct error *error)
{
    struct rootfs_delta rootfs_delta = { frame_io };
    int r = save_entries(&rootfs_delta, root_fd, image_fd, 0);

    if (r == -EMLINK)
        error_format(error, 0, "%.200s is more than %d folders deep; remove it", buf_string(&rootfs_delta.path),
                     ROOTFS_DELTA_MAX_DEPTH);
    else if (r < 0)
        error_format(error, r, "save %.300s", buf_string(&rootfs_delta.path));
    buf_free(&rootfs_delta.path);
    return r;
}

static int get(struct rootfs_delta *rootfs_delta, struct record *out)
{
    struct reader body = reader_of(SPAN(""));
    int type = rootfs_delta->has_ended ? POD_ROOTFS_DELTA_END : frame_io_get(rootfs_delta->frame_io, &body);

    out->kind = wire_get_u8(&body);
    out->mode = wire_get_u32(&body) & MODE_BITS;

    uint64_t time_ns = wire_get_u64(&body);
    out->times[0] = out->times[1] =
        (struct timespec){ (time_t)(time_ns / NS_PER_SECOND), (long)(time_ns % NS_PER_SECOND) };
    out->bytes = body.rest;
    rootfs_delta->has_ended = type != POD_ROOTFS_DELTA;
    return rootfs_delta->has_ended || body.failed ? -EBADMSG : 0;
}

/* Below, a negative `dir_fd` stands for a part that is passed over. */

/* In place if it can: the file may be the guest's to write, in a folder that is not. */
static int open_to_write(int dir_fd, const char *name)
{
    struct stat status;
    bool is_plain = fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode);
    int fd = tree_remove(dir_fd, name);

    if (fd == 0 && (fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return -errno;
    return fd < 0 && is_plain ? tree_open(dir_fd, name, O_WRONLY | O_TRUNC) : fd;
}

static int restore_file(struct rootfs_delta *rootfs_delta, int dir_fd, const char *name, const struct record *head)
{
    AUTO_CLOSE int fd = dir_fd < 0 ? -1 : open_to_write(dir_fd, name);
    struct record record;
    int r = dir_fd < 0 ? 0 : MIN(fd, 0);

    while (r == 0 && (r = get(rootfs_delta, &record)) == 0 && record.kind != KIND_END)
        r = record.kind != KIND_DATA ? -EBADMSG : fd < 0 ? 0 : fd_write_all(fd, record.bytes);
    if (r == 0 && fd >= 0 && (fchmod(fd, head->mode) < 0 || futimens(fd, head->times) < 0) && errno != EPERM)
        return -errno;
    return r;
}

static int restore_entries(struct rootfs_delta *rootfs_delta, int dir_fd, unsigned depth);

static int restore_folder(struct rootfs_delta *rootfs_delta, int dir_fd, const char *name, const struct record *head, unsigned depth)
{
    struct stat status = { 0 };
    int r = depth == ROOTFS_DELTA_MAX_DEPTH ? -EBADMSG : 0;

    if (r == 0 && dir_fd >= 0 &&
        (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode))) {
        if ((r = tree_remove(dir_fd, name)) == 0 && mkdirat(dir_fd, name, S_IRWXU) < 0)
            r = -errno;
        status.st_mode = 0;
    }
    /* Such as one that the runtime made on the way to a mount. */
    if (r < 0 && (r != -EACCES || head->kind != KIND_PASSAGE))
        return r;

    bool is_unlocked = status.st_mode && unlock(dir_fd, name, &status, S_IRWXU);
    AUTO_CLOSE int fd = dir_fd < 0 || r < 0 ? -ENOENT : tree_open_folder(dir_fd, name);
    if ((fd < 0 && fd != -ENOENT && head->kind != KIND_PASSAGE) || (r = restore_entries(rootfs_delta, fd, depth + 1)) < 0)
        return fd < 0 && r == 0 ? fd : r;
    if (fd >= 0 && (head->kind == KIND_FOLDER || is_unlocked || !status.st_mode) &&
        (futimens(fd, head->times) < 0 || fchmod(fd, head->mode) < 0) && errno != EPERM)
        return -errno;
    return 0;
}

static int restore_link(int dir_fd, const char *name, struct span target_text, const struct record *head)
{
    static char target[PATH_MAX];
    int r = span_copy(target_text, target, sizeof(target)) ? tree_remove(dir_fd, name) : -EBADMSG;

    if (r == 0 &&
        (symlinkat(target, dir_fd, name) < 0 || utimensat(dir_fd, name, head->times, AT_SYMLINK_NOFOLLOW) < 0))
        return -errno;
    return r;
}

/* Of what is about to be removed. That would go on into a mount, and empty a volume or the workspace. */
static bool holds_mount(int dir_fd, const char *name, unsigned depth)
{
    AUTO_STRV struct strv names = { 0 };
    struct stat status;

    if (depth == ROOTFS_DELTA_MAX_DEPTH || fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode))
        return false;
    unlock(dir_fd, name, &status, S_IRWXU);

    AUTO_CLOSE int fd = tree_open_folder(dir_fd, name);
    tree_list(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (is_mount(fd, names.items[i]) || holds_mount(fd, names.items[i], depth + 1))
            return true;
    return false;
}

static int restore_entry(struct rootfs_delta *rootfs_delta, int dir_fd, const struct record *head, unsigned depth)
{
    struct span rest = head->bytes, word = span_next(&rest, '\0');
    char name[NAME_MAX + 1];

    if (!word.len || span_has(word, '/') || span_among(word, ". ..") || !span_copy(word, name, sizeof(name)))
        return -EBADMSG;
    buf_printf(&rootfs_delta->path, "/%s", name);
    if (dir_fd >= 0 && is_mount(dir_fd, name))
        dir_fd = -1;
    if (dir_fd >= 0 && head->kind != KIND_FOLDER && head->kind != KIND_PASSAGE && holds_mount(dir_fd, name, depth))
        return -EBUSY;
    switch (head->kind) {
    case KIND_FOLDER:
    case KIND_PASSAGE:
        return restore_folder(rootfs_delta, dir_fd, name, head, depth);
    case KIND_FILE:
        return restore_file(rootfs_delta, dir_fd, name, head);
    case KIND_LINK:
        return dir_fd < 0 ? 0 : restore_link(dir_fd, name, rest, head);
    case KIND_GONE:
        return dir_fd < 0 ? 0 : tree_remove(dir_fd, name);
    default:
        return -EBADMSG;
    }
}

static int restore_entries(struct rootfs_delta *rootfs_delta, int dir_fd, unsigned depth)
{
    size_t path_len = buf_len(&rootfs_delta->path);
    struct record head;
    int r;

    while ((r = get(rootfs_delta, &head)) == 0 && head.kind != KIND_END &&
           (r = restore_entry(rootfs_delta, dir_fd, &head, depth)) == 0)
        buf_truncate(&rootfs_delta->path, path_len);
    return r;
}

int rootfs_delta_restore(struct frame_io *frame_io, int root_fd, struct error *error)
{
    struct rootfs_delta rootfs_delta = { frame_io };
    int r = restore_entries(&rootfs_delta, root_fd, 0);

    while (!rootfs_delta.has_ended)
        get(&rootfs_delta, &(struct record){ 0 });
    if (r == -EBADMSG)
        error_format(error, 0, "the saved files are damaged; start from another snapshot, or from the image");
    else if (r == -EBUSY)
        error_format(error, 0,
                     "the saved files have no folder %.300s, but something is mounted in it; mount that elsewhere",
                     buf_string(&rootfs_delta.path));
    else if (r < 0)
        error_format(error, r, "restore %.300s%s", buf_string(&rootfs_delta.path),
                     r == -EACCES || r == -EPERM ? "; run it as the user that saved it" : "");
    buf_free(&rootfs_delta.path);
    return r;
}
