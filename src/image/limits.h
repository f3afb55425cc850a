/* Every size, count and wait that a registry or an archive controls. docs/images.md states them. */
#pragma once

#include "base/macro.h"

#include <stdint.h>

#define LIMIT_MANIFEST_BYTES (4 * MIB) /* an index too */
#define LIMIT_CONFIG_BYTES (8 * MIB)
#define LIMIT_INDEX_DEPTH 4
#define LIMIT_MANIFESTS 32 /* read in search of the platform */

/* The limits of each tar. Holes in sparse files do not count; folders that the tar only implies do. */
#define LIMIT_TAR_GIB 64
#define LIMIT_TAR_BYTES ((uint64_t)LIMIT_TAR_GIB << 30)
#define LIMIT_TAR_ENTRIES 2000000
#define LIMIT_PATH_DEPTH 256

#define LIMIT_WORKER_BYTES (1024 * MIB)
#define LIMIT_WORKER_MS 600000 /* without taking input or answering */

#define LIMIT_DOWNLOADS 4 /* at once */
#define LIMIT_URL_BYTES (16 * KIB)
#define LIMIT_HEADER_BYTES (64 * KIB) /* of a response, with its interim heads and trailers */
#define LIMIT_REDIRECTS 8
#define LIMIT_CHALLENGES 8
#define LIMIT_ERROR_BODY_BYTES (16 * KIB) /* of a response that is no success */
#define LIMIT_LOGIN_BYTES MIB             /* Docker's config, a credential helper's output, a token's response */
#define LIMIT_CREDENTIAL_HELPER_MS 60000

#define LIMIT_CONNECT_SECONDS 30L
/* A transfer has stalled if it stays below this rate for LIMIT_STALL_SECONDS. */
#define LIMIT_STALL_BYTES_PER_SECOND 1024L
#define LIMIT_STALL_SECONDS 30L
/* How many tries may fail in a row. A try that brings LIMIT_HEADWAY_BYTES of a layer starts the count afresh. */
#define LIMIT_TRIES 5
#define LIMIT_HEADWAY_BYTES MIB
#define LIMIT_FIRST_PAUSE_MS 200U /* doubled for each try */
#define LIMIT_PAUSE_MS 30000U     /* whatever Retry-After asks for */
