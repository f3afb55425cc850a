#include "workspace/view/chain_table.h"

#include "base/macro.h"

#include <errno.h>

#define FIRST_BUCKET_COUNT 64

static struct chain **bucket_of(const struct chain_table *table, uint64_t hash)
{
    /* Fibonacci hashing spreads keys that differ in few bits, such as inode numbers. */
    return &table->buckets[(hash * 0x9e3779b97f4a7c15ULL >> 32) & (table->bucket_count - 1)];
}

static void push(struct chain_table *table, struct chain *item)
{
    struct chain **bucket = bucket_of(table, item->hash);

    item->next = *bucket;
    *bucket = item;
}

static void grow(struct chain_table *table)
{
    struct chain_table larger = { NULL, MAX(table->bucket_count * 2, FIRST_BUCKET_COUNT), table->count };

    if (!(larger.buckets = calloc(larger.bucket_count, sizeof(*larger.buckets))))
        return;
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (struct chain *item; (item = table->buckets[i]);) {
            table->buckets[i] = item->next;
            push(&larger, item);
        }
    }
    free(table->buckets);
    *table = larger;
}

int chain_table_add(struct chain_table *table, struct chain *item, uint64_t hash)
{
    if (table->count >= table->bucket_count)
        grow(table);
    if (!table->buckets)
        return -ENOMEM;
    item->hash = hash;
    push(table, item);
    table->count++;
    return 0;
}

void chain_table_remove(struct chain_table *table, struct chain *item)
{
    struct chain **link = bucket_of(table, item->hash);

    while (*link != item)
        link = &(*link)->next;
    *link = item->next;
    table->count--;
}

void *chain_table_find(const struct chain_table *table, uint64_t hash, const struct chain *previous)
{
    struct chain *item = previous ? previous->next : table->buckets ? *bucket_of(table, hash) : NULL;

    while (item && item->hash != hash)
        item = item->next;
    return item;
}
