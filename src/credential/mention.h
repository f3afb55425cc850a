/* Finds a secret's placeholders in a request, in every form that some stage of hook.h would swap. */
#pragma once

#include "credential/hook.h"

bool credential_is_mentioned(const struct spec_secret *secret, const struct http_head *head);
