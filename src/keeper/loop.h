/*
 * The keeper's one loop, in its one thread. In each turn, every part says what it waits for, and then acts on what has
 * come. Between turns, the loop does the work of each state that the sandbox's life (keeper/life.h) has entered.
 *
 * Limits and signals are served only here, so no part waits for another process while a guest runs, and nothing turns
 * the loop from within. What may take long is a job (proto/job.h).
 */
#pragma once

#include "keeper/life.h"

/* A pause for when accept() runs out of descriptors. The listener stays ready, so the loop would otherwise spin. */
#define LOOP_CROWDED_PAUSE_MS 10

struct sandbox;

/* Any of the functions may be NULL. */
struct loop_part {
    enum life_state until;                 /* on entering this state the part is closed, and no longer driven */
    int (*flush)(struct sandbox *sandbox); /* a failure is the loss of the guest's channel */
    void (*watch)(struct sandbox *sandbox);
    uint64_t (*deadline)(const struct sandbox *sandbox); /* 0 for none */
    void (*attend)(struct sandbox *sandbox);
    void (*close)(struct sandbox *sandbox);
};

/* Drives the parts, in their order and up to a NULL, until the life has ended. */
void loop_run(struct sandbox *sandbox, const struct loop_part *const *parts);

/* Feeds an event to the sandbox's life (keeper/life.h), and carries out the actions that result. */
void loop_feed(struct sandbox *sandbox, struct life_event event);
/* Ends the sandbox at once, as refused, whatever its outcome was. */
void loop_abandon(struct sandbox *sandbox, const struct error *why);
