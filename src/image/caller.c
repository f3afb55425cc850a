#include "image/caller.h"

#include "base/clock.h"
#include "proto/image_messages.h"

#include <pthread.h>
#include <stdatomic.h>

#define PROGRESS_EVERY_MS 100
/* How soon a waiting thread notices caller_cancel(). */
#define CANCEL_WITHIN_MS 100

/* The process has one control socket, so its lock and the cancellation are global too. */
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_cancelled;
/* The first folder that the store gave, or -1. syncfs() on it reports any write that has failed since it was opened. */
static int store_fd = -1;

static int tell(enum image_type type, struct span body)
{
    pthread_mutex_lock(&sending);
    int r = message_send(PROCESS_CONTROL_FD, type, body, NULL, 0);
    pthread_mutex_unlock(&sending);
    return r;
}

int caller_need_layer(struct image_layer *layer, int *folder_fd, struct error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r;

    if ((r = tell(IMAGE_NEED_LAYER, span_of(layer->diff_id.text))) < 0 ||
        (r = message_receive(PROCESS_CONTROL_FD, &answer)) < 0)
        return error_set(error, r, "ask the store for a layer");

    AUTO_CLOSE int fd = message_take_fd(&answer, 0);
    if (answer.type != IMAGE_LAYER || number32_get(buf_span(&answer.body), UINT32_MAX, &layer->number) < 0 ||
        (fd < 0 && !layer->diff_id.text[0]))
        return error_set(error, -EPROTO, "ask the store for a layer");
    if (fd >= 0 && store_fd < 0 && (store_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_set(error, -errno, "copy a descriptor");
    *folder_fd = fd_take(&fd);
    return 0;
}

static int put_layer(struct buf *out, const struct image_layer *layer, struct error *error)
{
    struct image_digest stored = layer->diff_id;

    /*
     * Only unpacking shows that a layer's root is opaque, so no later image may find such a layer in the store. The
     * layer is stored under the digest of its digest, which no tar has.
     */
    int r = layer->hides_lower ? digest_of(span_of(layer->diff_id.text), &stored, error) : 0;
    image_done_layer_put(out, &(struct image_done_layer){ layer->number, span_of(stored.text), layer->bytes });
    return r;
}

int caller_finish(struct image *image, struct error *error)
{
    AUTO_BUF struct buf body = { 0 };
    struct error notice;
    size_t lowest = 0;
    int r;

    if (!image_is_native(image)) {
        error_format(&notice, 0,
                     "the image is for %s, so it runs on this " PLATFORM_ARCHITECTURE " machine only with "
                     "an emulator",
                     image->architecture);
        caller_notice(&notice);
    }
    strv_printf(&image->fields, "digest=%s", image->digest.text);
    image_done_fields_put(&body, &image->fields);

    /* Overlayfs ignores an opaque root, so leave out the layers that such a root would hide. */
    for (size_t i = 0; i < image->layer_count; i++)
        if (image->layers[i].hides_lower)
            lowest = i;
    for (size_t i = lowest; i < image->layer_count; i++)
        if (!image_repeats_layer(image, i) && (r = put_layer(&body, &image->layers[i], error)) < 0)
            return r;
    /* The record must not reach the disk before the files. One flush for all costs far less than one for each. */
    if (store_fd >= 0 && syncfs(store_fd) < 0)
        return error_set(error, -errno, "write the layers to the disk; check the store's disk and its free space");
    r = body.failed || image->fields.failed ? -ENOMEM : tell(IMAGE_DONE, buf_span(&body));
    return r < 0 ? error_set(error, r, "hand the image to the store") : 0;
}

static void tell_progress(const struct progress_meter *progress, uint64_t done)
{
    AUTO_BUF struct buf body = { 0 };

    image_progress_put(&body, &(struct image_progress){ span_of(progress->label), done, progress->total });
    if (!body.failed)
        tell(IMAGE_PROGRESS, buf_span(&body));
}

void caller_progress(struct progress_meter *progress, uint64_t done)
{
    uint64_t now_ms = clock_now_ms();

    if (now_ms < progress->next_ms || done == progress->total)
        return;
    progress->next_ms = now_ms + PROGRESS_EVERY_MS;
    tell_progress(progress, done);
}

void caller_progress_end(struct progress_meter *progress, uint64_t done)
{
    progress->total = done;
    tell_progress(progress, done);
}

void caller_notice(const struct error *text)
{
    tell(IMAGE_NOTICE, span_of(text->message));
}

void caller_cancel(void)
{
    is_cancelled = true;
}

int caller_check(struct error *error)
{
    return is_cancelled || helper_is_abandoned() ? error_set(error, -ECANCELED, "go on") : 0;
}

int caller_wait(int fd, short events, uint64_t deadline_ms)
{
    while (!clock_is_due(deadline_ms)) {
        int r = fd_await(fd, events, PROCESS_CONTROL_FD, clock_earlier(deadline_ms, clock_now_ms() + CANCEL_WITHIN_MS));

        if (is_cancelled)
            return -ECANCELED;
        if (r != -ETIMEDOUT)
            return r;
    }
    return -ETIMEDOUT;
}
