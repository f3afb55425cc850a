#include "workspace/view/entry.h"

#include "base/tree.h"
#include "workspace/view/file.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

void entry_close(struct view_entry *entry)
{
    if (entry->kept) {
        TAKE(entry->kept)->users--;
        entry->host_fd = -1;
    }
    fd_close(&entry->host_fd);
    fd_close(&entry->layer_fd);
}

int check_file_system(int fd)
{
    static const uint32_t types[] = { PROC_SUPER_MAGIC, SYSFS_MAGIC,         DEBUGFS_MAGIC,      TRACEFS_MAGIC,
                                      SECURITYFS_MAGIC, CGROUP2_SUPER_MAGIC, CGROUP_SUPER_MAGIC, BPF_FS_MAGIC };
    struct statfs status;

    if (fstatfs(fd, &status) < 0)
        return -errno;
    for (size_t i = 0; i < COUNT(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return -EACCES;
    return 0;
}

static void follow_name(struct view *view, struct view_node *node, const struct stat *status)
{
    if (node->follows_name && !node->file && !node_is(node, status) && !((node->mode ^ status->st_mode) & S_IFMT))
        node_rekey(view, node, status, false);
}

/* Opens `path`, on the side where the node is, and checks that it leads to the node. */
static int open_checked(struct view *view, struct view_node *node, const char *path, int flags, struct stat *out)
{
    const struct view_root *root = &view->roots[node->root];
    AUTO_CLOSE int fd = tree_open(node->is_held ? root->layer_fd : root->fd, root_relative(root, path), flags);

    if (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -EISDIR || fd == -ENXIO)
        return -ESTALE;
    if (fd < 0)
        return fd;
    if (fstat(fd, out) < 0)
        return -errno;

    follow_name(view, node, out);

    int r = !node_is(node, out) ? -ESTALE : out->st_dev != root->node->device ? check_file_system(fd) : 0;
    return r < 0 ? r : fd_take(&fd);
}

/* Whether the view would have heard if the folder were no longer at its path. */
static bool is_followed(const struct view *view, const struct view_node *folder)
{
    if (folder->is_held || folder->follows_name || folder->device != view->roots[folder->root].node->device ||
        view->replay.has_overflowed || view->replay.is_comparing)
        return false;
    while (watch_lifetime(folder) == WATCH_SURE_SECONDS && folder->names)
        folder = folder->names->parent;
    return watch_lifetime(folder) == WATCH_SURE_SECONDS;
}

static int open_folder(struct view *view, struct view_node *folder, struct view_entry *entry)
{
    struct kept_folder *kept = is_followed(view, folder) ? &view->kept_folders[folder->id % VIEW_KEPT_FOLDERS] : NULL;
    struct stat status;

    if (!kept || kept->inode != folder->inode || kept->root != folder->root) {
        int fd = open_checked(view, folder, entry->path, O_PATH | O_DIRECTORY, &status);

        if (fd < 0)
            return fd;
        if (node_observe(folder, &status) && !folder->watch && !folder->is_held)
            judge_forget(view->judge, entry->path);
        if (!kept || kept->users || !folder->inode) {
            *(folder->is_held ? &entry->layer_fd : &entry->host_fd) = fd;
            return 0;
        }
        if (kept->inode)
            close(kept->fd);
        *kept = (struct kept_folder){ folder->inode, folder->root, fd };
    }
    kept->users++;
    entry->kept = kept;
    entry->host_fd = kept->fd;
    return 0;
}

int entry_enter(struct view *view, struct view_node *parent, struct view_entry *entry)
{
    int r = !parent ? -ESTALE : S_ISDIR(parent->mode) ? node_path(view, parent, entry->path) : -ENOTDIR;

    entry_close(entry);
    entry->host.st_mode = entry->layer.st_mode = 0;
    /* Once the kernel knows that the folder is gone, only a process that is still in it can ask. */
    if (r < 0)
        return r == -ESTALE && parent && !view->replay.first ? -ENOENT : r;

    const struct view_root *root = &view->roots[parent->root];
    if ((r = open_folder(view, parent, entry)) < 0)
        return r;
    entry->parent = parent;
    parent->turn = view->turn;
    if (!parent->is_held && root->layer_fd >= 0) {
        entry->layer_fd = tree_open(root->layer_fd, root_relative(root, entry->path), O_PATH | O_DIRECTORY);
        if (entry->layer_fd < 0 && entry->layer_fd != -ENOENT && entry->layer_fd != -ENOTDIR)
            return entry->layer_fd;
    }
    watch_start(view, parent, entry->host_fd, entry->layer_fd);
    return 0;
}

static int look_in(int dir_fd, const char *name, struct stat *out)
{
    out->st_mode = 0;
    return dir_fd < 0 || fstatat(dir_fd, name, out, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT ? 0 : -errno;
}

int entry_look(struct view *view, struct view_entry *entry, const char *name)
{
    const struct view_root *root = &view->roots[entry->parent->root];
    int r;

    entry->name = name;
    entry->host.st_mode = entry->layer.st_mode = 0;
    if (!name[0] || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return -EINVAL;
    if ((r = name_path(view, entry->parent, name, entry->path)) < 0)
        return r;
    if (entry->parent->is_hidden || (root->only && (entry->parent != root->node || strcmp(name, root->only) != 0)))
        return 0;
    return (r = look_in(entry->host_fd, name, &entry->host)) < 0 ? r : look_in(entry->layer_fd, name, &entry->layer);
}

int entry_find(struct view *view, struct view_node *parent, const char *name, struct view_entry *entry)
{
    int r = entry_enter(view, parent, entry);

    return r < 0 ? r : entry_look(view, entry, name);
}

int entry_of_node(struct view *view, const struct view_node *node, struct view_entry *entry)
{
    for (const struct view_name *name = node->names; name; name = name->next) {
        int r = entry_find(view, name->parent, name->text, entry);

        if (r != -ESTALE && r != -ENOENT && (r < 0 || (entry_status(entry) && node_is(node, entry_status(entry)))))
            return r;
    }
    return -ESTALE;
}

const struct stat *entry_status(const struct view_entry *entry)
{
    const struct stat *status = entry_is_held(entry) ? &entry->layer : &entry->host;

    return status->st_mode && !(status == &entry->layer && status_is_whiteout(status)) ? status : NULL;
}

/* The innermost share that has the path. Returns whether any share lets the guest write there. */
static bool find_share(const struct view *view, const char *path, uint16_t *out)
{
    size_t longest = 0;
    bool is_writable = false;

    for (size_t i = 0; i < view->rules.share_count; i++) {
        const struct path_share *share = &view->rules.shares[i];

        if (!path_within(path, share->path))
            continue;
        is_writable |= share->is_writable && !share->is_layered;
        if (strlen(share->path) > longest) {
            longest = strlen(share->path);
            *out = (uint16_t)i;
        }
    }
    return is_writable;
}

uint16_t share_of_path(const struct view *view, const char *path)
{
    uint16_t share = 0;

    find_share(view, path, &share);
    return share;
}

static int judge_one(struct view *view, const char *path, mode_t mode, const struct stat *host,
                     struct path_verdict *out)
{
    uint16_t share;
    int r = judge_path(view->judge, path, mode, host, out);

    if (r < 0)
        return r;
    if (out->reading == READING_HIDDEN || !find_share(view, path, &share))
        out->writing = WRITING_REFUSED;
    else if (out->is_source && out->writing == WRITING_THROUGH)
        out->writing = WRITING_HELD;
    return 0;
}

int entry_judge(struct view *view, struct view_entry *entry, mode_t mode)
{
    return judge_one(view, entry->path, mode, entry->host.st_mode ? &entry->host : NULL, &entry->verdict);
}

int entry_judge_change(struct view *view, struct view_entry *entry, mode_t mode)
{
    int r = entry_judge(view, entry, mode);

    return r == 0 && (entry->verdict.writing == WRITING_REFUSED || entry->parent->is_hidden) ? -EROFS : r;
}

int host_rename(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
    int r = renameat2(from_fd, from, to_fd, to, flags);

    return r < 0 && errno == EINVAL && flags == RENAME_NOREPLACE ? renameat(from_fd, from, to_fd, to) : r;
}

int entry_node(struct view *view, const struct view_entry *entry, struct view_node **out)
{
    const struct stat *status = entry_status(entry);
    const struct view_name *known = name_find(view, entry->parent, entry->name);
    uint16_t share = share_of_path(view, entry->path);
    int r = 0;

    if (!status)
        return -ENOENT;
    if (!view->rules.shares[share].is_layered || entry_is_held(entry))
        r = node_of(view, entry->parent->root, status, entry_is_held(entry), out);
    else if (!known || !known->node->follows_name)
        r = node_for_name(view, entry->parent->root, status, out);
    else if ((known->node->mode ^ status->st_mode) & S_IFMT)
        r = -ESTALE;
    else
        follow_name(view, *out = known->node, status);
    if (r < 0 || (r = name_set(view, entry->parent, entry->name, *out)) < 0)
        return r;
    (*out)->share = share;
    if (node_is(*out, status))
        node_observe(*out, status);
    return 0;
}

int node_open(struct view *view, struct view_node *node, int flags, struct stat *out)
{
    char path[PATH_MAX];
    int r = -ESTALE;

    /* The path may have come to lead to a FIFO or a terminal. */
    if (!(flags & O_PATH))
        flags |= O_NONBLOCK | O_NOCTTY;
    if (node->file) {
        AUTO_CLOSE int fd = open(fd_path(node->file->fd).text, flags | O_CLOEXEC);

        return fd < 0 || fstat(fd, out) < 0 ? -errno : fd_take(&fd);
    }
    if (!node->names)
        return (r = node_path(view, node, path)) < 0 ? r : open_checked(view, node, path, flags, out);
    for (const struct view_name *name = node->names; name && r == -ESTALE; name = name->next)
        if ((r = name_path(view, name->parent, name->text, path)) == 0)
            r = open_checked(view, node, path, flags, out);
    return r;
}

int node_stat(struct view *view, struct view_node *node, struct stat *out)
{
    if (node->file)
        return fstat(node->file->fd, out) < 0 ? -errno : 0;

    AUTO_CLOSE int fd = node_open(view, node, O_PATH, out);
    return MIN(fd, 0);
}

/* Higher is stricter. */
static int rank_of(const struct path_verdict *verdict)
{
    return (int)verdict->writing * 8 + (int)verdict->reading * 2 + !verdict->is_rebuilt;
}

/* Changes whenever a name's verdict may have. */
static uint32_t epoch_of(const struct view *view)
{
    return (uint32_t)judge_generation(view->judge) + view->generation + view->nodes.folder_moves;
}

int node_judge(struct view *view, struct view_node *node, const struct stat *status, struct path_verdict *out,
               char *path)
{
    const struct stat *host = node->is_held ? NULL : status;
    char other[PATH_MAX];
    int best = -1;

    if (!node->names && node_path(view, node, path) == 0)
        return judge_one(view, path, status->st_mode, host, out);
    for (struct view_name *name = node->names; name; name = name->next) {
        struct path_verdict verdict;

        /* A file may have 65,000 names. What goes by its inode, mode or folder has been found through the first. */
        if (best >= 0 && !out->is_rebuilt && name->parent == node->names->parent && name->plain_in == epoch_of(view)) {
            out->is_shown = false;
            continue;
        }
        int r = name_path(view, name->parent, name->text, best < 0 ? path : other);
        if (r == -ESTALE)
            continue;
        if (r < 0 || (r = judge_one(view, best < 0 ? path : other, status->st_mode, host, &verdict)) < 0)
            return r;
        if (verdict.reading == READING_PLAIN && verdict.writing == WRITING_THROUGH && !verdict.is_shown &&
            !verdict.is_index && !verdict.is_rebuilt && best >= 0 && !out->is_rebuilt)
            name->plain_in = epoch_of(view);
        if (best < 0)
            *out = verdict;
        else if (rank_of(&verdict) > best)
            span_copy(span_of(other), path, PATH_MAX);
        best = MAX(best, rank_of(&verdict));
        if (verdict.reading > out->reading) {
            out->reading = verdict.reading;
            out->format = verdict.format;
        }
        out->writing = MAX(out->writing, verdict.writing);
        out->is_source |= verdict.is_source;
        out->is_index |= verdict.is_index;
        out->is_shown &= verdict.is_shown;
        out->is_rebuilt &= verdict.is_rebuilt;
    }
    if (best < 0 && !node->file)
        return -ESTALE;
    /* An open file that has lost its names stays what it was. */
    if (best < 0) {
        path[0] = '\0';
        *out = node->file->verdict;
        /* It may have a name that the view does not know. */
        if (host && host->st_nlink && S_ISREG(host->st_mode) && (host->st_mode & (S_ISUID | S_ISGID)))
            out->writing = MAX(out->writing, WRITING_HELD);
    } else if (node->file) {
        node->file->verdict = *out;
    }
    return 0;
}
