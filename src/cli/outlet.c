#include "cli/outlet.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define MOMENT_NS 100000000L
/* Nobody else sends this one, and by default it is ignored. */
#define TIMER_SIGNAL SIGURG
/* Of a guest's bytes, filtered at once. Few, since even a slow terminal has to take them before it can be reset. */
#define PIECE_BYTES (4 * KIB)
/* A guest can cause lines without end. Past this, those that nobody reads are dropped. */
#define QUEUE_MAX_BYTES (1 * MIB)

static timer_t timer;
static bool has_timer;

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

/* It repeats, as the first signal may come before the call has begun. */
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

ssize_t write_briefly(int fd, struct span bytes)
{
    /* The user may have no signals left for a timer. A pipe that polls as writable takes this much at once. */
    if (!has_timer && poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, 0) == 0) {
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

void outlet_open(struct outlet *outlet, int fd, bool is_raw)
{
    *outlet = (struct outlet){ .fd = fd, .is_terminal = isatty(fd) };
    outlet->is_filtered = outlet->is_terminal && !is_raw;
    outlet->filter.lexer.is_eight_bit = has_eight_bit_locale();
    outlet_look(outlet);
    make_timer();
}

void outlet_free(struct outlet *outlet)
{
    terminal_filter_free(&outlet->filter);
    buf_free(&outlet->queue);
}

bool outlet_is_shared(int fd, int other_fd)
{
    struct stat first, second;
    unsigned device, other_device;

    if (fstat(fd, &first) == 0 && fstat(other_fd, &second) == 0 && first.st_dev == second.st_dev &&
        first.st_ino == second.st_ino)
        return true;
    /* One of them may be /dev/tty. */
    return isatty(fd) && isatty(other_fd) && ioctl(fd, TIOCGDEV, &device) == 0 &&
           ioctl(other_fd, TIOCGDEV, &other_device) == 0 && device == other_device;
}

void outlet_look(struct outlet *outlet)
{
    struct winsize size;
    struct termios modes;

    if (outlet->is_terminal && ioctl(outlet->fd, TIOCGWINSZ, &size) == 0)
        terminal_filter_resize(&outlet->filter, size.ws_row, size.ws_col);
    if (outlet->is_terminal && tcgetattr(outlet->fd, &modes) == 0)
        outlet->filter.needs_cr = !(modes.c_oflag & OPOST);
}

static size_t write_some(struct outlet *outlet, struct span bytes)
{
    ssize_t n = bytes.len && !outlet->failure ? write_briefly(outlet->fd, bytes) : 0;

    if (n < 0 && errno != EINTR && errno != EAGAIN)
        outlet->failure = errno;
    return outlet->failure ? bytes.len : (size_t)MAX(n, 0);
}

static void write_queue(struct outlet *outlet)
{
    /* What a failed allocation leaves may end within a sequence. */
    if (outlet->queue.failed && !outlet->failure)
        outlet->failure = ENOMEM;
    buf_consume(&outlet->queue, write_some(outlet, buf_span(&outlet->queue)));
}

size_t outlet_write(struct outlet *outlet, struct span guests_bytes)
{
    struct span piece = span_head(guests_bytes, PIECE_BYTES);

    write_queue(outlet);
    if (outlet_is_behind(outlet))
        return 0;

    size_t taken = outlet->is_filtered ? piece.len : write_some(outlet, guests_bytes);
    if (outlet->is_filtered) {
        terminal_filter_pass(&outlet->filter, piece, &outlet->queue);
        write_queue(outlet);
    }
    outlet->has_lost_output |= outlet->failure && guests_bytes.len;
    return taken;
}

void outlet_say(struct outlet *outlet, const char *line)
{
    if (!line[0] || buf_len(&outlet->queue) > QUEUE_MAX_BYTES)
        return;
    outlet_look(outlet);
    if (outlet->is_filtered)
        terminal_filter_say(&outlet->filter, span_of(line), &outlet->queue);
    else
        buf_printf(&outlet->queue, "%s%s", line, outlet->filter.needs_cr ? "\r\n" : "\n");
}
