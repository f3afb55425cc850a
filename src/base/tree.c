#include "base/tree.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/walk.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* From linux/openat2.h, which the agent's C library does not come with. */
#define RESOLVE_NO_XDEV 0x01
#define RESOLVE_NO_MAGICLINKS 0x02
#define RESOLVE_NO_SYMLINKS 0x04
#define RESOLVE_BENEATH 0x08
#define RESOLVE_IN_ROOT 0x10
#define OPEN_MAX_TRIES 100

/* A deeper folder is moved to the top of the tree first, so that neither the stack nor the descriptors run out. */
#define REMOVE_MAX_DEPTH 32

int tree_open_folder(int dir_fd, const char *name)
{
    int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int open_resolving(int dir_fd, const char *path, int flags, uint64_t resolve)
{
    const uint64_t how[] = { (unsigned)(flags | O_CLOEXEC), flags & O_CREAT ? 0666 : 0, resolve };
    long fd = -1;

    path += strspn(path, "/");
    /* A rename anywhere on the host makes the kernel ask for another try. */
    for (int i = 0; i < OPEN_MAX_TRIES && fd < 0 && (i == 0 || errno == EAGAIN); i++)
        fd = syscall(SYS_openat2, dir_fd, path[0] ? path : ".", how, sizeof(how));
    return fd < 0 ? -errno : (int)fd;
}

int tree_open(int dir_fd, const char *path, int flags)
{
    return open_resolving(dir_fd, path, flags | O_NOFOLLOW, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int tree_open_parent(int dir_fd, const char *path)
{
    AUTO_FREE char *folder = strndup(path, (size_t)(path_base(path) - path));

    return folder ? tree_open(dir_fd, folder, O_PATH | O_DIRECTORY) : -ENOMEM;
}

int tree_open_real(const char *path, int flags)
{
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_CLOEXEC);

    return root_fd < 0 ? -errno : tree_open(root_fd, path, flags);
}

int tree_open_beneath(int dir_fd, const char *path, int flags)
{
    return open_resolving(dir_fd, path, flags, RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS);
}

int tree_open_in_root(int root_fd, const char *path, int flags)
{
    return open_resolving(root_fd, path, flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV);
}

int tree_list(int dir_fd, struct strv *names)
{
    AUTO_LISTING struct listing listing = { 0 };
    int r = listing_read(dir_fd, ".", 0, 0, &listing);

    for (size_t i = 0; i < listing.count; i++)
        strv_add(names, span_of(listing.items[i].name));
    strv_sort(names);
    return names->failed ? -ENOMEM : r;
}

struct removal {
    int top_fd;
    unsigned long lifted;
};

static int lift(struct removal *removal, int dir_fd, const char *name)
{
    char fresh[32];

    do {
        snprintf(fresh, sizeof(fresh), ".deep.%lu", removal->lifted++);
        if (renameat(dir_fd, name, removal->top_fd, fresh) == 0)
            return 0;
    } while (errno == EEXIST || errno == ENOTEMPTY || errno == ENOTDIR);
    return -errno;
}

static int remove_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct removal *removal = walk->context;
    const char *name = entry->name;
    int dir_fd = entry->folder->fd, r;
    unsigned depth = entry->folder->depth;
    unsigned long lifted;
    struct stat status;

    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR || fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    /* fchmodat() takes /proc, which an image's worker neither has nor needs. Other callers fail at the next step. */
    if ((status.st_mode & S_IRWXU) != S_IRWXU && fchmodat(dir_fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0 &&
        errno_is_scarcity(errno))
        return -errno;
    if (depth == REMOVE_MAX_DEPTH)
        return lift(removal, dir_fd, name);

    AUTO_CLOSE int fd = tree_open_folder(dir_fd, name);
    if (fd < 0)
        return fd;
    if (depth == 0)
        removal->top_fd = fd;
    do {
        lifted = removal->lifted;
        r = walk_into(entry, fd, -1, NULL);
    } while (r == 0 && depth == 0 && lifted != removal->lifted);
    return r == 0 && unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 ? -errno : r;
}

int tree_remove(int dir_fd, const char *name)
{
    struct removal removal = { .top_fd = -1 };
    AUTO_WALK struct walk walk = { .visit = remove_entry, .context = &removal };

    return walk_one(&walk, dir_fd, name, NULL);
}
