/* The one framing between processes of one machine: a type, a length, a body and descriptors, on a Unix socket. */
#pragma once

#include "proto/body.h"

#define MESSAGE_MAX_BYTES (64 * MIB)
#define MESSAGE_MAX_FDS 200

struct message_header {
    uint32_t type, len;
};

struct message {
    uint32_t type;
    struct buf body;
    int fds[MESSAGE_MAX_FDS]; /* owned; take one with fd_take() */
    size_t fd_count;
    int copy_failure;

    /* The progress of message_send_some() or of a receive. */
    struct message_header header;
    size_t moved_bytes;
};

#define AUTO_MESSAGE AUTO(message_free)

void message_free(struct message *message);

/* Adds a copy of a descriptor. A failure sticks to the body, and `copy_failure` says why. */
void message_add_copy(struct message *message, int fd);
/* Takes the descriptor at `index` out of the message; -1 if there is none. */
int message_take_fd(struct message *message, size_t index);
/* Takes the message's descriptor; -1 unless there is exactly one. */
int message_only_fd(struct message *message);

int message_send(int socket_fd, uint32_t type, struct span body, const int *fds, size_t fd_count);
/* For other programs' protocols: a few bytes with no header, and `fd` unless it is negative. Never waits. */
int message_send_raw(int socket_fd, struct span bytes, int fd);
/* Sends a short message only if the socket has room; -EAGAIN otherwise. */
int message_offer(int socket_fd, uint32_t type, struct span body);
/* Fills a zeroed `out`. -EPIPE once the peer has gone. */
int message_receive(int socket_fd, struct message *out);

/* For a loop that must not wait. Each goes on where it left off, and returns -EAGAIN until the message is through. */
int message_send_some(int socket_fd, struct message *message);
int message_receive_some(int socket_fd, struct message *out);

/*
 * For a SOCK_SEQPACKET socket, on which each message is one packet with at most one descriptor. Never waits or
 * allocates: `body` points into `buffer`. `fd` stays as it is if none came or there was no room for it, and with a NULL
 * `fd` none is taken. -EPIPE once the peer has gone.
 */
int message_receive_packet(int socket_fd, uint32_t type, char *buffer, size_t size, struct span *body, int *fd);
