/* The guest's SSH_AUTH_SOCK. keeper/ssh_relay.h is the other end. */
#pragma once

#include "proto/channel.h"

/* Handles a FRAME_SSH_ACCEPT. The first makes the socket. */
int ssh_socket_offer(uint32_t id);
bool ssh_socket_exists(void);
void ssh_socket_watch(struct poller *poller);
void ssh_socket_attend(struct channel *channel, const struct poller *poller);
