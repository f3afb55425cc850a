/* Writing files while another process is at the same names. */
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/cp.h"
#include "store/output.h"
#include "unit.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define RACE_TRIES 3000
#define WAIT_MAX_MS 10000

static char folder[PATH_MAX];

static int enter_folder(void **state)
{
    char fresh[] = "/tmp/hushbox-test-XXXXXX";

    return mkdtemp(fresh) && realpath(fresh, folder) ? chdir(folder) : -1;
}

static int remove_folder(void **state)
{
    return chdir("/") < 0 ? -1 : tree_remove(AT_FDCWD, folder);
}

static pid_t fork_bound(void)
{
    pid_t pid = fork();

    assert_true(pid >= 0);
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static void end(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

static size_t count_entries(void)
{
    AUTO_STRV struct strv names = { 0 };

    assert_int_equal(tree_list(AT_FDCWD, &names), 0);
    return names.count;
}

struct copy {
    pid_t pid;
    int fd;
    char last;
};

/* Sends all but the last byte of a file that is to become "target", and waits until the folder has that many names. */
static struct copy begin_copy(const char *text, size_t entries)
{
    AUTO_BUF struct buf bytes = { 0 };
    int ends[2];

    assert_int_equal(file_replace(AT_FDCWD, "source", span_of(text), 0600), 0);
    assert_int_equal(pipe(ends), 0);

    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(ends[0], ends[1]);
    assert_int_equal(cp_send(&io, AT_FDCWD, "source", NULL, NULL), 0);
    assert_true(unlink("source") == 0 && fd_read_some(ends[0], &bytes, KIB) > 0);
    assert_int_equal(fd_write_all(ends[1], span_head(buf_span(&bytes), buf_len(&bytes) - 1)), 0);

    struct copy copy = { fork_bound(), ends[1], buf_string(&bytes)[buf_len(&bytes) - 1] };
    if (copy.pid == 0)
        _exit(-cp_receive(&io, folder, true, "target", NULL, NULL));
    close(ends[0]);
    for (int waited_ms = 0; count_entries() < entries; waited_ms++)
        assert_true(poll(NULL, 0, 1) == 0 && waited_ms < WAIT_MAX_MS);
    return copy;
}

static void finish_copy(struct copy copy, const char *text)
{
    AUTO_BUF struct buf found = { 0 };
    int status;

    assert_int_equal(fd_write_all(copy.fd, span_make(&copy.last, 1)) | close(copy.fd), 0);
    assert_true(waitpid(copy.pid, &status, 0) > 0 && status == 0);
    assert_int_equal(file_read(AT_FDCWD, "target", &found, KIB), 0);
    assert_holds(&found, span_of(text));
}

static void two_copies_to_one_name_each_arrive_whole(void **state)
{
    struct copy first = begin_copy("first", 1), second = begin_copy("second", 2);

    finish_copy(first, "first");
    finish_copy(second, "second");
    assert_int_equal(count_entries(), 1);
}

static void a_copy_removes_the_draft_of_one_that_was_killed(void **state)
{
    struct copy killed = begin_copy("killed", 1);

    end(killed.pid);
    close(killed.fd);
    finish_copy(begin_copy("again", 1), "again");
    assert_int_equal(count_entries(), 1);
}

static void an_output_file_follows_no_link_that_appears_meanwhile(void **state)
{
    AUTO_SPEC struct spec spec = { 0 };
    int fd;

    assert_int_equal(mkdir("work", 0700) | mkdir("work/out", 0700) | symlink("..", "work/link"), 0);
    assert_non_null(realpath("work", spec.workspace));
    strv_printf(&spec.options[OPTION_STATUS_FILE], "%s/work/out/status", folder);
    assert_true(output_open(&spec, OPTION_STATUS_FILE, &fd, NULL) == 0 && close(fd) == 0);

    pid_t guest = fork_bound();
    if (guest == 0)
        for (;;)
            renameat2(AT_FDCWD, "work/out", AT_FDCWD, "work/link", RENAME_EXCHANGE);
    for (int i = 0; i < RACE_TRIES; i++)
        if (output_open(&spec, OPTION_STATUS_FILE, &fd, NULL) == 0)
            close(fd);
    end(guest);
    assert_int_equal(access("status", F_OK), -1);
}

static void a_draft_takes_its_name_only_if_all_went_well(void **state)
{
    AUTO_CLOSE int old_fd = creat("target", 0600);
    AUTO_CLOSE int failed_fd = creat("draft", 0600);

    assert_int_equal(file_end_draft(AT_FDCWD, "draft", "target", -ENOSPC), -ENOSPC);
    assert_true(fd_is_at(old_fd, AT_FDCWD, "target"));
    assert_false(fd_is_at(failed_fd, AT_FDCWD, "draft"));

    AUTO_CLOSE int new_fd = creat("draft", 0600);
    assert_int_equal(file_end_draft(AT_FDCWD, "draft", "target", 0), 0);
    assert_true(fd_is_at(new_fd, AT_FDCWD, "target"));
    assert_false(fd_is_at(old_fd, AT_FDCWD, "target"));
    assert_true(fd_is_at(new_fd, new_fd, ""));

    assert_int_equal(file_end_draft(AT_FDCWD, "target", "missing/name", 0), -ENOENT);
    assert_int_equal(count_entries(), 0);
}

static void a_type_is_that_of_what_a_link_leads_to(void **state)
{
    static const struct {
        const char *path;
        mode_t type;
        bool is_file_or_pipe;
    } rows[] = {
        { "file", S_IFREG, true }, { "pipe", S_IFIFO, true },       { "link", S_IFIFO, true },
        { ".", S_IFDIR, false },   { "/dev/null", S_IFCHR, false }, { "missing", 0, false },
    };
    char real[PATH_MAX];

    assert_int_equal(mknod("file", S_IFREG | 0600, 0) | mkfifo("pipe", 0600) | symlink("pipe", "link"), 0);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_CLOSE int fd = open(rows[i].path, O_PATH | O_CLOEXEC);

        assert_int_equal(fd_type(fd), rows[i].type);
        assert_int_equal(path_type(rows[i].path), rows[i].type);
        assert_int_equal(path_find_file_or_pipe(rows[i].path, real), rows[i].is_file_or_pipe);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(two_copies_to_one_name_each_arrive_whole, enter_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_copy_removes_the_draft_of_one_that_was_killed, enter_folder, remove_folder),
        cmocka_unit_test_setup_teardown(an_output_file_follows_no_link_that_appears_meanwhile, enter_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_draft_takes_its_name_only_if_all_went_well, enter_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_type_is_that_of_what_a_link_leads_to, enter_folder, remove_folder),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
