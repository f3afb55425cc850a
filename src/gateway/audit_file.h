/*
 * Writes the lines of --audit, and never waits for a pipe. A file follows its name: once it has been rotated or
 * removed, the keeper opens the one that has the name now.
 */
#pragma once

#include "base/buf.h"

#include <event2/event.h>

struct audit_file;

/* Takes over `fd`. */
struct audit_file *audit_file_new(struct event_base *base, int fd);
/*
 * Returns 0, or a negative errno if the line is lost: -EAGAIN for a pipe that is full. Unless `is_urgent`, a line may
 * wait for room there, within LIMIT_AUDIT_BACKLOG_BYTES.
 */
int audit_file_write(struct audit_file *file, struct span line, bool is_urgent);
/* The keeper's answer: a descriptor to take over or -1, and a negative errno if the name leads to no file it can use.
 */
void audit_file_take(struct audit_file *file, int fd, int failure);
/* Gives the lines that wait a last moment. Returns whether all were written. */
bool audit_file_finish(struct audit_file *file);
