#include "base/mirror.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"

#include <poll.h>
#include <stdio.h>

#define CHUNK_BYTES (64 * KIB)
#define PERMISSIONS 0777
#define NS_PER_SECOND 1000000000ULL
/* How long a file system may go on giving out the same time. */
#define TICK_MS 20

void mirror_put_stamp(struct buf *out, const struct mirror_stamp *stamp)
{
    wire_put_u32(out, stamp->mode);
    wire_put_u64(out, stamp->inode);
    wire_put_u64(out, stamp->size);
    wire_put_u64(out, stamp->modified_ns);
    wire_put_u64(out, stamp->changed_ns);
}

struct mirror_stamp mirror_get_stamp(struct reader *reader)
{
    struct mirror_stamp stamp = { .mode = wire_get_u32(reader) & (S_IFMT | PERMISSIONS) };

    stamp.inode = wire_get_u64(reader);
    stamp.size = wire_get_u64(reader);
    stamp.modified_ns = wire_get_u64(reader);
    stamp.changed_ns = wire_get_u64(reader);
    return stamp;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

/* An empty `name` is the descriptor itself. What cannot be copied is no file. */
static int take_stamp(int dir_fd, const char *name, struct mirror_stamp *out)
{
    struct stat status;

    *out = (struct mirror_stamp){ 0 };
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return -errno;
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode))
        *out = (struct mirror_stamp){ status.st_mode & (S_IFMT | PERMISSIONS), status.st_ino, (uint64_t)status.st_size,
                                      nanoseconds(status.st_mtim), nanoseconds(status.st_ctim) };
    return 0;
}

static int open_parent(int root_fd, const char *path)
{
    AUTO_FREE char *folder = strndup(path, (size_t)(path_base(path) - path));

    if (!path[0] || span_among(span_of(path_base(path)), ". .."))
        return -EINVAL;
    return folder ? tree_open(root_fd, folder, O_PATH | O_DIRECTORY) : -ENOMEM;
}

static void add_head(struct talk *talk, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    mirror_put_stamp(&body, stamp);
    talk_add(talk, MIRROR_FILE, &body);
}

static void add_end(struct talk *talk, int code, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u16(&body, (uint16_t)code);
    if (stamp)
        mirror_put_stamp(&body, stamp);
    talk_add(talk, MIRROR_END, &body);
}

int mirror_send_bytes(struct talk *talk, uint32_t mode, struct span content)
{
    AUTO_BUF struct buf body = { 0 };
    int r = 0;

    add_head(talk, &(struct mirror_stamp){ .mode = mode });
    for (; content.len && r == 0; content = span_skip(content, CHUNK_BYTES)) {
        buf_add(&body, span_head(content, CHUNK_BYTES));
        r = talk_put(talk, MIRROR_DATA, &body);
    }
    add_end(talk, 0, NULL);
    return r;
}

static int send_content(struct talk *talk, int fd, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };
    char target[PATH_MAX];
    ssize_t n = 0;
    int r = 0;

    if (S_ISLNK(stamp->mode)) {
        if ((n = readlinkat(fd, "", target, sizeof(target))) < 0)
            return errno;
        buf_add(&body, span_make(target, (size_t)n));
        return talk_put(talk, MIRROR_DATA, &body);
    }
    /* No further than its size, since a file may grow for ever. Its stamp then shows that it has changed. */
    for (uint64_t left = stamp->size; left && r == 0; left -= (uint64_t)n) {
        if ((n = fd_read_some(fd, &body, (size_t)MIN(left, CHUNK_BYTES))) <= 0)
            return (int)-n;
        r = talk_put(talk, MIRROR_DATA, &body);
    }
    return r;
}

int mirror_send_file(struct talk *talk, int root_fd, const char *path)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct mirror_stamp stamp = { 0 };
    bool is_link = fd == -ELOOP;

    if (is_link)
        fd = tree_open(root_fd, path, O_PATH);

    int r = -(fd < 0 ? fd : take_stamp(fd, "", &stamp));
    if (r == 0 && (stamp.mode & S_IFMT) != (is_link ? S_IFLNK : S_IFREG))
        r = ESTALE;
    add_head(talk, r ? &(struct mirror_stamp){ 0 } : &stamp);
    if (r == 0 && (r = send_content(talk, fd, &stamp)) < 0)
        return r;
    add_end(talk, r, NULL);
    return r;
}

/* Reads up to MIRROR_END: into `fd` if it is open, and otherwise as much as a link can hold into `target`. */
static int receive_content(struct talk *talk, int fd, uint64_t max_bytes, struct buf *target)
{
    struct reader body;
    int code = 0, r;

    while ((r = talk_get(talk, &body)) == MIRROR_DATA) {
        if (body.rest.len > max_bytes)
            return -EPROTO;
        max_bytes -= body.rest.len;
        if (fd < 0)
            buf_add(target, span_head(body.rest, PATH_MAX - buf_len(target)));
        else if (code == 0)
            code = -fd_write_all(fd, body.rest);
    }
    if (r != MIRROR_END)
        return r < 0 ? r : -EPROTO;
    r = wire_get_u16(&body);
    return r ? r : code;
}

static int put_folder(int dir_fd, const char *name, uint32_t mode)
{
    if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT && errno != EISDIR)
        return -errno;

    AUTO_CLOSE int fd = mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST ? -errno : tree_open_folder(dir_fd, name);
    return fd < 0 ? fd : fchmod(fd, (mode & PERMISSIONS) | S_IRWXU) < 0 ? -errno : 0;
}

static int finish_draft(int dir_fd, int fd, const struct mirror_stamp *stamp, const char *target)
{
    const struct timespec times[] = {
        { .tv_nsec = UTIME_OMIT },
        { (time_t)(stamp->modified_ns / NS_PER_SECOND),
          stamp->modified_ns ? (long)(stamp->modified_ns % NS_PER_SECOND) : UTIME_OMIT },
    };

    if (S_ISLNK(stamp->mode))
        return symlinkat(target, dir_fd, MIRROR_DRAFT) < 0 ? -errno : 0;
    if (!S_ISREG(stamp->mode))
        return -EINVAL;
    return fchmod(fd, (stamp->mode & PERMISSIONS) | S_IRUSR) < 0 || futimens(fd, times) < 0 ? -errno : 0;
}

static int put_draft(int dir_fd, const char *name)
{
    int r = renameat(dir_fd, MIRROR_DRAFT, dir_fd, name) < 0 ? -errno : 0;

    if (r == -EISDIR && (r = tree_remove(dir_fd, name)) == 0 && renameat(dir_fd, MIRROR_DRAFT, dir_fd, name) < 0)
        return -errno;
    return r;
}

int mirror_receive_file(struct talk *talk, int root_fd, const char *path, struct mirror_stamp *sent,
                        struct mirror_stamp *written)
{
    AUTO_CLOSE int dir_fd = open_parent(root_fd, path);
    AUTO_CLOSE int fd = -1;
    AUTO_BUF struct buf target = { 0 };
    const char *name = path_base(path);
    struct reader body;
    int r = talk_get(talk, &body), code = -MIN(dir_fd, 0);

    *sent = mirror_get_stamp(&body);
    *written = (struct mirror_stamp){ 0 };
    if (r != MIRROR_FILE || body.failed)
        return r < 0 ? r : -EPROTO;
    if (code == 0 && (code = -tree_remove(dir_fd, MIRROR_DRAFT)) == 0 && S_ISREG(sent->mode) &&
        (fd = openat(dir_fd, MIRROR_DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        code = errno;
    if ((r = receive_content(talk, fd, S_ISREG(sent->mode) && sent->size ? sent->size : TALK_RECORD_MAX_BYTES,
                             &target)) == 0)
        r = code ? code : -buf_status(&target);
    if (r == 0 && S_ISDIR(sent->mode))
        r = -put_folder(dir_fd, name, sent->mode);
    else if (r == 0 && (r = -finish_draft(dir_fd, fd, sent, buf_string(&target))) == 0)
        r = -put_draft(dir_fd, name);
    if (r != 0 && dir_fd >= 0)
        unlinkat(dir_fd, MIRROR_DRAFT, 0);
    return r ? r : -take_stamp(dir_fd, name, written);
}

/* Raises `safe_ms` to the time of day from which on no change can get a stamp that was listed. */
static int answer_list(struct talk *talk, int root_fd, const char *path, uint64_t *safe_ms)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf body = { 0 };
    int failure = fd < 0 ? fd : tree_list(fd, &names), r = 0;

    for (size_t i = 0; i < names.count && r == 0 && failure == 0; i++) {
        struct mirror_stamp stamp;
        int code = take_stamp(fd, names.items[i], &stamp);

        failure = code == -ENOENT ? 0 : code;
        if (!stamp.mode)
            continue;
        if (!S_ISDIR(stamp.mode))
            *safe_ms = MAX(*safe_ms, stamp.changed_ns / 1000000 + TICK_MS);
        mirror_put_stamp(&body, &stamp);
        buf_add_string(&body, names.items[i]);
        r = talk_put(talk, MIRROR_ENTRY, &body);
    }
    add_end(talk, -failure, NULL);
    return r;
}

/* Only now, since the near half reads nothing until it has sent the whole batch. */
static int answer_reads(struct talk *talk, int root_fd, const struct strv *reads)
{
    uint64_t safe_ms = 0;
    int r = 0;

    for (size_t i = 0; i < reads->count && r >= 0; i++)
        r = reads->items[i][0] == MIRROR_LIST ? answer_list(talk, root_fd, reads->items[i] + 1, &safe_ms)
                                              : mirror_send_file(talk, root_fd, reads->items[i] + 1);

    uint64_t now_ms = clock_wall_ms();
    if (safe_ms > now_ms)
        poll(NULL, 0, (int)MIN(safe_ms - now_ms, TICK_MS));
    return r < 0 ? r : talk_flush(talk);
}

static int answer_write(struct talk *talk, int root_fd, enum mirror_record type, const char *path)
{
    struct mirror_stamp sent, written = { 0 };
    AUTO_CLOSE int dir_fd = type == MIRROR_REMOVE ? open_parent(root_fd, path) : -1;
    int r = type == MIRROR_PUT ? mirror_receive_file(talk, root_fd, path, &sent, &written)
                               : -(dir_fd < 0 ? dir_fd : tree_remove(dir_fd, path_base(path)));

    if (r >= 0)
        add_end(talk, r, &written);
    return MIN(r, 0);
}

int mirror_serve(int root_fd, int in_fd, int out_fd)
{
    AUTO_TALK struct talk talk = TALK_INIT(in_fd, out_fd);
    AUTO_STRV struct strv reads = { 0 };
    char path[PATH_MAX];
    struct reader body;
    int r;

    while ((r = talk_get(&talk, &body)) > 0) {
        if (r > MIRROR_GO || !span_copy(body.rest, path, sizeof(path)))
            return -EPROTO;
        if (r == MIRROR_LIST || r == MIRROR_GET) {
            r = strv_printf(&reads, "%c%s", r, path);
        } else if (r == MIRROR_GO) {
            r = answer_reads(&talk, root_fd, &reads);
            strv_free(&reads);
        } else {
            r = answer_write(&talk, root_fd, (enum mirror_record)r, path);
        }
        if (r < 0)
            break;
    }
    return r == -EPIPE ? 0 : r;
}
