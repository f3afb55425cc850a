#include "agent/user.h"

#include "base/account.h"
#include "base/fd.h"

#include <grp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* From linux/capability.h, which the agent's C library does not come with. */
#define CAPABILITY_VERSION 0x20080522
#define CAP_DAC_OVERRIDE 1
#define CAP_FOWNER 3

#define CALLERS_CAPABILITIES (1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER)

struct capabilities {
    uint32_t header[2];
    struct {
        uint32_t effective, permitted, inheritable;
    } sets[2];
};

static int set_capabilities(uint32_t effective, uint32_t inheritable)
{
    struct capabilities now = { { CAPABILITY_VERSION } };

    if (syscall(SYS_capget, now.header, now.sets) < 0)
        return -errno;
    now.sets[0].effective = now.sets[0].permitted & effective;
    now.sets[0].inheritable = inheritable;
    return syscall(SYS_capset, now.header, now.sets) < 0 ? -errno : 0;
}

static int look_up(const char *wanted, struct account *out, struct strv *environment)
{
    AUTO_BUF struct buf passwd = { 0 };
    AUTO_BUF struct buf groups = { 0 };

    file_read(AT_FDCWD, "/etc/passwd", &passwd, ACCOUNT_FILE_MAX_BYTES);
    file_read(AT_FDCWD, "/etc/group", &groups, ACCOUNT_FILE_MAX_BYTES);
    if (!account_find(span_of(wanted), buf_span(&passwd), buf_span(&groups), out))
        return -ENOENT;
    if (!environment || strv_get(environment, "HOME"))
        return 0;
    return strv_set(environment, SPAN("HOME"), out->home.len ? out->home : span_of(out->uid ? "/" : "/root"));
}

int user_become(const char *wanted, struct strv *environment)
{
    struct account account;
    int r = look_up(wanted, &account, environment);

    if (r < 0)
        return r;
    /*
     * A user who stands for the caller has traded places with root, and needs CALLERS_CAPABILITIES to use the files
     * that were its own.
     */
    bool is_caller = account.uid != 0 && account.uid == getuid();
    if ((r = set_capabilities(~0U, is_caller ? CALLERS_CAPABILITIES : 0)) < 0)
        return r;
    /* The user must own the streams to open /dev/stdout. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && account.uid != getuid(); fd++)
        if (fchown(fd, account.uid, (gid_t)-1) < 0)
            return -errno;
    if (setgroups(account.group_count, account.groups) < 0)
        return -errno;
    if (setgid(account.gid) < 0)
        return -errno;
    return setuid(account.uid) < 0 ? -errno : 0;
}

int user_own_files(const char *wanted)
{
    struct account account;
    int r = look_up(wanted, &account, NULL);

    if (r < 0)
        return r;
    setfsgid(account.gid);
    setfsuid(account.uid);
    return set_capabilities(~0U, 0);
}

int user_stand_for_caller(uid_t uid, gid_t gid, bool has_users)
{
    int r;

    if (setgid(gid) < 0)
        return -errno;
    if (uid == 0)
        return 0;
    if (prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) < 0)
        return -errno;
    if (setuid(uid) < 0)
        return -errno;
    r = set_capabilities(~0U, has_users ? CALLERS_CAPABILITIES : 0);
    if (r < 0 || !has_users)
        return r;
    if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0) < 0)
        return -errno;
    return prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_FOWNER, 0, 0) < 0 ? -errno : 0;
}
