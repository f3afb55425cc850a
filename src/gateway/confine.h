#pragma once

#include "base/error.h"

#include <sys/types.h>

/*
 * Gives up root, and every system call except those that serve sockets. The gateway can then open no file, start no
 * program, map no code and reach no Unix socket; the keeper opens the few files that the gateway needs later. A nonzero
 * `id` becomes the gateway's user and group.
 */
int gateway_confine(uid_t id, struct error *error);
