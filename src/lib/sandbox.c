#include "lib/sandbox.h"

#include "base/clock.h"
#include "base/tree.h"
#include "credential/storable.h"
#include "lib/changes.h"
#include "lib/grant.h"
#include "lib/stored_spec.h"
#include "lib/values.h"
#include "store/run_record.h"
#include "store/status.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A keeper holds LOCK_RUNNING before and after it listens, so a failed connect is tried again while that is held. */
#define CONNECT_MAX_MS 120000
#define CONNECT_RETRY_MS 2
/* How long a keeper may take to clean up after a stop's grace, before it is killed. */
#define STOP_MAX_SECONDS 60
/* As STOP_MAX_SECONDS, for a keeper that has files to fetch from another machine. */
#define STOP_FETCHING_MAX_SECONDS 7200
#define SETTLE_MAX_MS 5000
#define SETTLE_PAUSE_MS 5
#define GRACE_MAX_MS (365 * 24 * 3600000ULL)

void hushbox_sandbox_free(struct hushbox_sandbox *sandbox)
{
    if (!sandbox)
        return;
    helper_close(&sandbox->keeper);
    fd_close(&sandbox->folder_fd);
    hushbox_spec_free(sandbox->caller);
    free(sandbox);
}

void sandbox_drop(struct hushbox_sandbox **sandbox)
{
    hushbox_sandbox_free(TAKE(*sandbox));
}

static int sandbox_new(const char *name, struct hushbox_sandbox **out, struct error *error)
{
    int r = spec_check_name(span_of(name), error);

    if (r < 0 || !(*out = malloc(sizeof(**out))))
        return r < 0 ? r : error_memory(error);
    **out = (struct hushbox_sandbox){ .folder_fd = -1, .keeper = HELPER_INIT(KEEPER_HELPER) };
    span_copy(span_of(name), (*out)->name, sizeof((*out)->name));
    return handle_new(&(*out)->caller, error);
}

const char *hushbox_sandbox_name(const struct hushbox_sandbox *sandbox)
{
    return sandbox->name;
}

void hushbox_sandbox_set_listener(struct hushbox_sandbox *sandbox, hushbox_listener *listener, void *context)
{
    hushbox_spec_set_listener(sandbox->caller, listener, context);
}

int hushbox_sandbox_open(const char *name, struct hushbox_sandbox **out, struct hushbox_error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    int r;

    if ((r = sandbox_new(name, &sandbox, inner(error))) < 0 ||
        (r = store_open(&sandbox->caller->spec, &store, inner(error))) < 0 ||
        (r = item_get(&store, ITEM_SANDBOX, name, &item, NULL, inner(error))) < 0)
        return r;
    memcpy(sandbox->folder, item.folder, sizeof(sandbox->folder));
    /* A sandbox whose folder is gone still opens, so that it can be removed. */
    sandbox->folder_fd = tree_open_folder(store.folders_fd, item.folder);
    if (sandbox->folder_fd == -ENOTDIR)
        sandbox->folder_fd = -ENOENT;
    if (sandbox->folder_fd < 0 && sandbox->folder_fd != -ENOENT)
        return error_set(inner(error), sandbox->folder_fd, "open the folder of '%s'", name);
    *out = TAKE(sandbox);
    return 0;
}

static int choose_name(struct spec *spec, struct error *error)
{
    char random[FOLDER_NAME_BYTES + 1];
    int r = 0;

    if (!spec_get(spec, OPTION_NAME) && (r = folder_choose_name(random)) == 0)
        r = strv_printf(&spec->options[OPTION_NAME], "box-%s", random);
    return r < 0 ? error_set(error, r, "choose a name") : 0;
}

int hushbox_create(struct hushbox_spec *spec, unsigned flags, struct hushbox_sandbox **out, struct hushbox_error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_LAUNCH struct launch launch = LAUNCH_INIT(0);
    int r;

    if ((r = handle_compile(spec, inner(error))) == 0 && (r = choose_name(&spec->spec, inner(error))) == 0 &&
        (r = sandbox_new(spec_get(&spec->spec, OPTION_NAME), &sandbox, inner(error))) == 0) {
        bool has_command = spec->spec.command.count || span_of(spec_get(&spec->spec, OPTION_ENTRYPOINT)).len;

        launch.flags = (spec_is_on(&spec->spec, OPTION_DETACH) ? LAUNCH_DETACHED : LAUNCH_FLEETING) |
                       (has_command || (flags & HUSHBOX_RUN_COMMAND) ? LAUNCH_COMMAND : 0);
        r = launch_new(spec, &launch, inner(error));
    }
    if (r != 0) {
        hushbox_spec_report_refusal(spec);
        return r;
    }
    span_copy(span_of(spec->spec.storage.folder), sandbox->folder, sizeof(sandbox->folder));
    sandbox->folder_fd = fd_take(&launch.folder_fd);
    sandbox->caller->listener = spec->listener;
    if (!(launch.flags & LAUNCH_DETACHED)) {
        sandbox->keeper = launch.keeper;
        launch.keeper = (struct helper)HELPER_INIT(KEEPER_HELPER);
    }
    *out = TAKE(sandbox);
    return 0;
}

static int gone(const struct hushbox_sandbox *sandbox, struct error *error)
{
    return error_report(error, -ENOENT, "the sandbox '%s' has been removed; 'hushbox ls' lists the others",
                        sandbox->name);
}

int sandbox_read(const struct hushbox_sandbox *sandbox, struct store *store, struct item *item, struct fds *holds,
                 struct error *error)
{
    int r = store_open(&sandbox->caller->spec, store, error);

    if (r < 0 || (r = item_get(store, ITEM_SANDBOX, sandbox->name, item, holds, error)) < 0)
        return r;
    return strcmp(item->folder, sandbox->folder) == 0 ? 0 : gone(sandbox, error);
}

int sandbox_lock(const struct hushbox_sandbox *sandbox, struct error *error)
{
    int fd = sandbox->folder_fd < 0 ? sandbox->folder_fd : folder_lock(sandbox->folder_fd, LOCK_CHANGING, true);

    return fd == -ENOENT ? gone(sandbox, error) : fd < 0 ? error_set(error, fd, "lock the sandbox") : fd;
}

int sandbox_settle(const struct hushbox_sandbox *sandbox, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + SETTLE_MAX_MS;
    int r;

    while ((r = folder_test_lock(sandbox->folder_fd, LOCK_RUNNING)) > 0 &&
           folder_test_lock(sandbox->folder_fd, LOCK_STARTED) == 0 && !clock_is_due(deadline_ms))
        poll(NULL, 0, SETTLE_PAUSE_MS);
    return r < 0 ? error_set(error, r, "tell whether '%s' runs", sandbox->name) : r;
}

bool sandbox_is_running(const struct hushbox_sandbox *sandbox)
{
    return sandbox->folder_fd >= 0 && folder_is_running(sandbox->folder_fd);
}

int sandbox_connect(const struct hushbox_sandbox *sandbox, struct helper *out, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + CONNECT_MAX_MS;
    struct sockaddr_un at = { .sun_family = AF_UNIX };

    snprintf(at.sun_path, sizeof(at.sun_path), "/proc/self/fd/%d/" CONTROL_SOCKET, sandbox->folder_fd);
    for (;;) {
        AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd >= 0 && connect(fd, (struct sockaddr *)&at, sizeof(at)) == 0) {
            out->fd = fd_take(&fd);
            return 0;
        }
        int code = errno, r = sandbox->folder_fd < 0 ? 0 : folder_test_lock(sandbox->folder_fd, LOCK_RUNNING);
        code = r < 0 ? -r : code;
        if (r == 0)
            return error_report(error, -ESRCH,
                                "'%s' is not running; start it with 'hushbox start %s', which runs its main command "
                                "again if it has one",
                                sandbox->name, sandbox->name);
        if ((code != ENOENT && code != ECONNREFUSED && code != EINTR) || clock_is_due(deadline_ms))
            return error_set(error, code == ENOENT ? -ETIMEDOUT : -code, "reach the keeper of '%s'", sandbox->name);
        poll(NULL, 0, CONNECT_RETRY_MS);
    }
}

int sandbox_compile(const struct item *item, struct hushbox_spec *handle, struct error *error)
{
    int r = handle->grant ? grant_compile(handle, item, error) : spec_compile(&handle->spec, error);

    handle->stage = r < 0 ? SPEC_BROKEN : SPEC_COMPILED;
    return r < 0 ? r : stored_get_placeholders(item, &handle->spec, error);
}

int sandbox_read_spec(const struct hushbox_spec *caller, const char *name, struct hushbox_spec **out,
                      struct error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    int r;

    if ((r = store_open(&caller->spec, &store, error)) < 0 ||
        (r = item_get(&store, ITEM_SANDBOX, name, &item, NULL, error)) < 0 || (r = handle_new(out, error)) < 0 ||
        (r = stored_get(&item, *out, error)) < 0)
        return r;
    return sandbox_compile(&item, *out, error);
}

/* Makes a snapshot, or with a NULL `snapshot` removes the sandbox. */
static int call_backend(const struct backend *backend, const struct hushbox_spec *caller, const char *name,
                        const char *folder, int folder_fd, const char *snapshot, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    int r = sandbox_read_spec(caller, name, &handle, error);

    /* Resolve the sandbox's own options, so that the backend's programs get no variable that holds a value. */
    if (r < 0 ||
        (backend_has(backend, BACKEND_NEEDS_ENVIRONMENT) && (r = handle_resolve(handle, VALUES_NONE, error)) < 0))
        return r;

    const struct backend_sandbox sandbox = { &handle->spec, &caller->spec.caller, folder, folder_fd };
    return snapshot ? backend->snapshot(&sandbox, snapshot, error) : backend->remove(&sandbox, error);
}

int sandbox_snapshot_remotely(const struct backend *backend, const struct hushbox_sandbox *sandbox, const char *name,
                              struct error *error)
{
    return call_backend(backend, sandbox->caller, sandbox->name, sandbox->folder, sandbox->folder_fd, name, error);
}

int sandbox_remove_remotely(const struct hushbox_spec *caller, const char *name, const char *folder, int folder_fd,
                            bool forces, struct error *error)
{
    const struct backend *backend = backend_of_folder(folder_fd);
    struct error why;
    int r = backend ? call_backend(backend, caller, name, folder, folder_fd, NULL, &why) : 0;

    if (r >= 0)
        return 0;
    if (!forces)
        return error_report(error, r, "%s; or add -f to forget the sandbox here alone", why.message);
    if (backend->name_remains)
        backend->name_remains(folder, &why);
    handle_notify(caller, HUSHBOX_EVENT_WARNING, "%s", why.message);
    return 0;
}

/* Adds a source for one start. Retires a secret's stored source and its new one, as each may still hold the value. */
static int add_source(struct hushbox_spec *handle, enum option_id id, const char *item, struct error *error)
{
    struct strv *items = &handle->spec.options[id];

    if (!strv_has(items, item) && strv_add(&handle->passing, span_of(item)) < 0)
        return error_memory(error);

    int r = spec_set(&handle->spec, id, span_of(item), "/", error);
    for (size_t i = 0; id == OPTION_SECRET_FROM && i < items->count; i++)
        if (span_equal(option_item_name(items->items[i]), option_item_name(item)))
            values_retire_source(handle, items->items[i]);
    return r;
}

static int add_for_this_start(struct hushbox_spec *handle, const struct hushbox_spec *extra, struct error *error)
{
    int r = spec_check_use(&extra->spec, extra->grant ? 0 : HUSHBOX_OPTION_START, error);

    if (extra->grant)
        handle->grant = extra->grant;
    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++) {
        for (size_t i = 0; i < extra->spec.options[id].count && r == 0; i++) {
            const char *item = extra->spec.options[id].items[i];

            r = id == OPTION_SECRET_FROM || id == OPTION_ENV_FILE
                    ? add_source(handle, id, item, error)
                    : spec_set(&handle->spec, id, span_of(item), "/", error);
        }
    }
    return r == 0 && strv_add_all(&handle->given, &extra->given) < 0 ? error_memory(error) : r;
}

/* A start's --secret-from items stay in the record until the next start, so they may hold no credential. */
static int check_passing(const struct hushbox_spec *handle, const struct spec *extra, struct error *error)
{
    const struct strv *sources = &extra->options[OPTION_SECRET_FROM];
    int r = 0;

    for (size_t i = 0; i < sources->count && r == 0; i++)
        r = storable_check_item(&handle->spec, OPTION_SECRET_FROM, sources->items[i], error);
    return r;
}

/* Every start loads its record with this function, so that none escapes the grant of hushbox_sandbox_set_grant(). */
static int load(const struct hushbox_sandbox *sandbox, struct store *store, struct item *item,
                struct hushbox_spec **out, struct error *error)
{
    int r = sandbox_read(sandbox, store, item, NULL, error);

    if (r < 0 || (r = handle_new(out, error)) < 0)
        return r;
    (*out)->grant = sandbox->caller->grant;
    return stored_get(item, *out, error);
}

static int start(const struct hushbox_sandbox *sandbox, const struct hushbox_spec *extra, unsigned flags,
                 struct error *error)
{
    AUTO_LAUNCH struct launch launch = LAUNCH_INIT(LAUNCH_DETACHED);
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    int r;

    if ((r = load(sandbox, &store, &item, &handle, error)) < 0 ||
        (extra && (r = add_for_this_start(handle, extra, error)) < 0) ||
        (r = sandbox_compile(&item, handle, error)) < 0 || (r = handle_resolve(handle, flags, error)) < 0 ||
        (extra && (r = check_passing(handle, &extra->spec, error)) < 0) ||
        (r = stored_note_start(handle, &store, &item, error)) < 0)
        return r;
    handle->listener = sandbox->caller->listener;
    launch.flags |= stored_launch_flags(&item);
    return launch_stored(handle, &store, &item, &launch, error);
}

int hushbox_sandbox_start(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec, unsigned flags,
                          struct hushbox_error *error)
{
    AUTO_CLOSE int lock_fd = sandbox_lock(sandbox, inner(error));

    if (lock_fd < 0)
        return lock_fd;

    int r = sandbox_settle(sandbox, inner(error));
    for (enum option_id id = 0; r > 0 && spec && id < OPTION_COUNT; id++)
        if (spec->spec.options[id].count && id != OPTION_QUIET)
            return error_refuse(inner(error), "'%s' is running, so --%s would have no effect; stop it first",
                                sandbox->name, option_table[id].name);
    return r ? MIN(r, 0) : start(sandbox, spec, flags & HUSHBOX_WIPE_ENVIRONMENT, inner(error));
}

static bool has_brokered_secret(const struct spec *spec)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret_stays_outside(secret))
            return true;
    return false;
}

/* Returns 1 if the values are only wanted, and cannot be read. */
static int start_for_files(const struct hushbox_sandbox *sandbox, enum files_values values, struct launch *launch,
                           struct error *error)
{
    /* A start for the files alone runs no command, so it needs no port, output file or deadline. */
    static const enum option_id idle[] = { OPTION_PUBLISH,     OPTION_AUDIT, OPTION_LEARN,
                                           OPTION_STATUS_FILE, OPTION_TTL,   OPTION_IDLE };
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    int r;

    if ((r = load(sandbox, &store, &item, &handle, error)) < 0)
        return r;
    for (size_t i = 0; i < COUNT(idle); i++)
        strv_free(&handle->spec.options[idle[i]]);
    if ((r = sandbox_compile(&item, handle, error)) < 0)
        return r;

    bool reads = values != FILES_WITHOUT_VALUES && has_brokered_secret(&handle->spec);
    if ((r = handle_resolve(handle, reads ? 0 : VALUES_NONE, error)) == 0)
        return launch_stored(handle, &store, &item, launch, error);
    if (reads && values == FILES_NEED_VALUES)
        return error_wrap(error, r, "start '%s' first, or let its secrets be read, to keep them out of the copy",
                          sandbox->name);
    return reads ? 1 : r;
}

int sandbox_start_for_files(const struct hushbox_sandbox *sandbox, enum files_values values, struct launch *launch,
                            struct error *error)
{
    int r = start_for_files(sandbox, values, launch, error);

    return r > 0 ? start_for_files(sandbox, FILES_WITHOUT_VALUES, launch, error) : r;
}

static void kill_peer(int fd)
{
    struct ucred peer;
    socklen_t len = sizeof(peer);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 && peer.pid > 0)
        kill(peer.pid, SIGKILL);
}

/* Returns once the sandbox has stopped. A NULL `grace_ms` only waits. `end` gets the last event, without its text. */
static int await_stop(const struct hushbox_sandbox *sandbox, const uint64_t *grace_ms, bool removes,
                      struct hushbox_event *end, struct error *error)
{
    bool has_files_elsewhere = backend_of_folder(sandbox->folder_fd);
    struct error text;

    for (;;) {
        AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
        AUTO_MESSAGE struct message request = { .type = grace_ms ? CONTROL_STOP : CONTROL_WAIT };
        AUTO_MESSAGE struct message answer = { 0 };
        int r = sandbox_connect(sandbox, &keeper, error);

        if (r < 0)
            return r == -ESRCH ? 0 : r;
        if (grace_ms) {
            struct timeval patience = { .tv_sec = (time_t)(*grace_ms / 1000) + (has_files_elsewhere && !removes
                                                                                    ? STOP_FETCHING_MAX_SECONDS
                                                                                    : STOP_MAX_SECONDS) };

            setsockopt(keeper.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
            control_stop_put(&request.body, &(struct control_stop){ *grace_ms, removes });
        }
        if ((r = launch_ask(&keeper, sandbox->caller, &request, &answer, error)) == 0 && end)
            control_event_get(&answer, end, &text);
        if (r == -EAGAIN)
            kill_peer(keeper.fd);
        else if (r != -EPIPE)
            return r;
    }
}

int hushbox_sandbox_stop(struct hushbox_sandbox *sandbox, uint64_t grace_ms, struct hushbox_error *error)
{
    return await_stop(sandbox, &(uint64_t){ MIN(grace_ms, GRACE_MAX_MS) }, false, NULL, inner(error));
}

int hushbox_sandbox_wait(struct hushbox_sandbox *sandbox, int *exit_code, enum hushbox_reason *reason,
                         struct hushbox_error *error)
{
    AUTO_STATUS struct status status = { .exit_code = HUSHBOX_EXIT_REFUSED, .reason = HUSHBOX_REASON_REFUSED };
    struct hushbox_event end = { .kind = HUSHBOX_EVENT_NOTICE };
    int r = await_stop(sandbox, NULL, false, &end, inner(error));

    /* Prefer the keeper's last event to the status file, since a sandbox with --rm leaves no status to read. */
    if (r == 0 && end.kind != HUSHBOX_EVENT_ENDED && (r = status_read(sandbox->folder_fd, &status)) < 0)
        return error_set(inner(error), r, "read how '%s' ended", sandbox->name);
    *exit_code = end.kind == HUSHBOX_EVENT_ENDED ? end.exit_code : status.exit_code;
    *reason = end.kind == HUSHBOX_EVENT_ENDED ? end.reason : status.reason;
    return r;
}

/* Refuses to discard unapplied changes. Checks before the stop too, so that a refusal leaves the sandbox running. */
static int refuse_work(const struct hushbox_sandbox *sandbox, unsigned flags, struct error *error)
{
    struct error why;
    int r = changes_check_work(sandbox, &why);

    /* An ordinary stop fetches the files that are on another machine, which may hold changes. */
    if (r > 0) {
        if ((r = await_stop(sandbox, &(uint64_t){ 0 }, false, NULL, error)) < 0)
            return r;
        r = changes_check_work(sandbox, &why);
    }
    if (r >= 0)
        return 0;
    return error_report(error, r, "%s; or %s", why.message,
                        flags & HUSHBOX_FORCE ? "ask for 'discard', as 'hushbox rm -f' does"
                                              : "add -f to discard them");
}

/* The rest of the record stays until it expires, so that what the sandbox did can still be undone. */
static int discard_held(const struct hushbox_sandbox *sandbox, const struct store *store, struct error *error)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    char records[PATH_MAX];

    if (!path_join(records, store->path, SPAN(RUN_RECORDS_NAME)) ||
        run_record_open(records, sandbox->folder, &record) < 0)
        return 0;
    return run_record_drop_work(&record, store->user, error);
}

int hushbox_sandbox_remove(struct hushbox_sandbox *sandbox, unsigned flags, struct hushbox_error *error)
{
    AUTO_CLOSE int lock_fd = sandbox_lock(sandbox, inner(error));
    AUTO_STORE struct store store = STORE_INIT;
    int r = 0;

    /* A sandbox whose lock file cannot be made for want of space has never run, so it needs no lock. */
    if (lock_fd < 0 && lock_fd != -ENOENT && lock_fd != -ENOSPC)
        return lock_fd;
    if (sandbox_is_running(sandbox) && !(flags & HUSHBOX_FORCE))
        return error_report(inner(error), -EBUSY, "'%s' is running; stop it first, or add -f", sandbox->name);

    const struct hushbox_spec *caller = sandbox->caller;
    bool forces = flags & HUSHBOX_FORCE;
    if ((!forces || (flags & HUSHBOX_KEEP_WORK)) && (r = refuse_work(sandbox, flags, inner(error))) < 0)
        return r;
    if ((r = await_stop(sandbox, &(uint64_t){ 0 }, true, NULL, inner(error))) < 0)
        return r;
    r = sandbox_remove_remotely(caller, sandbox->name, sandbox->folder, sandbox->folder_fd, forces, inner(error));
    if (r < 0 || (r = store_open(&caller->spec, &store, inner(error))) < 0 ||
        (r = item_delete_by_folder(&store, sandbox->folder, inner(error))) < 0)
        return r;
    if (forces && !(flags & HUSHBOX_KEEP_WORK) && (r = discard_held(sandbox, &store, inner(error))) < 0)
        return r;
    return store_sweep(&store, inner(error));
}
