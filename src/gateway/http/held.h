/* A request or a response that is not sent on yet: a copy of its head and, if needed, its whole body. */
#pragma once

#include "net/http_head.h"

enum held_stage {
    HELD_HEAD,    /* the body, if there is one, stays with its sender */
    HELD_READING, /* the body is being collected */
    HELD_WHOLE,
    HELD_RELEASED, /* the head has gone on, and the body is following */
};

struct held_message {
    enum held_stage stage;
    struct buf body;
    size_t max_bytes;
    bool is_for_hook;     /* then the body counts toward LIMIT_HELD_BYTES */
    bool is_sized;        /* the sender gave a Content-Length, so the receiver gets one */
    bool owes_continue;   /* the guest waits for 100 Continue before it sends the body */
    size_t counted_bytes; /* the body's share of LIMIT_HELD_BYTES */
    struct buf head_text;
    struct http_head head;
};

/* NULL without memory. */
struct held_message *held_new(const struct http_head *head);
/* Frees `*held`, which may be NULL, and leaves it NULL. */
void held_drop(struct held_message **held);

/* Starts collecting the body. The server has no head yet and cannot answer Expect, so `owes_continue` replaces it. */
void held_read_body(struct held_message *held, size_t max_bytes);
/* Call after the body has grown. Returns 0, -EFBIG past `max_bytes`, or -ENOBUFS past LIMIT_HELD_BYTES. */
int held_check_size(struct held_message *held);
/* Sets Content-Length to the length of the whole body, if the sender gave that field. */
void held_correct_length(struct held_message *held);

#define REASON_HELD_TOO_LARGE "a credential needs its body whole, and that is past the limit of 32 MiB"
#define REASON_HELD_TOO_MUCH "a credential needs its body whole, and too many others are held; send fewer at once"
