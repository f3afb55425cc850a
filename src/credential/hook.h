/*
 * What credentials do in the gateway, in any version of HTTP: a table of stages, which hook.c lists.
 *
 * A stage's request hook runs once the server is verified, the rules have allowed the request and the gateway has made
 * its own changes to the head. Its reply hook runs on the final response, before that is scrubbed. Nothing of a message
 * goes on until every hook has passed it.
 *
 * A hook never blocks. It returns a verdict, and is called again when what it lacked is there. Meanwhile the guest may
 * cancel the exchange, or a limit of gateway/limits.h may end it; the hook then hears only of `free_state`.
 */
#pragma once

#include "net/http_head.h"
#include "spec/secret_value.h"

enum hook_verdict {
    HOOK_PASS,
    HOOK_REFUSE,     /* by hook_refuse() */
    HOOK_NEEDS_BODY, /* only while `body` is NULL */
    HOOK_WAIT,       /* until the stage calls `resume` */
    HOOK_ANSWER,     /* the request is allowed, and the guest gets `status` and `answer` in place of the server's */
};

/* A response of the stage's own making, as a refusal in the form that the client shows to its user. It is scrubbed. */
struct hook_answer {
    struct strv fields; /* "name: value", with the name in lower case. Without any, a refusal is plain text */
    struct buf body;
};

/* The state of one stage, for one secret, in one exchange. The struct keeps its address until `free_state`. */
struct hook_call {
    const struct spec *spec;
    const struct strv *bound; /* the names of the secrets whose targets cover the request */
    const struct strv *used;  /* of those, the ones that earlier hooks have used */

    /* These four are valid only while a hook runs: an update replaces the spec, and a head moves when it is held. */
    const struct spec_secret *secret; /* NULL for a stage that `guards`, and in `pass_body` */
    const struct query *query;        /* the destination and the method; the path too, for a request */
    struct http_head *head;           /* the hook may change it */
    /*
     * NULL until a hook has returned HOOK_NEEDS_BODY; empty if the message has no body. The body is whole, and a
     * request's has had earlier swaps. With `has_body` the hook may change it, and the gateway corrects Content-Length.
     */
    struct buf *body;
    bool has_body;
    bool is_tls, opens_websocket;

    struct event_base *loop; /* for what the hook waits on */
    const struct hook_services *gateway;

    /* The hook sets the remaining fields. */
    void *state;
    bool used_secret; /* the audit names the secret */
    bool signs;       /* in `inspect`: the request will be signed anew, so the gateway may change signed fields */
    bool keeps_dots;  /* in `inspect`: "." and ".." in the path are part of a name, as in the key of an object */
    unsigned status;
    const char *reason;
    struct hook_answer answer;
};

/* A field of a line in the audit file. */
struct hook_fact {
    const char *name;
    struct span text;
};

/* What a hook may ask of the gateway. */
struct hook_services {
    /* Ends a wait, even one that is about to begin. The hook is called again from the event loop. */
    void (*resume)(struct hook_call *call);
    /*
     * Replaces `from` with `to` as the request's body or WebSocket messages stream past, or at once in a held body.
     * With `in_json` the swap is for WebSocket messages that are JSON. After a failure the request is refused.
     */
    void (*swap_in_stream)(struct hook_call *call, struct span from, struct span to, bool in_json);
    /*
     * Has the message's body stream through the stage's `pass_body`: a request's after its swaps, and a response's
     * before it is scrubbed. Only a response's length may change, and only with `changes_length`.
     */
    void (*filter_body)(struct hook_call *call, bool changes_length);
    /* Has the response scrubbed of something that was made from a secret for this request, such as its signature. */
    void (*scrub_from_reply)(struct hook_call *call, struct span from, struct span to);
    /* As `used_secret`, for a stage that `guards`: adds some of `bound`, separated by spaces, to `used`. */
    void (*note_use)(struct hook_call *call, const char *names);
    /* Has the request's body go on as the guest wrote it, whatever later stages ask of `swap_in_stream`. */
    void (*forbid_swaps_in_body)(struct hook_call *call);
    /*
     * Adds a line about the request's destination to the audit, as a denial unless `refusal` is NULL. Returns false if
     * the line is lost, and what it records must then not happen. No fact may contain a secret's value.
     */
    bool (*audit)(struct hook_call *call, const char *event, const char *refusal, const struct hook_fact *facts,
                  size_t count);
    /*
     * Prepares `decode` for the message's Content-Encoding. Returns 0, -ENOTSUP for one that the gateway cannot read,
     * or -ENOMEM. `decode` takes from `in`, adds a bounded piece, and returns 1 if more may come without input, 0,
     * -EBADMSG or -ENOMEM.
     */
    int (*begin_decoding)(struct hook_call *call);
    int (*decode)(struct hook_call *call, struct span *in, struct buf *out);
    /* Gives the user a line, once. `text` must not contain a secret's value. */
    void (*notice)(struct hook_call *call, const char *text);
};

/*
 * A stage has `serves` or `guards`, and any other member may be NULL. A hook that runs out of memory sets
 * `head->scratch.failed`, and the message is refused.
 */
struct credential_hooks {
    /* Whether the stage runs for a secret, in the requests that the secret's targets cover. Those are all in TLS. */
    bool (*serves)(const struct spec_secret *secret);
    /* Whether the stage runs once for every request that is read, in plain HTTP too. */
    bool (*guards)(const struct spec *spec);

    /* Whether a head has a placeholder of the secret's. Asked of requests that it is not for, to notice misuse. */
    bool (*is_mentioned)(const struct spec_secret *secret, const struct http_head *head);
    /* Sees the request's head as the guest wrote it, before the gateway or any hook changes it. Changes nothing. */
    void (*inspect)(struct hook_call *call);
    enum hook_verdict (*request)(struct hook_call *call);
    enum hook_verdict (*reply)(struct hook_call *call);
    /*
     * After `filter_body`: takes all of `in`, and adds what is to go on. `is_last` comes with a body's proper end.
     * Returns HOOK_PASS or HOOK_REFUSE. After a refusal the server's request is cut, and the guest gets the refusal
     * unless a response has begun.
     */
    enum hook_verdict (*pass_body)(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out);
    /* Called when an exchange that has a `state` ends, in any way. Must cancel whatever would call `resume`. */
    void (*free_state)(void *state);
};

/* The guest, the user and the audit see `reason`, so it must have no secret. It is a constant, or lies in `state`. */
static inline enum hook_verdict hook_refuse(struct hook_call *call, unsigned status, const char *reason)
{
    call->status = status;
    call->reason = reason;
    return HOOK_REFUSE;
}

/* The stages in order, and then NULL. */
const struct credential_hooks *credential_hooks_at(size_t index);
