/* What a keeper writes down: a named sandbox's status, log and events, and the files that the caller asked for. */
#pragma once

#include "keeper/loop.h"
#include "proto/control.h"
#include "store/journal.h"
#include "store/status.h"

struct sandbox_records {
    int folder_fd, running_fd; /* the sandbox's folder in the store, and its lock; or -1 */
    struct fds kept;           /* descriptors lent to the guest, and holds on the store items that it uses */
    struct status status;
    struct journal log, events;
    bool has_log_failed; /* the last write to the log failed, and clients have been warned */
    struct tap *taps;
    size_t tap_count;

    int learn_fd, status_fd;   /* the files that the caller asked for; or -1 */
    uint64_t waiting_since_ms; /* when the wait for room in `learn_fd` or `status_fd` began; or 0 */
    struct strv learned;
};

/* Closing this part lets go of the store, and removes what must not outlast the sandbox. */
extern const struct loop_part records_part;

/* Takes the descriptors of the store and of the output files out of `run`, and lends the guest its folder or disk. */
int records_open(struct sandbox *sandbox, struct control_run *run, struct error *error);
/* Between the guest's plan and its start: begins the guest's `record`, and completes its rules from that. */
int records_begin_run(struct sandbox *sandbox, struct error *error);
/* Keeps the guest's rules in the record, for the `apply` of a :cow workspace, and their sources for later runs. */
int records_save_rules(struct sandbox *sandbox, struct error *error);
int records_start(struct sandbox *sandbox, struct error *error);
/* Records that the start is complete, so that a newly made sandbox is no longer on trial and is kept. */
int records_confirm_start(struct sandbox *sandbox, struct error *error);
PRINTF(3) void records_event(struct sandbox *sandbox, const char *event, const char *format, ...);
/* A descriptor whose bytes go to the log, or a negative errno. */
int records_open_tap(struct sandbox *sandbox, int stream);
/* For --learn: keeps a rule that the gateway reports, if `text` is a valid rule for a name or a network. */
void records_learn(struct sandbox_records *records, struct span text);
/* Writes down the outcome. Returns false if a file has no room yet; call it again after the loop's next turn. */
bool records_write_end(struct sandbox *sandbox);
void records_free(struct sandbox *sandbox);
