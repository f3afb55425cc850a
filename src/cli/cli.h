/* The command line, built on the public API alone. */
#pragma once

#include "hushbox.h"

#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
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
#define JSON_FLAG \
    { \
        "json", 0, NULL, "print JSON", HUSHBOX_JSON \
    }

/* What its operands are, for completion. */
enum operands {
    OPERANDS_OTHER,
    OPERANDS_SANDBOXES,
    OPERANDS_IMAGES,
    OPERANDS_SNAPSHOTS,
    OPERANDS_VOLUMES,
};

struct invocation {
    const struct command *command;
    struct hushbox_spec *spec;
    const char *own[OWN_FLAGS_MAX]; /* by the command's flags: NULL if not given */
    unsigned flags;                 /* what those set */
    char **operands;                /* ends with NULL */
    int operand_count;
    struct hushbox_error error;
};

struct command {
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
};

/* run.c, sandboxes.c, store.c and tools.c each have a table. NULL past the last of them all. */
extern const struct command run_commands[], sandbox_commands[], store_commands[], tool_commands[];
const struct command *command_at(size_t index);

/* output.c. Those that return an int give the exit status. */
extern int report_fd; /* of --report-fd, or -1 */
/* One line on stderr, or on that descriptor. */
void say(const struct hushbox_event *event);
/* The same into `line`, without its end. It is empty if there is nothing to say. */
#define EVENT_LINE_MAX_BYTES (2 * sizeof(struct hushbox_error) + 128)
void format_event(const struct hushbox_event *event, char *line);
/* Prints "hushbox: ..." and returns HUSHBOX_EXIT_REFUSED. */
__attribute__((format(printf, 1, 2))) int refuse(const char *format, ...);
/* Writes and flushes. A failure sticks, and finish() reports it. */
bool print_now(FILE *file, const void *bytes, size_t len);
/* The same for what the library reads. A guest's own bytes go through playback.h. */
hushbox_reader print_bytes;
/* Prints `*text` unless `r` is a failure, frees it, and returns `r`. */
int print_and_free(int r, char **text);
/* Ends a command, with its error if `r` is a failure. */
int finish(const struct invocation *invocation, int r);
/* The same, after print_and_free(). */
int finish_with_text(const struct invocation *invocation, int r, char **text);
/* Prints notices, warnings and progress. The context is the invocation. */
hushbox_listener print_event;

/* arguments.c: returns 0, 1 if help was asked for, or -EINVAL with the reason. Wipes values in `argv`. */
int arguments_parse(char **argv, struct invocation *out);
/* The argument of one of the command's own flags, or NULL. */
const char *argument_of(const struct invocation *invocation, const char *flag);
/* Has the spec take the values that come on the descriptor of --values-fd, if that was given. */
int arguments_read_values(struct invocation *invocation);
#define VALUES_FLAG \
    { \
        "values-fd", 0, "N", "read NAME=VALUE entries, each ended by a NUL, as if they were your variables" \
    }

/* For a command that goes on for long: the environment may hold values of which it knows nothing. */
void arguments_wipe_environment(void);

/* tools.c: returns the exit status if it cannot. */
int become_helper(const char *name, char **argv);

/* help.c */
void help_print_commands(const char *group);
void help_print_command(const struct command *command);
void help_each_flag(const struct command *command, void (*section)(const char *title),
                    void (*flag)(char letter, const char *name, const char *argument, const char *help));
/* manual.c: prints the manual page of a command, or with NULL that of them all. */
void manual_print(const struct command *command);
/* completion.c */
int completion_print(const char *shell);
/* Prints what may follow `words`, whose last is the one that is being typed. */
void completion_offer(char **words, int count);

/*
 * The services need libraries that would slow every other command's start. So hushbox-serve is this same command line,
 * linked with src/serve/ in place of delegate.c.
 */
/* Before anything is parsed or wiped. Returns 0 if this program has the services. */
int service_enter(char **argv);
int service_mcp(struct invocation *invocation);
int service_http(struct invocation *invocation);

/* attach.c: connects a process to this program's stdio and signals until it ends. Returns the exit status. */
struct attachment *attach_prepare(const struct hushbox_spec *spec, bool is_exec, struct hushbox_start_options *options);
int attach(struct attachment *attachment, struct hushbox_process *process);
