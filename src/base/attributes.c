#include "base/attributes.h"

#include "base/fd.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#define ACL_NAME "system.posix_acl_access"
/* The kernel's limit, for the list of names and for one value. */
#define ATTRIBUTE_MAX_BYTES (64 * KIB)

/* The calls on attributes that take a descriptor refuse O_PATH, so the old file is reached through /proc. */
bool attributes_differ(int old_fd, int new_fd)
{
    struct stat old, fresh;

    return fstat(old_fd, &old) < 0 || fstat(new_fd, &fresh) < 0 || old.st_uid != fresh.st_uid ||
           old.st_gid != fresh.st_gid || listxattr(fd_path(old_fd).text, NULL, 0) > 0 ||
           flistxattr(new_fd, NULL, 0) > 0;
}

static int copy_attribute(const char *old_path, int new_fd, const char *name, char *value)
{
    struct span text = span_of(name);

    if (span_among(text, "security.capability security.ima security.evm"))
        return 0;

    ssize_t size = getxattr(old_path, name, value, ATTRIBUTE_MAX_BYTES);
    if ((size >= 0 && fsetxattr(new_fd, name, value, (size_t)size, 0) == 0) || errno == ENODATA)
        return 0;
    /* Without its ACL, the file's group would gain the rights of the mask. */
    return span_starts(text, "system.") || (errno != EPERM && errno != EACCES && errno != ENOTSUP) ? -errno : 0;
}

/* The file view lists an ACL that cannot be read or removed. */
static bool lists_acl(int fd, char *names)
{
    ssize_t len = flistxattr(fd, names, ATTRIBUTE_MAX_BYTES);

    return len > 0 && memmem(names, (size_t)len, ACL_NAME, sizeof(ACL_NAME));
}

int attributes_keep(int old_fd, int new_fd)
{
    AUTO_FREE char *names = malloc(2 * ATTRIBUTE_MAX_BYTES);
    struct fd_path old_path = fd_path(old_fd);
    struct stat old;
    int r = 0;

    if (!names || fstat(old_fd, &old) < 0)
        return -errno;
    /* Drop the ACL that the new file inherited from its folder. The old file's own is copied below. */
    if (fremovexattr(new_fd, ACL_NAME) < 0 && lists_acl(new_fd, names))
        return -ENOTSUP;

    ssize_t len = listxattr(old_path.text, names, ATTRIBUTE_MAX_BYTES);
    /* A guest may have no /proc. */
    if (len < 0 && errno != ENOTSUP && errno != ENOENT)
        return -errno;
    /* Copy the ACL last, as an ACL may take away the right to set the other attributes. */
    for (int is_acl = 0; is_acl <= 1; is_acl++)
        for (const char *name = names; name < names + MAX(len, 0) && r == 0; name += strlen(name) + 1)
            if ((strcmp(name, ACL_NAME) == 0) == is_acl)
                r = copy_attribute(old_path.text, new_fd, name, names + ATTRIBUTE_MAX_BYTES);
    if (r == 0 && fchown(new_fd, old.st_uid, old.st_gid) < 0 && fchown(new_fd, (uid_t)-1, old.st_gid) < 0 &&
        errno == EDQUOT)
        return -EDQUOT;
    return r;
}
