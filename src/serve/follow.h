/* Follows a command for a caller that is not at its streams. */
#pragma once

#include "serve/service.h"

/* Both functions feed a process the call's `stdin`, follow the process to its end, and free the process. */

/* The call's result gets exit_code, reason, stdout, stderr and truncated. */
int follow_gather(struct tenant_call *call, struct hushbox_process *process);
/* Writes lines of JSON to `fd`, as things happen. */
void follow_stream(struct tenant_call *call, struct hushbox_process *process, int fd);
