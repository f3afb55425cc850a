/* An HTTP request with its redirects and retries, to addresses that origin.h allows, directly or by the proxy. */
#pragma once

#include "image/format/image.h"
#include "image/registry/challenge.h"
#include "image/registry/origin.h"
#include "spec/spec.h"

#include <curl/curl.h>

/* What all exchanges of a pull share. */
struct http_settings {
    const struct spec *spec;
    struct span roots; /* PEM */
    struct origin registry;
};

/* Where a successful response's body goes. A document is read afresh by each try; a stream is resumed. */
struct http_sink {
    struct buf *document;
    size_t max_bytes;

    int (*take)(void *context, struct span bytes, struct error *error);
    void *context;
    uint64_t taken;
};

struct http_request {
    const char *url;
    const char *accept;        /* or NULL */
    struct span authorization; /* or empty */
    struct span form;          /* makes it a POST, unless empty */
    struct http_sink *sink;
};

struct http_response {
    long status;
    struct origin from;
    struct buf location; /* absolute */
    struct challenge challenge;
    struct image_digest digest; /* as the registry states it */
    uint64_t retry_after_ms;
    struct buf error_body; /* the start of the body, unless it went to the sink */

    /* After a failure: whether another try may succeed, and whether the TLS handshake failed. */
    bool is_transient;
    bool lacks_tls;
};

#define AUTO_RESPONSE AUTO(http_response_free)

void http_response_free(struct http_response *response);

static inline bool http_is_success(const struct http_response *response)
{
    return response->status == 200 || response->status == 206;
}

/*
 * Returns 0 for a last response of any status. The request's authorization and form go only to its own origin.
 * With `is_probe`, a server that does not speak TLS is not asked again. `*curl`, at first NULL, keeps the connections
 * of one thread.
 */
int http_fetch(CURL **curl, const struct http_settings *settings, const struct http_request *request, bool is_probe,
               struct http_response *response, struct error *error);
