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

/* The parts that call the backend's attend(), move the bytes of the channel's streams, and handle its other frames. */
extern const struct loop_part upkeep_part, streams_part, frames_part;

/* Has the backend start the guest, and opens the channel. The start is complete after guest_link_await_start(). */
int guest_link_start(struct sandbox *sandbox, struct error *error);
int guest_link_await_start(struct sandbox *sandbox, struct error *error);
/* An id for a command or a connection, and its streams. */
uint32_t guest_link_next_id(struct sandbox *sandbox);
/* Calls the backend's attend() if that was put off while the guest's files were being copied. */
void guest_link_catch_up(struct sandbox *sandbox);
/* Stops reading the channel. If the backend has files to copy back, also shuts the channel, which ends the guest. */
void guest_link_let_go(struct sandbox *sandbox);
/* Sets the outcome of a sandbox that ended by losing its channel. `explanation` is the backend's, and may be empty. */
void guest_link_judge_loss(struct sandbox *sandbox, const struct error *explanation);
