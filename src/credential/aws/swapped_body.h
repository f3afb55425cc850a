/* With --secret-in NAME=body, an earlier stage changes the body, and the guest's hash of that is then wrong. */
#pragma once

#include "credential/hook.h"

bool aws_body_may_be_swapped(const struct hook_call *call);
/* Adds the call's whole body as the guest wrote it. */
void aws_body_undo_swaps(const struct hook_call *call, struct buf *out);
