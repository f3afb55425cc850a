/*
 * What MCP and the HTTP API share. An operator's grant bounds each tenant (serve/tenant.h), whose operations take and
 * give JSON. They reach sandboxes through the public API alone, where every rule of a grant is enforced; of the
 * library's inner parts they use only destructors and handle_load().
 */
#pragma once

#include "base/fd.h"
#include "cli/command.h"
#include "serve/parse.h"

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
/* Requests hold secrets, so this frees all that Jansson allocates, the text of json_dumps() included. */
void wipe_and_free(void *memory);
