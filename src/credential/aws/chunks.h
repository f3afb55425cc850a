/*
 * A body in signed chunks (aws-chunked), with or without a signed trailer. Each signature covers a chunk and the one
 * before it, so there are two chains: the guest's is checked, and the real one takes its place. No length changes.
 */
#pragma once

#include "credential/aws/sigv4.h"

/* A signature precedes its chunk, so the chunk is held. Clients send 64 KiB to 1 MiB. */
#define LIMIT_AWS_CHUNK_BYTES (16 * MIB)
#define LIMIT_AWS_CHUNKS_BYTES (128 * MIB) /* of all uploads together */
#define LIMIT_AWS_TRAILER_BYTES (16 * KIB)

#define AWS_SIGNED_CHUNKS "STREAMING-" SIGV4_ALGORITHM "-PAYLOAD"
#define AWS_SIGNED_CHUNKS_AND_TRAILER AWS_SIGNED_CHUNKS "-TRAILER"

struct aws_chain {
    struct sigv4_key key;
    struct buf signature; /* the latest; at first, the head's */
};

enum aws_chunks_place {
    AWS_AT_CHUNK_LINE,
    AWS_IN_CHUNK,
    AWS_AFTER_CHUNK,
    AWS_IN_TRAILER,
    AWS_AT_END,
};

/* Set the first four, and zero the rest. */
struct aws_chunks {
    const struct aws_claim *claim;
    struct aws_chain guest, real;
    bool has_trailer;

    enum aws_chunks_place place;
    size_t chunk_bytes;   /* as the chunk's line says; counted toward LIMIT_AWS_CHUNKS_BYTES */
    size_t trailer_bytes; /* all that has followed the last chunk */
    struct buf line;
    struct buf held; /* the chunk, or the trailer as it is signed */
};

/* Takes all of `in`, and adds to `out` only what has been checked. Returns NULL, or why the body is refused. */
const char *aws_chunks_pass(struct aws_chunks *chunks, struct span in, bool is_last, struct buf *out);
void aws_chunks_free(struct aws_chunks *chunks);
