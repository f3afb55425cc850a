/*
 * What the library asks of hushbox-image (proto/helper.h), and what hushbox-image asks of its workers. Neither sees
 * the store's records: each gets descriptors of the folders that it needs.
 */
#pragma once

#include "proto/helper.h"
#include "proto/spec_message.h"

#define IMAGE_HELPER "hushbox-image"
#define IMAGE_TASK_MAX_LAYERS 160

enum image_type {
    /* From the library; each is an image_task. */
    IMAGE_PULL = 1,
    IMAGE_IMPORT,
    IMAGE_EXPORT,

    IMAGE_NEED_LAYER, /* the digest of its tar, or nothing if that is not yet known */
    IMAGE_LAYER,      /* the answer: the layer's number, with an empty folder unless the store has the layer */
    IMAGE_PROGRESS,   /* image_progress */
    IMAGE_NOTICE,     /* the text */
    IMAGE_DONE,       /* but for an export: the image's fields, then an image_done_layer for each, the lowest first */

    /* From the helper to a worker. */
    WORK_UNPACK = 0x100, /* image_task */
    WORK_OPEN,           /* any number of times after WORK_UNPACK: a path among what was unpacked */
    WORK_DISCARD,        /* last: removes what it can of what was unpacked */
    WORK_EXPORT,         /* the image_task of an IMAGE_EXPORT */

    WORK_DONE, /* for WORK_UNPACK, work_unpacked; for WORK_OPEN, only the file's descriptor */
};

/* The members are borrowed, except that the caller of a get must free `fields` and the spec. */
struct image_task {
    const char *user;     /* the caller's name, for store/owners.h */
    const char *name;     /* the image's */
    struct strv fields;   /* of an export */
    int archive_fd;       /* to read or to write, and perhaps a pipe; a pull has none */
    const int *layer_fds; /* an export's folders, the lowest first; or the empty one for WORK_UNPACK */
    size_t layer_count;
};

/* The caller sets `out->type` before the put. Only IMAGE_PULL carries a spec, and the get fills a zeroed one. */
void image_task_put(struct message *out, const struct image_task *task, const struct spec *spec);
int image_task_get(const struct message *message, struct reader *body, struct image_task *out, struct spec *spec,
                   struct error *error);

struct image_progress {
    struct span label;
    uint64_t done_bytes, total_bytes; /* the total is 0 if it is not known */
};

void image_progress_put(struct buf *out, const struct image_progress *progress);
int image_progress_get(struct span body, struct image_progress *out);

struct image_done_layer {
    uint32_t number; /* from IMAGE_LAYER */
    struct span digest;
    uint64_t bytes;
};

/* Each get takes its part off `body`. */
void image_done_fields_put(struct buf *out, const struct strv *fields);
int image_done_fields_get(struct span *body, struct strv *out);
void image_done_layer_put(struct buf *out, const struct image_done_layer *layer);
int image_done_layer_get(struct span *body, struct image_done_layer *out);

/* As struct unpacked (image/worker/unpack.h). */
struct work_unpacked {
    struct span diff_id;
    uint64_t bytes;
    bool hides_lower, has_end;
};

void work_unpacked_put(struct buf *out, const struct work_unpacked *unpacked);
int work_unpacked_get(struct span body, struct work_unpacked *out);
