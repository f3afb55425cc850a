/*
 * An upload as a POST form, which has its signature in the body. It is not signed anew, and is found only so that it
 * can be refused with the reason.
 */
#pragma once

#include "credential/hook.h"

/* Whether the request's body is worth the search. */
bool aws_form_may_be_signed(const struct hook_call *call);
/*
 * Takes the body's next bytes, and returns whether they show a signature. That comes before the file, so the server has
 * acted on nothing. `tail` starts empty, and keeps what must be searched again.
 */
bool aws_form_is_signed(const struct hook_call *call, struct buf *tail, struct span in);
