/* Saved changes, restored where there are other mounts than before. All is in a tmpfs, in namespaces of our own. */
#include "backend/kubernetes/guest/rootfs_delta.h"
#include "backend/kubernetes/protocol.h"
#include "base/fd.h"
#include "base/tree.h"
#include "unit.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

static bool write_setting(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

    return fd >= 0 && fd_write_all(fd, span_of(text)) == 0;
}

static bool enter_namespaces(void)
{
    char uids[32], gids[32];

    snprintf(uids, sizeof(uids), "0 %u 1", geteuid());
    snprintf(gids, sizeof(gids), "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", uids) && write_setting("/proc/self/gid_map", gids);
}

/* Of a guest that removed the image's folder "a", and left a file of that type there, if any. */
static int save_and_restore(mode_t type, const char *mount_path, struct error *error)
{
    static const char *const folders[] = { "image", "image/a", "old", "new", "new/a", "new/a/b", "new/a/b/c" };

    assert_true(mount("tmpfs", "/tmp", "tmpfs", 0, NULL) == 0 && chdir("/tmp") == 0);
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    assert_true(!type || (type == S_IFLNK ? symlink("b", "old/a") : mknod("old/a", type | 0600, 0)) == 0);
    assert_true(!mount_path || mount("tmpfs", mount_path, "tmpfs", 0, NULL) == 0);
    assert_true((mkdir("new/a/b", 0700) == 0 || errno == EEXIST) && (mkdir("new/a/b/c", 0700) == 0 || errno == EEXIST));
    assert_int_equal(mknod("new/a/b/c/file", S_IFREG | 0600, 0), 0);

    AUTO_CLOSE int image_fd = tree_open_folder(AT_FDCWD, "image");
    AUTO_CLOSE int old_fd = tree_open_folder(AT_FDCWD, "old");
    AUTO_CLOSE int new_fd = tree_open_folder(AT_FDCWD, "new");
    AUTO_CLOSE int fd = memfd_create("stash", MFD_CLOEXEC);
    AUTO_FRAME_IO struct frame_io frame_io = FRAME_IO_INIT(fd, fd);

    assert_int_equal(rootfs_delta_save(&frame_io, old_fd, image_fd, error), 0);
    frame_io_add(&frame_io, POD_ROOTFS_DELTA_END, NULL);
    assert_true(frame_io_flush(&frame_io) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    return rootfs_delta_restore(&frame_io, new_fd, error);
}

static void a_removal_stays_out_of_mounts(void **state)
{
    static const mode_t types[] = { 0, S_IFREG, S_IFLNK };
    static const struct {
        const char *mount_path;
        int code;
    } rows[] = { { NULL, 0 }, { "new/a", 0 }, { "new/a/b", -EBUSY }, { "new/a/b/c", -EBUSY } };

    if (!enter_namespaces())
        skip();
    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t t = 0; t < COUNT(types); t++) {
            struct error error = { "" };
            int r = save_and_restore(types[t], rows[i].mount_path, &error);
            bool is_kept = access("new/a/b/c/file", F_OK) == 0;

            check(is_kept == (rows[i].mount_path != NULL), "row %zu, type %o", i, types[t]);
            check(r == rows[i].code, "row %zu, type %o: %s", i, types[t], error.message);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_removal_stays_out_of_mounts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
