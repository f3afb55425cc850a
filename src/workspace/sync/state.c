/*
 * The file is MAGIC, the id of the values, the hidden files, then the nodes that keep anything, each after its parent.
 * One with OLD_MAGIC lacks the id, and each node's `given` with what follows it.
 */
#include "workspace/sync/state.h"

#include "base/fd.h"
#include "base/walk.h"
#include "store/folder.h"
#include "workspace/sorted.h"

#include <limits.h>

#define FILE_MAX_BYTES (500 * MIB)
#define MAGIC "hushbox ledger 3\n"
#define OLD_MAGIC "hushbox ledger 2\n"

enum {
    FLAG_LINKED = 1,
    FLAG_DIGEST = 2,
    FLAG_DIFFERS = 4,
    FLAG_LEFT_REMOTE = 8,
    FLAG_HELD = 16,
    FLAG_STALE = 32,
    FLAG_STAND_IN = 64,
};

int sync_node_keep_stand_in(struct sync_node *node, struct stand_in *stand_in)
{
    if (node->stand_in)
        stand_in_free(node->stand_in);
    free(TAKE(node->stand_in));
    if (!stand_in)
        return 0;
    if (stand_in->content.failed || !(node->stand_in = malloc(sizeof(*node->stand_in))))
        return -ENOMEM;
    *node->stand_in = *stand_in;
    *stand_in = (struct stand_in){ 0 };
    return 0;
}

static void node_free(struct sync_node *node)
{
    while (node->count) {
        node_free(node->children[--node->count]);
        free(node->children[node->count]);
    }
    free(node->children);
    free(node->name);
    buf_free(&node->own_rules.text);
    sync_node_keep_stand_in(node, NULL);
}

void sync_state_free(struct sync_state *state)
{
    node_free(&state->root);
    free(state->hidden_files);
    *state = (struct sync_state){ 0 };
}

static int compare_nodes(const void *a, const void *b)
{
    return strcmp((*(const struct sync_node *const *)a)->name, (*(const struct sync_node *const *)b)->name);
}

int sync_state_child(struct sync_state *state, struct sync_node *parent, struct span name, struct sync_node **out)
{
    size_t path_len = parent->path_len + (parent->depth > 0) + name.len;
    char text[NAME_MAX + 1];

    if (!span_copy(name, text, sizeof(text)) || !text[0] || strchr(text, '/') || span_is(name, ".") ||
        span_is(name, ".."))
        return -EINVAL;

    const struct sync_node *key = &(struct sync_node){ text };
    size_t at = sorted_seek(&key, parent->children, parent->count, sizeof(struct sync_node *), compare_nodes);
    if (at < parent->count && strcmp(parent->children[at]->name, text) == 0) {
        *out = parent->children[at];
        return 0;
    }
    if (parent->depth == WALK_MAX_DEPTH || path_len >= sizeof(struct sync_node_path))
        return -ELOOP;
    if (state->node_count == SYNC_STATE_MAX_NODES || parent->count == SYNC_STATE_MAX_CHILDREN)
        return -E2BIG;

    AUTO_FREE struct sync_node *node = malloc(sizeof(*node));
    AUTO_FREE char *copy = strdup(text);
    if (!node || !copy || !array_append(&parent->children, &parent->count, sizeof(struct sync_node *)))
        return -ENOMEM;
    *node =
        (struct sync_node){ .name = TAKE(copy), .parent = parent, .path_len = path_len, .depth = parent->depth + 1 };
    memmove(parent->children + at + 1, parent->children + at, (parent->count - 1 - at) * sizeof(struct sync_node *));
    *out = parent->children[at] = TAKE(node);
    state->node_count++;
    return 0;
}

int sync_state_path(struct sync_state *state, struct sync_node *from, struct span path, struct sync_node **out)
{
    int r = 0;

    for (*out = from; path.len && r == 0;)
        r = sync_state_child(state, *out, span_next(&path, '/'), out);
    return r;
}

struct sync_node_path sync_node_path(const struct sync_node *node)
{
    struct sync_node_path path;

    path.text[node->path_len] = '\0';
    for (; node->parent; node = node->parent) {
        size_t len = strlen(node->name);

        memcpy(path.text + node->path_len - len, node->name, len);
        if (node->depth > 1)
            path.text[node->parent->path_len] = '/';
    }
    return path;
}

static bool has_changed(const struct stamp *then, const struct stamp *now)
{
    return S_ISDIR(then->mode) ? then->mode != now->mode : !stamp_equal(then, now);
}

bool sync_node_changed_local(const struct sync_node *node)
{
    return has_changed(&node->local, &node->local_now);
}

bool sync_node_changed_remote(const struct sync_node *node)
{
    return has_changed(&node->remote, &node->remote_now);
}

bool sync_node_was_sent(const struct sync_node *node)
{
    return !node->is_skipped && (node->local.mode || (node->differs && node->verdict.reading != READING_REFUSED));
}

void sync_node_want(struct sync_node *node)
{
    for (; node && !node->is_wanted; node = node->parent)
        node->is_wanted = true;
}

void sync_node_forget(struct sync_node *node)
{
    node->local = (struct stamp){ 0 };
    node->remote = (struct stamp){ 0 };
    node->digest.is_known = node->differs = node->is_left_remote = node->is_held = node->is_stale = false;
    node->given = GIVEN_UNJUDGED;
    sync_node_keep_stand_in(node, NULL);
    for (size_t i = 0; i < node->count; i++)
        sync_node_forget(node->children[i]);
}

/* Returns whether the node, or any below it, had something to save. */
static bool put_node(struct buf *out, const struct sync_node *node)
{
    const struct stamp *local = &node->local;
    size_t start = buf_len(out);
    bool is_kept = local->mode || node->remote.mode || node->is_left_remote || node->is_held || node->is_stale;

    wire_put_u16(out, (uint16_t)node->depth);
    wire_put_blob(out, span_of(node->name));
    wire_put_u8(out, (uint8_t)(local->is_linked * FLAG_LINKED | node->digest.is_known * FLAG_DIGEST |
                               node->differs * FLAG_DIFFERS | node->is_left_remote * FLAG_LEFT_REMOTE |
                               node->is_held * FLAG_HELD | node->is_stale * FLAG_STALE |
                               (node->stand_in ? FLAG_STAND_IN : 0)));
    stamp_put(out, local);
    stamp_put(out, &node->remote);
    buf_add(out, span_make(node->digest.bytes, node->digest.is_known ? sizeof(node->digest.bytes) : 0));
    wire_put_u8(out, (uint8_t)node->given);
    if (node->stand_in) {
        wire_put_u8(out, node->stand_in->is_lossy);
        value_swaps_put(out, &node->stand_in->swaps);
        wire_put_blob(out, buf_span(&node->stand_in->content));
    }
    for (size_t i = 0; i < node->count; i++)
        is_kept |= put_node(out, node->children[i]);
    if (!is_kept)
        buf_truncate(out, start);
    return is_kept;
}

int sync_state_save(const struct sync_state *state, int folder_fd)
{
    AUTO_BUF struct buf bytes = { 0 };
    AUTO_BUF struct buf saved = { 0 };

    buf_add_string(&bytes, MAGIC);
    wire_put_u64(&bytes, state->values_id);
    wire_put_u64(&bytes, state->hidden_count);
    for (size_t i = 0; i < state->hidden_count; i++) {
        wire_put_u64(&bytes, state->hidden_files[i].inode);
        wire_put_u64(&bytes, state->hidden_files[i].born_ns);
        wire_put_u64(&bytes, state->hidden_files[i].modified_ns);
    }
    for (size_t i = 0; i < state->root.count; i++)
        put_node(&bytes, state->root.children[i]);
    /* Skip the write if the state is unchanged, as after most commands, to avoid waiting for the disk. */
    if (!bytes.failed && file_read(folder_fd, FOLDER_SYNC_STATE, &saved, buf_len(&bytes)) == 0 &&
        span_equal(buf_span(&saved), buf_span(&bytes)))
        return 0;
    return bytes.failed ? -ENOMEM : file_replace(folder_fd, FOLDER_SYNC_STATE, buf_span(&bytes), 0600);
}

static int get_node(struct reader *reader, bool is_old, struct sync_node *node)
{
    AUTO_STAND_IN struct stand_in stand_in = { 0 };
    uint8_t flags = wire_get_u8(reader);

    node->local = stamp_get(reader);
    node->local.is_linked = flags & FLAG_LINKED;
    node->remote = stamp_get(reader);
    node->differs = flags & FLAG_DIFFERS;
    node->is_left_remote = flags & FLAG_LEFT_REMOTE;
    node->is_held = flags & FLAG_HELD;
    node->is_stale = flags & FLAG_STALE;
    node->digest.is_known = flags & FLAG_DIGEST;

    struct span digest = wire_get_bytes(reader, node->digest.is_known ? sizeof(node->digest.bytes) : 0);
    memcpy(node->digest.bytes, digest.data, digest.len);
    /* An old state gave a stand-in a made-up stamp, which had no times. */
    if (is_old)
        node->given =
            S_ISREG(node->local.mode) && node->local.inode && !node->local.changed_ns ? GIVEN_STAND_IN : GIVEN_UNJUDGED;
    else if ((node->given = wire_get_u8(reader)) > GIVEN_OWN)
        return -EBADMSG;
    if (!(flags & FLAG_STAND_IN))
        return 0;
    stand_in.is_lossy = wire_get_u8(reader);
    value_swaps_get(reader, &stand_in.swaps);
    buf_add(&stand_in.content, wire_get_blob(reader));
    return sync_node_keep_stand_in(node, &stand_in);
}

static int get_head(struct reader *reader, bool is_old, struct sync_state *state)
{
    state->values_id = is_old ? 0 : wire_get_u64(reader);
    for (uint64_t left = wire_get_u64(reader); left && !reader->failed; left--) {
        struct hidden_file *hidden = APPEND(state->hidden_files, state->hidden_count);

        if (!hidden)
            return -ENOMEM;
        hidden->inode = wire_get_u64(reader);
        hidden->born_ns = wire_get_u64(reader);
        hidden->modified_ns = wire_get_u64(reader);
    }
    return 0;
}

int sync_state_load(struct sync_state *state, int folder_fd)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct sync_node *node = &state->root;
    int r = file_read(folder_fd, FOLDER_SYNC_STATE, &bytes, FILE_MAX_BYTES);
    struct reader reader = reader_of(buf_span(&bytes));
    bool is_old = span_eat(&reader.rest, OLD_MAGIC);

    if (r == 0)
        r = is_old || span_eat(&reader.rest, MAGIC) ? get_head(&reader, is_old, state) : -EBADMSG;
    while (r == 0 && reader.rest.len && !reader.failed) {
        unsigned depth = wire_get_u16(&reader);

        while (node->parent && node->depth >= depth)
            node = node->parent;
        if (node->depth + 1 != depth)
            return -EBADMSG;
        if ((r = sync_state_child(state, node, wire_get_blob(&reader), &node)) == 0)
            r = get_node(&reader, is_old, node);
    }
    return reader.failed ? -EBADMSG : r;
}
