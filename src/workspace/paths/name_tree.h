/* A tree of names. Its user's nodes start with a name_node. */
#pragma once

#include "base/span.h"

struct name_node {
    char *name;
    struct name_node **children; /* sorted by name */
    size_t count;
};

void *name_tree_find(const struct name_node *parent, struct span name);
/* Adds a zeroed node of `size` bytes, under a name that `parent` lacks. NULL without memory. */
void *name_tree_add(struct name_node *parent, struct span name, size_t size);

/* Each returns how many nodes it has freed. */

/* Frees a child, if there is one, and all below it. */
size_t name_tree_remove(struct name_node *parent, struct span name);
/* Frees all below `parent`, except the nodes that `keeps` wants and those above them. `keeps` may be NULL. */
size_t name_tree_prune(struct name_node *parent, bool (*keeps)(const struct name_node *node));
