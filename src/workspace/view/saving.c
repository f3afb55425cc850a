#include "workspace/view/saving.h"

#include "workspace/view/file.h"

/* The outermost folder that tools rebuild above a path which lies in one. */
static const char *find_rebuilt_folder(struct view *view, const char *path)
{
    char *folder = view->last_rebuilt;
    struct path_verdict verdict;

    if (folder[0] && path_within(path, folder))
        return folder;
    span_copy(span_of(path), folder, PATH_MAX);
    while (path_up(folder) && judge_path(view->judge, folder, S_IFDIR, NULL, &verdict) == 0 && verdict.is_rebuilt)
        continue;
    return folder;
}

void saving_note_hosts_change(struct view *view, const char *path)
{
    struct path_verdict verdict;

    if (!view->undo)
        return;
    if (judge_path(view->judge, path, S_IFREG, NULL, &verdict) == 0 && verdict.is_rebuilt)
        path = find_rebuilt_folder(view, path);
    undo_log_note_hosts_change(view->undo, path);
}

/* Whether the log is to save the path. If not, it only learns that it cannot restore the folder. */
static bool is_saved(struct view *view, const char *path, const struct path_verdict *verdict)
{
    if (path[0] && verdict->is_rebuilt)
        undo_log_note_unsaved(view->undo, find_rebuilt_folder(view, path));
    return path[0] && !verdict->is_rebuilt;
}

static int ask_commit_guard(struct view *view, const char *path)
{
    const char *refusal = commit_guard_refuses(view->commits, path);

    if (refusal)
        view_warn(view, refusal);
    return refusal ? -EPERM : 0;
}

int saving_before_create(struct view *view, const struct view_entry *entry)
{
    int r = ask_commit_guard(view, entry->path);

    return r == 0 && is_saved(view, entry->path, &entry->verdict) ? undo_log_before_create(view->undo, entry->path) : r;
}

static bool is_removal_logged(const struct view *view, const struct view_entry *entry)
{
    return entry->host.st_mode && (!entry->verdict.is_rebuilt || undo_log_has_changed(view->undo, &entry->host));
}

static int log_removal(struct view *view, const struct view_entry *entry, bool is_in_use)
{
    if (!entry->host.st_mode ||
        (!is_saved(view, entry->path, &entry->verdict) && !undo_log_has_changed(view->undo, &entry->host)))
        return 0;
    return undo_log_before_remove(view->undo, entry->path, entry->host_fd, entry->name, &entry->host, is_in_use);
}

int saving_before_remove(struct view *view, const struct view_entry *entry)
{
    const struct view_name *name = name_find(view, entry->parent, entry->name);
    struct open_file *file = name ? name->node->file : NULL;
    bool has_other_names = S_ISREG(entry->host.st_mode) && entry->host.st_nlink > 1;

    /* Unless the view knows one of those, and so judges the file anew, `undo` could not take a later write back. */
    if (file && has_other_names)
        file->verdict.writing = MAX(file->verdict.writing, WRITING_HELD);
    return log_removal(view, entry, has_other_names || (S_ISREG(entry->host.st_mode) && file));
}

int saving_before_rename(struct view *view, const struct view_entry *from, const struct view_entry *to,
                         bool is_exchange)
{
    int r;

    if ((r = ask_commit_guard(view, to->path)) < 0 || (is_exchange && (r = ask_commit_guard(view, from->path)) < 0))
        return r;
    /* To or from a folder that tools rebuild, a move is logged as a removal, and the log takes one at a time. */
    if ((from->verdict.is_rebuilt || to->verdict.is_rebuilt) && is_removal_logged(view, from) &&
        is_removal_logged(view, to))
        return -EXDEV;
    if (is_exchange && to->verdict.is_rebuilt && is_removal_logged(view, to))
        return -EXDEV;
    if (!is_exchange && (r = saving_before_remove(view, to)) < 0)
        return r;
    if (!from->verdict.is_rebuilt && !to->verdict.is_rebuilt)
        return undo_log_before_rename(view->undo, from->path, to->path, &from->host, is_exchange);
    return (r = log_removal(view, from, true)) < 0 ? r : saving_before_create(view, to);
}

/* A removed file may live on in the record. One in a folder that tools rebuild may have a name outside it too. */
static bool may_be_elsewhere(const struct judgement *judgement)
{
    return S_ISREG(judgement->status.st_mode) && (!judgement->path[0] || judgement->status.st_nlink > 1);
}

int saving_before_write(struct view *view, const struct view_node *node, const struct judgement *judgement)
{
    if (is_saved(view, judgement->path, &judgement->verdict) || (may_be_elsewhere(judgement) && !node->is_made))
        return undo_log_before_write(view->undo, judgement->path, node->file->fd, &judgement->status);
    return 0;
}

int saving_before_attributes(struct view *view, const struct view_node *node, const struct judgement *judgement)
{
    const struct view_root *root = &view->roots[node->root];
    DECLARE_ENTRY(entry);
    int r;

    if (!is_saved(view, judgement->path, &judgement->verdict) &&
        (!judgement->path[0] || !may_be_elsewhere(judgement) || node->is_made))
        return 0;
    /* Nothing is saved of the guest's own file, so its folder need not be found. */
    if (node->is_made)
        return undo_log_before_attributes(view->undo, judgement->path, -1, "", &judgement->status);
    if (node == root->node)
        return undo_log_before_attributes(view->undo, judgement->path, root->fd, ".", &judgement->status);
    if ((r = entry_of_node(view, node, &entry)) < 0)
        return r;
    return undo_log_before_attributes(view->undo, entry.path, entry.host_fd, entry.name, &entry.host);
}

int saving_after_entry(struct view *view, struct view_entry *entry, int call_result)
{
    int r = call_result < 0 ? -errno : entry_look(view, entry, entry->name);

    if (call_result < 0 && !entry->verdict.is_rebuilt)
        undo_log_note_failure(view->undo);
    if (call_result < 0)
        return r;
    judge_note_change(view->judge, entry->path);
    if (entry->host.st_mode && !entry->verdict.is_rebuilt)
        undo_log_after_change(view->undo, entry->path, &entry->host);
    return r;
}

void saving_after_file(struct view *view, const struct judgement *judgement, const struct stat *status)
{
    if (!judgement->path[0])
        return;
    judge_note_change(view->judge, judgement->path);
    if (!judgement->verdict.is_rebuilt || may_be_elsewhere(judgement))
        undo_log_after_change(view->undo, judgement->path, status);
}
