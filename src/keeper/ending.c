#include "keeper/ending.h"

#include "base/clock.h"
#include "keeper/sandbox.h"

#include <signal.h>
#include <sys/socket.h>

#define INTERRUPTED "the command was interrupted"

/* On a terminal, Ctrl-C shows only in the status. */
static bool was_interrupted(const struct sandbox *sandbox)
{
    return (sandbox->signalled_ms && !clock_is_due(sandbox->signalled_ms + SANDBOX_GRACE_MS)) ||
           (sandbox->has_outcome && sandbox->outcome.exit_code == 128 + SIGINT);
}

static const char *find_haste(const struct sandbox *sandbox)
{
    if (sandbox->channel_failure)
        return "the guest was lost";
    if (clock_is_due(sandbox->timeout_deadline_ms))
        return "--timeout ran out; raise it";
    if (clock_is_due(sandbox->ttl_deadline_ms))
        return "--ttl ran out; raise it";
    return sandbox->is_over || clock_is_due(sandbox->stop_deadline_ms) ? "the sandbox was stopped" : NULL;
}

void ending_begin(struct sandbox *sandbox)
{
    struct ending *ending = &sandbox->ending;
    bool has_processes = !sandbox->channel_failure && !sandbox->is_empty;

    ending->has_begun = true;
    ending->haste = was_interrupted(sandbox) ? INTERRUPTED : find_haste(sandbox);
    ports_close(sandbox);
    refresh_cancel(sandbox);
    if (has_processes && sandbox->guest.caches_writes && sandbox->spec->storage.is_named)
        ending->flush_deadline_ms = clock_now_ms() + SANDBOX_FLUSH_MS;
    if (has_processes && (ending->flush_deadline_ms || tunnel_is_sending(sandbox)))
        channel_send(&sandbox->channel, FRAME_HALT, 0, SPAN(""));
}

uint64_t ending_deadline(const struct sandbox *sandbox)
{
    uint64_t limit_ms = clock_earlier(sandbox->timeout_deadline_ms, sandbox->ttl_deadline_ms);

    return clock_earlier(sandbox->ending.flush_deadline_ms,
                         sandbox->ending.haste ? 0 : clock_earlier(limit_ms, sandbox->stop_deadline_ms));
}

void ending_interrupt(struct sandbox *sandbox)
{
    struct ending *ending = &sandbox->ending;

    if (!ending->haste)
        ending->haste = INTERRUPTED;
    if (++ending->interrupt_count == 1 && (sandbox->is_syncing || ending->flush_deadline_ms))
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING,
                     "the guest's changes are still being saved; a second signal gives them up");
}

bool ending_is_forced(const struct sandbox *sandbox)
{
    return sandbox->ending.interrupt_count > 1;
}

void ending_let_go(struct sandbox *sandbox)
{
    sandbox->ending.has_let_go = sandbox->channel.peer_gone = true;
    sandbox->next_ping_ms = sandbox->next_attention_ms = 0;
    /* A broken channel stays as it is, for the backend to tell why. */
    if (sandbox->backend->sync && !sandbox->channel_failure)
        shutdown(sandbox->channel.fd, SHUT_RDWR);
}

static bool is_flushing(struct sandbox *sandbox)
{
    struct ending *ending = &sandbox->ending;

    if (!ending->flush_deadline_ms)
        return false;
    if (!sandbox->is_empty && !sandbox->channel_failure && !ending_is_forced(sandbox) &&
        !clock_is_due(ending->flush_deadline_ms))
        return true;
    if (!sandbox->is_empty)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING,
                     "the guest did not finish writing, so its last changes may be lost");
    ending->flush_deadline_ms = 0;
    return false;
}

void ending_attend(struct sandbox *sandbox)
{
    struct ending *ending = &sandbox->ending;

    if (!ending->haste)
        ending->haste = find_haste(sandbox);
    network_finish(sandbox);
    /* The gateway would take a connection that is closed here for one that the guest has finished. */
    if (ending->has_let_go || is_flushing(sandbox) || (tunnel_is_sending(sandbox) && !network_has_finished(sandbox)))
        return;
    tunnel_close(sandbox);
    ending_let_go(sandbox);
}
