/* Takes what a guest sends to the sockets of net/capture.h, and answers it. `index` is a socket's place there. */
#pragma once

#include "net/capture.h"

/* A connection from a listener: a descriptor, or a negative errno. */
int traffic_accept(const struct capture *capture, size_t index, struct tunnel_packet *out);
/* A datagram, into TUNNEL_PACKET_BUFFER_BYTES. -EAGAIN if none waits, and -ENOENT if its destination is not known. */
int traffic_receive(const struct capture *capture, size_t index, char *buffer, struct tunnel_packet *out);
/* Sends a packet back the way that it came. Like any datagram, it may be lost. */
void traffic_answer(const struct capture *capture, const struct tunnel_packet *packet);
/* A muted TCP socket ignores all that the guest sends, so that our end seems gone (gateway/connection.h). */
int traffic_mute(int fd, bool is_muted);
