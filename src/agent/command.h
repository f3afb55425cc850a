/*
 * One command in the guest: starting it, signalling it, and hearing how it fares.
 *
 * With EXEC_REAPED or a terminal, a process of ours stands between the agent and the command: its reaper. That adopts
 * the command's orphans, and lives until the last of them has gone. So all that a command has started is below its
 * reaper, whatever session or group it moves to. This needs neither a cgroup nor a privilege.
 */
#pragma once

#include "proto/agent_frames.h"

#include <sys/types.h>

struct command_request {
    struct frame_exec exec;
    struct strv environment;
    bool has_own_kernel;
};

struct command {
    uint32_t id;
    pid_t child;   /* the agent's: the command, or its reaper */
    pid_t group;   /* the command's own process */
    int report_fd; /* what the child has to say, as struct command_report */
    int terminal_fd;
    poller_slot slot;
    bool is_last, awaits_start, pauses_others;
    bool failed, is_terminated, has_reaper;
    bool is_interrupted; /* it was passed a signal that asks it to end */
    uint64_t doom_ms;    /* when the time that what it started has to clean up is over; or 0 */
    bool is_doomed;      /* all that is below its reaper is being killed */
    bool has_status;
    int status;      /* as from wait(), once the reaper has told it */
    bool is_retired; /* the keeper has heard of its end, and only what it started is left */
};

/* Starts it, and adds its streams to the channel. `out` is to be freed even on failure. */
int command_start(struct command *out, uint32_t id, struct command_request *request, struct channel *channel);
void command_free(struct command *command);
/* Passes the child's reports on to the keeper. */
void command_relay_reports(struct command *command, struct channel *channel);
void command_report_failure(struct channel *channel, uint32_t id, enum exec_stage stage, int code);
void command_signal(const struct command *command, int signal_number);
void command_resize(const struct command *command, struct window_size window);
