/*
 * A link to hushbox on another machine: three streams that hushbox-remote carries over ssh. The first has the records
 * below, the second the guest's channel, and the third workspace/sync/mirror.h. All that the other machine says is
 * hostile.
 */
#pragma once

#include "proto/frame_io.h"
#include "proto/helper.h"
#include "spec/spec.h"

#define REMOTE_HELPER "hushbox-remote"
/* What the far end says first, followed by its version and a line end. */
#define REMOTE_GREETING "hushbox-remote "

#define REMOTE_WORK_MAX_MS 1800000 /* for an answer that may take an image's pull, or a snapshot */
#define REMOTE_END_MAX_MS 60000    /* for any other */
#define REMOTE_MAX_NOTES 64        /* notices and warnings at a time */
#define REMOTE_MAX_RANGES 1024     /* that the far side has protected */

/* The far store names a sandbox, and a workspace's copy, by these and an id. */
#define REMOTE_SANDBOX_PREFIX "remote-"
#define REMOTE_VOLUME_PREFIX "workspace-"
/* In a named sandbox's folder: its --host, once that machine may have something of it. */
#define SSH_MARK "host"

enum remote_stream {
    REMOTE_CONTROL_STREAM,
    REMOTE_GUEST_STREAM,
    REMOTE_MIRROR_STREAM,
    REMOTE_STREAM_COUNT,
};

/* To and from the near helper (proto/helper.h). It ends with a refusal, which says what became of the connection. */
enum {
    REMOTE_CONNECT = 1, /* the URL, the spec's `caller`; fds: the streams */
    REMOTE_CONNECTED,
};

enum remote_record {
    /* Each of these is answered by REMOTE_DONE or REMOTE_REFUSED. */
    REMOTE_OPEN = 1, /* flags, id. Comes before the next two */
    REMOTE_START,    /* options, as a list of NAME=VALUE; answered by the facts */
    REMOTE_END,      /* once the guest's stream is closed; answered by why it ended, unless that was the cause. Again
                      with a byte, once all has come back: see REMOTE_RETURNS */
    REMOTE_SNAPSHOT, /* id, name */
    REMOTE_REMOVE,   /* id */

    REMOTE_DONE,
    REMOTE_REFUSED, /* this and the next two have a text */
    REMOTE_NOTICE,
    REMOTE_WARNING,
};

enum {
    REMOTE_NAMED = 1 << 0,
    REMOTE_AGAIN = 1 << 1, /* it has been started before */
    REMOTE_FLEETING = 1 << 2,
    REMOTE_WORKSPACE = 1 << 3,
    REMOTE_TRUST = 1 << 4,   /* spec_needs_trust_files() */
    REMOTE_RETURNS = 1 << 5, /* a fleeting one that has started stays, unless its changes are said to have come back */
};

/* What the far side has found out about its guest: see backend/guest.h and spec/spec.h. */
struct remote_facts {
    uint32_t uid, gid;
    int redirect_errno;
    bool has_root, has_one_id, is_pod, takes_promises, caches_writes;
    char home[PATH_MAX], folder[PATH_MAX];
    struct strv variables, image, protected;
};

void remote_facts_free(struct remote_facts *facts);
void remote_put_facts(struct buf *out, const struct remote_facts *facts);
bool remote_get_facts(struct reader *reader, struct remote_facts *out);

/* Looks past what a login script prints. `rest` gets what follows the line. */
bool remote_find_greeting(struct span text, struct span *version, struct span *rest);

struct remote {
    char peer[256]; /* for messages */
    struct helper helper;
    int fds[REMOTE_STREAM_COUNT];
    struct frame_io frame_io;
    struct strv *notices, *warnings; /* where the far side's go; borrowed */
    struct error loss;               /* empty while the link holds */
    bool ran_out_of_memory;          /* the guest, which is why it was lost */
};

#define REMOTE_INIT \
    { \
        .helper = HELPER_INIT(REMOTE_HELPER), .fds = { -1, -1, -1 }, .frame_io = FRAME_IO_INIT(-1, -1) \
    }
#define AUTO_REMOTE AUTO(remote_close)

/* Of `spec`, only `caller` is used. */
int remote_open(struct remote *remote, const char *url, const struct spec *spec, struct error *error);
/* Its two halves, for another helper. */
int remote_add_streams(struct remote *remote, struct message *request, struct error *error);
int remote_await_helper(struct remote *remote, struct message *answer, struct error *error);
void remote_close(struct remote *remote);
/* Hangs up, for good, after a failure. For -EPIPE the helper says why. */
int remote_lose(struct remote *remote, int code, struct error *error);
/* Empties `body`, which may be NULL. The answer is valid until the next call. */
int remote_ask(struct remote *remote, uint8_t type, struct buf *body, struct reader *answer, struct error *error);
/* Takes what the far side has said unasked, without waiting for the rest of a record. */
int remote_hear(struct remote *remote, struct error *error);
/* For a failure on any of its streams: if the connection has gone, the error becomes why. Returns `code`. */
int remote_explain(struct remote *remote, int code, struct error *error);
