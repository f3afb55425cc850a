/*
 * What MCP and the HTTP API share. An operator's grant bounds each tenant, whose operations take and give JSON. The
 * operations reach sandboxes through the public API alone, where every rule of a grant is enforced; of the library's
 * inner parts they use only destructors and handle_load().
 */
#pragma once

#include "base/fd.h"
#include "cli/arguments.h"
#include "serve/parse.h"

#include <pthread.h>

#define REQUEST_MAX_BYTES (4 * MIB)

struct service {
    const struct hushbox_spec *grant;
    unsigned long max_sandboxes;
};

/* Made by the build from the JSON files of this folder. */
extern const char tools_json[], openapi_json[];

/* Resolves the invocation's spec as the grant, and refuses a grant that could never work. */
int service_start(struct invocation *invocation, unsigned resolve_flags, struct service *out);
/* The number, from 1 up, that one of the command's own flags gives. Without the flag, `*out` stays. */
int service_number(struct invocation *invocation, const char *flag, unsigned long *out);
/* Sets the message, and returns `code`. */
PRINTF(3) int service_fail(struct hushbox_error *error, int code, const char *format, ...);
/* Writes a value as one line. False if the reader has gone. */
bool service_send_line(int fd, const json_t *value);
/* Wipes and frees. Jansson frees with this, as requests hold secrets; use it for the text of json_dumps() too. */
void wipe_and_free(void *memory);

/* With the tenant's prefix, a name must fit the store's 63 bytes. */
#define TENANT_ID_MAX_BYTES 16
#define TENANT_NAME_MAX_BYTES 40

/* A tenant's sandboxes and snapshots have its prefix in the store, so it cannot even name another's. */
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

/* Counts against the tenant's limit while a sandbox or a snapshot is being made. Zeroed, it reserves nothing. */
struct tenant_reservation {
    struct tenant *tenant;
    size_t *pending;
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
/* Room for one more sandbox or snapshot, or -EDQUOT. */
int tenant_reserve(struct tenant_call *call, enum hushbox_kind kind, struct tenant_reservation *out);
void tenant_release(struct tenant_reservation *reservation);
/* Remembers the values of a new sandbox, and takes over its handle. */
void tenant_keep(struct tenant *tenant, struct hushbox_sandbox *sandbox, json_t *values);
void tenant_set_values(struct tenant *tenant, const char *stored_name, json_t *values);
/* A copy of a sandbox's values. */
json_t *tenant_values(struct tenant *tenant, const char *stored_name);
/* Drops a sandbox's values and its handle; with NULL, the handles of all. */
void tenant_forget(struct tenant *tenant, const char *stored_name);
