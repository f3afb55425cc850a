/* git's pkt-line: four hexadecimal digits, which count themselves, and then the data. See gitprotocol-common(5). */
#pragma once

#include "base/buf.h"

#define GIT_PACKET_PREFIX_BYTES 4
#define GIT_PACKET_MAX_BYTES 65520
#define GIT_PACKET_FLUSH "0000"

enum git_packet {
    GIT_PACKET_DATA,
    GIT_PACKET_END, /* a flush */
    GIT_PACKET_PARTIAL,
    GIT_PACKET_MALFORMED,
};

/* Takes the first packet out of `rest`, if it is whole. */
enum git_packet git_packet_take(struct span *rest, struct span *data);
/* Adds one packet of `lead` and `data`. What does not fit is cut. */
void git_packet_add(struct buf *out, struct span lead, struct span data);
