/*
 * Relays stdio, signals and the terminal between this program and a command.
 *
 * The guest never gets the caller's descriptors: it could reopen a file behind one for writing, or read the terminal
 * after it has gone to the background. Those descriptors are shared with other programs, so they stay blocking.
 */
#include "cli/cli.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#define CHUNK_BYTES (128 * 1024)
/* Coming to the foreground raises no signal, so a background job has to look. */
#define FOREGROUND_CHECK_MS 200

static const int handled_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT };
static volatile sig_atomic_t pending[NSIG];

struct pump {
    int from, to;   /* one of them is the command's socket */
    int *socket_fd; /* -1 once this is done */
    size_t at, len;
    char bytes[CHUNK_BYTES];
};

struct attachment {
    struct hushbox_process *process;
    struct pump pumps[3];
    bool quiet, has_terminal, input_is_terminal, is_raw;
    bool may_suspend; /* the user has typed since it last stopped. A guest alone must not be able to stop us */
    struct termios cooked;
    bool is_orphaned; /* whoever read --report-fd has gone */
    int output_errno;
    const struct hushbox_event *end;
};

static bool is_same_file(int a, int b)
{
    struct stat first, second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static struct winsize terminal_size(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0)
        size = (struct winsize){ .ws_row = 24, .ws_col = 80 };
    return size;
}

void attach_prepare(const struct hushbox_spec *spec, struct hushbox_start_options *options)
{
    bool forced = hushbox_spec_get(spec, "tty");

    if (!hushbox_spec_get(spec, "no-tty") && (forced || (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)))) {
        struct winsize size = terminal_size();

        options->flags |= HUSHBOX_TERMINAL | (forced || isatty(STDERR_FILENO) ? HUSHBOX_MERGE_STDERR : 0);
        options->rows = size.ws_row;
        options->columns = size.ws_col;
    }
    if (is_same_file(STDOUT_FILENO, STDERR_FILENO))
        options->flags |= HUSHBOX_MERGE_STDERR;
}

static void note_signal(int number)
{
    pending[number] = 1;
}

/* Without SA_RESTART, so that a signal gets through while a write is blocked. */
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

static void enter_raw(struct attachment *attachment)
{
    if (!attachment->has_terminal || attachment->is_raw || attachment->end ||
        tcgetattr(STDIN_FILENO, &attachment->cooked) < 0)
        return;
    struct termios raw = attachment->cooked;
    cfmakeraw(&raw);
    attachment->is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    pending[SIGWINCH] = 1;
}

static void leave_raw(struct attachment *attachment)
{
    if (attachment->is_raw)
        while (tcsetattr(STDIN_FILENO, TCSADRAIN, &attachment->cooked) < 0 && errno == EINTR)
            continue;
    attachment->is_raw = false;
}

static void end_pump(struct pump *pump)
{
    close(*pump->socket_fd);
    *pump->socket_fd = -1;
    pump->at = pump->len = 0;
}

static void pump_step(struct attachment *attachment, struct pump *pump)
{
    bool is_input = pump->socket_fd == &pump->to;

    if (pump->at == pump->len) {
        ssize_t n = is_input ? read(pump->from, pump->bytes, sizeof(pump->bytes))
                             : recv(pump->from, pump->bytes, sizeof(pump->bytes), MSG_DONTWAIT);

        if (n == 0 || (n < 0 && errno != EINTR && errno != EAGAIN))
            end_pump(pump);
        if (n <= 0)
            return;
        attachment->may_suspend |= is_input && attachment->is_raw;
        pump->at = 0;
        pump->len = (size_t)n;
    }
    ssize_t n = is_input ? send(pump->to, pump->bytes + pump->at, pump->len - pump->at, MSG_DONTWAIT | MSG_NOSIGNAL)
                         : write(pump->to, pump->bytes + pump->at, pump->len - pump->at);
    if (n >= 0) {
        pump->at += (size_t)n;
    } else if (errno != EINTR && errno != EAGAIN) {
        /* Closing the socket gives the command a broken pipe, as if it had written there itself. */
        int code = errno;

        if (!is_input && code != EPIPE && !isatty(pump->to))
            attachment->output_errno = code;
        end_pump(pump);
    }
}

/* Stops as a job would, so that the shell gets its terminal back. `whom` is as for kill(). */
static void suspend(struct attachment *attachment, pid_t whom)
{
    struct sigaction plain = { .sa_handler = SIG_DFL }, ours;

    /* What a program prints to put the screen in order comes just before it stops. */
    if (attachment->pumps[STDOUT_FILENO].from >= 0)
        pump_step(attachment, &attachment->pumps[STDOUT_FILENO]);
    attachment->may_suspend = false;
    leave_raw(attachment);
    sigaction(SIGTSTP, &plain, &ours);
    kill(whom, SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
    pending[SIGCONT] = 1;
}

static void relay_signal(struct attachment *attachment, int number)
{
    if (number == SIGWINCH) {
        struct winsize size = terminal_size();

        hushbox_process_resize(attachment->process, size.ws_row, size.ws_col);
    } else if (number == SIGTSTP && !attachment->has_terminal) {
        /* Without a terminal its group is orphaned, and the kernel would discard SIGTSTP. */
        hushbox_process_signal(attachment->process, SIGSTOP);
        suspend(attachment, getpid());
    } else {
        if (number == SIGCONT && !is_in_background(attachment))
            enter_raw(attachment);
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
        /* With the command gone, only output that nobody reads is holding us. */
        for (size_t p = 0; attachment->end && (number == SIGINT || number == SIGTERM) && p < COUNT(attachment->pumps);
             p++)
            if (*attachment->pumps[p].socket_fd >= 0)
                end_pump(&attachment->pumps[p]);
    }
    return any;
}

static void handle_event(struct attachment *attachment)
{
    const struct hushbox_event *event = hushbox_process_next_event(attachment->process);

    if (event->kind == HUSHBOX_EVENT_ENDED)
        attachment->end = event;
    else if (event->kind == HUSHBOX_EVENT_STOPPED && attachment->may_suspend)
        suspend(attachment, attachment->is_raw ? 0 : getpid());
    else if (event->kind == HUSHBOX_EVENT_WARNING || (event->kind == HUSHBOX_EVENT_NOTICE && !attachment->quiet))
        say(event, attachment->is_raw && isatty(STDERR_FILENO) ? "\r\n" : "\n");
}

static void turn(struct attachment *attachment, const sigset_t *handled)
{
    struct timespec soon = { .tv_nsec = FOREGROUND_CHECK_MS * 1000000L };
    struct pollfd waits[COUNT(attachment->pumps) + 2];
    bool background = is_in_background(attachment);
    sigset_t open;

    if (!background)
        enter_raw(attachment);
    for (size_t i = 0; i < COUNT(attachment->pumps); i++) {
        const struct pump *pump = &attachment->pumps[i];
        bool is_full = pump->at < pump->len;

        waits[i] = (struct pollfd){ .fd = is_full ? pump->to : pump->from, .events = is_full ? POLLOUT : POLLIN };
        if (*pump->socket_fd < 0 || (i == STDIN_FILENO && (background || attachment->end)))
            waits[i].fd = -1;
    }
    struct pollfd *events = &waits[COUNT(attachment->pumps)];
    *events = (struct pollfd){ attachment->end ? -1 : hushbox_process_event_fd(attachment->process), POLLIN, 0 };
    events[1] = (struct pollfd){ .fd = report_fd };

    /* Blocked from the last look until the wait, so that none is slept through. */
    bool signalled = false;
    sigprocmask(SIG_BLOCK, handled, &open);
    for (size_t i = 0; i < COUNT(handled_signals); i++)
        signalled |= pending[handled_signals[i]];
    int ready = signalled ? 0 : ppoll(waits, COUNT(waits), background ? &soon : NULL, &open);
    sigprocmask(SIG_SETMASK, &open, NULL);
    if (relay_signals(attachment) || ready <= 0)
        return;

    attachment->is_orphaned = events[1].revents;
    if (events->revents)
        handle_event(attachment);
    for (size_t i = 0; i < COUNT(attachment->pumps) && !pending[SIGCONT]; i++)
        if (waits[i].revents && (i != STDIN_FILENO || !attachment->end))
            pump_step(attachment, &attachment->pumps[i]);
}

int attach(struct hushbox_process *process, const struct hushbox_start_options *options, bool quiet)
{
    static struct attachment attachment;
    struct pump *pumps = attachment.pumps;
    sigset_t handled;

    attachment.process = process;
    attachment.quiet = quiet;
    attachment.has_terminal = options->flags & HUSHBOX_TERMINAL;
    attachment.input_is_terminal = isatty(STDIN_FILENO);
    for (int i = 0; i < (int)COUNT(attachment.pumps); i++) {
        pumps[i].from = pumps[i].to = i;
        pumps[i].socket_fd = i == STDIN_FILENO ? &pumps[i].to : &pumps[i].from;
        *pumps[i].socket_fd = hushbox_process_take_stream(process, i);
    }
    handle_signals(&handled);
    while (!attachment.is_orphaned &&
           (!attachment.end || pumps[STDOUT_FILENO].from >= 0 || pumps[STDERR_FILENO].from >= 0))
        turn(&attachment, &handled);
    leave_raw(&attachment);
    if (attachment.is_orphaned || !attachment.end)
        return 128 + SIGHUP;

    say(attachment.end, "\n");
    if (attachment.output_errno)
        return refuse("cannot write the command's output: %s", strerror(attachment.output_errno));
    return attachment.end->exit_code;
}
