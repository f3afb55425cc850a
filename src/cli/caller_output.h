/*
 * One of the caller's descriptors, as a guest's bytes and hushbox's lines go out on it. A terminal gets them through
 * the filter; a pipe or a file gets them exactly.
 *
 * The descriptor is shared with other programs, so it has to stay blocking. Instead, a timer interrupts each call that
 * waits, and so a reader that has stopped never keeps us from a signal or from the command's end.
 */
#pragma once

#include "cli/terminal/filter.h"
#include "hushbox.h"

#include <sys/types.h>

struct caller_output {
    int fd;
    bool is_terminal, is_filtered;
    struct terminal_filter filter;
    struct buf queue;     /* goes out before anything else, and is never cut: it may hold the rest of a sequence */
    int failure;          /* the errno of a write. From then on, all is dropped */
    bool has_lost_output; /* some of the guest's output was lost to that failure */
};

/* Reads the locale, so call this before the environment is wiped. */
void caller_output_open(struct caller_output *output, int fd, bool is_raw);
void caller_output_free(struct caller_output *output);
/* Whether what is written to the two descriptors ends up in one place. */
bool caller_output_is_shared(int fd, int other_fd);

static inline bool caller_output_is_behind(const struct caller_output *output)
{
    return buf_len(&output->queue) > 0;
}

/* Writes the queue, and then as many of the guest's bytes as the reader takes in a moment. Returns how many. */
size_t caller_output_write(struct caller_output *output, struct span guests_bytes);
/* Queues one line of hushbox's. */
void caller_output_say(struct caller_output *output, const char *line);
/* Has the filter follow the terminal's size, and whether the terminal is raw. */
void caller_output_refresh(struct caller_output *output);

/* As read(), but gives up after a moment, with EINTR. */
ssize_t read_briefly(int fd, void *bytes, size_t len);

/*
 * Prints what a guest wrote earlier, as `logs` and `cp` to '-' do. A terminal gets the bytes through the filter, and is
 * reset at the end, also when a signal ends the program. Call playback_begin() before the environment is wiped.
 */
void playback_begin(void);
hushbox_reader playback_print;
void playback_end(void);
