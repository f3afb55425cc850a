#include "workspace/sync/scan.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/git.h"
#include "workspace/review/baseline.h"

/* False if the path is too long. */
static bool whole_path(const struct sync *sync, const struct sync_node *node, char *out)
{
    return path_join(out, sync->task->workspace, span_of(sync_node_path(node).text));
}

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
    if (node->is_in_git || !whole_path(sync, node, folder))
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
                                            (!node->is_in_git && node->rules && whole_path(sync, node, path) &&
                                             ignore_matches(node->rules, path, is_folder)));
    node->is_skipped = node->is_excluded && !node->is_wanted;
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
    for (; parent; parent = parent->parent)
        parent->is_pinned = true;
    return 0;
}

/* Derived from the stand-in's content, so that a new placeholder is sent and an edit of the real file is not. */
static struct stamp stamp_of_stand_in(const struct sync_node *node)
{
    struct stamp stamp = { .mode = S_IFREG | 0644, .size = node->stand_in.len };
    struct digest digest = digest_of_bytes(node->stand_in);

    memcpy(&stamp.inode, digest.bytes, sizeof(stamp.inode));
    return stamp;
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

static bool was_hidden(const struct sync_state *state, int dir_fd, const char *name, const struct stamp *stamp)
{
    FOR_EACH (const struct hidden_file, hidden, state->hidden_files, state->hidden_count)
        if (hidden->inode == stamp->inode &&
            (hidden->born_ns ? hidden->born_ns == birth_ns(dir_fd, name) : hidden->modified_ns == stamp->modified_ns))
            return true;
    return false;
}

/* Guards name only paths. In a jail a file stays hidden when it is renamed, so its inode is remembered to match. */
static int remember_hidden(struct sync_state *state, const struct sync_node *node, int dir_fd,
                           const struct stamp *stamp)
{
    if (was_hidden(state, dir_fd, node->name, stamp))
        return 0;

    struct hidden_file *hidden = APPEND(state->hidden_files, state->hidden_count);
    if (!hidden)
        return -ENOMEM;
    /* A blanked file gets no `born_ns`, so that an edit, which may take its credentials out, ends the hiding. */
    *hidden =
        (struct hidden_file){ stamp->inode, node->stand_in.len ? 0 : birth_ns(dir_fd, node->name), stamp->modified_ns };
    return 0;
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
    classify(sync, node, is_folder);
    /* A running guest keeps a file that it made itself, although files of that name are hidden now. */
    if (node->is_hidden && (is_folder || (sync->flags & SYNC_RESET) || sync_node_changed_local(node))) {
        if (!is_folder)
            node->local_now = stamp_of_stand_in(node);
        return remember_hidden(&sync->state, node, dir_fd, stamp);
    }
    if (!node->is_hidden && !node->is_skipped && was_hidden(&sync->state, dir_fd, node->name, stamp)) {
        node->is_skipped = true;
        if (!(sync->flags & SYNC_PULL))
            sync_mention(sync, REASON_WAS_HIDDEN, node);
    }
    if (!stamp_is_copyable(stamp))
        node->is_skipped = true;
    else if (!is_folder && !node->is_skipped)
        sync->safe_ms = stamp_raise_safe_time(stamp, sync->safe_ms);
    if (!is_folder || node->is_skipped)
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

int sync_scan_local(struct sync *sync, struct error *error)
{
    struct sync_node *root = &sync->state.root;
    AUTO_WALK struct walk walk = { enter_folder, visit_entry, sync, .takes_stamps = true,
                                   .max_entries = BASELINE_MAX_FOLDER_ENTRIES };
    int r = enter_from_above(sync);

    root->local_now.mode = root->remote_now.mode = S_IFDIR;
    root->local.mode = root->remote.mode = S_IFDIR;
    if (r == 0 && !root->is_hidden)
        r = walk_tree(&walk, sync->task->workspace_fd, -1, root);
    return r < 0 ? sync_fail(r, error) : 0;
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
    return 0;
}

static int take_listing(struct sync *sync, struct sync_node *node, void *context)
{
    bool is_wanted = S_ISDIR(node->remote_now.mode) && !node->is_skipped;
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
    if (code && is_wanted) {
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

    if (node->is_skipped || !S_ISDIR(is_first_round ? node->remote.mode : node->remote_now.mode))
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
