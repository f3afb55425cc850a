#include "proto/cp.h"

#include "base/attributes.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/path.h"
#include "base/temp_file.h"
#include "base/tree.h"

#include <stdio.h>

/* Limits on the drafts that wait for one flush before they replace old files. Each draft takes two descriptors. */
#define WAITING_MAX_COUNT 64
#define WAITING_MAX_BYTES (64 * MIB)

struct replacement {
    int dir_fd, draft_fd;
    char draft[TEMP_FILE_NAME_BYTES], name[NAME_MAX + 1];
    char *below; /* for the gate */
};

struct cp_sender {
    struct tree_stream stream;
    const struct cp_filter *filter;
};

struct cp_receiver {
    struct tree_stream stream;
    const struct cp_gate *gate;
    struct flush flush;
    struct replacement *waiting;
    size_t waiting_count;
    uint64_t placed_bytes; /* how much had been received when no file was waiting */
};

static int explain(int r, const char *verb, const char *path, const struct buf *below, struct error *error)
{
    if (r == -EMLINK || r == -EFBIG)
        return error_report(error, r, "%.300s is past the limits of %d levels, %d files or %llu GiB; copy it in parts",
                            path, WALK_MAX_DEPTH, CP_MAX_ENTRIES, CP_MAX_BYTES >> 30);
    return r < 0 ? error_set(error, r, "%s %.300s%.300s", verb, path, buf_string(below)) : 0;
}

static int send_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct cp_sender *sender = walk->context;
    const struct cp_filter *filter = sender->filter;
    bool is_top = !entry->listed;
    struct stat status;

    if (fstatat(entry->folder->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return !is_top && errno == ENOENT ? 0 : -errno;
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode) && !S_ISDIR(status.st_mode))
        return is_top ? -ENOTSUP : 0;
    return filter ? filter->send(filter->context, &sender->stream, entry, &status)
                  : tree_send_entry(&sender->stream, entry, &status);
}

int cp_send(struct frame_io *io, int dir_fd, const char *path, const struct cp_filter *filter, struct error *error)
{
    struct cp_sender sender = { { io, CP_FRAME_TYPE, .counts_seconds = true, .reads_past_size = true }, filter };
    AUTO_WALK struct walk walk = { .visit = send_entry, .context = &sender };
    int r = walk_one(&walk, dir_fd, path, NULL);

    tree_stream_free(&sender.stream);
    return explain(r < 0 ? r : frame_io_flush(io), "read", path, &walk.path, error);
}

static void receiver_free(struct cp_receiver *receiver)
{
    tree_stream_free(&receiver->stream);
    flush_free(&receiver->flush);
    free(receiver->waiting);
}

static int set_mode_and_time(int fd, const struct tree_record *head)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, head->modified };

    return fchmod(fd, head->mode) < 0 || futimens(fd, times) < 0 ? -errno : 0;
}

static void note_written(const struct cp_receiver *receiver, const char *below)
{
    if (receiver->gate)
        receiver->gate->note_written(receiver->gate->context, below);
}

/* Flushes the waiting drafts, and only then renames them over the old files. Leaves none waiting. */
static int place_waiting(struct cp_receiver *receiver)
{
    const struct cp_gate *gate = receiver->gate;
    int r = receiver->waiting_count ? flush_wait(&receiver->flush) : 0;

    FOR_EACH (struct replacement, next, receiver->waiting, receiver->waiting_count) {
        if (r == 0 && gate && (r = gate->confirm(gate->context, next->below, next->dir_fd, next->name)) == 0)
            unlinkat(next->dir_fd, next->draft, 0);
        else
            r = file_end_draft(next->dir_fd, next->draft, next->name, MIN(r, 0));
        note_written(receiver, next->below);
        free(next->below);
        flush_add_folder(&receiver->flush, next->dir_fd);
        fd_close(&next->draft_fd);
        fd_close(&next->dir_fd);
    }
    free(TAKE(receiver->waiting));
    receiver->waiting_count = 0;
    receiver->placed_bytes = receiver->stream.io->received_bytes;
    return r;
}

/* `old_fd` is the file that `fd` is to replace, or negative. */
static int write_file(struct cp_receiver *receiver, const struct tree_record *head, int old_fd, int fd)
{
    int r = tree_receive_data(&receiver->stream, fd, CP_MAX_BYTES);

    if (r == 0 && old_fd >= 0)
        r = attributes_keep(old_fd, fd);
    flush_add(&receiver->flush, fd);
    return r < 0 ? r : set_mode_and_time(fd, head);
}

/* Takes over `*draft_fd`, unless it fails. */
static int add_waiting(struct cp_receiver *receiver, int dir_fd, const char *draft, int *draft_fd, const char *name)
{
    AUTO_FREE char *below = strdup(buf_string(&receiver->stream.path));
    AUTO_CLOSE int copy_fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
    struct replacement *slot = copy_fd < 0 || !below ? NULL : APPEND(receiver->waiting, receiver->waiting_count);

    if (!slot)
        return copy_fd < 0 ? -errno : -ENOMEM;
    slot->below = TAKE(below);
    slot->dir_fd = fd_take(&copy_fd);
    slot->draft_fd = fd_take(draft_fd);
    span_copy(span_of(draft), slot->draft, sizeof(slot->draft));
    span_copy(span_of(name), slot->name, sizeof(slot->name));
    return 0;
}

/* A link cannot be locked, so its temporary name is derived from that of `draft`, a file that is locked. */
static int write_link(const struct tree_arrival *link, const char *draft)
{
    char beside[TEMP_FILE_NAME_BYTES + sizeof("-link")];
    int dir_fd = link->dir_fd;

    snprintf(beside, sizeof(beside), "%s-link", draft);
    unlinkat(dir_fd, beside, 0);
    return file_end_draft(dir_fd, beside, link->name, symlinkat(link->target, dir_fd, beside) < 0 ? -errno : 0);
}

static int write_folder(struct cp_receiver *receiver, const struct tree_arrival *folder)
{
    bool is_new = mkdirat(folder->dir_fd, folder->name, 0700) == 0;
    AUTO_CLOSE int fd = is_new || errno == EEXIST ? tree_open_folder(folder->dir_fd, folder->name) : -errno;

    if (is_new)
        note_written(receiver, buf_string(&receiver->stream.path));

    int r = fd < 0 ? fd : tree_receive_entries(&receiver->stream, folder, fd);
    if (r == 0)
        flush_add(&receiver->flush, fd);
    return r == 0 && is_new ? set_mode_and_time(fd, &folder->head) : r;
}

/* -ENOENT unless `name` is a regular file. */
static int open_old_file(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    return S_ISREG(status.st_mode) ? fd_take(&fd) : -ENOENT;
}

/* Writes to a draft first, so that an old file stays whole until the new one is, and no link is followed. */
static int write_entry(struct tree_stream *stream, const struct tree_arrival *arrival)
{
    struct cp_receiver *receiver = stream->context;
    const struct tree_record *head = &arrival->head;
    const char *name = arrival->name;
    int dir_fd = arrival->dir_fd;
    char draft[TEMP_FILE_NAME_BYTES];
    int r = receiver->gate ? receiver->gate->admit(receiver->gate->context, stream, arrival) : 1;

    if (r <= 0)
        return r;
    if (head->kind == TREE_FOLDER)
        return write_folder(receiver, arrival);

    AUTO_CLOSE int old_fd = open_old_file(dir_fd, name);
    AUTO_CLOSE int fd = old_fd < 0 && old_fd != -ENOENT ? old_fd : temp_file_open(dir_fd, name, draft);
    if (fd < 0)
        return fd;
    r = head->kind == TREE_LINK ? write_link(arrival, draft) : write_file(receiver, head, old_fd, fd);
    if (r == 0 && head->kind == TREE_FILE && old_fd >= 0)
        r = add_waiting(receiver, dir_fd, draft, &fd, name);
    else if (r == 0 && head->kind == TREE_FILE && renameat(dir_fd, draft, dir_fd, name) < 0)
        r = -errno;
    if (r < 0 || head->kind == TREE_LINK)
        unlinkat(dir_fd, draft, 0);
    note_written(receiver, buf_string(&stream->path));
    if (r == 0 && (receiver->waiting_count == WAITING_MAX_COUNT ||
                   stream->io->received_bytes - receiver->placed_bytes >= WAITING_MAX_BYTES))
        r = place_waiting(receiver);
    return r;
}

static int open_destination(const char *path, bool is_real)
{
    int fd = is_real ? tree_open_real(path, O_PATH | O_DIRECTORY) : open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 && !is_real ? -errno : fd;
}

int cp_receive(struct frame_io *io, const char *path, bool is_real, const char *name, const struct cp_gate *gate,
               struct error *error)
{
    AUTO(receiver_free) struct cp_receiver receiver = { .gate = gate };
    struct tree_record head;
    char parent[PATH_MAX];

    io->max_bytes = CP_MAX_BYTES;
    receiver.stream = (struct tree_stream){
        .io = io,
        .frame_type = CP_FRAME_TYPE,
        .counts_seconds = true,
        .write = write_entry,
        .context = &receiver,
        .kinds = TREE_KIND_BIT(TREE_FOLDER) | TREE_KIND_BIT(TREE_FILE) | TREE_KIND_BIT(TREE_LINK),
        .mode_mask = 0777,
        .max_entries = CP_MAX_ENTRIES,
    };

    int r = tree_record_get(&receiver.stream, &head);
    if (r < 0)
        return explain(r, "write", path, &receiver.stream.path, error);

    AUTO_CLOSE int dir_fd = open_destination(path, is_real);
    if (dir_fd >= 0) {
        buf_printf(&receiver.stream.path, "%s%s", span_ends(span_of(path), "/") ? "" : "/", name);
    } else {
        if (span_ends(span_of(path), "/") && head.kind != TREE_FOLDER)
            return error_set(error, dir_fd, "write into %s; name a folder that exists", path);
        if (!path_join(parent, "/", span_of(path)))
            return error_set(error, -ENAMETOOLONG, "write %s", path);

        char *slash = strrchr(parent, '/');
        *slash = '\0';
        name = slash + 1;
        if ((dir_fd = open_destination(parent[0] ? parent : "/", is_real)) < 0)
            return error_set(error, dir_fd, "write %s; name a path in a folder that exists", path);
    }
    r = tree_receive_as(&receiver.stream, &head, dir_fd, name);

    /* Place the files that arrived whole, even after a failure. */
    int placed = place_waiting(&receiver);
    flush_add_folder(&receiver.flush, dir_fd);

    int flushed = flush_wait(&receiver.flush);
    return explain(r < 0 ? r : placed < 0 ? placed : flushed, "write", path, &receiver.stream.path, error);
}
