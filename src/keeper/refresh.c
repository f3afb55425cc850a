/* --secret-refresh: reads the sources again, one at a time. */
#include "base/clock.h"
#include "credential/source.h"
#include "keeper/sandbox.h"
#include "proto/helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#define REFRESH_MAX_MS 60000
#define REFRESH_RETRY_MS 10000

/* In a child, since a source may take long. */
static _Noreturn void read_source(const struct spec *spec, const struct spec_secret *secret, int fd)
{
    struct error error = { "" };
    struct buf value = { 0 };
    int r;

    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || dup2(fd, PROCESS_CONTROL_FD) < 0 ||
        close_range(PROCESS_CONTROL_FD + 1, ~0U, 0) < 0)
        _exit(EXIT_FAILURE);
    r = source_read_again(spec, secret, &value, &error);
    if (r < 0)
        helper_refuse(PROCESS_CONTROL_FD, r, &error);
    else
        message_send(PROCESS_CONTROL_FD, CONTROL_DONE, buf_span(&value), NULL, 0);
    _exit(EXIT_SUCCESS);
}

static int begin_refresh(struct sandbox *sandbox, const struct spec_secret *secret, struct error *error)
{
    struct refresh *refresh = &sandbox->refresh;
    AUTO_CLOSE int theirs = -1;
    int r = fd_make_pair(&refresh->fd, &theirs, error);

    if (r < 0)
        return r;
    refresh->deadline_ms = clock_now_ms() + REFRESH_MAX_MS;
    if ((refresh->reader.pid = fork()) == 0)
        read_source(sandbox->spec, secret, theirs);
    return refresh->reader.pid < 0 ? error_set(error, -errno, "start a process") : 0;
}

void refresh_cancel(struct sandbox *sandbox)
{
    struct refresh *refresh = &sandbox->refresh;

    if (refresh->reader.pid > 0)
        kill(-refresh->reader.pid, SIGKILL);
    process_kill(&refresh->reader);
    fd_close(&refresh->fd);
    *refresh = (struct refresh){ .fd = -1 };
}

static int finish_refresh(struct sandbox *sandbox, struct spec_secret *secret, struct error *error)
{
    struct helper reader = { .name = "its reader", .fd = sandbox->refresh.fd };
    AUTO_MESSAGE struct message answer = { 0 };
    int r;

    if (!poller_ready(&sandbox->poller, sandbox->refresh.slot))
        return error_refuse(error, "its source took more than %d s", REFRESH_MAX_MS / 1000);
    if ((r = helper_receive(&reader, &answer, error)) < 0)
        return r;

    struct secret *before = TAKE(secret->value);
    if ((r = source_accept(secret, buf_span(&answer.body), error)) < 0) {
        secret->value = before;
        return r;
    }
    if (span_equal(secret_expose(before), secret_expose(secret->value))) {
        secret_free(before);
        return 0;
    }
    return update_note_rotation(sandbox, secret, before, error);
}

static void schedule(struct sandbox *sandbox, struct spec_secret *secret, int result, const struct error *error)
{
    refresh_cancel(sandbox);
    secret->refresh_due_ms =
        clock_now_ms() + (result < 0 ? MIN(secret->refresh_ms, REFRESH_RETRY_MS) : secret->refresh_ms);
    if (result < 0)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s keeps its old value: %s", secret->name, error->message);
}

void refresh_watch(struct sandbox *sandbox)
{
    struct spec *spec = sandbox->spec;

    sandbox->refresh.slot = poller_add(&sandbox->poller, sandbox->refresh.fd, POLLIN);
    FOR_EACH (struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret->refresh_ms && secret->value && !secret->refresh_due_ms)
            secret->refresh_due_ms = clock_now_ms() + secret->refresh_ms;
}

static struct spec_secret *next_due(const struct spec *spec)
{
    struct spec_secret *next = NULL;

    FOR_EACH (struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret->refresh_due_ms && (!next || secret->refresh_due_ms < next->refresh_due_ms))
            next = secret;
    return next;
}

uint64_t refresh_deadline(const struct sandbox *sandbox)
{
    const struct spec_secret *next = next_due(sandbox->spec);

    return sandbox->refresh.fd >= 0 ? sandbox->refresh.deadline_ms : next ? next->refresh_due_ms : 0;
}

/* The one that is being read stays the next that is due. */
void refresh_attend(struct sandbox *sandbox)
{
    struct spec_secret *secret = next_due(sandbox->spec);
    struct error error = { "" };
    int r;

    if (!secret || !(clock_is_due(refresh_deadline(sandbox)) || poller_ready(&sandbox->poller, sandbox->refresh.slot)))
        return;
    if (sandbox->refresh.fd >= 0)
        schedule(sandbox, secret, finish_refresh(sandbox, secret, &error), &error);
    else if ((r = begin_refresh(sandbox, secret, &error)) < 0)
        schedule(sandbox, secret, r, &error);
}
