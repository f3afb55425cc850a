/* How a named sandbox fares: `stats`, `logs` and `events`. */
#include "base/json_writer.h"
#include "base/text.h"
#include "lib/builtin.h"
#include "lib/sandbox.h"
#include "lib/show.h"
#include "proto/agent_frames.h"
#include "store/journal.h"

#define USAGE_BYTES 24

struct journal_reading {
    hushbox_reader *reader;
    void *context;
    unsigned flags;
};

int hushbox_sandbox_stats(struct hushbox_sandbox *sandbox, unsigned flags, char **text, struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_BUF struct buf usage = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct show show = { &out, flags & HUSHBOX_JSON };
    int r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_USAGE, NULL }, false, inner(error));

    if (r < 0)
        return r;
    r = fd_read_all(builtin.out_fd, &usage, USAGE_BYTES);
    if ((r = builtin_finish(&builtin, r < 0 ? error_set(inner(error), r, "hear from the sandbox") : 0, inner(error))) <
        0)
        return r;

    struct builtin_usage used;
    if ((r = builtin_usage_get(buf_span(&usage), &used)) < 0)
        return error_set(inner(error), r, "hear from the sandbox");
    show_text(&show, "name", sandbox->name);
    show_number(&show, "processes", used.processes);
    show_number(&show, "memory_bytes", used.resident_bytes);
    show_number(&show, "cpu_ms", used.cpu_ms);
    show_end(&show);
    return lib_give_text(&out, text, inner(error));
}

static int pass_on(const struct journal_reading *reading, int stream, const struct buf *bytes)
{
    if (bytes->failed)
        return -ENOMEM;
    return reading->reader(reading->context, stream, buf_string(bytes), buf_len(bytes)) != 0 ? -ECANCELED : 0;
}

/* The length of a sequence that only sets colours, or 0. */
static size_t colour_len(struct span text)
{
    size_t len = span_starts(text, "\x1b[") ? 2 : 0;

    while (len && len < text.len && ascii_in(text.data[len], "0123456789;"))
        len++;
    return len && len < text.len && text.data[len] == 'm' ? len + 1 : 0;
}

/* Line ends and tabs stay, and colours go. */
static void add_plain_lines(struct buf *out, struct span text)
{
    while (text.len) {
        struct span run = span_until(text, "\n\t\r\x1b");
        size_t dropped = span_starts(text, "\r\n") ? 1 : colour_len(text);

        if (!dropped && ascii_in(text.data[0], "\n\t"))
            buf_add_char(out, text.data[0]);
        else if (!dropped)
            text_add_plain(out, run.len ? run : span_head(text, 1));
        text = span_skip(text, dropped ? dropped : MAX(run.len, 1));
    }
}

static int visit_output(void *context, int stream, uint64_t wall_ms, struct span bytes)
{
    const struct journal_reading *reading = context;
    AUTO_BUF struct buf out = { 0 };

    (void)wall_ms;
    (reading->flags & HUSHBOX_PLAIN ? add_plain_lines : buf_add)(&out, bytes);
    return pass_on(reading, stream, &out);
}

static int visit_event(void *context, int stream, uint64_t wall_ms, struct span bytes)
{
    const struct journal_reading *reading = context;
    struct span message = bytes, event = span_next(&message, ' ');
    AUTO_BUF struct buf line = { 0 };

    if (bytes.len && (reading->flags & HUSHBOX_JSON)) {
        struct json_writer json = { &line };

        json_begin_object(&json, NULL);
        json_add_time(&json, "time", wall_ms);
        json_add_span(&json, "event", event);
        json_add_span(&json, "message", message);
        json_end(&json);
    } else if (bytes.len) {
        text_add_time(&line, wall_ms);
        buf_add_char(&line, ' ');
        text_add_plain(&line, span_trim(bytes));
        buf_add_char(&line, '\n');
    }
    return pass_on(reading, stream, &line);
}

static int read_journal(const struct hushbox_sandbox *sandbox, const char *name, journal_visitor *visit,
                        struct journal_reading reading, struct error *error)
{
    int r = sandbox->folder_fd < 0
                ? 0
                : journal_read(sandbox->folder_fd, name, reading.flags & HUSHBOX_FOLLOW, visit, &reading);

    return r < 0 && r != -ECANCELED ? error_set(error, r, "read the %s of '%s'", name, sandbox->name) : 0;
}

int hushbox_sandbox_logs(struct hushbox_sandbox *sandbox, unsigned flags, hushbox_reader *reader, void *context,
                         struct hushbox_error *error)
{
    return read_journal(sandbox, JOURNAL_LOG, visit_output, (struct journal_reading){ reader, context, flags },
                        inner(error));
}

int hushbox_sandbox_events(struct hushbox_sandbox *sandbox, unsigned flags, hushbox_reader *reader, void *context,
                           struct hushbox_error *error)
{
    return read_journal(sandbox, JOURNAL_EVENTS, visit_event, (struct journal_reading){ reader, context, flags },
                        inner(error));
}
