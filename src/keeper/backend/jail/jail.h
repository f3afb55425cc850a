/* The jail: namespaces, a view of the host's files, seccomp and cgroups, with no root and no daemon. */
#pragma once

#include "keeper/backend/backend.h"

extern const struct backend jail_backend;
