/* hushbox-view: see workspace/view/view.h. It has an empty environment and no arguments, like every helper. */
#include "base/secret.h"
#include "base/tree.h"
#include "proto/view_messages.h"
#include "workspace/view/confine.h"
#include "workspace/view/entry.h"
#include "workspace/view/server.h"

struct recalling {
    struct view *view;
    const struct view_root *root;
};

static int recall_stand_in(void *context, const char *relative, const struct held_note *note)
{
    const struct recalling *recalling = context;
    const struct view_root *root = recalling->root;
    char path[PATH_MAX];
    struct stamp host;

    if (!note->is_stand_in || !path_join(path, root->folder, span_of(relative)))
        return 0;

    AUTO_CLOSE int held_fd = root->layer_fd < 0 ? -1 : tree_open(root->layer_fd, relative, O_PATH);
    AUTO_CLOSE int host_fd = tree_open(root->fd, relative, O_PATH);
    bool is_current = host_fd >= 0 && stamp_take(host_fd, "", &host) == 0 && stamp_equal(&host, &note->host);
    return held_fd >= 0 || is_current
               ? commit_guard_note_former(recalling->view->commits, path, &note->swaps, note->is_lossy)
               : 0;
}

/* What a named sandbox made of a stand-in before a restart is never served again, and must still not be committed. */
static int recall_stand_ins(struct view *view, const struct view_root *root)
{
    AUTO(held_notes_free) struct held_notes notes = { 0 };
    int r = root->held ? held_read_notes(root->held, &notes) : 0;

    return r < 0 ? r : held_notes_visit(&notes, recall_stand_in, &(struct recalling){ view, root });
}

static int open_root(struct view *view, const char *path, int record_fd, struct view_root *root)
{
    char folder[PATH_MAX];
    struct stat status;
    bool is_file = !S_ISDIR(path_type(path));
    int r;

    if (!(is_file ? path_parent(folder, path) : span_copy(span_of(path), folder, sizeof(folder))))
        return -ENAMETOOLONG;
    if (!(root->folder = strdup(folder)) || (is_file && !(root->only = strdup(path_base(path)))))
        return -ENOMEM;
    /* The path is real, so a link that is in it now is the work of another sandbox's guest. */
    if ((root->fd = tree_open_real(folder, O_PATH | O_DIRECTORY)) < 0 || fstat(root->fd, &status) < 0)
        return root->fd < 0 ? root->fd : -errno;
    if ((r = check_file_system(root->fd)) < 0 ||
        (r = node_of(view, (uint16_t)(root - view->roots), &status, false, &root->node)) < 0 ||
        (record_fd >= 0 && (r = held_open(record_fd, folder, &root->held)) < 0))
        return r;
    node_pin(root->node)->lookups++;
    root->node->share = share_of_path(view, path);
    root->layer_fd = root->held ? held_tree_fd(root->held, false) : -ENOENT;
    return root->layer_fd < 0 && root->layer_fd != -ENOENT ? root->layer_fd : recall_stand_ins(view, root);
}

static int open_roots(struct view *view, const struct view_start *start, struct error *error)
{
    int r;

    view->root_count = start->roots.count;
    if (!view->root_count || view->root_count > view->rules.share_count)
        return error_set(error, -EPROTO, "read the request");
    if (!(view->roots = calloc(view->root_count, sizeof(*view->roots))))
        return error_memory(error);
    for (size_t i = 0; i < view->root_count; i++)
        if ((r = open_root(view, start->roots.items[i], start->record_fd, &view->roots[i])) < 0)
            return error_set(error, r, "share %s", start->roots.items[i]);
    return 0;
}

/* Root's guest has ids that own nothing. It stands for the owner of each share, but never of the system's folders. */
static int find_owners(struct view *view)
{
    if (!(view->owners = calloc(view->rules.share_count, sizeof(*view->owners))))
        return -ENOMEM;
    for (size_t i = 0; i < view->rules.share_count; i++) {
        const struct path_share *share = &view->rules.shares[i];
        struct stat status;

        if (lstat(share->path, &status) == 0 && !share->is_tools && !spec_is_system_folder(share->path))
            view->owners[i] = (struct share_owner){ status.st_uid, status.st_gid, true };
    }
    return 0;
}

static void tell_user(void *view, const char *warning)
{
    view_warn(view, warning);
}

/* Does all that needs no mount, while the jail's set-up makes that. */
static int prepare(struct view *view, const struct view_start *start, int *ruleset_fd, struct error *error)
{
    AUTO_STRV struct strv readable = { 0 };
    int r;

    view->uid = start->uid;
    view->gid = start->gid;
    umask(0);
    fd_raise_limit();
    watch_reserve(&view->watch);
    if ((r = random_fill(&view->nodes.seed, sizeof(view->nodes.seed))) < 0 ||
        (start->record_fd >= 0 && (r = undo_log_open(start->record_fd, tell_user, view, &view->undo)) < 0))
        return error_set(error, r, "start the file view");
    if ((r = judge_open(&view->rules, &readable, &view->judge, error)) < 0 || (r = open_roots(view, start, error)) < 0)
        return r;
    return confine_list_files(view, &readable, start->record_fd, ruleset_fd, error);
}

static int attach(struct view *view, int attach_fd, int ruleset_fd, struct error *error)
{
    AUTO_MESSAGE struct message message = { 0 };
    int r = message_receive(attach_fd, &message);

    if (r < 0 || message.type != VIEW_ATTACH || message.fd_count <= VIEW_ATTACH_MOUNT)
        return error_set(error, r < 0 ? r : -EPROTO, "get the file view's mount");

    bool is_roots = message.fd_count <= VIEW_ATTACH_USER_NAMESPACE;
    int mount_fd = message.fds[VIEW_ATTACH_MOUNT];
    if (is_roots && find_owners(view) < 0)
        return error_memory(error);
    if ((r = server_open(view, message_take_fd(&message, VIEW_ATTACH_DEVICE), error)) < 0)
        return r;
    r = confine_rights(is_roots ? -1 : message.fds[VIEW_ATTACH_USER_NAMESPACE], ruleset_fd, mount_fd, error);
    if (r < 0 || (r = replayer_open(&view->replay.replayer, mount_fd, confine_calls, error)) < 0)
        return r;
    /* The kernel gives pids as the mount's maker sees them, and nobody in the guest sees the server. */
    view->replay.pid = is_roots ? view->replay.replayer.thread_id : 0;
    r = confine_calls();
    return r < 0 ? error_set(error, r, "confine the file view; the kernel needs CONFIG_SECCOMP_FILTER") : 0;
}

static int start_and_run(struct message *request, struct reader *body, struct error *error)
{
    static struct view view;
    struct view_start start = { 0 };
    int ruleset_fd = -1, r;

    if (request->type != VIEW_START || view_start_get(request, body, &start) < 0 ||
        server_take_settings(&view, body) < 0)
        return error_refuse(error, "the file view's settings did not arrive whole; memory, or lockable memory "
                                   "(ulimit -l), is short");
    if ((r = commit_guard_open(&view.rules, &view.commits)) < 0 ||
        (r = commit_guard_set_excludes(view.commits, start.git_excludes)) < 0)
        return error_set(error, r, "start the file view");
    /* Wipe the request now: it has the secrets' values. */
    buf_free(&request->body);
    if ((r = prepare(&view, &start, &ruleset_fd, error)) < 0 ||
        (r = attach(&view, start.attach_fd, ruleset_fd, error)) < 0)
        return r;
    fd_close(&ruleset_fd);
    fd_close(&start.attach_fd);
    return server_run(&view, error);
}

/* Never returns: the filter forbids what a sanitizer does at exit, and the replayer may be in a call. */
static int serve(struct message *request, struct reader *body, struct error *error)
{
    int r = start_and_run(request, body, error);

    if (r < 0)
        helper_refuse(PROCESS_CONTROL_FD, r, error);
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(void)
{
    return helper_main(serve);
}
