/*
 * The keeper's side of the gateway. The gateway reads what guests send, so its messages are not trusted, and the keeper
 * never waits for it once the guest runs.
 */
#pragma once

#include "backend/guest.h"
#include "base/process.h"
#include "proto/gateway_messages.h"

struct gateway_link {
    struct process process;
    int fd; /* -1 before the gateway starts and after it ends */
    bool started;
    struct message incoming, *outbox;
    size_t outbox_count;
};

#define GATEWAY_LINK_INIT \
    { \
        .fd = -1 \
    }

/* Starts the gateway, and sends it the spec. `audit_fd` may be -1. */
int gateway_link_start(struct gateway_link *link, const struct spec *spec, int audit_fd, struct error *error);
/* Hands the guest's sockets to the gateway and closes the keeper's copies, so a dead gateway means a closed network. */
int gateway_link_listen(struct gateway_link *link, struct capture *capture, struct error *error);
/* Takes over the message, and sends it as soon as there is room. */
int gateway_link_send(struct gateway_link *link, struct message *message);
int gateway_link_flush(struct gateway_link *link);
/* Fills a zeroed `out`; -EAGAIN if no whole message has come. */
int gateway_link_receive(struct gateway_link *link, struct message *out);
/* Waits, for a limited time, for the GATEWAY_TRUST message that follows a start. */
int gateway_link_await_trust(struct gateway_link *link, struct message *out, struct error *error);
/* Kills the gateway without waiting for it; gateway_link_end() still has to follow. */
void gateway_link_abort(struct gateway_link *link);
void gateway_link_end(struct gateway_link *link);
