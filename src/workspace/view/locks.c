#include "workspace/view/locks.h"

#include "workspace/view/file.h"

#include <sys/file.h>
#include <sys/mman.h>

/* The bytes of a "-shm" file on which SQLite takes its locks. */
#define SHM_LOCKS_START 120
#define SHM_LOCKS_LEN 9
/* As in the kernel. */
#define DEADLOCK_MAX_OWNERS 10

struct owner_lock {
    struct owner_lock *next;
    uint64_t owner, handle;
    pid_t pid;
    int fd;
    bool is_flock;
};

struct lock_wait {
    struct lock_wait *next;
    fuse_req_t request;
    struct view_node *node; /* which the waiting guest has open */
    uint64_t owner, handle;
    struct flock range;
    int flock_operation; /* or 0 for a POSIX lock */
    bool waits, is_interrupted, is_granted;
    uint64_t replay_mark; /* once granted */
};

void locks_free(struct file_locks *locks)
{
    for (struct owner_lock *lock; (lock = locks->list);) {
        locks->list = lock->next;
        close(lock->fd);
        free(lock);
    }
    fd_close(&locks->arena_fd);
    fd_close(&locks->host_fd);
}

void locks_drop(struct view_node *node, enum lock_scope scope, uint64_t which)
{
    struct file_locks *locks = &node->file->locks;

    for (struct owner_lock **link = &locks->list, *lock; (lock = *link);) {
        if (scope == LOCKS_OF_HANDLE ? lock->handle != which : lock->is_flock || lock->owner != which) {
            link = &lock->next;
            continue;
        }
        *link = lock->next;
        close(lock->fd);
        free(lock);
    }
    if (!locks->list)
        locks_free(locks);
}

/* Gives a new open file description. A write lock needs one for writing, which a read-only share does not allow. */
static int reopen(int fd, bool writes)
{
    int fresh = writes ? open(fd_path(fd).text, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;

    if (fresh < 0 && (fresh = open(fd_path(fd).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        return -errno;
    return fresh;
}

static bool is_sqlite_shm(const struct view_node *node, const struct flock *range)
{
    return node->names && span_ends(span_of(node->names->text), "-shm") && range->l_start >= SHM_LOCKS_START &&
           range->l_len > 0 && range->l_start + range->l_len <= SHM_LOCKS_START + SHM_LOCKS_LEN;
}

/* -EAGAIN while the host uses the "-shm" file. */
static int open_arena(const struct view_node *node, bool is_shm)
{
    struct flock all = { .l_type = F_WRLCK, .l_start = SHM_LOCKS_START, .l_len = SHM_LOCKS_LEN };
    struct file_locks *locks = &node->file->locks;

    if (locks->arena_fd >= 0)
        return 0;
    if (is_shm && node->file->is_writable && !node->is_hidden) {
        AUTO_CLOSE int host_fd = reopen(node->file->fd, true);

        if (host_fd < 0 || fcntl(host_fd, F_OFD_SETLK, &all) < 0)
            return host_fd < 0 ? host_fd : -errno;
        locks->host_fd = fd_take(&host_fd);
    }
    /* The guest has no business with the locks of a file that is hidden from it. */
    locks->arena_fd = locks->host_fd >= 0 || node->is_hidden ? memfd_create("locks", MFD_CLOEXEC)
                                                             : fcntl(node->file->fd, F_DUPFD_CLOEXEC, 0);
    return locks->arena_fd < 0 ? -errno : 0;
}

static struct owner_lock *find_owner(const struct view_node *node, uint64_t owner, bool is_flock)
{
    struct owner_lock *lock = node->file->locks.list;

    while (lock && (lock->owner != owner || lock->is_flock != is_flock))
        lock = lock->next;
    return lock;
}

static int add_owner(const struct lock_wait *wait, struct owner_lock **out)
{
    struct file_locks *locks = &wait->node->file->locks;
    int r = open_arena(wait->node, !wait->flock_operation && is_sqlite_shm(wait->node, &wait->range));
    AUTO_CLOSE int fd = r < 0 ? r : reopen(locks->arena_fd, !wait->flock_operation);

    if (fd < 0 || !(*out = malloc(sizeof(**out))))
        return fd < 0 ? fd : -ENOMEM;
    **out = (struct owner_lock){ locks->list,       wait->owner,  wait->handle,
                                 wait->range.l_pid, fd_take(&fd), wait->flock_operation };
    locks->list = *out;
    return 0;
}

static bool unlocks(const struct lock_wait *wait)
{
    return wait->flock_operation ? wait->flock_operation == LOCK_UN : wait->range.l_type == F_UNLCK;
}

static int try_lock(const struct lock_wait *wait)
{
    struct flock range = wait->range;
    int r;

    if (!wait->node->file)
        return -EBADF;

    struct owner_lock *lock = find_owner(wait->node, wait->owner, wait->flock_operation);
    if (!lock && (unlocks(wait) || (r = add_owner(wait, &lock)) < 0))
        return unlocks(wait) ? 0 : r;
    lock->handle = wait->handle;
    range.l_pid = 0;
    r = wait->flock_operation ? flock(lock->fd, wait->flock_operation | LOCK_NB) : fcntl(lock->fd, F_OFD_SETLK, &range);
    return r == 0 ? 0 : errno == EACCES ? -EAGAIN : -errno;
}

/* The holder of a lock is the owner for whom it is not in the way. NULL if it is the host's. */
static const struct owner_lock *find_holder(const struct file_locks *locks, const struct flock *found)
{
    for (const struct owner_lock *lock = locks->list; lock; lock = lock->next) {
        struct flock again = { .l_type = F_WRLCK, .l_start = found->l_start, .l_len = found->l_len };

        if (!lock->is_flock && fcntl(lock->fd, F_OFD_GETLK, &again) == 0 &&
            (again.l_type != found->l_type || again.l_start != found->l_start || again.l_len != found->l_len))
            return lock;
    }
    return NULL;
}

static const struct owner_lock *find_blocker(const struct lock_wait *wait)
{
    const struct owner_lock *own = wait->node->file ? find_owner(wait->node, wait->owner, false) : NULL;
    struct flock range = wait->range;

    range.l_pid = 0;
    return own && fcntl(own->fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK
               ? find_holder(&wait->node->file->locks, &range)
               : NULL;
}

/* Whether the owners of POSIX locks in the guest would wait for each other in a circle. */
static bool would_deadlock(const struct view *view, const struct lock_wait *asked)
{
    const struct lock_wait *wait = asked->flock_operation ? NULL : asked;

    for (int i = 0; i < DEADLOCK_MAX_OWNERS && wait; i++) {
        const struct owner_lock *blocker = find_blocker(wait);

        if (!blocker || blocker->owner == asked->owner)
            return blocker;
        for (wait = view->lock_waits;
             wait && (wait->owner != blocker->owner || wait->flock_operation || wait->is_granted);)
            wait = wait->next;
    }
    return false;
}

/* Returns whether the request has been answered. */
static bool advance(struct view *view, struct lock_wait *wait)
{
    int r = wait->is_granted ? 0 : try_lock(wait);

    if (r == -EAGAIN && wait->waits && !wait->is_interrupted && !would_deadlock(view, wait))
        return false;
    if (r == -EAGAIN && wait->waits)
        r = wait->is_interrupted ? -EINTR : -EDEADLK;
    /* Whoever has a lock expects to read what the host wrote under its own, so the kernel must have heard of that. */
    if (r == 0 && !wait->is_granted && !unlocks(wait)) {
        watch_drain(view, WATCH_AFTER_HOST);
        if (!wait->node->names || watch_lifetime(wait->node->names->parent) < WATCH_SURE_SECONDS)
            replay_drop_pages(view, wait->node);
        wait->replay_mark = view->replay.queued_count;
    }
    wait->is_granted = r == 0;
    if (r == 0 && view->replay.done_count < wait->replay_mark)
        return false;
    reply_status(wait->request, r);
    return true;
}

void locks_attend(struct view *view)
{
    for (struct lock_wait **link = &view->lock_waits, *wait; (wait = *link);) {
        if (!advance(view, wait)) {
            link = &wait->next;
            continue;
        }
        *link = wait->next;
        node_unpin(view, wait->node);
        free(wait);
    }
}

/* libfuse may call this with the request locked, so the answer is left to locks_attend(). */
static void note_interruption(fuse_req_t request, void *wait)
{
    (void)request;
    ((struct lock_wait *)wait)->is_interrupted = true;
}

static void submit(fuse_ino_t id, const struct fuse_file_info *info, struct lock_wait asked)
{
    struct view *view = fuse_req_userdata(asked.request);
    struct lock_wait **link = &view->lock_waits, *wait = malloc(sizeof(*wait));

    asked.node = node_by_id(view, id);
    asked.owner = info->lock_owner;
    asked.handle = info->fh;
    if (!wait || !asked.node)
        reply_status(asked.request, -ENOLCK);
    if (!wait || !asked.node || advance(view, &asked)) {
        free(wait);
        return;
    }
    while (*link)
        link = &(*link)->next;
    *link = wait;
    *wait = asked;
    node_pin(wait->node);
    fuse_req_interrupt_func(wait->request, note_interruption, wait);
}

static void set_lock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *range, int waits)
{
    submit(id, info, (struct lock_wait){ .request = request, .range = *range, .waits = waits });
}

static void set_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
    submit(id, info,
           (struct lock_wait){
               .request = request, .flock_operation = operation & ~LOCK_NB, .waits = !(operation & LOCK_NB) });
}

static void get_lock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, struct flock *range)
{
    struct view_node *node = node_by_id(fuse_req_userdata(request), id);

    if (!node || !node->file) {
        reply_status(request, -ENOLCK);
        return;
    }
    const struct file_locks *locks = &node->file->locks;
    const struct owner_lock *own = find_owner(node, info->lock_owner, false);
    bool asks_host = locks->arena_fd < 0 && is_sqlite_shm(node, range);

    range->l_pid = 0;
    if (node->is_hidden && locks->arena_fd < 0) {
        range->l_type = F_UNLCK;
    } else if (fcntl(own ? own->fd : locks->arena_fd >= 0 ? locks->arena_fd : node->file->fd, F_OFD_GETLK, range) < 0) {
        reply_status(request, -errno);
        return;
    }
    /* The host's processes have no pid in the guest. */
    const struct owner_lock *holder = range->l_type == F_UNLCK ? NULL : find_holder(locks, range);
    range->l_pid = holder ? holder->pid : 0;
    if (asks_host && range->l_type != F_UNLCK)
        range->l_type = F_WRLCK;
    fuse_reply_lock(request, range);
}

void locks_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getlk = get_lock;
    operations->setlk = set_lock;
    operations->flock = set_flock;
}
