/*
 * The messages between host-side processes (base/message.h). All come from one build, and the first message of each
 * conversation starts with its version, to catch a mixed install.
 */
#pragma once

/* The library and the keeper. */
enum control_type {
    CONTROL_RUN = 1,  /* version, spec, flags, rows, columns; fds: three streams, then the files below that are set */
    CONTROL_DESCRIBE, /* version, spec */
    CONTROL_DOCTOR,   /* version, spec */
    CONTROL_SIGNAL,   /* number */
    CONTROL_RESIZE,   /* rows, columns */

    CONTROL_STARTED,
    CONTROL_REFUSED, /* the message; answers any of the first three */
    CONTROL_TEXT,    /* answers CONTROL_DESCRIBE */
    CONTROL_CHECKS,  /* answers CONTROL_DOCTOR; for each: backend, name, essential, works, detail */
    CONTROL_EVENT,   /* kind, exit code, reason, message */
};

/* The keeper and the gateway. */
enum gateway_type {
    GATEWAY_START = 1, /* version, the id to take or 0, spec; fds: the audit file, if any */
    GATEWAY_LISTEN,    /* whether it is an explicit proxy, then one role for each fd */
    GATEWAY_FINISH,

    GATEWAY_TRUST,   /* once, if TLS may be terminated: the guest's PEM bundle, the CA alone, a Java trust store */
    GATEWAY_NOTICE,  /* the text */
    GATEWAY_WARNING, /* the text */
    GATEWAY_FATAL,   /* the text; the sandbox is to end */
    GATEWAY_LEARNED, /* a rule */
    GATEWAY_FINISHED,
};
