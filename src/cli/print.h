/* What the command prints: results on stdout; errors, notices and progress bars on stderr or --report-fd. */
#pragma once

#include "base/buf.h"
#include "cli/arguments.h"

extern int report_fd; /* of --report-fd, or -1 */

/* One line on stderr, or as JSON on --report-fd. */
void say(const struct hushbox_event *event);
/* Appends the line that say() would print, if any, without its line end. */
void format_event(const struct hushbox_event *event, struct buf *line);
/* Prints "hushbox: ..." and returns HUSHBOX_EXIT_REFUSED. */
PRINTF(1) int refuse(const char *format, ...);
/* Ends a command: prints its text, or its error if `r` is a failure. Returns the exit status. */
int finish(struct invocation *invocation, int r);
/* Writes and flushes. A failure sticks, and finish() reports it. A guest's own bytes go through playback_print(). */
hushbox_reader print_bytes;
/* Prints notices, warnings and progress. The context is the invocation. */
hushbox_listener print_event;
