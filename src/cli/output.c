/* Results, errors, notices and progress bars. */
#include "cli/cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BARS_MAX 12
#define BAR_COLUMNS 30
#define MIB 1048576.0

/* The bars that are on the screen, the lowest last. */
static struct {
    char label[24];
    bool is_done;
} bars[BARS_MAX];
static int bar_count;

int refuse(const char *format, ...)
{
    char message[sizeof(struct hushbox_error)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fprintf(stderr, "hushbox: %s\n", message);
    bar_count = 0;
    return HUSHBOX_EXIT_REFUSED;
}

int finish(const struct invocation *invocation, int r)
{
    if (fflush(stdout) != 0)
        return refuse("cannot write the output: %s", strerror(errno));
    return r < 0 ? refuse("%s", invocation->error.message) : EXIT_SUCCESS;
}

int finish_with_text(const struct invocation *invocation, int r, char **text)
{
    if (r >= 0)
        fputs(*text, stdout);
    free(*text);
    *text = NULL;
    return finish(invocation, r);
}

static void draw_bar(const struct hushbox_event *event, bool is_done)
{
    static const char full[] = "##############################";
    int at = 0, filled = is_done              ? BAR_COLUMNS
                         : event->total_bytes ? (int)(event->done_bytes * BAR_COLUMNS / event->total_bytes)
                                              : 0;

    while (at < bar_count && strncmp(bars[at].label, event->message, sizeof(bars[at].label) - 1) != 0)
        at++;
    if (at == BARS_MAX)
        for (at = 0; at + 1 < BARS_MAX && !bars[at].is_done;)
            at++;
    if (at == bar_count) {
        bar_count++;
        fputc('\n', stderr);
    }
    snprintf(bars[at].label, sizeof(bars[at].label), "%s", event->message);
    bars[at].is_done = is_done;
    fprintf(stderr, "\x1b[%dA\r%-23s [%-*.*s] %7.1f MiB\x1b[K\x1b[%dB\r", bar_count - at, bars[at].label, BAR_COLUMNS,
            filled, full, (double)event->done_bytes / MIB, bar_count - at);
}

void print_event(void *context, const struct hushbox_event *event)
{
    const struct invocation *invocation = context;
    const char *terminal = getenv("TERM");
    bool is_done = event->total_bytes && event->done_bytes >= event->total_bytes;

    if (event->kind != HUSHBOX_EVENT_WARNING && invocation->spec && hushbox_spec_get(invocation->spec, "quiet"))
        return;
    if (event->kind != HUSHBOX_EVENT_PROGRESS)
        refuse("%s", event->message);
    else if (isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0))
        draw_bar(event, is_done);
    else if (is_done)
        refuse("%s: %.1f MiB done", event->message, (double)event->done_bytes / MIB);
}
