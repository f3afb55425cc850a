/* Errors in AWS's forms: those that the gateway makes, and what it takes out of a server's. */
#pragma once

#include "credential/aws/claim.h"
#include "credential/hook.h"

/* Each protocol has its own, and a client shows no message that is in another. */
enum aws_error_form {
    AWS_ERROR_S3,
    AWS_ERROR_EC2,
    AWS_ERROR_QUERY,
    AWS_ERROR_JSON,
};

enum aws_error_form aws_error_form_of(const struct http_head *request, const struct aws_claim *claim);
/* As hook_refuse(), with a code that no client retries. `reason` must need no escape in XML or JSON. */
enum hook_verdict aws_refuse(struct hook_call *call, enum aws_error_form form, const char *reason);

/*
 * S3 quotes what it expected to be signed, session token and all, and then again as hex with a space after each byte,
 * which the scrubber does not read. Empties each element of that second kind.
 */
void aws_error_drop_bytes(struct buf *body);
