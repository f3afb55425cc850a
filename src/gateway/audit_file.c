#include "gateway/audit_file.h"

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/report.h"

#include <poll.h>
#include <sys/stat.h>

/* How often the name is checked while lines are written and nothing hints at a change, as when a folder is renamed. */
#define CHECK_MS 1000
#define FINISH_MS 500

struct audit_file {
    int fd;
    struct event *event; /* a pipe's room, or a file's next check */
    struct buf backlog;
    bool is_regular;
    bool is_mid_line; /* the first line of the backlog is partly written */
    bool is_torn;     /* the file ends in part of a line */

    bool is_in_doubt; /* it may have lost its name, so lines wait for the keeper's answer */
    int failure;      /* it has been removed, and this is why no other could be made */
    uint64_t asked_ms;
    struct timespec checked_ctime;
};

/* Line by line, so that those of sandboxes that share a pipe do not mix. */
static int flush(struct audit_file *file)
{
    while (buf_len(&file->backlog)) {
        struct span rest = buf_span(&file->backlog);
        struct span line = file->is_torn ? SPAN("\n") : span_head(rest, span_until(rest, "\n").len + 1);
        ssize_t n = write(file->fd, line.data, line.len);
        int r = n < 0 ? -errno : 0;

        if (r == -EAGAIN) {
            event_add(file->event, NULL);
        } else if (r < 0) {
            /* A full disk may take part of a line. The next record then starts a line of its own. */
            file->is_torn |= file->is_mid_line;
            file->is_mid_line = false;
            buf_clear(&file->backlog);
        } else if (!file->is_torn) {
            file->is_mid_line = (size_t)n < line.len;
            buf_consume(&file->backlog, (size_t)n);
        }
        if (r < 0)
            return r;
        file->is_torn = false;
    }
    return 0;
}

static void ask_keeper(struct audit_file *file)
{
    file->asked_ms = clock_now_ms();
    report_ask_for(FILE_AUDIT);
    if (file->is_in_doubt)
        event_add_ms(file->event, CHECK_MS);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct audit_file *file = context;

    (void)fd, (void)what;
    if (file->is_in_doubt)
        ask_keeper(file);
    else
        flush(file);
}

struct audit_file *audit_file_new(struct event_base *base, int fd)
{
    AUTO_FREE struct audit_file *file = calloc(1, sizeof(*file));
    struct stat status;

    if (!file || fstat(fd, &status) < 0 || (!S_ISREG(status.st_mode) && fd_set_nonblocking(fd) < 0))
        return NULL;
    file->fd = fd;
    file->is_regular = S_ISREG(status.st_mode);
    file->event = file->is_regular ? evtimer_new(base, on_event, file) : event_new(base, fd, EV_WRITE, on_event, file);
    /* The keeper has checked the name a moment ago, so the first line need not wait. */
    file->checked_ctime = status.st_ctim;
    return file->event ? TAKE(file) : NULL;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* The gateway may be unable to look the name up. But a write sets both of a file's times, and a rename only one. */
static void check_name(struct audit_file *file)
{
    struct stat status;

    if (file->is_in_doubt || fstat(file->fd, &status) < 0)
        return;
    file->is_in_doubt = status.st_nlink == 0 || (!is_same_time(status.st_ctim, status.st_mtim) &&
                                                 !is_same_time(status.st_ctim, file->checked_ctime));
    if (file->is_in_doubt)
        file->checked_ctime = status.st_ctim;
    if (file->is_in_doubt || !file->asked_ms || clock_is_due(file->asked_ms + CHECK_MS))
        ask_keeper(file);
}

int audit_file_write(struct audit_file *file, struct span line, bool is_urgent)
{
    if (file->is_regular)
        check_name(file);
    if (file->failure && is_urgent)
        return file->failure;
    if (buf_len(&file->backlog) + line.len > LIMIT_AUDIT_BACKLOG_BYTES)
        return -EAGAIN;
    buf_add(&file->backlog, line);
    if (file->backlog.failed) {
        file->backlog.failed = false;
        return -ENOMEM;
    }

    int r = file->is_in_doubt ? 0 : flush(file);
    if (r != -EAGAIN)
        return r;
    if (!is_urgent || buf_len(&file->backlog) < line.len)
        return 0;
    buf_truncate(&file->backlog, buf_len(&file->backlog) - line.len);
    return r;
}

void audit_file_take(struct audit_file *file, int fd, int failure)
{
    struct stat status;

    if (fd >= 0) {
        fd_close(&file->fd);
        file->fd = fd;
    }
    if (fstat(file->fd, &status) < 0)
        return;
    file->is_torn &= status.st_size != 0;
    /* A rotated file is better than none. */
    file->failure = status.st_nlink == 0 ? failure : 0;
    file->is_in_doubt = file->failure != 0;
    if (!file->is_in_doubt)
        flush(file);
}

bool audit_file_finish(struct audit_file *file)
{
    uint64_t deadline_ms = clock_now_ms() + FINISH_MS;
    int r;

    while ((r = flush(file)) == -EAGAIN && !clock_is_due(deadline_ms))
        fd_poll(file->fd, POLLOUT, FINISH_MS / 10);
    return r == 0;
}
