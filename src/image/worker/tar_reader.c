#include "image/worker/tar_reader.h"

#include "image/limits.h"

#include <unistd.h>

#define TAR_BLOCK_BYTES 512

void tar_reader_close(struct tar_reader *reader)
{
    archive_read_free(TAKE(reader->tar));
    archive_read_free(TAKE(reader->plain));
    if (reader->gzip)
        gzclose(TAKE(reader->gzip));
    hash_free(&reader->hash);
    free(TAKE(reader->block));
}

/* libarchive reads gzip too, but does not check its checksum. zlib passes on what is not gzip. */
static la_ssize_t read_gzip(struct archive *archive, void *context, const void **out)
{
    struct tar_reader *reader = context;
    int n = gzread(reader->gzip, reader->block, TAR_READER_BLOCK_BYTES), code;

    (void)archive;
    *out = reader->block;
    gzerror(reader->gzip, &code);
    if (code == Z_OK)
        return n;
    reader->fault = code == Z_BUF_ERROR ? "its gzip is cut short" : "its gzip is not valid";
    return ARCHIVE_FATAL;
}

static la_ssize_t read_plain(struct archive *archive, void *context, const void **out)
{
    static const char zeros[TAR_BLOCK_BYTES];
    struct tar_reader *reader = context;
    la_int64_t offset;
    size_t len = 0;
    int r = reader->is_padded ? ARCHIVE_EOF : ARCHIVE_OK;

    (void)archive;
    while (r == ARCHIVE_OK && len == 0)
        r = archive_read_data_block(reader->plain, out, &len, &offset);
    if (r == ARCHIVE_OK) {
        hash_add(&reader->hash, span_make(*out, len));
        reader->is_too_large = reader->hash.bytes > LIMIT_TAR_BYTES;
        return reader->is_too_large ? ARCHIVE_FATAL : (la_ssize_t)len;
    }
    if (r != ARCHIVE_EOF)
        return ARCHIVE_FATAL;

    /* Some builders stop at the last file's last byte, and Docker accepts that. */
    len = reader->is_padded ? 0 : -reader->hash.bytes % TAR_BLOCK_BYTES;
    reader->is_padded = true;
    *out = zeros;
    return (la_ssize_t)len;
}

int tar_reader_refuse(const struct tar_reader *reader, struct error *error)
{
    const char *fault = reader->fault ? reader->fault : archive_error_string(reader->plain);

    if (reader->is_too_large)
        return error_refuse(error, "the tar is larger than %d GiB; make a smaller one", LIMIT_TAR_GIB);
    if (!fault)
        fault = archive_error_string(reader->tar);
    return error_refuse(error, "this is no tar, or a damaged one: %.200s; make or copy it again",
                        fault ? fault : "it cannot be read");
}

int tar_reader_open(struct tar_reader *reader, int fd, struct error *error)
{
    struct archive_entry *entry;

    if (!(reader->gzip = gzdopen(fd, "rb")))
        close(fd);
    if (!reader->gzip || gzbuffer(reader->gzip, TAR_READER_BLOCK_BYTES / 2) < 0 ||
        !(reader->block = malloc(TAR_READER_BLOCK_BYTES)) || !(reader->plain = archive_read_new()) ||
        !(reader->tar = archive_read_new()))
        return error_memory(error);
    archive_read_support_filter_zstd(reader->plain);
    archive_read_support_filter_xz(reader->plain);
    archive_read_support_filter_bzip2(reader->plain);
    archive_read_support_format_raw(reader->plain);
    archive_read_support_format_empty(reader->plain);
    archive_read_support_format_tar(reader->tar);
    archive_read_support_format_empty(reader->tar);

    int r = archive_read_open(reader->plain, reader, NULL, read_gzip, NULL);
    if (r == ARCHIVE_OK)
        r = archive_read_next_header(reader->plain, &entry);
    reader->is_padded = r == ARCHIVE_EOF;
    if (r < ARCHIVE_OK || archive_read_open(reader->tar, reader, NULL, read_plain, NULL) != ARCHIVE_OK)
        return tar_reader_refuse(reader, error);
    return 0;
}

int tar_reader_next(struct tar_reader *reader, struct archive_entry **out, struct error *error)
{
    int r = archive_read_next_header(reader->tar, out);

    /* In the C locale, a name outside ASCII gives this warning and keeps its bytes, which a UTF-8 one would alter. */
    if (r == ARCHIVE_OK || (r == ARCHIVE_WARN && archive_errno(reader->tar) == EILSEQ))
        return 1;
    return r == ARCHIVE_EOF ? 0 : tar_reader_refuse(reader, error);
}

int tar_reader_finish(struct tar_reader *reader, struct image_digest *out, struct error *error)
{
    const void *bytes;
    la_ssize_t n;

    while ((n = read_plain(NULL, reader, &bytes)) > 0)
        continue;
    return n < 0 ? tar_reader_refuse(reader, error) : hash_finish(&reader->hash, out, error);
}
