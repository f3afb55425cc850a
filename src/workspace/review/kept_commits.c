#include "workspace/review/kept_commits.h"

#include "base/fd.h"
#include "base/flush.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/refs.h"
#include "workspace/sorted.h"

#include <stdio.h>

#define KEPT_FOLDER "refs/hushbox"
#define STASH_LOG "logs/refs/stash"
#define REF_FILE_MAX_BYTES (256 * MIB)
#define LINE_MAX_PATH_BYTES 200

enum ref_view {
    VIEW_HOST,
    VIEW_GUEST,
    VIEW_OUTCOME,
};

/* A repository's own folder, or that of one of its linked work trees. */
struct git_folder {
    struct review *review;
    const struct change **changes; /* the guest's changes to files of refs, in any repository; sorted by path */
    size_t change_count;

    const char *prefix; /* the folder's path, empty or with a final slash */
    struct span common; /* as `prefix`, for the folder that has the shared refs */
    struct strv files;  /* the files below `prefix` that hold refs, on either side */
};

/* A change's path below its repository's folder. */
static struct span inner_path(const struct change *change)
{
    return span_skip(span_of(change->path), change->place.git_len + (change->place.git_len > 0));
}

static struct span prefix_of(const struct change *change)
{
    return span_head(span_of(change->path), (size_t)(inner_path(change).data - change->path));
}

/* "X/worktrees/NAME/" gives "X/". */
static struct span common_of(struct span prefix)
{
    const char *slash = prefix.len ? memrchr(prefix.data, '/', prefix.len - 1) : NULL;
    struct span above = span_head(prefix, slash ? (size_t)(slash + 1 - prefix.data) : 0);

    return span_ends(above, "/worktrees/") || span_is(above, "worktrees/")
               ? span_head(above, above.len - strlen("worktrees/"))
               : prefix;
}

static bool is_kept_ref(struct span name)
{
    return span_is(name, KEPT_FOLDER) || span_starts(name, KEPT_FOLDER "/");
}

static bool holds_refs(struct span inner)
{
    return span_starts(inner, "refs/") || span_is(inner, "HEAD") || span_is(inner, "packed-refs") ||
           span_is(inner, STASH_LOG);
}

static bool is_in_view(const struct change *change, enum ref_view view)
{
    return view != VIEW_HOST && change->place.role != ROLE_PLAIN &&
           (change_is_due(change) || (view == VIEW_GUEST && change->omission == OMIT_CONFLICT));
}

/* Skips a repeat of the last folder. The changes are in order, so that leaves few to sort. */
static void add_folder(struct strv *folders, struct span prefix)
{
    if (!folders->count || !span_is(prefix, folders->items[folders->count - 1]))
        strv_add(folders, prefix);
}

static bool is_listed(const struct strv *sorted, struct span prefix)
{
    char text[PATH_MAX];

    return span_copy(prefix, text, sizeof(text)) && strv_sorted_has(sorted, text);
}

static bool has_kept_refs(const struct review *review, struct span prefix)
{
    char path[PATH_MAX + sizeof(KEPT_FOLDER)];

    snprintf(path, sizeof(path), "%.*s" KEPT_FOLDER, SPAN_ARG(prefix));

    AUTO_CLOSE int fd = tree_open(review->workspace_fd, path, O_PATH);
    return fd != -ENOENT;
}

static bool must_stay(const struct review *review, const struct change *change, const struct strv *contested)
{
    struct span inner = inner_path(change), prefix = prefix_of(change);

    if (change->place.role == ROLE_OBJECTS || span_is(inner, "objects") || span_is(inner, "lfs"))
        return !change->is_in_the_way && is_listed(contested, prefix);
    return is_kept_ref(inner) || (span_is(inner, "refs") && has_kept_refs(review, prefix));
}

int kept_commits_spare(struct review *review, struct error *error)
{
    AUTO_STRV struct strv contested = { 0 };
    struct change *const end = review->changes + review->count;

    for (const struct change *change = review->changes; change < end; change++)
        if (is_in_view(change, VIEW_GUEST) && (change->conflicts || change->omission))
            add_folder(&contested, common_of(prefix_of(change)));
    if (contested.failed)
        return error_memory(error);
    strv_sort(&contested);
    for (struct change *change = review->changes; change < end; change++) {
        if (!is_in_view(change, VIEW_GUEST))
            continue;
        if (change->action == ACTION_DELETE && must_stay(review, change, &contested)) {
            change->action = ACTION_NONE;
            change->omission = OMIT_NOTHING;
        } else if (is_kept_ref(inner_path(change))) {
            change->omission = OMIT_KEPT;
        }
        change->conflicts &= change_is_due(change);
    }
    return 0;
}

static int compare_changes(const void *a, const void *b)
{
    return strcmp((*(const struct change *const *)a)->path, (*(const struct change *const *)b)->path);
}

/* The place of the first change that is not before `path`. */
static size_t locate(const struct git_folder *git, const char *path)
{
    const struct change *key = &(struct change){ (char *)path };

    return sorted_seek(&key, git->changes, git->change_count, sizeof(const struct change *), compare_changes);
}

static int add_hosts_ref(struct walk *walk, const struct walk_entry *entry)
{
    struct strv *files = walk->context;
    unsigned type = entry->listed->type;

    if (type == DT_REG)
        return files->count < GIT_REFS_MAX_COUNT ? strv_add(files, buf_span(&walk->path)) : -E2BIG;

    int r = type == DT_DIR && entry->folder->depth < WALK_MAX_DEPTH ? walk_descend(entry, NULL) : 0;
    return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static int list_files(struct git_folder *git, int git_fd)
{
    AUTO_CLOSE int refs_fd = tree_open_folder(git_fd, "refs");
    AUTO_WALK struct walk walk = { NULL, add_hosts_ref, &git->files, .max_entries = BASELINE_MAX_FOLDER_ENTRIES };
    int r = refs_fd == -ENOENT || refs_fd == -ENOTDIR ? 0 : refs_fd;

    strv_add(&git->files, SPAN("HEAD"));
    strv_add(&git->files, SPAN("packed-refs"));
    strv_add(&git->files, SPAN(STASH_LOG));
    for (size_t at = locate(git, git->prefix);
         at < git->change_count && span_starts(span_of(git->changes[at]->path), git->prefix); at++) {
        const struct change *change = git->changes[at];

        if (span_is(prefix_of(change), git->prefix))
            strv_add(&git->files, inner_path(change));
    }
    if (git->files.failed)
        return -ENOMEM;
    buf_add_string(&walk.path, "refs");
    if (refs_fd >= 0)
        r = walk_tree(&walk, refs_fd, -1, NULL);
    strv_sort(&git->files);
    return r;
}

/* Returns 1 if a regular file was read, 0 if there is no such file, or a negative errno. */
static int read_ref_file(int root_fd, const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    int r;

    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return 0;
    return (r = fd_read_all(fd, out, REF_FILE_MAX_BYTES)) < 0 ? r : 1;
}

/* Adds a file's refs as `view` has them. The refs are marked if the view's own side wrote the file. */
static int load_file(const struct git_folder *git, enum ref_view view, const char *inner, struct git_refs *out)
{
    const struct review *review = git->review;
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s%s", git->prefix, inner) >= (int)sizeof(path))
        return 0;

    size_t at = locate(git, path);
    const struct change *change =
        at < git->change_count && strcmp(git->changes[at]->path, path) == 0 ? git->changes[at] : NULL;
    bool is_guests = change && is_in_view(change, view);
    if (is_guests && !S_ISREG(change->guest.mode))
        return 0;

    int r = read_ref_file(is_guests ? review->layer_fd : review->workspace_fd, path, &text);
    if (r <= 0)
        return r;

    int is_hosts = is_guests || view == VIEW_OUTCOME ? 0 : review_host_has_changed(review, path);
    /* The guest never saw the host's loose ref, which may now hide a ref that the guest packed. */
    if (is_hosts < 0 || (is_hosts && view == VIEW_GUEST))
        return MIN(is_hosts, 0);

    bool is_marked = is_guests || is_hosts;
    if (strcmp(inner, "packed-refs") == 0)
        return git_refs_add_packed(out, buf_span(&text), is_marked);
    if (strcmp(inner, STASH_LOG) == 0)
        return git_refs_add_stashes(out, buf_span(&text), is_marked);
    return git_refs_add_loose(out, span_of(inner), buf_span(&text), is_marked);
}

static int load_view(const struct git_folder *git, enum ref_view view, struct git_refs *out)
{
    char *const *files = git->files.items;
    int r = 0;

    for (size_t i = 0; i < git->files.count && r == 0; i++)
        if (i == 0 || strcmp(files[i - 1], files[i]) != 0)
            r = load_file(git, view, files[i], out);
    git_refs_settle(out);
    return r;
}

static bool is_lost(const struct git_ref *ref, const struct git_refs *outcome)
{
    const struct git_ref *after = git_refs_seek(outcome, ref->name);

    return ref->hash[0] && (!after || strcmp(after->name, ref->name) != 0 || strcmp(after->hash, ref->hash) != 0);
}

/* Opens the folder `way` below `top_fd`, creating any missing folders on the path. */
static int open_way(const struct review *review, int top_fd, struct span way, struct flush *flush)
{
    AUTO_CLOSE int fd = tree_open_folder(top_fd, ".");
    char name[NAME_MAX + 1];

    while (fd >= 0 && way.len) {
        AUTO_CLOSE int parent_fd = fd_take(&fd);

        if (!span_copy(span_next(&way, '/'), name, sizeof(name)))
            return -ENAMETOOLONG;

        bool is_new = mkdirat(parent_fd, name, 0777) == 0;
        fd = is_new || errno == EEXIST ? tree_open_folder(parent_fd, name) : -errno;
        if (fd >= 0 && is_new && fchown(fd, review->uid, review->gid) < 0)
            return -errno;
        flush_add(flush, parent_fd);
    }
    return fd_take(&fd);
}

/* Creates a loose ref. Returns -EEXIST if the ref already exists. */
static int write_ref(const struct review *review, int top_fd, const char *name, const char *hash, struct flush *flush)
{
    const char *last = path_base(name);
    AUTO_CLOSE int dir_fd = open_way(review, top_fd, span_make(name, (size_t)(last - name)), flush);
    AUTO_CLOSE int fd = dir_fd < 0 ? -1 : openat(dir_fd, last, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0)
        return dir_fd < 0 ? dir_fd : -errno;
    if (dprintf(fd, "%s\n", hash) < 0 || fchown(fd, review->uid, review->gid) < 0) {
        int r = -errno;

        unlinkat(dir_fd, last, 0);
        return r;
    }
    flush_add(flush, fd);
    flush_add(flush, dir_fd);
    return 0;
}

/* A folder of kept refs that is being made. git ignores the draft, as its name ends in ".lock". */
struct ref_generation {
    int parent_fd, fd;
    char name[sizeof(KEPT_FOLDER) + SPEC_NAME_MAX_BYTES + 32]; /* in full, with a final slash */
    char number[24], draft[32];
    struct flush flush;
};

static void generation_free(struct ref_generation *generation)
{
    if (generation->fd >= 0)
        tree_remove(generation->parent_fd, generation->draft);
    fd_close(&generation->fd);
    fd_close(&generation->parent_fd);
    flush_free(&generation->flush);
}

static bool has_below(const struct git_refs *refs, const char *folder)
{
    const struct git_ref *first = git_refs_seek(refs, folder);

    return first && span_starts(span_of(first->name), folder);
}

static int generation_begin(struct ref_generation *generation, const struct git_folder *git, int common_fd,
                            const struct git_refs *packed)
{
    const struct review *review = git->review;
    char folder[sizeof(KEPT_FOLDER) + SPEC_NAME_MAX_BYTES + 1];

    snprintf(folder, sizeof(folder), KEPT_FOLDER "/%s", review->name[0] ? review->name : "run");
    /* Dots are the only characters of a sandbox's name that can make a ref's name invalid. */
    for (char *dot; !git_ref_name_is_valid(span_of(folder)) && (dot = strrchr(folder, '.'));)
        *dot = '_';
    if ((generation->parent_fd = open_way(review, common_fd, span_of(folder), &generation->flush)) < 0)
        return generation->parent_fd;
    for (unsigned number = 1; number <= GIT_REFS_MAX_COUNT; number++) {
        snprintf(generation->number, sizeof(generation->number), "%u", number);
        snprintf(generation->draft, sizeof(generation->draft), "%u.lock", number);
        snprintf(generation->name, sizeof(generation->name), "%s/%u/", folder, number);
        if (has_below(packed, generation->name) ||
            faccessat(generation->parent_fd, generation->number, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        if (mkdirat(generation->parent_fd, generation->draft, 0777) < 0) {
            if (errno == EEXIST)
                continue;
            return -errno;
        }
        if ((generation->fd = tree_open_folder(generation->parent_fd, generation->draft)) < 0)
            return generation->fd;
        return fchown(generation->fd, review->uid, review->gid) < 0 ? -errno : 0;
    }
    return -E2BIG;
}

static int generation_add(struct ref_generation *generation, const struct git_folder *git, const struct git_ref *ref)
{
    const char *name = ref->name + (span_starts(span_of(ref->name), "refs/") ? strlen("refs/") : 0);
    char by_hash[sizeof("unnamed-") + GIT_HASH_MAX_DIGITS];
    int r = git_ref_name_is_valid(span_of(name)) && strlen(name) <= NAME_MAX
                ? write_ref(git->review, generation->fd, name, ref->hash, &generation->flush)
                : -EINVAL;

    /* These three errors mean that the ref's name is invalid, or clashes with another ref's. */
    if (r != -EINVAL && r != -EEXIST && r != -ENOTDIR)
        return r;
    snprintf(by_hash, sizeof(by_hash), "unnamed-%s", ref->hash);
    r = write_ref(git->review, generation->fd, by_hash, ref->hash, &generation->flush);
    return r == -EEXIST ? 0 : r;
}

static int generation_end(struct ref_generation *generation)
{
    int r = flush_wait(&generation->flush);

    if (r < 0 || generation->fd < 0)
        return r;
    if (renameat(generation->parent_fd, generation->draft, generation->parent_fd, generation->number) < 0)
        return -errno;
    fd_close(&generation->fd);
    return flush_folder(generation->parent_fd);
}

static int add_notice(const struct git_folder *git, enum ref_view loser, const struct ref_generation *generation,
                      struct strv *lines)
{
    char shown[LINE_MAX_PATH_BYTES];

    text_plain(git->common.len ? span_head(git->common, git->common.len - 1) : SPAN("."), shown, sizeof(shown));
    return strv_printf(
        lines,
        "git was used on both sides; the %s's commits are kept in %s under %s, and 'git log --glob=%s' shows them",
        loser == VIEW_HOST ? "host" : "guest", shown, generation->name, generation->name);
}

static int load_packed(int common_fd, struct git_refs *out)
{
    AUTO_BUF struct buf text = { 0 };
    int r = read_ref_file(common_fd, "packed-refs", &text);

    if (r > 0)
        r = git_refs_add_packed(out, buf_span(&text), false);
    git_refs_settle(out);
    return r;
}

static int keep_lost(const struct git_folder *git, enum ref_view loser, const struct git_refs *refs,
                     const struct git_refs *outcome, struct strv *lines)
{
    AUTO(generation_free) struct ref_generation generation = { .parent_fd = -1, .fd = -1 };
    AUTO(git_refs_free) struct git_refs packed = { 0 };
    AUTO_FREE char *common = span_dup(git->common);
    AUTO_CLOSE int common_fd = common ? tree_open(git->review->workspace_fd, common, O_PATH | O_DIRECTORY) : -ENOMEM;
    int r = MIN(common_fd, 0);

    for (const struct git_ref *ref = refs->items; ref < refs->items + refs->count && r == 0; ref++) {
        bool was_kept = is_kept_ref(span_of(ref->name));

        if (!is_lost(ref, outcome))
            continue;
        /* The host had packed this kept ref, and the guest's packed-refs is to take the place of the host's. */
        if (was_kept && loser == VIEW_HOST && git_ref_name_is_valid(span_of(ref->name)))
            r = write_ref(git->review, common_fd, ref->name, ref->hash, &generation.flush);
        if (was_kept || !ref->is_marked)
            continue;
        if (generation.fd < 0 && (r = load_packed(common_fd, &packed)) == 0)
            r = generation_begin(&generation, git, common_fd, &packed);
        if (r == 0)
            r = generation_add(&generation, git, ref);
    }
    if (r < 0 || (r = generation_end(&generation)) < 0)
        return r;
    return generation.name[0] ? add_notice(git, loser, &generation, lines) : 0;
}

static int keep_in_folder(struct git_folder *git, enum ref_view loser, struct strv *lines)
{
    AUTO_CLOSE int git_fd = tree_open(git->review->workspace_fd, git->prefix, O_PATH | O_DIRECTORY);
    AUTO(git_refs_free) struct git_refs refs = { 0 };
    AUTO(git_refs_free) struct git_refs outcome = { 0 };
    int r;

    if (git_fd < 0)
        return git_fd == -ENOENT || git_fd == -ENOTDIR || git_fd == -ELOOP ? 0 : git_fd;
    if ((r = list_files(git, git_fd)) < 0 || (r = load_view(git, loser, &refs)) < 0 ||
        (r = load_view(git, VIEW_OUTCOME, &outcome)) < 0)
        return r;
    return keep_lost(git, loser, &refs, &outcome, lines);
}

static int keep(struct review *review, enum ref_view loser, struct strv *lines, struct error *error)
{
    AUTO_FREE const struct change **changes = NULL;
    AUTO_STRV struct strv folders = { 0 };
    size_t count = 0;

    FOR_EACH (const struct change, change, review->changes, review->count) {
        if (!is_in_view(change, VIEW_GUEST) || !holds_refs(inner_path(change)))
            continue;
        if (!array_append(&changes, &count, sizeof(const struct change *)))
            return error_memory(error);
        changes[count - 1] = change;
        if (loser == VIEW_HOST ? change_is_due(change) : change->omission || span_is(inner_path(change), "packed-refs"))
            add_folder(&folders, prefix_of(change));
    }
    if (folders.failed || count == 0)
        return folders.failed ? error_memory(error) : 0;
    qsort(changes, count, sizeof(const struct change *), compare_changes);
    strv_sort(&folders);
    for (size_t i = 0; i < folders.count; i++) {
        const char *prefix = folders.items[i];
        struct git_folder git = { review, changes, count, prefix, common_of(span_of(prefix)) };
        int r = i && strcmp(folders.items[i - 1], prefix) == 0 ? 0 : keep_in_folder(&git, loser, lines);

        strv_free(&git.files);
        if (r == -E2BIG || r == -EFBIG)
            return error_report(error, r, "%.200s has more than %d refs, or a file of them over %zu MiB; remove some",
                                prefix, GIT_REFS_MAX_COUNT, REF_FILE_MAX_BYTES / MIB);
        if (r < 0)
            return review_fail(error, r, "keep the commits of both sides in", prefix);
    }
    return 0;
}

int kept_commits_add_hosts(struct review *review, struct strv *lines, struct error *error)
{
    int r;

    FOR_EACH (const struct change, change, review->changes, review->count)
        if (change->conflicts && change->place.role == ROLE_REFS && span_starts(inner_path(change), "reftable/"))
            return error_refuse(
                error,
                "nothing was applied, because git was used on both sides, and hushbox cannot keep the "
                "host's commits in a reftable; take the guest's files with 'hushbox diff %s | git apply'",
                review->name);
    /* Run kept_commits_spare() again, since keep() may have put the first kept ref into a folder of refs. */
    return (r = keep(review, VIEW_HOST, lines, error)) < 0 ? r : kept_commits_spare(review, error);
}

int kept_commits_add_guests(struct review *review, struct strv *lines, struct error *error)
{
    return keep(review, VIEW_GUEST, lines, error);
}
