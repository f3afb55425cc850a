/* Makes our end of a guest's connection seem gone, for gateway/liveness.h. */
#pragma once

#include <stdbool.h>

/* While it is muted, a TCP socket ignores all that the guest sends. */
int capture_mute(int fd, bool is_muted);
