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
#include <stdint.h>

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
/* A stable word for a function's result: invalid, forbidden, not_found, exists, not_running, busy, no_space or failed.
 */
const char *hushbox_error_code(int result);

/* For the functions that take `flags`. Each says which apply. */
enum {
    HUSHBOX_JSON = 1 << 0,
    HUSHBOX_BRIEF = 1 << 1,
    HUSHBOX_FORCE = 1 << 2,
    HUSHBOX_FOLLOW = 1 << 3,
    HUSHBOX_PLAIN = 1 << 4,
    HUSHBOX_RUN_COMMAND = 1 << 5,
    HUSHBOX_WIPE_ENVIRONMENT = 1 << 6,
    HUSHBOX_ALL_RULES = 1 << 7,
    HUSHBOX_ALL_SECRETS = 1 << 8,
    HUSHBOX_NO_DEFAULT_WORKSPACE = 1 << 9,
    HUSHBOX_KEEP_WORK = 1 << 10,
};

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
    HUSHBOX_OPTION_TRANSFER = 1 << 8, /* hushbox_import() and hushbox_export() */
    HUSHBOX_OPTION_GRANT = 1 << 9,    /* a grant: see hushbox_spec_set_grant() */
    HUSHBOX_OPTION_VM_SETUP = 1 << 10,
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
/*
 * Has the spec use `value` as if the caller's variable `name` had it, for a "secret", "mount-secret" or "env" of that
 * name. It goes into no environment on the host, and is never stored. Copies `value`.
 */
int hushbox_spec_give(struct hushbox_spec *spec, const char *name, const char *value, struct hushbox_error *error);
/* A scalar's value, or "true" for a switch that is on. NULL if it is not set, or is sensitive. */
const char *hushbox_spec_get(const struct hushbox_spec *spec, const char *option);

/* The same for any option, and each item of a list. NULL past the last. */
const char *hushbox_spec_get_at(const struct hushbox_spec *spec, const char *option, size_t index);
/* Adds the keys of a config file, from YAML or JSON text. What is already set wins. */
int hushbox_spec_load(struct hushbox_spec *spec, const char *text, struct hushbox_error *error);

/*
 * Makes `spec` the request of someone who is not trusted. `grant` is the operator's spec, already resolved; it must
 * outlive `spec`, and any number of threads may share it.
 *
 * A request gets the grant's files, limits, image and deny rules. It can allow only what the grant does, use the
 * grant's secrets only for their own targets, lower limits, and name nothing of the host. Anything more gives -EPERM
 * when the spec is run, created, started or executed; do not resolve it first. A value is never looked for in this
 * program's environment, at a later start either: give it. HUSHBOX_ALL_RULES and HUSHBOX_ALL_SECRETS add all those of
 * the grant.
 */
int hushbox_spec_set_grant(struct hushbox_spec *spec, const struct hushbox_spec *grant, unsigned flags,
                           struct hushbox_error *error);
/* Adds one of the grant's secrets, with all its targets. */
int hushbox_spec_take_secret(struct hushbox_spec *spec, const char *name, struct hushbox_error *error);

/* Calls `visit` with each entry of a dotenv file, until it returns a failure. No reference is expanded. */
int hushbox_read_env_file(const char *path, int (*visit)(void *context, const char *name, const char *value),
                          void *context, struct hushbox_error *error);

/*
 * Reads the config file and, unless "dry-run" is on, every value, and checks the whole. The spec cannot change after
 * this. The functions that take a spec do it themselves where it has not been done.
 *
 * With HUSHBOX_NO_DEFAULT_WORKSPACE, only a workspace that is named is shared.
 *
 * HUSHBOX_WIPE_ENVIRONMENT also overwrites those values in this process's environment, which is safe only while no
 * other thread uses it. hushbox_sandbox_start() and hushbox_sandbox_update() take it too, and resolve for themselves.
 */
int hushbox_spec_resolve(struct hushbox_spec *spec, unsigned flags, struct hushbox_error *error);

/* What would be set up, with no values. Starts no sandbox. Give `*text` to free(). */
int hushbox_spec_describe(struct hushbox_spec *spec, char **text, struct hushbox_error *error);

/*
 * Records a config file's content as the user's, and gives what that content grants, with no values. A NULL `path` is
 * hushbox.yaml. A file that a guest could have written is refused as "config" once it has changed, until this is
 * called. The same goes for a file of CA certificates. Takes HUSHBOX_JSON. Give `*text` to free().
 */
int hushbox_trust(const char *path, unsigned flags, char **text, struct hushbox_error *error);
/*
 * Forgets that earlier guests could write a folder, so that the host's programs may come from it again. -EBUSY while a
 * running sandbox shares it.
 */
int hushbox_trust_folder(const char *path, struct hushbox_error *error);

/* Policy. These read no value and send nothing. Give `*text` to free(). */

/* `target` is [METHOD ][udp:]HOST[:PORT][/PATH]. `resolves_to` is an address, or NULL to assume a public one. */
int hushbox_policy_check(struct hushbox_spec *spec, const char *target, const char *resolves_to, unsigned flags,
                         bool *allowed, char **text, struct hushbox_error *error);
int hushbox_policy_show(struct hushbox_spec *spec, unsigned flags, char **text, struct hushbox_error *error);

/* Tries what each backend can enforce here. `*usable` says whether the main job can run. Give `*text` to free(). */
int hushbox_doctor(unsigned flags, bool *usable, char **text, struct hushbox_error *error);

/*
 * Makes the template for virtual machines of the spec's size, which their first start would otherwise do. `kernel` is
 * remembered for later templates; NULL takes the last one named, or else the distribution's.
 */
int hushbox_vm_setup(struct hushbox_spec *spec, const char *kernel, struct hushbox_error *error);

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
    HUSHBOX_EVENT_NOTICE,   /* such as a refused destination, or what was hidden */
    HUSHBOX_EVENT_WARNING,  /* not to be silenced */
    HUSHBOX_EVENT_STOPPED,  /* by Ctrl-Z on its terminal; SIGCONT resumes it */
    HUSHBOX_EVENT_ENDED,    /* the last one; output may still wait to be read */
    HUSHBOX_EVENT_PROGRESS, /* of the layer or file that `message` names; only for listeners */
};

struct hushbox_event {
    enum hushbox_event_kind kind;
    const char *message; /* one line of plain text, maybe empty; valid until the next event */
    int exit_code;       /* these two for HUSHBOX_EVENT_ENDED */
    enum hushbox_reason reason;
    uint64_t done_bytes, total_bytes; /* for HUSHBOX_EVENT_PROGRESS; the total is 0 if it is not known */
};

/* Hears of notices, warnings and progress during a call, on the caller's thread. */
typedef void hushbox_listener(void *context, const struct hushbox_event *event);

void hushbox_spec_set_listener(struct hushbox_spec *spec, hushbox_listener *listener, void *context);

const char *hushbox_reason_name(enum hushbox_reason reason);

/*
 * Starts the spec's command in a fresh sandbox, which stays in the store afterwards if the spec has a "name". `options`
 * may be NULL. The spec may be freed at once.
 */
int hushbox_run(struct hushbox_spec *spec, const struct hushbox_start_options *options, struct hushbox_process **out,
                struct hushbox_error *error);
void hushbox_process_free(struct hushbox_process *process);

/*
 * Hands over the socket for stream 0, 1 or 2 of the command, once; -1 after that. Close stdin to end the input.
 * Output that is not read holds the command up, as with a pipe, but not its timeout or its last event. The bytes are
 * the guest's own, so a terminal needs them filtered.
 */
int hushbox_process_take_stream(struct hushbox_process *process, int stream);
/* Readable when hushbox_process_next_event() will not wait. Borrowed. */
int hushbox_process_event_fd(const struct hushbox_process *process);
/* Waits for the next event, which lives until the next call. Repeats HUSHBOX_EVENT_ENDED once that has come. */
const struct hushbox_event *hushbox_process_next_event(struct hushbox_process *process);
/* Signals the command's process group. SIGKILL also ends all else that the command has started. */
int hushbox_process_signal(struct hushbox_process *process, int signal_number);
int hushbox_process_resize(struct hushbox_process *process, unsigned short rows, unsigned short columns);

/* Writes the spec's "status-file", if it has one, for a launch that was refused before hushbox_run() returned. */
void hushbox_spec_report_refusal(const struct hushbox_spec *spec);

/*
 * A named sandbox lives in the store, and runs any number of commands. Several threads may use one handle at once.
 * A name that is not there gives -ENOENT, one that is taken -EEXIST, and a sandbox that is not running -ESRCH.
 */

struct hushbox_sandbox;

/*
 * Makes and starts one, under the spec's "name" or a random one. Unless "detach" is on, it is removed when the handle
 * is freed or this program ends. It runs the spec's command or "entrypoint", if there is one, and stops when that
 * ends. With HUSHBOX_RUN_COMMAND, the image's command stands in for a missing one, or else a shell, which needs "tty"
 * or "interactive".
 */
int hushbox_create(struct hushbox_spec *spec, unsigned flags, struct hushbox_sandbox **out,
                   struct hushbox_error *error);
int hushbox_sandbox_open(const char *name, struct hushbox_sandbox **out, struct hushbox_error *error);
void hushbox_sandbox_free(struct hushbox_sandbox *sandbox);
const char *hushbox_sandbox_name(const struct hushbox_sandbox *sandbox);
void hushbox_sandbox_set_listener(struct hushbox_sandbox *sandbox, hushbox_listener *listener, void *context);
/* Holds it to a grant whenever this handle starts it, as the calls for its files do while it is stopped. */
int hushbox_sandbox_set_grant(struct hushbox_sandbox *sandbox, const struct hushbox_spec *grant,
                              struct hushbox_error *error);

/*
 * Reads its values again, and starts it unless it runs. `spec` may be NULL, or have HUSHBOX_OPTION_START options, which
 * are refused if it runs.
 */
int hushbox_sandbox_start(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec, unsigned flags,
                          struct hushbox_error *error);
/* Sends SIGTERM to its processes, and after `grace_ms` kills them. Returns once it has stopped. */
int hushbox_sandbox_stop(struct hushbox_sandbox *sandbox, uint64_t grace_ms, struct hushbox_error *error);
/* Waits until it has stopped, and says how. */
int hushbox_sandbox_wait(struct hushbox_sandbox *sandbox, int *exit_code, enum hushbox_reason *reason,
                         struct hushbox_error *error);
/*
 * One that runs gives -EBUSY, and so does one with work: :cow changes that were not applied, or changes that are still
 * on another machine. HUSHBOX_FORCE kills the one and discards the other. With HUSHBOX_KEEP_WORK too, it only kills.
 */
int hushbox_sandbox_remove(struct hushbox_sandbox *sandbox, unsigned flags, struct hushbox_error *error);

/*
 * Starts the spec's command, with its HUSHBOX_OPTION_EXEC options. Freeing the process kills the command, unless
 * "detach" is on: it then has no streams, and its last event comes as soon as it has started.
 */
int hushbox_sandbox_exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec,
                         const struct hushbox_start_options *options, struct hushbox_process **out,
                         struct hushbox_error *error);
/* Adds the spec's HUSHBOX_OPTION_UPDATE options, and reads again each secret that they name. In force on return. */
int hushbox_sandbox_update(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec, unsigned flags,
                           struct hushbox_error *error);

/* Both take HUSHBOX_JSON, and show no value. Give `*text` to free(). */
int hushbox_sandbox_inspect(struct hushbox_sandbox *sandbox, unsigned flags, char **text, struct hushbox_error *error);
int hushbox_sandbox_stats(struct hushbox_sandbox *sandbox, unsigned flags, char **text, struct hushbox_error *error);

/* Takes bytes of stream 1 or 2; none at all while it follows and waits. Returning anything but 0 ends the call. */
typedef int hushbox_reader(void *context, int stream, const void *bytes, size_t len);

/* What its detached commands wrote. HUSHBOX_FOLLOW goes on until it stops; HUSHBOX_PLAIN escapes control bytes. */
int hushbox_sandbox_logs(struct hushbox_sandbox *sandbox, unsigned flags, hushbox_reader *reader, void *context,
                         struct hushbox_error *error);
/* One line for each call. Takes HUSHBOX_FOLLOW and HUSHBOX_JSON. */
int hushbox_sandbox_events(struct hushbox_sandbox *sandbox, unsigned flags, hushbox_reader *reader, void *context,
                           struct hushbox_error *error);

/* Files, whether it runs or not. A relative path in the guest is taken from where its commands start. */
int hushbox_sandbox_copy_in(struct hushbox_sandbox *sandbox, const char *host_path, const char *guest_path,
                            struct hushbox_error *error);
int hushbox_sandbox_copy_out(struct hushbox_sandbox *sandbox, const char *guest_path, const char *host_path,
                             struct hushbox_error *error);
/* Where the reader ends the call, it returns 0. */
int hushbox_sandbox_read_file(struct hushbox_sandbox *sandbox, const char *path, hushbox_reader *reader, void *context,
                              struct hushbox_error *error);
/* Makes the folders on the way. */
int hushbox_sandbox_write_file(struct hushbox_sandbox *sandbox, const char *path, const void *bytes, size_t len,
                               struct hushbox_error *error);
/* Takes HUSHBOX_JSON. Give `*text` to free(). */
int hushbox_sandbox_list_files(struct hushbox_sandbox *sandbox, const char *path, unsigned flags, char **text,
                               struct hushbox_error *error);

/* Saves its files, for the option "from". A guest that runs is paused meanwhile. */
int hushbox_sandbox_snapshot(struct hushbox_sandbox *sandbox, const char *name, struct hushbox_error *error);
/* As hushbox_diff() and hushbox_apply() with the sandbox's name and no paths. */
int hushbox_sandbox_diff(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error);
int hushbox_sandbox_apply(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error);

/*
 * A run's held files, and its changes to a :cow workspace. `name` is a sandbox's name or a run's id; NULL means the
 * latest run in the current folder. `paths` ends with NULL, or is NULL for all. `spec` may be NULL, and gives a
 * listener.
 */

/* Writes a report to `out_fd`. Takes HUSHBOX_JSON and HUSHBOX_BRIEF. */
int hushbox_diff(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                 int out_fd, struct hushbox_error *error);
/* Takes HUSHBOX_JSON and HUSHBOX_FORCE. After a diff, it refuses changes that differ from what that showed. */
int hushbox_apply(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                  int out_fd, struct hushbox_error *error);
/* -EBUSY for the :cow changes of a guest that runs. */
int hushbox_discard(const struct hushbox_spec *spec, const char *name, const char *const *paths,
                    struct hushbox_error *error);
/*
 * Puts the shared folders back as they were before a run, by default the latest here that changed them, and lists what
 * it did on `out_fd`. Takes HUSHBOX_JSON. What the host has written since stays, with a warning. -ENODATA, once all
 * else is back, if something could not be restored.
 */
int hushbox_undo(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                 int out_fd, struct hushbox_error *error);

/* The store. A `spec` here may be NULL; it gives a listener and, for a pull, HUSHBOX_OPTION_PULL options. */

enum hushbox_kind {
    HUSHBOX_IMAGE,
    HUSHBOX_SNAPSHOT,
    HUSHBOX_SANDBOX,
    HUSHBOX_VOLUME,
};

/* Takes HUSHBOX_JSON, or HUSHBOX_BRIEF for names alone. `label` is NULL, or KEY or KEY=VALUE. Give `*text` to free().
 */
int hushbox_list(enum hushbox_kind kind, const char *label, unsigned flags, char **text, struct hushbox_error *error);
/* What is built on an image or a snapshot keeps working. A volume that a sandbox uses gives -EBUSY. */
int hushbox_remove(enum hushbox_kind kind, const char *name, struct hushbox_error *error);
int hushbox_pull(struct hushbox_spec *spec, const char *reference, struct hushbox_error *error);
/* Both are for an image or a snapshot, as an archive. `fd` may be a pipe, and stays the caller's. */
int hushbox_import(struct hushbox_spec *spec, enum hushbox_kind kind, const char *name, int fd,
                   struct hushbox_error *error);
int hushbox_export(struct hushbox_spec *spec, enum hushbox_kind kind, const char *name, int fd,
                   struct hushbox_error *error);
/* Removes the images on which no sandbox or snapshot is built, and names them. Give `*text` to free(). */
int hushbox_prune(char **text, struct hushbox_error *error);
int hushbox_volume_create(const char *name, struct hushbox_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
