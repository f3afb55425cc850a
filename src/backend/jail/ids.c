#include "backend/jail/ids.h"

#include "backend/spare_ids.h"
#include "base/fd.h"
#include "base/process.h"

#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static bool is_hosts_root(void)
{
    struct stat status;

    /* This file belongs to the host's root alone, also as seen from a user namespace that maps the host's root. */
    return stat("/proc/version", &status) < 0 || status.st_uid == geteuid();
}

static int choose_for_image(const struct guest *guest, bool shares, struct ids *ids, struct error *error)
{
    uint32_t uid = ids->outer_uid, gid = ids->outer_gid;
    bool exists =
        owners_to_host(&ids->owners.users, guest->uid, &uid) && owners_to_host(&ids->owners.groups, guest->gid, &gid);

    if (ids->mapped && !exists)
        return error_refuse(error, "a guest has no ids past %d; give -u lower ones", OWNERS_MAX_ID);
    /* An ordinary caller has no id-mapped mounts, so to own what is shared, the image's user must be the caller. */
    bool is_caller = !ids->mapped && (shares || !exists);
    ids->has_users = true;
    ids->inner_uid = is_caller ? guest->uid : 0;
    ids->inner_gid = is_caller ? guest->gid : 0;
    ids->user_uid = is_caller ? ids->outer_uid : uid;
    ids->user_gid = is_caller ? ids->outer_gid : gid;
    return 0;
}

int ids_choose(const struct guest *guest, bool shares, struct ids *out, struct error *error)
{
    uid_t spare = spare_ids_get().guest;
    struct owners owners = { { .root = spare ? spare : geteuid() }, { .root = spare ? spare : getegid() } };
    int r;

    /* Root of a user namespace is an ordinary user on the host, and needs no spare id. The host's root does. */
    if (geteuid() == 0 && !spare && is_hosts_root())
        return error_refuse(error, "this user namespace has no id but the host's root, which a guest must not be; "
                                   "run hushbox outside it, or as an ordinary user");
    /* What a guest keeps in the store must have the same owner the next time. */
    if (guest->spec->storage.folder[0] && (r = owners_choose(spec_caller(guest->spec, "USER"), &owners, error)) < 0)
        return r;
    *out =
        (struct ids){ geteuid(),          owners.users.root,    getegid(),       owners.groups.root, owners.users.root,
                      owners.groups.root, .mapped = spare != 0, .owners = owners };
    return guest->spec->storage.has_root ? choose_for_image(guest, shares, out, error) : 0;
}

bool ids_guest_can_read(const char *path)
{
    struct stat status;

    return geteuid() == 0 && is_hosts_root() ? stat(path, &status) == 0 && (status.st_mode & S_IROTH)
                                             : access(path, R_OK) == 0;
}

int ids_write_proc(pid_t pid, const char *name, const char *text)
{
    char path[64];

    if (pid)
        snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    else
        snprintf(path, sizeof(path), "/proc/self/%s", name);
    return file_write(AT_FDCWD, path, span_of(text));
}

int ids_write_maps(const struct ids *ids, pid_t pid)
{
    char users[64], groups[64];
    int r = ids->mapped ? 0 : ids_write_proc(pid, "setgroups", "deny");

    snprintf(users, sizeof(users), "%u %u 1", ids->inner_uid, ids->outer_uid);
    snprintf(groups, sizeof(groups), "%u %u 1", ids->inner_gid, ids->outer_gid);
    if (r == 0)
        r = ids_write_proc(pid, "uid_map", users);
    return r < 0 ? r : ids_write_proc(pid, "gid_map", groups);
}

static pid_t fork_into(unsigned long namespaces)
{
    return (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
}

pid_t ids_clone_guest(const struct ids *ids, unsigned long namespaces)
{
    if (!ids->mapped)
        return fork_into(namespaces);

    int bits = prctl(PR_GET_SECUREBITS);
    if (bits < 0)
        return -1;
    if (prctl(PR_SET_SECUREBITS, bits | SECBIT_NO_SETUID_FIXUP) < 0)
        return -1;
    if (seteuid(spare_ids_get().gateway) < 0)
        return -1;

    pid_t pid = fork_into(namespaces);
    int code = errno;
    if (pid == 0)
        return 0;
    if (seteuid(0) < 0)
        _exit(EXIT_FAILURE);
    if (prctl(PR_SET_SECUREBITS, bits) < 0)
        _exit(EXIT_FAILURE);
    errno = code;
    return pid;
}

static int open_user_namespace(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int ids_open_mapping(const struct ids *ids, pid_t guest_pid, uid_t uid, gid_t gid, bool with_others)
{
    struct ids owner = { uid, ids->user_uid, gid, ids->user_gid, .mapped = true };
    pid_t keeper = getpid();

    if (uid == ids->inner_uid && gid == ids->inner_gid && ids->user_uid == ids->outer_uid &&
        (with_others || !ids->has_users))
        return open_user_namespace(guest_pid);

    struct process holder = { fork_into(CLONE_NEWUSER) };
    if (holder.pid < 0)
        return -errno;
    if (holder.pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == keeper)
            pause();
        _exit(EXIT_FAILURE);
    }
    int r = ids_write_maps(&owner, holder.pid);
    if (r == 0)
        r = open_user_namespace(holder.pid);
    process_kill(&holder);
    return r;
}
