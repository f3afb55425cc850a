/* Puts the guest's versions of the --login files in place, which takes a command's home folder and its user. */
#pragma once

#include "base/strv.h"

/*
 * Runs in the command's process, as trust_prepare_command() does. Each version of a file is written once for each start
 * of the sandbox, so what a tool saves there stays until the host's file changes. A failure is told on stderr.
 */
void logins_prepare_command(const struct strv *environment);
