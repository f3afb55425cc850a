/* The server's loop: the kernel's requests, the host's changes and the keeper's messages. */
#pragma once

#include "base/wire.h"
#include "workspace/view/view.h"

/* Reads the rules and the values. After the first time, the shares must be the same. */
int server_take_settings(struct view *view, struct reader *body);
/* Takes over the device. Call before confinement. */
int server_open(struct view *view, int device_fd, struct error *error);
/* Serves until the keeper says that the guest has gone, or hangs up. */
int server_run(struct view *view, struct error *error);
