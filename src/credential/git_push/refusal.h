/* Refusing a request of git's, or of git-lfs's, in the form in which it prints the reason. */
#pragma once

#include "credential/git_push/commands.h"
#include "credential/hook.h"

/* In a request hook, in place of hook_refuse(). Any other request is refused with 403 and plain text. */
enum hook_verdict git_refuse(struct hook_call *call, const char *reason);

/*
 * These three make the answer to a push whose commands were read, in the form that its capabilities ask for. If it
 * asked for no report, they make none. `failure` is NULL, or a reason that is about no single ref.
 */
void git_report_begin(struct hook_call *call, const struct push_commands *commands, const char *failure);
void git_report_add(struct hook_call *call, const struct push_commands *commands, struct span ref, const char *reason);
void git_report_end(struct hook_call *call, const struct push_commands *commands);
