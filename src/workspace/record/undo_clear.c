#include "workspace/record/undo_clear.h"

#include "base/walk.h"

#include <fcntl.h>
#include <stdio.h>

#define ASIDE_PREFIX ".hushbox-undo-"

static void note_leftover(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;

    if (!undo_node_is_file(node) || !undo_node_has(node, UNDO_GUESTS | UNDO_WRITTEN) || node->place != name)
        return;

    const char *path = undoing_path_of(undoing, name, UNDO_NOW);
    if (path[0] && undoing_judge_writing(undoing, path, node->file->left.mode) == WRITING_THROUGH &&
        !PUSH(undoing->leftovers, undoing->leftover_count, node))
        undoing->failure = -ENOMEM;
}

/* A name that the node had, which it is to get back, and for which no other name is meant yet. */
static struct undo_name *find_vacant_home(const struct undo_node *node)
{
    for (struct undo_name *home = node->home; home; home = home->next_home)
        if (home->now != node && undo_name_is_due(home) && !home->source)
            return home;
    return NULL;
}

static void plan_move(struct undoing *undoing, struct undo_name *from, struct undo_name *home)
{
    const struct undo_move move = { from, home, undoing_copy_text(undoing, undoing_path_of(undoing, from, UNDO_NOW)),
                                    from->now };

    if (!move.path || !PUSH(undoing->moves, undoing->move_count, move)) {
        free(move.path);
        undoing->failure = -ENOMEM;
        return;
    }
    home->source = from;
}

static void take_away(struct undoing *undoing, struct undo_name *name)
{
    const struct undo_node *node = name->now;
    int r = undo_steps_take_away(&undoing->steps, name);

    if (r < 0)
        undoing_report_failure(undoing, name, node, r);
    else if (!name->before && undo_node_is_guests(node))
        undoing_report(undoing, UNDO_REMOVED, name, node, NULL);
}

/* A folder may prove to be one that tools rebuild only after its first files, such as pyvenv.cfg, were logged. */
static bool goes_with_its_folder(const struct undo_name *name)
{
    const struct undo_node *folder = name->folder;

    for (size_t depth = 0; undo_node_is_guests(folder) && folder->place && depth < UNDO_PATH_MAX_BYTES; depth++) {
        if (folder->is_rebuilt && folder->is_chosen)
            return true;
        folder = folder->place->folder;
    }
    return false;
}

/* Undoes what the guest did to the inode. False if the name is thereby dealt with. */
static bool revert_file(struct undoing *undoing, struct undo_name *name, const struct stat *status)
{
    struct undo_node *node = name->now;
    bool is_written = undo_node_has(node, UNDO_WRITTEN);
    /* A shared file that is its own share is a mount, and a file with other names changes under all of them. */
    bool is_in_place =
        status->st_nlink > 1 || strv_has(&undoing->request->record->shares, buf_string(&undoing->steps.path));

    if (is_written && !undo_node_has(node, UNDO_COPIED)) {
        undoing_block(undoing, UNDO_LOST, name, node, UNDO_NOT_SAVED);
        return false;
    }
    if (is_written && !is_in_place) {
        if (name->before == node || find_vacant_home(node))
            take_away(undoing, name);
        return false;
    }

    int r = undo_steps_revert(&undoing->steps, name);
    if (r < 0) {
        undoing_report_failure(undoing, name, node, r);
        return false;
    }
    node->restored = name;
    for (const struct undo_name *home = node->home; home; home = home->next_home)
        if (home->now == node)
            undoing_report(undoing, UNDO_RESTORED, home, node, NULL);
    return true;
}

static void clear_file(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;
    struct stat status;
    int r;

    if (!undo_node_is_file(node) || !undo_name_is_due(name))
        return;
    if ((r = undo_steps_look(&undoing->steps, name, &status)) < 0) {
        undoing_report_failure(undoing, name, node, r);
        return;
    }
    if (undo_node_is_guests(node)) {
        if (!goes_with_its_folder(name))
            take_away(undoing, name);
        return;
    }
    if ((undo_node_has(node, UNDO_WRITTEN | UNDO_ALTERED) && !revert_file(undoing, name, &status)) ||
        name->before == node)
        return;

    struct undo_name *home = find_vacant_home(node);
    if (home) {
        plan_move(undoing, name, home);
        node->restored = name;
    }
}

/* The names that the guest added to a file of the host's. The last name of a file is never removed. */
static void clear_further_name(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;
    struct stat status;

    if (!undo_node_is_file(node) || name->before == node || !undo_name_is_due(name) ||
        undo_node_has(node, UNDO_WRITTEN) || undo_steps_look(&undoing->steps, name, &status) < 0 ||
        status.st_nlink <= 1U + undo_node_has(node, UNDO_LINKED))
        return;
    for (const struct undo_name *home = node->home; home; home = home->next_home)
        if (home->source == name)
            return;

    int r = undo_steps_remove(&undoing->steps, name);
    if (r < 0)
        undoing_report_failure(undoing, name, node, r);
    else if (!name->before)
        undoing_report(undoing, UNDO_REMOVED, name, node, NULL);
    if (r == 0 && node->restored == name)
        node->restored = NULL;
    for (struct undo_name *home = node->home; home && r == 0 && !node->restored; home = home->next_home)
        node->restored = home->now == node ? home : home->source;
}

static void plan_folder_move(struct undoing *undoing, struct undo_node *folder)
{
    if (!undo_node_is_placed(folder) || !folder->file || !undo_name_is_due(folder->place) || !find_vacant_home(folder))
        return;

    AUTO_FREE char *from = undoing_copy_text(undoing, undoing_path_of(undoing, folder->place, UNDO_NOW));
    if (from && from[0])
        plan_move(undoing, folder->place, folder->home);
}

/* Gets out of the way what stands where something else is to go, or in a folder that is to be removed. */
static void move_aside(struct undoing *undoing, struct undo_move *move)
{
    struct undo_node *folder = move->from->folder;
    char text[sizeof(ASIDE_PREFIX) + 32];

    for (size_t depth = 0; undo_node_is_guests(folder) && folder->place && depth < UNDO_PATH_MAX_BYTES; depth++)
        folder = folder->place->folder;
    if (folder == move->from->folder && !move->from->before)
        return;
    snprintf(text, sizeof(text), ASIDE_PREFIX "%jx-%zx", (uintmax_t)undo_now_ns(), (size_t)(move - undoing->moves));

    struct undo_name *aside = undo_model_name(&undoing->steps.model, folder, span_of(text));
    if (!aside)
        undoing->failure = -ENOMEM;
    else if (undo_steps_move(&undoing->steps, move->from, aside) == 0)
        move->home->source = aside;
}

static int visit_for_hosts_file(struct walk *walk, const struct walk_entry *entry)
{
    const struct undoing *undoing = walk->context;
    const struct undo_file *folder = entry->folder->context;
    struct stat status;

    if (fstatat(entry->folder->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return walk_descend(entry, entry->folder->context);

    /* A package manager's store may have further links to the file, which move its time of change. */
    struct undo_state state = undo_state_of(&status);
    int64_t written_ns = status.st_nlink > 1 ? MIN(state.modified_ns, state.changed_ns) : state.changed_ns;
    return undo_file_explains(folder, written_ns, UNDO_LIVE_SLACK_NS, undoing->ended_ns) ||
                   undo_steps_was_undone_at(&undoing->steps, state.changed_ns)
               ? 0
               : -ENOTEMPTY;
}

static void clear_folder(struct undoing *undoing, struct undo_node *folder)
{
    struct undo_name *name = folder->place;
    int r;

    /* One that stands for a folder which the guest removed is used for that. */
    if (!undo_node_is_guests(folder) || !undo_node_is_placed(folder) || !undo_name_is_due(name) ||
        goes_with_its_folder(name) || (undo_node_is_removed_folder(name->before) && name->before->was_removed))
        return;
    if (folder->is_rebuilt) {
        AUTO_WALK struct walk walk = { .visit = visit_for_hosts_file, .context = undoing };

        if ((r = undo_steps_reach(&undoing->steps, name)) >= 0)
            r = undo_node_has(folder, UNDO_HOSTS) ? -ENOTEMPTY : walk_one(&walk, r, name->text.data, folder->file);
        if (r == -ENOTEMPTY)
            undoing_block(undoing, UNDO_LEFT, name, folder, "the host has written in it since");
        else if (r < 0)
            undoing_report_failure(undoing, name, folder, r);
        else
            take_away(undoing, name);
    } else if ((r = undo_steps_remove(&undoing->steps, name)) < 0) {
        undoing_report_failure(undoing, name, folder, r);
    } else if (!name->before) {
        undoing_report(undoing, UNDO_REMOVED, name, folder, NULL);
    }
}

void undo_clear(struct undoing *undoing)
{
    undoing_for_each_name(undoing, clear_file);
    undoing_for_each_name(undoing, clear_further_name);
    undoing_for_each_name(undoing, note_leftover);
    undoing_for_each_folder(undoing, UNDO_NOW, UNDO_OUTER_FIRST, plan_folder_move);
    for (size_t i = 0; i < undoing->move_count && !undoing->failure; i++)
        move_aside(undoing, &undoing->moves[i]);
    undoing_for_each_folder(undoing, UNDO_NOW, UNDO_INNER_FIRST, clear_folder);
}
