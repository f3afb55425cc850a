#include "workspace/view/folder.h"

#include "base/listing.h"
#include "workspace/sorted.h"
#include "workspace/view/attributes.h"
#include "workspace/view/lookup.h"

/* A listing that has been dropped is read again. */
#define MAX_KEPT_LISTINGS 16

enum {
    POSITION_DOT = 1,
    POSITION_DOT_DOT,
    POSITION_FIRST_NAME,
};

struct positioned {
    uint64_t position;
    const char *name;
};

/* A folder that the guest is partway through. */
struct folder_listing {
    struct folder_listing *next;
    struct view_node *node; /* pinned */
    struct listing sides[2];
    struct positioned *items;
    size_t count;
};

static int read_sides(const struct view_entry *folder, struct listing *sides)
{
    int r = folder->host_fd < 0 || folder->parent->is_hidden
                ? 0
                : listing_read(folder->host_fd, ".", 0, VIEW_MAX_FOLDER_ENTRIES, &sides[0]);

    if (r == 0 && folder->layer_fd >= 0)
        r = listing_read(folder->layer_fd, ".", 0, VIEW_MAX_FOLDER_ENTRIES, &sides[1]);
    return r == -E2BIG ? -EOVERFLOW : r;
}

int folder_list_names(const struct view_entry *folder, struct strv *out)
{
    struct listing sides[2] = { 0 };
    int r = read_sides(folder, sides);

    FOR_EACH (struct listing, side, sides, COUNT(sides)) {
        for (size_t i = 0; i < side->count; i++)
            strv_add(out, span_of(side->items[i].name));
        listing_free(side);
    }
    return r == 0 && out->failed ? -ENOMEM : r;
}

int folder_is_empty(struct view *view, struct view_node *node)
{
    AUTO_STRV struct strv names = { 0 };
    DECLARE_ENTRY(entry);
    int r;

    if ((r = entry_enter(view, node, &entry)) < 0 || (r = folder_list_names(&entry, &names)) < 0)
        return r;
    for (size_t i = 0; i < names.count; i++)
        if ((r = entry_look(view, &entry, names.items[i])) < 0 || entry_status(&entry))
            return MIN(r, 0);
    return 1;
}

static void listing_drop(struct view *view, struct folder_listing **link)
{
    struct folder_listing *listing = *link;

    *link = listing->next;
    node_unpin(view, listing->node);
    listing_free(&listing->sides[0]);
    listing_free(&listing->sides[1]);
    free(listing->items);
    free(listing);
}

static int compare_positions(const void *a, const void *b)
{
    uint64_t first = ((const struct positioned *)a)->position, second = ((const struct positioned *)b)->position;

    return (first > second) - (first < second);
}

static int listing_fill(const struct view *view, const struct view_entry *folder, struct folder_listing *listing)
{
    int r = read_sides(folder, listing->sides);

    if (r < 0)
        return r;
    if (!(listing->items = calloc(listing->sides[0].count + listing->sides[1].count + 1, sizeof(*listing->items))))
        return -ENOMEM;
    FOR_EACH (const struct listing, side, listing->sides, COUNT(listing->sides)) {
        FOR_EACH (const struct listed, item, side->items, side->count) {
            uint64_t hash = span_hash(view->nodes.seed, span_of(item->name)) * 0x9e3779b97f4a7c15ULL;

            listing->items[listing->count++] = (struct positioned){ (hash >> 2) + POSITION_FIRST_NAME, item->name };
        }
    }
    SORT(listing->items, listing->count, compare_positions);
    return 0;
}

/* Makes the folder's listing the first of those that are kept. */
static int listing_fetch(struct view *view, const struct view_entry *folder, bool is_fresh)
{
    struct folder_listing **link = &view->listings, *listing;

    for (size_t i = 1; *link && (*link)->node != folder->parent && i < MAX_KEPT_LISTINGS; i++)
        link = &(*link)->next;
    if (*link && (is_fresh || (*link)->node != folder->parent))
        listing_drop(view, link);
    else if ((listing = *link)) {
        *link = listing->next;
        listing->next = view->listings;
        view->listings = listing;
        return 0;
    }
    if (!(listing = calloc(1, sizeof(*listing))))
        return -ENOMEM;
    *listing = (struct folder_listing){ view->listings, node_pin(folder->parent) };
    view->listings = listing;

    int r = listing_fill(view, folder, listing);
    if (r < 0)
        listing_drop(view, &view->listings);
    return r;
}

struct listing_reply {
    fuse_req_t request;
    char *bytes;
    size_t len, room;
};

static bool has_room(const struct listing_reply *reply, const char *name)
{
    return fuse_add_direntry_plus(reply->request, NULL, 0, name, NULL, 0) <= reply->room - reply->len;
}

static void add_entry(struct listing_reply *reply, const char *name, const struct fuse_entry_param *entry,
                      uint64_t position)
{
    reply->len += fuse_add_direntry_plus(reply->request, reply->bytes + reply->len, reply->room - reply->len, name,
                                         entry, (off_t)position);
}

static void add_dot(const struct view *view, struct listing_reply *reply, const struct view_node *node,
                    const char *name, uint64_t position)
{
    struct fuse_entry_param entry = { 0 };

    attributes_of_gone(view, node, &entry.attr);
    if (has_room(reply, name))
        add_entry(reply, name, &entry, position);
}

static int add_names(struct view *view, struct view_entry *folder, uint64_t after, struct listing_reply *reply)
{
    const struct folder_listing *listing = view->listings;
    size_t at = sorted_seek(&(struct positioned){ after + 1 }, listing->items, listing->count, sizeof(*listing->items),
                            compare_positions);

    for (; at < listing->count && has_room(reply, listing->items[at].name); at++) {
        const struct positioned *item = &listing->items[at];
        struct fuse_entry_param described;

        /* A name with a brokered value in it is left out. Only who knows the whole value can look it up. */
        if ((at > 0 && strcmp(item[-1].name, item->name) == 0) || value_mask_finds(view->values, span_of(item->name)))
            continue;

        int r = entry_look(view, folder, item->name);
        if (r == 0 && !entry_status(folder))
            continue;
        /* The name is listed all the same, and whoever uses it gets the error. */
        if (r < 0 || lookup_describe(view, folder, &described) < 0)
            described = (struct fuse_entry_param){ .attr.st_ino = item->position };
        add_entry(reply, item->name, &described, item->position);
    }
    return at == listing->count;
}

static void read_folder(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = node_by_id(view, id);
    AUTO_FREE char *bytes = malloc(room = MIN(room, VIEW_MAX_IO_BYTES));
    struct listing_reply reply = { request, bytes, .room = room };
    DECLARE_ENTRY(folder);
    int r = !node ? 0 : !bytes ? -ENOMEM : offset < 0 ? -EINVAL : entry_enter(view, node, &folder);

    (void)info;
    if (node && r == 0 && (r = listing_fetch(view, &folder, offset == 0)) == 0) {
        if (offset < POSITION_DOT)
            add_dot(view, &reply, node, ".", POSITION_DOT);
        if (offset < POSITION_DOT_DOT)
            add_dot(view, &reply, node->names ? node->names->parent : node, "..", POSITION_DOT_DOT);
        if (add_names(view, &folder, (uint64_t)offset, &reply) && reply.len == 0)
            listing_drop(view, &view->listings);
    }
    if (r < 0 && !(r == -ESTALE && node->follows_name))
        reply_status(request, r == -ESTALE ? -ENOENT : r);
    else
        fuse_reply_buf(request, reply.bytes, reply.len);
}

/* Where the kernel can do without opening folders, this error tells it to, and to cache their listings. */
static void open_folder(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id, (void)info;
    reply_status(request, -ENOSYS);
}

void folder_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = open_folder;
    operations->readdirplus = read_folder;
}
