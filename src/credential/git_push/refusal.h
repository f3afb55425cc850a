/* Refusing a request of git's, or of git-lfs's, in the form in which it prints the reason. */
#pragma once

#include "credential/hook.h"

/* In a request hook, in place of hook_refuse(). Any other request is refused with 403 and plain text. */
enum hook_verdict git_refuse(struct hook_call *call, const char *reason);
