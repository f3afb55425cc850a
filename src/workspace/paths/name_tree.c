#include "workspace/paths/name_tree.h"

#include "base/macro.h"
#include "workspace/sorted.h"

static int compare_child(const void *child, const void *key)
{
    const char *name = (*(struct name_node *const *)child)->name;
    const struct span *wanted = key;
    int order = strncmp(name, wanted->data, wanted->len);

    return order ? order : name[wanted->len] != '\0';
}

static size_t seek(const struct name_node *parent, struct span name)
{
    return sorted_seek(&name, parent->children, parent->count, sizeof(void *), compare_child);
}

void *name_tree_find(const struct name_node *parent, struct span name)
{
    size_t at = seek(parent, name);

    return at < parent->count && compare_child(&parent->children[at], &name) == 0 ? parent->children[at] : NULL;
}

void *name_tree_add(struct name_node *parent, struct span name, size_t size)
{
    size_t at = seek(parent, name);
    struct name_node *node = calloc(1, size + name.len + 1);

    if (!node || !array_append(&parent->children, &parent->count, sizeof(void *))) {
        free(node);
        return NULL;
    }
    node->name = memcpy((char *)node + size, name.data, name.len);
    memmove(&parent->children[at + 1], &parent->children[at], (parent->count - 1 - at) * sizeof(void *));
    parent->children[at] = node;
    return node;
}

size_t name_tree_remove(struct name_node *parent, struct span name)
{
    struct name_node *node = name_tree_find(parent, name);
    size_t at = seek(parent, name);

    if (!node)
        return 0;

    size_t freed = name_tree_prune(node, NULL);
    free(node);
    memmove(&parent->children[at], &parent->children[at + 1], (--parent->count - at) * sizeof(void *));
    return freed + 1;
}

size_t name_tree_prune(struct name_node *parent, bool (*keeps)(const struct name_node *node))
{
    size_t freed = 0, kept = 0;

    for (size_t i = 0; i < parent->count; i++) {
        struct name_node *node = parent->children[i];

        freed += name_tree_prune(node, keeps);
        if (node->count || (keeps && keeps(node))) {
            parent->children[kept++] = node;
        } else {
            free(node);
            freed++;
        }
    }
    parent->count = kept;
    if (kept == 0)
        free(TAKE(parent->children));
    return freed;
}
