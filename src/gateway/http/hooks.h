/* Runs the hooks of credential/hook.h for one exchange, one secret after another, and serves what they ask for. */
#pragma once

#include "credential/hook.h"

struct exchange;

/* A secret whose targets cover the request. */
struct bound_secret {
    struct hook_call call; /* first, so that a service can cast its hook_call to the bound_secret */
    struct bound_secret *next;
    struct exchange *exchange;
    const struct credential_hooks *hooks;
    char name[];
};

enum hooks_state {
    HOOKS_RUNNING,
    HOOKS_WAITING,
    HOOKS_RESUMED,
    HOOKS_TIMED_OUT,
};

/* The secrets of one exchange. Zeroed, there are none. */
struct hooks {
    struct bound_secret *first;
    struct bound_secret *due; /* the first secret whose hook has not passed the message yet */
    enum hooks_state state;
    struct event *timer;
    /* Set with HOOK_REFUSE, for the caller to report. */
    unsigned status;
    const char *reason;
};

/* Adds a secret to the exchange's hooks. False without memory. */
bool hooks_bind(struct exchange *exchange, const struct spec_secret *secret, const struct credential_hooks *functions);
/* Looks `call.secret` up again, as an update may have replaced the spec. False if the secret was revoked. */
bool hooks_find_secret(struct bound_secret *bound);
/* Runs the hooks from `due` on. With HOOK_NEEDS_BODY or HOOK_WAIT, the exchange holds the message. */
enum hook_verdict hooks_run(struct exchange *exchange, bool of_response, struct http_head *head);
void hooks_free(struct hooks *hooks);

#define REASON_REVOKED "its secret was revoked or narrowed meanwhile"
