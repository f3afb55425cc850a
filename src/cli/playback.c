#include "cli/playback.h"

#include "cli/cli.h"
#include "cli/outlet.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

static const int ending_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE };

static struct screen {
    struct outlet outlet;
    struct buf reset; /* made ahead, since a signal handler cannot allocate */
} screens[2];
static bool is_one_screen;
static volatile sig_atomic_t is_printing, caught_signal;

static void reset_screens(void)
{
    for (struct screen *screen = screens; screen < screens + COUNT(screens); screen++) {
        struct span rest = buf_span(&screen->outlet.queue);

        if (screen->outlet.failure || (rest.len && write_briefly(screen->outlet.fd, rest) != (ssize_t)rest.len))
            continue;
        if (buf_len(&screen->reset))
            write_briefly(screen->outlet.fd, buf_span(&screen->reset));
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

static void wait_for_room(int fd)
{
    static const int moment_ms = 100;

    poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, moment_ms);
}

static void print_on(struct screen *screen, struct span bytes)
{
    struct outlet *outlet = &screen->outlet;

    is_printing = true;
    while ((bytes.len || outlet_is_behind(outlet)) && !caught_signal) {
        wait_for_room(outlet->fd);
        bytes = span_skip(bytes, outlet_write(outlet, bytes));
    }
    buf_clear(&screen->reset);
    modes_undo_all(&outlet->filter.modes, &screen->reset);
    is_printing = false;
    if (caught_signal)
        end_by_signal(caught_signal);
}

void playback_begin(void)
{
    struct sigaction before;

    outlet_open(&screens[0].outlet, STDOUT_FILENO, false);
    outlet_open(&screens[1].outlet, STDERR_FILENO, false);
    is_one_screen = outlet_is_shared(STDOUT_FILENO, STDERR_FILENO);
    for (size_t i = 0; i < COUNT(ending_signals); i++)
        if (sigaction(ending_signals[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(ending_signals[i], &(struct sigaction){ .sa_handler = end_by_signal }, NULL);
}

int playback_print(void *context, int stream, const void *bytes, size_t len)
{
    struct screen *screen = &screens[stream == STDERR_FILENO && !is_one_screen];

    if (!screen->outlet.is_filtered || len == 0)
        return print_bytes(context, stream, bytes, len);
    print_on(screen, span_make(bytes, len));
    return screen->outlet.failure != 0;
}

void playback_end(void)
{
    for (struct screen *screen = screens; screen < screens + COUNT(screens); screen++) {
        is_printing = true;
        terminal_filter_reset(&screen->outlet.filter, &screen->outlet.queue);
        print_on(screen, SPAN(""));
    }
}
