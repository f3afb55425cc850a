/* What QEMU's monitor is told, and what is made of its answers. No QEMU runs. */
#include "backend/vm/migration.h"
#include "base/fd.h"
#include "unit.h"

#include <sys/socket.h>
#include <sys/stat.h>

#define GREETING "{\"QMP\": {\"version\": {}, \"capabilities\": [\"oob\"]}}\r\n{\"return\": {}}\r\n"
#define RESUME "{\"timestamp\": {}, \"event\": \"RESUME\"}\r\n"

/* Returns QEMU's end, on which it has said all this already. */
static int load_after(const char *answers, int *result, struct error *error)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_int_equal(fd_write_all(pair[1], span_of(answers)), 0);
    assert_int_equal(shutdown(pair[1], SHUT_WR), 0);
    *result = migration_load(pair[0], SPAN("state"), error);
    close(pair[0]);
    return pair[1];
}

static void the_state_goes_through_a_socket(void **state)
{
    char commands[1024], control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = { .msg_iov = &(struct iovec){ commands, sizeof(commands) },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof(control) };
    AUTO_BUF struct buf sent = { 0 };
    AUTO_CLOSE int stream_fd = -1;
    struct stat status;
    int r;

    AUTO_CLOSE int monitor_fd = load_after(GREETING RESUME, &r, NULL);
    assert_int_equal(r, 0);
    assert_true(recvmsg(monitor_fd, &message, 0) > 0 && message.msg_controllen);
    memcpy(&stream_fd, CMSG_DATA((struct cmsghdr *)control), sizeof(stream_fd));
    assert_true(fstat(stream_fd, &status) == 0 && S_ISSOCK(status.st_mode));
    assert_int_equal(fd_read_all(stream_fd, &sent, KIB), 0);
    assert_holds(&sent, SPAN("state"));
}

static void the_first_failure_counts_in_any_layout(void **state)
{
    static const struct {
        const char *answers, *words;
        int code;
    } rows[] = {
        { GREETING "{\"error\": {\"class\": \"A\", \"desc\": \"no such\"}}\r\n" RESUME, "(no such)", -EINVAL },
        { GREETING "{\"error\":{\"desc\":\"no such\",\"class\":\"A\"}}\r\n", "(no such)", -EINVAL },
        { GREETING "{\"data\": {\"status\": \"failed\"}, \"event\": \"MIGRATION\"}\r\n", "(it failed)", -EINVAL },
        { GREETING "{\"data\": {\"status\": \"completed\"}, \"event\": \"MIGRATION\"}\r\n", "", -EPIPE },
        { GREETING "{\"event\": \"RESUME\"", "", -EPIPE },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error = { "" };
        int r;

        close(load_after(rows[i].answers, &r, &error));
        check(r == rows[i].code && strstr(error.message, rows[i].words), "row %zu: %s", i, error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_state_goes_through_a_socket),
        cmocka_unit_test(the_first_failure_counts_in_any_layout),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
