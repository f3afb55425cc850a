#include "proto/tree_stream.h"

#include "base/attributes.h"
#include "base/draft.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/wire.h"

#include <stdio.h>

#define CHUNK_BYTES (64 * KIB)
#define HEADER_BYTES 17
#define PERMISSIONS 0777
/* Of the files that wait for one flush before they replace others. Each takes two descriptors. */
#define WAITING_MAX_COUNT 64
#define WAITING_MAX_BYTES (64 * MIB)

/* A record is its kind, a mode, a time and a blob. */
enum record_kind {
    RECORD_FILE = 1, /* name; RECORD_DATA follows, and RECORD_END */
    RECORD_LINK,     /* name; one RECORD_DATA follows */
    RECORD_FOLDER,   /* name; its entries follow, and RECORD_END */
    RECORD_DATA,
    RECORD_END,
};

struct record {
    uint8_t kind;
    mode_t mode;
    struct timespec times[2];
    struct span blob; /* valid until the next record is read */
};

struct replacement {
    int dir_fd, draft_fd;
    char draft[DRAFT_NAME_BYTES], name[NAME_MAX + 1];
};

struct pack {
    int fd;
    const struct pack_filter *filter;
    struct buf bytes;
    struct buf path; /* below the top, for errors */
    uint64_t entry_count, byte_count;

    struct flush flush;
    struct replacement *waiting;
    size_t waiting_count;
    uint64_t placed_byte_count; /* `byte_count`, when none was waiting */
};

static void pack_free(struct pack *pack)
{
    buf_free(&pack->bytes);
    buf_free(&pack->path);
    flush_free(&pack->flush);
    free(pack->waiting);
}

static int send_queued(struct pack *pack)
{
    int r = pack->bytes.failed ? -ENOMEM : fd_send_all(pack->fd, buf_span(&pack->bytes));

    buf_clear(&pack->bytes);
    return r;
}

static int put(struct pack *pack, enum record_kind kind, const struct stat *status, struct span blob)
{
    wire_put_u8(&pack->bytes, (uint8_t)kind);
    wire_put_u32(&pack->bytes, status->st_mode);
    wire_put_u64(&pack->bytes, (uint64_t)status->st_mtime);
    wire_put_blob(&pack->bytes, blob);
    return buf_len(&pack->bytes) < CHUNK_BYTES ? buf_status(&pack->bytes) : send_queued(pack);
}

static int send_data(struct pack *pack, int dir_fd, const char *name, const struct stat *status)
{
    bool is_link = S_ISLNK(status->st_mode);
    AUTO_CLOSE int fd = is_link ? -1 : openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_FREE char *chunk = malloc(CHUNK_BYTES);
    ssize_t n;
    int r;

    if (!chunk || (fd < 0 && !is_link))
        return -errno;
    do {
        if ((n = is_link ? readlinkat(dir_fd, name, chunk, PATH_MAX) : read(fd, chunk, CHUNK_BYTES)) < 0)
            return -errno;
        r = put(pack, n ? RECORD_DATA : RECORD_END, status, span_make(chunk, (size_t)n));
    } while (r == 0 && n && !is_link);
    return r;
}

static int send_entry(struct pack *pack, int dir_fd, const char *name, unsigned depth)
{
    AUTO_STRV struct strv names = { 0 };
    size_t path_len = buf_len(&pack->path);
    struct stat status;
    int r;

    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return depth && errno == ENOENT ? 0 : -errno;
    if (depth && S_ISREG(status.st_mode) && pack->filter && pack->filter->leaves_out(pack->filter->context, &status))
        return 0;
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
        r = put(pack, S_ISREG(status.st_mode) ? RECORD_FILE : RECORD_LINK, &status, span_of(name));
        return r < 0 ? r : send_data(pack, dir_fd, name, &status);
    }
    if (!S_ISDIR(status.st_mode) || depth == PACK_MAX_DEPTH)
        return S_ISDIR(status.st_mode) ? -EMLINK : depth ? 0 : -ENOTSUP;

    AUTO_CLOSE int fd = tree_open_folder(dir_fd, name);
    if ((r = fd) < 0 || (r = tree_list(fd, &names)) < 0 || (r = put(pack, RECORD_FOLDER, &status, span_of(name))) < 0)
        return r;
    for (size_t i = 0; i < names.count; i++) {
        buf_printf(&pack->path, "/%s", names.items[i]);
        if ((r = send_entry(pack, fd, names.items[i], depth + 1)) < 0)
            return r;
        buf_truncate(&pack->path, path_len);
    }
    return put(pack, RECORD_END, &status, SPAN(""));
}

static int explain(const struct pack *pack, int r, const char *verb, const char *path, struct error *error)
{
    if (r == -EMLINK || r == -EFBIG)
        return error_report(error, r, "%.300s is past the limits of %d levels, %d files or %llu GiB; copy it in parts",
                            path, PACK_MAX_DEPTH, PACK_MAX_ENTRIES, PACK_MAX_BYTES >> 30);
    return r < 0 ? error_set(error, r, "%s %.300s%.300s", verb, path, buf_string(&pack->path)) : 0;
}

int pack_send(int dir_fd, const char *path, const struct pack_filter *filter, int out_fd, struct error *error)
{
    AUTO(pack_free) struct pack pack = { .fd = out_fd, .filter = filter };
    int r = send_entry(&pack, dir_fd, path, 0);

    return explain(&pack, r < 0 ? r : send_queued(&pack), "read", path, error);
}

static int need(struct pack *pack, size_t len)
{
    while (buf_len(&pack->bytes) < len) {
        ssize_t n = fd_read_some(pack->fd, &pack->bytes, CHUNK_BYTES);

        if (n <= 0 && n != -EINTR)
            return n == 0 ? -EPIPE : n == -EAGAIN ? -ETIMEDOUT : (int)n;
    }
    return 0;
}

static int get(struct pack *pack, struct record *out)
{
    int r = need(pack, HEADER_BYTES);
    struct reader reader = reader_of(buf_span(&pack->bytes));

    out->kind = wire_get_u8(&reader);
    out->mode = wire_get_u32(&reader) & PERMISSIONS;
    out->times[0] = (struct timespec){ .tv_nsec = UTIME_OMIT };
    out->times[1] = (struct timespec){ .tv_sec = (time_t)wire_get_u64(&reader) };

    uint32_t len = wire_get_u32(&reader);
    if (r < 0 || (r = len > CHUNK_BYTES ? -EPROTO : need(pack, HEADER_BYTES + len)) < 0)
        return r;
    out->blob = span_make(buf_string(&pack->bytes) + HEADER_BYTES, len);
    buf_consume(&pack->bytes, HEADER_BYTES + len);
    pack->byte_count += HEADER_BYTES + len;
    pack->entry_count += out->kind < RECORD_DATA;
    return pack->byte_count > PACK_MAX_BYTES || pack->entry_count > PACK_MAX_ENTRIES ? -EFBIG : 0;
}

/* Flushes what has arrived, and only then has it replace the old files. Leaves none waiting. */
static int place_waiting(struct pack *pack)
{
    int r = pack->waiting_count ? flush_wait(&pack->flush) : 0;

    for (size_t i = 0; i < pack->waiting_count; i++) {
        struct replacement *next = &pack->waiting[i];

        if (r == 0 && renameat(next->dir_fd, next->draft, next->dir_fd, next->name) < 0)
            r = -errno;
        if (r < 0)
            unlinkat(next->dir_fd, next->draft, 0);
        flush_add_folder(&pack->flush, next->dir_fd);
        fd_close(&next->draft_fd);
        fd_close(&next->dir_fd);
    }
    free(TAKE(pack->waiting));
    pack->waiting_count = 0;
    pack->placed_byte_count = pack->byte_count;
    return r;
}

/* `old_fd` is of the file that it replaces, or negative. */
static int receive_file(struct pack *pack, const struct record *head, int old_fd, int fd)
{
    struct record record;
    int r = 0;

    while (r == 0 && (r = get(pack, &record)) == 0 && record.kind != RECORD_END)
        r = record.kind == RECORD_DATA ? fd_write_all(fd, record.blob) : -EPROTO;
    if (r == 0 && old_fd >= 0)
        r = attributes_keep(old_fd, fd);
    flush_add(&pack->flush, fd);
    return r == 0 && (fchmod(fd, head->mode) < 0 || futimens(fd, head->times) < 0) ? -errno : r;
}

/* Takes over `*draft_fd`, unless it fails. */
static int add_waiting(struct pack *pack, int dir_fd, const char *draft, int *draft_fd, const char *name)
{
    AUTO_CLOSE int copy_fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
    struct replacement *slot = copy_fd < 0 ? NULL : APPEND(pack->waiting, pack->waiting_count);

    if (!slot)
        return copy_fd < 0 ? -errno : -ENOMEM;
    slot->dir_fd = fd_take(&copy_fd);
    slot->draft_fd = fd_take(draft_fd);
    span_copy(span_of(draft), slot->draft, sizeof(slot->draft));
    span_copy(span_of(name), slot->name, sizeof(slot->name));
    return 0;
}

/* A link cannot be locked, so it is made beside a draft that is. */
static int receive_link(struct pack *pack, int dir_fd, const char *draft, const char *name)
{
    char beside[DRAFT_NAME_BYTES + sizeof("-link")];
    struct record record;
    int r = get(pack, &record);

    if (r < 0 || record.kind != RECORD_DATA)
        return r < 0 ? r : -EPROTO;

    AUTO_FREE char *target = span_dup(record.blob);
    snprintf(beside, sizeof(beside), "%s-link", draft);
    unlinkat(dir_fd, beside, 0);
    if (!target || symlinkat(target, dir_fd, beside) < 0 || renameat(dir_fd, beside, dir_fd, name) < 0) {
        r = -errno;
        unlinkat(dir_fd, beside, 0);
    }
    return r;
}

static int receive_entry(struct pack *pack, const struct record *head, int dir_fd, const char *name, unsigned depth);

static int receive_folder(struct pack *pack, const struct record *head, int dir_fd, const char *name, unsigned depth)
{
    bool is_new = mkdirat(dir_fd, name, 0700) == 0;
    AUTO_CLOSE int fd = is_new || errno == EEXIST ? tree_open_folder(dir_fd, name) : -errno;
    size_t path_len = buf_len(&pack->path);
    char child[NAME_MAX + 1];
    struct record record;
    int r = fd < 0 ? fd : depth == PACK_MAX_DEPTH ? -EMLINK : 0;

    while (r == 0 && (r = get(pack, &record)) == 0 && record.kind != RECORD_END) {
        if (!span_copy(record.blob, child, sizeof(child)) || !child[0] || strchr(child, '/') ||
            strcmp(child, ".") == 0 || strcmp(child, "..") == 0)
            return -EPROTO;
        buf_printf(&pack->path, "/%s", child);
        if ((r = receive_entry(pack, &record, fd, child, depth + 1)) == 0)
            buf_truncate(&pack->path, path_len);
    }
    if (r == 0)
        flush_add(&pack->flush, fd);
    return r == 0 && is_new && (fchmod(fd, head->mode) < 0 || futimens(fd, head->times) < 0) ? -errno : r;
}

/* -ENOENT unless it is a regular file. */
static int open_old_file(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    return S_ISREG(status.st_mode) ? fd_take(&fd) : -ENOENT;
}

/* Under another name first, so that what was there stays whole until this is, and a link there is not followed. */
static int receive_entry(struct pack *pack, const struct record *head, int dir_fd, const char *name, unsigned depth)
{
    char draft[DRAFT_NAME_BYTES];

    if (head->kind == RECORD_FOLDER)
        return receive_folder(pack, head, dir_fd, name, depth);
    if (head->kind != RECORD_FILE && head->kind != RECORD_LINK)
        return -EPROTO;

    AUTO_CLOSE int old_fd = open_old_file(dir_fd, name);
    AUTO_CLOSE int fd = old_fd < 0 && old_fd != -ENOENT ? old_fd : draft_open(dir_fd, name, draft);
    if (fd < 0)
        return fd;

    int r = head->kind == RECORD_LINK ? receive_link(pack, dir_fd, draft, name) : receive_file(pack, head, old_fd, fd);
    if (r == 0 && head->kind == RECORD_FILE && old_fd >= 0)
        r = add_waiting(pack, dir_fd, draft, &fd, name);
    else if (r == 0 && head->kind == RECORD_FILE && renameat(dir_fd, draft, dir_fd, name) < 0)
        r = -errno;
    if (r < 0 || head->kind == RECORD_LINK)
        unlinkat(dir_fd, draft, 0);
    if (r == 0 &&
        (pack->waiting_count == WAITING_MAX_COUNT || pack->byte_count - pack->placed_byte_count >= WAITING_MAX_BYTES))
        r = place_waiting(pack);
    return r;
}

static int open_destination(const char *path, bool is_real)
{
    int fd = is_real ? tree_open_real(path, O_PATH | O_DIRECTORY) : open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 && !is_real ? -errno : fd;
}

int pack_receive(int in_fd, const char *path, bool is_real, const char *name, struct error *error)
{
    AUTO(pack_free) struct pack pack = { .fd = in_fd };
    struct record head;
    char parent[PATH_MAX];
    int r = get(&pack, &head);

    if (r < 0)
        return explain(&pack, r, "write", path, error);

    AUTO_CLOSE int dir_fd = open_destination(path, is_real);
    if (dir_fd >= 0) {
        buf_printf(&pack.path, "%s%s", span_ends(span_of(path), "/") ? "" : "/", name);
    } else {
        if (span_ends(span_of(path), "/") && head.kind != RECORD_FOLDER)
            return error_set(error, dir_fd, "write into %s; name a folder that exists", path);
        if (!path_join(parent, "/", span_of(path)))
            return error_set(error, -ENAMETOOLONG, "write %s", path);

        char *slash = strrchr(parent, '/');
        *slash = '\0';
        name = slash + 1;
        if ((dir_fd = open_destination(parent[0] ? parent : "/", is_real)) < 0)
            return error_set(error, dir_fd, "write %s; name a path in a folder that exists", path);
    }
    r = receive_entry(&pack, &head, dir_fd, name, 0);

    /* After a failure too, for the files that are whole. */
    int placed = place_waiting(&pack);
    flush_add_folder(&pack.flush, dir_fd);

    int flushed = flush_wait(&pack.flush);
    return explain(&pack, r < 0 ? r : placed < 0 ? placed : flushed, "write", path, error);
}
