#include "workspace/record/undo.h"

#include "base/fd.h"
#include "base/walk.h"
#include "workspace/paths/judge.h"
#include "workspace/record/undo_git.h"

#include <stdio.h>
#include <sys/file.h>
#include <time.h>

/* Beside the records: when each `undo` began and ended, so that what it restored is not taken for the host's work. */
#define TIMES_FILE "../undone"
#define TIMES_MAX_COUNT 4096
#define LONGEST_TICK_MS 20
#define ASIDE_PREFIX ".hushbox-undo-"

#define HOST_WROTE "the host has written it since"
#define NOT_SAVED "it was not saved"

/* A file or a folder that is to go back to `home`. */
struct undo_move {
    struct undo_name *from, *home;
    char *path; /* of `from`, before any folder has moved */
    struct undo_node *node;
};

struct undoing {
    struct undo_steps steps;
    const struct undo_request *request;
    struct undo_result *result;
    int failure; /* for want of memory, which sticks */
    int64_t ended_ns;
    struct buf path;

    struct path_rules rules;
    struct judge *judge;

    struct undo_move *moves;
    size_t move_count;
    struct undo_node **leftovers; /* files with a guest's content that stay, and were no control files */
    size_t leftover_count;
};

void undo_result_free(struct undo_result *result)
{
    FOR_EACH (struct undo_outcome, outcome, result->outcomes, result->count) {
        free(outcome->path);
        free(outcome->from);
        free(outcome->why);
        free(outcome->saved);
    }
    free(result->outcomes);
    free(result->kept);
    *result = (struct undo_result){ 0 };
}

static void undoing_free(struct undoing *undoing)
{
    undo_steps_free(&undoing->steps);
    buf_free(&undoing->path);
    judge_free(undoing->judge);
    path_rules_free(&undoing->rules);
    FOR_EACH (struct undo_move, move, undoing->moves, undoing->move_count)
        free(move->path);
    free(undoing->moves);
    free(undoing->leftovers);
}

/* Valid until the next call. Empty if there is no such path. */
static const char *path_of(struct undoing *undoing, const struct undo_name *name, enum undo_when when)
{
    if (undo_name_path(name, when, &undoing->path) == -ENOMEM)
        undoing->failure = -ENOMEM;
    return buf_string(&undoing->path);
}

static char *copy_text(struct undoing *undoing, const char *text)
{
    char *copy = text ? strdup(text) : NULL;

    if (text && !copy)
        undoing->failure = -ENOMEM;
    return copy;
}

static struct undo_outcome *report(struct undoing *undoing, enum undo_deed deed, const struct undo_name *name,
                                   const struct undo_node *node, const char *why)
{
    char *path = copy_text(undoing, path_of(undoing, name, UNDO_BEFORE));
    struct undo_outcome *outcome = path ? APPEND(undoing->result->outcomes, undoing->result->count) : NULL;
    const struct undo_node *before = name->before;

    if (!outcome) {
        free(path);
        undoing->failure = -ENOMEM;
        return NULL;
    }
    *outcome = (struct undo_outcome){ deed, node->is_folder, path, .why = copy_text(undoing, why) };
    if (why && undo_node_has(before, UNDO_COPIED | UNDO_LINKED) &&
        asprintf(&outcome->saved, "%s/" RUN_RECORD_UNDO "/%s", undoing->request->record->path,
                 undo_journal_saved_name(&undoing->steps.journal, before->file).text) < 0)
        outcome->saved = NULL;
    return outcome;
}

static void block(struct undoing *undoing, enum undo_deed deed, struct undo_name *name, const struct undo_node *node,
                  const char *why)
{
    if (!name->is_blocked)
        report(undoing, deed, name, node, why);
    name->is_blocked = true;
}

static void report_failure(struct undoing *undoing, struct undo_name *name, const struct undo_node *node, int code)
{
    if (code == -ENOMEM)
        undoing->failure = code;
    if (code == -EEXIST || code == -ENOTEMPTY)
        block(undoing, UNDO_LEFT, name, node,
              code == -EEXIST ? "something else is there now" : "it has files that are not to be removed");
    else if (code == -ENOENT || code == -ENOTDIR || code == -ELOOP)
        block(undoing, UNDO_LEFT, name, node, "its folder is no longer there");
    else
        block(undoing, UNDO_LOST, name, node, code == -ENODATA ? NOT_SAVED : strerror(-code));
}

static bool is_guests(const struct undo_node *node)
{
    return undo_node_has(node, UNDO_GUESTS);
}

static bool is_file(const struct undo_node *node)
{
    return node && !node->is_folder;
}

static bool is_changed(const struct undo_name *name)
{
    return name->before != name->now ||
           (!is_guests(name->now) && undo_node_has(name->now, UNDO_WRITTEN | UNDO_ALTERED));
}

static bool is_due(const struct undo_name *name)
{
    return name->is_chosen && !name->is_blocked && is_changed(name);
}

/* Runs `step` on each name that there is at the start. */
static void for_each_name(struct undoing *undoing, void (*step)(struct undoing *, struct undo_name *))
{
    for (size_t i = 0, count = undoing->steps.model.name_count; i < count && !undoing->failure; i++)
        step(undoing, undoing->steps.model.names[i]);
}

struct ranked_folder {
    size_t path_len, order;
    struct undo_node *node;
};

static int compare_ranks(const void *a, const void *b)
{
    const struct ranked_folder *x = a, *y = b;

    if (x->path_len != y->path_len)
        return x->path_len < y->path_len ? -1 : 1;
    return (x->order > y->order) - (x->order < y->order);
}

enum undo_order {
    OUTER_FIRST,
    INNER_FIRST,
};

static void for_each_folder(struct undoing *undoing, enum undo_when when, enum undo_order order,
                            void (*step)(struct undoing *, struct undo_node *))
{
    AUTO_FREE struct ranked_folder *folders = NULL;
    size_t count = 0;

    for (size_t i = 0; i < undoing->steps.model.node_count; i++) {
        struct undo_node *node = undoing->steps.model.nodes[i];
        const struct undo_name *name = when == UNDO_NOW ? node->place : undo_node_goal(node);

        if (node->is_folder && name &&
            !PUSH(folders, count, ((struct ranked_folder){ strlen(path_of(undoing, name, when)), i, node })))
            undoing->failure = -ENOMEM;
    }
    SORT(folders, count, compare_ranks);
    for (size_t i = 0; i < count && !undoing->failure; i++)
        step(undoing, folders[order == OUTER_FIRST ? i : count - 1 - i].node);
}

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
                       is_asked_for(paths, path_of(undoing, name, UNDO_BEFORE), is_missing_folder) ||
                       is_asked_for(paths, path_of(undoing, name, UNDO_NOW), false);
}

static bool is_removed_folder(const struct undo_node *node)
{
    return node && node->is_folder && !undo_node_is_placed(node);
}

/* Whether a guest's folder must go, with all in it, for something else to come back. */
static bool is_in_the_way(const struct undo_node *folder)
{
    return folder->is_chosen && is_guests(folder) && undo_node_is_placed(folder) &&
           !is_removed_folder(folder->place->before);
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
               (is_guests(node) || file->inode == status->st_ino ||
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

    if (!node || !node->file || (!is_changed(name) && !(is_file(node) && node->was_removed)))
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
        if (is_file(node) && !is_guests(node) && !undo_node_has(node, UNDO_WRITTEN | UNDO_ALTERED))
            node->restored = name;
    } else if (is_changed(name) && status.st_ino != node->file->inode &&
               undo_steps_is_restored(&undoing->steps, name, &status)) {
        undo_steps_note_restored(&undoing->steps, name, &status);
        name->is_blocked = true;
    } else {
        name->trouble = -ESTALE;
    }
}

static void report_trouble(struct undoing *undoing, struct undo_name *name)
{
    if (name->trouble == -ESTALE && is_due(name))
        block(undoing, UNDO_LEFT, name, name->now, HOST_WROTE);
    else if (name->trouble && is_due(name))
        report_failure(undoing, name, name->now, name->trouble);
}

/* An earlier `undo` may have restored one name of a file with several. The rest are to be links to that. */
static void find_earlier_copy(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    struct stat status;

    if (!is_file(node) || name->now == node || node->restored || (node->file->before.links <= 1 && !node->copy))
        return;
    if (!name->now && undo_steps_look(&undoing->steps, name, &status) == 0 &&
        undo_steps_is_restored(&undoing->steps, name, &status))
        undo_steps_note_restored(&undoing->steps, name, &status);
    else if (node->copy && undo_node_is_placed(node->copy) && !is_changed(node->copy->place) &&
             undo_steps_look(&undoing->steps, node->copy->place, &status) == 0 &&
             undo_state_matches(&node->file->before, &status) && status.st_ino == node->copy->file->inode) {
        node->restored = node->copy->place;
        node->restored_as = node->copy->file;
    }
}

/* Whether the guest has removed a file under the names that it used, and the inode lives on under another. */
static bool has_unknown_name(const struct undo_node *node)
{
    return is_file(node) && node->was_removed && !undo_node_has(node, UNDO_GONE | UNDO_GUESTS) && !node->restored &&
           !undo_node_is_placed(node);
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
    if (name && !is_changed(name) && !(name->now && name->now->is_folder)) {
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

static enum path_writing judge_writing(struct undoing *undoing, const char *path, mode_t mode)
{
    struct path_verdict verdict;

    return judge_path(undoing->judge, path, mode, NULL, &verdict) < 0 ? WRITING_REFUSED : verdict.writing;
}

static void note_leftover(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;

    if (!is_file(node) || !undo_node_has(node, UNDO_GUESTS | UNDO_WRITTEN) || node->place != name)
        return;

    const char *path = path_of(undoing, name, UNDO_NOW);
    if (path[0] && judge_writing(undoing, path, node->file->left.mode) == WRITING_THROUGH &&
        !PUSH(undoing->leftovers, undoing->leftover_count, node))
        undoing->failure = -ENOMEM;
}

/* What comes back can make a control file of one that stays, as a HEAD makes a repository of its folder. */
static void disarm_leftovers(struct undoing *undoing)
{
    FOR_EACH (const struct path_share, share, undoing->rules.shares, undoing->rules.share_count)
        judge_forget(undoing->judge, share->path);
    for (size_t i = 0; i < undoing->leftover_count; i++) {
        struct undo_node *node = undoing->leftovers[i];
        struct undo_name *name = node->place;
        const char *path = undo_node_is_placed(node) ? path_of(undoing, name, UNDO_NOW) : "";

        if (!path[0] || node->restored || judge_writing(undoing, path, node->file->left.mode) == WRITING_THROUGH)
            continue;

        int r = undo_steps_take_away(&undoing->steps, name);
        if (r < 0 && r != -ENOENT)
            report(undoing, UNDO_LOST, name, node, "the guest wrote it, and the host's tools would now obey it");
        else if (r == 0)
            report(undoing, UNDO_REMOVED, name, node, NULL);
    }
}

/* A name that the node had, which it is to get back, and for which no other name is meant yet. */
static struct undo_name *find_vacant_home(const struct undo_node *node)
{
    for (struct undo_name *home = node->home; home; home = home->next_home)
        if (home->now != node && is_due(home) && !home->source)
            return home;
    return NULL;
}

static void plan_move(struct undoing *undoing, struct undo_name *from, struct undo_name *home)
{
    const struct undo_move move = { from, home, copy_text(undoing, path_of(undoing, from, UNDO_NOW)), from->now };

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
        report_failure(undoing, name, node, r);
    else if (!name->before && is_guests(node))
        report(undoing, UNDO_REMOVED, name, node, NULL);
}

/* A folder may prove to be one that tools rebuild only after its first files, such as pyvenv.cfg, were logged. */
static bool goes_with_its_folder(const struct undo_name *name)
{
    const struct undo_node *folder = name->folder;

    for (size_t depth = 0; is_guests(folder) && folder->place && depth < UNDO_PATH_MAX_BYTES; depth++) {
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
        block(undoing, UNDO_LOST, name, node, NOT_SAVED);
        return false;
    }
    if (is_written && !is_in_place) {
        if (name->before == node || find_vacant_home(node))
            take_away(undoing, name);
        return false;
    }

    int r = undo_steps_revert(&undoing->steps, name);
    if (r < 0) {
        report_failure(undoing, name, node, r);
        return false;
    }
    node->restored = name;
    for (const struct undo_name *home = node->home; home; home = home->next_home)
        if (home->now == node)
            report(undoing, UNDO_RESTORED, home, node, NULL);
    return true;
}

static void clear_file(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->now;
    struct stat status;
    int r;

    if (!is_file(node) || !is_due(name))
        return;
    if ((r = undo_steps_look(&undoing->steps, name, &status)) < 0) {
        report_failure(undoing, name, node, r);
        return;
    }
    if (is_guests(node)) {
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

    if (!is_file(node) || name->before == node || !is_due(name) || undo_node_has(node, UNDO_WRITTEN) ||
        undo_steps_look(&undoing->steps, name, &status) < 0 || status.st_nlink <= 1U + undo_node_has(node, UNDO_LINKED))
        return;
    for (const struct undo_name *home = node->home; home; home = home->next_home)
        if (home->source == name)
            return;

    int r = undo_steps_remove(&undoing->steps, name);
    if (r < 0)
        report_failure(undoing, name, node, r);
    else if (!name->before)
        report(undoing, UNDO_REMOVED, name, node, NULL);
    if (r == 0 && node->restored == name)
        node->restored = NULL;
    for (struct undo_name *home = node->home; home && r == 0 && !node->restored; home = home->next_home)
        node->restored = home->now == node ? home : home->source;
}

static void plan_folder_move(struct undoing *undoing, struct undo_node *folder)
{
    if (!undo_node_is_placed(folder) || !folder->file || !is_due(folder->place) || !find_vacant_home(folder))
        return;

    AUTO_FREE char *from = copy_text(undoing, path_of(undoing, folder->place, UNDO_NOW));
    if (from && from[0])
        plan_move(undoing, folder->place, folder->home);
}

/* Gets out of the way what stands where something else is to go, or in a folder that is to be removed. */
static void move_aside(struct undoing *undoing, struct undo_move *move)
{
    struct undo_node *folder = move->from->folder;
    char text[sizeof(ASIDE_PREFIX) + 32];

    for (size_t depth = 0; is_guests(folder) && folder->place && depth < UNDO_PATH_MAX_BYTES; depth++)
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

/* What could not go home returns to the name that the guest gave it. */
static void end_move(struct undoing *undoing, const struct undo_move *move)
{
    struct undo_name *source = move->home->source;

    if (source && source != move->from && source->now == move->node &&
        (undo_steps_revive(&undoing->steps, move->from->folder) < 0 ||
         undo_steps_move(&undoing->steps, source, move->from) < 0))
        report(undoing, UNDO_LOST, source, move->node, "it could not be moved on from here");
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
    if (!is_guests(folder) || !undo_node_is_placed(folder) || !is_due(name) || goes_with_its_folder(name) ||
        (is_removed_folder(name->before) && name->before->was_removed))
        return;
    if (folder->is_rebuilt) {
        AUTO_WALK struct walk walk = { .visit = visit_for_hosts_file, .context = undoing };

        if ((r = undo_steps_reach(&undoing->steps, name)) >= 0)
            r = undo_node_has(folder, UNDO_HOSTS) ? -ENOTEMPTY : walk_one(&walk, r, name->text.data, folder->file);
        if (r == -ENOTEMPTY)
            block(undoing, UNDO_LEFT, name, folder, "the host has written in it since");
        else if (r < 0)
            report_failure(undoing, name, folder, r);
        else
            take_away(undoing, name);
    } else if ((r = undo_steps_remove(&undoing->steps, name)) < 0) {
        report_failure(undoing, name, folder, r);
    } else if (!name->before) {
        report(undoing, UNDO_REMOVED, name, folder, NULL);
    }
}

static int move_back(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    AUTO_FREE char *from = copy_text(undoing, path_of(undoing, name->source, UNDO_NOW));
    int r;

    if (!from || !from[0] || name->source->now != node)
        return -ENOENT;
    if (node->is_folder && judge_folder_move(undoing->judge, from, path_of(undoing, name, UNDO_NOW)) < 0) {
        block(undoing, UNDO_LOST, name, node, "moving it back would give the host's tools files that a guest wrote");
        return 0;
    }
    if ((r = undo_steps_move(&undoing->steps, name->source, name)) < 0)
        return r;
    judge_note_move(undoing->judge, from, path_of(undoing, name, UNDO_NOW));
    return 0;
}

/*
 * A file that appeared in a moved folder may be another guest's work, and no control file under the name that it had
 * then.
 */
static bool would_plant(struct undoing *undoing, const struct undo_name *name)
{
    const struct undo_file *file = name->before->file;
    const char *path = path_of(undoing, name, UNDO_NOW);

    return strcmp(path, undo_entry_path(&file->entry)) != 0 &&
           judge_writing(undoing, path, file->before.mode) > WRITING_VETTED;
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
            block(undoing, UNDO_LEFT, name, node, HOST_WROTE);
        return 0;
    }
    if (would_plant(undoing, name)) {
        block(undoing, UNDO_LOST, name, node, "the host's tools would obey it here, and did not where it was saved");
        return 0;
    }
    if (name->source)
        return move_back(undoing, name);
    if ((r = undo_steps_restore(&undoing->steps, name)) == 0)
        report(undoing, UNDO_RESTORED, name, node, NULL);
    return r;
}

static void put_back(struct undoing *undoing, struct undo_name *name)
{
    struct undo_node *node = name->before;
    int r = 0;

    if (!node || node == name->now || !is_due(name))
        return;
    /* The guest has only moved it, and what became of it then was the host's doing. */
    if (!name->source && (node->is_folder ? !node->was_removed || node->is_rebuilt || undo_node_is_placed(node)
                                          : !node->restored && !undo_steps_can_restore(node) &&
                                                (!node->was_removed || undo_node_has(node, UNDO_HOSTS))))
        return;
    if (name->now && (is_file(node) || name->source))
        r = -EEXIST;
    else if (node->is_folder && !name->source) {
        if ((r = undo_steps_revive(&undoing->steps, node)) == 0)
            report(undoing, UNDO_RESTORED, name, node, NULL);
    } else if ((r = undo_steps_revive(&undoing->steps, name->folder)) == 0)
        r = node->is_folder ? move_back(undoing, name) : restore_file(undoing, name);
    if (r < 0)
        report_failure(undoing, name, node, r);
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
        report(undoing, UNDO_REBUILT, name, folder, NULL);
    if (!undo_node_has(folder, UNDO_ALTERED) || !undo_node_is_placed(folder) ||
        (!folder->was_removed && (!name->is_chosen || name->is_blocked || is_guests(folder))) ||
        undo_steps_look(&undoing->steps, folder->place, &status) < 0)
        return;
    if (!undo_node_has(folder, UNDO_CHANGING) && status.st_mode != folder->file->left.mode) {
        report(undoing, UNDO_LEFT, name, folder, "the host has changed its mode since");
        return;
    }

    int r = undo_steps_revert(&undoing->steps, folder->place);
    if (r < 0)
        report_failure(undoing, name, folder, r);
    else if (!folder->was_removed && status.st_mode != folder->file->before.mode)
        report(undoing, UNDO_RESTORED, name, folder, NULL);
}

static void report_move(struct undoing *undoing, struct undo_move *move)
{
    struct undo_outcome *outcome =
        move->home->now == move->node ? report(undoing, UNDO_MOVED, move->home, move->node, NULL) : NULL;

    if (outcome)
        outcome->from = TAKE(move->path);
}

static void spare_objects(struct undoing *undoing, struct undo_node *folder)
{
    struct undo_node *spared;

    if (undo_git_spare_objects(&undoing->steps, folder, &spared) < 0)
        undoing->failure = -ENOMEM;
    else if (spared && spared->place && !spared->place->is_blocked) {
        report(undoing, UNDO_LEFT, spared->place, spared,
               "the host has used the repository since, and may need what is here");
        spared->place->is_blocked = is_guests(spared);
    }
}

static void adopt_index(struct undoing *undoing, struct undo_name *name)
{
    if (undo_git_adopt_index(&undoing->steps, name) < 0)
        undoing->failure = -ENOMEM;
}

static void undo_all(struct undoing *undoing)
{
    for_each_name(undoing, check);
    for_each_name(undoing, adopt_index);
    find_other_names(undoing);
    for_each_name(undoing, find_earlier_copy);
    for_each_name(undoing, choose);
    spread_choice(&undoing->steps.model);
    for_each_folder(undoing, UNDO_NOW, OUTER_FIRST, spare_objects);
    for_each_name(undoing, report_trouble);

    for_each_name(undoing, clear_file);
    for_each_name(undoing, clear_further_name);
    for_each_name(undoing, note_leftover);
    for_each_folder(undoing, UNDO_NOW, OUTER_FIRST, plan_folder_move);
    for (size_t i = 0; i < undoing->move_count && !undoing->failure; i++)
        move_aside(undoing, &undoing->moves[i]);
    for_each_folder(undoing, UNDO_NOW, INNER_FIRST, clear_folder);

    put_back_in(undoing, &undoing->steps.model.root);
    for_each_folder(undoing, UNDO_BEFORE, OUTER_FIRST, put_back_in);
    FOR_EACH (struct undo_move, move, undoing->moves, undoing->move_count) {
        end_move(undoing, move);
        report_move(undoing, move);
    }
    disarm_leftovers(undoing);
    for_each_folder(undoing, UNDO_BEFORE, INNER_FIRST, finish_folder);
}

/* A live writer may be about to take the step, and is given a moment. */
static void settle_pending(struct undoing *undoing, bool is_running)
{
    const struct undo_journal *journal = &undoing->steps.journal;
    struct stat status;

    for (struct undo_entry *step = NULL; (step = undo_journal_next(journal, step));) {
        if (!undo_entry_has(step, UNDO_PENDING))
            continue;

        bool has_happened = undo_journal_has_happened(journal, step, UNDO_DEAD_SLACK_NS, undoing->ended_ns, &status);
        if (!has_happened && is_running) {
            nanosleep(&(struct timespec){ .tv_nsec = UNDO_DEAD_SLACK_NS }, NULL);
            has_happened = undo_journal_has_happened(journal, step, UNDO_LIVE_SLACK_NS, 0, &status);
        }
        undo_journal_settle(journal, step, has_happened ? &status : NULL);
    }
}

static int open_judge(struct undoing *undoing, struct error *error)
{
    const struct strv *shares = &undoing->request->record->shares;
    AUTO_STRV struct strv readable = { 0 };
    int r = strv_add_all(&undoing->rules.caller, undoing->request->caller);

    for (size_t i = 0; i < shares->count && r == 0; i++)
        r = path_rules_add_share(&undoing->rules, &(struct path_share){ shares->items[i], .is_writable = true });
    return r < 0 ? error_memory(error) : judge_open(&undoing->rules, &readable, &undoing->judge, error);
}

static void read_periods(struct undoing *undoing, int fd)
{
    const off_t max_bytes = TIMES_MAX_COUNT * sizeof(struct undo_period), size = lseek(fd, 0, SEEK_END);

    if (size > 0 && lseek(fd, MAX(size - max_bytes, 0), SEEK_SET) >= 0)
        fd_read_all(fd, &undoing->steps.periods, 2 * (size_t)max_bytes);
}

/* Waits until the clock that files get their times from has passed, so that the period has no write of the host's. */
static int64_t await_next_tick(void)
{
    int64_t now_ns = undo_now_ns();

    for (unsigned waited_ms = 0; waited_ms < LONGEST_TICK_MS; waited_ms++) {
        struct timespec coarse;

        clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
        if (coarse.tv_sec * 1000000000 + coarse.tv_nsec > now_ns)
            break;
        nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
    }
    return now_ns;
}

static int compare_outcomes(const void *a, const void *b)
{
    const struct undo_outcome *x = a, *y = b;
    const unsigned char *p = (const unsigned char *)x->path, *q = (const unsigned char *)y->path;

    for (; *p && *p == *q; p++)
        q++;
    if (*p == *q)
        return (int)x->deed - (int)y->deed;
    return (*p == '/' ? 1 : *p * 2) - (*q == '/' ? 1 : *q * 2);
}

static int undo_locked(struct undoing *undoing, struct error *error)
{
    const struct run_record *record = undoing->request->record;
    struct undo_steps *steps = &undoing->steps;
    bool is_running = run_record_is_running(record);
    int r = undo_journal_open(record->fd, false, &steps->journal);

    if (r < 0)
        return r == -ENOENT ? 0 : error_set(error, r, "read the undo log in %s", record->path);
    undoing->result->has_gaps |= undo_journal_is_damaged(&steps->journal);
    undoing->ended_ns = is_running ? 0 : (int64_t)record->ended_ns;
    settle_pending(undoing, is_running);
    if (undo_model_read(&steps->model, &steps->journal) < 0)
        return error_memory(error);
    if ((r = open_judge(undoing, error)) < 0)
        return r;

    AUTO_CLOSE int times_fd = openat(record->fd, TIMES_FILE, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    struct undo_period period = { await_next_tick() };
    read_periods(undoing, times_fd);
    undo_all(undoing);
    r = undo_steps_finish(steps);
    period.ended_ns = await_next_tick();
    fd_write_all(times_fd, span_make(&period, sizeof(period)));

    if (steps->kept_fd >= 0 &&
        asprintf(&undoing->result->kept, "%s/" RUN_RECORD_KEPT "/%u", record->path, steps->kept_number) < 0) {
        undoing->result->kept = NULL;
        return error_memory(error);
    }
    SORT(undoing->result->outcomes, undoing->result->count, compare_outcomes);
    if (r < 0)
        return error_set(error, r, "write the restored files to the disk");
    return undoing->failure ? error_memory(error) : 0;
}

int undo_run(const struct undo_request *request, struct undo_result *out, struct error *error)
{
    AUTO(undoing_free) struct undoing undoing = { UNDO_STEPS_INIT, request, out };
    AUTO_CLOSE int lock_fd = openat(request->record->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0 || fstat(lock_fd, &status) < 0)
        return error_set(error, -errno, "lock %s", request->record->path);
    out->has_gaps = status.st_mode & RUN_RECORD_HAS_GAPS;
    undoing.steps.record = request->record;
    undoing.steps.sets_owners = request->sets_owners;
    return undo_locked(&undoing, error);
}
