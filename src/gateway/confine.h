#pragma once

#include "base/error.h"

#include <sys/types.h>

/*
 * Gives up root, every file but those of name resolution, and every system call but those of serving sockets. It can
 * then start no program, write no file, map no code and reach no Unix socket.
 * Unless `id` is 0, it takes that as its user and group.
 */
int gateway_confine(uid_t id, struct error *error);
