#include "image/worker/confine.h"

#include "base/landlock.h"
#include "base/process.h"
#include "base/seccomp/filters.h"
#include "base/tree.h"
#include "image/format/image.h"
#include "image/limits.h"
#include "proto/helper.h"
#include "store/store.h"

#include <linux/capability.h>
#include <linux/mount.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define RIGHT_REFER (1ULL << 13)
#define RIGHT_TRUNCATE (1ULL << 14)
#define RIGHTS_TO_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define RIGHTS_TO_UNPACK \
    (RIGHTS_TO_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | \
     LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | \
     LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | RIGHT_REFER | RIGHT_TRUNCATE)

#define CAPABILITIES_TO_READ (1U << CAP_DAC_READ_SEARCH)
#define CAPABILITIES_TO_UNPACK (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID)

static int enter(const struct owners *owners, struct error *error)
{
    struct image_digest unused;
    int r;

    /* OpenSSL reads its configuration on first use, so use it now, while files can still be opened. */
    if ((r = digest_of(SPAN(""), &unused, error)) < 0)
        return r;
    r = owners_enter(owners, error);
    if (r < 0)
        return r;
    /* A change of ids clears the parent-death signal, so it is set last. By then the helper may have gone. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || helper_is_abandoned())
        return error_set(error, -ECANCELED, "go on");
    return 0;
}

static int restrict_files(const int *folder_fds, size_t count, uint64_t rights)
{
    uint64_t known = landlock_known_rights();
    int r = 0;

    /* Landlock's first version cannot allow a hard link from one folder to another, so unpacking does without it. */
    if (known == 0 || (rights & ~known & RIGHT_REFER))
        return 0;

    AUTO_CLOSE int ruleset_fd = landlock_begin(known);
    if (ruleset_fd < 0)
        return ruleset_fd;
    for (size_t i = 0; i < count && r == 0; i++)
        r = fchdir(folder_fds[i]) < 0 ? -errno : landlock_allow(ruleset_fd, ".", rights & known);
    return r < 0 ? r : landlock_enforce(ruleset_fd);
}

static int change_root(int folder_fd)
{
    if (fchdir(folder_fd) < 0)
        return -errno;
    return chroot(".") < 0 ? -errno : 0;
}

/* Replaces `fd` by a detached mount. A child that shares our descriptors does so, as it needs a new mount namespace. */
static int detach_folder(int fd)
{
    if (fchdir(fd) < 0)
        return -errno;

    struct process child = { (pid_t)syscall(SYS_clone, CLONE_NEWNS | CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL) };
    if (child.pid == 0) {
        AUTO_CLOSE int tree_fd = (int)syscall(SYS_open_tree, AT_FDCWD, ".", OPEN_TREE_CLONE | AT_RECURSIVE);
        AUTO_CLOSE int folder_fd = tree_fd < 0 ? -1 : openat(tree_fd, ".", O_RDONLY | O_DIRECTORY);
        int status = folder_fd < 0 || dup3(folder_fd, fd, O_CLOEXEC) < 0 ? errno : 0;

        fd_close(&tree_fd);
        fd_close(&folder_fd);
        _exit(status);
    }
    return child.pid < 0 ? -errno : process_wait(&child) ? -EPERM : 0;
}

/*
 * For a kernel without Landlock. Each folder becomes a mount of its own, from which ".." leads nowhere, and the first
 * is the root.
 */
static int detach_folders(const int *folder_fds, size_t count)
{
    int r = count ? 0 : -EINVAL;

    for (size_t i = 0; i < count && r == 0; i++)
        r = detach_folder(folder_fds[i]);
    return r < 0 ? r : change_root(folder_fds[0]);
}

static int drop_privileges(uint32_t capabilities)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = { { .effective = capabilities,
                                                                       .permitted = capabilities } };

#ifndef __SANITIZE_ADDRESS__ /* ASan needs terabytes, and somewhere to report */
    struct rlimit memory;

    if (getrlimit(RLIMIT_DATA, &memory) < 0)
        return -errno;
    memory.rlim_cur = memory.rlim_max = MIN(memory.rlim_cur, LIMIT_WORKER_BYTES);
    /* A worker's stderr may be the caller's terminal, so it is replaced by its stdin, which is /dev/null. */
    if (setrlimit(RLIMIT_DATA, &memory) < 0 || dup2(STDIN_FILENO, STDERR_FILENO) < 0)
        return -errno;
#endif
    if (syscall(SYS_capset, &header, kept) < 0)
        return -errno;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? -errno : 0;
}

static int confine(const int *folder_fds, size_t count, bool writes, struct error *error)
{
    int r = drop_privileges(writes ? CAPABILITIES_TO_UNPACK : CAPABILITIES_TO_READ);

    if (r < 0)
        return error_set(error, r, "drop a worker's privileges");
    r = restrict_files(folder_fds, count, writes ? RIGHTS_TO_UNPACK : RIGHTS_TO_READ);
    if (r < 0)
        return error_set(error, r, "confine a worker with Landlock");
    r = filter_install(writes ? &filter_unpacker : &filter_packer);
    if (r < 0)
        return error_set(error, r, "confine a worker; the kernel needs CONFIG_SECCOMP_FILTER");
    return 0;
}

int confine_to_new_layer(const struct owners *owners, int folder_fd, struct error *error)
{
    int r = enter(owners, error);

    if (r < 0)
        return r;
    umask(0);

    AUTO_CLOSE int fd = mkdirat(folder_fd, FOLDER_FILES, 0755) < 0 ? -errno : tree_open_folder(folder_fd, FOLDER_FILES);
    if (fd < 0 || fchmod(fd, 0755) < 0)
        return error_set(error, fd < 0 ? fd : -errno, "make a folder in the store; free some space there");
    /* Use chroot() too: Landlock does not cover modes, owners and attributes, and not every kernel has it. */
    r = close(folder_fd) < 0 ? -errno : change_root(fd);
    if (r < 0)
        return error_set(error, r, "confine a worker to its folder; 'hushbox doctor' says why");
    r = confine(&fd, 1, true, error);
    return r < 0 ? r : fd_take(&fd);
}

int confine_to_reading(const struct owners *owners, const int *folder_fds, size_t count, struct error *error)
{
    int r = enter(owners, error);

    if (r < 0)
        return r;
    if (!landlock_known_rights())
        r = detach_folders(folder_fds, count);
    if (r < 0)
        return error_set(error, r, "confine a worker to its folders; add landlock to the kernel's lsm= list");
    return confine(folder_fds, count, false, error);
}
