#include "workspace/view/watch.h"

#include "base/secret.h"
#include "proto/message.h"
#include "workspace/view/changes.h"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>

#define LIMITS_FOLDER "/proc/sys/fs/inotify/"
/* All of a user's sandboxes together take half of the instances, and each at most a quarter of the watches. */
#define INSTANCE_SHARE 2
#define WATCH_SHARE 4
#define MAX_SLOT_TRIES 64
#define EVENTS \
    (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_ONLYDIR | \
     IN_EXCL_UNLINK)
#define EVENT_MAX_BYTES (sizeof(struct inotify_event) + NAME_MAX + 1)
/* So that a host which never stops writing cannot keep the guest waiting. It is more than the kernel's queue holds. */
#define DRAIN_MAX_READS 512

struct watch_item {
    struct chain chain; /* by inotify's descriptor, which two roots may share */
    struct view_node *folder;
};

static uint64_t read_limit(const char *path)
{
    AUTO_BUF struct buf text = { 0 };
    uint64_t limit;

    return file_read(AT_FDCWD, path, &text, KIB) == 0 && span_to_number(span_trim(buf_span(&text)), INT_MAX, &limit)
               ? limit
               : 0;
}

/* A slot is a lock on one byte of the limit's own file, which every sandbox can open and which ends with its holder. */
static bool take_slot(struct view_watch *watch)
{
    uint64_t count = read_limit(LIMITS_FOLDER "max_user_instances") / INSTANCE_SHARE, first = 0;

    random_fill(&first, sizeof(first));
    for (uint64_t i = 0; i < MIN(count, MAX_SLOT_TRIES); i++) {
        struct flock slot = { .l_type = F_WRLCK,
                              .l_start = (off_t)(((uint64_t)getuid() << 31) + (first / 2 + i) % count),
                              .l_len = 1 };
        struct flock found = slot;

        slot.l_type = F_RDLCK;
        if (fcntl(watch->slot_fd, F_OFD_GETLK, &found) == 0 && found.l_type == F_UNLCK)
            return fcntl(watch->slot_fd, F_OFD_SETLK, &slot) == 0;
    }
    return false;
}

void watch_reserve(struct view_watch *watch)
{
    watch->fd = -1;
    watch->slot_fd = open(LIMITS_FOLDER "max_user_instances", O_RDONLY | O_CLOEXEC);
    if (take_slot(watch) && fd_make_pair(&watch->bin_fds[0], &watch->bin_fds[1], NULL) == 0)
        watch->max_count = read_limit(LIMITS_FOLDER "max_user_watches") / WATCH_SHARE;
}

void watch_begin(struct view *view)
{
    if (!view->watch.max_count || (view->watch.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
        return;
    for (size_t i = 0; i < view->nodes.id_count; i++)
        if (view->nodes.by_id[i] && S_ISDIR(view->nodes.by_id[i]->mode))
            watch_folder(view, view->nodes.by_id[i]);
}

void watch_end(struct view_watch *watch)
{
    if (watch->fd < 0)
        return;
    message_send(watch->bin_fds[0], 0, SPAN(""), (int[]){ watch->fd, watch->bin_fds[1] }, 2);
    fd_close(&watch->fd);
    fd_close(&watch->bin_fds[1]);
    fd_close(&watch->bin_fds[0]);
}

static int add_item(struct view *view, struct view_node *folder, int fd)
{
    struct view_watch *watch = &view->watch;
    int descriptor = watch->fd < 0 || watch->items.count >= watch->max_count
                         ? -1
                         : inotify_add_watch(watch->fd, fd_path(fd).text, EVENTS);
    struct watch_item *item = descriptor < 0 ? NULL : malloc(sizeof(*item));

    if (!item || chain_table_add(&watch->items, &item->chain, (uint64_t)descriptor) < 0) {
        free(item);
        return 0;
    }
    item->folder = folder;
    return descriptor;
}

static bool is_on_another_machine(int fd)
{
    static const uint32_t types[] = { NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC, CIFS_SUPER_MAGIC,
                                      SMB2_SUPER_MAGIC, V9FS_MAGIC,      FUSE_SUPER_MAGIC,
                                      CEPH_SUPER_MAGIC, AFS_FS_MAGIC,    OCFS2_SUPER_MAGIC };
    struct statfs status;

    if (fstatfs(fd, &status) < 0)
        return true;
    for (size_t i = 0; i < COUNT(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

void watch_start(struct view *view, struct view_node *folder, int host_fd, int layer_fd)
{
    if (folder->is_hidden || folder->is_retired)
        return;
    if (host_fd >= 0 && !folder->watch && (folder->watch = add_item(view, folder, host_fd)))
        folder->is_remote = is_on_another_machine(host_fd);
    if (layer_fd >= 0 && !folder->layer_watch)
        folder->layer_watch = add_item(view, folder, layer_fd);
}

void watch_folder(struct view *view, struct view_node *folder)
{
    DECLARE_ENTRY(entry);

    if (view->watch.fd >= 0 && view->watch.items.count < view->watch.max_count && watch_lifetime(folder) == 0)
        entry_enter(view, folder, &entry);
}

static void remove_item(struct view_watch *watch, const struct view_node *folder, int *descriptor)
{
    struct watch_item *item = NULL;

    if (!*descriptor)
        return;
    do
        item = chain_table_find(&watch->items, (uint64_t)*descriptor, item ? &item->chain : NULL);
    while (item->folder != folder);
    chain_table_remove(&watch->items, &item->chain);
    free(item);
    if (!chain_table_find(&watch->items, (uint64_t)*descriptor, NULL))
        inotify_rm_watch(watch->fd, *descriptor);
    *descriptor = 0;
}

void watch_stop(struct view *view, struct view_node *folder)
{
    char path[PATH_MAX];

    if (folder->watch && node_path(view, folder, path) == 0)
        judge_forget(view->judge, path);
    remove_item(&view->watch, folder, &folder->watch);
    remove_item(&view->watch, folder, &folder->layer_watch);
}

double watch_lifetime(const struct view_node *folder)
{
    if (!(folder->is_held ? folder->layer_watch : folder->watch))
        return 0;
    return folder->is_remote ? WATCH_UNSURE_SECONDS : WATCH_SURE_SECONDS;
}

static struct view_node *folder_of(const struct view *view, const struct inotify_event *event, size_t index)
{
    struct watch_item *item = chain_table_find(&view->watch.items, (uint64_t)event->wd, NULL);

    for (; item && index; index--)
        item = chain_table_find(&view->watch.items, (uint64_t)event->wd, &item->chain);
    return item ? item->folder : NULL;
}

static struct host_change change_of(struct view_node *folder, const struct inotify_event *event, bool may_be_own)
{
    return (struct host_change){ folder, event->name, event->mask, folder->layer_watch == event->wd, may_be_own };
}

/* Returns whether `next` was the second half of a rename, and has been dealt with too. */
static bool take_event(struct view *view, const struct inotify_event *event, const struct inotify_event *next,
                       bool may_be_own)
{
    struct view_node *folder = folder_of(view, event, 0), *to = next ? folder_of(view, next, 0) : NULL;

    view->replay.has_overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (folder && to && (event->mask & IN_MOVED_FROM) && (next->mask & IN_MOVED_TO) && event->cookie == next->cookie &&
        folder->root == to->root && !folder_of(view, event, 1) && !folder_of(view, next, 1)) {
        changes_take_move(view, change_of(folder, event, may_be_own), change_of(to, next, may_be_own));
        return true;
    }
    for (size_t i = 0; (folder = folder_of(view, event, i)); i += !(event->mask & IN_IGNORED)) {
        if (event->mask & IN_IGNORED)
            remove_item(&view->watch, folder, folder->watch == event->wd ? &folder->watch : &folder->layer_watch);
        else if (event->len)
            changes_take(view, change_of(folder, event, may_be_own));
        else if (!may_be_own || (event->mask & IN_UNMOUNT))
            replay_drop_attributes(view, folder);
    }
    return false;
}

/* A rename queues its two events under the lock of its folder, for which any attempt to list that waits. */
static void await_second_half(struct view *view, const struct inotify_event *event)
{
    struct view_node *folder = folder_of(view, event, 0);
    AUTO_CLOSE int fd = folder ? node_open(view, folder, O_RDONLY | O_DIRECTORY, &(struct stat){ 0 }) : -1;

    if (fd >= 0)
        getdents64(fd, &(char){ 0 }, 1);
}

void watch_drain(struct view *view, enum watch_moment moment)
{
    static char bytes[64 * EVENT_MAX_BYTES] __attribute__((aligned(__alignof__(struct inotify_event))));
    size_t kept = 0; /* the first half of a rename, with which the last read ended */
    bool has_more = view->watch.fd >= 0;

    for (int i = 1; has_more; i++) {
        ssize_t len = read(view->watch.fd, bytes + kept, sizeof(bytes) - kept);
        const char *at = bytes, *end = bytes + kept + MAX(len, 0);
        bool may_go_on = len > 0 && i < DRAIN_MAX_READS;

        for (kept = 0; at < end;) {
            const struct inotify_event *event = (const void *)at;
            const struct inotify_event *next = (at += sizeof(*event) + event->len) < end ? (const void *)at : NULL;

            if (!next && may_go_on && (event->mask & IN_MOVED_FROM)) {
                await_second_half(view, event);
                kept = sizeof(*event) + event->len;
                memmove(bytes, event, kept);
            } else if (take_event(view, event, next, moment == WATCH_AFTER_GUEST)) {
                at += sizeof(*next) + next->len;
            }
        }
        /* A read that leaves room for another event has emptied the queue. */
        has_more = may_go_on && (kept || end > bytes + sizeof(bytes) - EVENT_MAX_BYTES);
    }
}
