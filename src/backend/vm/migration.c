#include "backend/vm/migration.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proto/message.h"

#include <poll.h>
#include <sys/socket.h>

#define MIGRATION_MAX_MS 60000
#define ANSWER_MAX_BYTES (64 * KIB)
#define CHUNK_BYTES (256 * KIB)

#define COMMANDS(last) \
    SPAN("{'execute': 'qmp_capabilities'}" \
         "{'execute': 'migrate-set-capabilities', 'arguments': {'capabilities': [" \
         "{'capability': 'x-ignore-shared', 'state': true}, {'capability': 'events', 'state': true}]}}" \
         "{'execute': 'getfd', 'arguments': {'fdname': 'state'}}" \
         "{'execute': '" last "', 'arguments': {'uri': 'fd:state'}}")

struct migration {
    int monitor_fd, stream_fd;
    const char *awaited; /* the text of the event to wait for; NULL once it has come */
    struct buf answers;
    struct buf *saved; /* or NULL, to send `unsent` */
    struct span unsent;
};

static void migration_free(struct migration *migration)
{
    fd_close(&migration->stream_fd);
    buf_free(&migration->answers);
}

/* QMP lines are searched, not parsed: only three messages matter, and no guest has yet run that could forge them. */
static int take_answer(struct migration *migration, struct span line, struct error *error)
{
    struct span cause = line;
    bool is_described = span_cut(&cause, SPAN("\"desc\""), NULL);

    span_next(&cause, '"');
    cause = is_described ? span_until(cause, "\"") : SPAN("it failed");
    if (is_described || span_contains(line, SPAN("\"failed\"")))
        return error_refuse(error, "QEMU cannot use the template (%.*s); free some space, and run 'hushbox vm setup'",
                            SPAN_ARG(cause));
    if (migration->awaited && span_contains(line, span_of(migration->awaited)))
        migration->awaited = NULL;
    return 0;
}

static int hear_monitor(struct migration *migration, struct error *error)
{
    struct buf *answers = &migration->answers;
    int r = 0;

    if (buf_len(answers) > ANSWER_MAX_BYTES || fd_read_some(migration->monitor_fd, answers, ANSWER_MAX_BYTES) <= 0)
        return -EPIPE;
    while (r == 0 && span_has(buf_span(answers), '\n')) {
        struct span line = span_until(buf_span(answers), "\n");

        r = take_answer(migration, line, error);
        buf_consume(answers, line.len + 1);
    }
    return r;
}

static int receive_state(struct migration *migration, struct error *error)
{
    ssize_t n = fd_read_some(migration->stream_fd, migration->saved, CHUNK_BYTES);

    if (n < 0 || buf_len(migration->saved) > MIGRATION_MAX_BYTES)
        return error_set(error, n < 0 ? (int)n : -EFBIG, "take the machine's state from QEMU");
    if (n == 0)
        fd_close(&migration->stream_fd);
    return 0;
}

/* If QEMU stops reading, its monitor says why. */
static void send_state(struct migration *migration)
{
    ssize_t n = send(migration->stream_fd, migration->unsent.data, migration->unsent.len, MSG_NOSIGNAL | MSG_DONTWAIT);

    migration->unsent = span_skip(migration->unsent, (size_t)MAX(n, 0));
    if (migration->unsent.len == 0 || (n < 0 && !errno_is_transient(errno)))
        fd_close(&migration->stream_fd);
}

static int migrate(struct migration *migration, struct span commands, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + MIGRATION_MAX_MS;
    int theirs, r = fd_make_pair(&migration->stream_fd, &theirs, error);

    if (r < 0)
        return r;
    /* If the send fails, QEMU has ended, which the monitor shows. */
    message_send_raw(migration->monitor_fd, commands, theirs);
    fd_close(&theirs);

    while (r == 0 && (migration->awaited || (migration->saved && migration->stream_fd >= 0))) {
        struct pollfd waits[] = { { migration->monitor_fd, POLLIN, 0 },
                                  { migration->stream_fd, migration->saved ? POLLIN : POLLOUT, 0 } };
        uint64_t now_ms = clock_now_ms();

        if (now_ms >= deadline_ms)
            return error_set(error, -ETIMEDOUT, "hear from QEMU");
        if (poll(waits, COUNT(waits), (int)(deadline_ms - now_ms)) < 0 && errno != EINTR)
            return error_set(error, -errno, "hear from QEMU");
        if (waits[1].revents && migration->saved)
            r = receive_state(migration, error);
        else if (waits[1].revents)
            send_state(migration);
        if (r == 0 && waits[0].revents)
            r = hear_monitor(migration, error);
    }
    return r;
}

/* The VM is not stopped first, or it would be restored as stopped. */
int migration_save(int monitor_fd, struct buf *state, struct error *error)
{
    AUTO(migration_free) struct migration migration = { monitor_fd, -1, "\"completed\"", .saved = state };

    return migrate(&migration, COMMANDS("migrate"), error);
}

int migration_load(int monitor_fd, struct span state, struct error *error)
{
    AUTO(migration_free) struct migration migration = { monitor_fd, -1, "\"RESUME\"", .unsent = state };

    return migrate(&migration, COMMANDS("migrate-incoming"), error);
}
