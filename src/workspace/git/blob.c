#include "workspace/git/blob.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/stamp.h"
#include "workspace/git/folders.h"
#include "workspace/git/index_file.h"
#include "workspace/git/objects.h"
#include "workspace/sorted.h"

#define CACHED_MAX_INDEXES 8
/* In all, which comes to about 10 MiB. A larger index is read again for each look-up. */
#define CACHED_MAX_ENTRIES 250000
#define STAGE_OURS 2

/*
 * A path is kept only as its fingerprint. A guest can make two alike, but gains nothing: it can list any path with any
 * hash anyway.
 */
struct indexed_path {
    uint64_t fingerprint;
    uint8_t hash[GIT_SHA256_BYTES];
};

struct cached_index {
    char *dir; /* NULL for a free slot */
    struct stamp stamp;
    size_t hash_len;
    struct indexed_path *paths; /* sorted */
    size_t count;
    bool has_folders;
};

struct git_indexes {
    struct cached_index slots[CACHED_MAX_INDEXES];
    size_t next_slot;
};

struct index_reading {
    struct cached_index *index;
    const char *wanted;
    bool is_partial; /* there are too many entries, so only those on the way to `wanted` are kept */
};

static void drop(struct cached_index *index)
{
    free(index->dir);
    free(index->paths);
    *index = (struct cached_index){ 0 };
}

int git_indexes_open(struct git_indexes **out)
{
    return (*out = calloc(1, sizeof(**out))) ? 0 : -ENOMEM;
}

void git_indexes_free(struct git_indexes *indexes)
{
    for (size_t i = 0; indexes && i < CACHED_MAX_INDEXES; i++)
        drop(&indexes->slots[i]);
    free(indexes);
}

static int compare_paths(const void *left, const void *right)
{
    const struct indexed_path *a = left, *b = right;

    return (a->fingerprint > b->fingerprint) - (a->fingerprint < b->fingerprint);
}

static int keep_entry(void *context, const struct git_listed *entry)
{
    struct index_reading *reading = context;
    struct cached_index *index = reading->index;
    struct span path = span_of(entry->path);
    bool is_folder = S_ISDIR(entry->mode);

    if (entry->is_intended || (entry->stage && entry->stage != STAGE_OURS) ||
        (is_folder ? !span_ends(path, "/") : !S_ISREG(entry->mode)))
        return 0;
    reading->is_partial |= index->count >= CACHED_MAX_ENTRIES;
    if (reading->is_partial && !span_starts(span_of(reading->wanted), entry->path))
        return 0;
    if (index->count == CACHED_MAX_ENTRIES + PATH_MAX)
        return -EBADMSG;

    struct indexed_path *kept = APPEND(index->paths, index->count);
    if (!kept)
        return -ENOMEM;
    kept->fingerprint = span_hash(SPAN_HASH_START, path);
    memcpy(kept->hash, entry->hash.bytes, sizeof(kept->hash));
    index->has_folders |= is_folder;
    return 0;
}

/* Fills a free slot. A broken index is kept as an empty one, so that it is not read again and again. */
static int read_index(const struct git_folders *folders, int fd, const struct stamp *stamp, const char *wanted,
                      struct cached_index *index)
{
    struct index_reading reading = { index, wanted };
    int r = git_folders_hash_len_of(folders->common);

    if (r >= 0) {
        index->hash_len = (size_t)r;
        r = git_index_file_walk(fd, folders->dir, index->hash_len, keep_entry, &reading);
    }
    if (r < 0)
        drop(index);
    if (errno_is_scarcity(-r))
        return r;
    SORT(index->paths, index->count, compare_paths);
    index->stamp = *stamp;
    return (r == 0 && reading.is_partial) || (index->dir = strdup(folders->dir)) ? 0 : -ENOMEM;
}

static int get_index(struct git_indexes *indexes, const struct git_folders *folders, const char *wanted,
                     struct cached_index **out)
{
    AUTO_CLOSE int fd = git_folders_open_file(folders->dir, "index");
    struct stamp stamp;
    int r = fd < 0 ? fd : stamp_take(fd, "", &stamp);

    if (r < 0)
        return r;
    *out = NULL;
    for (size_t i = 0; i < CACHED_MAX_INDEXES && !*out; i++)
        if (indexes->slots[i].dir && strcmp(indexes->slots[i].dir, folders->dir) == 0)
            *out = &indexes->slots[i];
    if (*out && stamp_equal(&(*out)->stamp, &stamp))
        return 0;
    if (!*out)
        *out = &indexes->slots[indexes->next_slot++ % CACHED_MAX_INDEXES];
    drop(*out);
    r = read_index(folders, fd, &stamp, wanted, *out);

    size_t total = (*out)->count;
    for (struct cached_index *other = indexes->slots; other < indexes->slots + CACHED_MAX_INDEXES; other++) {
        if (other != *out && total + other->count > CACHED_MAX_ENTRIES)
            drop(other);
        total += other != *out ? other->count : 0;
    }
    return r;
}

static bool look_up(const struct cached_index *index, struct span path, struct git_hash *out)
{
    struct indexed_path key = { .fingerprint = span_hash(SPAN_HASH_START, path) };
    size_t at = sorted_seek(&key, index->paths, index->count, sizeof(key), compare_paths);

    if (at == index->count || index->paths[at].fingerprint != key.fingerprint)
        return false;
    *out = git_hash_from_bytes(span_make(index->paths[at].hash, index->hash_len));
    return true;
}

/* A sparse index lists a folder that is not checked out as its tree, though files may be there all the same. */
static int look_in_folders(const struct cached_index *index, const char *path, struct git_blob *out)
{
    struct git_hash tree;

    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (!look_up(index, span_make(path, (size_t)(slash + 1 - path)), &tree))
            continue;

        AUTO_GIT_OBJECTS struct git_objects *objects = NULL;
        int r = git_objects_open(out->common, &objects);
        if (r < 0 || (r = git_objects_find_path(objects, &tree, span_of(slash + 1), &out->hash)) < 0)
            return r;
        return S_ISREG((mode_t)r);
    }
    return 0;
}

static int find(struct git_indexes *indexes, const struct path_rules *rules, const char *path, struct git_blob *out)
{
    struct cached_index *index;
    struct git_folders folders;
    char tree[PATH_MAX];
    int r;

    if ((r = git_folders_find_tree(path, tree)) < 0 || (r = git_folders_open(rules, tree, &folders)) < 0)
        return r;
    path = path_below(path, tree);
    if ((r = get_index(indexes, &folders, path, &index)) < 0)
        return r;
    span_copy(span_of(folders.common), out->common, sizeof(out->common));
    r = look_up(index, span_of(path), &out->hash) ? 1 : index->has_folders ? look_in_folders(index, path, out) : 0;
    if (!index->dir)
        drop(index);
    return r;
}

int git_blob_find(struct git_indexes *indexes, const struct path_rules *rules, const char *path, struct git_blob *out)
{
    int r = find(indexes, rules, path, out);

    return r >= 0 || errno_is_scarcity(-r) ? r : 0;
}

static bool has_hash(struct span content, const struct git_hash *hash)
{
    struct git_hash found = git_hash_object(GIT_BLOB, content, hash->len);

    return git_hash_equal(&found, hash);
}

bool git_blob_is(const struct git_blob *blob, struct span content)
{
    AUTO_BUF struct buf converted = { 0 };

    if (has_hash(content, &blob->hash))
        return true;
    if (!span_contains(content, SPAN("\r\n")))
        return false;
    for (struct span line; span_cut(&content, SPAN("\r\n"), &line); buf_add_char(&converted, '\n'))
        buf_add(&converted, line);
    buf_add(&converted, content);
    return !converted.failed && has_hash(buf_span(&converted), &blob->hash);
}

int git_blob_read(const struct git_blob *blob, size_t max, struct buf *out)
{
    AUTO_GIT_OBJECTS struct git_objects *objects = NULL;
    int r = git_objects_open(blob->common, &objects);

    if (r < 0 || (r = git_objects_read(objects, &blob->hash, max, out)) < 0)
        return r;
    if (r != GIT_BLOB)
        buf_clear(out);
    return r == GIT_BLOB ? 0 : -EBADMSG;
}
