#include "workspace/view/rename.h"

#include "workspace/view/hold.h"
#include "workspace/view/remove.h"
#include "workspace/view/saving.h"
#include "workspace/view/vetting.h"

#include <stdio.h>

/* No file has this name. It keeps a node named while two trade places. */
#define SPARE_NAME "/"

struct move {
    struct view_entry *from, *to;
    struct view_node *node, *other; /* what is at each; `other` may be NULL */
};

static void judge_moved(struct view *view, struct view_node *node, const struct view_entry *entry)
{
    struct judgement judgement;

    if (entry->verdict.reading != READING_PLAIN || node->snapshot)
        content_judge(view, node, false, &judgement);
}

static int note_move(struct view *view, const struct move *move)
{
    int r = name_set(view, move->to->parent, move->to->name, move->node);

    name_drop(view, name_find(view, move->from->parent, move->from->name));
    commit_guard_note_move(view->commits, move->from->path, move->to->path);
    judge_moved(view, move->node, move->to);
    return r;
}

static int move_on_host(struct view *view, const struct move *move, unsigned flags)
{
    struct view_entry *from = move->from, *to = move->to;
    int r = saving_before_rename(view, from, to, flags & RENAME_EXCHANGE);

    if (r < 0)
        return r;
    r = host_rename(from->host_fd, from->name, to->host_fd, to->name, move->other ? flags : RENAME_NOREPLACE);
    if ((r = saving_after_entry(view, to, r)) < 0)
        return r;
    judge_note_move(view->judge, from->path, to->path);
    if (flags & RENAME_EXCHANGE)
        judge_note_move(view->judge, to->path, from->path);
    return saving_after_entry(view, from, 0);
}

/* Returns 0 if the host's file or folder at `from` may move to `to` as it is, 1 if not, or a negative errno. */
static int hinders_move(struct view *view, struct view_entry *from, const struct view_entry *to)
{
    /* What moves into a folder that tools rebuild is saved at once, which cannot be done for a folder or a value. */
    bool leaves_log = to->verdict.is_rebuilt && !from->verdict.is_rebuilt;
    int r = hold_is_needed(view, from, leaves_log);

    if (r != 0 || !S_ISDIR(from->host.st_mode))
        return r;
    r = leaves_log ? -EXDEV : judge_folder_move(view->judge, from->path, to->path);
    return r == -EXDEV ? 1 : r;
}

static int exchange(struct view *view, const struct move *move)
{
    struct view_entry *from = move->from, *to = move->to;
    int r = from->layer.st_mode || to->layer.st_mode || from->verdict.is_rebuilt != to->verdict.is_rebuilt ||
            from->verdict.is_index || to->verdict.is_index;

    if (r != 0 || (r = entry_judge_change(view, from, move->other->mode)) != 0 || (r = hinders_move(view, from, to)) ||
        (r = hinders_move(view, to, from)))
        return r < 0 ? r : -EXDEV;
    if ((r = move_on_host(view, move, RENAME_EXCHANGE)) < 0)
        return r;
    name_set(view, to->parent, SPARE_NAME, move->other);
    name_set(view, to->parent, to->name, move->node);
    name_set(view, from->parent, from->name, move->other);
    name_drop(view, name_find(view, to->parent, SPARE_NAME));
    judge_moved(view, move->node, to);
    judge_moved(view, move->other, from);
    return 0;
}

static int move_in_layer(struct view *view, const struct move *move)
{
    const struct view_root *root = &view->roots[move->node->root];
    struct view_entry *from = move->from, *to = move->to;

    if (renameat(from->layer_fd, from->name, to->layer_fd, to->name) < 0)
        return -errno;
    from->layer.st_mode = 0;
    held_note_move(root->held, root_relative(root, from->path), root_relative(root, to->path));
    return hold_remove(view, from, from->host.st_mode);
}

static int move_folder(struct view *view, const struct move *move)
{
    struct view_entry *from = move->from, *to = move->to;
    bool to_is_plain = to->verdict.writing == WRITING_THROUGH && to->host_fd >= 0;
    int r;

    if (to->layer.st_mode)
        return -EXDEV;
    if (entry_is_held(from))
        r = to_is_plain || to->host.st_mode ? -EXDEV : hold_begin(view, to);
    else if ((r = to_is_plain ? hinders_move(view, from, to) : 1) > 0)
        r = -EXDEV;
    else if (r == 0 && from->layer.st_mode && to->layer_fd < 0 &&
             (to->layer_fd = hold_open_folder(view, to->parent)) < 0)
        r = to->layer_fd;
    if (r < 0 || (!entry_is_held(from) && (r = move_on_host(view, move, 0)) < 0) ||
        (from->layer.st_mode && (r = move_in_layer(view, move)) < 0))
        return r;
    return note_move(view, move);
}

static int move_by_copy(struct view *view, const struct move *move, bool to_is_held)
{
    bool is_vetted = move->to->verdict.writing == WRITING_VETTED;
    AUTO_BUF struct buf before = { 0 };
    int spares_host = remove_spares_host(view, move->from), r;

    if (spares_host < 0)
        return spares_host;
    if (is_vetted && move->other)
        is_vetted = vetting_read(view, move->other, &before) == 0;
    if ((r = hold_copy(view, move->node, move->to, COPY_MOVES | (to_is_held ? COPY_HELD : 0))) < 0 ||
        (r = remove_file(view, move->from, spares_host)) < 0)
        return r;
    if (is_vetted)
        vetting_settle(view, move->node, buf_span(&before));
    if (move->to->verdict.is_index)
        vetting_settle_index(view, move->node);
    judge_moved(view, move->node, move->to);
    return 0;
}

static int move_file(struct view *view, const struct move *move)
{
    int to_is_held = hold_is_needed(view, move->to, true);

    if (to_is_held == 0 && move->to->verdict.is_index)
        to_is_held = !vetting_admits_index(view, move->node, move->to);

    int r = to_is_held ? to_is_held : hinders_move(view, move->from, move->to);

    if (r != 0)
        return r < 0 ? r : move_by_copy(view, move, to_is_held);
    return (r = move_on_host(view, move, 0)) < 0 ? r : note_move(view, move);
}

static int move_entry(struct view *view, struct view_entry *from, struct view_entry *to, unsigned flags)
{
    struct move move = { from, to };
    int r;

    if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return -EINVAL;
    if (from->parent->root != to->parent->root)
        return -EXDEV;
    if ((r = entry_node(view, from, &move.node)) < 0 ||
        ((entry_status(to) || flags == RENAME_EXCHANGE) && (r = entry_node(view, to, &move.other)) < 0))
        return r;
    if (move.other && (flags == RENAME_NOREPLACE || move.other == move.node))
        return flags == RENAME_NOREPLACE ? -EEXIST : 0;
    if (move.other && !flags && S_ISDIR(move.other->mode) != S_ISDIR(move.node->mode))
        return S_ISDIR(move.other->mode) ? -EISDIR : -ENOTDIR;

    mode_t replaced_bits = move.other ? move.other->mode & (S_ISUID | S_ISGID) : 0;
    if ((r = entry_judge_change(view, from, move.node->mode)) < 0 ||
        (r = entry_judge_change(view, to, move.node->mode | replaced_bits)) < 0)
        return r;
    if (from->verdict.must_stay || (flags == RENAME_EXCHANGE && to->verdict.must_stay))
        return -EPERM;
    if (move.other && flags == RENAME_EXCHANGE)
        return from->verdict.writing == WRITING_THROUGH ? exchange(view, &move) : -EXDEV;
    return S_ISDIR(move.node->mode) ? move_folder(view, &move) : move_file(view, &move);
}

static void rename_name(fuse_req_t request, fuse_ino_t from_id, const char *from_name, fuse_ino_t to_id,
                        const char *to_name, unsigned flags)
{
    struct view *view = fuse_req_userdata(request);
    DECLARE_ENTRY(from);
    DECLARE_ENTRY(to);
    int r = 0;

    if (!replay_is_asking(view, request) && (r = entry_find(view, node_by_id(view, from_id), from_name, &from)) == 0 &&
        (r = entry_find(view, node_by_id(view, to_id), to_name, &to)) == 0)
        r = move_entry(view, &from, &to, flags);
    reply_status(request, r);
}

void rename_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->rename = rename_name;
}
