#include "workspace/sync/server.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/listing.h"
#include "base/tree.h"
#include "workspace/sync/transfer.h"

#include <limits.h>
#include <poll.h>

/* How long a file system may go on giving out the same time. */
#define TICK_MS 20

/* Lists a folder. Raises `safe_ms` to the time of day after which no change can get a stamp that was listed. */
static int answer_list(struct frame_io *io, int root_fd, const char *path, uint64_t *safe_ms)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_DIRECTORY);
    AUTO_LISTING struct listing listing = { 0 };
    int failure = fd < 0 ? fd : listing_read(fd, ".", LISTING_SORTED | LISTING_STAMPED, 0, &listing), r = 0;

    for (size_t i = 0; i < listing.count && r == 0 && failure == 0; i++) {
        const struct listed *entry = &listing.items[i];

        /* No batch of writes is under way, so a draft is one that a kill has left. */
        if (span_starts(span_of(entry->name), SYNC_INBOX_DRAFT_PREFIX) && unlinkat(fd, entry->name, 0) == 0)
            continue;
        if (!stamp_is_copyable(&entry->stamp))
            continue;
        if (!S_ISDIR(entry->stamp.mode))
            *safe_ms = MAX(*safe_ms, entry->stamp.changed_ns / 1000000 + TICK_MS);
        r = sync_entry_put(io, entry->name, &entry->stamp);
    }
    sync_status_put(io, -failure, NULL);
    return r;
}

/* Each of `reads` is a request's type and its path. Reads wait for the batch's end, as a sending peer reads nothing. */
static int answer_reads(struct frame_io *io, int root_fd, const struct strv *reads)
{
    AUTO_FLUSH struct flush flush = { 0 };
    uint64_t safe_ms = 0;
    int r = 0;

    for (size_t i = 0; i < reads->count && r >= 0; i++)
        r = reads->items[i][0] == SYNC_FRAME_LIST ? answer_list(io, root_fd, reads->items[i] + 1, &safe_ms)
                                                  : sync_send_file(io, root_fd, reads->items[i] + 1, &flush);
    /* Flush the sent files, or one that a power cut emptied would go back as a change. A failure loses nothing yet. */
    flush_wait(&flush);

    uint64_t now_ms = clock_wall_ms();
    if (safe_ms > now_ms)
        poll(NULL, 0, (int)MIN(safe_ms - now_ms, TICK_MS));
    return r < 0 ? r : frame_io_flush(io);
}

/* Answers only once all is on the disk, since the local end then records that the copy has the files. */
static void answer_writes(struct frame_io *io, struct sync_inbox *inbox)
{
    sync_inbox_place(inbox);
    for (size_t i = 0; i < inbox->count; i++)
        sync_status_put(io, inbox->items[i].code, &inbox->items[i].written);
    sync_inbox_clear(inbox);
}

static int serve(int root_fd, int in_fd, int out_fd, bool rewrites)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(in_fd, out_fd);
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = root_fd, .rewrites = rewrites };
    AUTO_STRV struct strv reads = { 0 };
    char path[PATH_MAX];
    int r = 0;

    while (r >= 0 && (r = sync_path_get(&io, path)) > 0) {
        if (r == SYNC_FRAME_PUT) {
            r = sync_receive_file(&io, &inbox, path, &(struct stamp){ 0 });
        } else if (r == SYNC_FRAME_REMOVE) {
            r = sync_inbox_remove(&inbox, path);
        } else if (r == SYNC_FRAME_GO) {
            answer_writes(&io, &inbox);
            r = answer_reads(&io, root_fd, &reads);
            strv_free(&reads);
        } else {
            r = strv_printf(&reads, "%c%s", r, path);
        }
    }
    return r == -EPIPE ? 0 : r;
}

int sync_serve(int root_fd, int in_fd, int out_fd)
{
    return serve(root_fd, in_fd, out_fd, false);
}

int sync_serve_in_place(int root_fd, int fd)
{
    return serve(root_fd, fd, fd, true);
}
