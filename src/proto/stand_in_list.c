#include "proto/stand_in_list.h"

void stand_in_list_put(struct buf *out, const struct listed_stand_in *entry)
{
    wire_put_blob(out, entry->path);
    wire_put_u8(out, entry->is_opaque);
    wire_put_u64(out, entry->size);
    wire_put_u64(out, entry->fingerprint);
    wire_put_blob(out, entry->placeholders);
}

static bool get_entry(struct reader *reader, struct listed_stand_in *out)
{
    out->path = wire_get_blob(reader);
    out->is_opaque = wire_get_u8(reader);
    out->size = wire_get_u64(reader);
    out->fingerprint = wire_get_u64(reader);
    out->placeholders = wire_get_blob(reader);
    return !reader->failed;
}

static bool have_one_name(struct span a, struct span b)
{
    return span_equal(span_take_last(&a, '/'), span_take_last(&b, '/'));
}

static bool has_any(struct span content, struct span placeholders)
{
    FOR_EACH_PART (placeholder, placeholders, '\0')
        if (span_contains(content, placeholder))
            return true;
    return false;
}

enum stand_in_match stand_in_list_match(struct span list, struct span path, struct span content, bool is_whole)
{
    enum stand_in_match match = MATCHES_NONE;
    struct reader reader = reader_of(list);
    struct listed_stand_in entry;
    uint64_t fingerprint = 0;

    while (get_entry(&reader, &entry)) {
        if (is_whole && entry.size == content.len && !fingerprint)
            fingerprint = span_hash(SPAN_HASH_START, content);

        bool is_same = is_whole && entry.size == content.len && entry.fingerprint == fingerprint;
        bool is_there = span_equal(entry.path, path);
        if (is_there && is_same)
            return MATCHES_SERVED;
        if ((is_there && (entry.is_opaque || (!is_whole && entry.placeholders.len))) ||
            (is_same && entry.placeholders.len) ||
            (have_one_name(entry.path, path) && has_any(content, entry.placeholders)))
            match = MATCHES_ALTERED;
    }
    return match;
}
