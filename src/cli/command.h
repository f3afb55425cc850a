/*
 * The command line's table of commands, which drives parsing, help, manual pages and completion. Commands reach
 * sandboxes through the public API alone.
 */
#pragma once

#include "base/macro.h"
#include "hushbox.h"

#define ANY_NUMBER 1000000

/* A flag of one command, beside the options of a spec. */
struct own_flag {
    const char *name;
    char letter;
    const char *argument; /* NULL for a switch */
    const char *help;
    unsigned sets; /* the library's flag that a switch stands for, if any */
};

#define OWN_FLAGS_MAX 8
/* clang-format off */
#define JSON_FLAG { "json", 0, NULL, "print JSON", HUSHBOX_JSON }
#define VALUES_FLAG \
    { "values-fd", 0, "N", "read NAME=VALUE entries, each ended by a NUL, as if they were your variables" }
/* clang-format on */

/* What a command's operands are, for completion. */
enum operands {
    OPERANDS_OTHER,
    OPERANDS_SANDBOXES,
    OPERANDS_IMAGES,
    OPERANDS_SNAPSHOTS,
    OPERANDS_VOLUMES,
};

/* One use of a command: its parsed arguments, and its result. */
struct invocation {
    const struct cli_command *command;
    struct hushbox_spec *spec;
    const char *own[OWN_FLAGS_MAX]; /* by the command's flags: NULL if not given */
    unsigned flags;                 /* the library's flags that the given switches stand for */
    char **operands;                /* ends with NULL */
    int operand_count;
    char *text; /* the result, which finish() prints and frees; or NULL */
    struct hushbox_error error;
};

/* Returns a negative errno with the invocation's error, or else the exit status. */
typedef int sandbox_action(struct invocation *invocation, struct hushbox_sandbox *sandbox);

struct cli_command {
    const char *name;  /* one or two words; NULL ends a table */
    const char *usage; /* what follows the name */
    const char *summary;
    const char *example;
    unsigned takes;    /* the options that have one of these flags */
    bool runs_command; /* flags end at the first operand past `min_operands` */
    bool is_service;   /* hushbox-serve runs it */
    int min_operands, max_operands;
    enum operands operands;
    struct own_flag flags[OWN_FLAGS_MAX];
    int (*run)(struct invocation *invocation); /* returns the exit status */
    sandbox_action *act;                       /* for a command that does one thing to each sandbox that it names */
};

/* run.c, sandboxes.c, store.c and tools.c each have a table.  */
extern const struct cli_command run_commands[], sandbox_commands[], store_commands[], tool_commands[];
/* Counts through all four tables. NULL past the end. */
const struct cli_command *command_at(size_t index);

/* Has a helper program take over this process. Returns the exit status if it cannot. */
int command_exec_helper(const char *name, char **argv);
