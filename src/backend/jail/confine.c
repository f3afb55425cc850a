#include "backend/jail/confine.h"

#include "base/fd.h"
#include "base/landlock.h"
#include "base/seccomp/filters.h"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <stdio.h>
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

#define BIT(capability) (1U << (capability))
/* What root needs to install packages and to run servers. Each reaches only the guest's own ids and files. */
#define IMAGE_CAPABILITIES \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) | BIT(CAP_KILL) | BIT(CAP_SETGID) | \
     BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_NET_BIND_SERVICE) | BIT(CAP_SYS_CHROOT))

static int limit_capabilities(uint32_t kept)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { kept, kept, kept } };
    unsigned long capability;

    if (!kept && prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0)
        return -errno;
    for (capability = 0; (capability < 32 && (kept & BIT(capability))) || prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    if (errno != EINVAL || syscall(SYS_capset, &header, sets) < 0)
        return -errno;
    /* An agent that is not root keeps only these when it runs. */
    for (capability = 0; capability < 32; capability++)
        if ((kept & BIT(capability)) && getuid() != 0 &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) < 0)
            return -errno;
    return 0;
}

/* Whether it could leave a set-id program of the host's root where someone else can run it. */
static bool writes_as_root(const struct view *view, const struct ids *ids)
{
    for (size_t i = 0; i < view->entry_count; i++)
        if (view->entries[i].writable && !view->entries[i].layered && !view->entries[i].is_volume)
            return ids->mapped;
    return ids->mapped && !ids->has_users;
}

static int limit_resource(__rlimit_resource_t resource, uint64_t most)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return -errno;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
    return setrlimit(resource, &limit) < 0 ? -errno : 0;
}

int confine_kill_first(pid_t pid, struct error *error)
{
    char path[64] = "/proc/self/oom_score_adj";

    if (pid)
        snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", pid);

    int r = file_write(AT_FDCWD, path, SPAN("1000"));
    return r < 0 ? error_set(error, r, "have the guest killed first when memory runs out") : 0;
}

int confine_guest(const struct view *view, const struct ids *ids, uint64_t max_pids, struct error *error)
{
    int r;

    if ((r = limit_resource(RLIMIT_NPROC, max_pids)) < 0)
        return error_set(error, r, "limit the guest's processes");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_set(error, -errno, "forbid new privileges");
    if (confine_can_close_sockets() && (r = close_host_sockets(view)) < 0)
        return error_set(error, r, "close the host's sockets with Landlock");
    if ((r = limit_capabilities(ids->has_users ? IMAGE_CAPABILITIES : 0)) < 0)
        return error_set(error, r, "drop capabilities");
    if ((r = filter_install(writes_as_root(view, ids) ? &filter_mapped_guest : &filter_guest)) < 0 ||
        (ids->has_users && !owners_are_many(&ids->owners) && (r = filter_install(&filter_single_id)) < 0))
        return error_set(error, r, "install the seccomp filter; the kernel needs CONFIG_SECCOMP_FILTER");
    return 0;
}

int confine_hypervisor(uint64_t max_data_bytes, uint64_t stack_bytes, struct error *error)
{
    int r;

    /* A core would hold the guest's values. */
    if ((r = limit_resource(RLIMIT_CORE, 0)) < 0 || (r = limit_resource(RLIMIT_STACK, stack_bytes)) < 0 ||
        (r = limit_resource(RLIMIT_DATA, max_data_bytes)) < 0)
        return error_set(error, r, "limit QEMU's memory");
    /* It has a descriptor for each file that is open in the guest. */
    fd_raise_limit();
    r = filter_install(&filter_hypervisor);
    return r < 0 ? error_set(error, r, "install QEMU's seccomp filter") : 0;
}
