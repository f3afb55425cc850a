#include "gateway/confine.h"

#include "base/seccomp/filters.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

static int take_id(uid_t id)
{
    int r = setresgid(id, id, id);

    if (r == 0)
        r = setgroups(0, NULL);
    if (r == 0)
        r = setresuid(id, id, id);
    return r;
}

int gateway_confine(uid_t id, struct error *error)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    int r = id ? take_id(id) : 0;

    if (r == 0)
        r = (int)syscall(SYS_capset, &header, none);
    if (r == 0)
        r = prctl(PR_SET_DUMPABLE, 0);
    if (r < 0)
        return error_set(error, -errno, "drop the gateway's privileges");
    r = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    r = r < 0 ? -errno : filter_install(&filter_gateway);
    if (r < 0)
        return error_set(error, r, "confine the gateway; the kernel needs CONFIG_SECCOMP_FILTER");
    return 0;
}
