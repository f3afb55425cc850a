#include "workspace/view/hold.h"

#include "base/tree.h"
#include "workspace/sync/transfer.h"
#include "workspace/view/attributes.h"
#include "workspace/view/file.h"
#include "workspace/view/saving.h"
#include "workspace/view/vetting.h"

#include <inttypes.h>
#include <stdio.h>

#define COPY_CHUNK_BYTES (256 * KIB)

int hold_is_needed(struct view *view, struct view_entry *entry, bool searches)
{
    struct judgement judgement;
    struct view_node *node;
    int r;

    if (entry_is_held(entry) || entry->host_fd < 0 || entry->verdict.writing != WRITING_THROUGH)
        return 1;
    if (!S_ISREG(entry->host.st_mode) && !S_ISFIFO(entry->host.st_mode))
        return 0;
    if ((r = entry_node(view, entry, &node)) == 0 && (r = content_judge(view, node, true, &judgement)) == 0)
        r = searches ? content_is_stand_in(view, node, &judgement) : content_is_replaced(node);
    /* Another user's file, which neither the view nor the guest can read. */
    return r == -EACCES ? entry->verdict.reading != READING_PLAIN : r;
}

int hold_open_folder(struct view *view, struct view_node *folder)
{
    struct view_root *root = &view->roots[folder->root];
    int fd;

    if (folder == root->node) {
        root->layer_fd = root->held ? held_tree_fd(root->held, true) : -EROFS;
        fd = root->layer_fd < 0 ? root->layer_fd : tree_open(root->layer_fd, "", O_PATH | O_DIRECTORY);
    } else {
        AUTO_CLOSE int parent_fd = folder->names ? hold_open_folder(view, folder->names->parent) : -ESTALE;

        if (parent_fd < 0)
            return parent_fd;
        if (mkdirat(parent_fd, folder->names->text, folder->mode & ACCESSPERMS) < 0 && errno != EEXIST)
            return -errno;
        fd = tree_open(parent_fd, folder->names->text, O_PATH | O_DIRECTORY);
    }
    watch_start(view, folder, -1, fd);
    return fd;
}

static int note_hosts_file(struct view *view, struct view_entry *entry)
{
    const struct view_root *root = &view->roots[entry->parent->root];
    struct judgement judgement;
    struct view_node *node;
    int r = held_note_base(root->held, root_relative(root, entry->path), entry->host.st_mode ? &entry->host : NULL);

    if (r < 0 || !S_ISREG(entry->host.st_mode))
        return r;
    if ((r = entry_node(view, entry, &node)) < 0 || (r = content_judge(view, node, false, &judgement)) < 0)
        return r;
    /* A bare clone writes its config as a plain file, before the folder is a repository. */
    if (entry->verdict.writing == WRITING_VETTED)
        vetting_note_base(view, &entry->host, node->is_made && node->is_guests);
    if ((r = content_is_stand_in(view, node, &judgement)) <= 0)
        return r == -EACCES ? 0 : r;
    span_copy(span_of(entry->path), judgement.path, sizeof(judgement.path));
    return content_note_stand_in(view, node, &judgement);
}

int hold_begin(struct view *view, struct view_entry *entry)
{
    if (entry->layer.st_mode)
        return entry_is_held(entry) ? 0 : note_hosts_file(view, entry);
    if (view->held_count >= HELD_MAX_FILES)
        return -EDQUOT;
    if (entry->layer_fd < 0 && (entry->layer_fd = hold_open_folder(view, entry->parent)) < 0)
        return entry->layer_fd;
    view->held_count++;
    return note_hosts_file(view, entry);
}

/* Removes the layer's folders that led only to a file which is gone. They would outlast the host's own. */
static void prune(struct view *view, const struct view_node *folder)
{
    const struct view_root *root = &view->roots[folder->root];
    char path[PATH_MAX];

    for (; folder->names && !folder->is_held && node_path(view, folder, path) == 0; folder = folder->names->parent) {
        AUTO_CLOSE int parent_fd = tree_open_parent(root->layer_fd, root_relative(root, path));

        if (parent_fd < 0 || unlinkat(parent_fd, folder->names->text, AT_REMOVEDIR) < 0)
            return;
    }
}

int hold_remove(struct view *view, struct view_entry *entry, bool covers)
{
    int r = covers ? hold_begin(view, entry) : 0;

    if (r < 0 || (entry->layer.st_mode && (r = tree_remove(entry->layer_fd, entry->name)) < 0))
        return r;
    if (covers)
        return mknodat(entry->layer_fd, entry->name, S_IFCHR, 0) < 0 ? -errno : entry_look(view, entry, entry->name);
    view->held_count -= view->held_count > 0;
    entry->layer.st_mode = 0;
    prune(view, entry->parent);
    return 0;
}

static bool is_all_zeros(struct span bytes)
{
    return bytes.data[0] == 0 && memcmp(bytes.data, bytes.data + 1, bytes.len - 1) == 0;
}

static int copy_content(struct view *view, struct view_node *node, int to_fd)
{
    AUTO_CLOSE int from_fd = node_open(view, node, node->is_hidden ? O_PATH : O_RDONLY, &(struct stat){ 0 });
    uint64_t size = (uint64_t)content_size(node, (off_t)node->seen.size), offset = 0;
    struct span bytes;
    int r = MIN(from_fd, 0);

    /* Only as far as the size at the start, as the host may be adding to the file. */
    for (; r == 0 && offset < size; offset += bytes.len) {
        off_t data = node->snapshot ? (off_t)offset : lseek(from_fd, (off_t)offset, SEEK_DATA);

        offset = data >= 0 ? MIN((uint64_t)data, size) : errno == ENXIO ? size : offset;
        if ((r = content_serve(view, node, from_fd, offset, MIN(COPY_CHUNK_BYTES, size - offset), &bytes)) < 0 ||
            bytes.len == 0)
            break;
        if (!is_all_zeros(bytes))
            r = lseek(to_fd, (off_t)offset, SEEK_SET) < 0 ? -errno : fd_write_all(to_fd, bytes);
    }
    return r == 0 && ftruncate(to_fd, (off_t)offset) < 0 ? -errno : r;
}

static int make_draft(struct view *view, struct view_node *node, int dir_fd, const char *draft, enum copy_flags flags)
{
    char target[PATH_MAX];
    int r;

    if (S_ISLNK(node->mode))
        return (r = attributes_read_link(view, node, target)) < 0 ? r
               : symlinkat(target, dir_fd, draft) < 0             ? -errno
                                                                  : 0;
    if (!S_ISREG(node->mode) && !node->is_hidden)
        return !S_ISFIFO(node->mode) && !S_ISSOCK(node->mode) ? -EPERM
               : mknodat(dir_fd, draft, node->mode, 0) < 0    ? -errno
                                                              : 0;

    AUTO_CLOSE int fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || (!(flags & COPY_EMPTY) && (r = copy_content(view, node, fd)) < 0))
        return fd < 0 ? -errno : r;
    return fchmod(fd, node->mode & (flags & COPY_HELD ? ALLPERMS : ACCESSPERMS)) < 0 ? -errno : 0;
}

static int put_draft(struct view *view, struct view_entry *to, const char *draft, enum copy_flags flags)
{
    if (flags & COPY_HELD)
        return renameat(to->layer_fd, draft, to->layer_fd, to->name) < 0 ? -errno : entry_look(view, to, to->name);

    unsigned how = to->host.st_mode ? 0 : RENAME_NOREPLACE;
    int r;

    if ((r = saving_before_remove(view, to)) < 0 || (r = saving_before_create(view, to)) < 0)
        return r;
    return saving_after_entry(view, to, host_rename(to->host_fd, draft, to->host_fd, to->name, how));
}

int hold_redirect(struct view *view, struct view_node *node, const struct view_entry *entry)
{
    bool is_held = entry_is_held(entry), was_writable = node->file && node->file->is_writable;
    AUTO_CLOSE int fd = !node->file ? -1
                                    : tree_open(is_held ? entry->layer_fd : entry->host_fd, entry->name,
                                                (was_writable ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY);
    int r = node->file && fd < 0 ? fd : name_set(view, entry->parent, entry->name, node);

    if (r < 0)
        return r;
    if (node->file) {
        fd_close(&node->file->fd);
        node->file->fd = fd_take(&fd);
    }
    /* Its other names stay with the old inode. */
    for (struct view_name *name = node->names, *next; name; name = next) {
        next = name->next;
        if (name->parent != entry->parent || strcmp(name->text, entry->name) != 0) {
            replay_refresh(view, name->parent, name->text);
            name_drop(view, name);
        }
    }
    node_rekey(view, node, entry_status(entry), is_held);
    node->is_hidden = node->is_refused = false;
    replay_drop_attributes(view, node);
    return 0;
}

int hold_copy(struct view *view, struct view_node *node, struct view_entry *to, enum copy_flags flags)
{
    struct judgement judgement;
    char draft[64];
    int r = content_judge(view, node, false, &judgement);

    if (r < 0)
        return r;
    /* The copy is the guest's own, so it must not have bytes that the guest could not read. */
    if (!(flags & COPY_EMPTY) && (node->is_refused || !attributes_let_copy(view, node, &judgement.status)))
        return -EACCES;
    if ((flags & COPY_HELD) && (r = hold_begin(view, to)) < 0)
        return r;
    snprintf(draft, sizeof(draft), WORKSPACE_DRAFT_PREFIX "-%" PRIx64,
             span_hash(view->nodes.seed + view->turn, SPAN("-")));

    int dir_fd = flags & COPY_HELD ? to->layer_fd : to->host_fd;
    const struct timespec times[] = { judgement.status.st_atim, judgement.status.st_mtim };
    attributes_show(view, node, &judgement.status);
    if ((r = make_draft(view, node, dir_fd, draft, flags)) == 0) {
        attributes_give_owner(view, to, flags & COPY_HELD, dir_fd, draft, judgement.status.st_uid,
                              judgement.status.st_gid);
        utimensat(dir_fd, draft, times, AT_SYMLINK_NOFOLLOW);
        r = put_draft(view, to, draft, flags);
    }
    if (r < 0)
        unlinkat(dir_fd, draft, 0);
    if (r < 0 || !(flags & COPY_MOVES) || (r = hold_redirect(view, node, to)) < 0)
        return r;
    node->is_made = node->is_guests = true;
    return 0;
}

int hold_node(struct view *view, struct view_node *node, const struct judgement *judgement, enum copy_flags flags)
{
    DECLARE_ENTRY(entry);
    char path[PATH_MAX];

    for (const struct view_name *name = node->names; name; name = name->next) {
        char text[NAME_MAX + 1];
        int r;

        if (name_path(view, name->parent, name->text, path) < 0 || strcmp(path, judgement->path) != 0 ||
            !span_copy(span_of(name->text), text, sizeof(text)))
            continue;
        if ((r = entry_find(view, name->parent, text, &entry)) < 0)
            return r;
        if (entry_is_held(&entry) || !node_is(node, &entry.host))
            return -ESTALE;
        entry.verdict = judgement->verdict;
        return hold_copy(view, node, &entry, flags | COPY_HELD | COPY_MOVES);
    }
    /* The guest has removed the file, which the host still has. */
    return -EROFS;
}
