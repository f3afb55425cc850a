/*
 * The client's end of backend/remote/protocol.h. A helper of the backend's makes the connection and relays the
 * streams. When the connection ends, so does the helper, with a refusal that says why.
 */
#pragma once

#include "backend/remote/protocol.h"
#include "proto/helper.h"

#define REMOTE_WORK_MAX_MS 1800000 /* for an answer that may take an image's pull, or a snapshot */
#define REMOTE_END_MAX_MS 60000    /* for any other answer */
#define REMOTE_MAX_NOTES 64        /* notices and warnings at a time */

struct remote {
    char peer[256]; /* what messages call the other machine */
    struct helper helper;
    int fds[REMOTE_STREAM_COUNT];
    struct strv *notices, *warnings; /* where the server's notices and warnings go; borrowed, or NULL */

    /* These change as the connection is used, and so are all in remote_put_progress(). */
    struct frame_io frame_io;
    struct error loss;      /* empty while the connection holds */
    bool ran_out_of_memory; /* the connection was lost because the guest ran out of memory */
};

#define REMOTE_INIT(program) \
    { \
        .helper = HELPER_INIT(program), .fds = { -1, -1, -1 }, .frame_io = FRAME_IO_INIT(-1, -1) \
    }
#define AUTO_REMOTE AUTO(remote_close)

/* Makes the streams, and adds the helper's ends of them to the request that will start the helper. */
int remote_add_streams(struct remote *remote, struct message *request, struct error *error);
/* The helper's next message. The hang-up of `frame_io.cancel_fd` ends the wait. */
int remote_await_helper(struct remote *remote, struct message *answer, struct error *error);
void remote_close(struct remote *remote);
/* Closes the connection for good after a failure, and records the cause. For -EPIPE, the helper gives the cause. */
int remote_lose(struct remote *remote, int code, struct error *error);
/* Sends a request and waits for the answer, which is valid until the next call. Empties `body`, which may be NULL. */
int remote_ask(struct remote *remote, uint8_t type, struct buf *body, struct reader *answer, struct error *error);
/* remote_ask(), for a request to `hushbox remote`. */
int remote_ask_hushbox(struct remote *remote, enum remote_record type, const struct remote_request *request,
                       struct reader *answer, struct error *error);
/* Takes what the server has said unasked, without waiting for the rest of a record. */
int remote_hear(struct remote *remote, struct error *error);
/* Returns `code`. If that is a failure and the connection has gone, `error` is replaced by the cause of the loss. */
int remote_explain(struct remote *remote, int code, struct error *error);

/* For a job that has had the connection: hands back what it has read ahead, and what it knows of a loss. */
void remote_put_progress(struct buf *out, const struct remote *remote);
void remote_get_progress(struct reader *reader, struct remote *remote);

/* The main() of hushbox-remote on the client's machine, from the backend that reaches `hushbox remote`. */
int remote_client_main(void);
