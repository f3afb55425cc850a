/*
 * A guest's saved changes, restored into a root that has links to a folder beside it. Nothing beside the root changes,
 * and the stream is read to its end. The input is lines: a record's kind as a digit, a digit that is each of its mode's
 * four, and its bytes. With "!" in front, the rest is the stream itself.
 *
 * Landlock keeps a fault from reaching beyond the scratch folder, and holds only a thread, as in pack.c.
 */
#include "backend/kubernetes/guest/rootfs_delta.h"
#include "backend/kubernetes/protocol.h"
#include "base/fd.h"
#include "base/landlock.h"
#include "base/tree.h"
#include "fuzz.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static const char *const kept[] = { ".", "out", "out/file" };

struct trial {
    char scratch[32];
    int root_fd;
    struct frame_io frame_io;
    bool is_raw;
};

static void write_input(struct trial *trial, struct span input)
{
    AUTO_BUF struct buf body = { 0 };

    if (trial->is_raw)
        buf_add(&trial->frame_io.out, input);
    while (!trial->is_raw && input.len) {
        struct span line = span_next(&input, '\n');

        wire_put_u8(&body, take_byte(&line) & 7);
        wire_put_u32(&body, (take_byte(&line) & 7U) * 01111);
        wire_put_u64(&body, 0);
        buf_add(&body, line);
        frame_io_add(&trial->frame_io, POD_ROOTFS_DELTA, &body);
    }
    frame_io_add(&trial->frame_io, POD_ROOTFS_DELTA_END, NULL);
    REQUIRE(frame_io_flush(&trial->frame_io) == 0 && lseek(trial->frame_io.in_fd, 0, SEEK_SET) == 0);
}

static void *run(void *context)
{
    struct trial *trial = context;
    uint64_t rights = landlock_known_rights() &
                      ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE);
    AUTO_CLOSE int ruleset_fd = landlock_begin(rights);
    struct error error = { "" };
    struct reader body;

    if (ruleset_fd < 0)
        return NULL;
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && landlock_allow(ruleset_fd, trial->scratch, rights) == 0 &&
            landlock_enforce(ruleset_fd) == 0);

    int r = rootfs_delta_restore(&trial->frame_io, trial->root_fd, &error);
    REQUIRE(r <= 0 && !r == !error.message[0]);
    REQUIRE(trial->is_raw || frame_io_get(&trial->frame_io, &body) == -EPIPE);
    return NULL;
}

static void furnish(int fd)
{
    REQUIRE(mkdirat(fd, "in", 0700) == 0 && mkdirat(fd, "in/etc", 0500) == 0 && mkdirat(fd, "out", 0700) == 0);
    REQUIRE(mknodat(fd, "in/plain", S_IFREG | 0400, 0) == 0 && mknodat(fd, "out/file", S_IFREG | 0600, 0) == 0);
    REQUIRE(symlinkat("../out", fd, "in/folder") == 0 && symlinkat("../out/file", fd, "in/file") == 0);
    /* So that a change shows, however coarse the clock is. */
    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(utimensat(fd, kept[i], (struct timespec[]){ { 1 }, { 1 } }, 0) == 0);
}

static void fuzz(struct span input)
{
    AUTO_CLOSE int stream_fd = memfd_create("stash", MFD_CLOEXEC);
    struct trial trial = { "/dev/shm/hushbox-fuzz.XXXXXX", .frame_io = FRAME_IO_INIT(stream_fd, stream_fd),
                           .is_raw = span_eat(&input, "!") };
    struct stat before[COUNT(kept)], after;
    pthread_t thread;

    REQUIRE(mkdtemp(trial.scratch));

    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, trial.scratch);
    furnish(fd);
    trial.root_fd = tree_open_folder(fd, "in");
    write_input(&trial, input);
    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(fstatat(fd, kept[i], &before[i], AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(pthread_create(&thread, NULL, run, &trial) == 0 && pthread_join(thread, NULL) == 0);

    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(fstatat(fd, kept[i], &after, AT_SYMLINK_NOFOLLOW) == 0 && after.st_ino == before[i].st_ino &&
                after.st_mode == before[i].st_mode && after.st_size == before[i].st_size && after.st_mtime == 1);
    fd_close(&trial.root_fd);
    frame_io_free(&trial.frame_io);
    REQUIRE(tree_remove(AT_FDCWD, trial.scratch) == 0);
}
