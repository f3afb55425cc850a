#include "cli/attach.h"

#include "base/clock.h"
#include "base/fd.h"
#include "cli/caller_output.h"
#include "cli/print.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>

#define CHUNK_BYTES (128 * 1024)
/* Coming to the foreground raises no signal, so a background job has to look. */
#define FOREGROUND_CHECK_MS 200
/* Once the command has been ended: how long its output may stand still, and how long it may take in all. */
#define STALL_MAX_MS 1000
#define HURRY_MAX_MS 3000
/* After HURRY_MAX_MS, for the terminal's reset and our last lines. */
#define LAST_LINES_MAX_MS 500
/* A command that exits this soon after a signal counts as ended by the signal. */
#define SIGNAL_EFFECT_MS 5000

static const int handled_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT };
static volatile sig_atomic_t pending[NSIG];

enum {
    REPORTS = STDIN_FILENO, /* stdin is no output, so --report-fd takes stdin's slot in `outputs` */
    STREAM_COUNT = 3,
};

/* What is on its way into or out of one of the command's streams. */
struct stream_buffer {
    int socket_fd; /* -1 once the stream has ended */
    size_t at, len;
    char bytes[CHUNK_BYTES];
};

/* The last signal that asked the command to end. */
struct ending_signal {
    int number;
    uint64_t sent_ms;
    bool met_stalled_output;
};

struct attachment {
    struct hushbox_process *process;
    struct stream_buffer buffers[STREAM_COUNT];
    struct caller_output outputs[STREAM_COUNT];
    struct caller_output *messages; /* the output that takes hushbox's own lines */
    bool is_exec, quiet, has_terminal, input_is_terminal, is_raw;
    bool may_suspend;   /* the user has typed since the last stop: a guest alone must not be able to stop us */
    bool was_suspended; /* we were stopped, and have not had the terminal since */
    struct termios cooked;
    bool is_orphaned; /* whoever read --report-fd has gone */
    const struct hushbox_event *end;
    struct ending_signal signal;
    uint64_t give_up_ms; /* 0 while the reader may take its time */
    uint64_t progress_ms;
};

static struct winsize terminal_size(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0)
        size = (struct winsize){ .ws_row = 24, .ws_col = 80 };
    return size;
}

struct attachment *attach_prepare(const struct hushbox_spec *spec, bool is_exec, struct hushbox_start_options *options)
{
    static struct attachment attachment;
    bool forced = hushbox_spec_get(spec, "tty"), is_shared = caller_output_is_shared(STDOUT_FILENO, STDERR_FILENO);

    attachment.is_exec = is_exec;
    if (!hushbox_spec_get(spec, "no-tty") && (forced || (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)))) {
        struct winsize size = terminal_size();

        options->flags |= HUSHBOX_TERMINAL | (forced || isatty(STDERR_FILENO) ? HUSHBOX_MERGE_STDERR : 0);
        options->rows = size.ws_row;
        options->columns = size.ws_col;
    }
    /* Merged, stdout and stderr stay in order, and one filter sees all that their terminal gets. */
    if (is_shared)
        options->flags |= HUSHBOX_MERGE_STDERR;
    for (int i = 0; i < STREAM_COUNT; i++)
        caller_output_open(&attachment.outputs[i], i == REPORTS ? report_fd : i,
                           hushbox_spec_get(spec, "raw-terminal"));
    attachment.messages = &attachment.outputs[report_fd >= 0 ? REPORTS : is_shared ? STDOUT_FILENO : STDERR_FILENO];
    attachment.quiet = hushbox_spec_get(spec, "quiet");
    attachment.has_terminal = options->flags & HUSHBOX_TERMINAL;
    attachment.input_is_terminal = isatty(STDIN_FILENO);
    return &attachment;
}

static void note_signal(int number)
{
    pending[number] = 1;
}

/* Installs the handlers without SA_RESTART, so that a signal gets through while a write is blocked. */
static void handle_signals(sigset_t *handled)
{
    struct sigaction action = { .sa_handler = note_signal }, before;

    sigemptyset(handled);
    for (size_t i = 0; i < COUNT(handled_signals); i++) {
        /* What nohup or a shell has had us ignore stays ignored. */
        if (sigaction(handled_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(handled_signals[i], &action, NULL);
        sigaddset(handled, handled_signals[i]);
    }
    signal(SIGPIPE, SIG_IGN);
}

static bool is_in_background(const struct attachment *attachment)
{
    pid_t foreground = attachment->input_is_terminal ? tcgetpgrp(STDIN_FILENO) : -1;

    return foreground > 0 && foreground != getpgrp();
}

static void refresh_terminals(struct attachment *attachment)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        caller_output_refresh(&attachment->outputs[i]);
}

/* Once the command's terminal has closed, Ctrl-C has to be a signal again, to end whatever we still wait for. */
static bool wants_raw(const struct attachment *attachment)
{
    return attachment->has_terminal && attachment->buffers[STDOUT_FILENO].socket_fd >= 0 &&
           (!attachment->end || (attachment->is_raw && attachment->outputs[STDOUT_FILENO].is_terminal));
}

static void enter_raw(struct attachment *attachment)
{
    if (attachment->is_raw || tcgetattr(STDIN_FILENO, &attachment->cooked) < 0)
        return;
    struct termios raw = attachment->cooked;
    cfmakeraw(&raw);
    attachment->is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    pending[SIGWINCH] = 1;
}

/* Uses TCSANOW, as TCSADRAIN would wait for a terminal that is stopped. */
static void leave_raw(struct attachment *attachment)
{
    if (!attachment->is_raw)
        return;
    while (tcsetattr(STDIN_FILENO, TCSANOW, &attachment->cooked) < 0 && errno == EINTR)
        continue;
    attachment->is_raw = false;
    refresh_terminals(attachment);
}

static void take_terminal(struct attachment *attachment)
{
    if (wants_raw(attachment))
        enter_raw(attachment);
    else
        leave_raw(attachment);
    for (int i = 0; i < STREAM_COUNT && attachment->was_suspended; i++)
        terminal_filter_resume(&attachment->outputs[i].filter, &attachment->outputs[i].queue);
    attachment->was_suspended = false;
}

static void reset_terminals(struct attachment *attachment)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        terminal_filter_reset(&attachment->outputs[i].filter, &attachment->outputs[i].queue);
}

static void end_stream(struct stream_buffer *buffer)
{
    fd_close(&buffer->socket_fd);
    buffer->at = buffer->len = 0;
}

/* `n` is what a read into the buffer returned. */
static void note_read(struct stream_buffer *buffer, ssize_t n)
{
    buffer->at = 0;
    buffer->len = (size_t)MAX(n, 0);
    if (n == 0 || (n < 0 && !errno_is_transient(errno)))
        end_stream(buffer);
}

static void relay_input(struct attachment *attachment)
{
    struct stream_buffer *buffer = &attachment->buffers[STDIN_FILENO];

    /* A pager on the same terminal may have taken the keys meanwhile. */
    if (buffer->at == buffer->len)
        note_read(buffer, read_briefly(STDIN_FILENO, buffer->bytes, sizeof(buffer->bytes)));
    if (buffer->at == buffer->len)
        return;
    attachment->may_suspend |= attachment->is_raw;

    ssize_t n =
        send(buffer->socket_fd, buffer->bytes + buffer->at, buffer->len - buffer->at, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (n >= 0)
        buffer->at += (size_t)n;
    else if (!errno_is_transient(errno))
        end_stream(buffer);
}

static bool awaits_reader(const struct attachment *attachment, int stream)
{
    return attachment->buffers[stream].at < attachment->buffers[stream].len ||
           caller_output_is_behind(&attachment->outputs[stream]);
}

static bool any_awaits_reader(const struct attachment *attachment)
{
    return awaits_reader(attachment, STDOUT_FILENO) || awaits_reader(attachment, STDERR_FILENO);
}

static void relay_output(struct attachment *attachment, int stream)
{
    struct caller_output *output = &attachment->outputs[stream];
    struct stream_buffer *buffer = &attachment->buffers[stream];

    if (buffer->socket_fd >= 0 && !awaits_reader(attachment, stream))
        note_read(buffer, recv(buffer->socket_fd, buffer->bytes, sizeof(buffer->bytes), MSG_DONTWAIT));
    buffer->at += caller_output_write(output, span_make(buffer->bytes + buffer->at, buffer->len - buffer->at));
    /* Closing the socket gives the command a broken pipe, as if it had written to the failed output itself. */
    if (output->failure)
        end_stream(buffer);
    attachment->progress_ms = clock_now_ms();
}

/* Stops as a job would, so that the shell gets its terminal back. `whom` is as for kill(). */
static void suspend(struct attachment *attachment, pid_t whom)
{
    struct sigaction plain = { .sa_handler = SIG_DFL }, ours;

    /* What a program prints to put the screen in order comes just before it stops. */
    do
        relay_output(attachment, STDOUT_FILENO);
    while (attachment->outputs[STDOUT_FILENO].is_filtered && awaits_reader(attachment, STDOUT_FILENO) &&
           !caller_output_is_behind(&attachment->outputs[STDOUT_FILENO]));
    reset_terminals(attachment);
    for (int i = 0; i < STREAM_COUNT; i++)
        caller_output_write(&attachment->outputs[i], SPAN(""));
    attachment->may_suspend = false;
    attachment->was_suspended = true;
    leave_raw(attachment);
    sigaction(SIGTSTP, &plain, &ours);
    kill(whom, SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
    pending[SIGCONT] = 1;
}

/* Starts the few seconds that the reader has left. */
static void hurry(struct attachment *attachment)
{
    if (attachment->give_up_ms)
        return;
    attachment->progress_ms = clock_now_ms();
    attachment->give_up_ms = attachment->progress_ms + HURRY_MAX_MS;
}

static uint64_t deadline_of(const struct attachment *attachment)
{
    return attachment->give_up_ms ? MIN(attachment->give_up_ms, attachment->progress_ms + STALL_MAX_MS) : 0;
}

/* A command that catches the signal and exits cleanly, while its output flows, has ended by itself. */
static bool was_ended(const struct attachment *attachment)
{
    const struct ending_signal *sent = &attachment->signal;
    const struct hushbox_event *end = attachment->end;

    return end->reason == HUSHBOX_REASON_TIMEOUT ||
           (sent->number && !clock_is_due(sent->sent_ms + SIGNAL_EFFECT_MS) &&
            (sent->met_stalled_output || end->exit_code != 0)) ||
           (sent->number && end->exit_code == 128 + sent->number);
}

static void relay_signal(struct attachment *attachment, int number)
{
    if (number == SIGWINCH) {
        struct winsize size = terminal_size();

        refresh_terminals(attachment);
        hushbox_process_resize(attachment->process, size.ws_row, size.ws_col);
    } else if (number == SIGTSTP && !attachment->has_terminal) {
        /* Without a terminal the command's group is orphaned, and the kernel would discard SIGTSTP. */
        hushbox_process_signal(attachment->process, SIGSTOP);
        suspend(attachment, getpid());
    } else {
        if (number == SIGCONT && !is_in_background(attachment))
            take_terminal(attachment);
        attachment->may_suspend |= number == SIGTSTP;
        hushbox_process_signal(attachment->process, number);
    }
}

static bool relay_signals(struct attachment *attachment)
{
    bool any = false;

    for (size_t i = 0; i < COUNT(handled_signals); i++) {
        int number = handled_signals[i];

        if (!pending[number])
            continue;
        pending[number] = 0;
        any = true;
        relay_signal(attachment, number);
        if (number != SIGHUP && number != SIGINT && number != SIGQUIT && number != SIGTERM)
            continue;
        attachment->signal = (struct ending_signal){ number, clock_now_ms(), any_awaits_reader(attachment) };
        if (attachment->end)
            hurry(attachment);
    }
    return any;
}

static void tell(struct attachment *attachment, const struct hushbox_event *event)
{
    AUTO_BUF struct buf line = { 0 };

    if (event->kind == HUSHBOX_EVENT_NOTICE && attachment->quiet)
        return;
    format_event(event, &line);
    caller_output_say(attachment->messages, buf_string(&line));
}

static void handle_event(struct attachment *attachment)
{
    const struct hushbox_event *event = hushbox_process_next_event(attachment->process);

    if (event->kind == HUSHBOX_EVENT_ENDED) {
        attachment->end = event;
        if (was_ended(attachment))
            hurry(attachment);
    } else if (event->kind == HUSHBOX_EVENT_STOPPED && attachment->may_suspend) {
        suspend(attachment, attachment->is_raw ? 0 : getpid());
    } else if (event->kind == HUSHBOX_EVENT_WARNING || event->kind == HUSHBOX_EVENT_NOTICE) {
        tell(attachment, event);
        caller_output_write(attachment->messages, SPAN(""));
    }
}

/* Returns how many descriptors are ready, or 0 if a signal is pending. */
static int await(struct pollfd *waits, size_t count, uint64_t deadline_ms, const sigset_t *handled)
{
    uint64_t now_ms = clock_now_ms(), left_ms = MAX(deadline_ms, now_ms) - now_ms;
    struct timespec left = { (time_t)(left_ms / 1000), (long)(left_ms % 1000 * 1000000) };
    bool signalled = false;
    sigset_t open;

    /* Signals are blocked from the check of `pending` until ppoll(), so that none is slept through. */
    sigprocmask(SIG_BLOCK, handled, &open);
    for (size_t i = 0; i < COUNT(handled_signals); i++)
        signalled |= pending[handled_signals[i]];
    int ready = signalled ? 0 : ppoll(waits, count, deadline_ms ? &left : NULL, &open);
    sigprocmask(SIG_SETMASK, &open, NULL);
    return ready;
}

static void turn(struct attachment *attachment, const sigset_t *handled)
{
    const struct stream_buffer *input = &attachment->buffers[STDIN_FILENO];
    struct caller_output *reports = &attachment->outputs[REPORTS];
    struct pollfd waits[STREAM_COUNT + 2], *event_wait = &waits[STREAM_COUNT], *report_wait = event_wait + 1;
    bool background = is_in_background(attachment);

    if (!background)
        take_terminal(attachment);
    waits[STDIN_FILENO] = input->at < input->len ? (struct pollfd){ input->socket_fd, POLLOUT, 0 }
                                                 : (struct pollfd){ STDIN_FILENO, POLLIN, 0 };
    if (input->socket_fd < 0 || background || attachment->end)
        waits[STDIN_FILENO].fd = -1;
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++)
        waits[i] = awaits_reader(attachment, i) ? (struct pollfd){ i, POLLOUT, 0 }
                                                : (struct pollfd){ attachment->buffers[i].socket_fd, POLLIN, 0 };
    *event_wait = (struct pollfd){ attachment->end ? -1 : hushbox_process_event_fd(attachment->process), POLLIN, 0 };
    *report_wait = (struct pollfd){ reports->fd, caller_output_is_behind(reports) ? POLLOUT : 0, 0 };

    uint64_t look_ms = background ? clock_now_ms() + FOREGROUND_CHECK_MS : 0;
    int ready = await(waits, COUNT(waits), clock_earlier(look_ms, deadline_of(attachment)), handled);
    if (relay_signals(attachment) || ready <= 0)
        return;

    attachment->is_orphaned = report_wait->revents & ~POLLOUT;
    if (report_wait->revents)
        caller_output_write(reports, SPAN(""));
    /* The reader of --report-fd died before the command's end, so nobody would clean up after an exec. */
    if (attachment->is_orphaned && attachment->is_exec)
        hushbox_process_signal(attachment->process, SIGKILL);
    if (event_wait->revents)
        handle_event(attachment);
    if (waits[STDIN_FILENO].revents && !attachment->end && !pending[SIGCONT])
        relay_input(attachment);
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO && !pending[SIGCONT]; i++)
        if (waits[i].revents)
            relay_output(attachment, i);
}

static bool has_output(const struct attachment *attachment)
{
    return attachment->buffers[STDOUT_FILENO].socket_fd >= 0 || attachment->buffers[STDERR_FILENO].socket_fd >= 0;
}

static bool goes_on(const struct attachment *attachment)
{
    return !attachment->is_orphaned && !clock_is_due(deadline_of(attachment)) &&
           (!attachment->end || has_output(attachment) || any_awaits_reader(attachment) ||
            caller_output_is_behind(&attachment->outputs[REPORTS]));
}

static void tell_notice(struct attachment *attachment, const char *message)
{
    tell(attachment, &(struct hushbox_event){ HUSHBOX_EVENT_NOTICE, message });
}

/* Queues our last lines, and returns the exit status. */
static int conclude(struct attachment *attachment)
{
    const struct caller_output *outputs = attachment->outputs;
    struct hushbox_event end = *attachment->end;

    if (outputs[STDOUT_FILENO].filter.has_dropped_clipboard || outputs[STDERR_FILENO].filter.has_dropped_clipboard)
        tell_notice(attachment, "the command was kept from your clipboard; if you trust it, add --raw-terminal");
    if (has_output(attachment) && any_awaits_reader(attachment))
        tell_notice(attachment, "the end of the output was dropped, as it was not read in time");
    /* Output that is cut short must not pass for a success. */
    if (has_output(attachment) && end.exit_code == 0 && attachment->signal.number) {
        end.exit_code = 128 + attachment->signal.number;
        end.reason = HUSHBOX_REASON_SIGNAL;
    }
    tell(attachment, &end);
    return end.exit_code;
}

static int output_failure(const struct attachment *attachment)
{
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        const struct caller_output *output = &attachment->outputs[i];

        if (output->has_lost_output && output->failure != EPIPE && (!output->is_terminal || output->failure == ENOMEM))
            return output->failure;
    }
    return 0;
}

int attach(struct attachment *attachment, struct hushbox_process *process)
{
    sigset_t handled;

    attachment->process = process;
    for (int i = 0; i < STREAM_COUNT; i++)
        attachment->buffers[i].socket_fd = hushbox_process_take_stream(process, i);
    handle_signals(&handled);
    while (goes_on(attachment))
        turn(attachment, &handled);

    attachment->was_suspended = false;
    reset_terminals(attachment);

    int status = attachment->is_orphaned ? 128 + SIGHUP : conclude(attachment), failure = output_failure(attachment);
    for (int i = 0; i < STREAM_COUNT; i++) {
        end_stream(&attachment->buffers[i]);
        caller_output_write(&attachment->outputs[i], SPAN(""));
    }
    attachment->progress_ms = clock_now_ms();
    attachment->give_up_ms = attachment->give_up_ms ? attachment->progress_ms + LAST_LINES_MAX_MS : 0;
    while (goes_on(attachment))
        turn(attachment, &handled);
    leave_raw(attachment);
    for (int i = 0; i < STREAM_COUNT; i++)
        caller_output_free(&attachment->outputs[i]);
    return failure && !attachment->is_orphaned ? refuse("cannot write the command's output: %s", strerror(failure))
                                               : status;
}
