/* The keeper's side of a running guest: the channel to its agent, and the upkeep that its backend asks for. */
#pragma once

#include "base/poller.h"
#include "keeper/loop.h"

struct guest_link {
    enum {
        AGENT_SILENT, /* until FRAME_HELLO */
        AGENT_READY,
        AGENT_EMPTY,
    } agent;
    uint32_t last_id;
    uint64_t next_ping_ms, next_upkeep_ms;
    unsigned unanswered_pings;
    poller_slot upkeep_slot;
};

/* The backend's attend(), the bytes of the channel's streams, and the channel's other frames. */
extern const struct loop_part upkeep_part, streams_part, frames_part;

/* Has the backend start the guest, and opens the channel. The start is complete after guest_link_await_start(). */
int guest_link_start(struct sandbox *sandbox, struct error *error);
int guest_link_await_start(struct sandbox *sandbox, struct error *error);
/* An id for a command or a connection, and its streams. */
uint32_t guest_link_next_id(struct sandbox *sandbox);
/* Does the upkeep that had to wait for a job. */
void guest_link_catch_up(struct sandbox *sandbox);
/* The channel is no longer read. A guest whose files are yet to be copied ends with that. */
void guest_link_let_go(struct sandbox *sandbox);
/* Concludes a sandbox that the loss of its channel has ended. `explanation` is the backend's, and may be empty. */
void guest_link_judge_loss(struct sandbox *sandbox, const struct error *explanation);
