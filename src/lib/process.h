/* The public struct hushbox_process: a running command, as its caller holds it. */
#pragma once

#include "lib/launch.h"

/* Runs the handle's command in a running sandbox. On success, `*out` has taken over `launch`. */
int process_exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, struct launch *launch,
                 struct hushbox_process **out, struct error *error);
