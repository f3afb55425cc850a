/*
 * hushbox-remote: the server that `hushbox remote` becomes, and on the client's machine the helper that reaches one.
 *
 * The server answers one client (backend/remote/protocol.h) with this machine's store and backends. The sandbox gets a
 * keeper that only relays (keeper/relay.c), and the workspace's copy is a named volume. The sandbox ends with the
 * connection. No brokered secret comes here.
 */
#include "backend/remote/multiplexer.h"
#include "backend/remote/remote.h"
#include "base/clock.h"
#include "hushbox.h"
#include "lib/launch.h"
#include "lib/sandbox.h"
#include "lib/volumes.h"
#include "store/state.h"
#include "workspace/sync/server.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

/* How long to wait for the workspace's copy, which a session whose caller has vanished holds until it notices. */
#define COPY_BUSY_MAX_MS ((MULTIPLEXER_MAX_SILENT_BEATS + 5) * MULTIPLEXER_BEAT_MS)
#define COPY_RETRY_MS 20

struct remote_session {
    int *stream_fds;
    struct frame_io frame_io;
    struct buf answer;
    struct hushbox_spec *handle;

    uint32_t flags;
    char name[SPEC_NAME_MAX_BYTES + 1], volume[SPEC_NAME_MAX_BYTES + 1];
    int hold_fd, copy_fd;
    struct process sync_server;

    struct launch launch;
    bool is_running;
    bool has_unfetched_work;
    struct error why; /* why the sandbox ended */
};

static void tell(void *context, const struct hushbox_event *event)
{
    struct remote_session *session = context;
    AUTO_BUF struct buf text = { 0 };

    if (event->kind != HUSHBOX_EVENT_NOTICE && event->kind != HUSHBOX_EVENT_WARNING)
        return;
    buf_add_string(&text, event->message);
    frame_io_add(&session->frame_io, event->kind == HUSHBOX_EVENT_NOTICE ? REMOTE_NOTICE : REMOTE_WARNING, &text);
    frame_io_flush(&session->frame_io);
}

static int take_id(struct remote_session *session, struct span id, struct error *error)
{
    if (id.len != FOLDER_NAME_BYTES || !spec_name_is_valid(id))
        return error_set(error, -EPROTO, "read the request");
    snprintf(session->name, sizeof(session->name), REMOTE_SANDBOX_PREFIX "%.*s", SPAN_ARG(id));
    snprintf(session->volume, sizeof(session->volume), REMOTE_VOLUME_PREFIX "%.*s", SPAN_ARG(id));
    return 0;
}

static int open_sandbox(const struct remote_session *session, struct hushbox_sandbox **out, struct error *error)
{
    int r = hushbox_sandbox_open(session->name, out, (struct hushbox_error *)error);

    if (r == -ENOENT)
        return error_report(error, r, "the sandbox has been removed there; remove it here too, and create it again");
    return r;
}

/* Serves the workspace's copy in a process of its own, which can read what any of the guest's users wrote. */
static int start_sync_server(struct remote_session *session, struct error *error)
{
    int fd = session->stream_fds[REMOTE_SYNC_STREAM];
    struct owners owners;
    int r = owners_choose(spec_caller(&session->handle->spec, "USER"), &owners, error);

    if (r < 0 || (session->sync_server.pid = fork()) < 0)
        return r < 0 ? r : error_set(error, -errno, "start a process");
    if (session->sync_server.pid == 0) {
        fd_close(&session->stream_fds[REMOTE_CONTROL_STREAM]);
        fd_close(&session->stream_fds[REMOTE_GUEST_STREAM]);
        /* If the user namespace is refused, the guest's start will be too, and that refusal names the cure. */
        if (geteuid() != 0)
            owners_enter(&owners, NULL);
        _exit(sync_serve(session->copy_fd, fd, fd) < 0);
    }
    fd_close(&session->stream_fds[REMOTE_SYNC_STREAM]);
    return 0;
}

static int open_copy(struct remote_session *session, struct error *error)
{
    const struct spec *spec = &session->handle->spec;
    uint64_t deadline_ms = clock_now_ms() + COPY_BUSY_MAX_MS;
    char path[PATH_MAX];
    struct stat status;
    int r = state_volume(spec, session->volume, false, path, error);

    if (r < 0)
        return r;
    /* Refuse to make a new, empty copy: the caller's sync would take all the workspace's files as deleted. */
    if ((session->flags & REMOTE_AGAIN) && access(path, F_OK) < 0)
        return error_refuse(error, "the workspace's copy has been removed; remove the sandbox, and create it again");
    if ((session->hold_fd = volumes_hold(spec, session->volume, error)) < 0)
        return session->hold_fd;
    /* An earlier guest may have taken away the owner's rights to the copy. */
    if (stat(path, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU)
        chmod(path, status.st_mode | S_IRWXU);
    if ((session->copy_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    while (!(session->flags & REMOTE_NAMED) && flock(session->copy_fd, LOCK_EX | LOCK_NB) < 0) {
        if (clock_is_due(deadline_ms))
            return error_refuse(error, "an earlier run still has the volume %s; end that, and try again",
                                session->volume);
        poll(NULL, 0, COPY_RETRY_MS);
    }
    return start_sync_server(session, error);
}

static int serve_open(struct remote_session *session, struct remote_request *request, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r;

    session->flags = request->flags;
    if ((r = take_id(session, request->id, error)) < 0)
        return r;
    /* The sandbox may not have noticed yet that its last connection was lost. */
    if ((session->flags & REMOTE_AGAIN) && ((r = open_sandbox(session, &sandbox, error)) < 0 ||
                                            (r = hushbox_sandbox_stop(sandbox, 0, (struct hushbox_error *)error)) < 0))
        return r;
    return session->flags & REMOTE_WORKSPACE ? open_copy(session, error) : 0;
}

static int set_options(struct remote_session *session, struct strv *options, struct error *error)
{
    int r = 0;

    strv_add(options, SPAN("no-workspace=true"));
    if (session->flags & REMOTE_NAMED)
        strv_printf(options, "name=%s", session->name);
    if ((session->flags & REMOTE_FLEETING) && !(session->flags & REMOTE_RETURNS))
        strv_add(options, SPAN("rm=true"));
    if (options->failed)
        return error_set(error, -EPROTO, "read the request");
    for (size_t i = 0; i < options->count && r >= 0; i++) {
        struct span value = span_of(options->items[i]), name = span_next(&value, '=');

        if ((r = option_find(name, "--", error)) >= 0)
            r = spec_set(&session->handle->spec, (enum option_id)r, value, "/", error);
    }
    return r;
}

/* Starts with the options as they are now: only the sandbox's files come from the record. */
static int launch_again(struct remote_session *session, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    AUTO_CLOSE int lock_fd = -1;
    int r;

    if ((r = open_sandbox(session, &sandbox, error)) < 0 || (r = lock_fd = sandbox_lock(sandbox, error)) < 0 ||
        (r = sandbox_read(sandbox, &store, &item, NULL, error)) < 0 ||
        (r = handle_resolve(session->handle, 0, error)) < 0)
        return r;
    return launch_stored(session->handle, &store, &item, &session->launch, error);
}

static int serve_start(struct remote_session *session, struct remote_request *request, struct error *error)
{
    AUTO_MESSAGE struct message facts = { 0 };
    struct launch *launch = &session->launch;
    int r = set_options(session, &request->options, error);

    launch->flags |= session->flags & REMOTE_TRUST ? LAUNCH_TRUST : 0;
    launch->streams[0] = fd_take(&session->stream_fds[REMOTE_GUEST_STREAM]);
    if (r == 0)
        r = session->flags & REMOTE_AGAIN ? launch_again(session, error) : launch_new(session->handle, launch, error);
    fd_close(&launch->streams[0]);
    if (r < 0 || (r = helper_receive(&launch->keeper, &facts, error)) < 0)
        return r;
    buf_add(&session->answer, buf_span(&facts.body));
    session->is_running = true;
    session->has_unfetched_work = session->flags & REMOTE_RETURNS;
    return 0;
}

static void hear_keeper(struct remote_session *session)
{
    AUTO_MESSAGE struct message message = { 0 };
    struct hushbox_event event;
    struct error text;

    if (message_receive(session->launch.keeper.fd, &message) < 0) {
        error_format(&session->why, 0, "the keeper was killed, which ended the sandbox; try again");
        session->is_running = false;
        return;
    }
    control_event_get(&message, &event, &text);
    tell(session, &event);
    if (event.kind == HUSHBOX_EVENT_ENDED) {
        session->why = text;
        session->is_running = false;
    }
}

static int serve_end(struct remote_session *session, const struct remote_request *request)
{
    if (request->flags & REMOTE_FETCHED)
        session->has_unfetched_work = false;
    while (session->is_running)
        hear_keeper(session);
    launch_free(&session->launch);
    buf_add_string(&session->answer, session->why.message);
    return 0;
}

static int serve_snapshot(struct remote_session *session, struct remote_request *request, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    char name[SPEC_NAME_MAX_BYTES + 1];
    int r;

    if ((r = take_id(session, request->id, error)) < 0 || (r = open_sandbox(session, &sandbox, error)) < 0)
        return r;
    if (!span_copy(request->name, name, sizeof(name)))
        return error_set(error, -EPROTO, "read the request");
    return hushbox_sandbox_snapshot(sandbox, name, (struct hushbox_error *)error);
}

static int remove_all(const struct remote_session *session, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r = open_sandbox(session, &sandbox, error);

    if (r == 0)
        r = hushbox_sandbox_remove(sandbox, HUSHBOX_FORCE, (struct hushbox_error *)error);
    if (r == 0 || r == -ENOENT)
        r = volumes_remove(session->volume, error);
    return r == -ENOENT ? 0 : r;
}

static int serve(struct remote_session *session, int type, struct reader *body, struct error *error)
{
    AUTO(remote_request_free) struct remote_request request = { 0 };
    int r;

    if (!remote_get_request(body, &request))
        return error_set(error, -EPROTO, "read the request");
    switch (type) {
    case REMOTE_OPEN:
        return serve_open(session, &request, error);
    case REMOTE_START:
        return serve_start(session, &request, error);
    case REMOTE_END:
        return serve_end(session, &request);
    case REMOTE_SNAPSHOT:
        return serve_snapshot(session, &request, error);
    case REMOTE_REMOVE:
        return (r = take_id(session, request.id, error)) < 0 ? r : remove_all(session, error);
    default:
        return error_set(error, -EPROTO, "read the request");
    }
}

static int turn(struct remote_session *session)
{
    struct pollfd entries[] = { { session->frame_io.in_fd, POLLIN, 0 },
                                { session->is_running ? session->launch.keeper.fd : -1, POLLIN, 0 } };
    struct error error = { "" };
    struct reader body;
    int r;

    if (poll(entries, COUNT(entries), -1) < 0)
        return errno == EINTR ? 0 : -errno;
    if (entries[1].revents) {
        hear_keeper(session);
        return 0;
    }
    if ((r = frame_io_get(&session->frame_io, &body)) < 0)
        return r;
    r = serve(session, r, &body, &error);
    remote_put_answer(&session->frame_io, r, &session->answer, &error);
    return frame_io_flush(&session->frame_io);
}

static void run_session(int *stream_fds)
{
    struct remote_session session = {
        .stream_fds = stream_fds,
        .frame_io = FRAME_IO_INIT(stream_fds[REMOTE_CONTROL_STREAM], stream_fds[REMOTE_CONTROL_STREAM]),
        .hold_fd = -1,
        .copy_fd = -1,
        .launch = LAUNCH_INIT(LAUNCH_RELAY),
    };

    if (handle_new(&session.handle, NULL) < 0)
        return;
    hushbox_spec_set_listener(session.handle, tell, &session);
    while (turn(&session) == 0)
        continue;
    launch_free(&session.launch);
    process_kill(&session.sync_server);
    fd_close(&session.copy_fd);
    fd_close(&session.hold_fd);
    if ((session.flags & REMOTE_FLEETING) && !session.has_unfetched_work)
        remove_all(&session, NULL);
    handle_free(&session.handle);
    frame_io_free(&session.frame_io);
    buf_free(&session.answer);
}

static int serve_stdio(void)
{
    if (isatty(STDIN_FILENO)) {
        fprintf(stderr, "hushbox: this is the far end of --host, and is run by ssh; see 'hushbox run --help'\n");
        return HUSHBOX_EXIT_REFUSED;
    }
    signal(SIGPIPE, SIG_IGN);
    /* The guest's variables pass through this process, so no core dump or debugger may read it. */
    prctl(PR_SET_DUMPABLE, 0);

    int r = multiplexer_serve(run_session);
    if (r < 0)
        fprintf(stderr, "hushbox: cannot serve the connection: %s\n", strerror(-r));
    return r < 0 ? HUSHBOX_EXIT_REFUSED : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    return argc == 2 && strcmp(argv[1], "remote") == 0 ? serve_stdio() : remote_client_main();
}
