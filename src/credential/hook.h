/*
 * A kind of credential's part in the gateway: one hook for requests and one for replies, in any version of HTTP.
 *
 * The request hook runs for each secret whose targets cover the request, once the server is verified, the rules have
 * allowed the request and the gateway has made its own changes to the head. The reply hook runs for the same secrets on
 * the final response, before that is scrubbed. Nothing of a message goes on until every hook has passed it.
 *
 * A hook never blocks. It returns a verdict, and is called again when what it lacked is there. Meanwhile the guest may
 * cancel the exchange, or a limit of gateway/limits.h may end it; the hook then hears only of `free_state`.
 */
#pragma once

#include "net/http_head.h"
#include "spec/spec.h"

enum hook_verdict {
    HOOK_PASS,
    HOOK_REFUSE,     /* by hook_refuse() */
    HOOK_NEEDS_BODY, /* only while `body` is NULL */
    HOOK_WAIT,       /* until the kind calls `resume` */
};

/* The state of one secret's hooks in one exchange. The struct keeps its address until `free_state`. */
struct hook_call {
    /* These three are valid only while a hook runs: an update replaces the spec, and a head moves when it is held. */
    const struct spec_secret *secret;
    struct http_head *head; /* the hook may change it */
    /*
     * NULL until a hook has returned HOOK_NEEDS_BODY; empty if the message has no body. The body is whole, and a
     * request's has had its swaps. With `has_body` the hook may change it, and the gateway corrects Content-Length.
     */
    struct buf *body;
    bool has_body;
    bool opens_websocket;

    struct event_base *loop; /* for what the hook waits on */
    const struct hook_services *gateway;

    /* The hook sets the remaining fields. */
    void *state;
    bool used_secret; /* the audit names the secret */
    unsigned status;
    const char *reason;
};

/* What a hook may ask of the gateway. */
struct hook_services {
    /* Ends a wait. The hook is called again from the event loop, never from inside this call. */
    void (*resume)(struct hook_call *call);
    /*
     * Replaces `from` with `to` as the request's body or WebSocket messages stream past, so not while a body is held.
     * With `in_json` the swap is for WebSocket messages that are JSON. After a failure the request is refused.
     */
    void (*swap_in_stream)(struct hook_call *call, struct span from, struct span to, bool in_json);
    /* Gives the user a line, once. `text` must not contain a secret's value. */
    void (*notice)(struct hook_call *call, const char *text);
};

/* Any member may be NULL. A hook that runs out of memory sets `head->scratch.failed`, and the message is refused. */
struct credential_hooks {
    /* Whether a head has the secret's placeholder. Asked of requests that the secret is not for, to notice misuse. */
    bool (*is_mentioned)(const struct spec_secret *secret, const struct http_head *head);
    enum hook_verdict (*request)(struct hook_call *call);
    enum hook_verdict (*reply)(struct hook_call *call);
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

#define CREDENTIAL_DECLARE_HOOKS(name, ...) extern const struct credential_hooks name##_hooks;
#define CREDENTIAL_HAS_NO_HOOKS(name, ...)
SECRET_KINDS(CREDENTIAL_DECLARE_HOOKS, CREDENTIAL_HAS_NO_HOOKS)

/* NULL for a kind whose value the guest holds. */
const struct credential_hooks *credential_hooks_of(const struct spec_secret *secret);
