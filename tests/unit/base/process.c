/* Starting, waiting for and ending processes. */
#include "base/process.h"
#include "base/clock.h"
#include "base/fd.h"
#include "unit.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#define WAIT_MAX_MS 10000

static void a_cancel_and_a_deadline_come_before_readiness(void **state)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int cancel_fd = -1;
    AUTO_CLOSE int canceller_fd = -1;

    assert_int_equal(fd_make_pair(&ours, &theirs, NULL), 0);
    assert_int_equal(fd_make_pair(&cancel_fd, &canceller_fd, NULL), 0);
    assert_int_equal(fd_await(ours, POLLIN, cancel_fd, clock_now_ms() + 5), -ETIMEDOUT);
    assert_int_equal(fd_write_all(theirs, SPAN("x")), 0);
    assert_int_equal(fd_write_all(canceller_fd, SPAN("data is no cancel")), 0);
    assert_int_equal(fd_await(ours, POLLIN, cancel_fd, 0), 0);
    assert_int_equal(fd_await(ours, POLLIN, cancel_fd, clock_now_ms()), -ETIMEDOUT);
    fd_close(&canceller_fd);
    assert_int_equal(fd_await(ours, POLLIN, cancel_fd, 0), -ECANCELED);
}

static void a_fork_sees_its_parent_hang_up(void **state)
{
    struct process child = { 0 };
    int fd;

    assert_int_equal(process_fork(&child, &fd, NULL), 0);
    if (!child.pid) {
        alarm(WAIT_MAX_MS / 1000);
        fd_drain(fd);
        _exit(7);
    }
    assert_int_equal(fd_write_all(fd, SPAN("unread")), 0);
    fd_close(&fd);
    assert_int_equal(process_wait(&child), W_EXITCODE(7, 0));
}

static void killing_a_group_ends_what_its_leader_started(void **state)
{
    char *const argv[] = { "sh", "-c", "/bin/sleep 60 & echo; wait", NULL };
    struct process shell = { 0 };
    AUTO_CLOSE int ours = -1;
    int theirs;

    assert_int_equal(fd_make_pipe(&ours, &theirs), 0);
    assert_int_equal(process_start_bound(&shell, &(struct process_plan){ "/bin/sh", argv, NULL, { -1, theirs, -1 } }),
                     0);
    fd_close(&theirs);
    assert_int_equal(fd_await(ours, POLLIN, -1, clock_now_ms() + WAIT_MAX_MS), 0);
    assert_int_equal(fd_poll(ours, 0, 0), 0);
    assert_int_equal(process_kill_group(&shell), W_EXITCODE(0, SIGKILL));
    assert_int_equal(fd_poll(ours, 0, WAIT_MAX_MS), 1);
}

static void a_program_that_cannot_run_exits_as_planned(void **state)
{
    static const struct {
        int planned, status;
    } rows[] = { { 0, 255 }, { 127, 127 } };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct process_plan plan = {
            "/", (char *[]){ "folder", NULL }, NULL, { -1, -1, -1 }, .cannot_run_status = rows[i].planned
        };
        struct process child = { 0 };

        assert_int_equal(process_start_bound(&child, &plan), 0);
        assert_int_equal(process_wait(&child), W_EXITCODE(rows[i].status, 0));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cancel_and_a_deadline_come_before_readiness),
        cmocka_unit_test(a_fork_sees_its_parent_hang_up),
        cmocka_unit_test(killing_a_group_ends_what_its_leader_started),
        cmocka_unit_test(a_program_that_cannot_run_exits_as_planned),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
