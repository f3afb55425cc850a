#include "backend/jail/view_mount.h"

#include "backend/view_server.h"
#include "base/fd.h"

#include <stdio.h>
#include <sys/mount.h>

void view_mount_free(struct view_mount *view)
{
    strv_free(&view->roots);
    fd_close(&view->attach_fd);
    fd_close(&view->fd);
}

static int set_number(int context, const char *option, unsigned number)
{
    char text[16];

    snprintf(text, sizeof(text), "%u", number);
    return fsconfig(context, FSCONFIG_SET_STRING, option, text, 0);
}

static int mount_device(int device_fd)
{
    AUTO_CLOSE int context = fsopen("fuse", FSOPEN_CLOEXEC);

    if (context < 0 || set_number(context, "fd", (unsigned)device_fd) < 0 ||
        set_number(context, "user_id", geteuid()) < 0 || set_number(context, "group_id", getegid()) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "source", "hushbox", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "rootmode", "40000", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "default_permissions", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "allow_other", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;

    int fd = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return fd < 0 ? -errno : fd;
}

int view_mount_make(struct view_mount *view, bool is_inside, struct error *error)
{
    AUTO_CLOSE int attach_fd = fd_take(&view->attach_fd);
    AUTO_CLOSE int namespace_fd = is_inside ? open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC) : -1;

    if (is_inside && namespace_fd < 0)
        return error_set(error, -errno, "open the guest's user namespace");

    /* The kernel ends every wait for the server when the device closes, so nobody else may keep that open. */
    AUTO_CLOSE int device_fd = open(VIEW_DEVICE, O_RDWR | O_CLOEXEC);
    if (device_fd < 0)
        return error_set(error, -errno, "open " VIEW_DEVICE);
    if ((view->fd = mount_device(device_fd)) < 0)
        return error_set(error, view->fd, "mount the file view%s",
                         view->fd == -EPERM && !is_inside
                             ? " (in a container, run hushbox as an ordinary user, or start the container with "
                               "--cap-add SYS_ADMIN)"
                             : "");

    const int fds[] = {
        [VIEW_ATTACH_DEVICE] = device_fd, [VIEW_ATTACH_MOUNT] = view->fd, [VIEW_ATTACH_USER_NAMESPACE] = namespace_fd
    };
    int r = message_send(attach_fd, VIEW_ATTACH, SPAN(""), fds, is_inside ? COUNT(fds) : VIEW_ATTACH_USER_NAMESPACE);
    return r < 0 ? error_set(error, r == -EPIPE || r == -ECONNRESET ? -ENOTCONN : r, "reach " VIEW_HELPER) : 0;
}

bool view_mount_locate(const struct view_mount *view, const char *real, bool is_file, char *out)
{
    for (size_t i = 0; i < view->roots.count; i++) {
        const char *root = view->roots.items[i];

        if (!path_within(real, root))
            continue;
        snprintf(out, PATH_MAX, "/%zu", i);
        return path_join(out, out, span_of(is_file && !strcmp(real, root) ? path_base(root) : path_below(real, root)));
    }
    return false;
}

bool view_mount_is_lost(int code)
{
    return code == -ENOTCONN || code == -ECONNABORTED || code == -ECONNREFUSED;
}
