/* The helper's side of a worker. A hostile tar may have taken the worker over, so its answers are checked. */
#pragma once

#include "image/caller.h"
#include "image/worker/run.h"

struct worker {
    struct helper helper;
    int input_fd;
    struct hash input; /* the hash of all that the worker was fed */
};

#define WORKER_INIT ((struct worker){ .helper = HELPER_INIT(IMAGE_HELPER), .input_fd = -1 })
#define AUTO_WORKER AUTO(worker_close)

/* Kills the worker. Call this from the thread that started it, as the worker also dies with that thread. */
void worker_close(struct worker *worker);

/* Starts a worker that unpacks what it is fed into the empty folder `folder_fd`. */
int worker_start(struct worker *worker, const char *user, int folder_fd, struct error *error);
int worker_feed(struct worker *worker, struct span bytes, struct error *error);
/* Ends the worker's input, and waits for the result. */
int worker_finish(struct worker *worker, struct unpacked *out, struct error *error);
/* As worker_finish(), for a layer: also verifies the layer's blob and diff id. */
int worker_finish_layer(struct worker *worker, struct image_layer *layer, struct error *error);
/* After worker_finish(): opens a regular file that the worker unpacked. Returns a descriptor or a negative errno. */
int worker_open(struct worker *worker, const char *path, struct error *error);
/* Has the worker remove what it unpacked, and waits. The store's sweep removes whatever is left. */
void worker_discard(struct worker *worker);

/* Has a worker write the archive. This process stays to end the worker when the caller goes, even in mid-write. */
int worker_export(const struct image_task *task, struct error *error);
