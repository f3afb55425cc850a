/* What a tenant can do. Each operation reads the arguments of its call, and sets its result or its error. */
#pragma once

#include "serve/service.h"

/* An argument that must be text if it is there. */
int call_get_text(struct tenant_call *call, const char *key, bool is_required, const char **out);

operation operate_run, operate_create, operate_fork, operate_exec, operate_list, operate_inspect, operate_stop,
    operate_start, operate_remove, operate_snapshot, operate_list_snapshots, operate_remove_snapshot,
    operate_list_files;
int operate_open(struct tenant_call *call, struct hushbox_sandbox **out);
int operate_begin_exec(struct tenant_call *call, struct hushbox_process **out);
/* At most `max` bytes, to be given to free(). `*is_cut` says whether there were more. */
int operate_read_file(struct tenant_call *call, const char *path, size_t max, char **bytes, size_t *len, bool *is_cut);
int operate_write_file(struct tenant_call *call, const char *path, const void *bytes, size_t len);
