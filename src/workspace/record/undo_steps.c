#include "workspace/record/undo_steps.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/temp_file.h"
#include "base/tree.h"
#include "workspace/record/saved_file.h"

#include <stdio.h>

#define KEPT_MAX_FOLDERS 1000000

void undo_steps_free(struct undo_steps *steps)
{
    undo_model_free(&steps->model);
    undo_journal_close(&steps->journal);
    flush_free(&steps->flush);
    fd_close(&steps->kept_fd);
    fd_close(&steps->folder_fd);
    buf_free(&steps->periods);
    buf_free(&steps->path);
    buf_free(&steps->folder_path);
}

bool undo_steps_was_undone_at(const struct undo_steps *steps, int64_t changed_ns)
{
    struct undo_period period;

    for (size_t at = 0; at + sizeof(period) <= buf_len(&steps->periods); at += sizeof(period)) {
        memcpy(&period, buf_string(&steps->periods) + at, sizeof(period));
        if (changed_ns >= period.began_ns && changed_ns <= period.ended_ns)
            return true;
    }
    return false;
}

static bool is_shared(const struct undo_steps *steps, const char *path)
{
    for (size_t i = 0; i < steps->record->shares.count; i++)
        if (path_within(path, steps->record->shares.items[i]))
            return true;
    return false;
}

int undo_steps_reach(struct undo_steps *steps, const struct undo_name *name)
{
    int r = undo_name_path(name, UNDO_NOW, &steps->path);

    if (r < 0 || !is_shared(steps, buf_string(&steps->path)))
        return r < 0 ? r : -EPERM;

    struct span folder = span_head(buf_span(&steps->path), buf_len(&steps->path) - name->text.len - 1);
    if (steps->folder_fd < 0 || !span_equal(folder, buf_span(&steps->folder_path))) {
        fd_close(&steps->folder_fd);
        buf_clear(&steps->folder_path);
        buf_add(&steps->folder_path, folder);
        steps->folder_fd = steps->folder_path.failed ? -ENOMEM : undo_path_open_folder(folder);
    }
    return steps->folder_fd;
}

static int look_in(int dir_fd, const struct undo_name *name, struct stat *out)
{
    return dir_fd < 0 ? dir_fd : fstatat(dir_fd, name->text.data, out, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

int undo_steps_look(struct undo_steps *steps, const struct undo_name *name, struct stat *out)
{
    return look_in(undo_steps_reach(steps, name), name, out);
}

/* As undo_steps_reach(), for a step between two names: the descriptor is the caller's. */
static int reach_first(struct undo_steps *steps, const struct undo_name *name)
{
    int fd = undo_steps_reach(steps, name);

    return fd < 0 ? fd : fd_take(&steps->folder_fd);
}

static struct span details_of(const struct undo_steps *steps, const struct undo_file *file)
{
    const struct undo_entry *entry = undo_journal_at(&steps->journal, file->details, UNDO_DETAILS);

    return entry ? undo_entry_extra(entry) : SPAN("");
}

bool undo_steps_is_restored(struct undo_steps *steps, const struct undo_name *name, const struct stat *status)
{
    const struct undo_file *file = name->before && !name->before->is_folder ? name->before->file : NULL;
    char target[PATH_MAX];

    if (!file || ((file->before.mode ^ status->st_mode) & S_IFMT))
        return false;
    if (S_ISREG(status->st_mode))
        return undo_state_matches(&file->before, status) ||
               (undo_entry_has(&file->entry, UNDO_LINKED) && file->inode == status->st_ino);
    if (!S_ISLNK(status->st_mode))
        return true;

    ssize_t len = readlinkat(undo_steps_reach(steps, name), name->text.data, target, sizeof(target));
    return len > 0 && span_equal(span_make(target, (size_t)len), saved_file_target(details_of(steps, file)));
}

bool undo_steps_can_restore(const struct undo_node *node)
{
    mode_t mode = node->file->before.mode;

    if (undo_node_has(node, UNDO_GUESTS))
        return false;
    return S_ISREG(mode) ? undo_node_has(node, UNDO_COPIED | UNDO_LINKED)
                         : S_ISFIFO(mode) || S_ISSOCK(mode) || (S_ISLNK(mode) && node->file->details);
}

/* Without room for the entry the step goes on, as `undo` must work on a full disk. The disk then tells the next one. */
static struct undo_entry *log_step(struct undo_steps *steps, struct undo_entry model, const struct undo_node *node,
                                   struct span path, struct span extra)
{
    if (!node->file)
        return NULL;
    model.file = undo_journal_offset(&steps->journal, &node->file->entry);
    return undo_journal_add(&steps->journal, &model, path, extra);
}

static void end_step(struct undo_steps *steps, struct undo_entry *step, int result)
{
    if (step)
        undo_journal_settle(&steps->journal, step, result < 0 ? NULL : &(struct stat){ 0 });
}

static int open_kept(struct undo_steps *steps)
{
    char name[16];

    if (steps->kept_fd >= 0)
        return 0;
    if (mkdirat(steps->record->fd, RUN_RECORD_KEPT, 0700) < 0 && errno != EEXIST)
        return -errno;

    AUTO_CLOSE int all_fd = tree_open_folder(steps->record->fd, RUN_RECORD_KEPT);
    for (unsigned number = 1; all_fd >= 0 && number < KEPT_MAX_FOLDERS; number++) {
        snprintf(name, sizeof(name), "%u", number);
        if (mkdirat(all_fd, name, 0700) == 0) {
            steps->kept_number = number;
            steps->kept_fd = tree_open_folder(all_fd, name);
            return MIN(steps->kept_fd, 0);
        }
        if (errno != EEXIST)
            return -errno;
    }
    return all_fd < 0 ? all_fd : -EMLINK;
}

/* The folder in which what is at `path` is kept: by its path in the workspace, or else by all of it. */
static int open_kept_folder(struct undo_steps *steps)
{
    const char *path = buf_string(&steps->path), *workspace = steps->record->workspace;
    struct span way = span_of(workspace[0] && path_within(path, workspace) ? path_below(path, workspace) : path + 1);
    char part_name[NAME_MAX + 1];
    int r = open_kept(steps);
    AUTO_CLOSE int fd = r < 0 ? r : tree_open_folder(steps->kept_fd, ".");

    span_take_last(&way, '/');
    FOR_EACH_PART (part, way, '/') {
        if (fd < 0 || !span_copy(part, part_name, sizeof(part_name)))
            return fd < 0 ? fd : -ENAMETOOLONG;

        int next = mkdirat(fd, part_name, 0700) < 0 && errno != EEXIST ? -errno : tree_open_folder(fd, part_name);
        fd_close(&fd);
        fd = next;
    }
    return fd < 0 ? fd : fd_take(&fd);
}

typedef int undo_keeper(int from_dir_fd, const char *from, int to_dir_fd, const char *to);

/* Keeps what is at `name`, which has just been reached. A folder that is taken whole may meet some of its own files. */
static int keep(struct undo_steps *steps, const struct undo_name *name, undo_keeper *transfer)
{
    AUTO_CLOSE int kept_fd = open_kept_folder(steps);
    char spare[32];
    struct stat status;

    if (kept_fd < 0)
        return kept_fd;
    snprintf(spare, sizeof(spare), "kept-%jx", (uintmax_t)undo_now_ns());
    return transfer(steps->folder_fd, name->text.data, kept_fd,
                    look_in(kept_fd, name, &status) == 0 ? spare : name->text.data);
}

static int drop(struct undo_steps *steps, struct undo_name *name, bool keeps)
{
    struct undo_node *node = name->now;
    struct stat status;
    int r = undo_steps_look(steps, name, &status);

    if (r < 0)
        return r;

    const struct undo_entry model = { .type = UNDO_REMOVE, UNDO_PENDING, .other = (uint32_t)status.st_nlink };
    struct undo_entry *step = log_step(steps, model, node, buf_span(&steps->path), SPAN(""));
    if (keeps && (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode)))
        r = keep(steps, name, saved_file_move);
    else
        r = unlinkat(steps->folder_fd, name->text.data, node->is_folder ? AT_REMOVEDIR : 0) < 0 ? -errno : 0;
    end_step(steps, step, r);
    if (r < 0)
        return r;
    node->was_removed = true;
    return undo_model_put(&steps->model, name, NULL);
}

int undo_steps_take_away(struct undo_steps *steps, struct undo_name *name)
{
    return drop(steps, name, true);
}

int undo_steps_remove(struct undo_steps *steps, struct undo_name *name)
{
    return drop(steps, name, false);
}

/* NFS, among others, does not know the flag. */
static int rename_to_free_name(int from_fd, const char *from, int to_fd, const char *to)
{
    struct stat status;

    if (renameat2(from_fd, from, to_fd, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL)
        return -errno;
    if (fstatat(to_fd, to, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return -EEXIST;
    return renameat(from_fd, from, to_fd, to) < 0 ? -errno : 0;
}

int undo_steps_move(struct undo_steps *steps, struct undo_name *from, struct undo_name *to)
{
    AUTO_CLOSE int from_fd = reach_first(steps, from);
    AUTO_BUF struct buf from_path = { 0 };
    struct undo_node *node = from->now;
    struct stat status;

    buf_add(&from_path, buf_span(&steps->path));

    int to_fd = undo_steps_reach(steps, to);
    if (from_fd < 0 || to_fd < 0 || from_path.failed)
        return from_path.failed ? -ENOMEM : MIN(from_fd, to_fd);

    struct undo_entry *step = log_step(steps, (struct undo_entry){ .type = UNDO_RENAME, UNDO_PENDING }, node,
                                       buf_span(&from_path), buf_span(&steps->path));
    undo_file_begin_change(node->file);

    int r = rename_to_free_name(from_fd, from->text.data, to_fd, to->text.data);
    end_step(steps, step, r);
    if ((r < 0 ? look_in(from_fd, from, &status) : look_in(to_fd, to, &status)) == 0 && !node->is_folder)
        undo_file_end_change(node->file, &status);
    if (r < 0)
        return r;
    if (node->restored == from)
        node->restored = to;
    undo_model_put(&steps->model, from, NULL);
    return undo_model_put(&steps->model, to, node);
}

static struct timespec time_of(int64_t ns)
{
    int64_t rest = (ns % 1000000000 + 1000000000) % 1000000000;

    return (struct timespec){ ns / 1000000000 - (ns % 1000000000 < 0), rest };
}

/* `fd` may be O_PATH, also of a symbolic link. */
static int set_attributes(const struct undo_steps *steps, int fd, const struct undo_file *file)
{
    const struct timespec times[] = { time_of(file->accessed_ns), time_of(file->before.modified_ns) };
    mode_t mode = file->before.mode;
    struct stat status;
    int r;

    if (fstat(fd, &status) < 0)
        return -errno;

    bool is_owned = steps->sets_owners && fchownat(fd, "", file->uid, file->gid, AT_EMPTY_PATH) == 0;
    /* A set-id program must not come back as someone else's. */
    if (!is_owned && !S_ISDIR(mode) && status.st_ino != file->inode)
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
    if (!S_ISLNK(mode) && undo_entry_has(&file->entry, UNDO_DETAILED) &&
        (r = saved_file_write_details(fd, details_of(steps, file))) < 0)
        return r;
    if (!S_ISLNK(mode) && chmod(fd_path(fd).text, mode & 07777) < 0 && mode != status.st_mode)
        return -errno;
    /* Only a file's owner may set its times, though others may write it. */
    return utimensat(AT_FDCWD, fd_path(fd).text, times, 0) < 0 && errno != EPERM ? -errno : 0;
}

static int set_attributes_at(const struct undo_steps *steps, int dir_fd, const char *name, const struct undo_file *file)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    return fd_type(fd) == (file->before.mode & S_IFMT) ? set_attributes(steps, fd, file) : -ESTALE;
}

static int fill_from_saved(struct undo_steps *steps, const struct undo_file *file, int fd)
{
    AUTO_CLOSE int saved_fd = openat(steps->journal.folder_fd, undo_journal_saved_name(&steps->journal, file).text,
                                     O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (saved_fd < 0 || fstat(saved_fd, &status) < 0)
        return -errno;
    /* A power cut can leave a copy short. */
    if (undo_entry_has(&file->entry, UNDO_COPIED) && (uint64_t)status.st_size < file->before.size)
        return -ENODATA;
    if (ftruncate(fd, 0) < 0)
        return -errno;

    int r = saved_file_clone(saved_fd, fd) == 0 ? 0 : saved_file_copy(saved_fd, fd);
    flush_add(&steps->flush, fd);
    return r;
}

static int restore_by_copy(struct undo_steps *steps, const struct undo_file *file, int dir_fd, const char *name)
{
    char draft[TEMP_FILE_NAME_BYTES];
    AUTO_CLOSE int fd = temp_file_open(dir_fd, name, draft);
    int r = fd < 0 ? fd : fill_from_saved(steps, file, fd);

    if (r == 0 && (r = set_attributes(steps, fd, file)) == 0)
        r = rename_to_free_name(dir_fd, draft, dir_fd, name);
    if (r < 0 && fd >= 0)
        unlinkat(dir_fd, draft, 0);
    return r;
}

static int restore_by_link(struct undo_steps *steps, const struct undo_file *file, int dir_fd, const char *name)
{
    struct undo_saved_name saved = undo_journal_saved_name(&steps->journal, file);
    int r = undo_entry_has(&file->entry, UNDO_ALTERED | UNDO_COPIED)
                ? set_attributes_at(steps, steps->journal.folder_fd, saved.text, file)
                : 0;

    return r == 0 && linkat(steps->journal.folder_fd, saved.text, dir_fd, name, 0) < 0 ? -errno : r;
}

/* A new file gets its folder's group and label, so the saved copy itself is used only for want of space. */
static int restore_regular(struct undo_steps *steps, const struct undo_file *file, int dir_fd, const char *name)
{
    bool is_linked = undo_entry_has(&file->entry, UNDO_LINKED);
    int r = (is_linked ? restore_by_link : restore_by_copy)(steps, file, dir_fd, name);

    if (is_linked && r < 0 && r != -EEXIST)
        return restore_by_copy(steps, file, dir_fd, name);
    return (r == -ENOSPC || r == -EDQUOT) && restore_by_link(steps, file, dir_fd, name) == 0 ? 0 : r;
}

static int restore_from_record(struct undo_steps *steps, const struct undo_file *file, int dir_fd, const char *name)
{
    mode_t mode = file->before.mode;
    char target[PATH_MAX];

    if (S_ISREG(mode))
        return restore_regular(steps, file, dir_fd, name);
    if (S_ISLNK(mode) && !span_copy(saved_file_target(details_of(steps, file)), target, sizeof(target)))
        return -EBADMSG;
    if ((S_ISLNK(mode) ? symlinkat(target, dir_fd, name) : mknodat(dir_fd, name, (mode & S_IFMT) | 0600, 0)) < 0)
        return -errno;
    return set_attributes_at(steps, dir_fd, name, file);
}

void undo_steps_note_restored(struct undo_steps *steps, struct undo_name *name, const struct stat *status)
{
    struct undo_node *node = name->before;
    const struct undo_file fresh = {
        .entry = { .type = UNDO_FILE, .other = undo_journal_offset(&steps->journal, &node->file->entry) },
        .device = status->st_dev,
        .inode = status->st_ino,
        .accessed_ns = node->file->accessed_ns,
        .uid = node->file->uid,
        .gid = node->file->gid,
        .before = undo_state_of(status),
        .left = undo_state_of(status),
    };
    const struct undo_file *known =
        undo_node_has(node, UNDO_GONE) || node->restored_as ? node->restored_as : node->file;
    struct undo_entry link = { .type = UNDO_LINK, UNDO_HOSTS };

    /* To the next reader, this is a file that the host has put there. */
    undo_name_path(name, UNDO_NOW, &steps->path);
    if (known && known->inode == status->st_ino) {
        link.file = undo_journal_offset(&steps->journal, &known->entry);
        undo_journal_add(&steps->journal, &link, buf_span(&steps->path), SPAN(""));
    } else {
        node->restored_as =
            (struct undo_file *)undo_journal_add(&steps->journal, &fresh.entry, buf_span(&steps->path), SPAN(""));
    }
    undo_model_put(&steps->model, name, node);
    node->restored = name;
}

/* An earlier `undo` restored the file's other names as a copy. The guest changed that, and it is now reverted. */
static void adopt_restored_copy(struct undo_steps *steps, struct undo_node *node)
{
    struct stat status;

    for (struct undo_node *copy = node->copy; copy && !node->restored; copy = copy->copy) {
        if (copy->place && undo_steps_look(steps, copy->place, &status) == 0 && status.st_ino == copy->file->inode &&
            undo_state_matches(&node->file->before, &status)) {
            node->restored = copy->place;
            node->restored_as = copy->file;
        }
    }
}

int undo_steps_restore(struct undo_steps *steps, struct undo_name *name)
{
    struct undo_node *node = name->before;

    adopt_restored_copy(steps, node);

    const struct undo_name *other = node->restored;
    AUTO_CLOSE int other_fd = other ? reach_first(steps, other) : -1;
    int dir_fd = undo_steps_reach(steps, name), r = -ENODATA;
    struct stat status;

    if (dir_fd < 0)
        return dir_fd;
    if (other && other_fd >= 0)
        r = linkat(other_fd, other->text.data, dir_fd, name->text.data, 0) < 0 ? -errno : 0;
    if (r < 0 && r != -EEXIST && undo_steps_can_restore(node))
        r = restore_from_record(steps, node->file, dir_fd, name->text.data);
    if (r < 0 || (r = look_in(dir_fd, name, &status)) < 0)
        return r;
    flush_add_folder(&steps->flush, dir_fd);
    undo_steps_note_restored(steps, name, &status);
    return 0;
}

static int rewrite(struct undo_steps *steps, const struct undo_name *name, int path_fd)
{
    int r = keep(steps, name, saved_file_copy_tree);

    if (r < 0)
        return r;

    AUTO_CLOSE int fd = open(fd_path(path_fd).text, O_WRONLY | O_CLOEXEC);
    undo_file_begin_change(name->now->file);
    return fd < 0 ? -errno : fill_from_saved(steps, name->now->file, fd);
}

int undo_steps_revert(struct undo_steps *steps, struct undo_name *name)
{
    struct undo_file *file = name->now->file;
    int dir_fd = undo_steps_reach(steps, name), r = 0;
    AUTO_CLOSE int fd = dir_fd < 0 ? -1 : openat(dir_fd, name->text.data, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return dir_fd < 0 ? dir_fd : -errno;
    if (fd_type(fd) != (file->before.mode & S_IFMT))
        return -ESTALE;
    if (S_ISREG(file->before.mode) && undo_entry_has(&file->entry, UNDO_WRITTEN))
        r = rewrite(steps, name, fd);
    undo_file_begin_change(file);
    if (r == 0)
        r = set_attributes(steps, fd, file);
    if (fstat(fd, &status) == 0)
        undo_file_end_change(file, &status);
    if (r == 0)
        undo_entry_mark(&file->entry, 0, UNDO_WRITTEN | UNDO_ALTERED);
    return r;
}

static int revive_one(struct undo_steps *steps, struct undo_node *folder)
{
    struct undo_name *name = undo_node_goal(folder);
    struct undo_node *there = name->now;
    struct stat status;
    int dir_fd = undo_steps_reach(steps, name), r = look_in(dir_fd, name, &status);

    if (there && (!there->is_folder || there->home))
        return -EEXIST;
    if (dir_fd < 0 || (r < 0 && r != -ENOENT) || (r == 0 && !S_ISDIR(status.st_mode)))
        return r < 0 ? r : -EEXIST;
    /* A folder that the host has made there keeps its own attributes. */
    if (folder->file && (r < 0 || undo_node_has(there, UNDO_GUESTS)))
        undo_entry_mark(&folder->file->entry, UNDO_ALTERED | UNDO_CHANGING, 0);
    if (r < 0 && mkdirat(dir_fd, name->text.data, folder->file ? 0700 : 0777) < 0)
        return -errno;
    if ((r = look_in(dir_fd, name, &status)) < 0)
        return r;
    log_step(steps, (struct undo_entry){ .type = UNDO_LINK }, folder, buf_span(&steps->path), SPAN(""));
    if (there && there->file)
        undo_entry_mark(&there->file->entry, UNDO_GONE, 0);
    if (folder->file) {
        undo_entry_mark(&folder->file->entry, UNDO_GONE, 0);
        folder->file->inode = status.st_ino;
    }
    return undo_model_put(&steps->model, name, folder);
}

int undo_steps_revive(struct undo_steps *steps, struct undo_node *folder)
{
    /* Each round makes the outermost that is missing. The bound is for a damaged journal, in which folders may loop. */
    for (size_t round = 0; round < UNDO_PATH_MAX_BYTES; round++) {
        struct undo_node *missing = NULL, *at = folder;
        int r;

        for (size_t depth = 0; at->place; depth++) {
            if (depth > UNDO_PATH_MAX_BYTES)
                return -ELOOP;
            missing = undo_node_is_placed(at) ? missing : at;
            at = (undo_node_is_placed(at) ? at->place : undo_node_goal(at))->folder;
        }
        if (!missing || (r = revive_one(steps, missing)) < 0)
            return missing ? r : 0;
    }
    return -ELOOP;
}

static bool is_back(const struct undo_node *node)
{
    for (const struct undo_name *home = node->home; home; home = home->next_home)
        if (home->before == node && home->now != node)
            return false;
    return true;
}

int undo_steps_finish(struct undo_steps *steps)
{
    int r = flush_wait(&steps->flush);

    for (size_t i = 0; i < steps->model.node_count && r == 0; i++) {
        struct undo_node *node = steps->model.nodes[i];

        if (!(node->restored || node->copy) || !node->was_removed || !undo_node_has(node, UNDO_GONE))
            continue;
        /* A writer that still knows the inode is to take it for a new file. */
        undo_entry_mark(&node->file->entry, UNDO_HOSTS, 0);
        if (is_back(node) && undo_node_has(node, UNDO_COPIED | UNDO_LINKED)) {
            undo_entry_mark(&node->file->entry, 0, UNDO_COPIED | UNDO_LINKED);
            unlinkat(steps->journal.folder_fd, undo_journal_saved_name(&steps->journal, node->file).text, 0);
        }
    }
    return r;
}
