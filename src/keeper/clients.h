/* Those who are connected to a keeper: its first caller, and for a named sandbox whoever comes later. */
#pragma once

#include "base/poller.h"
#include "base/span.h"
#include "keeper/loop.h"

#include <sys/queue.h>

struct keeper_command;

struct clients {
    LIST_HEAD(, keeper_client) all;
    size_t count;
    struct keeper_client *owner; /* the sandbox ends when this one goes; or NULL */
    int listener_fd;
    poller_slot listener_slot;
};

extern const struct loop_part listener_part, clients_part;

/* Copies `fd`. */
int clients_add_owner(struct sandbox *sandbox, int fd, struct error *error);
/* Makes a named sandbox's socket, or makes it again. */
int clients_listen(struct sandbox *sandbox, struct error *error);
void clients_free(struct sandbox *sandbox);

/* Each of these three also records an event. */
PRINTF(3) void clients_tell(struct sandbox *sandbox, enum hushbox_event_kind kind, const char *format, ...);
#define clients_warn(sandbox, ...) clients_tell(sandbox, HUSHBOX_EVENT_WARNING, __VA_ARGS__)
void clients_tell_guests_notes(struct sandbox *sandbox);
void clients_tell_started(struct sandbox *sandbox);
void clients_tell_ended(struct sandbox *sandbox);

/* The client's signals go to that command from now on. `command` may be NULL. */
void client_follow(struct keeper_client *client, struct keeper_command *command);
void client_tell_stopped(const struct sandbox *sandbox, struct keeper_client *client);
/* Sends the end of the client's command. Unless `id` is 0, that command dies with a client that does not read this. */
void client_tell_outcome(struct sandbox *sandbox, struct keeper_client *client, const struct outcome *outcome,
                         uint32_t id);
void client_send_text(const struct keeper_client *client, struct span text);
