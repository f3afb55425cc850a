/* The host's end of `hushbox cp`, in hushbox-tree. It asks the judge about each entry, as the view would. */
#pragma once

#include "proto/cp.h"
#include "proto/cp_messages.h"
#include "proto/tree_messages.h"
#include "workspace/paths/judge.h"
#include "workspace/review/path_list.h"

struct cp_host_end {
    struct cp_task task;
    struct path_rules rules;
    struct value_mask *values;
    struct judge *judge;
    struct frame_io io;
    struct tree_result result;
};

/* Serves a TREE_CP request, and sends the answer. */
int cp_host_end_serve(struct message *request, struct reader *body, struct error *error);

/* Makes the real path of what is at `below`, a path as proto/cp.h gives it. `out` has PATH_MAX bytes. */
int cp_host_end_locate(const struct cp_host_end *end, const char *below, char *out);
/* Copies a name, a path or a link's target into `out`, of PATH_MAX bytes, with placeholders for brokered values. */
int cp_host_end_mask(const struct cp_host_end *end, struct span text, char *out);
/* Adds a real path to a list for the user, relative to what is copied. */
int cp_host_end_mention(const struct cp_host_end *end, struct path_list *list, const char *path);
