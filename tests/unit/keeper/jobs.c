/* Jobs, the queue for copies of a remote guest's files, and what comes back from a copy. */
#include "backend/remote/keeper.h"
#include "base/fd.h"
#include "keeper/sync.h"
#include "unit.h"

#include <signal.h>
#include <sys/socket.h>

#define PATIENCE_MS 10000

static void a_copy_serves_those_who_were_queued_when_it_began(void **state)
{
    struct sync_queue queue = { 0 };
    struct sync_ticket first = { 0 }, second = { 0 }, late = { 0 };
    enum sync_moment moment;

    assert_false(sync_queue_call(&queue, false, &moment));
    assert_true(sync_queue_join(&queue, &first, SYNC_BEFORE_COMMAND));
    assert_true(sync_queue_join(&queue, &second, SYNC_BEFORE_COMMAND));
    assert_true(sync_queue_call(&queue, false, &moment));
    sync_queue_join(&queue, &late, SYNC_BEFORE_COMMAND);
    sync_queue_serve(&queue);
    assert_false(sync_queue_join(&queue, &first, SYNC_BEFORE_COMMAND));
    assert_false(sync_queue_join(&queue, &second, SYNC_BEFORE_COMMAND));
    assert_true(sync_queue_join(&queue, &late, SYNC_BEFORE_COMMAND));
    sync_queue_leave(&late);
    assert_false(sync_queue_call(&queue, false, &moment));
}

static void the_moments_take_turns(void **state)
{
    static const enum sync_moment order[] = { SYNC_AFTER_COMMAND, SYNC_BEFORE_COMMAND, SYNC_FOR_SNAPSHOT };
    struct sync_queue queue = { 0 };
    struct sync_ticket tickets[COUNT(order)] = { 0 };
    enum sync_moment moment;

    for (size_t round = 0; round < 7; round++) {
        for (size_t i = 0; i < COUNT(order); i++)
            sync_queue_join(&queue, &tickets[i], order[i]);
        assert_true(sync_queue_call(&queue, false, &moment));
        assert_int_equal(moment, order[round % COUNT(order)]);
        sync_queue_serve(&queue);
        sync_queue_leave(&tickets[round % COUNT(order)]);
    }
}

static void at_the_end_only_ended_commands_get_a_copy(void **state)
{
    struct sync_queue queue = { 0 };
    struct sync_ticket of_client = { 0 }, of_command = { .outlasts_guest = true };
    enum sync_moment moment;

    sync_queue_join(&queue, &of_client, SYNC_AFTER_COMMAND);
    assert_false(sync_queue_call(&queue, true, &moment));
    sync_queue_join(&queue, &of_command, SYNC_AFTER_COMMAND);
    assert_true(sync_queue_call(&queue, true, &moment));
    assert_int_equal(of_command.state, TICKET_CALLED);
    assert_int_equal(of_client.state, TICKET_QUEUED);
}

static int list_open(void *fds, struct buf *answer, struct error *error)
{
    for (int i = 0; i < 2; i++)
        buf_add_string(answer, fcntl(((int *)fds)[i], F_GETFD) < 0 ? "closed " : "open ");
    return 0;
}

static void a_job_has_only_the_descriptors_that_it_is_lent(void **state)
{
    AUTO_MESSAGE struct message answer = { 0 };
    struct job job = { HELPER_INIT("the job") };
    int fds[] = { fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 20), fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 20) };

    assert_int_equal(job_start(&job, list_open, fds, (int[]){ fds[1], -1 }, 2, NULL), 0);
    assert_int_equal(job_finish(&job, &answer, NULL), 0);
    assert_holds(&answer.body, SPAN("closed open "));
    assert_false(job_is_running(&job));
    close(fds[0]);
    close(fds[1]);
}

static int await_cancel(void *context, struct buf *answer, struct error *error)
{
    return fd_poll(PROCESS_CONTROL_FD, POLLRDHUP, PATIENCE_MS) > 0 ? error_report(error, -ECANCELED, "given up") : 0;
}

static void a_job_can_be_cancelled_or_killed(void **state)
{
    AUTO_MESSAGE struct message answer = { 0 };
    struct job job = { HELPER_INIT("the job") };
    struct error error;

    assert_int_equal(job_start(&job, await_cancel, NULL, NULL, 0, NULL), 0);
    assert_int_equal(fd_poll(job.child.fd, POLLIN, 20), 0);
    job_cancel(&job);
    assert_int_equal(job_finish(&job, &answer, &error), -ECANCELED);
    assert_string_equal(error.message, "given up");

    assert_int_equal(job_start(&job, await_cancel, NULL, NULL, 0, NULL), 0);

    pid_t pid = job.child.process.pid;
    assert_int_equal(kill(pid, 0), 0);
    job_kill(&job);
    assert_int_equal(kill(pid, 0), -1);
}

static int hang(void *context, struct buf *answer, struct error *error)
{
    return pause();
}

static void a_job_dies_with_its_parent(void **state)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);

    struct process parent = { fork() };
    if (parent.pid == 0) {
        struct job job = { HELPER_INIT("the job") };
        int lent_fd = fcntl(pair[1], F_DUPFD, 20);

        job_start(&job, hang, NULL, &lent_fd, 1, NULL);
        close(lent_fd);
        close(pair[1]);
        pause();
    }
    close(pair[1]);
    assert_int_equal(fd_poll(pair[0], POLLIN, 50), 0);
    process_kill(&parent);
    assert_int_equal(fd_poll(pair[0], POLLIN, PATIENCE_MS), 1);
    close(pair[0]);
}

static int fail_with_notes(struct guest *guest, enum sync_moment moment, struct error *error)
{
    struct remote_guest *state = guest->state;

    if (moment == SYNC_FOR_SNAPSHOT)
        raise(SIGKILL);
    strv_add(&guest->warnings, SPAN("later"));
    state->copy.is_layered = moment == SYNC_AFTER_COMMAND;
    buf_add_string(&state->remote.frame_io.in, "unread");
    error_format(&state->remote.loss, 0, "lost");
    return error_report(error, -ENOTCONN, "no copy");
}

static bool explain(struct guest *guest, struct error *why)
{
    error_format(why, 0, "evicted");
    return true;
}

static void copy(struct sync_job *sync, struct guest *guest, enum sync_moment moment)
{
    static const struct backend_keeper backend = { .sync = fail_with_notes, .explain_loss = explain };
    static const struct spec spec;

    guest_init(guest, &spec);
    assert_non_null(remote_guest_new(guest, sizeof(struct remote_guest), "helper"));
    guest->copies->count = 1;
    guest->copies->items->returns = true;
    strv_add(&guest->warnings, SPAN("earlier"));
    *sync = (struct sync_job){ guest, &backend, moment, .explains_loss = true };
    sync_job_start(sync);
    assert_true(job_is_running(&sync->job));
    sync_job_finish(sync);
}

static void what_a_copy_has_changed_comes_back(void **state)
{
    struct sync_job sync;
    struct guest guest;

    copy(&sync, &guest, SYNC_AT_END);

    const struct remote_guest *remote = guest.state;
    assert_int_equal(sync.result, -ENOTCONN);
    assert_string_equal(sync.error.message, "no copy");
    assert_string_equal(sync.explanation.message, "evicted");
    assert_string_equal(remote->remote.loss.message, "lost");
    assert_holds(&remote->remote.frame_io.in, SPAN("unread"));
    assert_int_equal(guest.warnings.count, 2);
    assert_string_equal(guest.warnings.items[1], "later");
    remote_guest_free(&guest);
    guest_free(&guest);
}

static void a_copy_fails_if_it_changes_what_cannot_come_back(void **state)
{
    struct sync_job sync;
    struct guest guest;

    copy(&sync, &guest, SYNC_AFTER_COMMAND);
    assert_int_equal(sync.result, -ENOTRECOVERABLE);
    remote_guest_free(&guest);
    guest_free(&guest);
}

static void a_save_that_is_killed_ends_the_connection(void **state)
{
    struct sync_job sync;
    struct guest guest;

    copy(&sync, &guest, SYNC_FOR_SNAPSHOT);
    assert_int_equal(sync.result, -EPIPE);
    assert_true(((const struct remote_guest *)guest.state)->remote.loss.message[0]);
    remote_guest_free(&guest);
    guest_free(&guest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_serves_those_who_were_queued_when_it_began),
        cmocka_unit_test(the_moments_take_turns),
        cmocka_unit_test(at_the_end_only_ended_commands_get_a_copy),
        cmocka_unit_test(a_job_has_only_the_descriptors_that_it_is_lent),
        cmocka_unit_test(a_job_can_be_cancelled_or_killed),
        cmocka_unit_test(a_job_dies_with_its_parent),
        cmocka_unit_test(what_a_copy_has_changed_comes_back),
        cmocka_unit_test(a_copy_fails_if_it_changes_what_cannot_come_back),
        cmocka_unit_test(a_save_that_is_killed_ends_the_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
