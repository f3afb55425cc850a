/* One request to the HTTP API, and the ways to reply to it. */
#pragma once

#include "serve/accounts.h"

#include <microhttpd.h>

struct api_reply {
    unsigned status;
    json_t *json;                  /* the body, if it is JSON */
    struct MHD_Response *response; /* any other body */
};

struct api_request {
    struct MHD_Connection *connection;
    const struct api_route *route;
    struct api_account *account; /* once it is admitted */
    char name[TENANT_NAME_MAX_BYTES + 2];
    char *body;
    size_t body_len, body_room;
    size_t reply_room; /* taken from the account, as `body_room` is */
    uint64_t began_ms;
    bool is_answered;
    struct tenant_call call;
    struct api_reply reply;
};

/* Writes a body to `fd` for as long as the client stays, and frees `subject`. With -1 for `fd`, it only frees. */
typedef void producer(struct tenant_call *call, void *subject, int fd);

struct api_request *request_of(struct tenant_call *call);
const char *request_header(const struct api_request *request, const char *name);
/* A parameter of the URL's query, or NULL. */
const char *request_parameter(const struct api_request *request, const char *name);

void reply_error(struct api_request *request, unsigned status, const char *code, const char *message);
/* Takes over `bytes` if it `frees`. */
int reply_bytes(struct tenant_call *call, const char *type, const char *bytes, size_t len, bool frees);
/* Runs `produce` in a thread, which takes over the request's call. `subject` is freed after a failure too. */
int reply_stream(struct api_request *request, const char *content_type, producer *produce, void *subject);
