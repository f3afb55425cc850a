#include "store/disk.h"

#include "base/fd.h"
#include "base/process.h"

#include <linux/loop.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define IMAGE_FILE "disk.img"
#define FORMATTER "/sbin/mkfs.ext4"
#define LOOP_MAX_TRIES 100
#define RELEASE_MAX_MS 30000
#define RELEASE_CHECK_MS 10

int disk_make(int folder_fd, uint64_t bytes, struct error *error)
{
    AUTO_CLOSE int fd = openat(folder_fd, IMAGE_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    char extras[64], *const argv[] = { FORMATTER, "-qF", "-m0", "-E", extras, "/proc/self/fd/3", NULL };
    struct process formatter = { 0 };
    struct stat owner;

    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 || fstat(folder_fd, &owner) < 0)
        return error_set(error, -errno, "make the sandbox's disk");
    snprintf(extras, sizeof(extras), "nodiscard,root_owner=%u:%u", owner.st_uid, owner.st_gid);

    int r = process_start(&formatter, &(struct process_plan){ FORMATTER, argv, NULL, { -1, -1, -1, fd } });
    if (r < 0)
        return error_set(error, r, "run " FORMATTER ", which --disk needs; install e2fsprogs");
    if (process_wait(&formatter) != 0)
        return error_refuse(error, FORMATTER " failed on the sandbox's disk; free some space in the store");
    return 0;
}

/* Waits for the image's lock. A loop device keeps that lock while it has the file, so no disk is mounted twice. */
static int await_release(int image_fd)
{
    for (int waited_ms = 0; flock(image_fd, LOCK_EX | LOCK_NB) < 0; waited_ms += RELEASE_CHECK_MS) {
        if (errno != EWOULDBLOCK || waited_ms >= RELEASE_MAX_MS)
            return errno == EWOULDBLOCK ? -EBUSY : -errno;
        poll(NULL, 0, RELEASE_CHECK_MS);
    }
    return 0;
}

static int open_loop(int image_fd, char *path, size_t size)
{
    struct loop_config config = { .fd = (unsigned)image_fd, .info.lo_flags = LO_FLAGS_AUTOCLEAR };
    AUTO_CLOSE int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

    for (int i = 0; i < LOOP_MAX_TRIES; i++) {
        int number = control_fd < 0 ? -1 : ioctl(control_fd, LOOP_CTL_GET_FREE);

        if (number < 0)
            return -errno;
        snprintf(path, size, "/dev/loop%d", number);

        AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
            return fd_take(&fd);
        if (errno != EBUSY)
            return -errno;
    }
    return -EBUSY;
}

int disk_mount(int folder_fd, struct error *error)
{
    AUTO_CLOSE int image_fd = openat(folder_fd, IMAGE_FILE, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    char device[32];
    int r = image_fd < 0 ? -errno : await_release(image_fd), fd = -1;

    if (r < 0)
        return error_set(error, r, "open the sandbox's disk");

    AUTO_CLOSE int loop_fd = open_loop(image_fd, device, sizeof(device));
    if (loop_fd < 0)
        return error_report(error, -ENODEV,
                            "--disk cannot be enforced, as there is no loop device (%s); load the module "
                            "loop, or leave it out",
                            strerror(-loop_fd));

    AUTO_CLOSE int context = fsopen("ext4", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
        (fd = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)) < 0)
        return error_set(error, errno == ENOENT ? -EIO : -errno, "mount the sandbox's disk");
    return fd;
}
