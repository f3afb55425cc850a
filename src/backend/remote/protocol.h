/*
 * The connection to a guest on another machine. Its server is `hushbox remote`, or the agent. The server prints a
 * greeting, and backend/remote/multiplexer.h then carries three streams. All that a server says is hostile.
 *
 * On the control stream the client sends a request, and the server answers with REMOTE_DONE or REMOTE_REFUSED. The
 * requests here are those of `hushbox remote`; a backend whose server is the agent has its own. No I/O.
 */
#pragma once

#include "base/error.h"
#include "base/path.h"
#include "proto/frame.h"

/* Followed by the server's version and a line end. */
#define REMOTE_GREETING "hushbox-remote "

#define REMOTE_MAX_RANGES 1024 /* of the networks that a server says it has protected */

/* The server's store names a sandbox, and a workspace's copy, by one of these prefixes and an id. */
#define REMOTE_SANDBOX_PREFIX "remote-"
#define REMOTE_VOLUME_PREFIX "workspace-"

enum remote_stream {
    REMOTE_CONTROL_STREAM, /* the records below, framed as in proto/frame.h */
    REMOTE_GUEST_STREAM,   /* the guest's channel */
    REMOTE_SYNC_STREAM,    /* workspace/sync/server.h */
    REMOTE_STREAM_COUNT,
};

enum remote_record {
    /* Each request has a remote_request, of which only the members named beside it are used. */
    REMOTE_OPEN = 1, /* flags, id. Comes before REMOTE_START and REMOTE_END */
    REMOTE_START,    /* options; answered with remote_facts */
    REMOTE_END,      /* flags; once the guest's stream is closed. Answered with any other cause of the guest's end */
    REMOTE_SNAPSHOT, /* id, name */
    REMOTE_REMOVE,   /* id */

    REMOTE_DONE,
    REMOTE_REFUSED, /* REFUSED, NOTICE and WARNING each have a text */
    REMOTE_NOTICE,
    REMOTE_WARNING,

    REMOTE_FIRST_OWN_RECORD = 32, /* the first number for a backend's own records */
};

enum {
    REMOTE_NAMED = 1 << 0,
    REMOTE_AGAIN = 1 << 1, /* the sandbox has been started before */
    REMOTE_FLEETING = 1 << 2,
    REMOTE_WORKSPACE = 1 << 3,
    REMOTE_TRUST = 1 << 4,   /* spec_needs_trust_files() */
    REMOTE_RETURNS = 1 << 5, /* a fleeting sandbox that has started stays, until REMOTE_FETCHED */
    REMOTE_FETCHED = 1 << 6, /* in a second REMOTE_END: all of the guest's changes have come back */
};

struct remote_request {
    uint32_t flags;
    struct span id, name;
    struct strv options; /* NAME=VALUE */
};

void remote_request_free(struct remote_request *request);
void remote_put_request(struct buf *out, const struct remote_request *request);
/* The spans point into the record.  */
bool remote_get_request(struct reader *reader, struct remote_request *out);

/* What the server has found out about its guest: see backend/guest.h and spec/spec.h. */
struct remote_facts {
    char backend[32]; /* the name of the backend that confines the guest */
    uint32_t uid, gid;
    int redirect_errno;
    bool has_root, has_one_id, takes_promises, caches_writes;
    char home[PATH_MAX], folder[PATH_MAX];
    struct strv variables, image, protected;
};

void remote_facts_free(struct remote_facts *facts);
void remote_put_facts(struct buf *out, const struct remote_facts *facts);
bool remote_get_facts(struct reader *reader, struct remote_facts *out);

/* Queues REMOTE_DONE with `answer`, or for a negative `code` REMOTE_REFUSED with the error. Empties `answer`. */
void remote_put_answer(struct frame_io *frame_io, int code, struct buf *answer, const struct error *error);

/* Finds the server's greeting, past whatever a login script prints. `rest` gets what follows the greeting's line. */
bool remote_find_greeting(struct span text, struct span *version, struct span *rest);
