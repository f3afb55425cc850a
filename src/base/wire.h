/*
 * Big-endian fields, for our own messages and for binary protocols.
 *
 * A read past the end yields zeros and sets `failed`, so read every field first and check once.
 */
#pragma once

#include "base/strv.h"

struct reader {
    struct span rest;
    bool failed;
};

static inline struct reader reader_of(struct span bytes)
{
    return (struct reader){ .rest = bytes };
}

struct span wire_get_bytes(struct reader *reader, size_t len);
uint8_t wire_get_u8(struct reader *reader);
uint16_t wire_get_u16(struct reader *reader);
uint32_t wire_get_u32(struct reader *reader);
uint64_t wire_get_u64(struct reader *reader);
/* A 32-bit length and that many bytes. */
struct span wire_get_blob(struct reader *reader);
void wire_get_strv(struct reader *reader, struct strv *out);

void wire_put_u8(struct buf *out, uint8_t value);
void wire_put_u16(struct buf *out, uint16_t value);
void wire_put_u32(struct buf *out, uint32_t value);
void wire_put_u64(struct buf *out, uint64_t value);
void wire_put_blob(struct buf *out, struct span bytes);
void wire_put_strv(struct buf *out, const struct strv *list);
