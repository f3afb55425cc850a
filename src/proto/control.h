/*
 * What the library and the keeper tell each other. Requests go through proto/helper.h, so the get of a request takes
 * the reader that helper_open_request() gave. A named sandbox's keeper also listens in its folder, for one request on
 * each connection.
 */
#pragma once

#include "base/fd.h"
#include "proto/agent_frames.h"
#include "proto/message.h"
#include "proto/spec_message.h"

#define CONTROL_SOCKET "control"

/* CONTROL_STOP, CONTROL_WAIT and CONTROL_EVENT keep their numbers and bodies, as they must work across versions. */
enum control_type {
    /* To a new keeper. */
    CONTROL_RUN = 1,  /* control_run */
    CONTROL_START,    /* control_run, for a named sandbox */
    CONTROL_DESCRIBE, /* a spec */
    CONTROL_DOCTOR,   /* control_doctor_put() */

    /* To a named sandbox's keeper. */
    CONTROL_EXEC,   /* control_exec_put() */
    CONTROL_UPDATE, /* the whole new spec, with only the values that change */
    CONTROL_STOP,   /* control_stop; answered as CONTROL_WAIT is */
    CONTROL_WAIT,   /* answered by the sandbox's last event */
    CONTROL_FOLDER, /* answered with one descriptor: the folder that has what the sandbox writes */
    CONTROL_SAVE,   /* brings a pod's files into the folder of CONTROL_FOLDER */

    /* For a command that runs. The keeper passes both bodies on to the agent. */
    CONTROL_SIGNAL, /* the signal's number */
    CONTROL_RESIZE, /* window_size */

    CONTROL_DONE,   /* answers a request that has nothing else to say; events may come first */
    CONTROL_TEXT,   /* answers CONTROL_DESCRIBE */
    CONTROL_CHECKS, /* answers CONTROL_DOCTOR, with a control_check for each */
    CONTROL_EVENT,  /* hushbox_event */

    CONTROL_CP, /* to a named sandbox's keeper: see proto/cp_messages.h */
};

enum {
    LAUNCH_COMMAND = 1 << 0,    /* a sandbox without a command runs until it is stopped */
    LAUNCH_STREAMS = 1 << 1,    /* otherwise the output goes to the sandbox's log */
    LAUNCH_DETACHED = 1 << 2,   /* the sandbox or the command outlives the connection */
    LAUNCH_FLEETING = 1 << 3,   /* the sandbox removes itself when it ends */
    LAUNCH_FILES_ONLY = 1 << 4, /* a stopped sandbox, started only for its files: it runs nothing and records nothing */
    LAUNCH_DISK = 1 << 5,
    LAUNCH_BUILTIN = 1 << 6,
    LAUNCH_RELAY = 1 << 7, /* on the other machine of --host: one stream, and a CONTROL_TEXT follows */
    LAUNCH_TRUST = 1 << 8, /* with LAUNCH_RELAY: the guest needs the trust files */
};

/* How a sandbox or a command is to be started. */
struct control_launch {
    uint32_t flags;       /* LAUNCH_ */
    uint32_t start_flags; /* HUSHBOX_TERMINAL and HUSHBOX_MERGE_STDERR */
    struct window_size size;
    /*
     * Three descriptors with LAUNCH_STREAMS, and one with LAUNCH_RELAY. A put takes them over. A get leaves them in the
     * message, for fd_take(), so that a request that has to wait can be read again.
     */
    int *stream_fds;
};

/* `options` is a spec of the command's own options. Each get in this file that takes a spec fills a zeroed one. */
void control_exec_put(struct message *out, const struct spec *options, const struct control_launch *launch);
int control_exec_get(struct message *message, struct reader *body, struct spec *options, struct control_launch *out,
                     struct error *error);

/* Owns its descriptors, each of which is -1 unless it applies. The put takes them over. */
struct control_run {
    struct control_launch launch;
    int status_fd, audit_fd, learn_fd; /* for --status-file, --audit and --learn */
    int folders_fd, folder_fd;         /* the store's folder of folders, and the sandbox's own */
    int disk_fd;                       /* with LAUNCH_DISK, mounted */
    int running_fd;                    /* a named sandbox's LOCK_RUNNING */
    struct fds holds;                  /* the keeper merely keeps these open */
};

#define CONTROL_RUN_INIT \
    { \
        { 0 }, -1, -1, -1, -1, -1, -1, -1 \
    }

void control_run_free(struct control_run *run);
/* -EMSGSIZE if one message cannot take all the descriptors. */
int control_run_put(struct message *out, const struct spec *spec, struct control_run *run);
int control_run_get(struct message *message, struct reader *body, struct spec *spec, struct control_run *out,
                    struct error *error);

/* The caller's `environment` arrives as the spec's `source_environment`. */
void control_doctor_put(struct buf *out, const struct spec *spec, const struct strv *environment);
int control_doctor_get(struct reader *body, struct spec *spec, struct error *error);

struct control_check {
    struct span part, name; /* a backend or the gateway, and what was tried of it */
    bool is_essential, works;
    struct span detail;
};

void control_check_put(struct buf *out, const struct control_check *check);
/* Takes the next check off `checks`. */
int control_check_get(struct span *checks, struct control_check *out);

struct control_stop {
    uint64_t grace_ms; /* how long the sandbox's processes get */
    bool removes;      /* the sandbox is about to be removed */
};

void control_stop_put(struct buf *out, const struct control_stop *stop);
/* Refuses nothing, as a sandbox must stop for a caller of any version. What is missing is zero. */
struct control_stop control_stop_get(struct reader *body);

/* Only HUSHBOX_EVENT_ENDED waits for room, so that a caller that does not listen holds up nothing. */
int control_event_send(int socket_fd, const struct hushbox_event *event);
/* `text` gets the event's message. */
int control_event_get(const struct message *message, struct hushbox_event *out, struct error *text);
