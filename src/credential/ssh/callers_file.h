/* Reads the caller's ssh config, known_hosts and key files, which decide where the caller's keys are used. */
#pragma once

#include "store/guest_writable.h"

/* Gives the file's text, and refuses a file that a guest could have written. A missing one, or a device, is empty. */
int ssh_read_callers_file(struct guest_writable *shares, const char *path, struct buf *text, struct error *error);
/* Gives the public key of a key file: from the file beside it that ends in ".pub", or else from itself. Or nothing. */
int ssh_read_callers_key(struct guest_writable *shares, const char *path, struct buf *blob, struct error *error);
