#include "image/import.h"

#include "image/format/manifest.h"
#include "image/limits.h"
#include "image/worker_link.h"

#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#define READ_BYTES (256 * KIB)

struct import {
    const char *user;
    char name[REFERENCE_MAX_BYTES + 1];
    struct worker *archive; /* the worker that has unpacked the archive */
    struct image *image;
};

static int feed_file(struct worker *worker, int fd, struct progress_meter *progress, struct error *error)
{
    static char bytes[READ_BYTES];
    struct stat status;

    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        progress->total = (uint64_t)status.st_size;
    for (;;) {
        int r = caller_wait(fd, POLLIN, 0);
        ssize_t n = r < 0 ? -1 : read(fd, bytes, sizeof(bytes));

        if (n == 0)
            return 0;
        if (n < 0 && (r < 0 || !errno_is_transient(errno)))
            return error_set(error, r < 0 ? r : -errno, "read the archive; name a tar file, or - for a pipe");
        if (n > 0 && (r = worker_feed(worker, span_make(bytes, (size_t)n), error)) < 0)
            return r;
        caller_progress(progress, worker->input.bytes);
    }
}

static int read_file(const struct import *import, const char *path, size_t max, struct buf *out, struct error *error)
{
    AUTO_CLOSE int fd = worker_open(import->archive, path, error);
    int r = fd < 0 ? fd : fd_read_all(fd, out, max);

    if (fd >= 0 && r == -EFBIG)
        return error_refuse(error, "the archive's %.200s is larger than %zu MiB; build the image again", path,
                            max / MIB);
    return fd >= 0 && r < 0 ? error_set(error, r, "read the archive's %.200s", path) : r;
}

static int get_document(void *context, const struct image_digest *digest, bool is_manifest, size_t max, struct buf *out,
                        struct error *error)
{
    char path[CATALOG_BLOB_PATH_BYTES];

    (void)is_manifest;
    return read_file(context, catalog_blob_path(digest, path), max, out, error);
}

static int read_oci(struct import *import, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    int r = read_file(import, CATALOG_OCI, LIMIT_MANIFEST_BYTES, &text, error);

    if (r < 0)
        return r;

    AUTO_JSON json_t *index = json_parse(buf_span(&text));
    if (!json_is_array(json_object_get(index, "manifests")))
        return error_refuse(error, "the archive's " CATALOG_OCI " is damaged; save the image again");
    r = catalog_narrow_index(index, import->name, error);
    return r < 0 ? r : manifest_resolve(index, &(struct documents){ get_document, import }, import->image, error);
}

static int read_docker(struct import *import, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf path = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_HASH struct hash hash = { 0 };
    struct descriptor stated;
    int r;

    if ((r = read_file(import, CATALOG_DOCKER, LIMIT_MANIFEST_BYTES, &text, error)) < 0 ||
        (r = catalog_read_docker(buf_span(&text), import->name, import->image, &path, &stated, error)) < 0 ||
        (r = read_file(import, buf_string(&path), LIMIT_CONFIG_BYTES, &config, error)) < 0)
        return r;
    hash_add(&hash, buf_span(&config));
    if ((r = descriptor_check(&stated, &hash, "the image's config", error)) < 0 ||
        (r = digest_of(buf_span(&config), &import->image->digest, error)) < 0)
        return r;
    return config_read(buf_span(&config), import->image, error);
}

static int unpack_layer(const struct import *import, struct image_layer *layer, struct error *error)
{
    AUTO_WORKER struct worker worker = WORKER_INIT;
    AUTO_CLOSE int folder_fd = -1;
    char path[CATALOG_BLOB_PATH_BYTES];
    struct progress_meter progress = { 0 };
    int r = caller_need_layer(layer, &folder_fd, error);

    if (r < 0 || folder_fd < 0)
        return r;
    catalog_blob_path(&layer->blob.digest, path);
    snprintf(progress.label, sizeof(progress.label), "%.*s", DIGEST_SHORT_ARG(&layer->diff_id));

    AUTO_CLOSE int fd = worker_open(import->archive, layer->blob.digest.text[0] ? path : layer->location, error);
    if ((r = fd) < 0 || (r = worker_start(&worker, import->user, folder_fd, error)) < 0 ||
        (r = feed_file(&worker, fd, &progress, error)) < 0 || (r = worker_finish_layer(&worker, layer, error)) < 0)
        return error_wrap(error, r, "layer %s", progress.label);
    caller_progress_end(&progress, worker.input.bytes);
    return 0;
}

/* 1 if the archive has any of these space-separated names, as a file or otherwise; 0 if not; or a failure to ask. */
static int has_any(const struct import *import, const char *names, struct error *error)
{
    char name[NAME_MAX + 1];

    for (struct span rest = span_of(names); rest.len && span_copy(span_next(&rest, ' '), name, sizeof(name));) {
        AUTO_CLOSE int fd = worker_open(import->archive, name, error);

        if (fd != -ENOENT)
            return fd >= 0 || fd == -EISDIR || fd == -ELOOP || fd == -ENOTDIR || fd == -ENXIO ? 1 : fd;
    }
    return 0;
}

/* Returns 0 with no layers for a root file system, which may well have a manifest.json of its own. */
static int read_catalog(struct import *import, struct error *error)
{
    int r = has_any(import, "bin etc usr", error);

    if (r != 0)
        return MIN(r, 0);
    /* Prefer Docker's catalog: where Docker also writes an OCI index, that lists platforms which the archive lacks. */
    if ((r = has_any(import, CATALOG_DOCKER, error)) != 0)
        return r < 0 ? r : read_docker(import, error);
    r = has_any(import, CATALOG_OCI_MARK, error);
    return r > 0 ? read_oci(import, error) : r;
}

int image_import(const struct image_task *task, struct error *error)
{
    AUTO_WORKER struct worker archive = WORKER_INIT;
    AUTO_IMAGE struct image image = { 0 };
    AUTO_CLOSE int folder_fd = -1;
    struct import import = { .user = task->user, .archive = &archive, .image = &image };
    struct progress_meter progress = { .label = "archive" };
    struct image_layer whole = { 0 };
    struct unpacked unpacked;
    int r;

    if (!span_copy(span_of(task->name), import.name, sizeof(import.name)))
        return error_set(error, -EPROTO, "read the request");
    if ((r = caller_need_layer(&whole, &folder_fd, error)) < 0 ||
        (r = worker_start(&archive, task->user, folder_fd, error)) < 0 ||
        (r = feed_file(&archive, task->archive_fd, &progress, error)) < 0 ||
        (r = worker_finish(&archive, &unpacked, error)) < 0)
        return r;
    /* The archive as a whole has no stated digest, so only its closing blocks show that it is complete. */
    if (!unpacked.has_end)
        return error_refuse(error, "the archive is %s; make or copy it again",
                            archive.input.bytes ? "damaged: it is cut short" : "empty");
    caller_progress_end(&progress, archive.input.bytes);

    if ((r = read_catalog(&import, error)) < 0)
        return r;
    for (size_t i = 0; i < image.layer_count; i++)
        if (!image_repeats_layer(&image, i) && (r = unpack_layer(&import, &image.layers[i], error)) < 0)
            return r;
    if (image.layer_count == 0) {
        image.digest = whole.diff_id = unpacked.diff_id;
        whole.bytes = unpacked.bytes;
        whole.hides_lower = unpacked.hides_lower;
        image.layers[image.layer_count++] = whole;
    } else {
        worker_discard(&archive);
    }
    return caller_finish(&image, error);
}
