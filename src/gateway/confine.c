#include "gateway/confine.h"

#include "base/seccomp/filters.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

static int drop_root(uid_t id)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if (id && (setresgid(id, id, id) < 0 || setgroups(0, NULL) < 0 || setresuid(id, id, id) < 0))
        return -errno;
    return syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ? -errno : 0;
}

int gateway_confine(uid_t id, struct error *error)
{
    int r;

    if ((r = drop_root(id)) < 0)
        return error_set(error, r, "drop the gateway's privileges");
    if ((r = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? -errno : filter_install(&filter_gateway)) < 0)
        return error_set(error, r, "confine the gateway; the kernel needs CONFIG_SECCOMP_FILTER");
    return 0;
}
