#include "lib/builtin.h"

#include "lib/launch.h"
#include "lib/process.h"
#include "lib/sandbox.h"

#include <poll.h>
#include <sys/socket.h>

/* For any one read or write. */
#define PATIENCE_SECONDS 60

void builtin_free(struct builtin *builtin)
{
    fd_close(&builtin->in_fd);
    fd_close(&builtin->out_fd);
    fd_close(&builtin->error_fd);
    hushbox_process_free(TAKE(builtin->process));
    launch_free(&builtin->files_only);
    fd_close(&builtin->lock_fd);
}

static int take_stream(struct hushbox_process *process, int stream)
{
    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    int fd = hushbox_process_take_stream(process, stream);

    setsockopt(fd, SOL_SOCKET, stream == STDIN_FILENO ? SO_SNDTIMEO : SO_RCVTIMEO, &patience, sizeof(patience));
    return fd;
}

int builtin_start(struct builtin *builtin, struct hushbox_sandbox *sandbox, const char *const *words, bool may_start,
                  struct error *error)
{
    AUTO_LAUNCH struct launch launch = LAUNCH_INIT(LAUNCH_STREAMS | LAUNCH_BUILTIN);
    AUTO_HANDLE struct hushbox_spec *handle = calloc(1, sizeof(*handle));
    int r = handle ? hushbox_spec_set_command(handle, words, NULL) : -ENOMEM;

    if (r < 0)
        return error_memory(error);
    /* The lock also rules out a keeper that another caller started for the files alone, and may end at any time. */
    if (may_start &&
        ((r = builtin->lock_fd = sandbox_lock(sandbox, error)) < 0 || (r = sandbox_settle(sandbox, error)) < 0))
        return r;
    if (!may_start || r)
        fd_close(&builtin->lock_fd);
    else if ((r = sandbox_start_for_files(sandbox, &builtin->files_only, error)) < 0)
        return r;
    if ((r = process_exec(sandbox, handle, &launch, &builtin->process, error)) < 0)
        return r;
    builtin->in_fd = take_stream(builtin->process, STDIN_FILENO);
    builtin->out_fd = take_stream(builtin->process, STDOUT_FILENO);
    builtin->error_fd = take_stream(builtin->process, STDERR_FILENO);
    return 0;
}

int builtin_finish(struct builtin *builtin, int r, struct error *error)
{
    struct pollfd events = { .fd = hushbox_process_event_fd(builtin->process), .events = POLLIN };
    const struct hushbox_event *event = NULL;
    AUTO_BUF struct buf why = { 0 };

    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        return r;
    fd_close(&builtin->in_fd);
    fd_read_all(builtin->error_fd, &why, ERROR_MAX_BYTES);
    while (!event || event->kind != HUSHBOX_EVENT_ENDED) {
        int ready = poll(&events, 1, PATIENCE_SECONDS * 1000);

        if (ready == 0 || (ready < 0 && errno != EINTR))
            return error_set(error, -ETIMEDOUT, "hear from the sandbox");
        if (ready > 0)
            event = hushbox_process_next_event(builtin->process);
    }
    if (event->exit_code == 0)
        return r;
    if (event->reason == HUSHBOX_REASON_EXITED && buf_len(&why))
        return error_report(error, -event->exit_code, "in the sandbox: %s", buf_string(&why));
    return error_report(error, -EIO, "%s",
                        event->message[0] ? event->message : "the sandbox cut the work short; try again");
}
