#include "workspace/view/lookup.h"

#include "workspace/view/attributes.h"
#include "workspace/view/file.h"
#include "workspace/view/top.h"

static int describe(struct view *view, struct view_entry *entry, bool is_listed, struct fuse_entry_param *out)
{
    struct judgement judgement;
    struct view_node *node;
    int r;

    if ((r = entry_node(view, entry, &node)) < 0 || (r = entry_judge(view, entry, node->mode)) < 0)
        return r;
    /* As with a bind mount, a file that is shared by itself stays the same when the host replaces it. */
    if (view->roots[node->root].only && !node->file && S_ISREG(node->mode) && file_attach(view, node, -1, 0) == 0)
        content_judge(view, node, false, &judgement);
    /* A file that cannot be judged can still be listed. It is judged again when it is opened. */
    if ((entry->verdict.reading != READING_PLAIN || node->snapshot || node->is_hidden) &&
        (r = content_judge(view, node, false, &judgement)) < 0 && !S_ISREG(node->mode))
        return r;
    if (!is_listed)
        content_search_ahead(view, node);
    if (S_ISDIR(node->mode))
        watch_folder(view, node);
    *out = (struct fuse_entry_param){ .ino = node->id, .attr = *entry_status(entry) };
    /* A node that follows its name stays with the old inode for as long as the guest has that open. */
    if (!node_is(node, &out->attr) && (r = node_stat(view, node, &out->attr)) < 0)
        return r;
    /* A listing reads no file, so the kernel is to ask again before it uses the name. */
    out->entry_timeout = content_awaits_search(view, node) ? 0 : watch_lifetime(entry->parent);
    out->attr_timeout = attributes_lifetime(node, &out->attr);
    attributes_show(view, node, &out->attr);
    node->lookups++;
    return 0;
}

int lookup_describe(struct view *view, struct view_entry *entry, struct fuse_entry_param *out)
{
    return describe(view, entry, true, out);
}

void lookup_reply(fuse_req_t request, struct view_entry *entry, int failure)
{
    struct fuse_entry_param described;
    int r = failure < 0 ? failure : describe(fuse_req_userdata(request), entry, false, &described);

    if (r < 0)
        reply_status(request, r);
    else
        fuse_reply_entry(request, &described);
}

void lookup_reply_past(fuse_req_t request, struct view_node *node)
{
    struct view *view = fuse_req_userdata(request);
    struct fuse_entry_param entry = { 0 };

    if (node) {
        if (node_stat(view, node, &entry.attr) == 0)
            attributes_show(view, node, &entry.attr);
        else
            attributes_of_gone(view, node, &entry.attr);
        entry.attr.st_nlink = MAX(entry.attr.st_nlink, 1);
        entry.ino = node->id;
        node->lookups++;
    }
    fuse_reply_entry(request, &entry);
}

static void look_up(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *parent = node_by_id(view, parent_id);
    DECLARE_ENTRY(entry);

    if (!parent) {
        top_look_up(request, parent_id, name);
        return;
    }
    if (replay_is_asking(view, request) && replay_answer_lookup(request, parent, name))
        return;

    int r = entry_find(view, parent, name, &entry);
    const struct stat *status = r < 0 ? NULL : entry_status(&entry);
    struct view_name *known = name_find(view, parent, name);

    if (parent->follows_name && r == -ESTALE)
        r = 0;
    if (r == 0 && known && known->node->follows_name && (!status || ((status->st_mode ^ known->node->mode) & S_IFMT))) {
        /* The replayer has the kernel let go of the node, which ends the ghost unless overlayfs still has it. */
        lookup_reply_past(request, replay_is_asking(view, request) ? NULL : known->node);
    } else if (r < 0 || status) {
        lookup_reply(request, &entry, r);
    } else {
        name_drop(view, known);
        fuse_reply_entry(request, &(struct fuse_entry_param){ .entry_timeout = watch_lifetime(parent) });
    }
}

static void forget_many(fuse_req_t request, size_t count, struct fuse_forget_data *items)
{
    struct view *view = fuse_req_userdata(request);

    FOR_EACH (const struct fuse_forget_data, item, items, count) {
        struct view_node *node = node_by_id(view, item->ino);

        if (node && (node->lookups -= MIN(node->lookups, item->nlookup)) == 0)
            node_release(view, node);
    }
    fuse_reply_none(request);
}

static void forget_one(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    forget_many(request, 1, &(struct fuse_forget_data){ id, count });
}

void lookup_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = look_up;
    operations->forget = forget_one;
    operations->forget_multi = forget_many;
}
