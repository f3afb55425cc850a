#include "keeper/held_watch.h"

#include "base/clock.h"
#include "keeper/sandbox.h"

/* How long a line may take. Without it the record still has its work. */
#define LINE_MAX_MS 60000
#define HASTY_LINE_MAX_MS 3000

int held_watch_start(struct sandbox *sandbox, struct error *error)
{
    struct held_line *line = &sandbox->held.line;
    struct guest *guest = &sandbox->guest;
    AUTO_BUF struct buf text = { 0 };

    *line = (struct held_line){ sandbox->spec, &guest->record };
    held_line_start(line, &text);
    return buf_len(&text) && strv_add(&guest->notices, buf_span(&text)) < 0 ? error_memory(error) : 0;
}

void held_watch_free(struct sandbox *sandbox)
{
    job_kill(&sandbox->held.job);
    held_line_free(&sandbox->held.line);
}

static int make_line(void *context, struct buf *answer, struct error *error)
{
    const struct held_watch *watch = context;

    held_line_make(&watch->line, watch->has_ended, answer);
    return answer->failed ? error_memory(error) : 0;
}

static void warn_of_failure(struct sandbox *sandbox, const struct error *why)
{
    clients_warn(sandbox, "this run may have changes that wait; see 'hushbox diff': %s", why->message);
}

static void start_job(struct sandbox *sandbox)
{
    struct held_watch *watch = &sandbox->held;
    struct error why;

    watch->started_ticket = watch->last_ticket;
    watch->started_ms = clock_now_ms();
    if (job_start(&watch->job, make_line, watch, &sandbox->guest.record.fd, 1, &why) == 0)
        return;
    watch->served_ticket = watch->started_ticket;
    warn_of_failure(sandbox, &why);
}

uint64_t held_watch_ask(struct sandbox *sandbox)
{
    struct held_watch *watch = &sandbox->held;

    if (life_is_ending(&sandbox->life) || !held_line_is_due(&watch->line))
        return 0;
    watch->last_ticket++;
    if (!job_is_running(&watch->job))
        start_job(sandbox);
    return held_watch_has_served(sandbox, watch->last_ticket) ? 0 : watch->last_ticket;
}

bool held_watch_has_served(const struct sandbox *sandbox, uint64_t ticket)
{
    return sandbox->held.served_ticket >= ticket || life_is_ending(&sandbox->life);
}

void held_watch_finish(struct sandbox *sandbox)
{
    struct held_watch *watch = &sandbox->held;

    job_kill(&watch->job);
    watch->has_ended = true;
    if (held_line_may_have_text(&watch->line))
        start_job(sandbox);
}

bool held_watch_is_idle(const struct sandbox *sandbox)
{
    return !job_is_running(&sandbox->held.job);
}

static void watch_job(struct sandbox *sandbox)
{
    job_watch(&sandbox->held.job, &sandbox->poller);
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    const struct held_watch *watch = &sandbox->held;

    return job_is_running(&watch->job) ? watch->started_ms + (sandbox->life.haste ? HASTY_LINE_MAX_MS : LINE_MAX_MS)
                                       : 0;
}

static void attend(struct sandbox *sandbox)
{
    struct held_watch *watch = &sandbox->held;
    AUTO_MESSAGE struct message answer = { 0 };
    struct error why = { "comparing them took too long" };
    bool has_answer = job_is_running(&watch->job) && poller_ready(&sandbox->poller, watch->job.slot);

    if (!has_answer && !clock_is_due(deadline(sandbox)))
        return;
    if (!has_answer)
        job_kill(&watch->job);
    if (!has_answer || job_finish(&watch->job, &answer, &why) < 0)
        warn_of_failure(sandbox, &why);
    else if (buf_len(&answer.body))
        clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&answer.body));
    watch->served_ticket = watch->started_ticket;
    if (watch->served_ticket < watch->last_ticket)
        start_job(sandbox);
}

const struct loop_part held_part = {
    .until = LIFE_RECORDING, .watch = watch_job, .deadline = deadline, .attend = attend
};
