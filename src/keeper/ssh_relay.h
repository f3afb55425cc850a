/*
 * Leads the guest's SSH_AUTH_SOCK to the gateway's filter (gateway/ssh_filter.h). The agent listens, and each
 * connection crosses the channel, so this needs nothing of a backend or of the guest's network. The keeper reads none
 * of it: it gives the gateway each connection, with a new one to the caller's agent.
 */
#pragma once

#include "keeper/loop.h"
#include "proto/frame.h"
#include "spec/spec.h"

#define SSH_RELAY_MAX_CONNECTIONS 64

struct ssh_relay {
    uint32_t offered_id; /* for the streams of the guest's next connection; 0 until the guest listens */
    uint32_t open[SSH_RELAY_MAX_CONNECTIONS];
    size_t open_count;
    bool has_complained; /* since the last connection that went well */
};

extern const struct loop_part ssh_relay_part;

/* For a spec whose values have just been read: adds what the caller's files say to SSH_AGENT and SIGN_COMMITS. */
int ssh_relay_prepare(struct spec *spec, struct error *error);
/* Has the guest listen, if the spec needs that and it does not yet. */
void ssh_relay_listen(struct sandbox *sandbox);
/* Handles a FRAME_SSH_CALLED. */
int ssh_relay_take_frame(struct sandbox *sandbox, const struct frame *frame);
