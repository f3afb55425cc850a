/* One request and its response, in any version of HTTP: whether it may pass, and what is changed on the way. */
#pragma once

#include "gateway/http/head.h"
#include "gateway/http/override.h"
#include "gateway/http/range.h"
#include "gateway/http/session.h"
#include "gateway/scrub/filter.h"

/* Zeroed but for `session`. */
struct exchange {
    struct session *session;
    struct destination destination; /* in plain HTTP, each request names its own */
    bool is_head, wants_websocket;
    struct buf upgrade; /* the protocol that the guest may switch to, if any */
    bool is_scoped;     /* a rule for methods or paths decided something */
    bool scrubs, counts_as_unscrubbed;
    bool takes_gzip;  /* the guest said so */
    uint64_t url_key; /* see write_back.h; 0 once it has been remembered */
    struct range range;

    struct filter upload, download;
    bool upload_changes_length, download_changes_length;
    struct replacer *body_swap, *json_swap;
    struct override_body override_body;
    struct replace_stream placeholder_search; /* in the request's body, if it has a replacer */

    struct buf refusal; /* the text for the guest */
};

/* Leaves it ready for the session's next request. */
void exchange_reset(struct exchange *exchange);

/*
 * Both return 0, with `head` changed into what is to be sent on, or the status of a refusal, which has been reported.
 * They remove Content-Length where the filter may change the length.
 */
unsigned exchange_take_request(struct exchange *exchange, struct http_head *head, bool has_body);
unsigned exchange_take_response(struct exchange *exchange, struct http_head *head, bool has_body);
void exchange_take_trailers(struct exchange *exchange, struct http_head *trailers, bool of_response);

/*
 * As filter_run(), or with a NULL `in` as filter_finish(). -EPERM is a refusal that has been reported: the body is to
 * be cut, and for a request the answer is 403.
 */
int exchange_pass_body(struct exchange *exchange, bool of_response, struct span *in, struct buf *out);

/* Whether the request may yet be refused for what its body has. */
static inline bool exchange_checks_upload(const struct exchange *exchange)
{
    return override_body_is_searched(&exchange->override_body) || exchange->placeholder_search.replacer;
}

void exchange_note_scrubbed(struct exchange *exchange);

/* For what an engine cannot read. Each reports it, and returns the status to answer with. */
unsigned exchange_refuse_request(struct exchange *exchange, unsigned status, const char *reason);
unsigned exchange_refuse_response(struct exchange *exchange, const char *reason);

#define REASON_HEAD_TOO_LARGE "its headers are past the limit of 128 KiB or 512 fields"
#define REASON_BODY_CUT "the rest of its body is malformed, so it was cut"
#define REASON_NO_MEMORY "the gateway is short of memory"
