#include "base/listing.h"

#include "base/fd.h"

#include <sys/syscall.h>

int listing_visit(int fd, listing_visitor *visit, void *context)
{
    union {
        struct dirent align;
        char bytes[32 * KIB];
    } block;
    const struct dirent *entry;
    long len;
    int r;

    /* Not readdir(), whose set-up for each folder would slow every walk. */
    while ((len = syscall(SYS_getdents64, fd, &block, sizeof(block))) > 0) {
        for (long at = 0; at < len; at += entry->d_reclen) {
            entry = (const void *)(block.bytes + at);
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                (r = visit(context, entry->d_name, entry->d_type)) < 0)
                return r;
        }
    }
    /* A folder that has been removed is empty. */
    return len < 0 && errno != ENOENT ? -errno : 0;
}

struct name_collection {
    struct buf *names; /* each entry as its type, its name and a NUL */
    size_t count, max_count;
};

static int collect_name(void *context, const char *name, unsigned char type)
{
    struct name_collection *collection = context;

    if (collection->max_count && collection->count == collection->max_count)
        return -E2BIG;
    buf_add_char(collection->names, (char)type);
    buf_add(collection->names, span_make(name, strlen(name) + 1));
    collection->count += !collection->names->failed;
    return buf_status(collection->names);
}

static int describe(int fd, enum listing_flags flags, struct listed *item)
{
    struct stat status;

    if (flags & LISTING_STAMPED) {
        int r = stamp_take(fd, item->name, &item->stamp);

        item->type = (unsigned char)IFTODT(item->stamp.mode);
        return r;
    }
    if (item->type != DT_UNKNOWN)
        return 0;
    if (fstatat(fd, item->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno_is_scarcity(errno) ? -errno : 0;
    item->type = (unsigned char)IFTODT(status.st_mode);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->name, ((const struct listed *)b)->name);
}

int listing_read(int dir_fd, const char *path, enum listing_flags flags, size_t max_count, struct listing *out)
{
    AUTO_CLOSE int opened_fd = path ? openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    int fd = path ? opened_fd : dir_fd;
    struct name_collection collection = { &out->names, .max_count = max_count };

    if (path && fd < 0)
        return -errno;

    int failure = listing_visit(fd, collect_name, &collection);
    size_t count = collection.count;
    if (count == 0)
        return failure;
    if (!(out->items = calloc(count, sizeof(*out->items))))
        return -ENOMEM;
    for (const char *next = buf_string(&out->names); count--; next += strlen(next + 1) + 2) {
        struct listed item = { .name = next + 1, .type = (unsigned char)next[0] };
        int r = describe(fd, flags, &item);

        if (r < 0)
            return r;
        if (item.stamp.mode || !(flags & LISTING_STAMPED))
            out->items[out->count++] = item;
    }
    if (flags & LISTING_SORTED)
        qsort(out->items, out->count, sizeof(*out->items), compare_names);
    return failure;
}

void listing_free(struct listing *listing)
{
    free(TAKE(listing->items));
    buf_free(&listing->names);
    listing->count = 0;
}
