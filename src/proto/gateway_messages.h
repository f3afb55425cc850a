/* What the keeper and the gateway tell each other. The gateway reads what guests send, so the keeper distrusts it. */
#pragma once

#include "proto/message.h"
#include "proto/spec_message.h"

#include <sys/types.h>

enum gateway_type {
    /* To the gateway. */
    GATEWAY_START = 1,    /* gateway_start */
    GATEWAY_LISTEN,       /* capture (proto/guest_sockets.h) */
    GATEWAY_UPDATE,       /* a spec */
    GATEWAY_REPEAT,       /* someone new listens, so what has been said once is to be said again */
    GATEWAY_FINISH,       /* a gateway_patience: the guest has ended, or is about to */
    GATEWAY_OPENED,       /* gateway_opened */
    GATEWAY_GIVEN,        /* digests, as in credential/foreign/given.h */
    GATEWAY_SSH_CLIENT,   /* descriptors: a guest's connection to its SSH agent, and perhaps one to the caller's */
    GATEWAY_LOGIN_ANSWER, /* login_answer (proto/login_messages.h) */

    /* To the keeper. */
    GATEWAY_TRUST,     /* gateway_trust; once, if TLS may be terminated */
    GATEWAY_NOTICE,    /* the text */
    GATEWAY_WARNING,   /* the text */
    GATEWAY_FATAL,     /* the text; the sandbox is to end */
    GATEWAY_LEARNED,   /* a rule */
    GATEWAY_OPEN,      /* a gateway_file */
    GATEWAY_LOGIN_ASK, /* login_ask */
    GATEWAY_UPDATED,
    GATEWAY_WAITING,     /* each GATEWAY_BEAT_MS, while the gateway finishes */
    GATEWAY_UNDELIVERED, /* the text: some of what the guest sent is lost */
    GATEWAY_FINISHED,
};

#define GATEWAY_BEAT_MS 1000

/* How long the gateway goes on passing on what the guest has sent. */
enum gateway_patience {
    PATIENCE_NONE,
    PATIENCE_BRIEF, /* for a guest that is being cut short */
    PATIENCE_FULL,  /* for as long as bytes still move */
};

/* The put copies `audit_fd`. After a get, the caller owns `audit_fd`. */
struct gateway_start {
    uid_t id;     /* the user id for the gateway to switch to; or 0 */
    int audit_fd; /* or -1 */
};

void gateway_start_put(struct message *out, const struct spec *spec, const struct gateway_start *start);
/* Fills a zeroed `spec`, and refuses a keeper of another version. */
int gateway_start_get(struct message *message, struct spec *spec, struct gateway_start *out, struct error *error);

/* What the keeper opens for the gateway. */
enum gateway_file {
    FILE_AUDIT,
    FILE_RESOLV_CONF,
    FILE_HOSTS,
};

#define PATH_OF_RESOLV_CONF "/etc/resolv.conf"
#define PATH_OF_HOSTS "/etc/hosts"

/* The put takes the descriptor over, and the caller of the get owns it. */
struct gateway_opened {
    enum gateway_file which;
    int fd;      /* or -1 */
    int failure; /* a negative errno, or 0 */
};

void gateway_opened_put(struct message *out, const struct gateway_opened *opened);
int gateway_opened_get(struct message *message, struct gateway_opened *out);

/* The files by which a guest's clients trust the sandbox's CA. */
enum trust_file {
    TRUST_FILE_BUNDLE,
    TRUST_FILE_CA,
    TRUST_FILE_JAVA,
    TRUST_FILE_NSS,
    TRUST_FILE_COUNT,
};

struct gateway_trust {
    struct span files[TRUST_FILE_COUNT];
};

void gateway_trust_put(struct buf *out, const struct gateway_trust *trust);
int gateway_trust_get(struct span body, struct gateway_trust *out);
