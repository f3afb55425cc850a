/*
 * A link to hushbox on another machine: three streams that hushbox-remote carries over ssh. The first has the records
 * below, the second the guest's channel, and the third workspace/sync/mirror.h. All that the other machine says is hostile.
 */
#pragma once

#include "proto/helper.h"
#include "proto/frame_io.h"
#include "spec/spec.h"

#define LINK_HELPER "hushbox-remote"
/* What the far end says first, followed by its version and a line end. */
#define LINK_GREETING "hushbox-remote "

#define LINK_WORK_MAX_MS 1800000 /* for an answer that may take an image's pull, or a snapshot */
#define LINK_END_MAX_MS 60000    /* for any other */
#define LINK_MAX_NOTES 64        /* notices and warnings at a time */
#define LINK_MAX_RANGES 1024     /* that the far side has protected */

/* The far store names a sandbox, and a workspace's copy, by these and an id. */
#define LINK_SANDBOX_PREFIX "remote-"
#define LINK_VOLUME_PREFIX "workspace-"
/* In a named sandbox's folder: its --host, once that machine may have something of it. */
#define LINK_MARK "host"

enum link_stream {
    REMOTE_CONTROL,
    LINK_GUEST,
    LINK_MIRROR,
    LINK_STREAM_COUNT,
};

/* To and from the near helper (proto/helper.h). It ends with a refusal, which says what became of the connection. */
enum {
    LINK_CONNECT = 1, /* the URL, the spec's `caller`; fds: the streams */
    LINK_CONNECTED,
};

enum link_record {
    /* Each of these is answered by LINK_DONE or LINK_REFUSED. */
    LINK_OPEN = 1, /* flags, id. Comes before the next two */
    LINK_START,    /* options, as a list of NAME=VALUE; answered by the facts */
    LINK_END,      /* once the guest's stream is closed; answered by why it ended, unless that was the cause. Again
                      with a byte, once all has come back: see LINK_RETURNS */
    LINK_SNAPSHOT, /* id, name */
    LINK_REMOVE,   /* id */

    LINK_DONE,
    LINK_REFUSED, /* this and the next two have a text */
    LINK_NOTICE,
    LINK_WARNING,
};

enum {
    LINK_NAMED = 1 << 0,
    LINK_AGAIN = 1 << 1, /* it has been started before */
    LINK_FLEETING = 1 << 2,
    LINK_WORKSPACE = 1 << 3,
    LINK_TRUST = 1 << 4,   /* spec_needs_trust_files() */
    LINK_RETURNS = 1 << 5, /* a fleeting one that has started stays, unless its changes are said to have come back */
};

/* What the far side has found out about its guest: see backend/guest.h and spec/spec.h. */
struct link_facts {
    uint32_t uid, gid;
    int redirect_errno;
    bool has_root, has_one_id, is_pod, takes_promises, caches_writes;
    char home[PATH_MAX], folder[PATH_MAX];
    struct strv variables, image, protected;
};

void link_facts_free(struct link_facts *facts);
void link_put_facts(struct buf *out, const struct link_facts *facts);
bool link_get_facts(struct reader *reader, struct link_facts *out);

/* Looks past what a login script prints. `rest` gets what follows the line. */
bool link_find_greeting(struct span text, struct span *version, struct span *rest);

struct link {
    char host[256];
    struct helper helper;
    int fds[LINK_STREAM_COUNT];
    struct frame_io frame_io;
    struct strv *notices, *warnings; /* where the far side's go; borrowed */
    struct error loss;               /* empty while the link holds */
    bool ran_out_of_memory;          /* the guest, which is why it was lost */
};

#define LINK_INIT \
    { \
        .helper = HELPER_INIT(LINK_HELPER), .fds = { -1, -1, -1 }, .frame_io = FRAME_IO_INIT(-1, -1) \
    }
#define AUTO_LINK AUTO(link_close)

/* Of `spec`, only `caller` is used. */
int link_open(struct link *link, const char *url, const struct spec *spec, struct error *error);
/* Its two halves, for another helper. */
int link_add_streams(struct link *link, struct message *request, struct error *error);
int link_await_helper(struct link *link, struct message *answer, struct error *error);
void link_close(struct link *link);
/* Hangs up, for good, after a failure. For -EPIPE the helper says why. */
int link_lose(struct link *link, int code, struct error *error);
/* Empties `body`, which may be NULL. The answer is valid until the next call. */
int link_ask(struct link *link, uint8_t type, struct buf *body, struct reader *answer, struct error *error);
/* Takes what the far side has said unasked, without waiting for the rest of a record. */
int link_hear(struct link *link, struct error *error);
/* For a failure on any of its streams: if the connection has gone, the error becomes why. Returns `code`. */
int link_explain(struct link *link, int code, struct error *error);
