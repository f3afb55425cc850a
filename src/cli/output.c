/* Results, errors, notices and progress bars. */
#include "cli/cli.h"

#include <errno.h>
#include <poll.h>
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
static int output_errno;

int report_fd = -1;

/* Messages are plain text already, so two characters are all that JSON needs escaped. */
static void format_report(const char *event, const char *more, const char *message, char *line)
{
    char escaped[2 * sizeof(struct hushbox_error)];
    size_t len = 0;

    for (; *message && len + 2 < sizeof(escaped); message++) {
        if (*message == '"' || *message == '\\')
            escaped[len++] = '\\';
        escaped[len++] = *message;
    }
    snprintf(line, EVENT_LINE_MAX_BYTES, "{\"event\": \"%s\"%s, \"message\": \"%.*s\"}", event, more, (int)len,
             escaped);
}

void format_event(const struct hushbox_event *event, char *line)
{
    const char *kind = event->kind == HUSHBOX_EVENT_ENDED     ? "ended"
                       : event->kind == HUSHBOX_EVENT_WARNING ? "warning"
                                                              : "notice";
    char more[64] = "";

    line[0] = '\0';
    if (event->kind == HUSHBOX_EVENT_ENDED)
        snprintf(more, sizeof(more), ", \"exit_code\": %d, \"reason\": \"%s\"", event->exit_code,
                 hushbox_reason_name(event->reason));
    if (report_fd >= 0)
        format_report(kind, more, event->message, line);
    else if (event->message[0])
        snprintf(line, EVENT_LINE_MAX_BYTES, "hushbox: %s", event->message);
}

static void print_line(const char *line)
{
    if (report_fd >= 0)
        dprintf(report_fd, "%s\n", line);
    else if (line[0])
        fprintf(stderr, "%s\n", line);
    bar_count = 0;
}

void say(const struct hushbox_event *event)
{
    char line[EVENT_LINE_MAX_BYTES];

    format_event(event, line);
    print_line(line);
}

static int fail(int r, const char *message)
{
    char more[64], line[EVENT_LINE_MAX_BYTES];

    snprintf(more, sizeof(more), ", \"code\": \"%s\"", hushbox_error_code(r));
    if (report_fd >= 0)
        format_report("error", more, message, line);
    else
        format_event(&(struct hushbox_event){ HUSHBOX_EVENT_WARNING, message }, line);
    print_line(line);
    return HUSHBOX_EXIT_REFUSED;
}

int refuse(const char *format, ...)
{
    char message[sizeof(struct hushbox_error)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    return fail(-EINVAL, message);
}

bool print_now(FILE *file, const void *bytes, size_t len)
{
    if (!output_errno && (fwrite(bytes, 1, len, file) != len || fflush(file) != 0))
        output_errno = errno;
    return !output_errno;
}

int print_bytes(void *context, int stream, const void *bytes, size_t len)
{
    (void)context;
    /* Nothing has come, so no write will tell that the program which started us has gone. */
    if (len == 0)
        return poll(&(struct pollfd){ .fd = report_fd }, 1, 0) > 0;
    return !print_now(stream == STDERR_FILENO ? stderr : stdout, bytes, len);
}

int finish(const struct invocation *invocation, int r)
{
    if (!print_now(stdout, "", 0) || ferror(stdout))
        return refuse("cannot write the output: %s", strerror(output_errno ? output_errno : EIO));
    return r < 0 ? fail(r, invocation->error.message) : EXIT_SUCCESS;
}

int print_and_free(int r, char **text)
{
    if (r >= 0)
        print_now(stdout, *text, strlen(*text));
    free(*text);
    *text = NULL;
    return r;
}

int finish_with_text(const struct invocation *invocation, int r, char **text)
{
    return finish(invocation, print_and_free(r, text));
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
        say(event);
    else if (report_fd < 0 && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0))
        draw_bar(event, is_done);
    else if (report_fd < 0 && is_done)
        fprintf(stderr, "hushbox: %s: %.1f MiB done\n", event->message, (double)event->done_bytes / MIB);
}
