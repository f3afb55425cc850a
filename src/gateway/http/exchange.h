/*
 * One request and its response, in any version of HTTP: whether it may pass, and what is changed on the way.
 *
 * An engine hands each head to request_judge() or exchange_take_response(), and obeys the verdict:
 *
 *   HOOK_PASS        Send the head on, call exchange_release(), and send the body through exchange_pass_body().
 *   HOOK_REFUSE      Send the guest exchange_make_answer(), and the server nothing more. It has been reported.
 *   HOOK_NEEDS_BODY  Give the body to exchange_pass_body(), which holds it, and at its end call exchange_resume().
 *   HOOK_WAIT        Leave the body with its sender until the engine's `resume` is called; then call exchange_resume().
 *
 * exchange_resume() gives a new verdict, about the copy of the head in `held`.
 */
#pragma once

#include "gateway/http/held.h"
#include "gateway/http/hooks.h"
#include "gateway/http/override.h"
#include "gateway/http/range.h"
#include "gateway/http/session.h"
#include "gateway/scrub/filter.h"

#define METHOD_MAX_BYTES 32

/* Starts zeroed except for `session`. Arrays of two are indexed by `of_response`. */
struct exchange {
    struct session *session;
    struct destination destination; /* in plain HTTP, each request names its own */
    /* As the guest wrote them, before any swap: for the rules and the audit, until the request is judged. */
    char method[METHOD_MAX_BYTES + 1];
    struct url_path path;
    bool is_judged; /* the rules and the hooks have passed the request */
    bool has_body[2];
    bool is_head, wants_websocket;
    struct buf upgrade; /* the protocol that the guest may switch to, if any */
    bool is_scoped;     /* a rule for methods or paths decided something */
    bool scrubs, counts_as_unscrubbed;
    bool takes_gzip;     /* the guest's Accept-Encoding had gzip */
    uint64_t url_key;    /* see request_note_scrubbed(); 0 once it has been remembered */
    bool may_write_back; /* the request writes to a URL whose content was scrubbed */
    struct range range;

    struct hooks hooks;
    struct held_message *held[2]; /* NULL for a message that streams */

    struct filter upload, download;
    struct buf hooked; /* of a response's body: what the hooks have passed, and `download` has yet to take */
    bool upload_changes_length, download_changes_length;
    bool upload_was_sized; /* the request had a Content-Length, which a swap removed */
    struct replacer *body_swap, *json_swap;
    struct replacer *own_scrubber;   /* for a signed request: finds the signature, and all that the gateway's finds */
    struct buf own_hidden, own_open; /* the signature and its spelling, which are lent to it */
    struct override_body override_body;
    struct replace_stream placeholder_search; /* searches the request's body, if `replacer` is set */

    unsigned refusal_status;
    struct buf refusal; /* the text for the guest */
};

/* Frees what the exchange holds, and leaves it ready for the session's next request. */
void exchange_reset(struct exchange *exchange);

/* Changes `head` into what is to be sent on, and removes Content-Length where the filter may change the length. */
enum hook_verdict exchange_take_response(struct exchange *exchange, struct http_head *head, bool has_body);
void exchange_take_trailers(struct exchange *exchange, struct http_head *trailers, bool of_response);

enum hook_verdict exchange_resume(struct exchange *exchange, bool of_response);

/* The held message, which is made from `head` if there is none yet. NULL without memory. */
struct held_message *exchange_hold(struct exchange *exchange, bool of_response, const struct http_head *head);
/* Returns true once, if the engine must now send the guest 100 Continue. */
bool exchange_take_expectation(struct exchange *exchange);
/*
 * The head has been sent on, and a held copy of it may be freed. Returns whether a held body follows, which
 * exchange_pass_body() gives out though it has no input.
 */
bool exchange_release(struct exchange *exchange, bool of_response);
/* How much of a request would still go to the server if the guest sent no more. A head that waits counts as a byte. */
size_t exchange_count_held(const struct exchange *exchange);

/* Whether the message's head has come, and has not been sent on. */
static inline bool exchange_is_held(const struct exchange *exchange, bool of_response)
{
    return exchange->held[of_response] && exchange->held[of_response]->stage != HELD_RELEASED;
}

static inline bool exchange_wants_body(const struct exchange *exchange, bool of_response)
{
    return exchange->held[of_response] && exchange->held[of_response]->stage == HELD_READING;
}

/*
 * Works as filter_run(), or with a NULL `in` as filter_finish(). -EPERM is a refusal that has been reported: it becomes
 * the guest's response if none has begun, and otherwise the body is cut.
 */
int exchange_pass_body(struct exchange *exchange, bool of_response, struct span *in, struct buf *out);

/* Whether the request may yet be refused for what its body has. */
static inline bool exchange_checks_upload(const struct exchange *exchange)
{
    return override_body_is_searched(&exchange->override_body) || exchange->placeholder_search.replacer;
}

/* Makes the response after a HOOK_REFUSE, without the fields that frame it. `head` is yet to be initialised. */
void exchange_make_answer(struct exchange *exchange, struct http_head *head, struct buf *body);

/* For a message that an engine cannot read. Both report `reason`, set the refusal, and return HOOK_REFUSE. */
enum hook_verdict exchange_refuse_request(struct exchange *exchange, unsigned status, const char *reason);
enum hook_verdict exchange_refuse_response(struct exchange *exchange, const char *reason);

#define REASON_HEAD_TOO_LARGE "its headers are past the limit of 128 KiB or 512 fields"
#define REASON_BODY_CUT "the rest of its body is malformed, so it was cut"
#define REASON_NO_MEMORY "the gateway is short of memory"
