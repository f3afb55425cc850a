/* Runs the stages of credential/hook.h for one exchange, one after another, and serves what they ask for. */
#pragma once

#include "credential/hook.h"

struct exchange;

/* One stage, for one secret whose targets cover the request or, if it guards, for none. */
struct bound_hook {
    struct hook_call call; /* first, so that a service can cast its hook_call to the bound_hook */
    struct bound_hook *next;
    struct exchange *exchange;
    const struct credential_hooks *stage;
    const char *name; /* in the exchange's `bound`; NULL for a guard */
    bool filters[2];  /* indexed by `of_response` */
    struct decoder *decoder;
};

enum hooks_state {
    HOOKS_RUNNING,
    HOOKS_WAITING,
    HOOKS_RESUMED,
    HOOKS_TIMED_OUT,
};

/* The hooks of one exchange. Zeroed, there are none. */
struct hooks {
    struct strv bound, used; /* names of secrets */
    struct bound_hook *first;
    struct bound_hook *due; /* the first hook that has not passed the message yet */
    enum hooks_state state;
    struct event *timer;
    bool filters[2]; /* some hook does */
    bool keeps_dots; /* likewise */
    bool forbids_swaps;
    bool has_overgrown_body; /* a swap would take the held request past its limit */
    /* Set with HOOK_REFUSE or HOOK_ANSWER, for the caller to report. */
    unsigned status;
    const char *reason;
    struct hook_answer *answer; /* NULL unless the hook made one */
};

/*
 * Lines up the stages for the secrets in `bound`, and lets each inspect the head. Returns whether one will sign the
 * request. Without memory, sets `head->scratch.failed`.
 */
bool hooks_begin(struct exchange *exchange, struct http_head *head);
/* Whether a secret of the exchange has been revoked, or has changed its kind. */
bool hooks_lost_secret(const struct exchange *exchange);
/* Runs the hooks from `due` on. With HOOK_NEEDS_BODY or HOOK_WAIT, the exchange holds the message. */
enum hook_verdict hooks_run(struct exchange *exchange, bool of_response, struct http_head *head);
/* Passes a piece of a body through the hooks that filter it. Returns 0, -ENOMEM, or -EPERM for a hook's refusal. */
int hooks_pass_body(struct exchange *exchange, bool of_response, struct span in, bool is_last, struct buf *out);
/* A request's body has been through its filters, and must not go through them again. */
void hooks_end_upload(struct hooks *hooks);
void hooks_free(struct hooks *hooks);

#define REASON_REVOKED "its secret was revoked or narrowed meanwhile"
