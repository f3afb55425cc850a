/*
 * The SSH agent that a guest sees. It passes three requests on to the caller's agent: for the list of keys, a binding
 * to a server, and a signature that credential/ssh/judge.h allows. keeper/ssh_relay.h makes the connections.
 *
 * A signature may wait for a touch of the key, so the agent is asked for one at a time, and what a guest gives up on
 * before its turn never reaches the agent.
 */
#pragma once

#include "gateway/gateway.h"

#define SSH_FILTER_MAX_WAITING 32
#define SSH_FILTER_ANSWER_MAX_MS 120000

/* Takes over both sockets. `agent_fd` is -1 if the caller's agent is not to be had. */
void ssh_filter_take(struct gateway *gateway, int guest_fd, int agent_fd);
/* After an update: cuts the connections to each server that has left --ssh-agent, though another rule allows it. */
void ssh_filter_review(struct gateway *gateway, const struct spec *before);
