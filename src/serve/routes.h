/* A request to the HTTP API, the routes that openapi.json describes, and their replies. */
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
    struct api_account *account; /* set once the request is admitted */
    char name[TENANT_NAME_MAX_BYTES + 2];
    char *body;
    size_t body_len, body_room;
    size_t reply_room; /* taken from the account, as `body_room` is */
    uint64_t began_ms;
    bool is_answered;
    struct tenant_call call;
    struct api_reply reply;
};

struct api_request *request_of(struct tenant_call *call);
const char *request_header(const struct api_request *request, const char *name);
/* A parameter of the URL's query, or NULL. */
const char *request_parameter(const struct api_request *request, const char *name);

void reply_error(struct api_request *request, unsigned status, const char *code, const char *message);

#define FILE_MAX_BYTES (64 * MIB)

struct api_route {
    const char *method;
    const char *path; /* "*" stands for a name */
    unsigned status;  /* of a success */
    enum {
        BODY_NONE,
        BODY_JSON,
        BODY_BYTES
    } body;
    operation *operate;
    bool is_open; /* the route needs no token */
};

/* NULL if there is no route; `allowed` then has the path's methods, or is empty. */
const struct api_route *routes_find(const char *method, const char *path, char name[TENANT_NAME_MAX_BYTES + 2],
                                    char allowed[32]);
/* Carries out the request's route, and sets its reply. */
void routes_run(struct api_request *request);
