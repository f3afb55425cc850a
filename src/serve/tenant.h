/* A tenant's sandboxes and snapshots have its prefix in the store, so it cannot even name another's. */
#pragma once

#include "serve/service.h"

#include <pthread.h>

/* With the tenant's prefix, a name must fit the store's 63 bytes. */
#define TENANT_ID_MAX_BYTES 16
#define TENANT_NAME_MAX_BYTES 40

struct tenant {
    const struct service *service;
    char prefix[64 - TENANT_NAME_MAX_BYTES]; /* of its sandboxes' and snapshots' names in the store */
    bool holds_sandboxes;                    /* its sandboxes end with this program */

    pthread_mutex_t lock; /* for the fields below */
    size_t pending[2];    /* sandboxes and snapshots that are being made */
    json_t *values;       /* the secrets and variables that each sandbox was given, for its next start */
    struct held_sandbox *held;
};

/* One operation of one tenant, from either service. */
struct tenant_call {
    struct tenant *tenant;
    const char *name;  /* of its sandbox or snapshot, as the tenant knows it */
    json_t *arguments; /* an object */
    bool is_model;     /* from MCP: it has the whole grant unless it asks for less, and its listings are cut */
    size_t output_max_bytes;
    int cancel_fd; /* when this hangs up, the work is no longer wanted; or -1 */
    bool (*take_room)(struct tenant_call *call, size_t bytes); /* asked before a result grows large; may be NULL */

    json_t *result, *notices;
    struct hushbox_error error;
};

typedef int operation(struct tenant_call *call);

/* A name with the tenant's prefix. */
struct stored_name {
    char text[64];
};

#define call_fail(call, ...) service_fail(&(call)->error, __VA_ARGS__)
#define call_no_memory(call) call_fail(call, -ENOMEM, "out of memory")

void call_add_notice(struct tenant_call *call, const char *message);
void call_free(struct tenant_call *call);

void tenant_init(struct tenant *tenant, const struct service *service, const char *prefix);
/* Runs an operation, and takes the tenant's prefix out of its error. */
int tenant_run(struct tenant_call *call, operation *run);
int tenant_name(struct tenant_call *call, const char *name, struct stored_name *out);
/* The tenant's sandboxes or snapshots, named without the prefix. */
int tenant_list(struct tenant_call *call, enum hushbox_kind kind, json_t **out);
/* Takes the prefix off the name in an object's member. A name that is not the tenant's becomes null. */
void tenant_shorten(const struct tenant *tenant, json_t *object, const char *key);
/* Room for one more sandbox or snapshot, or -EDQUOT. After a success, tenant_release() must follow. */
int tenant_reserve(struct tenant_call *call, enum hushbox_kind kind);
void tenant_release(struct tenant *tenant, enum hushbox_kind kind);
/* Remembers the values of a new sandbox, and takes over its handle. */
void tenant_keep(struct tenant *tenant, struct hushbox_sandbox *sandbox, json_t *values);
void tenant_set_values(struct tenant *tenant, const char *stored_name, json_t *values);
/* A copy of a sandbox's values. */
json_t *tenant_values(struct tenant *tenant, const char *stored_name);
/* Drops a sandbox's values and its handle; with NULL, the handles of all. */
void tenant_forget(struct tenant *tenant, const char *stored_name);
