#include "gateway/report.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/json_writer.h"
#include "base/process.h"
#include "credential/hook.h"
#include "proto/gateway_messages.h"
#include "proto/message.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

/* Hashes of the lines already reported. A collision only means that a line may be reported again. */
#define SEEN_SLOTS 4096
#define AUDIT_MAX_PATH_BYTES 2048

#define FORMAT_INTO(array, format) \
    do { \
        va_list arguments; \
        va_start(arguments, format); \
        vsnprintf(array, sizeof(array), format, arguments); \
        va_end(arguments); \
    } while (0)

/* How often the audit file's name is checked if nothing hints at a change, as when a folder is renamed. */
#define AUDIT_CHECK_MS 1000
#define AUDIT_FINISH_MS 500

/*
 * Takes the lines of --audit, and never waits for a pipe. A regular file follows its name: once it has been rotated or
 * removed, the keeper opens the file that has the name now.
 */
struct audit_file {
    int fd;              /* -1 without --audit */
    struct event *event; /* waits for room in a pipe, or for a regular file's next check */
    struct buf backlog;
    bool is_regular;
    bool is_mid_line; /* the first line of the backlog is partly written */
    bool is_torn;     /* the file ends in part of a line */

    bool is_in_doubt; /* the file may have lost its name, so lines wait for the keeper's answer */
    int failure;      /* the file has been removed, and this errno says why no other could be made */
    uint64_t asked_ms;
    struct timespec checked_ctime;
};

struct allowance {
    uint64_t spent, since_ms;
    uint64_t missed;
};

struct report {
    struct audit_file audit_file;
    bool audit_is_broken;
    struct allowance notices, audit_lines;
    uint64_t seen[SEEN_SLOTS];
};

static void tell(enum gateway_type type, struct span text)
{
    message_send(PROCESS_CONTROL_FD, type, text, NULL, 0);
}

void report_ask_for(enum gateway_file which)
{
    tell(GATEWAY_OPEN, NUMBER32_BODY(which));
}

/* Writes line by line, so that the lines of sandboxes that share a pipe do not mix. */
static int flush_backlog(struct audit_file *file)
{
    while (buf_len(&file->backlog)) {
        struct span rest = buf_span(&file->backlog);
        struct span line = file->is_torn ? SPAN("\n") : span_head(rest, span_until(rest, "\n").len + 1);
        ssize_t n = write(file->fd, line.data, line.len);
        int r = n < 0 ? -errno : 0;

        if (r == -EAGAIN) {
            event_add(file->event, NULL);
        } else if (r < 0) {
            /* A full disk may take part of a line. The next record then starts a line of its own. */
            file->is_torn |= file->is_mid_line;
            file->is_mid_line = false;
            buf_clear(&file->backlog);
        } else if (!file->is_torn) {
            file->is_mid_line = (size_t)n < line.len;
            buf_consume(&file->backlog, (size_t)n);
        }
        if (r < 0)
            return r;
        file->is_torn = false;
    }
    return 0;
}

static void ask_keeper(struct audit_file *file)
{
    file->asked_ms = clock_now_ms();
    report_ask_for(FILE_AUDIT);
    if (file->is_in_doubt)
        event_add_ms(file->event, AUDIT_CHECK_MS);
}

static void on_audit_event(evutil_socket_t fd, short what, void *context)
{
    struct audit_file *file = context;

    (void)fd, (void)what;
    if (file->is_in_doubt)
        ask_keeper(file);
    else
        flush_backlog(file);
}

struct report *report_new(struct event_base *base, int audit_fd)
{
    AUTO_FREE struct report *report = calloc(1, sizeof(*report));
    struct stat status;

    if (!report)
        return NULL;

    struct audit_file *file = &report->audit_file;
    file->fd = audit_fd;
    if (audit_fd < 0)
        return TAKE(report);
    if (fstat(audit_fd, &status) < 0 || (!S_ISREG(status.st_mode) && fd_set_nonblocking(audit_fd) < 0))
        return NULL;
    file->is_regular = S_ISREG(status.st_mode);
    file->event =
        event_new(base, file->is_regular ? -1 : audit_fd, file->is_regular ? 0 : EV_WRITE, on_audit_event, file);
    /* The keeper has checked the name a moment ago, so the first line need not wait. */
    file->checked_ctime = status.st_ctim;
    return file->event ? TAKE(report) : NULL;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Detects rotation without the path, which may be out of reach: a write sets mtime and ctime, a rename only ctime. */
static void check_name(struct audit_file *file)
{
    struct stat status;

    if (file->is_in_doubt || fstat(file->fd, &status) < 0)
        return;
    file->is_in_doubt = status.st_nlink == 0 || (!is_same_time(status.st_ctim, status.st_mtim) &&
                                                 !is_same_time(status.st_ctim, file->checked_ctime));
    if (file->is_in_doubt)
        file->checked_ctime = status.st_ctim;
    if (file->is_in_doubt || !file->asked_ms || clock_is_due(file->asked_ms + AUDIT_CHECK_MS))
        ask_keeper(file);
}

/*
 * Returns 0, or a negative errno if the line is lost: -EAGAIN for a pipe that is full. Unless `is_urgent`, a line may
 * wait in the backlog for room in the pipe, within LIMIT_AUDIT_BACKLOG_BYTES.
 */
static int audit_file_write(struct audit_file *file, struct span line, bool is_urgent)
{
    if (file->is_regular)
        check_name(file);
    if (file->failure && is_urgent)
        return file->failure;
    if (buf_len(&file->backlog) + line.len > LIMIT_AUDIT_BACKLOG_BYTES)
        return -EAGAIN;
    buf_add(&file->backlog, line);
    if (file->backlog.failed) {
        file->backlog.failed = false;
        return -ENOMEM;
    }

    int r = file->is_in_doubt ? 0 : flush_backlog(file);
    if (r != -EAGAIN)
        return r;
    if (!is_urgent || buf_len(&file->backlog) < line.len)
        return 0;
    buf_truncate(&file->backlog, buf_len(&file->backlog) - line.len);
    return r;
}

void report_take_audit_file(struct gateway *gateway, int fd, int failure)
{
    struct audit_file *file = &gateway->report->audit_file;
    struct stat status;

    if (fd >= 0) {
        fd_close(&file->fd);
        file->fd = fd;
    }
    if (fstat(file->fd, &status) < 0)
        return;
    file->is_torn &= status.st_size != 0;
    /* If no new file could be opened, keep writing to the rotated one. Only a deleted file is a failure. */
    file->failure = status.st_nlink == 0 ? failure : 0;
    file->is_in_doubt = file->failure != 0;
    if (!file->is_in_doubt)
        flush_backlog(file);
}

/* Flushes the backlog, waiting up to AUDIT_FINISH_MS for a full pipe. Returns whether all lines were written. */
static bool audit_file_finish(struct audit_file *file)
{
    uint64_t deadline_ms = clock_now_ms() + AUDIT_FINISH_MS;
    int r;

    while ((r = flush_backlog(file)) == -EAGAIN && !clock_is_due(deadline_ms))
        fd_poll(file->fd, POLLOUT, AUDIT_FINISH_MS / 10);
    return r == 0;
}

static bool spend(struct allowance *allowance, uint64_t burst, uint64_t per_second)
{
    uint64_t now_ms = clock_now_ms(), earned = (now_ms - allowance->since_ms) * per_second / 1000;

    if (earned) {
        allowance->spent -= MIN(allowance->spent, earned);
        allowance->since_ms = now_ms;
    }
    if (allowance->spent == burst) {
        allowance->missed++;
        return false;
    }
    allowance->spent++;
    return true;
}

static bool is_new(struct report *report, struct span text)
{
    uint64_t hash = span_hash(SPAN_HASH_START, text);
    uint64_t *slot = &report->seen[(hash >> 32) % SEEN_SLOTS];
    bool known = *slot == hash;
    *slot = hash;
    return !known;
}

void report_notice(struct gateway *gateway, const char *format, ...)
{
    char text[ERROR_MAX_BYTES];

    FORMAT_INTO(text, format);
    if (is_new(gateway->report, span_of(text)) &&
        spend(&gateway->report->notices, LIMIT_NOTICE_BURST, LIMIT_NOTICES_PER_SECOND))
        tell(GATEWAY_NOTICE, span_of(text));
}

void report_repeat(struct gateway *gateway)
{
    /* Most commands are refused nothing, and the table then stays untouched. */
    if (gateway->report->notices.since_ms)
        memset(gateway->report->seen, 0, sizeof(gateway->report->seen));
}

static struct json_writer begin_line(struct buf *line, const char *event)
{
    struct json_writer json = { line };

    json_begin_object(&json, NULL);
    json_add_time(&json, "time", clock_wall_ms());
    json_add_string(&json, "event", event);
    return json;
}

static void add_subject(struct json_writer *json, const struct query *query, bool allowed, const struct rule *rule)
{
    struct address_text address = query->address ? address_text(query->address) : (struct address_text){ "" };

    json_add_string(json, "host", query->to_host ? NAME_OF_HOST : query->name ? query->name : address.text);
    if (query->port)
        json_add_uint(json, "port", query->port);
    else
        json_add_string(json, "port", NULL);
    if (query->address)
        json_add_string(json, "address", address.text);
    json_add_string(json, "decision", allowed ? "allow" : "deny");
    json_add_string(json, "rule", rule ? rule->text : NULL);
    if (query->method) {
        json_add_string(json, "method", query->method);
        json_add_span(json, "path", span_head(buf_span(&query->path->strict), AUDIT_MAX_PATH_BYTES));
    }
}

/* `is_urgent` means that the audited action may go ahead only once the line is written. */
static bool write_line(struct report *report, struct json_writer *json, bool is_urgent)
{
    json_end(json);

    int r = json->out->failed ? -ENOMEM : audit_file_write(&report->audit_file, buf_span(json->out), is_urgent);
    if (r < 0 && !report->audit_is_broken) {
        struct error error;

        if (r == -EAGAIN)
            error_format(&error, 0, "the --audit pipe is full, so the network is closed until it is read");
        else
            error_format(&error, r, "write the --audit file, so the network is closed until it can be written again");
        tell(GATEWAY_WARNING, span_of(error.message));
    }
    if (r < 0 || is_urgent)
        report->audit_is_broken = r < 0;
    report->audit_lines.missed += r < 0;
    return r == 0;
}

static void audit_missed(struct report *report)
{
    AUTO_BUF struct buf line = { 0 };
    uint64_t missed = report->audit_lines.missed;

    if (missed == 0)
        return;

    struct json_writer json = begin_line(&line, "dropped");
    json_add_uint(&json, "count", missed);
    report->audit_lines.missed = write_line(report, &json, false) ? 0 : missed;
}

static bool audit(struct gateway *gateway, struct json_writer *json, bool is_urgent)
{
    struct report *report = gateway->report;

    if (!spend(&report->audit_lines, LIMIT_AUDIT_BURST, LIMIT_AUDIT_LINES_PER_SECOND)) {
        report_notice(gateway, "refused what cannot be audited: more than %d lines a second; slow down",
                      LIMIT_AUDIT_LINES_PER_SECOND);
        return false;
    }
    /* Count the missed lines only once the flood has let up, so that "dropped" lines do not add to the flood. */
    if (report->audit_lines.spent < LIMIT_AUDIT_BURST / 2 && !report->audit_is_broken)
        audit_missed(report);
    return write_line(report, json, is_urgent);
}

static bool is_audited(const struct gateway *gateway)
{
    return gateway->report->audit_file.fd >= 0;
}

bool report_explain(const struct record *record, struct buf *out)
{
    const struct query *query = record->query;
    struct query named = *query;

    named.name_is_claimed = false;
    buf_printf(out, "blocked %s%s", query->method ? query->method : "", query->method ? " " : "");
    policy_describe_target(&named, false, out);
    buf_add_string(out, ": ");
    if (record->reason) {
        buf_add_string(out, record->reason);
        return record->reason_advises_rule;
    }
    if (!query->name || !query->name_is_claimed || !query->address || record->decision.cause == CAUSE_DENY_RULE)
        return policy_explain(query, record->decision, out);
    buf_printf(out,
               "it was asked for at %s, which the guest did not get by looking that name up; to allow it, add "
               "--allow %s",
               address_text(query->address).text, query->name);
    return true;
}

static void learn(struct gateway *gateway, const struct record *record)
{
    const struct policy *policy = &gateway->spec.policy;
    AUTO_BUF struct buf rule = { 0 };

    /* --learn's catch-all rule is the last. Where a secret is bound, learn from requests, not from the connection. */
    if (!spec_get(&gateway->spec, OPTION_LEARN) || record->query->port == 0 ||
        (record->decision.has_secret && !record->query->method) ||
        record->decision.rule != &policy->rules[policy->rule_count - 1])
        return;
    policy_describe_target(record->query, true, &rule);
    if (is_new(gateway->report, buf_span(&rule)))
        tell(GATEWAY_LEARNED, buf_span(&rule));
}

bool report_decision(struct gateway *gateway, const struct record *record)
{
    bool allowed = decision_allows(record->decision) && !record->reason;
    AUTO_BUF struct buf why = { 0 };
    AUTO_BUF struct buf line = { 0 };

    if (allowed) {
        learn(gateway, record);
    } else {
        bool needs_update = report_explain(record, &why) && gateway->spec.storage.is_named;

        report_notice(gateway, "%s%s", buf_string(&why), needs_update ? " (with 'hushbox update')" : "");
    }
    if (!is_audited(gateway))
        return allowed;

    struct json_writer json = begin_line(&line, record->event);
    add_subject(&json, record->query, allowed, record->decision.rule);
    if (record->secrets && record->secrets->count)
        json_add_strv(&json, "secrets", record->secrets);
    if (!allowed)
        json_add_span(&json, "reason", buf_span(&why));
    return audit(gateway, &json, allowed) && allowed;
}

bool report_facts(struct gateway *gateway, const struct record *record, const struct hook_fact *facts, size_t count)
{
    AUTO_BUF struct buf line = { 0 };

    if (!is_audited(gateway))
        return true;

    struct json_writer json = begin_line(&line, record->event);
    add_subject(&json, record->query, !record->reason, record->decision.rule);
    for (size_t i = 0; i < count; i++)
        json_add_span(&json, facts[i].name, span_head(facts[i].text, AUDIT_MAX_PATH_BYTES));
    if (record->secrets && record->secrets->count)
        json_add_strv(&json, "secrets", record->secrets);
    if (record->reason)
        json_add_string(&json, "reason", record->reason);
    return audit(gateway, &json, !record->reason);
}

static void audit_problem(struct gateway *gateway, const char *event, const struct query *query, bool allowed,
                          const char *reason)
{
    AUTO_BUF struct buf line = { 0 };

    if (!is_audited(gateway))
        return;

    struct json_writer json = begin_line(&line, event);
    add_subject(&json, query, allowed, NULL);
    json_add_string(&json, "reason", reason);
    audit(gateway, &json, false);
}

void report_failure(struct gateway *gateway, const struct query *query, const char *format, ...)
{
    AUTO_BUF struct buf target = { 0 };
    char text[ERROR_MAX_BYTES];

    FORMAT_INTO(text, format);
    policy_describe_target(query, false, &target);
    report_notice(gateway, "%s is allowed, but %s", buf_string(&target), text);
    audit_problem(gateway, "error", query, true, text);
}

void report_connection_failure(const struct connection *connection, const char *format, ...)
{
    struct query query = destination_query(&connection->destination);
    char text[ERROR_MAX_BYTES];

    FORMAT_INTO(text, format);
    report_failure(connection->gateway, &query, "%s", text);
}

void report_limit(struct gateway *gateway, const char *format, ...)
{
    char text[ERROR_MAX_BYTES];

    FORMAT_INTO(text, format);
    report_notice(gateway, "%s", text);
    audit_problem(gateway, "limit", &(struct query){ 0 }, false, text);
}

void report_no_memory(struct gateway *gateway)
{
    report_limit(gateway, "cut a connection: the gateway is short of memory; free some on the host");
}

void report_no_descriptors(struct gateway *gateway)
{
    report_limit(gateway, "the gateway is out of descriptors; raise the hard limit that 'ulimit -Hn' shows");
}

void report_close(const struct connection *connection)
{
    struct query query = destination_query(&connection->destination);
    AUTO_BUF struct buf line = { 0 };

    if (!connection->was_dialled || !is_audited(connection->gateway))
        return;

    struct json_writer json = begin_line(&line, "close");
    add_subject(&json, &query, true, connection->decision.rule);
    json_add_uint(&json, "bytes_sent", connection->sent_bytes);
    json_add_uint(&json, "bytes_received", connection->received_bytes);
    audit(connection->gateway, &json, false);
}

void report_fatal(const char *text)
{
    tell(GATEWAY_FATAL, span_of(text));
    _exit(EXIT_FAILURE);
}

void report_finish(struct gateway *gateway)
{
    AUTO_BUF struct buf text = { 0 };

    for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry))
        report_close(each);
    if (is_audited(gateway)) {
        audit_missed(gateway->report);
        if (!audit_file_finish(&gateway->report->audit_file))
            tell(GATEWAY_WARNING, SPAN("the last lines of --audit could not be written; read its pipe to the end"));
    }
    if (gateway->report->notices.missed) {
        buf_printf(&text, "%" PRIu64 " more lines like these were left out; --audit FILE records them all",
                   gateway->report->notices.missed);
        tell(GATEWAY_NOTICE, buf_span(&text));
    }
    spec_forget_brokered(&gateway->spec);
    tell(GATEWAY_FINISHED, SPAN(""));
    _exit(EXIT_SUCCESS);
}
