/*
 * One of the caller's descriptors, as a guest's bytes and hushbox's lines go out on it. A terminal gets them through
 * the filter; a pipe or a file gets them exactly.
 *
 * The descriptor is shared with other programs, so it has to stay blocking. Instead, a timer interrupts each call that
 * waits, and so a reader that has stopped never keeps us from a signal or from the command's end.
 */
#pragma once

#include "cli/terminal/filter.h"

#include <sys/types.h>

struct outlet {
    int fd;
    bool is_terminal, is_filtered;
    struct terminal_filter filter;
    struct buf queue;     /* goes out before anything else, and is never cut: it may hold the rest of a sequence */
    int failure;          /* the errno of a write. From then on, all is dropped */
    bool has_lost_output; /* of the guest's, to that failure */
};

/* Reads the locale, so it comes before the environment is wiped. */
void outlet_open(struct outlet *outlet, int fd, bool is_raw);
void outlet_free(struct outlet *outlet);
/* Whether what is written to the two ends up in one place. */
bool outlet_is_shared(int fd, int other_fd);

static inline bool outlet_is_behind(const struct outlet *outlet)
{
    return buf_len(&outlet->queue) > 0;
}

/* Writes the queue, and then as many of the guest's bytes as the reader takes in a moment. Returns how many. */
size_t outlet_write(struct outlet *outlet, struct span guests_bytes);
/* Queues one line of hushbox's. */
void outlet_say(struct outlet *outlet, const char *line);
/* Has the filter follow the terminal's size, and whether it is raw. */
void outlet_look(struct outlet *outlet);

/* As read() and write(), but these give up after a moment, with EINTR or a part. Safe in a signal handler. */
ssize_t read_briefly(int fd, void *bytes, size_t len);
ssize_t write_briefly(int fd, struct span bytes);
