#include "workspace/view/node.h"

#include "workspace/view/content.h"
#include "workspace/view/view.h"

#define NS_PER_SECOND 1000000000ULL

struct view_node *node_by_id(const struct view *view, uint64_t id)
{
    return id >= NODE_FIRST_ID && id - NODE_FIRST_ID < view->nodes.id_count ? view->nodes.by_id[id - NODE_FIRST_ID]
                                                                            : NULL;
}

struct node_stamp node_stamp_of(const struct stat *status)
{
    return (struct node_stamp){
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec * NS_PER_SECOND + (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)status->st_ctim.tv_sec * NS_PER_SECOND + (uint64_t)status->st_ctim.tv_nsec,
    };
}

bool node_is(const struct view_node *node, const struct stat *status)
{
    return node->device == status->st_dev && node->inode == status->st_ino &&
           (node->mode & S_IFMT) == (status->st_mode & S_IFMT);
}

void node_accept(struct view_node *node, const struct stat *status)
{
    node->seen = node_stamp_of(status);
    node->mode = status->st_mode;
}

void node_doubt(struct view_node *node)
{
    node->is_made = node->is_guests = node->is_judged = node->is_searched = node->is_cached = false;
}

bool node_observe(struct view_node *node, const struct stat *status)
{
    struct node_stamp before = node->seen;

    node_accept(node, status);
    if (before.size != node->seen.size || before.modified_ns != node->seen.modified_ns) {
        node_doubt(node);
        return true;
    }
    if (before.changed_ns == node->seen.changed_ns)
        return false;
    /* Most likely a link or a rename, but a writer can set the time of modification back. */
    node->is_judged = node->is_cached = false;
    node->is_searched &= node->is_guests;
    return true;
}

static void retire(struct view *view, struct view_node *node)
{
    if (node->is_retired)
        return;
    watch_stop(view, node);
    chain_table_remove(&view->nodes.identities, &node->chain);
    node->is_retired = true;
}

static void drop_names(struct view *view, struct view_node *node)
{
    while (node->names)
        name_drop(view, node->names);
}

static struct view_node *find_identity(const struct view *view, uint16_t root, const struct stat *status)
{
    struct view_node *node = NULL;

    do
        node = chain_table_find(&view->nodes.identities, status->st_ino, node ? &node->chain : NULL);
    while (node && (node->root != root || node->device != status->st_dev || node->follows_name));
    return node;
}

static int enter_identity(struct view *view, struct view_node *node, const struct stat *status, bool is_held)
{
    struct view_node *former = node->follows_name ? NULL : find_identity(view, node->root, status);

    if (former) {
        retire(view, former);
        drop_names(view, former);
    }
    node->device = status->st_dev;
    node->inode = status->st_ino;
    node->is_held = is_held;
    node_accept(node, status);

    int r = chain_table_add(&view->nodes.identities, &node->chain, status->st_ino);
    node->is_retired = r < 0;
    return r;
}

int node_make_ghost(struct view *view, mode_t type, struct view_node **out)
{
    struct view_nodes *nodes = &view->nodes;

    if (!nodes->spare_count && nodes->id_count == VIEW_MAX_NODES)
        return -ENFILE;

    struct view_node *node = calloc(1, sizeof(*node));
    if (!node || (!nodes->spare_count && !APPEND(nodes->by_id, nodes->id_count))) {
        free(node);
        return -ENOMEM;
    }
    node->id =
        nodes->spare_count ? nodes->spare_ids[--nodes->spare_count] : (uint32_t)(NODE_FIRST_ID + nodes->id_count - 1);
    node->mode = type;
    node->is_retired = true;
    nodes->by_id[node->id - NODE_FIRST_ID] = *out = node;
    node_release(view, node);
    return 0;
}

int node_of(struct view *view, uint16_t root, const struct stat *status, bool is_held, struct view_node **out)
{
    struct view_node *node = find_identity(view, root, status);

    /* The kernel keeps a link's target for good, and a new link may have got the number of an old one. */
    if (node && node_is(node, status) && node->is_held == is_held &&
        (!S_ISLNK(node->mode) || node->seen.modified_ns == node_stamp_of(status).modified_ns)) {
        *out = node;
        return 0;
    }
    int r = node_make_ghost(view, 0, out);
    if (r < 0)
        return r;
    (*out)->root = root;
    return enter_identity(view, *out, status, is_held);
}

int node_for_name(struct view *view, uint16_t root, const struct stat *status, struct view_node **out)
{
    int r = node_make_ghost(view, 0, out);

    if (r < 0)
        return r;
    (*out)->root = root;
    (*out)->follows_name = true;
    return enter_identity(view, *out, status, false);
}

void node_rekey(struct view *view, struct view_node *node, const struct stat *status, bool is_held)
{
    retire(view, node);
    content_forget(view, node);
    node_doubt(node);
    /* The table has had an item, so this cannot fail. */
    enter_identity(view, node, status, is_held);
}

struct view_node *node_pin(struct view_node *node)
{
    if (node)
        node->users++;
    return node;
}

void node_unpin(struct view *view, struct view_node *node)
{
    if (node && --node->users == 0)
        node_release(view, node);
}

static bool is_root(const struct view *view, const struct view_node *node)
{
    return view->roots[node->root].node == node;
}

void node_release(struct view *view, struct view_node *node)
{
    /* An open file keeps its inode's number taken, and may have other names. */
    if (!node->names && !node->file && !is_root(view, node))
        retire(view, node);
    if (node->is_unused)
        return;
    node->is_unused = true;
    node->next_unused = view->nodes.unused;
    view->nodes.unused = node;
}

void nodes_collect(struct view *view)
{
    struct view_nodes *nodes = &view->nodes;

    for (struct view_node *node; (node = nodes->unused);) {
        nodes->unused = node->next_unused;
        /* The guest's own files are remembered as such after the kernel has forgotten them. */
        if (node->lookups || node->users || node->file || (node->names && node->is_guests)) {
            node->is_unused = false;
            continue;
        }
        retire(view, node);
        drop_names(view, node);
        content_forget(view, node);
        nodes->by_id[node->id - NODE_FIRST_ID] = NULL;
        (void)PUSH(nodes->spare_ids, nodes->spare_count, node->id);
        free(node);
    }
}

static uint64_t hash_name(const struct view *view, const struct view_node *parent, const char *text)
{
    return span_hash(view->nodes.seed + parent->id * 0x9e3779b97f4a7c15ULL, span_of(text));
}

struct view_name *name_find(const struct view *view, const struct view_node *parent, const char *text)
{
    uint64_t hash = hash_name(view, parent, text);
    struct view_name *name = NULL;

    do
        name = chain_table_find(&view->nodes.names, hash, name ? &name->chain : NULL);
    while (name && (name->parent != parent || strcmp(name->text, text) != 0));
    return name;
}

void name_drop(struct view *view, struct view_name *name)
{
    if (!name)
        return;

    struct view_name **link = &name->node->names;
    while (*link != name)
        link = &(*link)->next;
    *link = name->next;
    chain_table_remove(&view->nodes.names, &name->chain);
    node_unpin(view, name->parent);
    node_release(view, name->node);
    free(name);
}

static bool lies_in(const struct view_node *node, const struct view_node *folder)
{
    while (node != folder && node->names)
        node = node->names->parent;
    return node == folder;
}

int name_set(struct view *view, struct view_node *parent, const char *text, struct view_node *node)
{
    struct view_name *former = name_find(view, parent, text), *name;

    if (former && former->node == node) {
        former->is_unseen = false;
        return 0;
    }
    /* A folder can be mounted below itself. */
    if (S_ISDIR(node->mode) && (is_root(view, node) || lies_in(parent, node)))
        return -ELOOP;
    if (view->nodes.names.count >= VIEW_MAX_NAMES)
        return -ENFILE;
    if (!(name = malloc(sizeof(*name) + strlen(text) + 1)))
        return -ENOMEM;
    *name = (struct view_name){ .next = node->names, .parent = parent, .node = node };
    memcpy(name->text, text, strlen(text) + 1);
    if (chain_table_add(&view->nodes.names, &name->chain, hash_name(view, parent, text)) < 0) {
        free(name);
        return -ENOMEM;
    }
    node_pin(parent);
    node->names = name;
    name_drop(view, former);
    if (S_ISDIR(node->mode) && name->next) {
        name_drop(view, name->next);
        view->nodes.folder_moves++;
    }
    return 0;
}

int name_path(const struct view *view, const struct view_node *parent, const char *text, char *out)
{
    const struct view_root *root = &view->roots[parent->root];
    size_t root_len = strcmp(root->folder, "/") == 0 ? 0 : strlen(root->folder), at = PATH_MAX - 1;

    out[at] = '\0';
    for (;;) {
        size_t len = strlen(text);

        if (at < root_len + 1 + len)
            return -ENAMETOOLONG;
        memcpy(out + (at -= len), text, len);
        out[--at] = '/';
        if (!parent->names)
            break;
        text = parent->names->text;
        parent = parent->names->parent;
    }
    if (parent != root->node)
        return -ESTALE;
    memmove(out + root_len, out + at, PATH_MAX - at);
    memcpy(out, root->folder, root_len);
    return 0;
}

int node_path(const struct view *view, const struct view_node *node, char *out)
{
    if (node->names)
        return name_path(view, node->names->parent, node->names->text, out);
    return is_root(view, node) && span_copy(span_of(view->roots[node->root].folder), out, PATH_MAX) ? 0 : -ESTALE;
}
