#include "workspace/record/undoing.h"

#include <stdio.h>

const char *undoing_path_of(struct undoing *undoing, const struct undo_name *name, enum undo_when when)
{
    if (undo_name_path(name, when, &undoing->path) == -ENOMEM)
        undoing->failure = -ENOMEM;
    return buf_string(&undoing->path);
}

char *undoing_copy_text(struct undoing *undoing, const char *text)
{
    char *copy = text ? strdup(text) : NULL;

    if (text && !copy)
        undoing->failure = -ENOMEM;
    return copy;
}

struct undo_outcome *undoing_report(struct undoing *undoing, enum undo_deed deed, const struct undo_name *name,
                                    const struct undo_node *node, const char *why)
{
    char *path = undoing_copy_text(undoing, undoing_path_of(undoing, name, UNDO_BEFORE));
    struct undo_outcome *outcome = path ? APPEND(undoing->result->outcomes, undoing->result->count) : NULL;
    const struct undo_node *before = name->before;

    if (!outcome) {
        free(path);
        undoing->failure = -ENOMEM;
        return NULL;
    }
    *outcome = (struct undo_outcome){ deed, node->is_folder, path, .why = undoing_copy_text(undoing, why) };
    if (why && undo_node_has(before, UNDO_COPIED | UNDO_LINKED) &&
        asprintf(&outcome->saved, "%s/" RUN_RECORD_UNDO "/%s", undoing->request->record->path,
                 undo_journal_saved_name(&undoing->steps.journal, before->file).text) < 0)
        outcome->saved = NULL;
    return outcome;
}

void undoing_block(struct undoing *undoing, enum undo_deed deed, struct undo_name *name, const struct undo_node *node,
                   const char *why)
{
    if (!name->is_blocked)
        undoing_report(undoing, deed, name, node, why);
    name->is_blocked = true;
}

void undoing_report_failure(struct undoing *undoing, struct undo_name *name, const struct undo_node *node, int code)
{
    if (code == -ENOMEM)
        undoing->failure = code;
    if (code == -EEXIST || code == -ENOTEMPTY)
        undoing_block(undoing, UNDO_LEFT, name, node,
                      code == -EEXIST ? "something else is there now" : "it has files that are not to be removed");
    else if (code == -ENOENT || code == -ENOTDIR || code == -ELOOP)
        undoing_block(undoing, UNDO_LEFT, name, node, "its folder is no longer there");
    else
        undoing_block(undoing, UNDO_LOST, name, node, code == -ENODATA ? UNDO_NOT_SAVED : strerror(-code));
}

bool undo_node_is_guests(const struct undo_node *node)
{
    return undo_node_has(node, UNDO_GUESTS);
}

bool undo_node_is_file(const struct undo_node *node)
{
    return node && !node->is_folder;
}

bool undo_name_is_changed(const struct undo_name *name)
{
    return name->before != name->now ||
           (!undo_node_is_guests(name->now) && undo_node_has(name->now, UNDO_WRITTEN | UNDO_ALTERED));
}

bool undo_name_is_due(const struct undo_name *name)
{
    return name->is_chosen && !name->is_blocked && undo_name_is_changed(name);
}

void undoing_for_each_name(struct undoing *undoing, void (*step)(struct undoing *, struct undo_name *))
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

void undoing_for_each_folder(struct undoing *undoing, enum undo_when when, enum undo_order order,
                             void (*step)(struct undoing *, struct undo_node *))
{
    AUTO_FREE struct ranked_folder *folders = NULL;
    size_t count = 0;

    for (size_t i = 0; i < undoing->steps.model.node_count; i++) {
        struct undo_node *node = undoing->steps.model.nodes[i];
        const struct undo_name *name = when == UNDO_NOW ? node->place : undo_node_goal(node);

        if (node->is_folder && name &&
            !PUSH(folders, count, ((struct ranked_folder){ strlen(undoing_path_of(undoing, name, when)), i, node })))
            undoing->failure = -ENOMEM;
    }
    SORT(folders, count, compare_ranks);
    for (size_t i = 0; i < count && !undoing->failure; i++)
        step(undoing, folders[order == UNDO_OUTER_FIRST ? i : count - 1 - i].node);
}

bool undo_node_is_removed_folder(const struct undo_node *node)
{
    return node && node->is_folder && !undo_node_is_placed(node);
}

enum path_writing undoing_judge_writing(struct undoing *undoing, const char *path, mode_t mode)
{
    struct path_verdict verdict;

    return judge_path(undoing->judge, path, mode, NULL, &verdict) < 0 ? WRITING_REFUSED : verdict.writing;
}
