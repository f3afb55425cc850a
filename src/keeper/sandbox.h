/* A running sandbox: its spec, its guest, its life, and the state of each part of the keeper's loop. */
#pragma once

#include "keeper/clients.h"
#include "keeper/commands.h"
#include "keeper/guest_link.h"
#include "keeper/held_watch.h"
#include "keeper/logins.h"
#include "keeper/network.h"
#include "keeper/ports.h"
#include "keeper/presence.h"
#include "keeper/records.h"
#include "keeper/refresh.h"
#include "keeper/ssh_relay.h"
#include "keeper/sync.h"
#include "keeper/tunnel.h"
#include "keeper/view_link.h"

struct sandbox {
    struct spec *spec;
    struct control_launch launch;
    const struct backend_keeper *backend;
    struct guest guest;
    struct channel channel;
    struct poller poller;
    struct life life;

    struct clients clients;
    struct commands commands;
    struct guest_link link;
    struct logins logins;
    struct network_state network;
    struct ports ports;
    struct presence presence;
    struct sandbox_records records;
    struct refresh refresh;
    struct ssh_relay ssh;
    struct keeper_sync sync;
    struct tunnel tunnel;
    struct view_link view;
    struct held_watch held;
    struct keeper_relay *relay; /* with LAUNCH_RELAY */
};

/* A sandbox's whole life, for the caller at `control_fd`. Takes the descriptors out of `run`. */
int sandbox_run(int control_fd, struct spec *spec, struct control_run *run, struct error *error);
/* Ends a start, once the guest has been asked for: waits for the guest, and makes the sandbox known in the store. */
int sandbox_complete_start(struct sandbox *sandbox, struct error *error);
