/* What a keeper writes down: a named sandbox's status, log and events, and the files that the caller asked for. */
#pragma once

#include "keeper/loop.h"
#include "proto/control.h"
#include "store/journal.h"
#include "store/status.h"

struct sandbox_records {
    int folder_fd, running_fd; /* the sandbox's folder in the store, and its lock; or -1 */
    struct fds kept;           /* what the guest borrows, and the holds on what it uses of the store */
    struct status status;
    struct journal log, events;
    bool has_log_failed; /* and has said so */
    struct tap *taps;
    size_t tap_count;

    int learn_fd, status_fd;   /* the files that the caller asked for; or -1 */
    uint64_t waiting_since_ms; /* for room in one of those two; or 0 */
    struct strv learned;
};

/* Closing it lets go of the store, and removes what was to go with the sandbox. */
extern const struct loop_part records_part;

/* Takes the descriptors of the store and of the files out of `run`, and lends the guest its own. */
int records_open(struct sandbox *sandbox, struct control_run *run, struct error *error);
int records_start(struct sandbox *sandbox, struct error *error);
/* The start is complete, so a new sandbox is there to stay. */
int records_confirm_start(struct sandbox *sandbox, struct error *error);
PRINTF(3) void records_event(struct sandbox *sandbox, const char *event, const char *format, ...);
/* A descriptor whose bytes go to the log, or a negative errno. */
int records_open_tap(struct sandbox *sandbox, int stream);
/* For --learn: keeps a rule that the gateway reports, if it is one. */
void records_learn(struct sandbox_records *records, struct span text);
/* Writes down the outcome. False if a file has no room yet, and this is to be called again after the next turn. */
bool records_write_end(struct sandbox *sandbox);
void records_free(struct sandbox *sandbox);
