/* What the keeper tells an owner at the other end of a socket pair. No guest is started. */
#include "keeper/sandbox.h"
#include "unit.h"

#include <sys/socket.h>

#define NOTE_COUNT 2000

static void an_owner_that_does_not_read_holds_up_nothing_and_misses_nothing(void **state)
{
    struct sandbox sandbox = { .launch.flags = LAUNCH_STREAMS, .clients.listener_fd = -1, .records.running_fd = -1 };
    AUTO_MESSAGE struct message message = { 0 };
    int pair[2];

    alarm(60);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_int_equal(clients_add_owner(&sandbox, pair[0], NULL), 0);
    clients_tell_started(&sandbox);
    for (int i = 0; i < NOTE_COUNT; i++)
        clients_warn(&sandbox, "note %d.", i);
    assert_int_equal(fd_poll(pair[0], POLLOUT, 0), 0);

    assert_int_equal(message_receive(pair[1], &message), 0);
    assert_int_equal(message.type, CONTROL_DONE);
    for (int i = 0; i < NOTE_COUNT; i++) {
        char text[32];

        message_free(&message);
        clients_part.attend(&sandbox);
        assert_int_equal(message_receive(pair[1], &message), 0);
        snprintf(text, sizeof(text), "note %d.", i);
        assert_non_null(memmem(buf_string(&message.body), buf_len(&message.body), text, strlen(text)));
    }
    assert_int_equal(sandbox.life.state, LIFE_RUNNING);
    clients_free(&sandbox);
    assert_int_equal(sandbox.life.state, LIFE_CUT_OFF);
    close(pair[0]);
    close(pair[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_that_does_not_read_holds_up_nothing_and_misses_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
