#include "workspace/record/undo_put_back.h"

static int move_back(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    AUTO_FREE char *from = undoing_copy_text(undoing, undoing_path_of(undoing, name->source, UNDO_NOW));
    int r;

    if (!from || !from[0] || name->source->now != node)
        return -ENOENT;
    if (node->is_folder && judge_folder_move(undoing->judge, from, undoing_path_of(undoing, name, UNDO_NOW)) < 0) {
        undoing_block(undoing, UNDO_LOST, name, node,
                      "moving it back would give the host's tools files that a guest wrote");
        return 0;
    }
    if ((r = undo_steps_move(&undoing->steps, name->source, name)) < 0)
        return r;
    judge_note_move(undoing->judge, from, undoing_path_of(undoing, name, UNDO_NOW));
    return 0;
}

/*
 * A file that appeared in a moved folder may be another guest's work, and no control file under the name that it had
 * then.
 */
static bool would_plant(struct undoing *undoing, const struct undo_name *name)
{
    const struct undo_file *file = name->before->file;
    const char *path = undoing_path_of(undoing, name, UNDO_NOW);

    return strcmp(path, undo_entry_path(&file->entry)) != 0 &&
           undoing_judge_writing(undoing, path, file->before.mode) > WRITING_VETTED;
}

static int restore_file(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    struct stat status;
    int r;

    if (undo_steps_look(&undoing->steps, name, &status) == 0) {
        if (undo_steps_is_restored(&undoing->steps, name, &status))
            undo_steps_note_restored(&undoing->steps, name, &status);
        else
            undoing_block(undoing, UNDO_LEFT, name, node, UNDO_HOST_WROTE);
        return 0;
    }
    if (would_plant(undoing, name)) {
        undoing_block(undoing, UNDO_LOST, name, node,
                      "the host's tools would obey it here, and did not where it was saved");
        return 0;
    }
    if (name->source)
        return move_back(undoing, name);
    if ((r = undo_steps_restore(&undoing->steps, name)) == 0)
        undoing_report(undoing, UNDO_RESTORED, name, node, NULL);
    return r;
}

static void put_back(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    int r = 0;

    if (!node || node == name->now || !undo_name_is_due(name))
        return;
    /* The guest has only moved it, and what became of it then was the host's doing. */
    if (!name->source && (node->is_folder ? !node->was_removed || node->is_rebuilt || undo_node_is_placed(node)
                                          : !node->restored && !undo_steps_can_restore(node) &&
                                                (!node->was_removed || undo_node_has(node, UNDO_HOSTS))))
        return;
    if (name->now && (undo_node_is_file(node) || name->source))
        r = -EEXIST;
    else if (node->is_folder && !name->source) {
        if ((r = undo_steps_revive(&undoing->steps, node)) == 0)
            undoing_report(undoing, UNDO_RESTORED, name, node, NULL);
    } else if ((r = undo_steps_revive(&undoing->steps, name->folder)) == 0)
        r = node->is_folder ? move_back(undoing, name) : restore_file(undoing, name);
    if (r < 0)
        undoing_report_failure(undoing, name, node, r);
}

static void put_back_in(struct undoing *undoing, struct undo_node *folder)
{
    for (struct undo_name *name = folder->names; name && !undoing->failure; name = name->next)
        put_back(undoing, name);
}

static void finish_folder(struct undoing *undoing, struct undo_node *folder)
{
    struct undo_name *name = undo_node_goal(folder);
    struct stat status;

    if (folder->is_rebuilt && name->is_chosen && folder->home)
        undoing_report(undoing, UNDO_REBUILT, name, folder, NULL);
    if (!undo_node_has(folder, UNDO_ALTERED) || !undo_node_is_placed(folder) ||
        (!folder->was_removed && (!name->is_chosen || name->is_blocked || undo_node_is_guests(folder))) ||
        undo_steps_look(&undoing->steps, folder->place, &status) < 0)
        return;
    if (!undo_node_has(folder, UNDO_CHANGING) && status.st_mode != folder->file->left.mode) {
        undoing_report(undoing, UNDO_LEFT, name, folder, "the host has changed its mode since");
        return;
    }

    int r = undo_steps_revert(&undoing->steps, folder->place);
    if (r < 0)
        undoing_report_failure(undoing, name, folder, r);
    else if (!folder->was_removed && status.st_mode != folder->file->before.mode)
        undoing_report(undoing, UNDO_RESTORED, name, folder, NULL);
}

static void report_move(struct undoing *undoing, struct undo_move *move)
{
    struct undo_outcome *outcome =
        move->home->now == move->node ? undoing_report(undoing, UNDO_MOVED, move->home, move->node, NULL) : NULL;

    if (outcome)
        outcome->from = TAKE(move->path);
}

/* What could not go home returns to the name that the guest gave it. */
static void end_move(struct undoing *undoing, const struct undo_move *move)
{
    struct undo_name *source = move->home->source;

    if (source && source != move->from && source->now == move->node &&
        (undo_steps_revive(&undoing->steps, move->from->folder) < 0 ||
         undo_steps_move(&undoing->steps, source, move->from) < 0))
        undoing_report(undoing, UNDO_LOST, source, move->node, "it could not be moved on from here");
}

/* What comes back can make a control file of one that stays, as a HEAD makes a repository of its folder. */
static void disarm_leftovers(struct undoing *undoing)
{
    FOR_EACH (const struct path_share, share, undoing->rules.shares, undoing->rules.share_count)
        judge_forget(undoing->judge, share->path);
    for (size_t i = 0; i < undoing->leftover_count; i++) {
        struct undo_node *node = undoing->leftovers[i];
        struct undo_name *name = node->place;
        const char *path = undo_node_is_placed(node) ? undoing_path_of(undoing, name, UNDO_NOW) : "";

        if (!path[0] || node->restored ||
            undoing_judge_writing(undoing, path, node->file->left.mode) == WRITING_THROUGH)
            continue;

        int r = undo_steps_take_away(&undoing->steps, name);
        if (r < 0 && r != -ENOENT)
            undoing_report(undoing, UNDO_LOST, name, node,
                           "the guest wrote it, and the host's tools would now obey it");
        else if (r == 0)
            undoing_report(undoing, UNDO_REMOVED, name, node, NULL);
    }
}

void undo_put_back(struct undoing *undoing)
{
    put_back_in(undoing, &undoing->steps.model.root);
    undoing_for_each_folder(undoing, UNDO_BEFORE, UNDO_OUTER_FIRST, put_back_in);
    FOR_EACH (struct undo_move, move, undoing->moves, undoing->move_count) {
        end_move(undoing, move);
        report_move(undoing, move);
    }
    disarm_leftovers(undoing);
    undoing_for_each_folder(undoing, UNDO_BEFORE, UNDO_INNER_FIRST, finish_folder);
}
