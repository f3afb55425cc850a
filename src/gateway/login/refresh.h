/*
 * The gateway's side of each --login file: asking the keeper to read it again, and refreshing its tokens.
 *
 * A refresh token works once, so a refresh is the gateway's own: it goes on, and is saved, whatever becomes of the
 * exchanges that wait for it.
 *
 *   lock -- does the file have a token that this guest has not had? -- yes ------------------- unlock -- answer
 *                       \-- no: request -- granted -------------------------------------- save, unlock -- answer
 *                                  \-- refused: has the host's tool refreshed meanwhile? then request once more
 */
#pragma once

#include "credential/hook.h"
#include "credential/login/oauth.h"
#include "gateway/destination.h"

/* An exchange that waits. Set `call`, and zero the rest. */
struct login_waiter {
    LIST_ENTRY(login_waiter) entry;
    struct hook_call *call;
    bool is_listed, awaits_refresh;
    /* When the call is resumed: 0 if the request may go on; or else the status of `text`, an answer or a refusal. */
    unsigned status;
    bool is_refusal;
    struct buf text;
};

/* Called at the start and after each update, since the guest has had a login's first tokens. */
void refresh_meet_logins(struct gateway *gateway);
void refresh_take_answer(struct span body);
/* As report_fatal(), but returns while a refresh is under way: a guest must not be able to cut one short. */
void refresh_end_sandbox(const char *why);

/* Each resumes the waiter's call when it is done, unless it returns false for want of memory. */
bool refresh_await_reading(struct login_waiter *waiter);
/* Takes over `wish`. */
bool refresh_await_tokens(struct login_waiter *waiter, const struct destination *destination, struct oauth_wish *wish);
void refresh_leave(struct login_waiter *waiter);

/* Identifies a login's access token. */
uint64_t refresh_token_version(const struct spec_secret *secret);
/* A server has refused the access token of that version, so it is no answer to a refresh. */
void refresh_note_refusal(const struct spec_secret *secret, uint64_t version);
