/* A hash table of items that each embed a `struct chain`. The caller compares the items that have one hash. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct chain {
    struct chain *next;
    uint64_t hash;
};

/* A zeroed table is empty. */
struct chain_table {
    struct chain **buckets;
    size_t bucket_count, count;
};

/* Fails only for a table's first item. Later, a table that cannot grow gets longer chains. */
int chain_table_add(struct chain_table *table, struct chain *item, uint64_t hash);
void chain_table_remove(struct chain_table *table, struct chain *item);
/* The first item with that hash after `previous`, which is NULL at first. */
void *chain_table_find(const struct chain_table *table, uint64_t hash, const struct chain *previous);
