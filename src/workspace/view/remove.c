#include "workspace/view/remove.h"

#include "workspace/view/folder.h"
#include "workspace/view/hold.h"
#include "workspace/view/saving.h"
#include "workspace/view/vetting.h"

int remove_spares_host(struct view *view, struct view_entry *entry)
{
    return !entry->host.st_mode || vetting_admits_removal(view, entry) ? 0 : hold_is_needed(view, entry, true);
}

static int remove_from_host(struct view *view, struct view_entry *entry, int flags)
{
    int r = saving_before_remove(view, entry);

    return r < 0 ? r : saving_after_entry(view, entry, unlinkat(entry->host_fd, entry->name, flags));
}

static int conclude(struct view *view, struct view_entry *entry, bool spares_host)
{
    int r = spares_host || entry->layer.st_mode ? hold_remove(view, entry, spares_host) : 0;

    if (r == 0)
        name_drop(view, name_find(view, entry->parent, entry->name));
    if (r == 0 && !spares_host)
        commit_guard_forget(view->commits, entry->path);
    return r;
}

int remove_file(struct view *view, struct view_entry *entry, bool spares_host)
{
    int r = entry->host.st_mode && !spares_host ? remove_from_host(view, entry, 0) : 0;

    return r < 0 ? r : conclude(view, entry, spares_host);
}

static int remove_folder(struct view *view, struct view_entry *entry)
{
    struct view_node *node;
    int r = 0;

    if (!entry->layer.st_mode)
        return (r = remove_from_host(view, entry, AT_REMOVEDIR)) < 0 ? r : conclude(view, entry, false);
    if ((r = entry_node(view, entry, &node)) < 0 || (r = folder_is_empty(view, node)) <= 0)
        return r < 0 ? r : -ENOTEMPTY;
    /* The host's folder stays if it still has what the guest has removed only for itself. */
    if (S_ISDIR(entry->host.st_mode) && (r = remove_from_host(view, entry, AT_REMOVEDIR)) < 0 && r != -ENOTEMPTY)
        return r;
    return conclude(view, entry, entry->host.st_mode);
}

static int remove_name(struct view *view, fuse_ino_t parent_id, const char *name, bool is_folder, bool is_replay)
{
    DECLARE_ENTRY(entry);
    int r = entry_find(view, node_by_id(view, parent_id), name, &entry);
    const struct stat *status = r < 0 ? NULL : entry_status(&entry);

    if (r < 0 || is_replay)
        return r < 0 ? r : status ? -EBUSY : 0;
    if (!status || S_ISDIR(status->st_mode) != is_folder)
        return !status ? -ENOENT : is_folder ? -ENOTDIR : -EISDIR;
    if ((r = entry_judge_change(view, &entry, status->st_mode)) < 0 || entry.verdict.must_stay)
        return r < 0 ? r : -EPERM;
    if (is_folder)
        return remove_folder(view, &entry);
    return (r = remove_spares_host(view, &entry)) < 0 ? r : remove_file(view, &entry, r);
}

static void unlink_file(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct view *view = fuse_req_userdata(request);

    reply_status(request, remove_name(view, parent_id, name, false, replay_is_asking(view, request)));
}

static void unlink_folder(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct view *view = fuse_req_userdata(request);

    reply_status(request, remove_name(view, parent_id, name, true, replay_is_asking(view, request)));
}

void remove_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->unlink = unlink_file;
    operations->rmdir = unlink_folder;
}
