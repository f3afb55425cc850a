#include "backend/kubernetes/stash.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/tree.h"
#include "store/folder.h"

#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define MAGIC "hushbox stash 1"
#define DRAFT FOLDER_STASH ".new"
#define PATIENCE_MS 60000
#define MAX_BYTES ((uint64_t)64 << 30)

/* In the file. */
enum {
    RECORD_HEAD = 1,
    RECORD_PART = 2,
};

void stash_close(struct stash *stash)
{
    talk_free(&stash->file);
    fd_close(&stash->fd);
}

static int open_newest(const struct guest *guest)
{
    const struct strv *layers = &guest->spec->storage.layers;
    int fd = -ENOENT;

    for (size_t i = layers->count + 1; guest->data_fd >= 0 && fd == -ENOENT && i--;) {
        AUTO_CLOSE int folder_fd = i == layers->count ? tree_open(guest->data_fd, "", O_PATH)
                                                      : tree_open(guest->folders_fd, layers->items[i], O_PATH);

        fd = folder_fd < 0 ? folder_fd : tree_open(folder_fd, FOLDER_FILES "/" FOLDER_STASH, O_RDONLY | O_NONBLOCK);
    }
    return fd;
}

int stash_open(struct stash *stash, const struct guest *guest, struct error *error)
{
    struct reference reference;
    struct reader head;
    struct stat status;

    if ((stash->fd = open_newest(guest)) < 0)
        return stash->fd == -ENOENT ? 0 : error_set(error, stash->fd, "read the saved files; start from the image");
    stash->file = (struct talk)TALK_INIT(stash->fd, -1);
    if (fstat(stash->fd, &status) < 0 || !S_ISREG(status.st_mode) || talk_get(&stash->file, &head) != RECORD_HEAD ||
        !span_is(wire_get_blob(&head), MAGIC) || reference_parse(wire_get_blob(&head), &reference, NULL) < 0 ||
        !span_copy(wire_get_blob(&head), stash->digest, sizeof(stash->digest)))
        return error_refuse(error,
                            "the saved files are damaged, or from a newer hushbox; use that, or start from the image");
    memcpy(stash->image, reference.text, sizeof(stash->image));
    return 0;
}

/* With 0, there are none. */
static void set_limits(struct talk *talk, uint64_t max_bytes)
{
    talk->patience_ms = max_bytes ? PATIENCE_MS : 0;
    talk->deadline_ms = clock_now_ms() + LINK_WORK_MAX_MS;
    talk->max_bytes = max_bytes ? talk->received_bytes + max_bytes : 0;
}

/* No guest fills the store by itself. */
static uint64_t room_at(int fd)
{
    struct statvfs status;

    return fstatvfs(fd, &status) < 0 ? MAX_BYTES
                                     : MIN(MAX_BYTES, (uint64_t)status.f_bavail * status.f_frsize / 2 + MIB);
}

int stash_send(struct stash *stash, struct link *link, struct error *error)
{
    AUTO_BUF struct buf part = { 0 };
    struct reader body;
    int r = 0;

    set_limits(&link->talk, MAX_BYTES);
    talk_add(&link->talk, POD_RESTORE, NULL);
    /* The agent notices one that is cut short. */
    while (r == 0 && talk_get(&stash->file, &body) == RECORD_PART) {
        buf_add(&part, body.rest);
        r = talk_put(&link->talk, POD_STASH, &part);
    }
    set_limits(&link->talk, 0);
    stash_close(stash);
    return r < 0 ? link_lose(link, r, error) : link_ask(link, POD_STASH_END, NULL, &body, error);
}

/* In a child, as the disk may need minutes for it. */
static int flush_file(int fd, const struct waiter *waiter)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    struct process child = { fd_make_pair(&ours, &theirs, NULL) < 0 ? -1 : fork() };

    if (child.pid < 0)
        return fsync(fd) < 0 ? -errno : 0;
    if (child.pid == 0)
        _exit(dup2(fd, STDIN_FILENO) < 0 || dup2(theirs, STDOUT_FILENO) < 0 || close_range(STDERR_FILENO, ~0U, 0) < 0 ||
                      fsync(STDIN_FILENO) < 0
                  ? errno
                  : 0);
    fd_close(&theirs);
    waiter->wait(waiter->context, ours, POLLIN, 0);

    int status = process_wait(&child);
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EIO;
}

/* A failure to write is only told at the end, so that the link stays in step. */
static int receive(struct link *link, struct talk *file, bool at_end, struct error *error)
{
    AUTO_BUF struct buf part = { 0 };
    struct reader body = reader_of(SPAN(""));
    uint64_t room = room_at(file->out_fd);
    int written = 0, r;

    wire_put_u8(&part, at_end);
    talk_add(&link->talk, POD_SAVE, &part);
    set_limits(&link->talk, room);
    for (r = link->loss.message[0] ? -EPIPE : talk_flush(&link->talk);
         r == 0 && (r = talk_get(&link->talk, &body)) == POD_STASH; r = 0) {
        buf_add(&part, body.rest);
        written = written < 0 ? written : talk_put(file, RECORD_PART, &part);
        buf_clear(&part);
    }
    set_limits(&link->talk, 0);
    if (r == LINK_REFUSED)
        return error_refuse(error, "in the pod: %.*s", SPAN_ARG(body.rest));
    if (r == -EFBIG)
        return link_lose(link, r, NULL),
               error_report(
                   error, r,
                   "the guest changed more than the %llu MiB that can be saved; keep that much on a volume claim",
                   (unsigned long long)(room / MIB));
    if (r != LINK_DONE)
        return link_lose(link, r < 0 ? r : -EPROTO, error);
    if (written < 0 || (written = talk_flush(file)) < 0 || (written = flush_file(file->out_fd, link->talk.waiter)) < 0)
        return error_set(error, written, "save the guest's files; free some space in the store");
    return 0;
}

int stash_fetch(const struct stash *stash, const struct guest *guest, struct link *link, bool at_end,
                struct error *error)
{
    AUTO_CLOSE int folder_fd = folder_open_files(guest->data_fd);
    AUTO_CLOSE int fd = folder_fd < 0 ? -1 : openat(folder_fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    AUTO_TALK struct talk file = TALK_INIT(-1, fd);
    AUTO_BUF struct buf head = { 0 };

    /* Whatever the umask, the store's helpers must be able to read it. The store itself is private. */
    if (fd < 0 || fchmod(fd, 0644) < 0)
        return error_set(error, folder_fd < 0 ? folder_fd : -errno,
                         "save the guest's files; free some space in the store");
    wire_put_blob(&head, SPAN(MAGIC));
    wire_put_blob(&head, span_of(stash->image));
    wire_put_blob(&head, span_of(stash->digest));
    talk_add(&file, RECORD_HEAD, &head);

    int r = receive(link, &file, at_end, error);
    if (r == 0 && (r = renameat(folder_fd, DRAFT, folder_fd, FOLDER_STASH) < 0 ? -errno : flush_folder(folder_fd)) < 0)
        r = error_set(error, r, "save the guest's files");
    unlinkat(folder_fd, DRAFT, 0);
    return r;
}
