#include "backend/jail/watch.h"

#include "backend/jail/mounts.h"
#include "backend/jail/outputs.h"
#include "base/process.h"

#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>

#define POLL_INTERVAL_MS 100
/* Each takes a descriptor. With more, polling covers the rest. */
#define WATCH_MAX_FOLDERS 256

/* With dnotify: a user has only 128 inotify instances, and closing one takes longer than a whole short run. */
static bool watch_folder(struct watch *watch, const char *folder)
{
    AUTO_CLOSE int fd =
        watch->folders.count < WATCH_MAX_FOLDERS ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    return fd >= 0 && fcntl(fd, F_NOTIFY, DN_CREATE | DN_MULTISHOT) == 0 && fds_add(&watch->folders, fd_take(&fd)) == 0;
}

void watch_start(struct watch *watch, const struct view *view, struct guest *guest)
{
    AUTO_STRV struct strv folders = { 0 };
    char folder[PATH_MAX];
    sigset_t notice;

    sigemptyset(&notice);
    sigaddset(&notice, SIGIO);
    sigprocmask(SIG_BLOCK, &notice, NULL);
    guest->attention_fd = signalfd(-1, &notice, SFD_CLOEXEC | SFD_NONBLOCK);
    FOR_EACH (const struct view_guard, guard, view->guards, view->guard_count) {
        if (guard->kind == GUARD_PIN || !guard->host_path || !path_join(folder, guard->host_path, SPAN("")) ||
            !path_up(folder) || strv_has(&folders, folder))
            continue;
        strv_add(&folders, span_of(folder));
        if (guest->attention_fd < 0 || !watch_folder(watch, folder))
            guest->attention_interval_ms = POLL_INTERVAL_MS;
    }
}

int watch_take_tree(struct watch *watch, struct view *view, struct message *message)
{
    struct reader indexes = reader_of(buf_span(&message->body));

    if (message->fd_count < WATCH_TREE_FDS)
        return -EPROTO;
    for (size_t i = 0; i < WATCH_TREE_FDS; i++)
        watch->tree_fds[i] = fd_take(&message->fds[i]);
    watch->has_tree = true;
    for (size_t i = WATCH_TREE_FDS; i < message->fd_count; i++) {
        uint32_t index = wire_get_u32(&indexes);

        if (indexes.failed || index >= view->entry_count)
            return -EPROTO;
        view->entries[index].fd = fd_take(&message->fds[i]);
    }
    return 0;
}

static int restore_guards(const struct watch *watch, struct view *view)
{
    struct process helper = { fork() };

    if (helper.pid != 0)
        return helper.pid < 0 || process_wait(&helper) != 0 ? -EIO : 0;
    if (setns(watch->tree_fds[WATCH_USER_NAMESPACE], CLONE_NEWUSER) < 0 ||
        setns(watch->tree_fds[WATCH_MOUNT_NAMESPACE], CLONE_NEWNS) < 0)
        _exit(EXIT_FAILURE);
    FOR_EACH (const struct view_guard, guard, view->guards, view->guard_count) {
        int r =
            mounts_guard_is_off(view, guard) ? mounts_apply_guard(view, watch->tree_fds[WATCH_COVERS], guard, NULL) : 0;

        if (r < 0 && r != -ENOENT) /* replaced once more, which brings another notice */
            _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

int watch_attend(struct watch *watch, struct view *view, struct guest *guest, struct error *error)
{
    struct signalfd_siginfo notice;
    const char *bare = NULL;

    while (read(guest->attention_fd, &notice, sizeof(notice)) > 0)
        continue;

    int r = outputs_guard_rotated(guest->spec, view, error);
    if (r < 0)
        return r;
    FOR_EACH (const struct view_guard, guard, view->guards, view->guard_count) {
        if (!guard->host_path || !mounts_guard_is_off(view, guard))
            continue;
        bare = guard->host_path;
        if (view_entry_at(view, guard->path)->kind == ENTRY_GRANT && !strv_has(&watch->announced, bare) &&
            strv_add(&watch->announced, span_of(bare)) == 0)
            strv_printf(&guest->warnings, "%s was replaced on the host; it is %s again, but for a moment it was not",
                        bare, guard->kind == GUARD_REPLACE ? "hidden" : "protected");
    }
    if (bare && restore_guards(watch, view) < 0)
        return error_refuse(error,
                            "%s was replaced on the host and cannot be guarded again, so the sandbox was "
                            "ended; run it again",
                            bare);
    return 0;
}

void watch_free(struct watch *watch, struct view *view)
{
    for (size_t i = 0; i < view->entry_count; i++)
        fd_close(&view->entries[i].fd);
    for (size_t i = 0; watch->has_tree && i < WATCH_TREE_FDS; i++)
        fd_close(&watch->tree_fds[i]);
    fds_free(&watch->folders);
    strv_free(&watch->announced);
}
