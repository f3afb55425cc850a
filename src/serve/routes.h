/* The API's routes, as openapi.json describes them. */
#pragma once

#include "serve/api_request.h"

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
    bool is_open; /* it takes no token */
};

/* NULL if there is no route; `allowed` then has the path's methods, or is empty. */
const struct api_route *routes_find(const char *method, const char *path, char name[TENANT_NAME_MAX_BYTES + 2],
                                    char allowed[32]);
/* Carries out the request's route, and sets its reply. */
void routes_run(struct api_request *request);
