/* The commands in a sandbox: the main command, whose end also ends the sandbox, and those started by exec. */
#pragma once

#include "keeper/loop.h"
#include "proto/channel.h"
#include "proto/control.h"

#include <sys/queue.h>

struct keeper_client;

struct commands {
    LIST_HEAD(, keeper_command) all;
    size_t count;
    uint32_t main_id; /* or 0 */
    bool main_has_ended;
    struct strv environment; /* the variables that every command gets */
};

extern const struct loop_part commands_part;

/* With BACKEND_NEEDS_COMMAND, refuses a guest that would have nothing to run, before it is made. */
int commands_check_main(const struct sandbox *sandbox, struct error *error);
/* `options` is the sandbox's own spec for its main command. Takes the three streams, if `launch` has them. */
int commands_start(struct sandbox *sandbox, const struct spec *options, const struct control_launch *launch,
                   struct keeper_client *client, struct error *error);
int commands_take_frame(struct sandbox *sandbox, const struct frame *frame);
/* Whether any command exists other than a running main command. Such a command puts off --idle. */
bool commands_are_in_use(const struct sandbox *sandbox);
/* Whether the main command has ended, and all its output has come. */
bool commands_main_has_drained(const struct sandbox *sandbox);
void commands_blame_memory(const struct spec *spec, struct outcome *out);
/* Once the guest has gone: gives an outcome to each command that was still running, and frees every command. */
void commands_end(struct sandbox *sandbox);

/* Passes a client's signal to the command. `is_fatal` is true for a signal that is meant to end the command. */
void command_send_signal(struct sandbox *sandbox, struct keeper_command *command, int number, bool is_fatal);
void command_send_resize(struct sandbox *sandbox, const struct keeper_command *command, struct span window_size);
void command_lose_client(struct sandbox *sandbox, struct keeper_command *command);
/* Kills the command and all its descendants, even if the command itself has already ended. */
void command_kill(struct sandbox *sandbox, uint32_t id);
