/* ssh's command line and environment. The user's config chooses how to reach the host, and cannot open more to it. */
#pragma once

#include "backend/ssh/url.h"
#include "base/process.h"
#include "spec/spec.h"

/* Starts ssh in a session of its own, with `fd` as its stdin and stdout. */
int ssh_run(const struct ssh_url *url, const struct spec *spec, int fd, int error_fd, struct process *out,
            struct error *error);
