/*
 * `cp` out of a sandbox: writes what the view would let through. A control file, and a file for which the guest gets a
 * stand-in, is written only if it is, or lies in, the very entry that the user named.
 */
#pragma once

#include "workspace/cp/host_end.h"

int cp_outward(struct cp_host_end *end, struct error *error);
