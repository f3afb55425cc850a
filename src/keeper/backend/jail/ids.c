#include "keeper/backend/jail/ids.h"

#include "base/fd.h"
#include "base/process.h"
#include "base/secret.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Above what systemd hands to users and containers, and below where ids turn negative in signed code. */
#define SPARE_ID_FIRST 0x70000000U
#define SPARE_ID_COUNT 0x0f000000U

/* The highest id that this process's user namespace has. */
static uint64_t highest_id(const char *map_path)
{
    AUTO_BUF struct buf map = { 0 };
    uint64_t highest = 0;

    if (file_read(AT_FDCWD, map_path, &map, 64 * KIB) < 0)
        return UINT32_MAX - 1;
    for (struct span lines = buf_span(&map); lines.len;) {
        struct span line = span_next(&lines, '\n');
        uint64_t fields[3] = { 0 };

        for (size_t i = 0; i < COUNT(fields); i++) {
            line = span_trim(line);
            span_to_number(span_next(&line, ' '), UINT32_MAX, &fields[i]);
        }
        if (fields[2])
            highest = MAX(highest, fields[0] + fields[2] - 1);
    }
    return highest;
}

static bool is_hosts_root(void)
{
    struct stat status;

    /* Also in a user namespace that maps it: this file belongs to the host's root alone. */
    return stat("/proc/version", &status) < 0 || status.st_uid == geteuid();
}

int ids_choose(struct ids *out, struct error *error)
{
    uint32_t chance;

    *out = (struct ids){ geteuid(), geteuid(), getegid(), getegid(), false };
    if (geteuid() != 0)
        return 0;

    uint64_t highest = MIN(highest_id("/proc/self/uid_map"), highest_id("/proc/self/gid_map"));
    if (highest == 0 && is_hosts_root())
        return error_refuse(error, "this user namespace has no id but the host's root, which a guest must not be; "
                                   "run hushbox outside it, or as an ordinary user");
    if (highest == 0) /* an ordinary user under another name */
        return 0;
    int r = random_fill(&chance, sizeof(chance));
    if (r < 0)
        return error_set(error, r, "choose the guest's ids");
    out->outer_uid = out->outer_gid =
        highest >= SPARE_ID_FIRST + SPARE_ID_COUNT ? SPARE_ID_FIRST + chance % SPARE_ID_COUNT : (uint32_t)highest;
    out->mapped = true;
    return 0;
}

bool ids_guest_can_read(const char *path)
{
    struct stat status;

    return geteuid() == 0 && is_hosts_root() ? stat(path, &status) == 0 && (status.st_mode & S_IROTH)
                                             : access(path, R_OK) == 0;
}

static int write_proc(pid_t pid, const char *name, const char *text)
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
    int r = ids->mapped ? 0 : write_proc(pid, "setgroups", "deny");

    snprintf(users, sizeof(users), "%u %u 1", ids->inner_uid, ids->outer_uid);
    snprintf(groups, sizeof(groups), "%u %u 1", ids->inner_gid, ids->outer_gid);
    if (r == 0)
        r = write_proc(pid, "uid_map", users);
    return r < 0 ? r : write_proc(pid, "gid_map", groups);
}

pid_t ids_clone(unsigned long namespaces)
{
    return (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
}

static int open_user_namespace(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int ids_open_mapping(const struct ids *ids, pid_t guest_pid, uid_t uid, gid_t gid)
{
    struct ids owner = { uid, ids->outer_uid, gid, ids->outer_gid, true };
    pid_t keeper = getpid();

    if (uid == ids->inner_uid && gid == ids->inner_gid)
        return open_user_namespace(guest_pid);

    struct process holder = { ids_clone(CLONE_NEWUSER) };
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
