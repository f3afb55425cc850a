#pragma once

#include "base/error.h"

/*
 * Gives up root, every file but those of name resolution, and every system call but those of serving sockets. It can
 * then start no program, write no file, map no code and reach no Unix socket.
 */
int gateway_confine(struct error *error);
