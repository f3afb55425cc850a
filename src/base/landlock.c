#include "base/landlock.h"

#include "base/fd.h"

#include <sys/syscall.h>

uint64_t landlock_known_rights(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    unsigned count = abi >= 9 ? 17 : abi >= 5 ? 16 : abi >= 3 ? 15 : abi == 2 ? 14 : abi == 1 ? 13 : 0;

    return (1ULL << count) - 1;
}

int landlock_begin(uint64_t rights)
{
    struct landlock_ruleset_attr attributes = { .handled_access_fs = rights };
    long fd = syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);

    return fd < 0 ? -errno : (int)fd;
}

int landlock_allow(int ruleset_fd, const char *path, uint64_t rights)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = { .allowed_access = rights, .parent_fd = fd };

    return fd < 0 || syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 ? -errno : 0;
}

int landlock_enforce(int ruleset_fd)
{
    return syscall(SYS_landlock_restrict_self, ruleset_fd, 0) < 0 ? -errno : 0;
}
