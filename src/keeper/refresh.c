#include "keeper/refresh.h"

#include "base/clock.h"
#include "credential/source.h"
#include "keeper/update.h"

#define REFRESH_MAX_MS 60000
#define REFRESH_RETRY_MS 10000

static struct spec_secret *next_due(const struct spec *spec)
{
    struct spec_secret *next = NULL;

    FOR_EACH (struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret->refresh_due_ms && (!next || secret->refresh_due_ms < next->refresh_due_ms))
            next = secret;
    return next;
}

static int read_source(void *spec, struct buf *value, struct error *error)
{
    return source_read_again(spec, next_due(spec), value, error);
}

void refresh_cancel(struct sandbox *sandbox)
{
    job_kill(&sandbox->refresh.reader);
}

static int finish_refresh(struct sandbox *sandbox, struct spec_secret *secret, struct error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r;

    if (!poller_ready(&sandbox->poller, sandbox->refresh.reader.slot))
        return error_refuse(error, "its source took more than %d s", REFRESH_MAX_MS / 1000);
    r = job_finish(&sandbox->refresh.reader, &answer, error);
    return r < 0 ? r : update_rotate(sandbox, secret, buf_span(&answer.body), error);
}

static void schedule(struct sandbox *sandbox, struct spec_secret *secret, int result, const struct error *error)
{
    refresh_cancel(sandbox);
    secret->refresh_due_ms =
        clock_now_ms() + (result < 0 ? MIN(secret->refresh_ms, REFRESH_RETRY_MS) : secret->refresh_ms);
    if (result < 0)
        clients_warn(sandbox, "%s keeps its old value: %s", secret->name, error->message);
}

static void watch(struct sandbox *sandbox)
{
    struct spec *spec = sandbox->spec;

    job_watch(&sandbox->refresh.reader, &sandbox->poller);
    FOR_EACH (struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret->refresh_ms && secret->value && !secret->refresh_due_ms)
            secret->refresh_due_ms = clock_now_ms() + secret->refresh_ms;
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    const struct spec_secret *next = next_due(sandbox->spec);

    return job_is_running(&sandbox->refresh.reader) ? sandbox->refresh.deadline_ms : next ? next->refresh_due_ms : 0;
}

/* No due time changes during a reading, so next_due() still returns the secret that is being read. */
static void attend(struct sandbox *sandbox)
{
    struct refresh *refresh = &sandbox->refresh;
    struct spec_secret *secret = next_due(sandbox->spec);
    struct error error = { "" };
    int r;

    if (!secret || !(clock_is_due(deadline(sandbox)) || poller_ready(&sandbox->poller, refresh->reader.slot)))
        return;
    if (job_is_running(&refresh->reader))
        schedule(sandbox, secret, finish_refresh(sandbox, secret, &error), &error);
    else if ((r = job_start(&refresh->reader, read_source, sandbox->spec, NULL, 0, &error)) < 0)
        schedule(sandbox, secret, r, &error);
    else
        refresh->deadline_ms = clock_now_ms() + REFRESH_MAX_MS;
}

const struct loop_part refresh_part = {
    .until = LIFE_FLUSHING, .watch = watch, .deadline = deadline, .attend = attend, .close = refresh_cancel
};
