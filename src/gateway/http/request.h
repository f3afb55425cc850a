/* Judges a request's head: its identity, the policy, and then the credentials' hooks. exchange.h has the verdicts. */
#pragma once

#include "gateway/http/exchange.h"

/* Changes `head` into what is to be sent on, and removes Content-Length where the swap may change the length. */
enum hook_verdict request_judge(struct exchange *exchange, struct http_head *head, bool has_body);
/* The request's half of exchange_resume(): judges a held request again, and runs the remaining hooks. */
enum hook_verdict request_resume(struct exchange *exchange, struct http_head *head);

/*
 * A guest that reads a document, edits it and writes it back would store the placeholder over the real value that was
 * scrubbed from it. So the URLs of scrubbed responses are remembered, and what is written to them is searched.
 */
void request_note_scrubbed(struct exchange *exchange);
#define REASON_WRITE_BACK \
    "it has a placeholder, and would store that over the real value that was scrubbed from this URL; leave that " \
    "field out, or have it swapped with --secret-in NAME=body"
