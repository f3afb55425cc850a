/* Reads a command's flags, and the library's options. No error echoes a flag's argument or an operand. */
#pragma once

#include "base/macro.h"
#include "hushbox.h"

/* A flag of one command, beside the options of a spec. */
struct own_flag {
    const char *name;
    char letter;
    const char *argument; /* NULL for a switch */
    const char *help;
    unsigned sets; /* the library's flag that a switch stands for, if any */
};

#define OWN_FLAGS_MAX 8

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
    int before_dashes; /* how many of the operands came before "--" */
    char *text;        /* the result, which finish() prints and frees; or NULL */
    struct hushbox_error error;
};

/* Returns a negative errno with the invocation's error, or else the exit status. */
typedef int sandbox_action(struct invocation *invocation, struct hushbox_sandbox *sandbox);

struct cli_command {
    const char *name;  /* one or two words */
    const char *usage; /* what follows the name */
    const char *summary;
    const char *example;
    unsigned takes;    /* HUSHBOX_OPTION_ flags: the command takes each option that has one of them */
    bool runs_command; /* flags end at the first operand past `min_operands` */
    bool is_service;   /* hushbox-serve runs the command */
    int min_operands, max_operands;
    enum operands operands;
    struct own_flag flags[OWN_FLAGS_MAX];
    int (*run)(struct invocation *invocation); /* returns the exit status */
    sandbox_action *act;                       /* for a command that does one thing to each sandbox that it names */
};

/* Returns 0, 1 if help was asked for, or -EINVAL with the reason. Wipes values in `argv`. */
int arguments_parse(char **argv, struct invocation *out);
/* The argument of one of the command's own flags, or NULL. */
const char *argument_of(const struct invocation *invocation, const char *flag);
/* Has the spec take the values that come on the descriptor of --values-fd, if that flag was given. */
int arguments_read_values(struct invocation *invocation);
/* For a command that runs for long: its environment may hold secrets that no option names. */
void arguments_wipe_environment(void);
