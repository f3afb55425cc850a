/* The file is MAGIC, the hidden files, then the nodes that keep anything, each after its parent. */
#include "workspace/sync/state.h"

#include "base/fd.h"
#include "base/walk.h"
#include "store/folder.h"
#include "workspace/sorted.h"

#include <limits.h>

#define FILE_MAX_BYTES (500 * MIB)
#define MAGIC "hushbox ledger 2\n"

enum {
    FLAG_LINKED = 1,
    FLAG_DIGEST = 2,
    FLAG_DIFFERS = 4,
    FLAG_LEFT_REMOTE = 8,
};

static void node_free(struct sync_node *node)
{
    while (node->count) {
        node_free(node->children[--node->count]);
        free(node->children[node->count]);
    }
    free(node->children);
    free(node->name);
    buf_free(&node->own_rules.text);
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

void sync_node_want(struct sync_node *node)
{
    for (; node && !node->is_wanted; node = node->parent)
        node->is_wanted = true;
}

void sync_node_forget(struct sync_node *node)
{
    node->local = (struct stamp){ 0 };
    node->remote = (struct stamp){ 0 };
    node->digest.is_known = node->differs = node->is_left_remote = false;
    for (size_t i = 0; i < node->count; i++)
        sync_node_forget(node->children[i]);
}

/* Returns whether the node, or any below it, had something to save. */
static bool put_node(struct buf *out, const struct sync_node *node)
{
    const struct stamp *local = &node->local;
    size_t start = buf_len(out);
    bool is_kept = local->mode || node->remote.mode || node->is_left_remote;

    wire_put_u16(out, (uint16_t)node->depth);
    wire_put_blob(out, span_of(node->name));
    wire_put_u8(out, (uint8_t)(local->is_linked * FLAG_LINKED | node->digest.is_known * FLAG_DIGEST |
                               node->differs * FLAG_DIFFERS | node->is_left_remote * FLAG_LEFT_REMOTE));
    stamp_put(out, local);
    stamp_put(out, &node->remote);
    buf_add(out, span_make(node->digest.bytes, node->digest.is_known ? sizeof(node->digest.bytes) : 0));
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

static void get_node(struct reader *reader, struct sync_node *node)
{
    uint8_t flags = wire_get_u8(reader);

    node->local = stamp_get(reader);
    node->local.is_linked = flags & FLAG_LINKED;
    node->remote = stamp_get(reader);
    node->differs = flags & FLAG_DIFFERS;
    node->is_left_remote = flags & FLAG_LEFT_REMOTE;
    node->digest.is_known = flags & FLAG_DIGEST;

    struct span digest = wire_get_bytes(reader, node->digest.is_known ? sizeof(node->digest.bytes) : 0);
    memcpy(node->digest.bytes, digest.data, digest.len);
}

static int get_hidden_files(struct reader *reader, struct sync_state *state)
{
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

    if (r == 0)
        r = span_is(wire_get_bytes(&reader, strlen(MAGIC)), MAGIC) ? get_hidden_files(&reader, state) : -EBADMSG;
    while (r == 0 && reader.rest.len && !reader.failed) {
        unsigned depth = wire_get_u16(&reader);

        while (node->parent && node->depth >= depth)
            node = node->parent;
        if (node->depth + 1 != depth)
            return -EBADMSG;
        if ((r = sync_state_child(state, node, wire_get_blob(&reader), &node)) == 0)
            get_node(&reader, node);
    }
    return reader.failed ? -EBADMSG : r;
}
