/* What is in the store, and how a sandbox fares: `ls`, `inspect`, `stats`, `logs` and `events`. No value is shown. */
#include "base/text.h"
#include "base/tree.h"
#include "lib/process.h"
#include "lib/show.h"
#include "lib/stored_spec.h"
#include "lib/volumes.h"
#include "store/journal.h"
#include "store/output.h"
#include "store/status.h"

#define USAGE_BYTES 24

enum sandbox_state {
    STATE_STOPPED,
    STATE_STARTING,
    STATE_RUNNING,
};

static const char *const state_names[] = {
    [STATE_STOPPED] = "stopped",
    [STATE_STARTING] = "starting",
    [STATE_RUNNING] = "running",
};

struct sandbox_facts {
    enum sandbox_state state;
    struct status status;
    struct strv labels;
};

struct journal_reading {
    hushbox_reader *reader;
    void *context;
    unsigned flags;
};

static void facts_free(struct sandbox_facts *facts)
{
    status_free(&facts->status);
    strv_free(&facts->labels);
}

static int read_state(int folder_fd, struct sandbox_facts *out)
{
    /* Test the locks before reading the status, so that a keeper seen as started has also written its status. */
    int is_locked = folder_fd < 0 ? 0 : folder_test_lock(folder_fd, LOCK_RUNNING);
    int has_started = is_locked > 0 ? folder_test_lock(folder_fd, LOCK_STARTED) : is_locked;
    int r = has_started < 0 ? has_started : status_read(folder_fd, &out->status);

    /* A status with an end is the last run's: the keeper was started for the files alone, or has only just begun. */
    if (is_locked && !out->status.ended_ms)
        out->state = has_started ? STATE_RUNNING : STATE_STARTING;
    if (out->state != STATE_RUNNING) {
        strv_free(&out->status.ports);
        out->status.instance[0] = '\0';
    }
    return r;
}

static int gather(const struct store *store, const struct item *item, struct sandbox_facts *out, struct error *error)
{
    AUTO_CLOSE int folder_fd = tree_open_folder(store->folders_fd, item->folder);
    AUTO_STRV struct strv labels = { 0 };
    int r = folder_fd < 0 && errno_is_scarcity(-folder_fd) ? folder_fd : read_state(folder_fd, out);

    /* A sandbox whose files are damaged is still listed. */
    if (errno_is_scarcity(-r))
        return error_set(error, r, "read the state of '%s'", item->name);
    stored_get_option(item, OPTION_LABEL, &labels);
    return strv_set_all(&out->labels, &labels) < 0 ? error_memory(error) : 0;
}

static void show_facts(struct show *show, const struct item *item, const struct sandbox_facts *facts)
{
    show_text(show, "name", item->name);
    show_text(show, "state", state_names[facts->state]);
    show_text(show, "image", strv_get(&item->fields, "option.image"));
    show_text(show, "from", strv_get(&item->fields, "option.from"));
    show_time(show, "created", item->created_ms);
    show_time(show, "started", facts->status.started_ms);
    show_time(show, "stopped", facts->status.ended_ms);
    if (facts->state != STATE_STOPPED)
        show_text(show, "exit_code", NULL);
    else
        show_number(show, "exit_code", (uint64_t)facts->status.exit_code);
    show_text(show, "reason", facts->state != STATE_STOPPED ? NULL : output_reason_name(facts->status.reason));
    show_list(show, "ports", &facts->status.ports);
    show_map(show, "labels", &facts->labels);
}

static int add_sandbox(struct show_table *table, const struct store *store, const struct item *item, const char *label,
                       struct error *error)
{
    const char *image = strv_get(&item->fields, "option.image"), *snapshot = strv_get(&item->fields, "option.from");
    AUTO(facts_free) struct sandbox_facts facts = { 0 };
    AUTO_BUF struct buf ports = { 0 };
    int r = gather(store, item, &facts, error);

    if (r < 0 || (label && (strchr(label, '=') ? !strv_has(&facts.labels, label) : !strv_get(&facts.labels, label))))
        return r;

    struct show row = table_row(table);
    show_facts(&row, item, &facts);
    table_cell(table, "%s", item->name);
    if (facts.state != STATE_STOPPED)
        table_cell(table, "%s", state_names[facts.state]);
    else if (facts.status.ended_ms)
        table_cell(table, "stopped (%d)", facts.status.exit_code);
    else
        table_cell(table, "stopped (killed)");
    table_cell(table, "%s", image ? image : snapshot ? snapshot : "-");
    table_cell_age(table, item->created_ms);
    strv_join(&facts.status.ports, " ", &ports);
    table_cell(table, "%s", buf_string(&ports));
    return ports.failed ? error_memory(error) : 0;
}

static void add_image(struct show_table *table, const struct item *item)
{
    struct show row = table_row(table);

    show_text(&row, "name", item->name);
    show_text(&row, "digest", item->kind == ITEM_IMAGE ? strv_get(&item->fields, "digest") : NULL);
    show_number(&row, "layers", item->layer_count);
    show_number(&row, "size", item_bytes(item));
    show_time(&row, "created", item->created_ms);
    table_cell(table, "%s", item->name);
    table_cell(table, "%zu", item->layer_count);
    table_cell_size(table, item_bytes(item));
    table_cell_age(table, item->created_ms);
}

static int list_items(enum item_kind kind, const char *label, unsigned flags, struct buf *out, struct error *error)
{
    AUTO_TABLE struct show_table table =
        table_begin(flags, kind == ITEM_SANDBOX ? "NAME,STATE,IMAGE,CREATED,PORTS" : "NAME,LAYERS,SIZE,STORED");
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_STRV struct strv names = { 0 };
    int r = lib_open_store(&store, error);

    if (r < 0)
        return r;
    store_sweep(&store, NULL);
    r = item_list_names(&store, kind, &names, error);
    /* An item may be removed between the listing and the reading. */
    for (size_t i = 0; i < names.count && (r == 0 || r == -ENOENT); i++) {
        AUTO_ITEM struct item item = { 0 };

        if ((r = item_get(&store, kind, names.items[i], &item, NULL, error)) == 0 && kind == ITEM_SANDBOX)
            r = add_sandbox(&table, &store, &item, label, error);
        else if (r == 0)
            add_image(&table, &item);
    }
    table_end(&table, out);
    return r == -ENOENT ? 0 : r;
}

int hushbox_list(enum hushbox_kind kind, const char *label, unsigned flags, char **text, struct hushbox_error *error)
{
    enum item_kind stored = kind == HUSHBOX_IMAGE      ? ITEM_IMAGE
                            : kind == HUSHBOX_SNAPSHOT ? ITEM_SNAPSHOT
                                                       : ITEM_SANDBOX;
    AUTO_BUF struct buf out = { 0 };
    int r = kind == HUSHBOX_VOLUME ? volumes_list(flags, &out, inner(error))
                                   : list_items(stored, label, flags, &out, inner(error));

    return r < 0 ? r : lib_give_text(&out, text, inner(error));
}

/* Leaves out the values of variables, and the text of a cmd: source, which may hold one. */
static void show_option(struct show *show, const struct item *item, enum option_id id)
{
    const struct hushbox_option *option = &option_table[id];
    AUTO_STRV struct strv values = { 0 };
    AUTO_STRV struct strv shown = { 0 };

    stored_get_option(item, id, &values);
    for (size_t i = 0; i < values.count; i++) {
        struct span value = span_of(values.items[i]), name = span_until(value, "=");
        struct span source = span_skip(value, name.len + 1);

        if (id == OPTION_ENV)
            strv_add(&shown, name);
        else if (id == OPTION_SECRET_FROM && span_eat(&source, "cmd:"))
            strv_printf(&shown, "%.*s=cmd:...", SPAN_ARG(name));
        else
            strv_add(&shown, value);
    }
    show->out->failed |= values.failed || shown.failed;
    if (option->flags & HUSHBOX_OPTION_LIST)
        show_list(show, option->name, &shown);
    else
        show_text(show, option->name,
                  shown.count ? shown.items[0] : backend_default_option(strv_get(&item->fields, "option.backend"), id));
}

int hushbox_sandbox_inspect(struct hushbox_sandbox *sandbox, unsigned flags, char **text, struct hushbox_error *error)
{
    AUTO(facts_free) struct sandbox_facts facts = { 0 };
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    AUTO_STRV struct strv command = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct show show = { &out, flags & HUSHBOX_JSON };
    int r = sandbox_read(sandbox, &store, &item, NULL, inner(error));

    if (r < 0 || (r = gather(&store, &item, &facts, inner(error))) < 0)
        return r;
    show_facts(&show, &item, &facts);
    if (facts.state == STATE_RUNNING)
        show_number(&show, "keeper_pid", facts.status.pid);
    else
        show_text(&show, "keeper_pid", NULL);
    show_text(&show, "pod", facts.status.instance[0] ? facts.status.instance : NULL);
    strv_get_all(&item.fields, "command", &command);
    show_list(&show, "command", &command);
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (option_traits[id].is_stored && id != OPTION_IMAGE && id != OPTION_FROM && id != OPTION_LABEL)
            show_option(&show, &item, id);
    show_end(&show);
    return lib_give_text(&out, text, inner(error));
}

int hushbox_sandbox_stats(struct hushbox_sandbox *sandbox, unsigned flags, char **text, struct hushbox_error *error)
{
    AUTO_BUILTIN struct builtin builtin = BUILTIN_INIT;
    AUTO_BUF struct buf usage = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct show show = { &out, flags & HUSHBOX_JSON };
    struct builtin_usage used;
    int r = builtin_start(&builtin, sandbox, (const char *[]){ BUILTIN_USAGE, NULL }, false, inner(error));

    if (r < 0)
        return r;
    r = fd_read_all(builtin.out_fd, &usage, USAGE_BYTES);
    r = builtin_finish(&builtin, r < 0 ? error_set(inner(error), r, "hear from the sandbox") : 0, inner(error));
    if (r < 0)
        return r;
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
    struct span rest = span_skip(text, strlen("\x1b["));

    span_eat_all(&rest, "0123456789;");
    return span_starts(text, "\x1b[") && span_starts(rest, "m") ? text.len - rest.len + 1 : 0;
}

/* Appends text made plain, but keeps line ends and tabs, and drops the sequences that set colours. */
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
