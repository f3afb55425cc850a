#include "workspace/git/committed.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/git/blob.h"
#include "workspace/git/index.h"
#include "workspace/git/index_file.h"
#include "workspace/git/object_format.h"
#include "workspace/git/objects.h"
#include "workspace/git/ref_files.h"
#include "workspace/paths/judge.h"

/* For all repositories together. A few small trees can stand for billions of paths. */
#define SEARCH_MAX_MS 10000
#define FOUND_MAX_COUNT 10000
#define TREES_MAX_DEPTH 256
#define OPEN_TREES_MAX_BYTES (64 * MIB)

/* What is read here reaches no guest, and a guest's pointers to other folders are held. */
static const struct path_rules no_bounds;

struct control_search {
    const struct strv *caller;
    const struct git_past *past;
    struct strv *found;
    uint64_t deadline_ms;

    /* Of the repository at hand. */
    struct git_folders folders;
    struct git_objects *objects;
    struct path_rules rules; /* borrows all that it has */
    struct path_share share;
    struct judge *judge; /* opened at its first use */
    size_t hash_len, open_bytes;
    struct git_hash former_tree; /* of HEAD; zeroed if it had none */
    struct buf path;             /* below the work tree */
};

void committed_controls_free(struct committed_controls *controls)
{
    strv_free(&controls->paths);
    strv_free(&controls->unread);
}

/* Whether the host has the blob at `path`, or nothing there if `hash` is NULL. */
static bool host_has(const char *path, uint32_t mode, const struct git_hash *hash)
{
    AUTO_CLOSE int fd = tree_open_real(path, O_PATH);
    AUTO_BUF struct buf content = { 0 };
    char target[PATH_MAX];
    struct stat status;

    if (!hash || fd < 0 || fstat(fd, &status) < 0)
        return !hash && fd == -ENOENT;

    struct git_blob blob = { .hash = *hash };
    if (S_ISLNK(mode)) {
        ssize_t len = readlinkat(fd, "", target, sizeof(target));

        return len > 0 && git_blob_is(&blob, span_make(target, (size_t)len));
    }
    return S_ISREG(status.st_mode) && !(mode & ~status.st_mode & S_IXUSR) &&
           git_folders_read_file("/", path, &content, GIT_OBJECT_MAX_BYTES) == 0 &&
           git_blob_is(&blob, buf_span(&content));
}

/* Git checks out no path with an empty component, a dot, two dots or its own folder. */
static bool can_be_checked_out(struct span path)
{
    FOR_EACH_PART (name, path, '/')
        if (!name.len || span_among_nocase(name, ". .. .git"))
            return false;
    return true;
}

static int open_judge(struct control_search *search)
{
    AUTO_STRV struct strv readable = { 0 };

    if (search->judge)
        return 0;
    search->share = (struct path_share){ search->folders.tree, .is_writable = true };
    search->rules = (struct path_rules){ .caller = *search->caller, .shares = &search->share, .share_count = 1 };
    return judge_open(&search->rules, &readable, &search->judge, NULL);
}

/* `hash` is NULL for a removal. */
static int note_change(struct control_search *search, struct span relative, uint32_t mode, const struct git_hash *hash)
{
    struct path_verdict verdict;
    char path[PATH_MAX];

    if (clock_is_due(search->deadline_ms))
        return -ETIMEDOUT;
    if ((mode & S_IFMT) == GIT_MODE_SUBMODULE || !can_be_checked_out(relative) ||
        !path_join(path, search->folders.tree, relative))
        return 0;

    int r = open_judge(search);
    if (r >= 0)
        r = judge_path(search->judge, path, S_ISLNK(mode) ? S_IFLNK | 0777 : S_IFREG | 0644, NULL, &verdict);
    if (r < 0 || verdict.writing == WRITING_THROUGH || strv_has(search->found, path) || host_has(path, mode, hash))
        return MIN(r, 0);
    return search->found->count < FOUND_MAX_COUNT ? strv_add(search->found, span_of(path)) : -E2BIG;
}

/* Trees. */

static int read_tree(struct control_search *search, const struct git_hash *hash, struct buf *out)
{
    int r = hash->len ? git_objects_read(search->objects, hash, GIT_OBJECT_MAX_BYTES, out) : GIT_TREE;

    return r == GIT_TREE ? 0 : r < 0 ? r : -EBADMSG;
}

/* Git sorts a folder as if its name ended in a slash. */
static int compare_entries(const struct git_tree_entry *a, const struct git_tree_entry *b)
{
    size_t len = MIN(a->name.len, b->name.len);
    int order = memcmp(a->name.data, b->name.data, len);
    int after_a = a->name.len > len ? (uint8_t)a->name.data[len] : S_ISDIR(a->mode) ? '/' : 0;
    int after_b = b->name.len > len ? (uint8_t)b->name.data[len] : S_ISDIR(b->mode) ? '/' : 0;

    return order ? order : after_a - after_b;
}

static int compare_trees(struct control_search *search, const struct git_hash *before, const struct git_hash *after,
                         unsigned depth);

/* One of the two may be NULL. */
static int compare_versions(struct control_search *search, const struct git_tree_entry *before,
                            const struct git_tree_entry *after, unsigned depth)
{
    static const struct git_hash none;
    const struct git_tree_entry *entry = after ? after : before;
    size_t len = buf_len(&search->path);
    int r;

    if (before && after && span_equal(before->name, after->name) && before->mode == after->mode &&
        git_hash_equal(&before->hash, &after->hash))
        return 0;
    if (len + entry->name.len >= PATH_MAX)
        return 0;
    buf_add(&search->path, entry->name);
    if (S_ISDIR(entry->mode)) {
        buf_add_char(&search->path, '/');
        r = compare_trees(search, before && S_ISDIR(before->mode) ? &before->hash : &none, after ? &after->hash : &none,
                          depth + 1);
    } else {
        r = note_change(search, buf_span(&search->path), entry->mode, after ? &after->hash : NULL);
    }
    buf_truncate(&search->path, len);
    return r < 0 ? r : buf_status(&search->path);
}

/* A zeroed hash is an empty tree. Entries that are out of order only count as changed. */
static int compare_trees(struct control_search *search, const struct git_hash *before, const struct git_hash *after,
                         unsigned depth)
{
    AUTO_BUF struct buf former = { 0 };
    AUTO_BUF struct buf present = { 0 };
    struct git_tree_entry a, b;
    int r;

    if (git_hash_equal(before, after))
        return 0;
    if (depth > TREES_MAX_DEPTH || search->open_bytes > OPEN_TREES_MAX_BYTES || clock_is_due(search->deadline_ms))
        return -E2BIG;
    /* `git gc` may have removed the former tree. */
    if (errno_is_scarcity(-(r = read_tree(search, before, &former))) || (r = read_tree(search, after, &present)) < 0)
        return r;
    search->open_bytes += buf_len(&former) + buf_len(&present);

    struct span rest_a = buf_span(&former), rest_b = buf_span(&present);
    int has_a = git_tree_next(&rest_a, search->hash_len, &a), has_b = git_tree_next(&rest_b, search->hash_len, &b);
    while (r == 0 && (has_a > 0 || has_b > 0)) {
        int order = has_a <= 0 ? 1 : has_b <= 0 ? -1 : compare_entries(&a, &b);

        r = compare_versions(search, order <= 0 ? &a : NULL, order >= 0 ? &b : NULL, depth);
        if (order <= 0)
            has_a = git_tree_next(&rest_a, search->hash_len, &a);
        if (order >= 0)
            has_b = git_tree_next(&rest_b, search->hash_len, &b);
    }
    search->open_bytes -= buf_len(&former) + buf_len(&present);
    return r < 0 ? r : MIN(has_b, 0);
}

/* Refs. */

/* Gives a zeroed hash for no commit, and for one that is gone. */
static int find_former_tree(struct control_search *search, const struct git_hash *commit, struct git_hash *out)
{
    int r = commit->len ? git_objects_find_tree(search->objects, commit, out) : -ENOENT;

    if (r < 0)
        *out = (struct git_hash){ 0 };
    return errno_is_scarcity(-r) ? r : 0;
}

static int compare_commit(struct control_search *search, const struct git_hash *former_tree,
                          const struct git_hash *commit)
{
    struct git_hash tree;
    int r = git_objects_find_tree(search->objects, commit, &tree);

    buf_clear(&search->path);
    return r == -ENOTDIR ? 0 : r < 0 ? r : compare_trees(search, former_tree, &tree, 0);
}

static bool has_changed(const struct control_search *search, const char *folder, const char *name)
{
    char path[PATH_MAX];

    return path_join(path, folder, span_of(name)) && strv_sorted_has(&search->past->changed, path);
}

/* `known` has the hashes that refs named before the run. A new name for one of those brings nothing new. */
static int compare_ref(struct control_search *search, const struct git_refs *before, const struct strv *known,
                       const struct git_ref *ref)
{
    const struct git_ref *former = git_refs_seek(before, ref->name);
    struct git_hash commit = git_hash_from_hex(span_of(ref->hash)), tree = search->former_tree;
    bool is_new = !former || strcmp(former->name, ref->name) != 0;
    struct span name = span_of(ref->name);

    if (!commit.len || (!is_new && strcmp(former->hash, ref->hash) == 0) ||
        ((is_new || !span_starts(name, "refs/heads/")) && strv_sorted_has(known, ref->hash)))
        return 0;
    /* Such a ref can give any object other content. */
    if (span_starts(name, "refs/replace/"))
        return -EOPNOTSUPP;
    if (!span_starts(name, "refs/heads/") && !span_is(name, "refs/stash") &&
        (span_starts(name, "refs/notes/") || before->count == 0 ||
         has_changed(search, search->folders.dir, "FETCH_HEAD")))
        return 0;
    if (!is_new && !span_is(name, "refs/stash")) {
        struct git_hash former_commit = git_hash_from_hex(span_of(former->hash));
        int r = find_former_tree(search, &former_commit, &tree);

        if (r < 0)
            return r;
    }
    return compare_commit(search, &tree, &commit);
}

static int compare_refs(struct control_search *search)
{
    AUTO(git_refs_free) struct git_refs before = { 0 };
    AUTO(git_refs_free) struct git_refs after = { 0 };
    AUTO_STRV struct strv known = { 0 };
    int r, failure = 0;

    if ((r = git_ref_files_read(&search->folders, search->past, &before)) < 0 ||
        (r = git_ref_files_read(&search->folders, NULL, &after)) < 0)
        return r;
    FOR_EACH (const struct git_ref, ref, before.items, before.count)
        if (strv_add(&known, span_of(ref->hash)) < 0)
            return -ENOMEM;
    strv_sort(&known);
    FOR_EACH (const struct git_ref, ref, after.items, after.count) {
        if (errno_is_scarcity(-(r = compare_ref(search, &before, &known, ref))))
            return r;
        if (clock_is_due(search->deadline_ms))
            return -ETIMEDOUT;
        failure = MIN(failure, r);
    }
    return failure;
}

/* Indexes. Each is walked rather than kept, and its entries are known by their digests. */

struct entry_digest {
    uint8_t bytes[GIT_SHA1_BYTES];
};

struct index_digests {
    struct entry_digest *items;
    size_t count;
};

struct index_pass {
    struct control_search *search;
    struct index_digests *collected;   /* or NULL */
    const struct index_digests *other; /* sorted; entries that it lacks have changed. Or NULL */
    bool is_former;                    /* then only a path that is gone counts, so a digest is of the path alone */
};

static void digests_free(struct index_digests *digests)
{
    free(digests->items);
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct entry_digest));
}

static struct entry_digest digest_entry(const struct git_listed *entry, bool is_of_path_alone)
{
    char text[PATH_MAX + sizeof(entry->mode) + sizeof(entry->hash)];
    struct entry_digest digest;
    size_t len = strlen(entry->path) + 1;

    memcpy(text, entry->path, len);
    if (!is_of_path_alone) {
        memcpy(text + len, &entry->mode, sizeof(entry->mode));
        memcpy(text + len + sizeof(entry->mode), &entry->hash, sizeof(entry->hash));
        len += sizeof(entry->mode) + sizeof(entry->hash);
    }

    struct git_hash hash = git_hash_object(GIT_BLOB, span_make(text, len), GIT_SHA1_BYTES);
    memcpy(digest.bytes, hash.bytes, sizeof(digest.bytes));
    return digest;
}

static int compare_sparse_folder(struct control_search *search, const struct git_listed *entry)
{
    struct git_hash former = { 0 };
    int mode = search->former_tree.len
                   ? git_objects_find_path(search->objects, &search->former_tree, span_of(entry->path), &former)
                   : 0;

    if (mode <= 0 || !S_ISDIR((mode_t)mode))
        former = (struct git_hash){ 0 };
    buf_clear(&search->path);
    buf_add_string(&search->path, entry->path);
    return compare_trees(search, &former, &entry->hash, 0);
}

static int visit_entry(void *context, const struct git_listed *entry)
{
    struct index_pass *pass = context;
    const struct index_digests *other = pass->other;

    /* `git add -N` leaves an empty blob, but git checks out whichever one is there. */
    if (entry->is_intended && git_blob_is(&(struct git_blob){ .hash = entry->hash }, SPAN("")))
        return 0;
    if (pass->collected && !PUSH(pass->collected->items, pass->collected->count, digest_entry(entry, !pass->is_former)))
        return -ENOMEM;
    if (!other)
        return 0;

    struct entry_digest digest = digest_entry(entry, pass->is_former);
    if (other->count && bsearch(&digest, other->items, other->count, sizeof(digest), compare_digests))
        return 0;
    if (S_ISDIR(entry->mode))
        return pass->is_former ? 0 : compare_sparse_folder(pass->search, entry);
    return note_change(pass->search, span_of(entry->path), entry->mode, pass->is_former ? NULL : &entry->hash);
}

static int walk_index(struct index_pass pass)
{
    struct control_search *search = pass.search;
    AUTO_CLOSE int fd = git_ref_files_open(pass.is_former ? search->past : NULL, search->folders.dir, "index");
    int r = fd < 0 ? fd : git_index_file_walk(fd, search->folders.dir, search->hash_len, visit_entry, &pass);

    if (pass.collected)
        SORT(pass.collected->items, pass.collected->count, compare_digests);
    return fd == -ENOENT ? 0 : r;
}

static int compare_indexes(struct control_search *search)
{
    AUTO(digests_free) struct index_digests entries = { 0 };
    AUTO(digests_free) struct index_digests paths = { 0 };
    int r;

    if ((r = walk_index((struct index_pass){ search, &entries, NULL, true })) < 0 ||
        (r = walk_index((struct index_pass){ search, &paths, &entries, false })) < 0)
        return r;
    return walk_index((struct index_pass){ search, NULL, &paths, true });
}

/* Repositories. */

/* Of two results, the one that is to be reported. */
static int worse(int a, int b)
{
    return errno_is_scarcity(-a) || b >= 0 ? a : b;
}

static int compare_repository(struct control_search *search, const char *tree, const struct strv *with_new_refs)
{
    AUTO_GIT_OBJECTS struct git_objects *objects = NULL;
    struct git_hash former = { 0 }, head = { 0 };
    int r;

    if ((r = git_folders_open(&no_bounds, tree, &search->folders)) < 0 ||
        (r = git_objects_open(search->folders.common, &objects)) < 0 ||
        (r = git_folders_hash_len_of(search->folders.common)) < 0)
        return r == -ENOENT ? 0 : r;
    search->objects = objects;
    search->hash_len = (size_t)r;

    bool has_new_refs = strv_sorted_has(with_new_refs, search->folders.common);
    r = git_ref_files_read_head(&search->folders, search->past, &former);
    r = worse(r, find_former_tree(search, &former, &search->former_tree));
    if (has_changed(search, search->folders.dir, "index"))
        r = worse(r, compare_indexes(search));
    if (has_changed(search, search->folders.dir, "HEAD")) {
        r = worse(r, git_ref_files_read_head(&search->folders, NULL, &head));
        r = worse(r, head.len ? compare_commit(search, &search->former_tree, &head) : 0);
    }
    if (has_new_refs)
        r = worse(r, compare_refs(search));
    search->objects = NULL;
    judge_free(TAKE(search->judge));
    return has_new_refs || r != -EOPNOTSUPP ? r : 0;
}

int committed_find_controls(const struct strv *caller, const struct git_past *past, struct committed_controls *out)
{
    struct control_search search = { caller, past, &out->paths, clock_now_ms() + SEARCH_MAX_MS };
    AUTO_STRV struct strv dirs = { 0 };
    AUTO_STRV struct strv with_new_refs = { 0 };
    char dir[PATH_MAX], tree[PATH_MAX];
    bool is_of_refs;
    int r = 0;

    for (size_t i = 0; i < past->changed.count; i++)
        if (git_past_find_dir(past->changed.items[i], dir, &is_of_refs) &&
            (strv_add(&dirs, span_of(dir)) < 0 || (is_of_refs && strv_add(&with_new_refs, span_of(dir)) < 0)))
            return -ENOMEM;
    strv_sort(&dirs);
    strv_sort(&with_new_refs);
    for (size_t i = 0; i < dirs.count && !errno_is_scarcity(-r); i++) {
        if ((i && strcmp(dirs.items[i], dirs.items[i - 1]) == 0) || (r = git_folders_tree_of(dirs.items[i], tree)) < 0)
            continue;
        r = clock_is_due(search.deadline_ms) ? -ETIMEDOUT : compare_repository(&search, tree, &with_new_refs);
        if (r < 0 && !errno_is_scarcity(-r))
            r = strv_add(&out->unread, span_of(tree));
    }
    buf_free(&search.path);
    strv_sort(&out->paths);
    strv_sort(&out->unread);
    return errno_is_scarcity(-r) ? r : 0;
}

bool committed_head_has(const char *path, struct span content)
{
    AUTO_GIT_OBJECTS struct git_objects *objects = NULL;
    struct git_folders folders;
    struct git_hash head, top;
    struct git_blob blob;
    char tree[PATH_MAX];

    if (git_folders_find_tree(path, tree) < 0 || git_folders_open(&no_bounds, tree, &folders) < 0 ||
        git_ref_files_read_head(&folders, NULL, &head) < 0 || git_objects_open(folders.common, &objects) < 0 ||
        git_objects_find_tree(objects, &head, &top) < 0)
        return false;

    int mode = git_objects_find_path(objects, &top, span_of(path_below(path, tree)), &blob.hash);
    return mode > 0 && git_blob_is(&blob, content);
}
