#include "workspace/sync/scan.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/git.h"
#include "workspace/git/vet.h"
#include "workspace/review/baseline.h"

/* Appends a file's patterns, since later patterns win. As in git, a link is not read. */
static void add_patterns(struct ignore *rules, const char *folder, const char *name)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd = path_join(path, folder, span_of(name)) ? tree_open_real(path, O_RDONLY | O_NONBLOCK) : -1;
    AUTO_BUF struct buf text = { 0 };

    if (S_ISREG(fd_type(fd)) && fd_read_all(fd, &text, IGNORE_MAX_BYTES) == 0)
        buf_printf(&rules->text, "%s\n", buf_string(&text));
    rules->text.failed |= text.failed || errno_is_scarcity(-fd);
}

static void begin_rules(struct ignore *rules, const struct ignore *outer, const char *folder)
{
    rules->outer = outer;
    rules->folder_len = strlen(folder) + (folder[1] != '\0');
}

/* Has the files that git tracks below `node` sent. `folder` is the node's path, at or below the repository's top. */
static int want_tracked(struct sync *sync, struct sync_node *node, const char *folder,
                        const struct repository *repository)
{
    AUTO(git_index_free) struct git_index index = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    const char *prefix = path_below(folder, repository->tree);
    struct sync_node *tracked;
    int r;

    if (errno_is_scarcity(-(r = git_open_index(repository, "index", &bytes, &index))))
        return r;
    while (git_index_next(&index)) {
        const char *path = buf_string(&index.path);

        if (prefix[0] && !path_within(path, prefix))
            continue;

        r = sync_state_path(&sync->state, node, span_of(prefix[0] ? path_below(path, prefix) : path), &tracked);
        if (r == 0)
            sync_node_want(tracked);
        else if (r != -EINVAL && r != -ELOOP)
            return r;
    }
    return 0;
}

/* If the workspace lies inside a repository, takes the patterns of the folders above it, and the tracked files. */
static int enter_from_above(struct sync *sync)
{
    struct sync_node *root = &sync->state.root;
    struct repository repository;
    char folder[PATH_MAX];

    if (sync->flags & SYNC_WHOLE)
        return 0;
    if (!git_find(sync->task->workspace, &repository) || !path_within(sync->task->workspace, repository.tree) ||
        strcmp(sync->task->workspace, repository.tree) == 0)
        return repository.shortage;
    span_copy(span_of(repository.tree), folder, sizeof(folder));
    for (struct span rest = span_of(path_below(sync->task->workspace, repository.tree)); rest.len;) {
        struct ignore *rules = APPEND(sync->outer_rules, sync->outer_count);

        if (!rules)
            return -ENOMEM;
        begin_rules(rules, NULL, folder);
        if (sync->outer_count == 1)
            add_patterns(rules, repository.common, "info/exclude");
        add_patterns(rules, folder, ".gitignore");
        if (rules->text.failed)
            return -ENOMEM;
        path_join(folder, folder, span_next(&rest, '/'));
    }
    for (size_t i = 0; i < sync->outer_count; i++) {
        sync->outer_rules[i].outer = root->rules;
        root->rules = &sync->outer_rules[i];
    }
    return want_tracked(sync, root, sync->task->workspace, &repository);
}

static bool lists(const struct listing *listing, const char *name)
{
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->items[i].name, name) == 0)
            return true;
    return false;
}

static int read_rules(struct sync *sync, struct sync_node *node, const struct listing *listing)
{
    char folder[PATH_MAX], entry[PATH_MAX];
    struct repository repository;

    repository.shortage = 0;
    if ((sync->flags & SYNC_WHOLE) || node->is_in_git || !sync_whole_path(sync, node, folder))
        return 0;
    node->is_repository = lists(listing, ".git") && path_join(entry, folder, SPAN(".git")) &&
                          git_open(entry, &repository) && strcmp(repository.tree, folder) == 0;
    begin_rules(&node->own_rules, node->is_repository ? NULL : node->rules, folder);
    if (node->is_repository)
        add_patterns(&node->own_rules, repository.common, "info/exclude");
    if (lists(listing, ".gitignore"))
        add_patterns(&node->own_rules, folder, ".gitignore");
    if (repository.shortage < 0 || node->own_rules.text.failed)
        return repository.shortage < 0 ? repository.shortage : -ENOMEM;
    if (node->is_repository || buf_len(&node->own_rules.text))
        node->rules = &node->own_rules;
    return node->is_repository ? want_tracked(sync, node, folder, &repository) : 0;
}

static void classify(struct sync *sync, struct sync_node *node, bool is_folder)
{
    const struct sync_node *parent = node->parent;
    char path[PATH_MAX];

    node->rules = parent->rules;
    node->is_guarded |= parent->is_guarded;
    node->is_shown |= parent->is_shown;
    node->is_in_git = parent->is_in_git || strcmp(node->name, ".git") == 0;
    node->is_excluded = !node->is_shown && ((parent->is_excluded && !parent->is_repository) ||
                                            (!node->is_in_git && node->rules && sync_whole_path(sync, node, path) &&
                                             ignore_matches(node->rules, path, is_folder)));
    node->is_skipped = node->is_excluded && !node->is_wanted;
    /* Each side's git takes such a lock for itself. */
    if (span_ends(span_of(node->name), ".lock") && sync_whole_path(sync, node, path) && vet_is_lock(path))
        node->is_skipped = node->is_lock = true;
}

static void pin(struct sync_node *node)
{
    for (; node; node = node->parent)
        node->is_pinned = true;
}

/* Returns 0 with a NULL node for a draft, and for an entry that lies too deep. */
static int find_child(struct sync *sync, struct sync_node *parent, struct span name, struct sync_node **out)
{
    int r = clock_is_due(sync->io.deadline_ms) ? -ETIMEDOUT : 0;

    *out = NULL;
    if (r < 0 || span_starts(name, WORKSPACE_DRAFT_PREFIX))
        return r;
    if ((r = sync_state_child(&sync->state, parent, name, out)) != -ELOOP)
        return r == -EINVAL ? -EPROTO : r;
    if (!parent->is_pinned)
        sync_mention(sync, REASON_DEEP, parent);
    pin(parent);
    return 0;
}

/* 0 where the file system keeps no time of birth. */
static uint64_t birth_ns(int dir_fd, const char *name)
{
    struct statx status;

    if (statx(dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BTIME, &status) < 0 ||
        !(status.stx_mask & STATX_BTIME))
        return 0;
    return (uint64_t)status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec;
}

static bool was_hidden(const struct sync_state *state, const struct sync_node *node, int dir_fd)
{
    FOR_EACH (const struct hidden_file, hidden, state->hidden_files, state->hidden_count)
        if (hidden->inode == node->local_now.inode &&
            (hidden->born_ns ? hidden->born_ns == birth_ns(dir_fd, node->name)
                             : hidden->modified_ns == node->local_now.modified_ns))
            return true;
    return false;
}

static int remember_hidden(struct sync_state *state, const struct sync_node *node, int dir_fd)
{
    const struct hidden_file hidden = { node->local_now.inode, birth_ns(dir_fd, node->name),
                                        node->local_now.modified_ns };

    return was_hidden(state, node, dir_fd) || PUSH(state->hidden_files, state->hidden_count, hidden) ? 0 : -ENOMEM;
}

/* Leaves `local_now` zeroed for a file that has gone since it was listed. */
static int judge_entry(struct sync *sync, struct sync_node *node, int dir_fd)
{
    struct path_verdict *verdict = &node->verdict;
    char path[PATH_MAX];
    struct stat status;
    int r;

    if (fstatat(dir_fd, node->name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0) {
        node->local_now = (struct stamp){ 0 };
        return errno == ENOENT ? 0 : -errno;
    }
    if (!sync_whole_path(sync, node, path))
        return -ENAMETOOLONG;
    if ((r = judge_path(sync->judge, path, status.st_mode, &status, verdict)) < 0)
        return r;
    if (verdict->reading == READING_PLAIN && !verdict->is_shown && was_hidden(&sync->state, node, dir_fd)) {
        verdict->reading = READING_HIDDEN;
        if (!(sync->flags & SYNC_PULL) && sync_node_changed_local(node))
            sync_mention(sync, REASON_WAS_HIDDEN, node);
    }
    /* Password managers serve an env file through a pipe. */
    if ((node->is_pipe = S_ISFIFO(status.st_mode) &&
                         (verdict->reading == READING_CREDENTIAL || verdict->reading == READING_HIDDEN)))
        node->local_now.mode = S_IFREG | (status.st_mode & ACCESSPERMS);
    if (verdict->reading == READING_HIDDEN || verdict->writing == WRITING_REFUSED || node->is_pipe)
        node->is_guarded = true;
    if (node->is_guarded || verdict->must_stay)
        pin(node);
    /* The view serves a stand-in whether or not git ignores the file, and most are ignored. */
    if (verdict->reading == READING_CREDENTIAL && S_ISREG(node->local_now.mode) && !node->parent->is_excluded)
        sync_node_want(node);
    return verdict->reading == READING_HIDDEN ? remember_hidden(&sync->state, node, dir_fd) : 0;
}

static int visit_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct sync *sync = walk->context;
    const struct stamp *stamp = &entry->listed->stamp;
    int dir_fd = entry->folder->fd;
    bool is_folder = S_ISDIR(stamp->mode);
    struct sync_node *node;
    int r = find_child(sync, entry->folder->context, span_of(entry->name), &node);

    if (r < 0 || !node)
        return r;
    node->local_now = *stamp;
    r = judge_entry(sync, node, dir_fd);
    if (r < 0 && r != -EACCES && r != -ENAMETOOLONG)
        return r;
    classify(sync, node, is_folder);
    if (r < 0 && !node->is_skipped) {
        node->is_skipped = true;
        sync_mention(sync, r == -EACCES ? REASON_UNREADABLE : REASON_DEEP, node);
    }
    if (!node->local_now.mode)
        return 0;
    if (!stamp_is_copyable(&node->local_now))
        node->is_skipped = true;
    else if (!is_folder && !node->is_skipped)
        sync->safe_ms = stamp_raise_safe_time(stamp, sync->safe_ms);
    if (!is_folder || node->is_skipped || node->verdict.reading == READING_HIDDEN ||
        node->verdict.reading == READING_REFUSED)
        return 0;
    r = walk_descend(entry, node);
    if (r != -EACCES && r != -ENOENT && r != -ENOTDIR)
        return r;
    node->is_skipped = true;
    if (r == -EACCES)
        sync_mention(sync, REASON_UNREADABLE, node);
    return 0;
}

static int enter_folder(const struct walk_folder *folder)
{
    struct sync *sync = folder->walk->context;
    struct sync_node *node = folder->context;

    node->is_read_only = !(sync->flags & SYNC_APART) && faccessat(folder->fd, ".", W_OK, AT_EACCESS) < 0;
    return read_rules(sync, node, &folder->listing);
}

static int want_shown(struct sync *sync)
{
    for (size_t i = 0; i < sync->rules.shown.count; i++) {
        const char *path = sync->rules.shown.items[i];
        struct sync_node *node;

        if (!path_within(path, sync->task->workspace))
            continue;

        int r =
            sync_state_path(&sync->state, &sync->state.root, span_of(path_below(path, sync->task->workspace)), &node);
        if (r < 0 && r != -ELOOP)
            return r;
        if (r == 0) {
            node->is_shown = true;
            sync_node_want(node);
        }
    }
    return 0;
}

/* For a share that is one file. The task's folder is the one that has it. */
static int scan_one(struct sync *sync, struct walk *walk)
{
    struct listed listed = { sync->task->only };
    struct walk_folder folder = { walk, &sync->state.root, sync->task->workspace_fd, -1 };
    int r = stamp_take(folder.fd, listed.name, &listed.stamp);

    return r < 0 || !listed.stamp.mode ? r : visit_entry(walk, &(struct walk_entry){ &folder, listed.name, &listed });
}

static int scan_all(struct sync *sync, struct walk *walk)
{
    struct sync_node *root = &sync->state.root;
    struct stat status;
    int r = fstat(sync->task->workspace_fd, &status) < 0 ? -errno : 0;

    if (r < 0 || (r = judge_path(sync->judge, sync->task->workspace, status.st_mode, &status, &root->verdict)) < 0 ||
        (r = want_shown(sync)) < 0 || (r = enter_from_above(sync)) < 0)
        return r;
    root->is_guarded = root->verdict.reading == READING_HIDDEN;
    return root->is_guarded ? 0 : walk_tree(walk, sync->task->workspace_fd, -1, root);
}

int sync_scan_local(struct sync *sync, struct error *error)
{
    struct sync_node *root = &sync->state.root;
    AUTO_WALK struct walk walk = { enter_folder, visit_entry, sync, .takes_stamps = true,
                                   .max_entries = BASELINE_MAX_FOLDER_ENTRIES };

    root->local_now.mode = root->remote_now.mode = S_IFDIR;
    root->local.mode = root->remote.mode = S_IFDIR;

    int r = sync->task->only[0] ? scan_one(sync, &walk) : scan_all(sync, &walk);
    return r < 0 ? sync_fail(r, error) : 0;
}

/*
 * What git ignores stays in a copy for the next run, but a control file must not. So before a reset, ignored folders
 * are looked through too, other than those that tools rebuild.
 */
static int judge_leftover(struct sync *sync, struct sync_node *node)
{
    char path[PATH_MAX];
    int r = sync_whole_path(sync, node, path) ? 0 : -ENAMETOOLONG;

    if (r == 0 && !node->local_now.mode)
        r = judge_path(sync->judge, path, node->remote_now.mode, NULL, &node->verdict);
    if (r < 0)
        node->verdict.writing = WRITING_HELD;
    node->is_searched =
        S_ISDIR(node->remote_now.mode) && !node->verdict.is_rebuilt && node->verdict.writing == WRITING_THROUGH;
    return errno_is_scarcity(-r) ? r : 0;
}

static int take_entry(struct sync *sync, struct sync_node *parent, struct span name, const struct stamp *stamp)
{
    struct sync_node *node;
    int r = find_child(sync, parent, name, &node);

    if (r < 0 || !node)
        return r;
    node->remote_now = *stamp;
    if (!node->local_now.mode)
        classify(sync, node, S_ISDIR(stamp->mode));
    node->is_skipped |= parent->is_skipped;
    return node->is_skipped && (sync->flags & SYNC_RESET) && !sync->is_first ? judge_leftover(sync, node) : 0;
}

static bool is_to_list(const struct sync_node *node)
{
    return !node->is_skipped || node->is_searched;
}

static int take_listing(struct sync *sync, struct sync_node *node, void *context)
{
    bool is_wanted = S_ISDIR(node->remote_now.mode) && is_to_list(node);
    struct stamp stamp;
    struct span name;
    int code = 0, r;

    (void)context;
    for (size_t count = 0; (r = sync_entry_get(&sync->io, &name, &stamp, &code)) > 0; count++)
        if ((r = count == BASELINE_MAX_FOLDER_ENTRIES ? -E2BIG
                 : is_wanted                          ? take_entry(sync, node, name, &stamp)
                                                      : 0) < 0)
            return r;
    if (r < 0)
        return r;
    /* A folder that could not be listed is not an empty one. */
    if (code && node->is_searched) {
        node->verdict.writing = WRITING_HELD;
    } else if (code && is_wanted) {
        node->is_skipped = node->is_unlisted = true;
        node->is_excluded = false;
        sync_mention(sync, REASON_UNREADABLE, node);
    }
    return 0;
}

/* The first round asks for every folder that the saved state has, which saves a round trip for each level. */
static int ask_for_listings(struct sync *sync, struct sync_node *node, bool is_first_round)
{
    int r = 0;

    if (!is_to_list(node) || !S_ISDIR(is_first_round ? node->remote.mode : node->remote_now.mode))
        return 0;
    if (!node->is_asked)
        r = sync_ask(sync, SYNC_FRAME_LIST, node);
    node->is_asked = true;
    for (size_t i = 0; i < node->count && r == 0; i++)
        r = ask_for_listings(sync, node->children[i], is_first_round);
    return r;
}

int sync_scan_remote(struct sync *sync, struct error *error)
{
    struct sync_node *root = &sync->state.root;
    int r = ask_for_listings(sync, root, true);

    while (r == 0 && sync->batch_count && (r = sync_go(sync, take_listing, NULL)) == 0)
        r = ask_for_listings(sync, root, false);
    if (r == 0 && root->is_skipped)
        return error_refuse(error, "the other machine cannot read its copy of the workspace; check its store");
    return r < 0 ? sync_fail(r, error) : 0;
}
