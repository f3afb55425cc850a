/* --host: the guest runs under one of another machine's backends. That one is probed, and this one never. */
#pragma once

#include "backend/backend.h"

extern const struct backend ssh_backend;
