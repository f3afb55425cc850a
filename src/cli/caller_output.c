#include "cli/caller_output.h"

#include "base/fd.h"
#include "cli/print.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define MOMENT_NS 100000000L
/* Nobody else sends SIGURG, and by default it is ignored. */
#define TIMER_SIGNAL SIGURG
/* How much of a guest's output is filtered at once. A slow terminal must take the whole piece before a reset. */
#define PIECE_BYTES (4 * KIB)
/* A guest can cause notices without end. Once this much is unread, further ones are dropped. */
#define QUEUE_MAX_BYTES (1 * MIB)

static timer_t timer;
static bool has_timer;

#define SIGNAL_CHECK_MS 100

static const int ending_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE };

static struct screen {
    struct caller_output output;
    struct buf reset; /* made ahead, since a signal handler cannot allocate */
} screens[2];
static bool is_one_screen;
static volatile sig_atomic_t is_printing, caught_signal;

static void interrupt(int number)
{
    (void)number;
}

static void make_timer(void)
{
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = TIMER_SIGNAL };
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, TIMER_SIGNAL);
    has_timer =
        has_timer || (sigaction(TIMER_SIGNAL, &(struct sigaction){ .sa_handler = interrupt }, NULL) == 0 &&
                      sigprocmask(SIG_UNBLOCK, &only, NULL) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
}

/* The timer repeats, as the first signal may come before the call has begun. */
static void set_timer(long period_ns)
{
    struct itimerspec times = { .it_interval.tv_nsec = period_ns, .it_value.tv_nsec = period_ns };
    int code = errno;

    if (has_timer)
        timer_settime(timer, 0, &times, NULL);
    errno = code;
}

ssize_t read_briefly(int fd, void *bytes, size_t len)
{
    set_timer(MOMENT_NS);
    ssize_t n = read(fd, bytes, len);
    set_timer(0);
    return n;
}

/* As write(), but gives up after a moment, with EINTR or a part. Safe in a signal handler. */
static ssize_t write_briefly(int fd, struct span bytes)
{
    /* The user may have no signals left for a timer. Then poll: a writable pipe takes PIPE_BUF bytes at once. */
    if (!has_timer && fd_poll(fd, POLLOUT, 0) == 0) {
        errno = EAGAIN;
        return -1;
    }
    set_timer(MOMENT_NS);
    ssize_t n = write(fd, bytes.data, has_timer ? bytes.len : MIN(bytes.len, PIPE_BUF));
    set_timer(0);
    return n;
}

/* A locale that names no character set, such as C, is common on terminals that have UTF-8. */
static bool has_eight_bit_locale(void)
{
    static const char *const names[] = { "LC_ALL", "LC_CTYPE", "LANG" };
    struct span locale = SPAN("");

    for (size_t i = 0; i < COUNT(names) && locale.len == 0; i++)
        locale = span_of(getenv(names[i]));
    return (span_has(locale, '.') || span_ends(locale, "@euro")) && !span_contains_nocase(locale, "utf");
}

void caller_output_open(struct caller_output *output, int fd, bool is_raw)
{
    *output = (struct caller_output){ .fd = fd, .is_terminal = isatty(fd) };
    output->is_filtered = output->is_terminal && !is_raw;
    output->filter.lexer.is_eight_bit = has_eight_bit_locale();
    caller_output_refresh(output);
    make_timer();
}

void caller_output_free(struct caller_output *output)
{
    terminal_filter_free(&output->filter);
    buf_free(&output->queue);
}

bool caller_output_is_shared(int fd, int other_fd)
{
    struct stat first, second;
    unsigned device, other_device;

    if (fstat(fd, &first) == 0 && fstat(other_fd, &second) == 0 && first.st_dev == second.st_dev &&
        first.st_ino == second.st_ino)
        return true;
    /* Either descriptor may be /dev/tty, whose inode is not that of the real terminal, so compare the devices. */
    return isatty(fd) && isatty(other_fd) && ioctl(fd, TIOCGDEV, &device) == 0 &&
           ioctl(other_fd, TIOCGDEV, &other_device) == 0 && device == other_device;
}

void caller_output_refresh(struct caller_output *output)
{
    struct winsize size;
    struct termios modes;

    if (output->is_terminal && ioctl(output->fd, TIOCGWINSZ, &size) == 0)
        terminal_filter_resize(&output->filter, size.ws_row, size.ws_col);
    if (output->is_terminal && tcgetattr(output->fd, &modes) == 0)
        output->filter.needs_cr = !(modes.c_oflag & OPOST);
}

static size_t write_some(struct caller_output *output, struct span bytes)
{
    ssize_t n = bytes.len && !output->failure ? write_briefly(output->fd, bytes) : 0;

    if (n < 0 && !errno_is_transient(errno))
        output->failure = errno;
    return output->failure ? bytes.len : (size_t)MAX(n, 0);
}

static void write_queue(struct caller_output *output)
{
    /* After a failed allocation the queue may end within an escape sequence, so none of it may be written. */
    if (output->queue.failed && !output->failure)
        output->failure = ENOMEM;
    buf_consume(&output->queue, write_some(output, buf_span(&output->queue)));
}

size_t caller_output_write(struct caller_output *output, struct span guests_bytes)
{
    struct span piece = span_head(guests_bytes, PIECE_BYTES);

    write_queue(output);
    if (caller_output_is_behind(output))
        return 0;

    size_t taken = output->is_filtered ? piece.len : write_some(output, guests_bytes);
    if (output->is_filtered) {
        terminal_filter_pass(&output->filter, piece, &output->queue);
        write_queue(output);
    }
    output->has_lost_output |= output->failure && guests_bytes.len;
    return taken;
}

void caller_output_say(struct caller_output *output, const char *line)
{
    if (!line[0] || buf_len(&output->queue) > QUEUE_MAX_BYTES)
        return;
    caller_output_refresh(output);
    if (output->is_filtered)
        terminal_filter_say(&output->filter, span_of(line), &output->queue);
    else
        buf_printf(&output->queue, "%s%s", line, output->filter.needs_cr ? "\r\n" : "\n");
}

/* Playback. */

static void reset_screens(void)
{
    FOR_EACH (struct screen, screen, screens, COUNT(screens)) {
        struct span rest = buf_span(&screen->output.queue);

        if (screen->output.failure || (rest.len && write_briefly(screen->output.fd, rest) != (ssize_t)rest.len))
            continue;
        if (buf_len(&screen->reset))
            write_briefly(screen->output.fd, buf_span(&screen->reset));
    }
}

static void end_by_signal(int number)
{
    caught_signal = number;
    if (is_printing)
        return;
    reset_screens();
    signal(number, SIG_DFL);
    raise(number);
}

static void print_on(struct screen *screen, struct span bytes)
{
    struct caller_output *output = &screen->output;

    is_printing = true;
    while ((bytes.len || caller_output_is_behind(output)) && !caught_signal) {
        fd_poll(output->fd, POLLOUT, SIGNAL_CHECK_MS);
        bytes = span_skip(bytes, caller_output_write(output, bytes));
    }
    buf_clear(&screen->reset);
    modes_undo_all(&output->filter.modes, &screen->reset);
    is_printing = false;
    if (caught_signal)
        end_by_signal(caught_signal);
}

void playback_begin(void)
{
    struct sigaction before;

    caller_output_open(&screens[0].output, STDOUT_FILENO, false);
    caller_output_open(&screens[1].output, STDERR_FILENO, false);
    is_one_screen = caller_output_is_shared(STDOUT_FILENO, STDERR_FILENO);
    for (size_t i = 0; i < COUNT(ending_signals); i++)
        if (sigaction(ending_signals[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(ending_signals[i], &(struct sigaction){ .sa_handler = end_by_signal }, NULL);
}

int playback_print(void *context, int stream, const void *bytes, size_t len)
{
    struct screen *screen = &screens[stream == STDERR_FILENO && !is_one_screen];

    if (!screen->output.is_filtered || len == 0)
        return print_bytes(context, stream, bytes, len);
    print_on(screen, span_make(bytes, len));
    return screen->output.failure != 0;
}

void playback_end(void)
{
    FOR_EACH (struct screen, screen, screens, COUNT(screens)) {
        is_printing = true;
        terminal_filter_reset(&screen->output.filter, &screen->output.queue);
        print_on(screen, SPAN(""));
    }
}
