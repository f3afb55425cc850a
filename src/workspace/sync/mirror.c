#include "workspace/sync/mirror.h"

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
#define INBOX_DRAFT MIRROR_DRAFT "-in-"
/* Past this they are put in place, as the old files take room until then. */
#define INBOX_MAX_DRAFT_BYTES (64 * MIB)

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

static void add_head(struct frame_io *frame_io, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    mirror_put_stamp(&body, stamp);
    frame_io_add(frame_io, MIRROR_FILE, &body);
}

static void add_end(struct frame_io *frame_io, int code, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u16(&body, (uint16_t)code);
    if (stamp)
        mirror_put_stamp(&body, stamp);
    frame_io_add(frame_io, MIRROR_END, &body);
}

int mirror_send_bytes(struct frame_io *frame_io, uint32_t mode, struct span content)
{
    AUTO_BUF struct buf body = { 0 };
    int r = 0;

    add_head(frame_io, &(struct mirror_stamp){ .mode = mode });
    for (; content.len && r == 0; content = span_skip(content, CHUNK_BYTES)) {
        buf_add(&body, span_head(content, CHUNK_BYTES));
        r = frame_io_put(frame_io, MIRROR_DATA, &body);
    }
    add_end(frame_io, 0, NULL);
    return r;
}

static int send_content(struct frame_io *frame_io, int fd, const struct mirror_stamp *stamp)
{
    AUTO_BUF struct buf body = { 0 };
    char target[PATH_MAX];
    ssize_t n = 0;
    int r = 0;

    if (S_ISLNK(stamp->mode)) {
        if ((n = readlinkat(fd, "", target, sizeof(target))) < 0)
            return errno;
        buf_add(&body, span_make(target, (size_t)n));
        return frame_io_put(frame_io, MIRROR_DATA, &body);
    }
    /* No further than its size, since a file may grow for ever. Its stamp then shows that it has changed. */
    for (uint64_t left = stamp->size; left && r == 0; left -= (uint64_t)n) {
        if ((n = fd_read_some(fd, &body, (size_t)MIN(left, CHUNK_BYTES))) <= 0)
            return (int)-n;
        r = frame_io_put(frame_io, MIRROR_DATA, &body);
    }
    return r;
}

int mirror_send_file(struct frame_io *frame_io, int root_fd, const char *path, struct flush *flush)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct mirror_stamp stamp = { 0 };
    bool is_link = fd == -ELOOP;

    if (is_link)
        fd = tree_open(root_fd, path, O_PATH);

    int r = -(fd < 0 ? fd : take_stamp(fd, "", &stamp));
    if (r == 0 && (stamp.mode & S_IFMT) != (is_link ? S_IFLNK : S_IFREG))
        r = ESTALE;
    add_head(frame_io, r ? &(struct mirror_stamp){ 0 } : &stamp);
    if (r == 0 && (r = send_content(frame_io, fd, &stamp)) < 0)
        return r;
    if (r == 0 && flush && !is_link)
        flush_add(flush, fd);
    add_end(frame_io, r, NULL);
    return r;
}

/* Reads up to MIRROR_END: into `fd` if it is open, and otherwise as much as a link can hold into `target`. */
static int receive_content(struct frame_io *frame_io, int fd, uint64_t max_bytes, struct buf *target)
{
    struct reader body;
    int code = 0, r;

    while ((r = frame_io_get(frame_io, &body)) == MIRROR_DATA) {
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

static int finish_draft(int dir_fd, const char *draft, int fd, const struct mirror_stamp *stamp, const char *target)
{
    const struct timespec times[] = {
        { .tv_nsec = UTIME_OMIT },
        { (time_t)(stamp->modified_ns / NS_PER_SECOND),
          stamp->modified_ns ? (long)(stamp->modified_ns % NS_PER_SECOND) : UTIME_OMIT },
    };

    if (S_ISLNK(stamp->mode))
        return symlinkat(target, dir_fd, draft) < 0 ? -errno : 0;
    if (!S_ISREG(stamp->mode))
        return -EINVAL;
    return fchmod(fd, (stamp->mode & PERMISSIONS) | S_IRUSR) < 0 || futimens(fd, times) < 0 ? -errno : 0;
}

struct draft_name {
    char text[sizeof(INBOX_DRAFT) + 20];
};

static struct draft_name draft_of(const struct mirror_inbox *inbox, const struct mirror_arrival *item)
{
    struct draft_name name;

    snprintf(name.text, sizeof(name.text), INBOX_DRAFT "%zu", (size_t)(item - inbox->items));
    return name;
}

static int put_draft(int dir_fd, const char *draft, const char *name)
{
    int r = renameat(dir_fd, draft, dir_fd, name) < 0 ? -errno : 0;

    if (r == -EISDIR && (r = tree_remove(dir_fd, name)) == 0 && renameat(dir_fd, draft, dir_fd, name) < 0)
        return -errno;
    return r;
}

static void note_changed_folder(struct mirror_inbox *inbox, int dir_fd)
{
    if (!inbox->is_scratch)
        flush_add_folder(&inbox->flush, dir_fd);
}

/* Puts it in place or, after a `failure`, removes it. */
static void end_draft(struct mirror_inbox *inbox, struct mirror_arrival *item, int failure)
{
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, item->path);
    struct draft_name draft = draft_of(inbox, item);
    const char *name = path_base(item->path);
    int r = failure < 0 ? failure : dir_fd < 0 ? dir_fd : put_draft(dir_fd, draft.text, name);

    if (r == 0)
        note_changed_folder(inbox, dir_fd);
    else if (dir_fd >= 0)
        unlinkat(dir_fd, draft.text, 0);
    item->code = -(r < 0 ? r : take_stamp(dir_fd, name, &item->written));
    item->is_draft = false;
}

void mirror_inbox_place(struct mirror_inbox *inbox)
{
    int r = flush_wait(&inbox->flush);

    for (size_t i = inbox->placed_count; i < inbox->count; i++)
        if (inbox->items[i].is_draft)
            end_draft(inbox, &inbox->items[i], r);
    r = flush_wait(&inbox->flush);
    for (; inbox->placed_count < inbox->count; inbox->placed_count++)
        if (inbox->items[inbox->placed_count].code == 0)
            inbox->items[inbox->placed_count].code = -r;
    inbox->draft_bytes = 0;
}

void mirror_inbox_clear(struct mirror_inbox *inbox)
{
    for (size_t i = 0; i < inbox->count; i++) {
        if (inbox->items[i].is_draft)
            end_draft(inbox, &inbox->items[i], -ECANCELED);
        free(inbox->items[i].path);
    }
    free(TAKE(inbox->items));
    flush_free(&inbox->flush);
    inbox->count = inbox->placed_count = inbox->draft_bytes = 0;
}

static struct mirror_arrival *add_item(struct mirror_inbox *inbox, const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    struct mirror_arrival *item = copy ? APPEND(inbox->items, inbox->count) : NULL;

    if (item)
        item->path = TAKE(copy);
    return item;
}

static int receive_item(struct frame_io *frame_io, struct mirror_inbox *inbox, struct mirror_arrival *item,
                        const struct mirror_stamp *sent)
{
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, item->path);
    AUTO_CLOSE int fd = -1;
    AUTO_BUF struct buf target = { 0 };
    struct draft_name draft = draft_of(inbox, item);
    const char *name = path_base(item->path);
    int code = -MIN(dir_fd, 0), r;

    if (code == 0 && (code = -tree_remove(dir_fd, draft.text)) == 0 && S_ISREG(sent->mode) &&
        (fd = openat(dir_fd, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        code = errno;
    if ((r = receive_content(frame_io, fd, S_ISREG(sent->mode) && sent->size ? sent->size : FRAME_IO_MAX_BYTES,
                             &target)) == 0)
        r = code ? code : -buf_status(&target);
    if (r == 0 && S_ISDIR(sent->mode)) {
        note_changed_folder(inbox, dir_fd);
        return (r = put_folder(dir_fd, name, sent->mode)) < 0 ? -r : -take_stamp(dir_fd, name, &item->written);
    }
    item->is_draft = r == 0 && (r = -finish_draft(dir_fd, draft.text, fd, sent, buf_string(&target))) == 0;
    if (!item->is_draft && dir_fd >= 0)
        unlinkat(dir_fd, draft.text, 0);
    if (item->is_draft && fd >= 0 && !inbox->is_scratch)
        flush_add(&inbox->flush, fd);
    return r;
}

int mirror_receive_file(struct frame_io *frame_io, struct mirror_inbox *inbox, const char *path, struct mirror_stamp *sent)
{
    struct reader body;
    int r = frame_io_get(frame_io, &body);

    *sent = mirror_get_stamp(&body);
    if (r != MIRROR_FILE || body.failed)
        return r < 0 ? r : -EPROTO;

    struct mirror_arrival *item = add_item(inbox, path);
    if (!item)
        return -ENOMEM;
    r = receive_item(frame_io, inbox, item, sent);
    item->code = abs(r);
    if (r == 0 && (inbox->draft_bytes += sent->size) >= INBOX_MAX_DRAFT_BYTES)
        mirror_inbox_place(inbox);
    return r;
}

/* Raises `safe_ms` to the time of day from which on no change can get a stamp that was listed. */
static int answer_list(struct frame_io *frame_io, int root_fd, const char *path, uint64_t *safe_ms)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf body = { 0 };
    int failure = fd < 0 ? fd : tree_list(fd, &names), r = 0;

    for (size_t i = 0; i < names.count && r == 0 && failure == 0; i++) {
        struct mirror_stamp stamp;

        /* No batch of writes is under way, so a kill has left it. */
        if (span_starts(span_of(names.items[i]), INBOX_DRAFT))
            unlinkat(fd, names.items[i], 0);

        int code = take_stamp(fd, names.items[i], &stamp);

        failure = code == -ENOENT ? 0 : code;
        if (!stamp.mode)
            continue;
        if (!S_ISDIR(stamp.mode))
            *safe_ms = MAX(*safe_ms, stamp.changed_ns / 1000000 + TICK_MS);
        mirror_put_stamp(&body, &stamp);
        buf_add_string(&body, names.items[i]);
        r = frame_io_put(frame_io, MIRROR_ENTRY, &body);
    }
    add_end(frame_io, -failure, NULL);
    return r;
}

/* Only now, since the near half reads nothing until it has sent the whole batch. */
static int answer_reads(struct frame_io *frame_io, int root_fd, const struct strv *reads)
{
    AUTO_FLUSH struct flush flush = { 0 };
    uint64_t safe_ms = 0;
    int r = 0;

    for (size_t i = 0; i < reads->count && r >= 0; i++)
        r = reads->items[i][0] == MIRROR_LIST ? answer_list(frame_io, root_fd, reads->items[i] + 1, &safe_ms)
                                              : mirror_send_file(frame_io, root_fd, reads->items[i] + 1, &flush);
    /* A file that a power cut emptied here would go back as the guest's change. The near half has it in any case. */
    flush_wait(&flush);

    uint64_t now_ms = clock_wall_ms();
    if (safe_ms > now_ms)
        poll(NULL, 0, (int)MIN(safe_ms - now_ms, TICK_MS));
    return r < 0 ? r : frame_io_flush(frame_io);
}

static int remove_path(struct mirror_inbox *inbox, const char *path)
{
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, path);
    struct mirror_arrival *item = add_item(inbox, path);

    if (!item)
        return -ENOMEM;
    if ((item->code = -(dir_fd < 0 ? dir_fd : tree_remove(dir_fd, path_base(path)))) == 0)
        note_changed_folder(inbox, dir_fd);
    return 0;
}

/* Only once all is on the disk, since the near half then records that it is here. */
static void answer_writes(struct frame_io *frame_io, struct mirror_inbox *inbox)
{
    mirror_inbox_place(inbox);
    for (size_t i = 0; i < inbox->count; i++)
        add_end(frame_io, inbox->items[i].code, &inbox->items[i].written);
    mirror_inbox_clear(inbox);
}

int mirror_serve(int root_fd, int in_fd, int out_fd)
{
    AUTO_FRAME_IO struct frame_io frame_io = FRAME_IO_INIT(in_fd, out_fd);
    AUTO_MIRROR_INBOX struct mirror_inbox inbox = { .root_fd = root_fd };
    AUTO_STRV struct strv reads = { 0 };
    char path[PATH_MAX];
    struct mirror_stamp sent;
    struct reader body;
    int r;

    while ((r = frame_io_get(&frame_io, &body)) > 0) {
        if (r > MIRROR_GO || !span_copy(body.rest, path, sizeof(path)))
            return -EPROTO;
        if (r == MIRROR_LIST || r == MIRROR_GET) {
            r = strv_printf(&reads, "%c%s", r, path);
        } else if (r == MIRROR_GO) {
            answer_writes(&frame_io, &inbox);
            r = answer_reads(&frame_io, root_fd, &reads);
            strv_free(&reads);
        } else {
            r = r == MIRROR_PUT ? mirror_receive_file(&frame_io, &inbox, path, &sent) : remove_path(&inbox, path);
        }
        if (r < 0)
            break;
    }
    return r == -EPIPE ? 0 : r;
}
