#include "workspace/paths/rules.h"

#include <limits.h>

enum {
    SHARE_WRITABLE = 1,
    SHARE_LAYERED = 2,
    SHARE_TOOLS = 4,
};

/* The lists of strings, in their order on the wire. */
#define LISTS_OF(rules) \
    { \
        &(rules)->caller, &(rules)->hidden, &(rules)->audit_files, &(rules)->read_only, &(rules)->controls, \
            &(rules)->shown \
    }

void path_rules_free(struct path_rules *rules)
{
    struct strv *lists[] = LISTS_OF(rules);

    for (size_t i = 0; i < COUNT(lists); i++)
        strv_free(lists[i]);
    FOR_EACH (struct path_share, share, rules->shares, rules->share_count)
        free(share->path);
    free(rules->shares);
    FOR_EACH (struct spec_stand_in, source, rules->sources, rules->source_count) {
        free(source->path);
        buf_free(&source->content);
    }
    free(rules->sources);
    *rules = (struct path_rules){ 0 };
}

int path_rules_add_share(struct path_rules *rules, const struct path_share *share)
{
    struct path_share copy = *share;

    if ((copy.path = strdup(share->path)) && PUSH(rules->shares, rules->share_count, copy))
        return 0;
    free(copy.path);
    return -ENOMEM;
}

int path_rules_add_source(struct path_rules *rules, const char *path, struct span content)
{
    struct spec_stand_in source = { .path = strdup(path) };

    buf_add(&source.content, content);
    if (source.path && !source.content.failed && PUSH(rules->sources, rules->source_count, source))
        return 0;
    free(source.path);
    buf_free(&source.content);
    return -ENOMEM;
}

void path_rules_put(struct buf *out, const struct path_rules *rules)
{
    const struct strv *lists[] = LISTS_OF(rules);

    for (size_t i = 0; i < COUNT(lists); i++)
        wire_put_strv(out, lists[i]);
    wire_put_u32(out, (uint32_t)rules->share_count);
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count) {
        wire_put_blob(out, span_of(share->path));
        wire_put_u8(out, (share->is_writable ? SHARE_WRITABLE : 0) | (share->is_layered ? SHARE_LAYERED : 0) |
                             (share->is_tools ? SHARE_TOOLS : 0));
    }
    wire_put_u32(out, (uint32_t)rules->source_count);
    FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count) {
        wire_put_blob(out, span_of(source->path));
        wire_put_blob(out, buf_span(&source->content));
    }
    buf_add(out, span_make(rules->salt, sizeof(rules->salt)));
}

static bool get_path(struct reader *reader, char *out)
{
    reader->failed |= !span_copy(wire_get_blob(reader), out, PATH_MAX) || out[0] != '/';
    return !reader->failed;
}

void path_rules_get(struct reader *reader, struct path_rules *out)
{
    struct strv *lists[] = LISTS_OF(out);
    char path[PATH_MAX];

    for (size_t i = 0; i < COUNT(lists); i++)
        wire_get_strv(reader, lists[i]);
    for (uint32_t left = wire_get_u32(reader); left && get_path(reader, path); left--) {
        uint8_t flags = wire_get_u8(reader);
        struct path_share share = { path, flags & SHARE_WRITABLE, flags & SHARE_LAYERED, flags & SHARE_TOOLS };

        reader->failed |= path_rules_add_share(out, &share) < 0;
    }
    for (uint32_t left = wire_get_u32(reader); left && get_path(reader, path); left--) {
        struct span content = wire_get_blob(reader);

        reader->failed |= path_rules_add_source(out, path, content) < 0;
    }

    struct span salt = wire_get_bytes(reader, sizeof(out->salt));
    memcpy(out->salt, salt.data, salt.len);
}
