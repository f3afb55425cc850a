/*
 * The keeper's side of the gateway. The gateway reads what guests send, so its messages are not trusted, and nothing
 * here waits for it once the guest runs.
 */
#pragma once

#include "backend/guest.h"
#include "base/process.h"
#include "proto/gateway_messages.h"

struct gateway_link {
    struct process process;
    int fd; /* -1 before it starts and after it ends */
    bool started;
    struct message incoming, *outbox;
    size_t outbox_count;
};

#define GATEWAY_LINK_INIT \
    { \
        .fd = -1 \
    }

/* Starts it, and sends the spec. `audit_fd` may be -1. */
int gateway_link_start(struct gateway_link *link, const struct spec *spec, int audit_fd, struct error *error);
/* Hands it the guest's sockets, and closes ours: if it dies, the network is closed. */
int gateway_link_listen(struct gateway_link *link, struct capture *capture, struct error *error);
/* Takes over the message, and sends it as soon as there is room. */
int gateway_link_send(struct gateway_link *link, struct message *message);
int gateway_link_flush(struct gateway_link *link);
/* Fills a zeroed `out`; -EAGAIN if no whole message has come. */
int gateway_link_receive(struct gateway_link *link, struct message *out);
/* Waits, for a limited time, for the GATEWAY_TRUST message that follows a start. */
int gateway_link_await_trust(struct gateway_link *link, struct message *out, struct error *error);
/* Kills it without waiting; gateway_link_end() still has to follow. */
void gateway_link_abort(struct gateway_link *link);
void gateway_link_end(struct gateway_link *link);
