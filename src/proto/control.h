/* The messages between the library, the keeper and the gateway (proto/message.h, proto/helper.h). */
#pragma once

/*
 * The library and the keeper. A named sandbox's keeper also listens in its folder, for one request on each connection.
 * A launch is 32 bits of the flags below, 32 of hushbox_start_options' flags, rows and columns.
 */
enum control_type {
    /* To a new keeper. */
    CONTROL_RUN = 1,  /* spec, launch; fds: see below */
    CONTROL_START,    /* the same, for a named sandbox */
    CONTROL_DESCRIBE, /* spec */
    CONTROL_DOCTOR,   /* spec, the caller's environment */

    /* To a named sandbox's. */
    CONTROL_EXEC,   /* a spec of its options, launch; fds: three streams unless detached */
    CONTROL_UPDATE, /* the whole new spec, with only the values that change */
    CONTROL_STOP,   /* how long its processes get, in 64 bits, and in 8 whether it is to be removed; answered as
                       CONTROL_WAIT is */
    CONTROL_WAIT,   /* answered by the sandbox's last event */
    CONTROL_FOLDER, /* answered with the folder that has what it writes */
    CONTROL_SAVE,   /* brings a pod's files into that folder */

    /* For a command that runs. */
    CONTROL_SIGNAL, /* number */
    CONTROL_RESIZE, /* rows, columns */

    CONTROL_DONE,   /* answers a request that has nothing else to say; events may come first */
    CONTROL_TEXT,   /* answers CONTROL_DESCRIBE */
    CONTROL_CHECKS, /* answers CONTROL_DOCTOR; for each: backend, name, essential, works, detail */
    CONTROL_EVENT,  /* kind, exit code, reason, message */
};

/*
 * The descriptors of a new keeper, each only if it applies: three streams; --status-file, --audit and --learn; the
 * folder of folders and its own; its mounted disk; its LOCK_RUNNING. Any others it merely keeps open.
 */
enum {
    LAUNCH_COMMAND = 1 << 0,    /* a sandbox without one runs until it is stopped */
    LAUNCH_STREAMS = 1 << 1,    /* otherwise the output goes to the sandbox's log */
    LAUNCH_DETACHED = 1 << 2,   /* it outlives the connection */
    LAUNCH_FLEETING = 1 << 3,   /* the sandbox removes itself when it ends */
    LAUNCH_FILES_ONLY = 1 << 4, /* a stopped sandbox, started only for its files: it runs nothing and records nothing */
    LAUNCH_DISK = 1 << 5,
    LAUNCH_BUILTIN = 1 << 6,
    LAUNCH_RELAY = 1 << 7, /* the far end of --host: it has one stream, and CONTROL_TEXT with link_facts follows */
    LAUNCH_TRUST = 1 << 8, /* there, the guest needs the trust files */
};

#define CONTROL_SOCKET "control"

/* The keeper and the gateway. */
enum gateway_type {
    GATEWAY_START = 1, /* version, the id to take or 0, spec; fds: the audit file, if any */
    GATEWAY_LISTEN,    /* as from capture_send() */
    GATEWAY_UPDATE,    /* spec */
    GATEWAY_REPEAT,    /* someone new listens, so what has been said once is to be said again */
    GATEWAY_FINISH,    /* a patience in 8 bits: the guest has ended, or is about to */
    GATEWAY_OPENED,    /* a gateway_file in 8 bits, an errno or 0; fds: the file, if it could be opened */

    GATEWAY_TRUST,   /* once, if TLS may be terminated: the guest's PEM bundle, the CA, Java's store, NSS's */
    GATEWAY_NOTICE,  /* the text */
    GATEWAY_WARNING, /* the text */
    GATEWAY_FATAL,   /* the text; the sandbox is to end */
    GATEWAY_LEARNED, /* a rule */
    GATEWAY_OPEN,    /* a gateway_file in 8 bits */
    GATEWAY_UPDATED,
    GATEWAY_WAITING,     /* each GATEWAY_BEAT_MS, while it finishes */
    GATEWAY_UNDELIVERED, /* the text: some of what the guest sent is lost */
    GATEWAY_FINISHED,
};

#define GATEWAY_BEAT_MS 1000

/* How long the gateway goes on passing on what the guest has sent. */
enum gateway_patience {
    PATIENCE_NONE,
    PATIENCE_BRIEF, /* for a guest that is being cut short */
    PATIENCE_FULL,  /* while that makes progress */
};

/* What the keeper opens for the gateway. */
enum gateway_file {
    FILE_AUDIT,
    FILE_RESOLV_CONF,
    FILE_HOSTS,
};

#define PATH_OF_RESOLV_CONF "/etc/resolv.conf"
#define PATH_OF_HOSTS "/etc/hosts"
