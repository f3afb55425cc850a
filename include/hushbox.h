/*
 * libhushbox: run a command in a sandbox that uses secrets without holding them.
 *
 * Functions that return int give 0 or a negative errno, and then a message in `error`, which may be NULL. The library
 * never prints, exits or handles signals. Objects share nothing, so each may be used by a thread of its own.
 */
#ifndef HUSHBOX_H
#define HUSHBOX_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Exit statuses that are not the command's own. */
#define HUSHBOX_EXIT_TIMEOUT 124
#define HUSHBOX_EXIT_REFUSED 125
#define HUSHBOX_EXIT_CANNOT_RUN 126
#define HUSHBOX_EXIT_NOT_FOUND 127

/* One line of plain text with the cause and the cure. It never holds a value. */
struct hushbox_error {
    char message[1024];
};

const char *hushbox_version(void);

/* Options. Their names are the long flags of the command line and the keys of a config file. */

enum {
    HUSHBOX_OPTION_LIST = 1 << 0,      /* may be repeated */
    HUSHBOX_OPTION_SENSITIVE = 1 << 1, /* its argument may hold a value: wipe your copy */
    HUSHBOX_OPTION_POLICY = 1 << 2,    /* bears on what the guest may reach */
    /* What it may be given to. */
    HUSHBOX_OPTION_RUN = 1 << 3, /* hushbox_run() and hushbox_create() */
    HUSHBOX_OPTION_EXEC = 1 << 4,
    HUSHBOX_OPTION_START = 1 << 5,
    HUSHBOX_OPTION_UPDATE = 1 << 6,
    HUSHBOX_OPTION_PULL = 1 << 7,
};

struct hushbox_option {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* as help shows it; NULL for a switch */
    const char *section;
    const char *help;
    unsigned flags;
};

/* NULL past the last. */
const struct hushbox_option *hushbox_option_at(size_t index);
/* NULL if there is none; `error` then suggests the nearest. */
const struct hushbox_option *hushbox_option_find(const char *name, struct hushbox_error *error);

/* A spec says what a sandbox is. Relative paths are taken from the folder that is current when it is made. */

struct hushbox_spec;

int hushbox_spec_new(struct hushbox_spec **out, struct hushbox_error *error);
void hushbox_spec_free(struct hushbox_spec *spec);
/* Adds to a list, or replaces a scalar. A switch takes NULL, "true" or "false". Copies `value`. */
int hushbox_spec_set(struct hushbox_spec *spec, const char *option, const char *value, struct hushbox_error *error);
/* `argv` ends with NULL. Without a command, the sandbox runs a shell. */
int hushbox_spec_set_command(struct hushbox_spec *spec, const char *const *argv, struct hushbox_error *error);
/* A scalar's value, or "true" for a switch that is on. NULL if it is not set, or is sensitive. */
const char *hushbox_spec_get(const struct hushbox_spec *spec, const char *option);

/*
 * Reads the config file and, unless "dry-run" is on, every value, and checks the whole. The spec cannot change after
 * this. The functions that take a spec do it themselves where it has not been done.
 *
 * HUSHBOX_WIPE_ENVIRONMENT also overwrites those values in this process's environment, which is safe only while no
 * other thread uses it.
 */
#define HUSHBOX_WIPE_ENVIRONMENT 1U
int hushbox_spec_resolve(struct hushbox_spec *spec, unsigned flags, struct hushbox_error *error);

/* What would be set up, with no values. Starts no sandbox. Give `*text` to free(). */
int hushbox_spec_describe(struct hushbox_spec *spec, char **text, struct hushbox_error *error);

/* Policy. These read no value and send nothing. Give `*text` to free(). */

#define HUSHBOX_JSON 1U

/* `target` is [METHOD ][udp:]HOST[:PORT][/PATH]. `resolves_to` is an address, or NULL to assume a public one. */
int hushbox_policy_check(struct hushbox_spec *spec, const char *target, const char *resolves_to, unsigned flags,
                         bool *allowed, char **text, struct hushbox_error *error);
int hushbox_policy_show(struct hushbox_spec *spec, unsigned flags, char **text, struct hushbox_error *error);

/* Tries what each backend can enforce here. `*usable` says whether the main job can run. Give `*text` to free(). */
int hushbox_doctor(unsigned flags, bool *usable, char **text, struct hushbox_error *error);

/* A process is a command in a sandbox. The sandbox ends when it is freed, or when this program ends. */

struct hushbox_process;

enum {
    HUSHBOX_TERMINAL = 1 << 0,     /* stdin and stdout are a terminal of the guest's own */
    HUSHBOX_MERGE_STDERR = 1 << 1, /* stderr goes where stdout goes, in order */
};

struct hushbox_start_options {
    size_t size; /* sizeof this struct, so that it can grow */
    unsigned flags;
    unsigned short rows, columns;
};

enum hushbox_reason {
    HUSHBOX_REASON_EXITED,
    HUSHBOX_REASON_SIGNAL,
    HUSHBOX_REASON_TIMEOUT,
    HUSHBOX_REASON_MEMORY,
    HUSHBOX_REASON_REFUSED, /* hushbox failed, or refused to start or to go on */
};

enum hushbox_event_kind {
    HUSHBOX_EVENT_NOTICE,  /* such as a refused destination, or what was hidden */
    HUSHBOX_EVENT_WARNING, /* not to be silenced */
    HUSHBOX_EVENT_STOPPED, /* by Ctrl-Z on its terminal; SIGCONT resumes it */
    HUSHBOX_EVENT_ENDED,   /* the last one; output may still wait to be read */
};

struct hushbox_event {
    enum hushbox_event_kind kind;
    const char *message; /* one line of plain text, maybe empty; valid until the next event */
    int exit_code;       /* these two for HUSHBOX_EVENT_ENDED */
    enum hushbox_reason reason;
};

const char *hushbox_reason_name(enum hushbox_reason reason);

/* Starts the spec's command in a fresh sandbox. `options` may be NULL. The spec may be freed at once. */
int hushbox_run(struct hushbox_spec *spec, const struct hushbox_start_options *options, struct hushbox_process **out,
                struct hushbox_error *error);
void hushbox_process_free(struct hushbox_process *process);

/*
 * Hands over the socket for stream 0, 1 or 2 of the command, once; -1 after that. Close stdin to end the input.
 * Output that is not read holds the command up, as with a pipe.
 */
int hushbox_process_take_stream(struct hushbox_process *process, int stream);
/* Readable when hushbox_process_next_event() will not wait. Borrowed. */
int hushbox_process_event_fd(const struct hushbox_process *process);
/* Waits for the next event, which lives until the next call. Repeats HUSHBOX_EVENT_ENDED once that has come. */
const struct hushbox_event *hushbox_process_next_event(struct hushbox_process *process);
/* Signals the command's process group. */
int hushbox_process_signal(struct hushbox_process *process, int signal_number);
int hushbox_process_resize(struct hushbox_process *process, unsigned short rows, unsigned short columns);

/* Writes the spec's "status-file", if it has one, for a launch that was refused before hushbox_run() returned. */
void hushbox_spec_report_refusal(const struct hushbox_spec *spec);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
