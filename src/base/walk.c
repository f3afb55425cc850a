#include "base/walk.h"

#include "base/fd.h"
#include "base/tree.h"

void walk_free(struct walk *walk)
{
    buf_free(&walk->path);
}

static void folder_free(struct walk_folder *folder)
{
    listing_free(&folder->listing);
    listing_free(&folder->other_listing);
}

static int list(const struct walk *walk, int fd, struct listing *out)
{
    return fd < 0 ? 0
                  : listing_read(fd, ".", LISTING_SORTED | (walk->takes_stamps ? LISTING_STAMPED : 0),
                                 walk->max_entries, out);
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
    if ((r = list(walk, fd, &folder.listing)) < 0 || (r = list(walk, other_fd, &folder.other_listing)) < 0)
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
