#include "keeper/backend/jail/confine.h"

#include "base/fd.h"
#include "base/landlock.h"
#include "seccomp/filters.h"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

bool confine_can_close_sockets(void)
{
    return landlock_known_rights() & LANDLOCK_RIGHT_RESOLVE_UNIX;
}

int confine_probe_pids(struct error *error)
{
    struct utsname system;

    if (uname(&system) < 0)
        return error_set(error, -errno, "read the kernel's version");
    if (strverscmp(system.release, "5.14") < 0)
        return error_refuse(error, "Linux %s counts processes for the whole host; use 5.14 or later", system.release);
    return 0;
}

static int close_host_sockets(const struct view *view)
{
    /* A rule set withholds moving files between folders unless that is granted. */
    AUTO_CLOSE int ruleset_fd = landlock_begin(LANDLOCK_RIGHT_RESOLVE_UNIX | LANDLOCK_ACCESS_FS_REFER);
    int r = ruleset_fd < 0 ? ruleset_fd : landlock_allow(ruleset_fd, "/", LANDLOCK_ACCESS_FS_REFER);

    /* A path that a guard has covered has nothing to allow. */
    for (size_t i = 0; i < view->entry_count && r == 0; i++)
        if (view->entries[i].named)
            landlock_allow(ruleset_fd, view->entries[i].path, LANDLOCK_RIGHT_RESOLVE_UNIX);
    return r < 0 ? r : landlock_enforce(ruleset_fd);
}

static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0)
        return -errno;
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        continue;
    return errno != EINVAL || syscall(SYS_capset, &header, none) < 0 ? -errno : 0;
}

static int limit_processes(uint64_t max_pids)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NPROC, &limit) < 0)
        return -errno;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, max_pids);
    return setrlimit(RLIMIT_NPROC, &limit) < 0 ? -errno : 0;
}

int confine_guest(const struct view *view, const struct ids *ids, uint64_t max_pids, struct error *error)
{
    int r;

    if ((r = limit_processes(max_pids)) < 0)
        return error_set(error, r, "limit the guest's processes");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_set(error, -errno, "forbid new privileges");
    if (confine_can_close_sockets() && (r = close_host_sockets(view)) < 0)
        return error_set(error, r, "close the host's sockets with Landlock");
    if ((r = drop_capabilities()) < 0)
        return error_set(error, r, "drop capabilities");
    if ((r = filter_install(ids->mapped ? &filter_mapped_guest : &filter_guest)) < 0)
        return error_set(error, r, "install the seccomp filter; the kernel needs CONFIG_SECCOMP_FILTER");
    return 0;
}
