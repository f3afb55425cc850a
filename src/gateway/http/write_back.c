#include "gateway/http/write_back.h"

static uint64_t keys[LIMIT_SCRUBBED_URLS];
static size_t key_count, next_to_replace;

uint64_t write_back_key(const struct destination *destination, const struct url_path *path)
{
    struct span host = span_of(destination->name.text), route = buf_span(&path->loose);
    uint64_t key = span_hash(SPAN_HASH_START, host.len ? host : address_bytes(&destination->at.address));

    key = span_hash(key, span_make(&destination->at.port, sizeof(destination->at.port)));
    return span_hash(key, span_head(route, route.len - span_ends(route, "/"))) | 1;
}

static bool is_known(uint64_t key)
{
    for (size_t i = 0; i < key_count; i++)
        if (keys[i] == key)
            return true;
    return false;
}

void write_back_remember(uint64_t key)
{
    if (!is_known(key))
        keys[key_count < COUNT(keys) ? key_count++ : next_to_replace++ % COUNT(keys)] = key;
}

bool write_back_is_suspect(uint64_t key, struct span method)
{
    return key_count && span_among_nocase(method, "PUT PATCH") && is_known(key);
}
