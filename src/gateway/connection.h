/* One TCP connection of the guest's, as the gateway counts and records it. Each stage in turn owns it. */
#pragma once

#include "gateway/destination.h"

struct connection {
    LIST_ENTRY(connection) entry;
    struct gateway *gateway;
    struct destination destination;
    struct decision decision;
    int guest_fd, server_fd;       /* owned, or -1 */
    uint32_t tunnel_id;            /* the connection's stream, if it is tunnelled */
    const struct proxy *forwarder; /* set if `server_fd` is a proxy that takes plain HTTP requests */
    char *secret_name;             /* of the password that it has logged in to Postgres with; the engine's */
    uint64_t sent_bytes, received_bytes;
    size_t held_bytes;       /* bytes from the guest that the owning stage still buffers */
    bool was_backed_up;      /* the server's socket has been seen to hold unsent bytes */
    bool is_for_one_request; /* plain HTTP to the explicit proxy, whose next request might be for anywhere */
    bool is_read;            /* a session reads its requests */
    bool is_not_http;        /* the first bytes were not HTTP, so the connection is relayed */
    bool outlasts_request;   /* a WebSocket or a swapped body has passed, and is not judged again */
    bool has_been_used;      /* the guest has sent something inside its TLS */
    size_t unscrubbed_count; /* exchanges under way whose responses are not scrubbed */
    bool was_dialled, is_delivered, is_cut, is_muted;

    struct { /* the state after connection_close(), while a side has yet to take its last bytes */
        struct event *timer;
        uint32_t unsent_bytes, idle_ms;
        bool resets;
    } closing;
};

/* Takes over `guest_fd`. NULL, with the socket reset, past the limit or without memory. */
struct connection *connection_new(struct gateway *gateway, int guest_fd, uint32_t tunnel_id);
/*
 * For a connection that has reached its server.
 * A client's TCP keep-alives are answered by the guest's own kernel, so a dead server would look alive. The gateway
 * probes each server itself, and while one is silent the client's probes get no answer either. The client thus gives
 * up when it would have without hushbox, and one that sets no keep-alives sits out an outage.
 */
void connection_watch_server(struct connection *connection);
/* All that the guest sent has been passed on, so the gateway's end need not wait for this connection. */
void connection_mark_delivered(struct connection *connection);
/* How much the server's socket has yet to get across; 0 once it never will. */
uint32_t connection_count_unsent(struct connection *connection);
/* Discards the server's output, since a server that cannot write may stop reading. False once the output ends. */
bool connection_discard_input(const struct connection *connection);
/* With `reset`, each side gets a reset, but only after all that was written to that side. */
void connection_close(struct connection *connection, bool reset);
/* Closes with a reset for want of memory, and says so. */
void connection_abandon(struct connection *connection);
/* Resets both sockets in place. The stage that owns the connection then finds them broken. */
void connection_cut(struct connection *connection);
/* Resets only the server's socket in place. */
void connection_cut_server(struct connection *connection);
/* Low latency, and keep-alives that find a dead peer. */
void connection_tune_socket(int fd);
