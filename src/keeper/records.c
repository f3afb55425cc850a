/* What a keeper writes down: a named sandbox's status, log and events, and the files that the caller asked for. */
#include "base/clock.h"
#include "base/fd.h"
#include "keeper/learn.h"
#include "keeper/sandbox.h"
#include "spec/key_shapes.h"
#include "store/output.h"
#include "store/store.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#define OUTPUT_MAX_MS 30000
#define OUTPUT_HASTY_MAX_MS 1000

static bool keeps_records(const struct sandbox *sandbox)
{
    return sandbox->running_fd >= 0 && !(sandbox->launch.flags & LAUNCH_FILES_ONLY);
}

void records_event(struct sandbox *sandbox, const char *event, const char *format, ...)
{
    char text[ERROR_MAX_BYTES + 32];
    va_list arguments;

    if (!keeps_records(sandbox) || !sandbox->status.started_ms)
        return;

    size_t len = (size_t)snprintf(text, sizeof(text), "%s ", event);
    va_start(arguments, format);
    vsnprintf(text + len, sizeof(text) - len, format, arguments);
    va_end(arguments);
    /* Events quote what was typed or requested, such as a mistyped command or the path of a refused URL. */
    for (struct span key; key_shapes_find_key(span_of(text), &key);)
        memset(text + (key.data - text), '*', key.len);
    journal_add(&sandbox->events, sandbox->folder_fd, STDOUT_FILENO, span_of(text));
}

int records_open_tap(struct sandbox *sandbox, int stream)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return -errno;

    struct tap *tap = APPEND(sandbox->taps, sandbox->tap_count);
    if (!tap) {
        fd_close(&pair[0]);
        fd_close(&pair[1]);
        return -ENOMEM;
    }
    *tap = (struct tap){ .fd = pair[0], .stream = stream };
    return pair[1];
}

void records_watch(struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->tap_count; i++)
        sandbox->taps[i].slot = poller_add(&sandbox->poller, sandbox->taps[i].fd, POLLIN);
}

static void add_to_log(struct sandbox *sandbox, int stream, struct span bytes)
{
    static bool has_failed;
    int r = journal_add(&sandbox->log, sandbox->folder_fd, stream, bytes);

    if (r < 0 && !has_failed)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "output is missing from the log: %s", strerror(-r));
    has_failed = r < 0;
}

void records_attend(struct sandbox *sandbox)
{
    static char bytes[JOURNAL_RECORD_MAX_BYTES];
    size_t kept = 0;

    FOR_EACH (struct tap, tap, sandbox->taps, sandbox->tap_count) {
        bool is_ready = poller_ready(&sandbox->poller, tap->slot);
        ssize_t n = is_ready ? read(tap->fd, bytes, sizeof(bytes)) : 0;

        if (n > 0)
            add_to_log(sandbox, tap->stream, span_make(bytes, (size_t)n));
        if (!is_ready || n > 0 || (n < 0 && errno_is_transient(errno)))
            sandbox->taps[kept++] = *tap;
        else
            fd_close(&tap->fd);
    }
    sandbox->tap_count = kept;
}

int records_start(struct sandbox *sandbox, struct error *error)
{
    if (!keeps_records(sandbox))
        return 0;
    sandbox->status.started_ms = clock_wall_ms();
    sandbox->status.pid = (uint64_t)getpid();
    span_copy(span_of(sandbox->guest.instance_name), sandbox->status.instance, sizeof(sandbox->status.instance));

    int r = status_write(sandbox->folder_fd, &sandbox->status);
    if (r < 0)
        return error_set(error, r, "record the sandbox's start%s",
                         r == -ENOSPC ? "; free some space in the store" : "");
    records_event(sandbox, "start", "%s", "");
    return 0;
}

int records_confirm_start(struct sandbox *sandbox, struct error *error)
{
    int r = keeps_records(sandbox) ? folder_add_lock(sandbox->running_fd, LOCK_STARTED) : 0;

    if (r == 0 && sandbox->running_fd >= 0)
        r = folder_end_trial(sandbox->guest.folders_fd, sandbox->spec->storage.folder);
    return r < 0 ? error_set(error, r, "record the sandbox's start") : 0;
}

/* The file may be a pipe whose reader is behind, and output_replace() has little patience. Returns `fd`. */
static int await_room(struct sandbox *sandbox, int fd)
{
    const struct waiter *waiter = &sandbox->guest.waiter;
    uint64_t deadline_ms = clock_now_ms() + OUTPUT_MAX_MS;

    while (fd_poll(fd, POLLOUT, 0) == 0 && !clock_is_due(deadline_ms) &&
           waiter->wait(waiter->context, fd, POLLOUT, clock_now_ms() + OUTPUT_HASTY_MAX_MS) == -ETIMEDOUT &&
           !sandbox->ending.haste)
        continue;
    return fd;
}

void records_end(struct sandbox *sandbox)
{
    const struct outcome *outcome = &sandbox->outcome;
    struct error why;
    int r;

    /* A mistyped command leaves the file as it was. */
    if (sandbox->learn_fd >= 0 && (sandbox->learned.count || outcome->reason != HUSHBOX_REASON_REFUSED) &&
        learn_write(sandbox->spec, await_room(sandbox, sandbox->learn_fd), &sandbox->learned, &why) < 0)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "cannot write the --learn file: %s", why.message);
    if (sandbox->learned.count > LEARN_MAX_RULES)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING,
                     "the command reached more than %d hosts, and --learn left out the rest; allow them by wildcard",
                     LEARN_MAX_RULES);
    if (sandbox->status_fd >= 0 &&
        (r = output_write_status(await_room(sandbox, sandbox->status_fd), outcome->exit_code, outcome->reason)) < 0)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "cannot write the --status-file: %s", strerror(-r));
    if (!keeps_records(sandbox))
        return;
    records_event(sandbox, "stop", "status %d%s%s", outcome->exit_code, outcome->why.message[0] ? ": " : "",
                  outcome->why.message);
    sandbox->status.ended_ms = clock_wall_ms();
    sandbox->status.exit_code = outcome->exit_code;
    sandbox->status.reason = outcome->reason;
    status_write_end(sandbox->folder_fd, &sandbox->status);
}

/* What fails here is left for the next sweep. */
void records_release(struct sandbox *sandbox)
{
    const struct spec *spec = sandbox->spec;
    AUTO_CLOSE int folders_fd = fd_take(&sandbox->guest.folders_fd);
    AUTO_STORE struct store store = STORE_INIT;
    bool is_fleeting = sandbox->launch.flags & LAUNCH_FLEETING;
    bool is_being_removed = is_fleeting && folder_test_lock(sandbox->folder_fd, LOCK_CHANGING) > 0;

    while (sandbox->tap_count)
        fd_close(&sandbox->taps[--sandbox->tap_count].fd);
    free(TAKE(sandbox->taps));
    journal_close(&sandbox->log);
    journal_close(&sandbox->events);
    fds_free(&sandbox->kept);
    if (folders_fd >= 0 && !spec->storage.is_named) {
        folder_remove(folders_fd, spec->storage.folder, spec_caller(spec, "USER"), NULL);
        /* The layer that it took from its source has no record either. */
        if (spec_get(spec, OPTION_FORK) && store_open(spec, &store, NULL) == 0)
            store_sweep(&store, NULL);
    }
    fd_close(&sandbox->folder_fd);
    fd_close(&sandbox->running_fd);
    if (folders_fd >= 0 && spec->storage.is_named && !sandbox->presence.is_lost &&
        (is_fleeting || folder_is_on_trial(folders_fd, spec->storage.folder)) && store_open(spec, &store, NULL) == 0 &&
        store_sweep(&store, NULL) == 0 && is_fleeting && !is_being_removed &&
        item_names_folder(&store, spec->storage.folder, NULL) > 0)
        clients_tell(
            sandbox, HUSHBOX_EVENT_WARNING,
            "'%s' was not removed, as it has changes to the workspace that %s; 'hushbox rm -f %s' discards them",
            spec_get(spec, OPTION_NAME),
            spec->workspace_mode == WORKSPACE_COW ? "'hushbox diff' shows and 'hushbox apply' keeps"
                                                  : "have not come back",
            spec_get(spec, OPTION_NAME));
}
