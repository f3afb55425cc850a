/* Brings the nodes, the judge and the record into line with what the host has done, and has that replayed. */
#pragma once

#include "workspace/view/entry.h"

struct host_change {
    struct view_node *folder;
    const char *name;
    uint32_t events;  /* inotify's */
    bool is_in_layer; /* as by `apply` or `discard` */
    bool may_be_own;  /* see workspace/view/watch.h */
};

void changes_take(struct view *view, struct host_change change);
void changes_take_move(struct view *view, struct host_change from, struct host_change to);
/* After changes were lost: compares all that the kernel may have cached with what is there. */
void changes_find_all(struct view *view);
