#include "cli/print.h"

#include "base/fd.h"
#include "base/json_writer.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define BARS_MAX 12
#define BAR_COLUMNS 30

/* The bars that are on the screen, the lowest last. */
static struct {
    char label[24];
    bool is_done;
} bars[BARS_MAX];
static int bar_count;
static int output_errno;

int report_fd = -1;

/* `code` is negative for an error, and otherwise 0. Messages are plain text already. */
static void format_report(const struct hushbox_event *event, int code, struct buf *line)
{
    struct json_writer json = { line, .keeps_utf8 = true };
    const char *kind = event->kind == HUSHBOX_EVENT_ENDED     ? "ended"
                       : event->kind == HUSHBOX_EVENT_WARNING ? "warning"
                                                              : "notice";

    json_begin_object(&json, NULL);
    json_add_string(&json, "event", code ? "error" : kind);
    if (code)
        json_add_string(&json, "code", hushbox_error_code(code));
    if (event->kind == HUSHBOX_EVENT_ENDED) {
        json_add_int(&json, "exit_code", event->exit_code);
        json_add_string(&json, "reason", hushbox_reason_name(event->reason));
    }
    json_add_string(&json, "message", event->message);
    json_end(&json);
    buf_truncate(line, line->failed ? 0 : buf_len(line) - strlen("\n"));
}

void format_event(const struct hushbox_event *event, struct buf *line)
{
    if (report_fd >= 0)
        format_report(event, 0, line);
    else if (event->message[0])
        buf_printf(line, "hushbox: %s", event->message);
}

/* Without memory for the JSON, the message still reaches stderr. */
static void print_line(const struct hushbox_event *event, int code)
{
    AUTO_BUF struct buf line = { 0 };

    if (report_fd >= 0)
        format_report(event, code, &line);
    if (buf_len(&line))
        dprintf(report_fd, "%s\n", buf_string(&line));
    else if (event->message[0])
        fprintf(stderr, "hushbox: %s\n", event->message);
    bar_count = 0;
}

void say(const struct hushbox_event *event)
{
    print_line(event, 0);
}

static int fail(int r, const char *message)
{
    print_line(&(struct hushbox_event){ HUSHBOX_EVENT_WARNING, message }, r);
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

static bool print_now(FILE *file, const void *bytes, size_t len)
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
        return fd_poll(report_fd, 0, 0) > 0;
    return !print_now(stream == STDERR_FILENO ? stderr : stdout, bytes, len);
}

int finish(struct invocation *invocation, int r)
{
    AUTO_FREE char *text = TAKE(invocation->text);
    struct span result = span_of(r >= 0 ? text : NULL);

    if (!print_now(stdout, result.data, result.len) || ferror(stdout))
        return refuse("cannot write the output: %s", strerror(output_errno ? output_errno : EIO));
    return r < 0 ? fail(r, invocation->error.message) : EXIT_SUCCESS;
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
            filled, full, (double)event->done_bytes / (double)MIB, bar_count - at);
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
        fprintf(stderr, "hushbox: %s: %.1f MiB done\n", event->message, (double)event->done_bytes / (double)MIB);
}
