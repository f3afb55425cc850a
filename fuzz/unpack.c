/*
 * Lines of a tar's entries: a letter for the type, the path, and after a space a link's target. They are unpacked
 * without a worker's confinement, and nothing appears beside the root. With "!" first, the input is the tar itself.
 *
 * Landlock keeps a fault from reaching beyond the scratch folder. It would also keep libFuzzer from its corpus, so it
 * holds only a thread.
 */
#include "image/worker/unpack.h"
#include "base/fd.h"
#include "base/landlock.h"
#include "base/tree.h"
#include "fuzz.h"
#include "image/worker/pack.h"

#include <archive_entry.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

struct trial {
    char scratch[32];
    int input_fd, root_fd;
};

static void write_entry(struct archive *tar, struct span line)
{
    char kind = (char)take_byte(&line);
    AUTO_FREE char *path = span_dup(span_next(&line, ' '));
    AUTO_FREE char *target = span_dup(line);
    struct archive_entry *entry = archive_entry_new();

    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, 0755 | (kind == 'd'   ? S_IFDIR
                                          : kind == 'l' ? S_IFLNK
                                          : kind == 'p' ? S_IFIFO
                                                        : S_IFREG));
    if (kind == 'l')
        archive_entry_copy_symlink(entry, target);
    if (kind == 'h')
        archive_entry_copy_hardlink(entry, target);
    archive_entry_set_size(entry, 0);
    archive_write_header(tar, entry);
    archive_entry_free(entry);
}

static la_ssize_t write_bytes(struct archive *tar, void *context, const void *bytes, size_t len)
{
    (void)tar;
    return write(*(int *)context, bytes, len);
}

static void write_input(int fd, struct span input)
{
    if (span_eat(&input, "!")) {
        REQUIRE(fd_write_all(fd, input) == 0);
        return;
    }

    AUTO_TAR struct archive *tar = tar_begin(write_bytes, &fd, 0);
    while (input.len)
        write_entry(tar, span_next(&input, '\n'));
    archive_write_close(tar);
}

static void *run(void *context)
{
    const struct trial *trial = context;
    uint64_t rights = landlock_known_rights() & ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE);
    AUTO_CLOSE int ruleset_fd = landlock_begin(rights);
    struct unpacked unpacked;
    struct error error;

    if (ruleset_fd < 0)
        return NULL;
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && landlock_allow(ruleset_fd, trial->scratch, rights) == 0 &&
            landlock_enforce(ruleset_fd) == 0);
    if (unpack(trial->input_fd, trial->root_fd, &(struct owners){ 0 }, &unpacked, &error) == 0)
        REQUIRE(digest_is_valid(span_of(unpacked.diff_id.text)));
    return NULL;
}

static void fuzz(struct span input)
{
    struct trial trial = { "/dev/shm/hushbox-fuzz.XXXXXX", memfd_create("tar", MFD_CLOEXEC) };
    AUTO_STRV struct strv names = { 0 };
    pthread_t thread;

    REQUIRE(mkdtemp(trial.scratch));

    AUTO_CLOSE int scratch_fd = tree_open_folder(AT_FDCWD, trial.scratch);
    REQUIRE(mkdirat(scratch_fd, "root", 0755) == 0 && (trial.root_fd = tree_open_folder(scratch_fd, "root")) >= 0);
    write_input(trial.input_fd, input);
    REQUIRE(lseek(trial.input_fd, 0, SEEK_SET) == 0);
    REQUIRE(pthread_create(&thread, NULL, run, &trial) == 0 && pthread_join(thread, NULL) == 0);
    REQUIRE(tree_list(scratch_fd, &names) == 0 && names.count == 1 && tree_remove(AT_FDCWD, trial.scratch) == 0);
    fd_close(&trial.input_fd);
    fd_close(&trial.root_fd);
}
