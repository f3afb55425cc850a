#include "backend/kubernetes/rootfs_delta.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/tree.h"
#include "store/folder.h"

#include <stdio.h>
#include <sys/statvfs.h>

#define MAGIC "hushbox stash 1"
#define DRAFT ROOTFS_DELTA_FILE ".new"
#define PATIENCE_MS 60000
#define MAX_BYTES ((uint64_t)64 << 30)

#define FILE_CHUNK_BYTES (64 * KIB)

/* A record is a type in 8 bits, and a blob. Stores keep this format, so it cannot change along with proto/frame.h. */
enum {
    RECORD_HEAD = 1,
    RECORD_PART = 2,
};

/* Returns the next record's type, or 0 at the end of the file or at a record that is cut short or too long. */
static int read_record(struct rootfs_delta *rootfs_delta, struct reader *body)
{
    struct buf *unread = &rootfs_delta->unread;

    do {
        struct reader reader = reader_of(buf_span(unread));
        uint8_t type = wire_get_u8(&reader);
        uint32_t len = wire_get_u32(&reader);

        *body = reader_of(wire_get_bytes(&reader, len));
        if (len > FRAME_IO_MAX_BYTES)
            return 0;
        if (!reader.failed) {
            buf_consume(unread, buf_len(unread) - reader.rest.len);
            return type;
        }
    } while (fd_read_some(rootfs_delta->fd, unread, FILE_CHUNK_BYTES) > 0);
    return 0;
}

static int write_pending(int fd, struct buf *pending)
{
    int r = pending->failed ? -ENOMEM : fd_write_all(fd, buf_span(pending));

    buf_clear(pending);
    return r;
}

static void add_record(struct buf *pending, uint8_t type, struct span body)
{
    wire_put_u8(pending, type);
    wire_put_blob(pending, body);
}

void rootfs_delta_close(struct rootfs_delta *rootfs_delta)
{
    buf_free(&rootfs_delta->unread);
    fd_close(&rootfs_delta->fd);
}

static int open_newest(const struct guest *guest)
{
    const struct strv *layers = &guest->spec->storage.layers;
    int fd = -ENOENT;

    for (size_t i = layers->count + 1; guest->data_fd >= 0 && fd == -ENOENT && i--;) {
        AUTO_CLOSE int folder_fd = i == layers->count ? tree_open(guest->data_fd, "", O_PATH)
                                                      : tree_open(guest->folders_fd, layers->items[i], O_PATH);

        fd =
            folder_fd < 0 ? folder_fd : tree_open(folder_fd, FOLDER_FILES "/" ROOTFS_DELTA_FILE, O_RDONLY | O_NONBLOCK);
    }
    return fd;
}

int rootfs_delta_open(struct rootfs_delta *rootfs_delta, const struct guest *guest, struct error *error)
{
    struct reference reference;
    struct reader head;
    struct stat status;

    if ((rootfs_delta->fd = open_newest(guest)) < 0)
        return rootfs_delta->fd == -ENOENT
                   ? 0
                   : error_set(error, rootfs_delta->fd, "read the saved files; start from the image");
    if (fstat(rootfs_delta->fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_record(rootfs_delta, &head) != RECORD_HEAD || !span_is(wire_get_blob(&head), MAGIC) ||
        reference_parse(wire_get_blob(&head), &reference, NULL) < 0 ||
        !span_copy(wire_get_blob(&head), rootfs_delta->digest, sizeof(rootfs_delta->digest)))
        return error_refuse(error,
                            "the saved files are damaged, or from a newer hushbox; use that, or start from the image");
    memcpy(rootfs_delta->image, reference.text, sizeof(rootfs_delta->image));
    return 0;
}

/* Limits the time and the bytes of a transfer. A `max_bytes` of 0 lifts the limits. */
static void set_limits(struct frame_io *frame_io, uint64_t max_bytes)
{
    frame_io->patience_ms = max_bytes ? PATIENCE_MS : 0;
    frame_io->deadline_ms = clock_now_ms() + REMOTE_WORK_MAX_MS;
    frame_io->max_bytes = max_bytes ? frame_io->received_bytes + max_bytes : 0;
}

/* How many bytes a delta may have: about half of the free space, so that no one guest fills the store. */
static uint64_t room_at(int fd)
{
    struct statvfs status;

    return fstatvfs(fd, &status) < 0 ? MAX_BYTES
                                     : MIN(MAX_BYTES, (uint64_t)status.f_bavail * status.f_frsize / 2 + MIB);
}

int rootfs_delta_send(struct rootfs_delta *rootfs_delta, struct remote *remote, struct error *error)
{
    AUTO_BUF struct buf part = { 0 };
    struct reader body;
    int r = 0;

    set_limits(&remote->frame_io, MAX_BYTES);
    frame_io_add(&remote->frame_io, POD_RESTORE, NULL);
    /* A file that is cut short needs no check here, as the agent notices it. */
    while (r == 0 && read_record(rootfs_delta, &body) == RECORD_PART) {
        buf_add(&part, body.rest);
        r = frame_io_put(&remote->frame_io, POD_ROOTFS_DELTA, &part);
    }
    set_limits(&remote->frame_io, 0);
    rootfs_delta_close(rootfs_delta);
    return r < 0 ? remote_lose(remote, r, error) : remote_ask(remote, POD_ROOTFS_DELTA_END, NULL, &body, error);
}

/* A failure to write is only told at the end, so that the connection stays in step. */
static int receive(struct remote *remote, int fd, struct buf *pending, bool at_end, struct error *error)
{
    AUTO_BUF struct buf part = { 0 };
    struct reader body = reader_of(SPAN(""));
    uint64_t room = room_at(fd);
    int written = 0, r;

    wire_put_u8(&part, at_end);
    frame_io_add(&remote->frame_io, POD_SAVE, &part);
    set_limits(&remote->frame_io, room);
    for (r = remote->loss.message[0] ? -EPIPE : frame_io_flush(&remote->frame_io);
         r == 0 && (r = frame_io_get(&remote->frame_io, &body)) == POD_ROOTFS_DELTA; r = 0) {
        if (written == 0)
            add_record(pending, RECORD_PART, body.rest);
        if (buf_len(pending) >= FILE_CHUNK_BYTES)
            written = write_pending(fd, pending);
    }
    set_limits(&remote->frame_io, 0);
    if (r == REMOTE_REFUSED)
        return error_refuse(error, "in the pod: %.*s", SPAN_ARG(body.rest));
    if (r == -EFBIG)
        return remote_lose(remote, r, NULL),
               error_report(
                   error, r,
                   "the guest changed more than the %llu MiB that can be saved; keep that much on a volume claim",
                   (unsigned long long)(room / MIB));
    if (r != REMOTE_DONE)
        return remote_lose(remote, r < 0 ? r : -EPROTO, error);
    if (written < 0 || (written = write_pending(fd, pending)) < 0 || (written = fsync(fd) < 0 ? -errno : 0) < 0)
        return error_set(error, written, "save the guest's files; free some space in the store");
    return 0;
}

int rootfs_delta_fetch(const struct rootfs_delta *rootfs_delta, const struct guest *guest, struct remote *remote,
                       bool at_end, struct error *error)
{
    AUTO_CLOSE int folder_fd = folder_open_files(guest->data_fd);
    AUTO_CLOSE int fd = folder_fd < 0 ? -1 : openat(folder_fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    AUTO_BUF struct buf pending = { 0 };
    AUTO_BUF struct buf head = { 0 };

    /* Whatever the umask, the store's helpers must be able to read the file. The store itself is private. */
    if (fd < 0 || fchmod(fd, 0644) < 0)
        return error_set(error, folder_fd < 0 ? folder_fd : -errno,
                         "save the guest's files; free some space in the store");
    wire_put_blob(&head, SPAN(MAGIC));
    wire_put_blob(&head, span_of(rootfs_delta->image));
    wire_put_blob(&head, span_of(rootfs_delta->digest));
    add_record(&pending, RECORD_HEAD, buf_span(&head));
    pending.failed |= head.failed;

    int r = receive(remote, fd, &pending, at_end, error);
    if (r == 0 &&
        (r = renameat(folder_fd, DRAFT, folder_fd, ROOTFS_DELTA_FILE) < 0 ? -errno : flush_folder(folder_fd)) < 0)
        r = error_set(error, r, "save the guest's files");
    unlinkat(folder_fd, DRAFT, 0);
    return r;
}
