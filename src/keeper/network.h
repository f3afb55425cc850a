/*
 * The gateway's place in a keeper's loop: when it starts, what it says, and how it ends. The keeper also opens files
 * for the gateway, which can open none: the audit file after a rotation, and the host's DNS settings.
 */
#pragma once

#include "base/siphash.h"
#include "keeper/gateway_link.h"
#include "keeper/loop.h"

struct network_state {
    struct gateway_link gateway;
    poller_slot gateway_slot, first_socket_slot;
    enum {
        NETWORK_OPEN,
        NETWORK_FINISHING, /* the gateway passes on what is left, for as long as that takes */
        NETWORK_HURRIED,
    } phase;
    bool awaits_trust; /* the guest has been promised files that the gateway has yet to make */
    bool has_uploads;  /* the gateway has said that it is waiting for uploads to finish */
    uint64_t updates_sent, updates_done;
    uint64_t deadline_ms; /* for the gateway's next answer; or 0 */
    const char *loss;     /* what became of the gateway, if it was lost */
    int audit_fd;
    bool has_lost_audit_name; /* the --audit path cannot be opened again, and clients have been warned */
    struct siphash_key given_key;
};

extern const struct loop_part network_part;

int network_start(struct sandbox *sandbox, struct error *error);
/* Starts the gateway if trust files were promised. Called after the command is sent, so as not to delay the command. */
int network_keep_promise(struct sandbox *sandbox, struct error *error);
/* Passes on what the gateway has said so far, as a command's refusals must come before its end. */
void network_catch_up(struct sandbox *sandbox);
/* Sends the gateway a message with a connection of the guest's, if it can take one. Starts it if need be. */
void network_hand_over(struct sandbox *sandbox, struct message *message);
void network_repeat_notices(struct sandbox *sandbox);
/* Tells the gateway what is not foreign, by digests: an exec's `variables`, or with NULL what the spec gives. */
void network_tell_given(struct sandbox *sandbox, const struct strv *variables);
/* Sends the gateway the spec as it is now. A gateway that does not take it in time is killed. */
int network_update(struct sandbox *sandbox, struct error *error);
/* Returns 0 if the first `number` updates are in force, -EINPROGRESS if not yet, or an error if they never will be. */
int network_check_update(const struct sandbox *sandbox, uint64_t number, struct error *error);
/* Called after each turn of the ending: has the gateway pass on what the guest sent last, or hurries the gateway. */
void network_finish(struct sandbox *sandbox);
bool network_has_finished(struct sandbox *sandbox);
void network_free(struct network_state *network);
