/*
 * The last step to a guest's trust in the sandbox's CA, for what only shows where a command starts: its home folder,
 * its Java, and the CA files that its own variables name.
 */
#pragma once

#include "base/strv.h"

/*
 * Runs in the command's process, as its user and in its folder, so it can reach nothing that the command could not.
 * Does nothing in a sandbox without a CA. What fails leaves a client that refuses the gateway, which then says so.
 */
void trust_prepare_command(struct strv *environment);
