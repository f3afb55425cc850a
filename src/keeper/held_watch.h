/* Tells the user of held files (workspace/review/held_line.h): at the start, after an exec, and at the end. */
#pragma once

#include "keeper/loop.h"
#include "proto/job.h"
#include "workspace/review/held_line.h"

struct held_watch {
    struct held_line line;
    struct job job; /* makes the line */
    uint64_t last_ticket, started_ticket, served_ticket;
    uint64_t started_ms;
    bool has_ended;
};

/* Must come before commands_part. */
extern const struct loop_part held_part;

/* Once the run has its record. */
int held_watch_start(struct sandbox *sandbox, struct error *error);
void held_watch_free(struct sandbox *sandbox);
/* After a command: returns a ticket for the line, or 0 if nothing new is held. */
uint64_t held_watch_ask(struct sandbox *sandbox);
bool held_watch_has_served(const struct sandbox *sandbox, uint64_t ticket);
/* Once the guest has gone: starts making the last line. */
void held_watch_finish(struct sandbox *sandbox);
bool held_watch_is_idle(const struct sandbox *sandbox);
