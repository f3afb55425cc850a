/* Makes a command trust the sandbox's CA in the places that are known only when the command starts: its home folder,
 * its Java, and the CA files that its own variables name. */
#pragma once

#include "base/strv.h"

/*
 * Runs in the command's process, as its user and in its folder, so it can reach nothing that the command could not.
 * Does nothing in a sandbox without a CA. After a failure, a client refuses the gateway's certificate, which the
 * gateway reports.
 */
void trust_prepare_command(struct strv *environment);
