#pragma once

#include "base/error.h"

#include <sys/types.h>

/*
 * Gives up root, and every system call but those of serving sockets. It can then open no file, start no program, map no
 * code and reach no Unix socket. The keeper opens the few files that it comes to need.
 * Unless `id` is 0, it takes that as its user and group.
 */
int gateway_confine(uid_t id, struct error *error);
