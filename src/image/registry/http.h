/* One HTTP exchange, to an address that origin.h allows, directly or through the company proxy. */
#pragma once

#include "image/format/digest.h"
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
struct sink {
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
    struct sink *sink;
};

struct http_response {
    long status;
    struct origin from;
    struct buf location; /* absolute */
    struct challenge challenge;
    struct digest digest; /* as the registry states it */
    uint64_t retry_after_ms;
    struct buf complaint; /* the start of the body, unless it went to the sink */

    /* About a failure. */
    bool may_pass;
    bool lacks_tls;
};

#define AUTO_RESPONSE AUTO(http_response_free)

void http_response_free(struct http_response *response);

static inline bool http_is_success(const struct http_response *response)
{
    return response->status == 200 || response->status == 206;
}

/* Returns 0 for a response of any status. `*curl`, at first NULL, keeps connections for one thread. */
int http_exchange(CURL **curl, const struct http_settings *settings, const struct http_request *request,
                  struct http_response *response, struct error *error);
