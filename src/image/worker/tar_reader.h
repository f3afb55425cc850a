/* A tar, from a descriptor that has it plain or in gzip, zstd, xz or bzip2: its first bytes tell which. */
#pragma once

#include "image/format/digest.h"

#include <archive.h>
#include <zlib.h>

#define TAR_READER_BLOCK_BYTES (256 * KIB)

/* Zeroed, it is closed. */
struct tar_reader {
    gzFile gzip;
    struct archive *plain; /* undoes any other compression */
    struct archive *tar;
    struct hash hash; /* of the plain bytes */
    bool is_padded, is_too_large;
    const char *fault; /* of the gzip */
    char *block;
};

#define AUTO_TAR_READER AUTO(tar_reader_close)

/* Takes over `fd`. */
int tar_reader_open(struct tar_reader *reader, int fd, struct error *error);
void tar_reader_close(struct tar_reader *reader);
/* Returns 1 with the next entry, or 0 at the end. */
int tar_reader_next(struct tar_reader *reader, struct archive_entry **out, struct error *error);
/* Reads what follows the last entry, which the digest covers too. */
int tar_reader_finish(struct tar_reader *reader, struct image_digest *out, struct error *error);
/* Explains a failed read of `tar`. */
int tar_reader_refuse(const struct tar_reader *reader, struct error *error);
