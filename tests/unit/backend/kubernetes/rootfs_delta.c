/* Saved changes, restored where there are other mounts than before. All is in a tmpfs, in namespaces of our own. */
#include "backend/kubernetes/guest/rootfs_delta.h"
#include "backend/kubernetes/protocol.h"
#include "backend/kubernetes/rootfs_delta.h"
#include "base/fd.h"
#include "base/listing.h"
#include "base/tree.h"
#include "store/folder.h"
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

/* A sandbox's file of changes as hushbox 0.2.0 wrote it, one record to a line after the first. Never regenerate it. */
static const char stored[] =
    "\001\000\000\000\165\000\000\000\017hushbox stash 1\000\000\000\023registry.test/app:1\000\000\000Gsha256:ab"
    "abababababababababababababababababababababababababababababab"
    "ab"
    "\002\000\000\000\021\005\000\000\000\000\000\000\000\000\000\000\000\000gone"
    "\002\000\000\000\021\001\000\000\001\355\027\227\234\376\123\367\145\000kept"
    "\002\000\000\000\022\003\000\000\001\244\027\227\234\376\123\367\145\000empty"
    "\002\000\000\000\015\007\000\000\001\244\027\227\234\376\123\367\145\000"
    "\002\000\000\000\015\007\000\000\000\000\000\000\000\000\000\000\000\000"
    "\002\000\000\000\032\004\000\000\001\377\027\227\234\376\123\367\145\000link\000new/file"
    "\002\000\000\000\020\001\000\000\001\350\027\227\234\376\123\367\145\000new"
    "\002\000\000\000\021\003\000\000\011\350\027\227\234\376\123\367\145\000file"
    "\002\000\000\000\023\006\000\000\011\350\027\227\234\376\123\367\145\000hello\012"
    "\002\000\000\000\015\007\000\000\011\350\027\227\234\376\123\367\145\000"
    "\002\000\000\000\015\007\000\000\000\000\000\000\000\000\000\000\000\000"
    "\002\000\000\000\015\007\000\000\000\000\000\000\000\000\000\000\000\000";

/* Has the keeper's side read `content` from a sandbox's folder, and the agent's side restore it into "root". */
static int restore_stored(struct span content)
{
    static const char *const folders[] = { FOLDER_FILES, "root", "root/gone", "root/gone/deep", "root/kept" };
    char top[] = "/tmp/hushbox-delta-XXXXXX";

    assert_true(mkdtemp(top) && chdir(top) == 0);
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);

    AUTO_CLOSE int data_fd = tree_open_folder(AT_FDCWD, ".");
    AUTO_CLOSE int files_fd = tree_open_folder(data_fd, FOLDER_FILES);
    AUTO_CLOSE int root_fd = tree_open_folder(data_fd, "root");
    AUTO_CLOSE int sent_fd = memfd_create("sent", MFD_CLOEXEC);
    AUTO_CLOSE int answers_fd = memfd_create("answers", MFD_CLOEXEC);
    AUTO_FRAME_IO struct frame_io agent = FRAME_IO_INIT(sent_fd, answers_fd);
    struct remote remote = { .frame_io = FRAME_IO_INIT(answers_fd, sent_fd) };
    static const struct spec spec;
    struct guest guest = { .spec = &spec, .data_fd = data_fd };
    struct rootfs_delta delta = { .fd = -1 };

    frame_io_add(&agent, REMOTE_DONE, NULL);
    assert_true(frame_io_flush(&agent) == 0 && lseek(answers_fd, 0, SEEK_SET) == 0);
    assert_int_equal(file_replace(files_fd, "stash", content, 0644), 0);
    assert_int_equal(rootfs_delta_open(&delta, &guest, NULL), 0);
    assert_string_equal(delta.image, "registry.test/app:1");
    assert_int_equal(rootfs_delta_send(&delta, &remote, NULL), 0);
    frame_io_free(&remote.frame_io);
    assert_true(lseek(sent_fd, 0, SEEK_SET) == 0 && frame_io_get(&agent, &(struct reader){ 0 }) == POD_RESTORE);
    return rootfs_delta_restore(&agent, root_fd, NULL);
}

static void remove_current_folder(void)
{
    AUTO_FREE char *top = getcwd(NULL, 0);

    assert_true(top && span_starts(span_of(top), "/tmp/hushbox-delta-") && chdir("/") == 0);
    assert_int_equal(tree_remove(AT_FDCWD, top), 0);
}

static void changes_that_a_release_stored_are_restored_whole(void **state)
{
    static const struct {
        const char *path;
        mode_t mode;
    } rows[] = {
        { "root/kept", S_IFDIR | 0755 }, { "root/kept/empty", S_IFREG | 0644 }, { "root/link", S_IFLNK | 0777 },
        { "root/new", S_IFDIR | 0750 },  { "root/new/file", S_IFREG | 04750 },
    };
    AUTO_BUF struct buf text = { 0 };
    struct stat status;

    assert_int_equal(restore_stored(span_make(stored, sizeof(stored) - 1)), 0);
    for (size_t i = 0; i < COUNT(rows); i++)
        check(lstat(rows[i].path, &status) == 0 && status.st_mode == rows[i].mode &&
                  status.st_mtim.tv_sec == 1700000000 && status.st_mtim.tv_nsec == 500000000,
              "%s", rows[i].path);
    assert_int_equal(file_read(AT_FDCWD, "root/link", &text, KIB), 0);
    assert_holds(&text, SPAN("hello\n"));
    assert_int_equal(access("root/gone", F_OK), -1);
    remove_current_folder();
}

static void stored_changes_that_are_cut_short_are_damaged(void **state)
{
    assert_int_equal(restore_stored(span_make(stored, sizeof(stored) - 2)), -EBADMSG);
    remove_current_folder();
}

static void a_record_of_no_kind_is_damage_and_removes_nothing(void **state)
{
    const size_t header_bytes = sizeof(uint8_t) + sizeof(uint32_t) + sizeof(uint64_t);
    char damaged[sizeof(stored)];

    memcpy(damaged, stored, sizeof(stored));

    char *name = memmem(damaged, sizeof(damaged), "gone", strlen("gone"));
    assert_non_null(name);
    *(name - header_bytes) = 0;
    assert_int_equal(restore_stored(span_make(damaged, sizeof(damaged) - 1)), -EBADMSG);
    assert_int_equal(access("root/gone/deep", F_OK), 0);
    remove_current_folder();
}

static ino_t vanishing_inode;

__typeof__(listing_read) __real_listing_read, __wrap_listing_read;

/* Plays a file system that refuses to list a folder which was removed after it was opened. */
int __wrap_listing_read(int dir_fd, const char *path, enum listing_flags flags, size_t max_count, struct listing *out)
{
    struct stat status;

    if (fstat(dir_fd, &status) == 0 && status.st_ino == vanishing_inode)
        return -ENOENT;
    return __real_listing_read(dir_fd, path, flags, max_count, out);
}

static void a_folder_that_vanishes_spoils_no_later_change(void **state)
{
    static const char *const folders[] = { "image", "old", "old/a", "old/a/lost", "old/b", "new" };
    char top[] = "/tmp/hushbox-delta-XXXXXX";
    struct stat status;

    assert_true(mkdtemp(top) && chdir(top) == 0);
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);

    AUTO_CLOSE int image_fd = tree_open_folder(AT_FDCWD, "image");
    AUTO_CLOSE int old_fd = tree_open_folder(AT_FDCWD, "old");
    AUTO_CLOSE int new_fd = tree_open_folder(AT_FDCWD, "new");
    AUTO_CLOSE int fd = memfd_create("delta", MFD_CLOEXEC);
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(fd, fd);

    assert_int_equal(stat("old/a", &status), 0);
    vanishing_inode = status.st_ino;
    int r = rootfs_delta_save(&io, old_fd, image_fd, NULL);
    vanishing_inode = 0;
    assert_int_equal(r, 0);
    frame_io_add(&io, POD_ROOTFS_DELTA_END, NULL);
    assert_true(frame_io_flush(&io) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    assert_int_equal(rootfs_delta_restore(&io, new_fd, NULL), 0);
    assert_int_equal(access("new/b", F_OK), 0);
    assert_int_equal(access("new/a/lost", F_OK), -1);
    remove_current_folder();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_that_a_release_stored_are_restored_whole),
        cmocka_unit_test(stored_changes_that_are_cut_short_are_damaged),
        cmocka_unit_test(a_record_of_no_kind_is_damage_and_removes_nothing),
        cmocka_unit_test(a_folder_that_vanishes_spoils_no_later_change),
        cmocka_unit_test(a_removal_stays_out_of_mounts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
