/*
 * One command in the guest: starting it, signalling it, and hearing how it fares.
 *
 * With EXEC_REAPED or a terminal, a process of ours stands between the agent and the command: its reaper. The reaper
 * adopts the command's orphans, and lives until the last of them has gone. So all that a command has started is below
 * its reaper, whatever session or group it moves to. This needs neither a cgroup nor a privilege.
 */
#pragma once

#include "proto/agent_frames.h"

#include <sys/types.h>

struct command_request {
    struct frame_exec exec;
    struct strv environment;
    bool has_own_kernel;
};

struct guest_command {
    uint32_t id;
    pid_t child;   /* the agent's child: the command, or its reaper */
    pid_t group;   /* the command's own process */
    int report_fd; /* the child writes struct command_report records to this pipe */
    int terminal_fd;
    poller_slot slot;
    bool is_last, awaits_start, pauses_others;
    bool failed, is_terminated, has_reaper;
    bool is_interrupted;      /* it was passed a signal that asks it to end */
    uint64_t clean_up_end_ms; /* when its descendants' time to clean up is over; or 0 */
    bool is_being_killed;     /* with all its descendants */
    bool has_status;
    int status;            /* as from wait(), once the reaper has told it */
    bool has_reported_end; /* to the keeper; only its descendants are left */
};

/* Starts the command, and adds its streams to the channel. `out` is to be freed even on failure. */
int command_start(struct guest_command *out, uint32_t id, struct command_request *request, struct channel *channel);
void command_free(struct guest_command *command);
/* Passes the child's reports on to the keeper. */
void command_relay_reports(struct guest_command *command, struct channel *channel);
void command_report_failure(struct channel *channel, uint32_t id, enum exec_stage stage, int code);
void command_signal(const struct guest_command *command, int signal_number);
void command_resize(const struct guest_command *command, struct window_size window);
