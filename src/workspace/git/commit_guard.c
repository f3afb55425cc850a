#include "workspace/git/commit_guard.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/stamp.h"
#include "base/text.h"
#include "proto/stand_in_list.h"
#include "workspace/git/folders.h"
#include "workspace/git/hash.h"
#include "workspace/sorted.h"

#define SERVED_MAX_COUNT 20000
/* A larger file with a brokered value is not read for this, and is known by its path alone. */
#define MASKED_MAX_BYTES MIB
/* Of one file. One with more is known by its path alone, too. */
#define PLACEHOLDERS_MAX_BYTES (16 * KIB)
#define BUSY_TREES_COUNT 8

const char *const commit_guard_file_names[COMMIT_GUARD_FILE_COUNT] = {
    [COMMIT_GUARD_EXCLUDES] = MADE_UP_EXCLUDES,
    [COMMIT_GUARD_STAND_INS] = MADE_UP_STAND_INS,
};

struct served_stand_in {
    char *path;
    const char *relative; /* the end of `path`, as git names the file */
    bool is_opaque;
    uint64_t size, fingerprint;
    struct buf placeholders;
    struct git_hash sha1, sha256; /* only if it has placeholders: any other content may be a harmless file's too */
    struct stamp masked;          /* of the host's file, if the stand-in is that less brokered values */
};

struct commit_guard {
    const struct path_rules *rules;
    struct buf excludes, refusal;
    struct served_stand_in *served; /* sorted by path */
    size_t served_count, listed_bytes;
    char *busy_trees[BUSY_TREES_COUNT]; /* the work trees in which git last took the lock on the index */
    size_t next_busy_tree;
};

int commit_guard_open(const struct path_rules *rules, struct commit_guard **out)
{
    if (!(*out = calloc(1, sizeof(**out))))
        return -ENOMEM;
    (*out)->rules = rules;
    return 0;
}

static void served_free(struct served_stand_in *served)
{
    free(served->path);
    buf_free(&served->placeholders);
}

void commit_guard_free(struct commit_guard *guard)
{
    if (!guard)
        return;
    FOR_EACH (struct served_stand_in, served, guard->served, guard->served_count)
        served_free(served);
    for (size_t i = 0; i < BUSY_TREES_COUNT; i++)
        free(guard->busy_trees[i]);
    buf_free(&guard->excludes);
    buf_free(&guard->refusal);
    free(guard->served);
    free(guard);
}

int commit_guard_set_excludes(struct commit_guard *guard, struct span excludes)
{
    buf_free(&guard->excludes);
    buf_add(&guard->excludes, excludes);
    return buf_status(&guard->excludes);
}

/* The stand-ins that are known. */

static int compare_served(const void *left, const void *right)
{
    const struct served_stand_in *a = left, *b = right;

    return strcmp(a->path, b->path);
}

static size_t seek(const struct commit_guard *guard, const char *path)
{
    return sorted_seek(&(struct served_stand_in){ (char *)path }, guard->served, guard->served_count,
                       sizeof(*guard->served), compare_served);
}

static struct served_stand_in *find(const struct commit_guard *guard, const char *path)
{
    size_t at = seek(guard, path);

    return at < guard->served_count && strcmp(guard->served[at].path, path) == 0 ? &guard->served[at] : NULL;
}

/* No less than it takes in the list. */
static size_t listed_size(const struct served_stand_in *served)
{
    return sizeof(struct listed_stand_in) + strlen(served->path) + buf_len(&served->placeholders);
}

/* The caller owns the result. */
static struct served_stand_in take_out(struct commit_guard *guard, struct served_stand_in *served)
{
    struct served_stand_in taken = *served;

    guard->listed_bytes -= listed_size(served);
    memmove(served, served + 1, (size_t)(guard->served + --guard->served_count - served) * sizeof(*served));
    return taken;
}

void commit_guard_forget(struct commit_guard *guard, const char *path)
{
    struct served_stand_in *served = find(guard, path);

    if (served) {
        struct served_stand_in taken = take_out(guard, served);

        served_free(&taken);
    }
}

/* The innermost share that has `path` below it; for a share that is that very file, NULL. */
static const char *share_of(const struct commit_guard *guard, const char *path)
{
    const char *found = NULL;

    FOR_EACH (const struct path_share, share, guard->rules->shares, guard->rules->share_count)
        if (path_within(path, share->path) && strcmp(path, share->path) != 0 &&
            (!found || path_within(share->path, found)))
            found = share->path;
    return found;
}

static bool has_shared_entry(const struct commit_guard *guard, const char *tree)
{
    char entry[PATH_MAX];

    return path_join(entry, tree, SPAN(".git")) && share_of(guard, entry);
}

/* A folder that is in no repository may become one. */
static int locate(const struct commit_guard *guard, struct served_stand_in *served)
{
    char tree[PATH_MAX];
    int r = git_folders_find_tree(served->path, tree);
    const char *top = r == 0 && has_shared_entry(guard, tree) ? tree : share_of(guard, served->path);

    served->relative = top ? path_below(served->path, top) : path_base(served->path);
    return errno_is_scarcity(-r) ? r : 0;
}

/* Puts `served` at `path`, and leaves it zeroed after a success. */
static int keep(struct commit_guard *guard, const char *path, struct served_stand_in *served)
{
    free(served->path);
    if (!(served->path = strdup(path)) || served->placeholders.failed)
        return -ENOMEM;

    int r = locate(guard, served);
    if (r < 0)
        return r;
    commit_guard_forget(guard, path);
    if (guard->served_count == SERVED_MAX_COUNT || guard->listed_bytes + listed_size(served) > STAND_IN_LIST_MAX_BYTES)
        return -ENOSPC;

    size_t at = seek(guard, path);
    if (!APPEND(guard->served, guard->served_count))
        return -ENOMEM;
    memmove(&guard->served[at + 1], &guard->served[at], (guard->served_count - 1 - at) * sizeof(*served));
    guard->served[at] = *served;
    guard->listed_bytes += listed_size(served);
    *served = (struct served_stand_in){ 0 };
    return 0;
}

static void list_placeholders(const struct value_swaps *swaps, struct served_stand_in *out)
{
    for (size_t i = 0; i < swaps->count && buf_len(&out->placeholders) <= PLACEHOLDERS_MAX_BYTES; i++) {
        buf_add_string(&out->placeholders, swaps->items[i].placeholder);
        buf_add_char(&out->placeholders, '\0');
    }
    out->is_opaque |= buf_len(&out->placeholders) > PLACEHOLDERS_MAX_BYTES;
}

static void describe(struct span content, const struct value_swaps *swaps, struct served_stand_in *out)
{
    out->size = content.len;
    out->fingerprint = span_hash(SPAN_HASH_START, content);
    if (swaps->count == 0)
        return;
    out->sha1 = git_hash_object(GIT_BLOB, content, GIT_SHA1_BYTES);
    out->sha256 = git_hash_object(GIT_BLOB, content, GIT_SHA256_BYTES);
    list_placeholders(swaps, out);
    /* In UTF-16, say, the filter would not find them. */
    FOR_EACH_PART (placeholder, buf_span(&out->placeholders), '\0')
        out->is_opaque |= !span_contains(content, placeholder);
}

int commit_guard_note_stand_in(struct commit_guard *guard, const char *path, const struct stand_in *stand_in)
{
    AUTO(served_free) struct served_stand_in served = { 0 };
    const struct served_stand_in *known = find(guard, path);
    struct span content = buf_span(&stand_in->content);

    if (known && known->size == content.len && known->fingerprint == span_hash(SPAN_HASH_START, content))
        return 0;
    /* It may have placeholders that `swaps` lacks. */
    served.is_opaque = stand_in->is_lossy && content.len;
    describe(content, &stand_in->swaps, &served);
    return keep(guard, path, &served);
}

int commit_guard_note_former(struct commit_guard *guard, const char *path, const struct value_swaps *swaps,
                             bool is_lossy)
{
    AUTO(served_free) struct served_stand_in served = { .is_opaque = is_lossy };

    list_placeholders(swaps, &served);
    return keep(guard, path, &served);
}

int commit_guard_note_masked(struct commit_guard *guard, const char *path, int fd, const struct value_mask *values)
{
    AUTO(served_free) struct served_stand_in served = { 0 };
    AUTO(value_swaps_free) struct value_swaps swaps = { 0 };
    AUTO_BUF struct buf content = { 0 };
    const struct served_stand_in *known = find(guard, path);
    int r = stamp_take(fd, "", &served.masked);

    if (r < 0 || (known && stamp_equal(&known->masked, &served.masked)))
        return r;
    if (served.masked.size <= MASKED_MAX_BYTES) {
        char *room = buf_reserve(&content, (size_t)served.masked.size);
        ssize_t n = room ? pread(fd, room, (size_t)served.masked.size, 0) : 0;

        if (!room || n < 0)
            return room ? -errno : -ENOMEM;
        buf_commit(&content, (size_t)n);
        if ((r = value_mask_apply(values, room, (size_t)n, 0, &swaps)) < 0)
            return r;
    }
    if (swaps.count)
        describe(buf_span(&content), &swaps, &served);
    else
        served.is_opaque = true;
    return keep(guard, path, &served);
}

int commit_guard_note_move(struct commit_guard *guard, const char *from, const char *to)
{
    char path[PATH_MAX];

    if (path_within(to, from) || path_within(from, to))
        return 0;
    /* Those that start with `from` are together, though "a-b" comes between "a" and "a/b". */
    for (size_t at = seek(guard, from); at < guard->served_count;) {
        struct served_stand_in *served = &guard->served[at];

        if (!span_starts(span_of(served->path), from))
            break;
        if (!path_within(served->path, from) || !path_join(path, to, span_of(path_below(served->path, from)))) {
            at++;
            continue;
        }

        AUTO(served_free) struct served_stand_in moved = take_out(guard, served);
        AUTO_FREE char *former = TAKE(moved.path);
        int r = keep(guard, path, &moved);
        if (r < 0)
            return r;
        at = seek(guard, former);
    }
    return 0;
}

/* The made-up files. */

static void list_stand_in(const struct served_stand_in *served, struct buf *out)
{
    stand_in_list_put(out, &(struct listed_stand_in){
                               .path = span_of(served->relative),
                               .is_opaque = served->is_opaque,
                               .size = served->size,
                               .fingerprint = served->fingerprint,
                               .placeholders = buf_span(&served->placeholders),
                           });
}

/* The excludes count in every repository, so a pattern could hide a harmless file at the same place in another. */
static bool would_hide_another(const struct commit_guard *guard, const char *relative)
{
    char path[PATH_MAX];
    struct stat status;

    for (size_t i = 0; i < BUSY_TREES_COUNT && guard->busy_trees[i]; i++)
        if (path_join(path, guard->busy_trees[i], span_of(relative)) && !find(guard, path) && lstat(path, &status) == 0)
            return true;
    return false;
}

/* What this leaves out, the filter still keeps from the index. */
static void exclude(const struct commit_guard *guard, const char *relative, struct buf *out)
{
    if (strpbrk(relative, "\r\n") || would_hide_another(guard, relative))
        return;
    buf_add_char(out, '/');
    for (const char *c = relative; *c; c++) {
        if (ascii_in(*c, "\\*?[ "))
            buf_add_char(out, '\\');
        buf_add_char(out, *c);
    }
    buf_add_char(out, '\n');
}

int commit_guard_make_file(struct commit_guard *guard, enum commit_guard_file file, struct buf *out)
{
    if (file == COMMIT_GUARD_EXCLUDES) {
        buf_add(out, buf_span(&guard->excludes));
        buf_add_char(out, '\n');
    }
    FOR_EACH (struct served_stand_in, served, guard->served, guard->served_count) {
        /* Git reads the excludes once for each command, and the list once for each file. */
        int r = file == COMMIT_GUARD_EXCLUDES ? locate(guard, served) : 0;

        if (r < 0)
            return r;
        if (file == COMMIT_GUARD_EXCLUDES)
            exclude(guard, served->relative, out);
        else
            list_stand_in(served, out);
    }
    return buf_status(out);
}

/* What git is about to write. */

/* Git takes this lock before it reads its excludes. */
static void note_index_lock(struct commit_guard *guard, const char *path)
{
    char dir[PATH_MAX], tree[PATH_MAX];

    if (!path_parent(dir, path) || git_folders_tree_of(dir, tree) < 0 || !has_shared_entry(guard, tree))
        return;
    for (size_t i = 0; i < BUSY_TREES_COUNT && guard->busy_trees[i]; i++)
        if (strcmp(guard->busy_trees[i], tree) == 0)
            return;

    char *copy = strdup(tree);
    if (copy) {
        char **slot = &guard->busy_trees[guard->next_busy_tree++ % BUSY_TREES_COUNT];

        free(*slot);
        *slot = copy;
    }
}

const char *commit_guard_refuses(struct commit_guard *guard, const char *path)
{
    struct span folder = span_of(path), name = span_take_last(&folder, '/');
    char digits[2 * GIT_SHA256_BYTES];

    if (span_is(name, "index.lock"))
        note_index_lock(guard, path);
    if (name.len != 2 * GIT_SHA1_BYTES - 2 && name.len != 2 * GIT_SHA256_BYTES - 2)
        return NULL;

    struct span start = span_take_last(&folder, '/');
    if (start.len != 2)
        return NULL;
    memcpy(digits, start.data, 2);
    memcpy(digits + 2, name.data, name.len);

    struct git_hash hash = git_hash_from_hex(span_make(digits, name.len + 2));
    /* Git may be writing to a temporary folder of objects, which it moves into place afterwards. */
    if (!hash.len || !span_contains(span_of(path), SPAN("/objects/")))
        return NULL;
    FOR_EACH (const struct served_stand_in, served, guard->served, guard->served_count) {
        if (!git_hash_equal(&hash, &served->sha1) && !git_hash_equal(&hash, &served->sha256))
            continue;
        buf_free(&guard->refusal);
        buf_add_string(&guard->refusal, "git may not store the stand-in for ");
        text_add_plain(&guard->refusal, span_of(served->path));
        buf_add_string(&guard->refusal, ", which has placeholders; leave that file out, or commit it on the host");
        return guard->refusal.failed ? "git may not store a stand-in" : buf_string(&guard->refusal);
    }
    return NULL;
}
