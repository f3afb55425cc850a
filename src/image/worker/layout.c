/* A blob's digest and size precede it, so each layer is packed twice: to measure it, and to write it. */
#include "image/worker/layout.h"

#include "image/format/catalog.h"
#include "image/format/config.h"
#include "image/format/manifest.h"
#include "image/limits.h"
#include "image/worker/pack.h"

#include <archive_entry.h>
#include <stdio.h>

#define OUTPUT_BLOCK_BYTES (256 * 1024)

struct layout_output {
    const struct oci_layout *layout;
    struct archive *archive;
    int failure; /* of a write */
};

struct blob {
    struct hash hash;
    struct archive *archive; /* NULL while it is only measured */
};

static la_ssize_t write_output(struct archive *archive, void *context, const void *bytes, size_t len)
{
    struct layout_output *output = context;

    (void)archive;
    if (output->failure == 0)
        output->failure = fd_write_all(output->layout->fd, span_make(bytes, len));
    return output->failure < 0 ? ARCHIVE_FATAL : (la_ssize_t)len;
}

static la_ssize_t write_blob(struct archive *tar, void *context, const void *bytes, size_t len)
{
    struct blob *blob = context;

    (void)tar;
    hash_add(&blob->hash, span_make(bytes, len));
    return !blob->archive || archive_write_data(blob->archive, bytes, len) == (la_ssize_t)len ? (la_ssize_t)len
                                                                                              : ARCHIVE_FATAL;
}

static int pack_blob(int folder_fd, struct archive *archive, struct descriptor *out, struct error *error)
{
    struct blob blob = { .archive = archive };
    struct archive *tar = tar_begin(write_blob, &blob, 0);
    int r = pack(folder_fd, tar, error);

    tar_abandon(&tar);
    out->size = blob.hash.bytes;
    if (r == 0)
        r = hash_finish(&blob.hash, &out->digest, error);
    hash_free(&blob.hash);
    return r;
}

/* A path that ends in a slash is a folder. */
static int begin_file(const struct layout_output *output, const char *path, uint64_t size, struct error *error)
{
    struct archive_entry *entry = archive_entry_new();

    if (!entry)
        return error_memory(error);
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, span_ends(span_of(path), "/") ? S_IFDIR | 0755 : S_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    archive_entry_set_uid(entry, output->layout->uid);
    archive_entry_set_gid(entry, output->layout->gid);

    int r = archive_write_header(output->archive, entry);
    archive_entry_free(entry);
    return r == ARCHIVE_OK ? 0 : error_set(error, -EIO, "write the archive");
}

static int begin_blob(const struct layout_output *output, const struct descriptor *blob, struct error *error)
{
    char path[sizeof(CATALOG_BLOBS) + DIGEST_BYTES];

    snprintf(path, sizeof(path), CATALOG_BLOBS "%s", digest_digits(&blob->digest));
    return begin_file(output, path, blob->size, error);
}

static int write_text(const struct layout_output *output, struct span text, struct error *error)
{
    return archive_write_data(output->archive, text.data, text.len) < 0 ? error_set(error, -EIO, "write the archive")
                                                                        : 0;
}

static int add_file(const struct layout_output *output, const char *path, struct span text, struct error *error)
{
    int r = begin_file(output, path, text.len, error);

    return r < 0 ? r : write_text(output, text, error);
}

static int add_document(const struct layout_output *output, const struct buf *text, struct descriptor *out,
                        struct error *error)
{
    int r;

    out->size = buf_len(text);
    if ((r = digest_of(buf_span(text), &out->digest, error)) < 0 || (r = begin_blob(output, out, error)) < 0)
        return r;
    return write_text(output, buf_span(text), error);
}

static int add_layer(const struct layout_output *output, const struct descriptor *blob, int folder_fd,
                     struct error *error)
{
    struct descriptor written;
    int r;

    if ((r = begin_blob(output, blob, error)) < 0 || (r = pack_blob(folder_fd, output->archive, &written, error)) < 0)
        return r;
    if (!digest_equal(&written.digest, &blob->digest))
        return error_refuse(error, "a layer changed while it was exported; try again");
    return 0;
}

static int add_documents(const struct layout_output *output, const struct image *image, struct error *error)
{
    AUTO_BUF struct buf mark = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_BUF struct buf manifest = { 0 };
    AUTO_BUF struct buf index = { 0 };
    struct descriptor blob;
    int r;

    if (json_write(json_pack("{ss}", "imageLayoutVersion", "1.0.0"), &mark) < 0)
        return error_memory(error);
    if ((r = add_file(output, CATALOG_OCI_MARK, buf_span(&mark), error)) < 0 ||
        (r = begin_file(output, "blobs/", 0, error)) < 0 || (r = begin_file(output, CATALOG_BLOBS, 0, error)) < 0 ||
        (r = config_write(image, &config, error)) < 0 || (r = add_document(output, &config, &blob, error)) < 0 ||
        (r = manifest_write(image, &blob, &manifest, error)) < 0 ||
        (r = add_document(output, &manifest, &blob, error)) < 0 ||
        (r = manifest_write_index(output->layout->name, &blob, &index, error)) < 0)
        return r;
    return add_file(output, CATALOG_OCI, buf_span(&index), error);
}

int layout_write(const struct oci_layout *layout, struct image *image, const int *folder_fds, struct error *error)
{
    struct layout_output output = { .layout = layout };
    int r;

    for (size_t i = 0; i < image->layer_count; i++) {
        if ((r = pack_blob(folder_fds[i], NULL, &image->layers[i].blob, error)) < 0)
            return r;
        if (image->layers[i].blob.size > LIMIT_TAR_BYTES)
            return error_refuse(error,
                                "a layer is larger than %d GiB, so it could not be imported; make a smaller snapshot",
                                LIMIT_TAR_GIB);
        image->layers[i].diff_id = image->layers[i].blob.digest;
    }

    AUTO_TAR struct archive *archive = output.archive = tar_begin(write_output, &output, OUTPUT_BLOCK_BYTES);
    r = archive ? add_documents(&output, image, error) : error_memory(error);
    for (size_t i = 0; i < image->layer_count && r == 0; i++)
        if (!image_repeats_layer(image, i))
            r = add_layer(&output, &image->layers[i].blob, folder_fds[i], error);
    if (r == 0 && archive_write_close(archive) != ARCHIVE_OK)
        r = error_set(error, -EIO, "write the archive");
    if (output.failure < 0)
        return error_set(error, output.failure, "write the archive%s",
                         output.failure == -EPIPE ? "" : "; free some space there, or write it elsewhere");
    return r;
}
