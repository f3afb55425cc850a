/* Turns a call's arguments into a spec. What a tenant may ask for is the library's to judge. */
#pragma once

#include "serve/tenant.h"

/*
 * From the keys of a config file. `values` gets the secrets and variables that are given;
 * the caller may set "name" and "from" afterwards.
 */
int call_spec_for_sandbox(struct tenant_call *call, json_t *keys, json_t *values, struct hushbox_spec **out);
/* From argv, env, workdir, user, timeout and detach; `stdin` and `stream` are passed over. */
int call_spec_for_exec(struct tenant_call *call, struct hushbox_spec **out);
int call_spec_for_start(struct tenant_call *call, json_t *values, struct hushbox_spec **out);
int call_spec_set_command(struct tenant_call *call, json_t *argv, struct hushbox_spec *spec);
/* An argument that must be text if it is there. */
int call_get_text(struct tenant_call *call, const char *key, bool is_required, const char **out);
