#include "workspace/view/changes.h"

#include "workspace/view/folder.h"
#include "workspace/view/saving.h"

#include <sys/inotify.h>

#define ENTRY_GONE (IN_DELETE | IN_MOVED_FROM)
#define ENTRY_CAME (IN_CREATE | IN_MOVED_TO)

static bool is_shared(const struct view *view, const struct host_change *change)
{
    const char *only = view->roots[change->folder->root].only;

    return !only || strcmp(only, change->name) == 0;
}

/* Whether the name leads where the kernel was told, or to nothing if it was told nothing. */
static bool is_as_known(struct view *view, struct view_node *folder, const char *name)
{
    const struct view_name *known = name_find(view, folder, name);
    DECLARE_ENTRY(entry);

    if (entry_find(view, folder, name, &entry) < 0)
        return false;

    const struct stat *status = entry_status(&entry);
    return known ? status && node_is(known->node, status) : !status;
}

static bool is_own_entry(struct view *view, const struct host_change *change)
{
    /* A name that is neither known nor there says nothing of who removed it, but the guest works in few folders. */
    return change->may_be_own &&
           (change->folder->turn == view->turn || change->is_in_layer ||
            name_find(view, change->folder, change->name)) &&
           is_as_known(view, change->folder, change->name);
}

static void tell_others(struct view *view, const struct host_change *change, bool alters_content)
{
    char path[PATH_MAX];

    if (change->is_in_layer || name_path(view, change->folder, change->name, path) < 0)
        return;
    judge_note_change(view->judge, path);
    if (alters_content)
        saving_note_hosts_change(view, path);
}

static void take_entry(struct view *view, const struct host_change *change)
{
    struct view_name *known = name_find(view, change->folder, change->name);
    /* A new file often gets the inode's number of the one that it follows. A held one hides the host's. */
    bool is_gone = known && (((change->events & ENTRY_GONE) && known->node->is_held == change->is_in_layer) ||
                             !is_as_known(view, change->folder, change->name));
    char path[PATH_MAX];

    if ((change->events & IN_MOVED_FROM) && !change->is_in_layer &&
        name_path(view, change->folder, change->name, path) == 0)
        judge_note_move(view->judge, path, NULL);
    tell_others(view, change, true);
    replay_drop_attributes(view, change->folder);
    if (known && known->node->follows_name) {
        node_doubt(known->node);
        replay_drop_attributes(view, known->node);
        replay_refresh(view, change->folder, change->name);
        return;
    }
    if (known && !is_gone && (known->node->is_held || S_ISDIR(known->node->mode)))
        return;
    if (name_path(view, change->folder, change->name, path) == 0)
        commit_guard_forget(view->commits, path);
    replay_entry(view, change->folder, change->name, is_gone ? known->node : NULL, change->events & IN_ISDIR);
    if (is_gone) {
        replay_drop_attributes(view, known->node);
        name_drop(view, known);
    }
}

static bool is_own_write(struct view *view, const struct host_change *change, struct view_node *node)
{
    struct stat status;

    if (!change->may_be_own)
        return false;
    if (change->events & IN_CLOSE_WRITE)
        return true;
    /* The view's own drafts have no node, and are gone. */
    if (!node)
        return is_own_entry(view, change);
    if (node_stat(view, node, &status) < 0)
        return true;

    struct node_stamp now = node_stamp_of(&status);
    if (S_ISDIR(node->mode))
        return status.st_mode == node->mode;
    return now.size == node->seen.size && now.modified_ns == node->seen.modified_ns && status.st_mode == node->mode;
}

static void take_write(struct view *view, const struct host_change *change)
{
    struct view_name *known = name_find(view, change->folder, change->name);
    struct view_node *node = known ? known->node : NULL;

    if (is_own_write(view, change, node))
        return;
    tell_others(view, change, change->events & IN_MODIFY);
    if (node && node->is_held != change->is_in_layer)
        return;
    if (node && (change->events & IN_MODIFY))
        node_doubt(node);
    if (node) {
        node->is_judged = node->is_cached = false;
        replay_drop_attributes(view, node);
    }
    replay_write(view, change->folder, change->name,
                 change->events & IN_MODIFY   ? REPLAY_WRITE
                 : change->events & IN_ATTRIB ? REPLAY_ATTRIBUTES
                                              : REPLAY_CLOSE);
}

void changes_take(struct view *view, struct host_change change)
{
    if (!is_shared(view, &change))
        return;
    if (!(change.events & (ENTRY_GONE | ENTRY_CAME)))
        take_write(view, &change);
    else if (!is_own_entry(view, &change))
        take_entry(view, &change);
}

void changes_take_move(struct view *view, struct host_change from, struct host_change to)
{
    char from_path[PATH_MAX], to_path[PATH_MAX];
    struct view_name *source = name_find(view, from.folder, from.name), *target = name_find(view, to.folder, to.name);
    DECLARE_ENTRY(entry);

    if (is_own_entry(view, &to) && is_own_entry(view, &from))
        return;

    bool is_on_host = !from.is_in_layer && !to.is_in_layer && name_path(view, from.folder, from.name, from_path) == 0 &&
                      name_path(view, to.folder, to.name, to_path) == 0;
    if (is_on_host)
        judge_note_move(view->judge, from_path, to_path);
    /* Unless the file is still where it went, and the guest is to see it there, these are two changes. */
    if (!is_on_host || !is_shared(view, &from) || !is_shared(view, &to) || (source && source->node->follows_name) ||
        (target && target->node->follows_name) || entry_find(view, to.folder, to.name, &entry) < 0 ||
        entry.layer.st_mode || !entry.host.st_mode || (source && !node_is(source->node, &entry.host)) ||
        (target && node_is(target->node, &entry.host))) {
        changes_take(view, from);
        changes_take(view, to);
        return;
    }
    struct view_node *replaced = target ? target->node : NULL, *moved;
    tell_others(view, &from, true);
    tell_others(view, &to, true);
    commit_guard_note_move(view->commits, from_path, to_path);
    replay_drop_attributes(view, from.folder);
    replay_drop_attributes(view, to.folder);
    if (replaced)
        replay_drop_attributes(view, replaced);
    if (entry_node(view, &entry, &moved) == 0) {
        name_find(view, to.folder, to.name)->is_unseen = true;
        moved->is_judged = false;
    }
    name_drop(view, name_find(view, from.folder, from.name));
    replay_move(view, from.folder, from.name, to.folder, to.name, replaced);
}

static void compare_names(struct view *view, struct view_node *node)
{
    struct stat status;

    for (struct view_name *name = node->names, *next; name; name = next) {
        char text[NAME_MAX + 1];

        next = name->next;
        if (watch_lifetime(name->parent) == 0 || !span_copy(span_of(name->text), text, sizeof(text)))
            continue;

        struct host_change change = { name->parent, text, S_ISDIR(node->mode) ? IN_ISDIR : 0, node->is_held };
        if (!is_as_known(view, name->parent, text)) {
            take_entry(view, &change);
        } else if (!S_ISDIR(node->mode) && node_stat(view, node, &status) == 0 && node_observe(node, &status)) {
            change.events = node->is_guests ? IN_ATTRIB : IN_MODIFY;
            take_write(view, &change);
        }
    }
}

/* The kernel may have been told that a name leads nowhere, and the view keeps no list of those. */
static void find_new_names(struct view *view, struct view_node *folder)
{
    AUTO_STRV struct strv names = { 0 };
    DECLARE_ENTRY(entry);

    replay_drop_attributes(view, folder);
    if (entry_enter(view, folder, &entry) < 0 || folder_list_names(&entry, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++)
        if (!name_find(view, folder, names.items[i]))
            replay_entry(view, folder, names.items[i], NULL, false);
}

void changes_find_all(struct view *view)
{
    for (size_t i = 0; i < view->root_count; i++)
        judge_forget(view->judge, view->roots[i].folder);
    for (size_t i = 0, count = view->nodes.id_count; i < count; i++) {
        struct view_node *node = view->nodes.by_id[i];

        if (node)
            compare_names(view, node);
        if (node && S_ISDIR(node->mode) && watch_lifetime(node) > 0)
            find_new_names(view, node);
    }
}
