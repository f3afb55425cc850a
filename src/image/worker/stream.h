/* A tar, from a descriptor that has it plain or in gzip, zstd, xz or bzip2: its first bytes tell which. */
#pragma once

#include "image/format/digest.h"

#include <archive.h>
#include <zlib.h>

#define STREAM_BLOCK_BYTES (256 * KIB)

/* Zeroed, it is closed. */
struct stream {
    gzFile gzip;
    struct archive *plain; /* undoes any other compression */
    struct archive *tar;
    struct hash hash; /* of the plain bytes */
    bool is_padded, is_too_large;
    const char *fault; /* of the gzip */
    char *block;
};

#define AUTO_STREAM AUTO(stream_close)

/* Takes over `fd`. */
int stream_open(struct stream *stream, int fd, struct error *error);
void stream_close(struct stream *stream);
/* Returns 1 with the next entry, or 0 at the end. */
int stream_next(struct stream *stream, struct archive_entry **out, struct error *error);
/* Reads what follows the last entry, which the digest covers too. */
int stream_finish(struct stream *stream, struct digest *out, struct error *error);
/* Explains a failed read of `tar`. */
int stream_refuse(const struct stream *stream, struct error *error);
