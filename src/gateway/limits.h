/* Every size, count and wait that a guest or a server controls. docs/gateway.md says what happens past each. */
#pragma once

#include "base/macro.h"
#include "net/http_head.h" /* LIMIT_HEAD_FIELDS, which sizes a head */

#define LIMIT_CONNECTIONS 2048
#define LIMIT_HELLO_BYTES (32 * KIB)
/* The waits for a slow peer are no shorter than those of nginx, Node and Linux itself. */
#define LIMIT_FIRST_BYTES_MS 300000
#define LIMIT_DIAL_MS 130000
#define LIMIT_HANDSHAKE_MS 120000
#define LIMIT_SERVER_SILENCE_MS 360000 /* with no answer to TCP's probes */
#define LIMIT_HALF_CLOSED_IDLE_MS 600000
#define LIMIT_UNREAD_IDLE_MS 600000 /* for either side to take the last bytes of a connection that is over */

#define LIMIT_HEAD_BYTES (128 * KIB)
#define LIMIT_HOP_NAMES 32 /* in Connection, as each takes a search of the fields */
#define LIMIT_HEAD_MS 300000
#define LIMIT_GATHERED_BODY_BYTES MIB
#define LIMIT_WRITE_BACK_BYTES (32 * MIB) /* gathered, for one write to a scrubbed URL at a time */
#define LIMIT_HELD_BODY_BYTES (32 * MIB)  /* that a credential's hook asks for */
#define LIMIT_HELD_BYTES (256 * MIB)      /* of all such bodies together */
#define LIMIT_HOOK_WAIT_MS 90000
#define LIMIT_STREAMS 1000
/* Far above nghttp2's default, as curl 7.88 resets every stream that it has finished with. */
#define LIMIT_RESETS_PER_SECOND 100000
#define LIMIT_STREAM_WINDOW_BYTES (256 * KIB)
#define LIMIT_WIDE_WINDOW_BYTES (2 * MIB)
#define LIMIT_WIDE_STREAMS 8           /* of one connection */
#define LIMIT_QUEUED_BYTES (256 * MIB) /* of all HTTP/2 streams together */

#define LIMIT_DECODER_WINDOW_LOG 24 /* 16 MiB, which is also the most that standard brotli uses */
#define LIMIT_DECODERS 512
#define LIMIT_UNSEARCHED_BYTES MIB                /* of an encoded body, held as they have decoded to nothing yet */
#define LIMIT_COMPRESSED_MESSAGE_BYTES (16 * MIB) /* of gRPC, which must be inflated whole */
/* A request's body is decoded within the event loop. These limits keep that work, and the windows, small. */
#define LIMIT_DECODED_REQUESTS_BYTES (128 * MIB) /* of all requests under way together */
#define LIMIT_DECODED_FREE_BYTES (64 * KIB)      /* of one request, before the ratio applies */
#define LIMIT_DECODED_RATIO 200

/* credential/postgres/ has the limits on a startup packet and on SCRAM's iterations. */
#define LIMIT_POSTGRES_LOGIN_MESSAGE_BYTES (32 * KIB)

#define LIMIT_PINNED_NAMES 4096
#define LIMIT_PINS_PER_NAME 64
#define LIMIT_LOOKUPS 512
#define LIMIT_RECORDS_BYTES (32 * KIB) /* of one name and type */
#define LIMIT_SERVICE_LABELS 32
#define LIMIT_HOST_FILE_BYTES (64 * MIB)
#define LIMIT_DNS_CONNECTIONS 64
#define LIMIT_DNS_IDLE_MS 30000
#define LIMIT_UDP_FLOWS 512
#define LIMIT_UDP_IDLE_MS 120000
#define LIMIT_CERTIFICATES 256
#define LIMIT_SCRUBBED_URLS 4096

/* Values that were replaced or revoked, and are still scrubbed. */
#define LIMIT_RETIRED_PER_SECRET 4
#define LIMIT_RETIRED_VALUES 256

#define LIMIT_NOTICE_BURST 100
#define LIMIT_NOTICES_PER_SECOND 1
#define LIMIT_AUDIT_BACKLOG_BYTES MIB
#define LIMIT_AUDIT_BURST 100000
#define LIMIT_AUDIT_LINES_PER_SECOND 10000

/* After the guest has ended, what it sent is still passed on. */
#define LIMIT_FINISH_STALL_MS 30000 /* without progress */
#define LIMIT_FINISH_QUIET_MS 500   /* without progress, if no connection is known to hold an upload */
#define LIMIT_FINISH_BRIEF_MS 1000  /* in all, for a guest that was cut short */
