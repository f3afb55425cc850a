/* The command line, built on the public API alone. */
#pragma once

#include "hushbox.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A flag of one command, beside the options of a spec. */
struct own_flag {
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *help;
};

#define OWN_FLAGS_MAX 4

struct invocation {
    struct hushbox_spec *spec;
    const char *own[OWN_FLAGS_MAX]; /* by the command's flags: NULL if not given */
    char **operands;                /* ends with NULL */
    int operand_count;
};

struct command {
    const char *name; /* one or two words */
    const char *usage;
    const char *summary;
    const char *example;
    enum {
        TAKES_NO_OPTIONS,
        TAKES_POLICY,
        TAKES_ALL_OPTIONS
    } takes;
    bool runs_command;              /* flags end at the first operand */
    int min_operands, max_operands; /* unless it runs a command */
    struct own_flag flags[OWN_FLAGS_MAX];
    int (*run)(struct invocation *invocation); /* returns the exit status */
};

/* Prints "hushbox: ..." and returns HUSHBOX_EXIT_REFUSED. */
__attribute__((format(printf, 1, 2))) int refuse(const char *format, ...);

/* arguments.c: returns 0, 1 if help was asked for, or -1 with the reason. Wipes values in `argv`. */
int arguments_parse(const struct command *command, char **argv, struct invocation *out, struct hushbox_error *error);
/* help.c */
void help_print_commands(const struct command *commands, size_t count);
void help_print_command(const struct command *command);
/* attach.c: connects a process to this program's stdio and signals until it ends. Returns the exit status. */
void attach_prepare(const struct hushbox_spec *spec, struct hushbox_start_options *options);
int attach(struct hushbox_process *process, const struct hushbox_start_options *options, bool quiet);
