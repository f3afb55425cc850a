#include "base/walk.h"

#include "base/fd.h"
#include "base/tree.h"

void walk_free(struct walk *walk)
{
    buf_free(&walk->path);
    strv_free(&walk->queue);
}

static void folder_free(struct walk_folder *folder)
{
    listing_free(&folder->listing);
    listing_free(&folder->other_listing);
}

static int list(const struct walk *walk, int fd, const char *path, enum listing_flags flags, struct listing *out)
{
    return fd < 0 ? 0
                  : listing_read(fd, path, flags | (walk->takes_stamps ? LISTING_STAMPED : 0), walk->max_entries, out);
}

static int visit_entries(const struct walk_folder *folder)
{
    const struct listing *first = &folder->listing, *other = &folder->other_listing;
    struct walk *walk = folder->walk;
    size_t path_len = buf_len(&walk->path);
    int r = walk->enter ? walk->enter(folder) : 0;

    for (size_t i = 0, k = 0; r >= 0 && (i < first->count || k < other->count);) {
        int order = i == first->count ? 1 : k == other->count ? -1 : strcmp(first->items[i].name, other->items[k].name);
        struct walk_entry entry = { folder, order <= 0 ? first->items[i].name : other->items[k].name };

        entry.listed = order <= 0 ? &first->items[i++] : NULL;
        entry.other_listed = order >= 0 ? &other->items[k++] : NULL;
        buf_add_char(&walk->path, '/');
        buf_add_string(&walk->path, entry.name);
        if ((r = walk->path.failed ? -ENOMEM : walk->visit(walk, &entry)) >= 0)
            buf_truncate(&walk->path, path_len);
    }
    return MIN(r, 0);
}

static int walk_level(struct walk *walk, int fd, int other_fd, void *context, unsigned depth)
{
    AUTO(folder_free) struct walk_folder folder = { walk, context, fd, other_fd, depth };
    int r;

    if (depth > WALK_MAX_DEPTH)
        return -EMLINK;
    /* Opening "." leaves the caller's offset alone, and fails at once if the folder may not be searched. */
    if ((r = list(walk, fd, ".", LISTING_SORTED, &folder.listing)) < 0 ||
        (r = list(walk, other_fd, ".", LISTING_SORTED, &folder.other_listing)) < 0)
        return r;
    return visit_entries(&folder);
}

int walk_tree(struct walk *walk, int fd, int other_fd, void *context)
{
    return walk_level(walk, fd, other_fd, context, 0);
}

int walk_one(struct walk *walk, int dir_fd, const char *name, void *context)
{
    const struct walk_folder folder = { walk, context, dir_fd, -1 };

    return walk->visit(walk, &(struct walk_entry){ &folder, name });
}

int walk_into(const struct walk_entry *entry, int fd, int other_fd, void *context)
{
    return walk_level(entry->folder->walk, fd, other_fd, context, entry->folder->depth + 1);
}

int walk_descend(const struct walk_entry *entry, void *context)
{
    AUTO_CLOSE int fd = tree_open_folder(entry->folder->fd, entry->name);

    return fd < 0 ? fd : walk_into(entry, fd, -1, context);
}

int walk_later(struct walk *walk)
{
    return strv_add(&walk->queue, buf_span(&walk->path));
}

static int visit_queued(struct walk *walk, int root_fd, size_t root_len, char *path)
{
    AUTO(folder_free) struct walk_folder folder = { walk, path, -1, -1 };
    size_t path_len = strcmp(path, "/") == 0 ? 0 : strlen(path);

    /* The final "." asks for the right to search the folder. */
    buf_clear(&walk->path);
    buf_add(&walk->path, span_make(path, path_len));
    buf_add_string(&walk->path, "/.");
    if (walk->path.failed)
        return -ENOMEM;

    AUTO_CLOSE int fd =
        root_fd < 0 ? root_fd : tree_open(root_fd, buf_string(&walk->path) + root_len, O_RDONLY | O_DIRECTORY);
    buf_truncate(&walk->path, path_len);
    folder.fd = fd;
    folder.failure = fd < 0 ? fd : list(walk, fd, NULL, 0, &folder.listing);
    return visit_entries(&folder);
}

int walk_breadth_first(struct walk *walk, const char *root)
{
    AUTO_CLOSE int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (root_fd < 0)
        root_fd = -errno;

    int r = strv_add(&walk->queue, span_of(root));
    for (size_t i = 0; i < walk->queue.count && r == 0; i++)
        r = visit_queued(walk, root_fd, strlen(root), walk->queue.items[i]);
    return r;
}
