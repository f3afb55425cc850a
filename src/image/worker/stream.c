#include "image/worker/stream.h"

#include "image/limits.h"

#include <unistd.h>

#define TAR_BLOCK_BYTES 512

void stream_close(struct stream *stream)
{
    archive_read_free(TAKE(stream->tar));
    archive_read_free(TAKE(stream->plain));
    if (stream->gzip)
        gzclose(TAKE(stream->gzip));
    hash_free(&stream->hash);
    free(TAKE(stream->block));
}

/* libarchive reads gzip too, but does not check its checksum. zlib passes on what is not gzip. */
static la_ssize_t read_gzip(struct archive *archive, void *context, const void **out)
{
    struct stream *stream = context;
    int n = gzread(stream->gzip, stream->block, STREAM_BLOCK_BYTES), code;

    (void)archive;
    *out = stream->block;
    gzerror(stream->gzip, &code);
    if (code == Z_OK)
        return n;
    stream->fault = code == Z_BUF_ERROR ? "its gzip is cut short" : "its gzip is not valid";
    return ARCHIVE_FATAL;
}

static la_ssize_t read_plain(struct archive *archive, void *context, const void **out)
{
    static const char zeros[TAR_BLOCK_BYTES];
    struct stream *stream = context;
    la_int64_t offset;
    size_t len = 0;
    int r = stream->is_padded ? ARCHIVE_EOF : ARCHIVE_OK;

    (void)archive;
    while (r == ARCHIVE_OK && len == 0)
        r = archive_read_data_block(stream->plain, out, &len, &offset);
    if (r == ARCHIVE_OK) {
        hash_add(&stream->hash, span_make(*out, len));
        stream->is_too_large = stream->hash.bytes > LIMIT_TAR_BYTES;
        return stream->is_too_large ? ARCHIVE_FATAL : (la_ssize_t)len;
    }
    if (r != ARCHIVE_EOF)
        return ARCHIVE_FATAL;

    /* Some builders stop at the last file's last byte, and Docker accepts that. */
    len = stream->is_padded ? 0 : -stream->hash.bytes % TAR_BLOCK_BYTES;
    stream->is_padded = true;
    *out = zeros;
    return (la_ssize_t)len;
}

int stream_refuse(const struct stream *stream, struct error *error)
{
    const char *fault = stream->fault ? stream->fault : archive_error_string(stream->plain);

    if (stream->is_too_large)
        return error_refuse(error, "the tar is larger than %d GiB; make a smaller one", LIMIT_TAR_GIB);
    if (!fault)
        fault = archive_error_string(stream->tar);
    return error_refuse(error, "this is no tar, or a damaged one: %.200s; make or copy it again",
                        fault ? fault : "it cannot be read");
}

int stream_open(struct stream *stream, int fd, struct error *error)
{
    struct archive_entry *entry;

    if (!(stream->gzip = gzdopen(fd, "rb")))
        close(fd);
    if (!stream->gzip || gzbuffer(stream->gzip, STREAM_BLOCK_BYTES / 2) < 0 ||
        !(stream->block = malloc(STREAM_BLOCK_BYTES)) || !(stream->plain = archive_read_new()) ||
        !(stream->tar = archive_read_new()))
        return error_memory(error);
    archive_read_support_filter_zstd(stream->plain);
    archive_read_support_filter_xz(stream->plain);
    archive_read_support_filter_bzip2(stream->plain);
    archive_read_support_format_raw(stream->plain);
    archive_read_support_format_empty(stream->plain);
    archive_read_support_format_tar(stream->tar);
    archive_read_support_format_empty(stream->tar);

    int r = archive_read_open(stream->plain, stream, NULL, read_gzip, NULL);
    if (r == ARCHIVE_OK)
        r = archive_read_next_header(stream->plain, &entry);
    stream->is_padded = r == ARCHIVE_EOF;
    if (r < ARCHIVE_OK || archive_read_open(stream->tar, stream, NULL, read_plain, NULL) != ARCHIVE_OK)
        return stream_refuse(stream, error);
    return 0;
}

int stream_next(struct stream *stream, struct archive_entry **out, struct error *error)
{
    int r = archive_read_next_header(stream->tar, out);

    /* In the C locale, a name outside ASCII gives this warning and keeps its bytes, which a UTF-8 one would alter. */
    if (r == ARCHIVE_OK || (r == ARCHIVE_WARN && archive_errno(stream->tar) == EILSEQ))
        return 1;
    return r == ARCHIVE_EOF ? 0 : stream_refuse(stream, error);
}

int stream_finish(struct stream *stream, struct digest *out, struct error *error)
{
    const void *bytes;
    la_ssize_t n;

    while ((n = read_plain(NULL, stream, &bytes)) > 0)
        continue;
    return n < 0 ? stream_refuse(stream, error) : hash_finish(&stream->hash, out, error);
}
