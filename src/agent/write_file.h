/* Writes one file for a caller outside the guest. After a full disk or a caller's end, the old file is still whole. */
#pragma once

#include <stdint.h>

/* Takes exactly `len` bytes from `in_fd`. Follows links, and makes the folders on the way. 0 or a negative errno. */
int write_file_whole(const char *path, int in_fd, uint64_t len);

#define COPY_TO_END UINT64_MAX

/* -EPIPE if `from_fd` ends before `len` bytes. */
int copy_bytes(int from_fd, int to_fd, uint64_t len);
