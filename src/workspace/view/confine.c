#include "workspace/view/confine.h"

#include "base/landlock.h"
#include "base/seccomp/filters.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>

#define READING (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define LANDLOCK_RIGHT_TRUNCATE (1ULL << 14)
#define ON_A_FILE (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_RIGHT_TRUNCATE)
#define NEVER (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_RIGHT_RESOLVE_UNIX)

static uint64_t all_rights(void)
{
    return landlock_known_rights() & ~NEVER;
}

static int allow(int ruleset_fd, const char *path, uint64_t rights)
{
    int r = landlock_allow(ruleset_fd, path, S_ISDIR(path_type(path)) ? rights : rights & ON_A_FILE);

    /* What the server cannot reach now, it need not be allowed. */
    return r == -ENOENT || r == -ENOTDIR || r == -EACCES || r == -ELOOP ? 0 : r;
}

static int allow_fd(int ruleset_fd, int fd)
{
    return fd < 0 ? 0 : landlock_allow(ruleset_fd, fd_path(fd).text, all_rights());
}

int confine_list_files(const struct view *view, const struct strv *readable, int record_fd, int *out,
                       struct error *error)
{
    *out = -1;
    /* The first version of Landlock forbids every rename between folders. */
    if (!(landlock_known_rights() & LANDLOCK_ACCESS_FS_REFER))
        return 0;

    AUTO_CLOSE int fd = landlock_begin(landlock_known_rights());
    int r = fd < 0 ? fd : allow_fd(fd, record_fd);
    if (r == 0)
        r = allow_fd(fd, judge_marks_fd(view->judge));
    for (size_t i = 0; i < view->rules.share_count && r == 0; i++) {
        const struct path_share *share = &view->rules.shares[i];

        r = allow(fd, share->path, share->is_writable && !share->is_layered ? all_rights() : READING);
    }
    for (size_t i = 0; i < view->root_count && r == 0; i++)
        if (view->roots[i].only)
            r = allow(fd, view->roots[i].folder, LANDLOCK_ACCESS_FS_READ_DIR);
    for (size_t i = 0; i < readable->count && r == 0; i++)
        r = allow(fd, readable->items[i], READING);
    if (r < 0)
        return error_set(error, r, "confine the file view with Landlock");
    *out = fd_take(&fd);
    return 0;
}

static int keep_file_capabilities(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return -errno;

    uint32_t kept = sets[0].permitted & (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER);
    memset(sets, 0, sizeof(sets));
    sets[0].effective = sets[0].permitted = kept;
    return syscall(SYS_capset, &header, sets) < 0 ? -errno : 0;
}

int confine_rights(int namespace_fd, int ruleset_fd, int mount_fd, struct error *error)
{
    int r = 0;

    if (namespace_fd >= 0)
        r = setns(namespace_fd, CLONE_NEWUSER);
    if (r == 0)
        r = prctl(PR_SET_DUMPABLE, 0);
    if (r == 0)
        r = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (r < 0)
        return error_set(error, -errno, "have the file view join the guest's user namespace");
    r = keep_file_capabilities();
    if (r == 0 && ruleset_fd >= 0)
        r = allow_fd(ruleset_fd, mount_fd);
    if (r == 0 && ruleset_fd >= 0)
        r = landlock_enforce(ruleset_fd);
    return r < 0 ? error_set(error, r, "confine the file view") : 0;
}

int confine_calls(void)
{
    return filter_install(&filter_view);
}
