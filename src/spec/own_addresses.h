/* The addresses of this host's own interfaces. */
#pragma once

#include "policy/ranges.h"

/* Reads the host's addresses into `ranges`, where they count as private. On failure the earlier ones stay. */
int own_addresses_refresh(struct ranges *ranges);
