/*
 * A stream from a guest, received at a destination that has links to a folder beside it. Nothing beside the destination
 * changes, and no draft stays. After a byte that chooses the destination come lines: a record's kind as a digit, and
 * its bytes. With "!" there, the rest is the stream itself.
 *
 * Landlock keeps a fault from reaching beyond the scratch folder. It would also keep libFuzzer from its corpus, so it
 * holds only a thread.
 */
#include "base/fd.h"
#include "base/landlock.h"
#include "base/path.h"
#include "base/tree.h"
#include "fuzz.h"
#include "proto/cp.h"
#include "proto/tree_stream.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

struct trial {
    char scratch[32], destination[PATH_MAX];
    int input_fd;
};

static void write_input(int fd, struct span input)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(-1, fd);
    AUTO_TREE_STREAM struct tree_stream stream = { &io, CP_FRAME_TYPE };

    if (span_eat(&input, "!")) {
        REQUIRE(fd_write_all(fd, input) == 0);
        return;
    }
    while (input.len) {
        struct span line = span_next(&input, '\n');
        enum tree_kind kind = take_byte(&line) & 7;

        REQUIRE(tree_record_put(&stream, &(struct tree_record){ kind, ALLPERMS, .bytes = line }) == 0);
    }
    REQUIRE(frame_io_flush(&io) == 0);
}

static void *run(void *context)
{
    const struct trial *trial = context;
    uint64_t rights = landlock_known_rights() &
                      ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE);
    AUTO_CLOSE int ruleset_fd = landlock_begin(rights);
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(trial->input_fd, -1);
    struct error error;

    if (ruleset_fd < 0)
        return NULL;
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && landlock_allow(ruleset_fd, trial->scratch, rights) == 0 &&
            landlock_enforce(ruleset_fd) == 0);
    cp_receive(&io, trial->destination, true, ".", NULL, &error);
    return NULL;
}

static size_t count_names(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_folder(dir_fd, name);
    AUTO_STRV struct strv names = { 0 };

    REQUIRE(tree_list(fd, &names) == 0);
    return names.count;
}

static void check_names(int dir_fd, const char *name, struct span input)
{
    AUTO_CLOSE int fd = tree_open_folder(dir_fd, name);
    AUTO_STRV struct strv names = { 0 };
    struct stat status;

    REQUIRE(fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !(status.st_mode & (S_ISUID | S_ISGID)));
    REQUIRE(!span_starts(span_of(name), ".hushbox-") || span_contains(input, span_of(name)));
    if (fd < 0 || fchmod(fd, S_IRWXU) < 0 || tree_list(fd, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++)
        check_names(fd, names.items[i], input);
}

static void fuzz(struct span input)
{
    static const char *const destinations[] = { "in", "in/new", "in/folder", "in/file", "in/folder/new" };
    struct trial trial = { "/dev/shm/hushbox-fuzz.XXXXXX", .input_fd = memfd_create("pack", MFD_CLOEXEC) };
    struct stat status;
    pthread_t thread;

    REQUIRE(mkdtemp(trial.scratch));
    REQUIRE(
        path_join(trial.destination, trial.scratch, span_of(destinations[take_byte(&input) % COUNT(destinations)])));

    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, trial.scratch);
    REQUIRE(mkdirat(fd, "in", 0700) == 0 && mkdirat(fd, "out", 0700) == 0 &&
            mknodat(fd, "out/file", S_IFREG | 0600, 0) == 0);
    REQUIRE(symlinkat("../out", fd, "in/folder") == 0 && symlinkat("../out/file", fd, "in/file") == 0);
    write_input(trial.input_fd, input);
    REQUIRE(lseek(trial.input_fd, 0, SEEK_SET) == 0);
    REQUIRE(pthread_create(&thread, NULL, run, &trial) == 0 && pthread_join(thread, NULL) == 0);

    REQUIRE(count_names(fd, ".") == 2 && count_names(fd, "out") == 1);
    REQUIRE(fstatat(fd, "out", &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_mode == (S_IFDIR | 0700));
    REQUIRE(fstatat(fd, "out/file", &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_mode == (S_IFREG | 0600) &&
            status.st_size == 0);
    check_names(fd, "in", input);
    REQUIRE(tree_remove(AT_FDCWD, trial.scratch) == 0);
    fd_close(&trial.input_fd);
}
