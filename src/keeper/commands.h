/* The commands in a sandbox: its main one, with which it ends, and those of exec. */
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
    struct strv environment; /* of every command */
};

extern const struct loop_part commands_part;

/* With BACKEND_NEEDS_COMMAND, refuses a guest that would have nothing to run, before it is made. */
int commands_check_main(const struct sandbox *sandbox, struct error *error);
/* `options` is the sandbox's own spec for its main command. Takes the three streams, if `launch` has them. */
int commands_start(struct sandbox *sandbox, const struct spec *options, const struct control_launch *launch,
                   struct keeper_client *client, struct error *error);
int commands_take_frame(struct sandbox *sandbox, const struct frame *frame);
/* Whether there is any but a main command that still runs. */
bool commands_are_in_use(const struct sandbox *sandbox);
/* Whether the main command has ended, and all its output has come. */
bool commands_main_has_drained(const struct sandbox *sandbox);
void commands_blame_memory(const struct spec *spec, struct outcome *out);
/* When the guest has gone: concludes those that were still running, and frees all. */
void commands_end(struct sandbox *sandbox);

/* `is_fatal` for a signal that is meant to end the command. */
void command_signal(struct sandbox *sandbox, struct keeper_command *command, int number, bool is_fatal);
void command_resize(struct sandbox *sandbox, const struct keeper_command *command, struct span window_size);
void command_lose_client(struct sandbox *sandbox, struct keeper_command *command);
/* With all that the command started, even if the command itself has ended. */
void command_kill(struct sandbox *sandbox, uint32_t id);
