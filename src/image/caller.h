/* The conversation with the library (proto/image_messages.h), and waits that end when the library hangs up. */
#pragma once

#include "image/format/image.h"

struct progress_meter {
    char label[64];
    uint64_t total; /* or 0 */
    uint64_t next_ms;
};

/* Sets the layer's number. `folder_fd` gets an empty folder, or -1 if the store has the layer. For one thread only. */
int caller_need_layer(struct image_layer *layer, int *folder_fd, struct error *error);
/* Flushes and hands over the image, whose layers have all been asked for unless image_repeats_layer(). */
int caller_finish(struct image *image, struct error *error);

/* The functions below may be called from any thread. */

void caller_progress(struct progress_meter *progress, uint64_t done);
void caller_progress_end(struct progress_meter *progress, uint64_t done);
void caller_notice(const struct error *text);

/* From now on, caller_check() and caller_wait() behave as if the caller had gone. */
void caller_cancel(void);
/* -ECANCELED once the caller has gone. */
int caller_check(struct error *error);
/* Waits for `events` on `fd`, which may be -1. Returns 0, -ECANCELED, or -ETIMEDOUT unless `deadline_ms` is 0. */
int caller_wait(int fd, short events, uint64_t deadline_ms);
