#include "store/journal.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/wire.h"
#include "store/folder.h"

#include <poll.h>
#include <stdio.h>

#define FOLLOW_INTERVAL_MS 50

struct older_name {
    char name[32];
};

static struct older_name older_name(const char *name)
{
    struct older_name out;

    snprintf(out.name, sizeof(out.name), "%s.1", name);
    return out;
}

/* Shows each whole record from `*offset` on, and moves `*offset` past the last. */
static int read_records(int fd, uint64_t *offset, journal_visitor *visit, void *context)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = lseek(fd, (off_t)*offset, SEEK_SET) < 0 ? -errno : fd_read_all(fd, &bytes, 2 * JOURNAL_FILE_MAX_BYTES);

    for (struct reader reader = reader_of(buf_span(&bytes)); r >= 0;) {
        size_t before = reader.rest.len;
        int stream = wire_get_u8(&reader);
        uint64_t wall_ms = wire_get_u64(&reader);
        struct span record = wire_get_blob(&reader);

        if (reader.failed)
            break;
        *offset += before - reader.rest.len;
        r = visit && record.len ? visit(context, stream, wall_ms, record) : 0;
    }
    return MIN(r, 0);
}

/* Opens the journal, and cuts off any partial record that a killed keeper left at its end. */
static int open_journal(struct journal *journal, int folder_fd)
{
    AUTO_CLOSE int fd = openat(folder_fd, journal->name, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    int r;

    journal->bytes = 0;
    if ((r = fd < 0 ? -errno : read_records(fd, &journal->bytes, NULL, NULL)) < 0 ||
        ftruncate(fd, (off_t)journal->bytes) < 0)
        return r < 0 ? r : -errno;
    journal->fd = fd_take(&fd);
    return 0;
}

int journal_add(struct journal *journal, int folder_fd, int stream, struct span bytes)
{
    AUTO_BUF struct buf record = { 0 };
    int r;

    if (journal->fd >= 0 && journal->bytes >= JOURNAL_FILE_MAX_BYTES) {
        if (renameat(folder_fd, journal->name, folder_fd, older_name(journal->name).name) < 0)
            return -errno;
        journal_close(journal);
    }
    if (journal->fd < 0 && (r = open_journal(journal, folder_fd)) < 0)
        return r;
    wire_put_u8(&record, (uint8_t)stream);
    wire_put_u64(&record, clock_wall_ms());
    wire_put_blob(&record, span_head(bytes, JOURNAL_RECORD_MAX_BYTES));
    if ((r = record.failed ? -ENOMEM : fd_write_all(journal->fd, buf_span(&record))) == 0)
        journal->bytes += buf_len(&record);
    else if (ftruncate(journal->fd, (off_t)journal->bytes) < 0)
        journal_close(journal);
    return r;
}

void journal_close(struct journal *journal)
{
    fd_close(&journal->fd);
}

/* Leaves `*fd` negative if there is no such file. */
static int open_if_there(int folder_fd, const char *name, int *fd)
{
    *fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return *fd < 0 && errno != ENOENT ? -errno : 0;
}

int journal_read(int folder_fd, const char *name, bool follows, journal_visitor *visit, void *context)
{
    AUTO_CLOSE int fd = -1;
    uint64_t offset = 0;
    int r = open_if_there(folder_fd, older_name(name).name, &fd);

    while (r >= 0) {
        /* Looks at the lock and the newest file first, so that nothing can be added after the last read. */
        int goes_on = follows ? folder_test_lock(folder_fd, LOCK_RUNNING) : 0;
        AUTO_CLOSE int newest_fd = -1;

        if ((r = goes_on) < 0 || (r = open_if_there(folder_fd, name, &newest_fd)) < 0 ||
            (fd >= 0 && (r = read_records(fd, &offset, visit, context)) < 0))
            break;
        if (newest_fd >= 0 && !fd_is_at(fd, newest_fd, "")) {
            fd_close(&fd);
            fd = fd_take(&newest_fd);
            offset = 0;
        } else if (!goes_on || (r = visit(context, 0, 0, SPAN(""))) < 0) {
            break;
        } else {
            poll(NULL, 0, FOLLOW_INTERVAL_MS);
        }
    }
    return MIN(r, 0);
}
