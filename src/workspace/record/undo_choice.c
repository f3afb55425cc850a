#include "workspace/record/undo_choice.h"

#include "base/fd.h"
#include "base/walk.h"
#include "workspace/record/undo_git.h"

static bool is_asked_for(const struct strv *paths, const char *path, bool or_above)
{
    for (size_t i = 0; i < paths->count && path[0]; i++)
        if (path_within(path, paths->items[i]) || (or_above && path_within(paths->items[i], path)))
            return true;
    return paths->count == 0;
}

static void choose(struct undoing *undoing, struct undo_name *name)
{
    const struct strv *paths = undoing->request->paths;
    bool is_missing_folder = name->before && name->before->is_folder && name->before != name->now;

    name->is_chosen |= paths->count == 0 ||
                       is_asked_for(paths, undoing_path_of(undoing, name, UNDO_BEFORE), is_missing_folder) ||
                       is_asked_for(paths, undoing_path_of(undoing, name, UNDO_NOW), false);
}

/* Whether a guest's folder must go, with all in it, for something else to come back. */
static bool is_in_the_way(const struct undo_node *folder)
{
    return folder->is_chosen && undo_node_is_guests(folder) && undo_node_is_placed(folder) &&
           !undo_node_is_removed_folder(folder->place->before);
}

/* A file is undone under all its names, whichever was asked for: both ends of a move, and its hard links. */
static void spread_choice(struct undo_model *model)
{
    for (size_t i = 0; i < model->node_count; i++)
        model->nodes[i]->is_chosen = model->nodes[i]->is_found && model->nodes[i]->place->is_chosen;
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (size_t i = 0; i < model->name_count; i++) {
            struct undo_name *name = model->names[i];
            struct undo_node *const nodes[] = { name->before, name->now };

            if (!name->is_chosen && is_in_the_way(name->folder))
                name->is_chosen = has_grown = true;
            for (size_t k = 0; k < COUNT(nodes); k++) {
                if (nodes[k] && nodes[k]->is_chosen != name->is_chosen) {
                    nodes[k]->is_chosen = name->is_chosen = true;
                    has_grown = true;
                }
            }
        }
    }
}

/* The `undo` of a later run gives a file back as this guest left it, but with a new inode or time of change. */
static bool is_as_left(const struct undoing *undoing, const struct undo_node *node, const struct stat *status)
{
    struct undo_file *file = node->file;

    if (node->is_folder)
        return S_ISDIR(status->st_mode) &&
               (undo_node_is_guests(node) || file->inode == status->st_ino ||
                undo_steps_was_undone_at(&undoing->steps, undo_state_of(status).changed_ns));
    if (undo_file_is_as_left(file, status, UNDO_DEAD_SLACK_NS, undoing->ended_ns))
        return true;
    return !undo_node_has(node, UNDO_HOSTS) && undo_state_matches(&file->left, status) &&
           undo_steps_was_undone_at(&undoing->steps, undo_state_of(status).changed_ns);
}

/* Compares the model with the disk, before anything is changed. */
static void check(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;
    struct stat status;

    if (!node || !node->file || (!undo_name_is_changed(name) && !(undo_node_is_file(node) && node->was_removed)))
        return;

    int r = undo_steps_look(&undoing->steps, name, &status);
    if (r == -ENOENT || r == -ENOTDIR || r == -ELOOP) {
        undo_model_put(&undoing->steps.model, name, NULL);
    } else if (r < 0) {
        name->trouble = r;
    } else if (is_as_left(undoing, node, &status)) {
        /* From here on the file is known by what was seen, whatever `undo` itself does to it. */
        if (status.st_ino != node->file->inode) {
            node->file->inode = status.st_ino;
            node->file->device = 0;
        }
        if (undo_node_is_file(node) && !undo_node_is_guests(node) && !undo_node_has(node, UNDO_WRITTEN | UNDO_ALTERED))
            node->restored = name;
    } else if (undo_name_is_changed(name) && status.st_ino != node->file->inode &&
               undo_steps_is_restored(&undoing->steps, name, &status)) {
        undo_steps_note_restored(&undoing->steps, name, &status);
        name->is_blocked = true;
    } else {
        name->trouble = -ESTALE;
    }
}

static void report_trouble(struct undoing *undoing, struct undo_name *name)
{
    if (name->trouble == -ESTALE && undo_name_is_due(name))
        undoing_block(undoing, UNDO_LEFT, name, name->now, UNDO_HOST_WROTE);
    else if (name->trouble && undo_name_is_due(name))
        undoing_report_failure(undoing, name, name->now, name->trouble);
}

/* An earlier `undo` may have restored one name of a file with several. The rest are to be links to that. */
static void find_earlier_copy(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    struct stat status;

    if (!undo_node_is_file(node) || name->now == node || node->restored ||
        (node->file->before.links <= 1 && !node->copy))
        return;
    if (!name->now && undo_steps_look(&undoing->steps, name, &status) == 0 &&
        undo_steps_is_restored(&undoing->steps, name, &status))
        undo_steps_note_restored(&undoing->steps, name, &status);
    else if (node->copy && undo_node_is_placed(node->copy) && !undo_name_is_changed(node->copy->place) &&
             undo_steps_look(&undoing->steps, node->copy->place, &status) == 0 &&
             undo_state_matches(&node->file->before, &status) && status.st_ino == node->copy->file->inode) {
        node->restored = node->copy->place;
        node->restored_as = node->copy->file;
    }
}

/*
 * Whether a file has lost the names that the guest used, and the inode lives on under another. In a folder that tools
 * rebuild, a name can go without a word in the log.
 */
static bool has_unknown_name(const struct undo_node *node)
{
    if (!undo_node_is_file(node) || undo_node_has(node, UNDO_GONE | UNDO_GUESTS) || node->restored)
        return false;
    if (undo_node_has(node, UNDO_WRITTEN | UNDO_ALTERED) && node->file->before.links > 1)
        return !undo_node_is_placed(node) || node->place->trouble == -ESTALE;
    return node->was_removed && !undo_node_is_placed(node);
}

struct name_search {
    struct undoing *undoing;
    struct undo_node **nodes; /* sorted by inode */
    size_t count;
};

static int compare_inodes(const void *a, const void *b)
{
    const struct undo_node *const *x = a, *const *y = b;

    return ((*x)->file->inode > (*y)->file->inode) - ((*x)->file->inode < (*y)->file->inode);
}

static int visit_for_names(struct walk *walk, const struct walk_entry *entry)
{
    struct name_search *search = walk->context;
    struct undo_file file = { .inode = entry->listed->stamp.inode };
    const struct undo_node *key = &(struct undo_node){ &file };
    struct stat status;

    if (entry->listed->type == DT_DIR)
        return walk_descend(entry, NULL) == -ENOMEM ? -ENOMEM : 0;

    struct undo_node **found = bsearch(&key, search->nodes, search->count, sizeof(*search->nodes), compare_inodes);
    if (!found || (*found)->is_found || fstatat(entry->folder->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !is_as_left(search->undoing, *found, &status))
        return 0;

    struct undo_name *name = undo_model_find(&search->undoing->steps.model, buf_span(&walk->path));
    if (name && !undo_name_is_changed(name) && !(name->now && name->now->is_folder)) {
        name->before = *found;
        name->next_home = (*found)->home;
        (*found)->home = name;
        name->now = *found;
        name->trouble = 0;
        (*found)->is_found = true;
        check(search->undoing, name);
    }
    return name ? 0 : -ENOMEM;
}

/* Only a walk can find a hard link that the guest never used: to undo a write through it, or to link to it again. */
static void find_other_names(struct undoing *undoing)
{
    const struct strv *shares = &undoing->request->record->shares;
    struct name_search search = { undoing };

    for (size_t i = 0; i < undoing->steps.model.node_count; i++)
        if (has_unknown_name(undoing->steps.model.nodes[i]) &&
            !PUSH(search.nodes, search.count, undoing->steps.model.nodes[i]))
            undoing->failure = -ENOMEM;
    SORT(search.nodes, search.count, compare_inodes);
    for (size_t i = 0; i < shares->count && search.count; i++) {
        AUTO_WALK struct walk walk = { .visit = visit_for_names, .context = &search, .takes_stamps = true };
        AUTO_CLOSE int fd = undo_path_open_folder(span_of(shares->items[i]));

        buf_add_string(&walk.path, shares->items[i]);
        if (fd >= 0 && walk_tree(&walk, fd, -1, NULL) == -ENOMEM)
            undoing->failure = -ENOMEM;
    }
    free(search.nodes);
}

static void spare_objects(struct undoing *undoing, struct undo_node *folder)
{
    struct undo_node *spared;

    if (undo_git_spare_objects(&undoing->steps, folder, &spared) < 0)
        undoing->failure = -ENOMEM;
    else if (spared && spared->place && !spared->place->is_blocked) {
        undoing_report(undoing, UNDO_LEFT, spared->place, spared,
                       "the host has used the repository since, and may need what is here");
        spared->place->is_blocked = undo_node_is_guests(spared);
    }
}

static void adopt_index(struct undoing *undoing, struct undo_name *name)
{
    if (undo_git_adopt_index(&undoing->steps, name) < 0)
        undoing->failure = -ENOMEM;
}

void undo_choose(struct undoing *undoing)
{
    undoing_for_each_name(undoing, check);
    undoing_for_each_name(undoing, adopt_index);
    find_other_names(undoing);
    undoing_for_each_name(undoing, find_earlier_copy);
    undoing_for_each_name(undoing, choose);
    spread_choice(&undoing->steps.model);
    undoing_for_each_folder(undoing, UNDO_NOW, UNDO_OUTER_FIRST, spare_objects);
    undoing_for_each_name(undoing, report_trouble);
}
