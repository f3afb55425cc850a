/* Opens files for the gateway, which can open none: the audit file after a rotation, and the host's DNS settings. */
#pragma once

#include "keeper/sandbox.h"

/*
 * Makes `audit_fd` the file that --audit names now. If it cannot, it says so, keeps the old one, and returns a negative
 * errno.
 */
int gateway_files_follow_audit(struct sandbox *sandbox);
/* Answers a GATEWAY_OPEN. */
void gateway_files_open(struct sandbox *sandbox, struct span request);
