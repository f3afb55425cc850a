/* `cp` into a sandbox: sends the host's files as the view would serve them. */
#pragma once

#include "workspace/cp/host_end.h"

int cp_inward(struct cp_host_end *end, struct error *error);
