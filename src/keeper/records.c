#include "keeper/records.h"

#include "backend/spec_rules.h"
#include "base/clock.h"
#include "base/fd.h"
#include "keeper/sandbox.h"
#include "spec/key_shapes.h"
#include "store/learn_file.h"
#include "store/output.h"
#include "store/run_record.h"
#include "store/store.h"
#include "workspace/paths/marks.h"
#include "workspace/record/held.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#define OUTPUT_MAX_MS 30000
#define OUTPUT_HASTY_MAX_MS 1000
#define LEARN_MAX_RULES 2000

/* Where a detached command's output is read for the log. */
struct tap {
    int fd, stream;
    poller_slot slot;
};

int records_open(struct sandbox *sandbox, struct control_run *run, struct error *error)
{
    struct guest *guest = &sandbox->guest;

    sandbox->records = (struct sandbox_records){
        .folder_fd = fd_take(&run->folder_fd),
        .running_fd = fd_take(&run->running_fd),
        .kept = run->holds,
        .log = JOURNAL_INIT(JOURNAL_LOG),
        .events = JOURNAL_INIT(JOURNAL_EVENTS),
        .learn_fd = fd_take(&run->learn_fd),
        .status_fd = fd_take(&run->status_fd),
    };
    run->holds = (struct fds){ 0 };
    guest->folders_fd = fd_take(&run->folders_fd);
    guest->has_disk = run->disk_fd >= 0;
    guest->data_fd = guest->has_disk ? run->disk_fd : sandbox->records.folder_fd;
    return guest->has_disk && fds_add(&sandbox->records.kept, fd_take(&run->disk_fd)) < 0 ? error_memory(error) : 0;
}

static bool keeps_records(const struct sandbox *sandbox)
{
    return sandbox->records.running_fd >= 0 && !(sandbox->launch.flags & LAUNCH_FILES_ONLY);
}

void records_event(struct sandbox *sandbox, const char *event, const char *format, ...)
{
    char text[ERROR_MAX_BYTES + 32];
    va_list arguments;

    if (!keeps_records(sandbox) || !sandbox->records.status.started_ms)
        return;

    size_t len = (size_t)snprintf(text, sizeof(text), "%s ", event);
    va_start(arguments, format);
    vsnprintf(text + len, sizeof(text) - len, format, arguments);
    va_end(arguments);
    /* Mask anything shaped like a key: events quote user input, such as a mistyped command or a refused URL's path. */
    for (struct span key; key_shapes_find_key(span_of(text), &key);)
        memset(text + (key.data - text), '*', key.len);
    journal_add(&sandbox->records.events, sandbox->records.folder_fd, STDOUT_FILENO, span_of(text));
}

int records_open_tap(struct sandbox *sandbox, int stream)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return -errno;

    struct tap *tap = APPEND(sandbox->records.taps, sandbox->records.tap_count);
    if (!tap) {
        fd_close(&pair[0]);
        fd_close(&pair[1]);
        return -ENOMEM;
    }
    *tap = (struct tap){ .fd = pair[0], .stream = stream };
    return pair[1];
}

static void watch(struct sandbox *sandbox)
{
    struct sandbox_records *records = &sandbox->records;

    FOR_EACH (struct tap, tap, records->taps, records->tap_count)
        tap->slot = poller_add(&sandbox->poller, tap->fd, POLLIN);
    if (records->waiting_since_ms)
        poller_add(&sandbox->poller, records->learn_fd >= 0 ? records->learn_fd : records->status_fd, POLLOUT);
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    uint64_t since_ms = sandbox->records.waiting_since_ms;

    return since_ms ? since_ms + (sandbox->life.haste ? OUTPUT_HASTY_MAX_MS : OUTPUT_MAX_MS) : 0;
}

static void add_to_log(struct sandbox *sandbox, int stream, struct span bytes)
{
    int r = journal_add(&sandbox->records.log, sandbox->records.folder_fd, stream, bytes);

    if (r < 0 && !sandbox->records.has_log_failed)
        clients_warn(sandbox, "output is missing from the log: %s", strerror(-r));
    sandbox->records.has_log_failed = r < 0;
}

static void attend(struct sandbox *sandbox)
{
    static char bytes[JOURNAL_RECORD_MAX_BYTES];
    size_t kept = 0;

    FOR_EACH (struct tap, tap, sandbox->records.taps, sandbox->records.tap_count) {
        bool is_ready = poller_ready(&sandbox->poller, tap->slot);
        ssize_t n = is_ready ? read(tap->fd, bytes, sizeof(bytes)) : 0;

        if (n > 0)
            add_to_log(sandbox, tap->stream, span_make(bytes, (size_t)n));
        if (!is_ready || n > 0 || (n < 0 && errno_is_transient(errno)))
            sandbox->records.taps[kept++] = *tap;
        else
            fd_close(&tap->fd);
    }
    sandbox->records.tap_count = kept;
}

int records_begin_run(struct sandbox *sandbox, struct error *error)
{
    struct guest *guest = &sandbox->guest;
    struct path_rules *rules = &guest->rules;
    AUTO_STRV struct strv written = { 0 };
    char records[PATH_MAX];

    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (share->is_writable)
            strv_add_once(&written, share->path);

    int r = written.failed ? error_memory(error)
                           : run_record_begin(sandbox->spec, &written, &guest->record, &guest->warnings, error);
    if (r < 0)
        return r;
    memcpy(rules->salt, guest->record.salt, sizeof(rules->salt));
    /* The folder of records may have been made only now. */
    if (guest->record.fd >= 0 && path_parent(records, guest->record.path) && spec_rules_find_share(rules, records) &&
        strv_add_once(&rules->hidden, records) < 0)
        return error_memory(error);
    return records_save_rules(sandbox, error);
}

int records_save_rules(struct sandbox *sandbox, struct error *error)
{
    const struct run_record *record = &sandbox->guest.record;
    int r = record->fd < 0 ? 0 : held_save_rules(record->fd, &sandbox->guest.rules);

    /* Whatever gives the guest its shares marks the sources. Without any, that is left to do. */
    if (sandbox->guest.rules.source_count && sandbox->guest.rules.share_count == 0)
        marks_add_sources(&sandbox->guest.rules);
    return r < 0 ? error_set(error, r, "write in %s%s", record->path, r == -ENOSPC ? "; free some space there" : "")
                 : 0;
}

int records_start(struct sandbox *sandbox, struct error *error)
{
    if (!keeps_records(sandbox))
        return 0;
    sandbox->records.status.started_ms = clock_wall_ms();
    sandbox->records.status.pid = (uint64_t)getpid();
    span_copy(span_of(sandbox->guest.instance_name), sandbox->records.status.instance,
              sizeof(sandbox->records.status.instance));

    int r = status_write(sandbox->records.folder_fd, &sandbox->records.status);
    if (r < 0)
        return error_set(error, r, "record the sandbox's start%s",
                         r == -ENOSPC ? "; free some space in the store" : "");
    records_event(sandbox, "start", "%s", "");
    return 0;
}

int records_confirm_start(struct sandbox *sandbox, struct error *error)
{
    int r = keeps_records(sandbox) ? folder_add_lock(sandbox->records.running_fd, LOCK_STARTED) : 0;

    if (r == 0 && sandbox->records.running_fd >= 0)
        r = folder_end_trial(sandbox->guest.folders_fd, sandbox->spec->storage.folder);
    return r < 0 ? error_set(error, r, "record the sandbox's start") : 0;
}

void records_learn(struct sandbox_records *records, struct span text)
{
    struct rule rule = { 0 };

    /* One rule more than the limit is kept, to show that the limit was passed. */
    if (records->learned.count <= LEARN_MAX_RULES && rule_parse(text, ROLE_ALLOW, &rule, NULL) == 0 &&
        (rule.kind == RULE_NAME || rule.kind == RULE_NETWORK) && !strv_has(&records->learned, rule.text))
        strv_add(&records->learned, text);
    rule_free(&rule);
}

static int write_learned(const struct spec *spec, struct sandbox_records *records, struct error *error)
{
    AUTO_BUF struct buf heading = { 0 };

    buf_add_string(&heading,
                   "# What the command reached. It chose these itself: read them before you use this file.\n");
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret_stays_outside(secret) && secret->kind != SECRET_KIND_commit_signing)
            buf_printf(&heading, "# Keep passing --%s for %s, which allows its own hosts.\n",
                       secret_kind_option_name(secret->kind), secret->name);
    buf_add_string(&heading, "allow:\n");
    if (heading.failed || records->learned.failed)
        return error_memory(error);
    strv_sort(&records->learned);

    const struct strv kept = { records->learned.items, MIN(records->learned.count, LEARN_MAX_RULES) };
    return learn_file_write(spec, records->learn_fd, &kept, buf_span(&heading), error);
}

/* Whether to wait for room in `fd`. It may be a pipe with a slow reader, and output_replace() waits only briefly. */
static bool awaits_room(struct sandbox *sandbox, int fd)
{
    bool waits = fd_poll(fd, POLLOUT, 0) == 0 && !life_is_forced(&sandbox->life) && !clock_is_due(deadline(sandbox));

    sandbox->records.waiting_since_ms = waits ? clock_earlier(sandbox->records.waiting_since_ms, clock_now_ms()) : 0;
    return waits;
}

bool records_write_end(struct sandbox *sandbox)
{
    struct sandbox_records *records = &sandbox->records;
    const struct outcome *outcome = &sandbox->life.outcome;
    struct error why;
    int r;

    /* A command that could not start, such as a mistyped one, leaves the --learn file as it was. */
    if (records->learn_fd >= 0 && (records->learned.count || outcome->reason != HUSHBOX_REASON_REFUSED)) {
        if (awaits_room(sandbox, records->learn_fd))
            return false;
        if (write_learned(sandbox->spec, records, &why) < 0)
            clients_warn(sandbox, "cannot write the --learn file: %s", why.message);
        if (records->learned.count > LEARN_MAX_RULES)
            clients_warn(
                sandbox,
                "the command reached more than %d hosts, and --learn left out the rest; allow them by wildcard",
                LEARN_MAX_RULES);
    }
    fd_close(&records->learn_fd);
    if (records->status_fd >= 0 && awaits_room(sandbox, records->status_fd))
        return false;
    if (records->status_fd >= 0 &&
        (r = output_write_status(records->status_fd, outcome->exit_code, outcome->reason)) < 0)
        clients_warn(sandbox, "cannot write the --status-file: %s", strerror(-r));
    if (!keeps_records(sandbox))
        return true;
    records_event(sandbox, "stop", "status %d%s%s", outcome->exit_code, outcome->why.message[0] ? ": " : "",
                  outcome->why.message);
    records->status.ended_ms = clock_wall_ms();
    records->status.exit_code = outcome->exit_code;
    records->status.reason = outcome->reason;
    status_write_end(records->folder_fd, &records->status);
    return true;
}

/* Lets go of the store. Whatever cannot be removed now is left for the store's next sweep. */
static void release_store(struct sandbox *sandbox)
{
    struct sandbox_records *records = &sandbox->records;
    const struct spec *spec = sandbox->spec;
    AUTO_CLOSE int folders_fd = fd_take(&sandbox->guest.folders_fd);
    AUTO_STORE struct store store = STORE_INIT;
    bool is_fleeting = sandbox->launch.flags & LAUNCH_FLEETING;
    bool is_being_removed = is_fleeting && folder_test_lock(records->folder_fd, LOCK_CHANGING) > 0;

    while (records->tap_count)
        fd_close(&records->taps[--records->tap_count].fd);
    free(TAKE(records->taps));
    journal_close(&records->log);
    journal_close(&records->events);
    fds_free(&records->kept);
    run_record_end(&sandbox->guest.record);
    if (folders_fd >= 0 && !spec->storage.is_named) {
        run_record_release_sandbox(folders_fd, spec->storage.folder, spec_caller(spec, "USER"), NULL);
        /* The layer that an unnamed fork took from its source has no record, so only a sweep removes it. */
        if (spec_get(spec, OPTION_FORK) && store_open(spec, &store, NULL) == 0)
            store_sweep(&store, NULL);
    }
    fd_close(&records->folder_fd);
    fd_close(&records->running_fd);
    if (folders_fd >= 0 && spec->storage.is_named && !sandbox->presence.is_lost &&
        (is_fleeting || folder_is_on_trial(folders_fd, spec->storage.folder)) && store_open(spec, &store, NULL) == 0 &&
        store_sweep(&store, NULL) == 0 && is_fleeting && !is_being_removed &&
        item_names_folder(&store, spec->storage.folder, NULL) > 0)
        clients_warn(
            sandbox,
            "'%s' was not removed, as it has changes to the workspace that %s; 'hushbox rm -f %s' discards them",
            spec_get(spec, OPTION_NAME),
            spec->workspace_mode == WORKSPACE_COW ? "'hushbox diff' shows and 'hushbox apply' keeps"
                                                  : "have not come back",
            spec_get(spec, OPTION_NAME));
}

const struct loop_part records_part = {
    .until = LIFE_DELIVERING, .watch = watch, .deadline = deadline, .attend = attend, .close = release_store
};

void records_free(struct sandbox *sandbox)
{
    release_store(sandbox);
    strv_free(&sandbox->records.learned);
    status_free(&sandbox->records.status);
    fd_close(&sandbox->records.status_fd);
    fd_close(&sandbox->records.learn_fd);
}
