/*
 * A running sandbox, as the parts of the keeper share it. There is one thread and one loop: in each turn, every part
 * says what it waits for with its _watch(), and then acts in its _attend(). No part waits by itself for another
 * process, as limits and signals are served only here.
 */
#pragma once

#include "backend/keeper.h"
#include "base/fd.h"
#include "keeper/ending.h"
#include "keeper/gateway_link.h"
#include "keeper/presence.h"
#include "keeper/sync_queue.h"
#include "proto/control.h"
#include "store/journal.h"
#include "store/status.h"

#include <sys/queue.h>

#define SANDBOX_MAX_CLIENTS 1024
#define SANDBOX_MAX_COMMANDS 1024
#define SANDBOX_MAX_PORT_CONNECTIONS 1024
/* Without a descriptor to accept on, a listener would stay ready. */
#define SANDBOX_CROWDED_PAUSE_MS 10
/* Between SIGTERM and SIGKILL, when --timeout, --ttl or --idle runs out. */
#define SANDBOX_GRACE_MS 2000
/* A tunnelled guest that answers none of this many pings has hung. They are counted, as we may be held up ourselves. */
#define SANDBOX_PING_MS 2000
#define SANDBOX_MAX_PINGS 15
/* For a guest that caches its writes to pass them on when it ends. */
#define SANDBOX_FLUSH_MS 30000

struct outcome {
    enum hushbox_reason reason;
    int exit_code;
    struct error why; /* may be empty */
};

struct client {
    LIST_ENTRY(client) entry;
    int fd;
    poller_slot slot;
    struct command *command; /* that it follows, or NULL */
    uint32_t ended_id;       /* of the command that was to die with it, once that one's end has been sent; or 0 */
    struct message incoming;
    struct message request; /* kept while it waits for `ticket`, or for the sandbox's end */
    struct sync_ticket ticket;
    uint64_t update_number; /* for network_check_update() */
    bool has_asked, is_put_off;
    bool is_owner;     /* the sandbox ends when it goes */
    bool awaits_start; /* of the sandbox */
    bool awaits_end;
    bool is_updating;
};

struct command {
    LIST_ENTRY(command) entry;
    uint32_t id;
    struct client *client; /* or NULL */
    uint32_t launch_flags;
    char *program, *folder, *user, *timeout; /* for messages */
    uint64_t deadline_ms, earlier_memory_kills;
    uint64_t output_deadline_ms; /* its --timeout, once it has ended in a tunnelled guest */
    bool is_main, timed_out, is_concluded, has_exited;
    bool is_held; /* it has exited, and `outcome` waits until all its output has come */
    struct sync_ticket ticket;
    struct outcome outcome;
};

/* Where a detached command's output is read for the log. */
struct tap {
    int fd, stream;
    poller_slot slot;
};

struct ports {
    struct fds listeners; /* one for each of the spec's */
    poller_slot first_slot;
    uint32_t *connections; /* their ids */
    size_t connection_count;
};

struct tunnel_connection {
    struct tunnel_packet packet;
    int fd; /* the gateway's end, until it has that */
    poller_slot slot;
    bool is_drained;
};

struct tunnel {
    int fd; /* to the gateway */
    struct tunnel_connection *connections;
    size_t count, waiting_count;
};

/* The one source that is being read again. */
struct refresh {
    struct process reader;
    int fd;
    poller_slot slot;
    uint64_t deadline_ms;
};

struct network_state {
    uint64_t updates_sent, updates_done;
    uint64_t deadline_ms; /* for the gateway's next answer; or 0 */
    const char *loss;     /* what became of the gateway, if it was lost */
    bool is_finishing, is_patient, is_waiting;
};

/* What the guest's `waiter` is waiting for. */
struct awaited {
    int fd; /* or -1 */
    short events;
    uint64_t deadline_ms;
};

struct sandbox {
    struct spec *spec;
    struct control_launch launch;
    const struct backend_keeper *backend;
    struct guest guest;
    struct channel channel;
    struct poller poller;
    struct strv environment; /* of every command */
    uint32_t last_id;
    void (*step)(void *stepper); /* one turn of its loop, and what follows from that */
    void *stepper;
    struct awaited awaited;
    bool is_syncing;

    struct gateway_link gateway;
    poller_slot gateway_slot, first_socket_slot;
    struct tunnel tunnel;
    struct strv learned;
    struct network_state network;
    bool awaits_trust;

    LIST_HEAD(, client) clients;
    size_t client_count;
    int listener_fd;
    poller_slot listener_slot;
    LIST_HEAD(, command) commands;
    size_t command_count;
    uint32_t main_id; /* or 0 */
    struct ports ports;
    struct refresh refresh;

    int status_fd, audit_fd, learn_fd;
    bool has_lost_audit_name; /* and has said so */
    int folder_fd, running_fd;
    struct fds kept; /* what the guest borrows, and the holds on what it uses of the store */
    struct journal log, events;
    struct tap *taps;
    size_t tap_count;
    struct status status;
    struct presence presence;

    uint64_t ttl_deadline_ms, stop_deadline_ms, active_ms, next_attention_ms;
    uint64_t timeout_deadline_ms, signalled_ms; /* of its main command */
    uint64_t next_ping_ms;
    unsigned unanswered_pings;
    bool greeted, is_empty, main_has_ended;
    bool is_over; /* it ends now, without waiting for more output */
    int channel_failure;
    struct ending ending;
    bool has_outcome;
    struct outcome outcome;
};

/* sandbox.c */
/* The first outcome counts. */
void sandbox_conclude(struct sandbox *sandbox, const struct outcome *outcome);
/* Ends it at once, as refused. */
void sandbox_abandon(struct sandbox *sandbox, const struct error *why);
void sandbox_stop(struct sandbox *sandbox, uint64_t grace_ms);
uint64_t sandbox_memory_kills(const struct sandbox *sandbox);
/* An id for a command or a connection, and its streams. */
uint32_t sandbox_next_id(struct sandbox *sandbox);

int sandbox_start_backend(struct sandbox *sandbox, struct error *error);
int sandbox_await_backend(struct sandbox *sandbox, struct error *error);
bool sandbox_attend_backend(struct sandbox *sandbox);
void sandbox_judge_broken_channel(struct sandbox *sandbox, int code);
/* From here on, the backend's waits call `step`, which must wait with sandbox_wait(). */
void sandbox_lend_loop(struct sandbox *sandbox, void (*step)(void *stepper), void *stepper);
/* poller_wait(), which also ends for `awaited`. After a failure, nothing is ready. */
int sandbox_wait(struct sandbox *sandbox, uint64_t deadline_ms);

/* relay.c: the whole life of a sandbox with LAUNCH_RELAY. Takes over `caller_fd`. */
int relay_run(struct sandbox *sandbox, struct client *owner, int caller_fd, struct error *error);

/* clients.c: those who are connected. */
int clients_add_owner(struct sandbox *sandbox, int fd, struct client **out, struct error *error);
int clients_listen(struct sandbox *sandbox, struct error *error);
void clients_stop_listening(struct sandbox *sandbox);
void clients_watch(struct sandbox *sandbox);
void clients_attend(struct sandbox *sandbox);
void clients_free(struct sandbox *sandbox);
/* Fails if the client has gone. */
int client_send_outcome(const struct client *client, const struct outcome *outcome);
/* Both also record it as an event. */
PRINTF(3) void clients_tell(struct sandbox *sandbox, enum hushbox_event_kind kind, const char *format, ...);
void clients_tell_guests_notes(struct sandbox *sandbox);
void clients_tell_started(struct sandbox *sandbox);
void clients_tell_ended(struct sandbox *sandbox);
void client_tell_stopped(const struct client *client);
/* The copy that its request waited for has ended with `result`. May drop the client. */
void client_take_sync(struct sandbox *sandbox, struct client *client, int result, const struct error *error);

/* commands.c. `options` is the sandbox's own spec for its main command. Takes the three streams, if it has them. */
/* With BACKEND_NEEDS_COMMAND, refuses a guest that would have nothing to run, before it is made. */
int commands_check_main(const struct sandbox *sandbox, struct error *error);
int commands_start(struct sandbox *sandbox, const struct spec *options, const struct control_launch *launch,
                   struct client *client, struct error *error);
int commands_take_frame(struct sandbox *sandbox, const struct frame *frame);
void command_lose_client(struct sandbox *sandbox, struct command *command);
/* With all that it started, even if it has itself ended. */
void command_kill(struct sandbox *sandbox, uint32_t id);
/* The copy that its outcome waited for has ended. `failure` may be NULL. */
void command_take_sync(struct sandbox *sandbox, struct command *command, const struct error *failure);
/* For a signal that is meant to end it. Returns whether it still runs, and so is to get that signal. */
bool command_interrupt(struct sandbox *sandbox, struct command *command, int number);
uint64_t commands_deadline(const struct sandbox *sandbox);
void commands_attend(struct sandbox *sandbox);
/* Whether some of what the command with that id wrote has yet to come from a tunnelled guest. */
bool commands_await_output(const struct sandbox *sandbox, uint32_t id);
/* When the guest has gone: concludes those that were still running. */
void commands_end(struct sandbox *sandbox);
void outcome_of_memory(const struct spec *spec, struct outcome *out);

/* network.c: the gateway's place in the loop. */
int network_start(struct sandbox *sandbox, struct error *error);
/* Starts a gateway that the command does not wait for. It comes after the command is sent, so as not to delay that. */
int network_keep_promise(struct sandbox *sandbox, struct error *error);
void network_watch(struct sandbox *sandbox);
void network_attend(struct sandbox *sandbox);
/* Passes on what it has said so far, as a command's refusals must come before its end. */
void network_catch_up(struct sandbox *sandbox);
void network_repeat_notices(struct sandbox *sandbox);
uint64_t network_deadline(const struct sandbox *sandbox);
/* Sends the gateway the spec as it is now. One that does not take it in time is killed. */
int network_update(struct sandbox *sandbox, struct error *error);
/* Whether that many updates are in force: 0, -EINPROGRESS, or why they never will be. */
int network_check_update(const struct sandbox *sandbox, uint64_t number, struct error *error);
/* After each turn of the sandbox's end: has the gateway pass on what is left, for as long as that may take. */
void network_finish(struct sandbox *sandbox);
bool network_has_finished(const struct sandbox *sandbox);

/* tunnel.c: the network of a tunnelled guest. */
int tunnel_start(struct sandbox *sandbox, struct error *error);
/* FRAME_OPEN and FRAME_DATAGRAM. */
int tunnel_take_frame(struct sandbox *sandbox, const struct frame *frame);
void tunnel_watch(struct sandbox *sandbox);
void tunnel_attend(struct sandbox *sandbox);
/* Whether the gateway may have yet to get something that the guest sent. */
bool tunnel_is_sending(const struct sandbox *sandbox);
void tunnel_close(struct sandbox *sandbox);

/* ports.c: published ports. */
int ports_listen(struct sandbox *sandbox, struct error *error);
void ports_watch(struct sandbox *sandbox);
void ports_attend(struct sandbox *sandbox);
void ports_close(struct sandbox *sandbox);

/* records.c: what is written down. */
PRINTF(3) void records_event(struct sandbox *sandbox, const char *event, const char *format, ...);
/* A descriptor whose bytes go to the log, or a negative errno. */
int records_open_tap(struct sandbox *sandbox, int stream);
void records_watch(struct sandbox *sandbox);
void records_attend(struct sandbox *sandbox);
int records_start(struct sandbox *sandbox, struct error *error);
/* The start is complete, so a new sandbox is there to stay. */
int records_confirm_start(struct sandbox *sandbox, struct error *error);
void records_end(struct sandbox *sandbox);
/* Lets go of the store, and removes what was to go with the sandbox. */
void records_release(struct sandbox *sandbox);

/* update.c: changes to the rules and the secrets. */
int update_take(struct sandbox *sandbox, struct reader *body, struct error *error);
/* For a secret that has just been given a new value. Takes over the one that it had `before`. */
int update_note_rotation(struct sandbox *sandbox, const struct spec_secret *secret, struct secret *before,
                         struct error *error);

/* refresh.c: sources that are read again. */
void refresh_watch(struct sandbox *sandbox);
uint64_t refresh_deadline(const struct sandbox *sandbox);
void refresh_attend(struct sandbox *sandbox);
void refresh_cancel(struct sandbox *sandbox);
