#include "cli/playback.h"

#include "base/fd.h"
#include "cli/caller_output.h"
#include "cli/print.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define SIGNAL_CHECK_MS 100

static const int ending_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE };

static struct screen {
    struct caller_output output;
    struct buf reset; /* made ahead, since a signal handler cannot allocate */
} screens[2];
static bool is_one_screen;
static volatile sig_atomic_t is_printing, caught_signal;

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
