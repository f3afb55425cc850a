#include "workspace/view/server.h"

#include "base/clock.h"
#include "proto/view_messages.h"
#include "workspace/view/attributes.h"
#include "workspace/view/create.h"
#include "workspace/view/file.h"
#include "workspace/view/folder.h"
#include "workspace/view/lookup.h"
#include "workspace/view/remove.h"
#include "workspace/view/rename.h"
#include "workspace/view/xattr.h"

#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>

#define REQUEST_MAX_BYTES (VIEW_MAX_IO_BYTES + 8 * KIB)
#define MAX_WARNINGS 100
/* With fewer, closes queue up behind reads, and a closed file's locks outlast later requests. */
#define MAX_BACKGROUND_REQUESTS 1024
/*
 * Closing an inotify instance takes longer than a whole short run, and before Linux 6.9 watch_end() does not spare
 * the server that. So the view watches, and the kernel caches, only once a run has lasted or asked this much.
 */
#define WATCH_DELAY_MS 25
#define WATCH_DELAY_REQUESTS 100
/* A busy guest's next request comes sooner than a sleeping server would wake. */
#define SPIN_NS 50000
#define MAX_SLEEPS_PER_FAILURE 255U
#define REQUESTS_PER_POLL 256
/* How long the guest's last writes are waited for, if the keeper has gone. */
#define ORPHAN_MAX_MS 2000

struct server {
    struct view *view;
    int device_fd;
    char *request;
    struct message incoming;
    uint64_t watch_due_ms, end_due_ms; /* or 0 */
    uint64_t replay_mark;              /* that the answers which are owed wait for */
    size_t owed_count;
    unsigned sleeps_owed, sleeps_per_failure;
    bool is_finishing, is_unmounted;
};

void view_warn(struct view *view, const char *text)
{
    if (view->warning_count++ < MAX_WARNINGS)
        message_offer(PROCESS_CONTROL_FD, VIEW_WARNING, span_of(text));
}

int server_take_settings(struct view *view, struct reader *body)
{
    AUTO_PATH_RULES struct path_rules rules = { 0 };

    path_rules_get(body, &rules);

    struct value_mask *values = value_mask_get(body);
    if (body_end(body) < 0 || rules.share_count > UINT16_MAX ||
        (view->judge && rules.share_count != view->rules.share_count)) {
        value_mask_free(values);
        return -EPROTO;
    }
    /* Others borrow the rules, so they stay at one address. */
    struct path_rules former = view->rules;
    view->rules = rules;
    rules = former;
    value_mask_free(view->values);
    view->values = values;
    view->generation++;
    return view->judge ? judge_set_rules(view->judge, &view->rules) : 0;
}

static void negotiate(void *view, struct fuse_conn_info *connection)
{
    (void)view;
    /* No cache of writes, so that each is on the host when its call returns. */
    connection->want =
        connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS |
                               FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS |
                               FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_DONT_MASK | FUSE_CAP_CACHE_SYMLINKS);
    connection->max_write = VIEW_MAX_IO_BYTES;
    connection->max_background = MAX_BACKGROUND_REQUESTS;
}

int server_open(struct view *view, int device_fd, struct error *error)
{
    static struct fuse_lowlevel_ops operations = { .init = negotiate };
    struct fuse_args arguments = FUSE_ARGS_INIT(1, ((char *[]){ VIEW_HELPER, NULL }));
    char device[32];

    attributes_add_operations(&operations);
    create_add_operations(&operations);
    file_add_operations(&operations);
    folder_add_operations(&operations);
    locks_add_operations(&operations);
    lookup_add_operations(&operations);
    remove_add_operations(&operations);
    rename_add_operations(&operations);
    xattr_add_operations(&operations);
    /* With such a name, libfuse takes the descriptor and mounts nothing. */
    snprintf(device, sizeof(device), "/dev/fd/%d", device_fd);
    view->session = fuse_session_new(&arguments, &operations, sizeof(operations), view);
    fuse_opt_free_args(&arguments);
    if (!view->session || fd_set_nonblocking(device_fd) < 0 || fuse_session_mount(view->session, device) < 0)
        return error_set(error, -ENOMEM, "start the file view");
    return 0;
}

static bool only_reads(uint32_t operation)
{
    return operation == FUSE_LOOKUP || operation == FUSE_GETATTR || operation == FUSE_READ ||
           operation == FUSE_READDIRPLUS || operation == FUSE_READLINK || operation == FUSE_GETXATTR ||
           operation == FUSE_FORGET || operation == FUSE_BATCH_FORGET;
}

/* Returns whether there was a request. */
static bool serve_request(struct server *server)
{
    struct view *view = server->view;
    struct fuse_in_header *header = (void *)server->request;
    ssize_t len = read(server->device_fd, server->request, REQUEST_MAX_BYTES);

    if (len < (ssize_t)sizeof(*header)) {
        server->is_unmounted |= len >= 0 || (!errno_is_transient(errno) && errno != ENOENT);
        return false;
    }
    /* Whatever the host did before the guest asked must count. */
    watch_drain(view, WATCH_AFTER_HOST);
    view->turn++;
    buf_clear(&view->scratch);
    /* libfuse does not know this request, which differs from the other only by its name. */
    if (header->opcode == FUSE_TMPFILE)
        header->opcode = FUSE_CREATE;
    fuse_session_process_buf(view->session, &(struct fuse_buf){ .size = (size_t)len, .mem = server->request });
    if (!only_reads(header->opcode))
        watch_drain(view, WATCH_AFTER_GUEST);
    return true;
}

static void do_upkeep(struct server *server)
{
    struct view *view = server->view;

    if (server->watch_due_ms && (view->turn >= WATCH_DELAY_REQUESTS || clock_is_due(server->watch_due_ms))) {
        server->watch_due_ms = 0;
        watch_begin(view);
    }
    replay_attend(view);
    if (view->lock_waits) {
        locks_attend(view);
        replay_attend(view);
    }
    /*
     * The guest is being killed. Once the replayer has let go of the mount too, the device says so. But a call that it
     * has begun must still be known for a replay, or it would change the host.
     */
    if (server->end_due_ms && !view->replay.is_active)
        fd_close(&view->replay.replayer.fd);
    nodes_collect(view);
    for (; server->owed_count && view->replay.done_count >= server->replay_mark && !view->replay.has_overflowed;
         server->owed_count--)
        message_send(PROCESS_CONTROL_FD, VIEW_DONE, SPAN(""), NULL, 0);
    /* The jobs that a comparison adds are waited for too. */
    if (view->replay.has_overflowed)
        server->replay_mark = UINT64_MAX;
    else
        server->replay_mark = MIN(server->replay_mark, view->replay.queued_count);
}

/* They may have a value that is brokered from now on. Other files lose theirs when they are opened. */
static void drop_open_files_pages(struct view *view)
{
    for (size_t i = 0; i < view->nodes.id_count; i++)
        if (view->nodes.by_id[i] && view->nodes.by_id[i]->file)
            replay_drop_pages(view, view->nodes.by_id[i]);
}

static int hear_keeper(struct server *server)
{
    struct view *view = server->view;
    int r = message_receive_some(PROCESS_CONTROL_FD, &server->incoming);
    struct reader body = reader_of(buf_span(&server->incoming.body));

    if (r == -EAGAIN)
        return 0;
    if (r < 0) {
        server->end_due_ms = clock_now_ms() + ORPHAN_MAX_MS;
        return 0;
    }
    if (server->incoming.type == VIEW_UPDATE && (r = server_take_settings(view, &body)) == 0)
        drop_open_files_pages(view);
    if (server->incoming.type == VIEW_CATCH_UP)
        attributes_drop_unsure(view);
    server->is_finishing = server->incoming.type == VIEW_FINISH;
    watch_drain(view, WATCH_AFTER_HOST);
    server->replay_mark = view->replay.queued_count;
    server->owed_count += !server->is_finishing;
    message_free(&server->incoming);
    server->incoming = (struct message){ 0 };
    return r;
}

static int wait_for_work(struct server *server, bool is_idle)
{
    const struct view *view = server->view;
    uint64_t now_ms = clock_now_ms(), due_ms = clock_earlier(server->watch_due_ms, server->end_due_ms);
    struct pollfd fds[] = {
        { server->end_due_ms ? -1 : PROCESS_CONTROL_FD, POLLIN },
        { view->watch.fd, POLLIN },
        { server->is_unmounted ? -1 : server->device_fd, POLLIN },
        { view->replay.is_active ? view->replay.replayer.fd : -1, POLLIN },
    };

    due_ms = clock_earlier(due_ms, view->lock_waits ? now_ms + LOCKS_RETRY_MS : 0);
    if (poll(fds, COUNT(fds), !is_idle ? 0 : due_ms ? (int)(due_ms - MIN(due_ms, now_ms)) : -1) < 0)
        return errno == EINTR ? 0 : -errno;
    if (fds[1].revents)
        watch_drain(server->view, WATCH_AFTER_HOST);
    return fds[0].revents ? hear_keeper(server) : 0;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Asks for a request again and again, for a moment. That only wastes a core which the guest is waiting for, or if the
 * guest is busy otherwise, so each failure doubles the number of times that the server sleeps at once instead. */
static bool spin_for_request(struct server *server)
{
    if (server->is_unmounted || server->view->replay.is_active)
        return false;
    if (server->sleeps_owed) {
        server->sleeps_owed--;
        return false;
    }
    for (uint64_t end_ns = now_ns() + SPIN_NS; now_ns() < end_ns;) {
        if (serve_request(server)) {
            server->sleeps_per_failure /= 2;
            return true;
        }
    }
    server->sleeps_owed = server->sleeps_per_failure;
    server->sleeps_per_failure = MIN(server->sleeps_per_failure * 2 + 1, MAX_SLEEPS_PER_FAILURE);
    return false;
}

/* Returns whether it stopped for want of requests. */
static bool serve_burst(struct server *server)
{
    for (int count = 0; count < REQUESTS_PER_POLL; count++) {
        if (!serve_request(server) && (count == 0 || !spin_for_request(server)))
            return true;
        do_upkeep(server);
    }
    return false;
}

int server_run(struct view *view, struct error *error)
{
    struct server server = { view, fuse_session_fd(view->session), malloc(REQUEST_MAX_BYTES),
                             .watch_due_ms = clock_now_ms() + WATCH_DELAY_MS };
    int r = server.request ? 0 : -ENOMEM;

    while (r == 0 && !server.is_finishing &&
           !(server.end_due_ms && (server.is_unmounted || clock_is_due(server.end_due_ms)))) {
        bool is_idle = serve_burst(&server);

        do_upkeep(&server);
        r = wait_for_work(&server, is_idle && !(server.end_due_ms && server.is_unmounted));
    }
    /* The kernel sends a file's release after its close has returned. */
    while (server.is_finishing && serve_request(&server))
        continue;
    file_close_all(view);
    watch_end(&view->watch);
    if (view->undo)
        undo_log_close(view->undo);
    for (server.owed_count += server.is_finishing; server.owed_count; server.owed_count--)
        message_send(PROCESS_CONTROL_FD, VIEW_DONE, SPAN(""), NULL, 0);
    free(server.request);
    return r < 0 ? error_set(error, r, "go on serving the guest's files") : 0;
}
