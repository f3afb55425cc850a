#include "image/pull.h"

#include "image/format/manifest.h"
#include "image/limits.h"
#include "image/registry/registry.h"
#include "image/worker_link.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

struct pull {
    const char *user;
    struct registry *registry;
    struct image *image;
    struct {
        struct image_layer *layer;
        int folder_fd;
    } missing[ITEM_MAX_LAYERS];
    size_t missing_count;

    atomic_size_t next; /* the index in `missing` of the next layer to download */
    atomic_int result;
    struct error *error; /* for whichever thread sets the result */
};

struct download {
    struct worker *worker;
    struct progress_meter progress;
};

static int take_bytes(void *context, struct span bytes, struct error *error)
{
    struct download *download = context;

    if (bytes.len > download->progress.total - download->worker->input.bytes)
        return error_refuse(error,
                            "it is damaged: its size is more than the stated %" PRIu64 " bytes; get the image "
                            "again from its source",
                            download->progress.total);
    caller_progress(&download->progress, download->worker->input.bytes + bytes.len);
    return worker_feed(download->worker, bytes, error);
}

static int pull_layer(const char *user, struct registry_client *client, struct image_layer *layer, int folder_fd,
                      struct error *error)
{
    AUTO_WORKER struct worker worker = WORKER_INIT;
    struct download download = { &worker, { .total = layer->blob.size } };
    struct http_sink sink = { .take = take_bytes, .context = &download };
    int r;

    snprintf(download.progress.label, sizeof(download.progress.label), "%.*s", DIGEST_SHORT_ARG(&layer->blob.digest));
    if ((r = worker_start(&worker, user, folder_fd, error)) < 0 ||
        (r = registry_get_blob(client, &layer->blob.digest, layer->location, &sink, error)) < 0 ||
        (r = worker_finish_layer(&worker, layer, error)) < 0)
        return error_wrap(error, r, "layer %s", download.progress.label);
    caller_progress_end(&download.progress, layer->blob.size);
    return 0;
}

static void pull_layers(struct pull *pull, struct registry_client *client)
{
    struct error error;
    int r = 0, none = 0;

    for (size_t i; r == 0 && pull->result == 0 && (i = pull->next++) < pull->missing_count;)
        r = pull_layer(pull->user, client, pull->missing[i].layer, pull->missing[i].folder_fd, &error);
    if (r < 0 && atomic_compare_exchange_strong(&pull->result, &none, r)) {
        *pull->error = error;
        caller_cancel();
    }
}

static void *run_thread(void *context)
{
    struct pull *pull = context;
    AUTO_REGISTRY_CLIENT struct registry_client client = { .registry = pull->registry };

    pull_layers(pull, &client);
    return NULL;
}

static int find_missing(struct pull *pull)
{
    for (size_t i = 0; i < pull->image->layer_count; i++) {
        int fd = -1, r = 0;

        if (!image_repeats_layer(pull->image, i) &&
            (r = caller_need_layer(&pull->image->layers[i], &fd, pull->error)) < 0)
            return r;
        if (fd < 0)
            continue;
        pull->missing[pull->missing_count].layer = &pull->image->layers[i];
        pull->missing[pull->missing_count++].folder_fd = fd;
    }
    return 0;
}

static int pull_missing(struct pull *pull, struct registry_client *client)
{
    pthread_t threads[LIMIT_DOWNLOADS - 1];
    size_t count = 0;

    pull->result = find_missing(pull);
    /* This thread downloads too, and can fetch every layer if no other thread starts. */
    while (count < COUNT(threads) && count + 1 < pull->missing_count &&
           pthread_create(&threads[count], NULL, run_thread, pull) == 0)
        count++;
    pull_layers(pull, client);
    while (count)
        pthread_join(threads[--count], NULL);
    for (size_t i = 0; i < pull->missing_count; i++)
        fd_close(&pull->missing[i].folder_fd);
    return pull->result;
}

static int get_document(void *context, const struct image_digest *digest, bool is_manifest, size_t max, struct buf *out,
                        struct error *error)
{
    struct http_sink sink = { .document = out, .max_bytes = max };

    return is_manifest ? registry_get_manifest(context, digest->text, &sink, NULL, error)
                       : registry_get_blob(context, digest, NULL, &sink, error);
}

static int resolve(struct registry_client *client, const struct reference *reference, struct image *out,
                   struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    struct http_sink sink = { .document = &text, .max_bytes = LIMIT_MANIFEST_BYTES };
    const char *wanted = reference->digest[0] ? reference->digest : reference->tag;
    struct image_digest stated = { 0 }, found;
    int r;

    if ((r = registry_get_manifest(client, wanted, &sink, &stated, error)) < 0 ||
        (r = digest_of(buf_span(&text), &found, error)) < 0)
        return r;
    /* A digest in the caller's reference overrides the one that the registry states. */
    digest_parse(span_of(reference->digest), &stated);
    if (stated.text[0] && (r = digest_check(&found, &stated, "the image's manifest", error)) < 0)
        return r;

    AUTO_JSON json_t *top = json_parse(buf_span(&text));
    r = manifest_resolve(top, &(struct documents){ get_document, client }, out, error);
    out->digest = found;
    return r;
}

int image_pull(const struct image_task *task, struct spec *spec, struct error *error)
{
    AUTO_IMAGE struct image image = { 0 };
    AUTO_REGISTRY struct registry registry = REGISTRY_INIT;
    AUTO_REGISTRY_CLIENT struct registry_client client = { .registry = &registry };
    struct pull pull = { .user = task->user, .registry = &registry, .image = &image, .error = error };
    struct reference reference;
    int r;

    if ((r = reference_parse(span_of(task->name), &reference, error)) < 0 ||
        (r = registry_open(&registry, &reference, spec, error)) < 0 ||
        (r = resolve(&client, &reference, &image, error)) < 0 || (r = pull_missing(&pull, &client)) < 0)
        return r;
    return caller_finish(&image, error);
}
