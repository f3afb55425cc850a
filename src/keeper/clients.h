/* A keeper's clients: the caller that started it, and for a named sandbox every caller that connects later. */
#pragma once

#include "base/poller.h"
#include "base/span.h"
#include "keeper/loop.h"

#include <sys/queue.h>

struct keeper_command;

struct clients {
    LIST_HEAD(, keeper_client) all;
    size_t count;
    struct keeper_client *owner; /* the sandbox ends when this client disconnects; or NULL */
    int listener_fd;
    poller_slot listener_slot;
    uint64_t seen_view_ticket;
};

extern const struct loop_part listener_part, clients_part;

/* Makes the caller at `fd` the sandbox's owner. The client gets a duplicate of `fd`. */
int clients_add_owner(struct sandbox *sandbox, int fd, struct error *error);
/* Creates a named sandbox's control socket, replacing any earlier one. Does nothing for an unnamed sandbox. */
int clients_listen(struct sandbox *sandbox, struct error *error);
void clients_free(struct sandbox *sandbox);

/* Send notices and warnings to the clients that listen for them, and record each as an event. */
PRINTF(3) void clients_tell(struct sandbox *sandbox, enum hushbox_event_kind kind, const char *format, ...);
#define clients_warn(sandbox, ...) clients_tell(sandbox, HUSHBOX_EVENT_WARNING, __VA_ARGS__)
void clients_tell_guests_notes(struct sandbox *sandbox);
void clients_tell_started(struct sandbox *sandbox);
void clients_tell_ended(struct sandbox *sandbox);

/* Directs the client's signals and window sizes to `command`, which may be NULL. */
void client_follow(struct keeper_client *client, struct keeper_command *command);
void client_tell_stopped(const struct sandbox *sandbox, struct keeper_client *client);
/* Reports the end of the client's command. Command `id`, unless 0, is killed if the client dies without reading it. */
void client_tell_outcome(struct sandbox *sandbox, struct keeper_client *client, const struct outcome *outcome,
                         uint32_t id);
void client_send_text(const struct keeper_client *client, struct span text);
